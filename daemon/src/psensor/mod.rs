//! Sensors: they notice a rank that has stalled, or that takes too much memory.
//!
//! A rank asks for one through PMIx, or the user does through parameters. Time is counted in checks,
//! so none passes while the job or the daemon is stopped.

mod file;
mod heartbeat;
mod memory;

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use mca::{Framework, Param, Settings};
use pmix::{Monitor, Watch};
use rmaps::Proc;
use serde::{Deserialize, Serialize};

use crate::iof::output::Signs;
use crate::pstat::Processes;

/// Reads a component's parameters, which may ask for it on every rank.
type Wish = fn(&Settings) -> Result<Option<Monitor>, mca::Error>;

pub static FRAMEWORK: Framework<Wish> = Framework::new(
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

const PERIOD: Duration = Duration::from_millis(250);
/// The most sensors on one rank.
pub(crate) const MAX_SENSORS: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    pub(crate) selected: Vec<String>,
    /// For every rank.
    watches: Vec<Watch>,
}

impl Config {
    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        let (selected, is_fatal) = (FRAMEWORK.select(settings)?, settings.get(&FATAL)?.value);
        let wishes = selected
            .iter()
            .map(|it| (it.implementation)(settings))
            .collect::<Result<Vec<_>, _>>()?;
        let watch =
            |monitor: Monitor| Watch { alert: monitor.alert(), monitor, id: None, is_fatal };
        Ok(Self {
            selected: selected.iter().map(|it| it.name.to_owned()).collect(),
            watches: wishes.into_iter().flatten().map(watch).collect(),
        })
    }
}

/// What a rank did. The words follow "rank 3 on n1".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Trip {
    #[error("gave no sign of life for {} s", .0.as_secs_f64())]
    Silent(Duration),
    #[error("left {} unchanged for {} s", .0, .1.as_secs_f64())]
    Stale(String, Duration),
    #[error("went past the memory limit of {} MiB", *.0 as f64 / 1_048_576.0)]
    TooLarge(u64),
    #[error("ran out of memory, and the kernel sent SIGKILL")]
    OutOfMemory,
}

trait Sensor {
    /// Called every [`PERIOD`].
    fn check(&mut self, rank: &Subject, processes: &LazyCell<Processes>) -> Option<Trip>;
}

struct Subject {
    pid: u32,
    directory: PathBuf,
    beats: u64,
    output: Rc<Signs>,
    is_stopped: bool,
}

/// Notices when something has stayed the same for too long.
struct Stillness<T> {
    last: Option<T>,
    lasted: Duration,
    patience: Duration,
}

impl<T: PartialEq> Stillness<T> {
    fn new(patience: Duration) -> Self {
        Self { last: None, lasted: Duration::ZERO, patience }
    }

    fn is_too_long(&mut self, mark: T) -> bool {
        self.lasted =
            if self.last.as_ref() == Some(&mark) { self.lasted + PERIOD } else { Duration::ZERO };
        self.last = Some(mark);
        self.lasted >= self.patience
    }
}

struct Running {
    watch: Watch,
    sensor: Box<dyn Sensor>,
    /// The rank cannot cancel what the user set.
    is_own: bool,
}

/// This node's ranks that have not ended, and the sensors on them.
#[derive(Default)]
pub(crate) struct Sensors {
    ranks: BTreeMap<Proc, (Subject, Vec<Running>)>,
    due: Option<Instant>,
    is_paused: bool,
}

impl Sensors {
    pub fn add_rank(
        &mut self,
        proc: Proc,
        pid: u32,
        directory: &Path,
        config: &Config,
        output: Rc<Signs>,
    ) {
        self.ranks.insert(
            proc,
            (
                Subject { pid, directory: directory.into(), beats: 0, output, is_stopped: false },
                Vec::new(),
            ),
        );
        config.watches.iter().for_each(|watch| self.watch(proc, watch.clone(), false));
    }

    pub fn remove_rank(&mut self, proc: Proc) {
        self.ranks.remove(&proc);
    }

    pub fn pids(&self) -> impl Iterator<Item = (Proc, u32)> {
        self.ranks.iter().map(|(&proc, (subject, _))| (proc, subject.pid))
    }

    /// Whether the rank has as many sensors as it may.
    pub fn is_full(&self, proc: Proc) -> bool {
        self.ranks.get(&proc).is_some_and(|(_, running)| running.len() == MAX_SENSORS)
    }

    pub fn watch(&mut self, proc: Proc, watch: Watch, is_own: bool) {
        let Some((subject, running)) = self.ranks.get_mut(&proc) else {
            return;
        };
        let sensor: Box<dyn Sensor> = match &watch.monitor {
            &Monitor::Heartbeat { patience, counts_output } => {
                Box::new(heartbeat::Heartbeat::new(patience, counts_output))
            }
            Monitor::File { path, patience, signs } => {
                Box::new(file::File::new(path, proc.rank, &subject.directory, *patience, *signs))
            }
            &Monitor::Memory(limit) => Box::new(memory::Limit(limit)),
        };
        running.push(Running { watch, sensor, is_own });
        self.due.get_or_insert_with(Instant::now);
    }

    pub fn unwatch(&mut self, proc: Proc, id: Option<Bytes>) {
        self.ranks.entry(proc).and_modify(|(_, running)| {
            running.retain(|it| !it.is_own || (id.is_some() && it.watch.id != id))
        });
    }

    pub fn set_stopped(&mut self, proc: Proc, is_stopped: bool) {
        self.ranks.entry(proc).and_modify(|(subject, _)| subject.is_stopped = is_stopped);
    }

    pub fn pause_all(&mut self) {
        self.is_paused = true;
    }

    /// That includes ranks that were stopped one by one.
    pub fn resume_all(&mut self) {
        self.is_paused = false;
        self.ranks.values_mut().for_each(|(subject, _)| subject.is_stopped = false);
    }

    pub fn count_beat(&mut self, proc: Proc) {
        self.ranks.entry(proc).and_modify(|(subject, _)| subject.beats += 1);
    }

    /// When to call [`Self::check`].
    pub fn due(&self) -> Option<Instant> {
        self.due.filter(|_| !self.is_paused)
    }

    /// A sensor trips once.
    pub fn check(&mut self, now: Instant) -> Vec<(Proc, Trip, Watch)> {
        let mut trips = Vec::new();
        if self.due().is_some_and(|due| due <= now) {
            let processes = LazyCell::<Processes>::new(Processes::sample);
            for (&proc, (subject, running)) in
                self.ranks.iter_mut().filter(|(_, (it, _))| !it.is_stopped)
            {
                running.retain_mut(|it| {
                    it.sensor
                        .check(subject, &processes)
                        .map(|trip| trips.push((proc, trip, it.watch.clone())))
                        .is_none()
                });
            }
            self.due =
                self.ranks.values().any(|(_, running)| !running.is_empty()).then_some(now + PERIOD);
        }
        trips
    }
}
