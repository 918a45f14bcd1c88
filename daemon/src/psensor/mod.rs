//! Sensors: they notice a rank that has stalled, or that takes too much memory.
//!
//! A rank asks for one through PMIx, or the user does through parameters. Time is counted in checks,
//! so none passes while the job or the daemon is stopped.

mod file;
mod heartbeat;
mod memory;
mod ranks;
mod sensor;

use std::time::Duration;

use mca::{Framework, Param, Settings};
use pmix::{Monitor, Watch};
use protocol::SensorConfig;

pub(crate) use self::ranks::{MAX_SENSORS, Sensors};
use self::sensor::ReadSettings;

pub static FRAMEWORK: Framework<ReadSettings> = Framework::new(
    "psensor",
    "Noticing stalled and greedy ranks",
    &[&heartbeat::COMPONENT, &file::COMPONENT, &memory::COMPONENT],
)
.with(&[&FATAL.declaration]);

static FATAL: Param<bool> = Param::new(
    "psensor_base_fatal",
    "true",
    "Whether a sensor that these parameters set ends the job, or only warns and raises an event",
);

/// The sensors that the parameters and `--hang-timeout` ask for.
pub fn select(
    settings: &Settings,
    hang_timeout: Option<Duration>,
) -> Result<SensorConfig, mca::Error> {
    let (selected, is_fatal) = (FRAMEWORK.select(settings)?, settings.get(&FATAL)?.value);
    let mut monitors =
        selected.iter().map(|it| (it.implementation)(settings)).collect::<Result<Vec<_>, _>>()?;
    let mut progress = Vec::new();
    if let Some(timeout) = hang_timeout {
        progress.push(Monitor::Heartbeat { timeout, counts_output: true });
        progress.extend(file::monitor(settings, timeout)?);
        // The file was named for `--hang-timeout`, so one rank's file alone does not end the job.
        if file::has_default_timeout(settings)? {
            monitors.retain(|it| !matches!(it, Some(Monitor::File { .. })));
        }
    }
    let watch = |monitor: Monitor| Watch { alert: monitor.alert(), monitor, id: None, is_fatal };
    Ok(SensorConfig {
        selected: selected.iter().map(|it| it.name.to_owned()).collect(),
        watches: monitors.into_iter().flatten().map(watch).collect(),
        progress,
    })
}

#[cfg(test)]
mod tests {
    use mca::{Entry, Environment};

    use super::*;

    #[test]
    fn a_hang_timeout_replaces_the_default_limit_of_the_file() {
        let path = Entry::from_option("--mca", "psensor_file_path", "progress").unwrap();
        let (settings, _) = Settings::gather(&Environment::default(), vec![path]).unwrap();
        let counts = |hang_timeout| {
            let config = select(&settings, hang_timeout).unwrap();
            (config.watches.len(), config.progress.len())
        };
        assert_eq!(counts(None), (1, 0));
        assert_eq!(counts(Some(Duration::from_secs(600))), (0, 2));
    }
}
