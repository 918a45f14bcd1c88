//! What all kinds of sensor have in common.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use mca::Settings;
use pmix::Monitor;
use protocol::Trip;

use crate::iof::output::OutputActivity;
use crate::pstat::Processes;

/// The time between two checks.
pub const PERIOD: Duration = Duration::from_millis(250);

/// Reads a component's parameters. It returns a sensor if they ask for one on every rank.
pub type ReadSettings = fn(&Settings) -> Result<Option<Monitor>, mca::Error>;

/// A call that may block, and so runs on another thread.
pub type Measurement = Box<dyn FnOnce() + Send>;

pub trait Sensor {
    /// What to measure before the next check. All sensors share one sample of the `processes`.
    fn measure(
        &self,
        _rank: &Subject,
        _processes: &Arc<OnceLock<Processes>>,
    ) -> Option<Measurement> {
        None
    }

    /// Called every [`PERIOD`].
    fn check(&mut self, rank: &Subject) -> Option<Trip>;
}

/// A rank as its sensors see it.
pub struct Subject {
    pub pid: u32,
    pub directory: PathBuf,
    pub beats: u64,
    pub output: Rc<OutputActivity>,
    pub is_stopped: bool,
}

/// The result of a measurement. Its lock is held while it is measured, so one that hangs is not repeated.
#[derive(Default)]
pub struct Reading<T>(Arc<Mutex<T>>);

impl<T: Clone + Send + 'static> Reading<T> {
    pub fn update(&self, measure: impl FnOnce() -> T + Send + 'static) -> Measurement {
        let value = self.0.clone();
        Box::new(move || {
            if let Ok(mut value) = value.try_lock() {
                *value = measure();
            }
        })
    }

    /// `None` while a measurement is under way.
    pub fn get(&self) -> Option<T> {
        self.0.try_lock().ok().map(|value| value.clone())
    }
}

/// Notices when a value has stayed the same for too long.
pub struct IdleTimer<T> {
    last: Option<T>,
    /// For how long it has been the same. `None` before the first check.
    idle: Option<Duration>,
    pub timeout: Duration,
}

impl<T: PartialEq> IdleTimer<T> {
    pub fn new(timeout: Duration) -> Self {
        Self { last: None, idle: None, timeout }
    }

    /// A value that could not be read counts as unchanged.
    pub fn has_expired(&mut self, value: Option<T>) -> bool {
        if value.is_some() && value != self.last {
            (self.last, self.idle) = (value, None);
        }
        *self.idle.insert(self.idle.map_or(Duration::ZERO, |idle| idle + PERIOD)) >= self.timeout
    }
}
