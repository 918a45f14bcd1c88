//! Sensors: they notice a rank that has stalled, or that takes too much memory.
//!
//! A rank asks for one through PMIx, or the user does through parameters. Time is counted in checks,
//! so none passes while the job or the daemon is stopped.

mod file;
mod heartbeat;
mod memory;
mod ranks;
mod sensor;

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

/// The sensors that the parameters ask for.
pub fn select(settings: &Settings) -> Result<SensorConfig, mca::Error> {
    let (selected, is_fatal) = (FRAMEWORK.select(settings)?, settings.get(&FATAL)?.value);
    let monitors =
        selected.iter().map(|it| (it.implementation)(settings)).collect::<Result<Vec<_>, _>>()?;
    let watch = |monitor: Monitor| Watch { alert: monitor.alert(), monitor, id: None, is_fatal };
    Ok(SensorConfig {
        selected: selected.iter().map(|it| it.name.to_owned()).collect(),
        watches: monitors.into_iter().flatten().map(watch).collect(),
    })
}
