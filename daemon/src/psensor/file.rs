//! A file that must keep changing. One on a stalled file system counts as unchanged.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mca::{Component, Param, Settings, Source};
use pmix::Monitor;
use protocol::Trip;
use rmaps::Rank;

use super::sensor::{IdleTimer, Measurement, ReadSettings, Reading, Sensor, Subject};
use crate::pstat::Processes;

pub(super) static COMPONENT: Component<ReadSettings> =
    Component::<ReadSettings>::new("file", "A file's size and times", |settings| {
        let timeout = settings.get(&TIMEOUT)?.value;
        Ok(monitor(settings, timeout)?.filter(|_| !timeout.is_zero()))
    })
    .with(&[
        &PATH.declaration,
        &TIMEOUT.declaration,
        &SIZE.declaration,
        &WRITING.declaration,
        &READING.declaration,
    ]);

static PATH: Param<Option<OsString>> = Param::new(
    "psensor_file_path",
    "",
    "The file that shows a rank's progress, in which %r is the rank",
);
static TIMEOUT: Param<Duration> = Param::new(
    "psensor_file_timeout",
    "300",
    "For how many seconds it may stay unchanged or missing",
);
static SIZE: Param<bool> =
    Param::new("psensor_file_check_size", "true", "Whether a new size is a change");
static WRITING: Param<bool> =
    Param::new("psensor_file_check_modification", "true", "Whether being written is");
static READING: Param<bool> =
    Param::new("psensor_file_check_access", "false", "Whether being read is");

/// A sensor on the file that the parameters name, if they name one.
pub(super) fn monitor(
    settings: &Settings,
    timeout: Duration,
) -> Result<Option<Monitor>, mca::Error> {
    let signs =
        [settings.get(&SIZE)?.value, settings.get(&WRITING)?.value, settings.get(&READING)?.value];
    Ok(settings.get(&PATH)?.value.map(|path| Monitor::File { path, timeout, signs }))
}

pub(super) fn has_default_timeout(settings: &Settings) -> Result<bool, mca::Error> {
    Ok(settings.get(&TIMEOUT)?.source == Source::Default)
}

pub(super) struct File {
    /// As it was given, so that all ranks share one message.
    name: String,
    path: PathBuf,
    /// Whether its size, its time of writing and its time of reading count as changes.
    counts: [bool; 3],
    /// Those of the three that count. A missing file has none.
    attributes: Reading<Vec<(i64, i64)>>,
    timer: IdleTimer<Vec<(i64, i64)>>,
}

impl File {
    pub fn new(
        pattern: &OsStr,
        rank: Rank,
        directory: &Path,
        timeout: Duration,
        counts: [bool; 3],
    ) -> Self {
        let own = pattern
            .to_str()
            .map_or(pattern.into(), |text| PathBuf::from(text.replace("%r", &rank.to_string())));
        Self {
            name: pattern.display().to_string(),
            path: directory.join(own),
            counts,
            attributes: Reading::default(),
            timer: IdleTimer::new(timeout),
        }
    }
}

impl Sensor for File {
    fn measure(&self, _: &Subject, _: &Arc<OnceLock<Processes>>) -> Option<Measurement> {
        let (path, counts) = (self.path.clone(), self.counts);
        Some(self.attributes.update(move || {
            let all = fs::metadata(path).map(|it| {
                [
                    (it.size() as i64, 0),
                    (it.mtime(), it.mtime_nsec()),
                    (it.atime(), it.atime_nsec()),
                ]
            });
            let all = all.into_iter().flatten().zip(counts);
            all.filter_map(|(value, counts)| counts.then_some(value)).collect()
        }))
    }

    fn check(&mut self, _: &Subject) -> Option<Trip> {
        let has_expired = self.timer.has_expired(self.attributes.get());
        has_expired.then(|| Trip::Stale(self.name.clone(), self.timer.timeout))
    }
}
