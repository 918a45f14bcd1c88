//! A file that must keep changing.

use std::cell::LazyCell;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use mca::{Component, Param};
use pmix::Monitor;
use rmaps::Rank;

use super::{Sensor, Stillness, Subject, Trip, Wish};
use crate::pstat::Processes;

pub(super) static COMPONENT: Component<Wish> =
    Component::<Wish>::new("file", "A file's size and times", |settings| {
        let signs = [
            settings.get(&SIZE)?.value,
            settings.get(&WRITING)?.value,
            settings.get(&READING)?.value,
        ];
        let patience = settings.get(&TIMEOUT)?.value;
        Ok(settings.get(&PATH)?.value.filter(|_| !patience.is_zero()).map(|path| Monitor::File {
            path,
            patience,
            signs,
        }))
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

pub(super) struct File {
    /// As it was given, so that all ranks share one message.
    name: String,
    path: PathBuf,
    signs: [bool; 3],
    marks: Stillness<Vec<(i64, i64)>>,
}

impl File {
    pub fn new(
        pattern: &OsStr,
        rank: Rank,
        directory: &Path,
        patience: Duration,
        signs: [bool; 3],
    ) -> Self {
        let own = pattern
            .to_str()
            .map_or(pattern.into(), |text| PathBuf::from(text.replace("%r", &rank.to_string())));
        Self {
            name: pattern.display().to_string(),
            path: directory.join(own),
            signs,
            marks: Stillness::new(patience),
        }
    }
}

impl Sensor for File {
    fn check(&mut self, _: &Subject, _: &LazyCell<Processes>) -> Option<Trip> {
        let all = fs::metadata(&self.path).map(|it| {
            [(it.size() as i64, 0), (it.mtime(), it.mtime_nsec()), (it.atime(), it.atime_nsec())]
        });
        let marks = all
            .into_iter()
            .flatten()
            .zip(self.signs)
            .filter_map(|(mark, counts)| counts.then_some(mark));
        self.marks
            .is_too_long(marks.collect())
            .then(|| Trip::Stale(self.name.clone(), self.marks.patience))
    }
}
