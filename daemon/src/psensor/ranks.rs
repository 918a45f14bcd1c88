//! The sensors on the ranks of one step, and the task that checks them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use pmix::{Monitor, Watch};
use protocol::{RunUp, SensorConfig};
use rmaps::{Proc, RangeSet};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::sensor::{Measurement, PERIOD, Sensor, Subject};
use super::{file, heartbeat, memory};
use crate::iof::output::OutputActivity;
use crate::node::{StepEvent, StepEvents};

/// The most sensors on one rank.
pub const MAX_SENSORS: usize = 64;

struct Running {
    watch: Watch,
    sensor: Box<dyn Sensor>,
    /// The rank asked for it. A rank cannot cancel what the user set.
    is_own: bool,
}

#[derive(Default)]
struct State {
    ranks: BTreeMap<Proc, (Subject, Vec<Running>)>,
    is_paused: bool,
    has_task: bool,
}

impl State {
    /// The ranks whose sensors count the time now.
    fn active(&mut self) -> impl Iterator<Item = (&Proc, &mut (Subject, Vec<Running>))> {
        self.ranks.iter_mut().filter(|(_, (subject, _))| !self.is_paused && !subject.is_stopped)
    }
}

/// A shared handle on a step's ranks that have not ended, with the sensors on them.
#[derive(Clone)]
pub struct Sensors {
    state: Rc<RefCell<State>>,
    events: StepEvents,
}

impl Sensors {
    pub fn new(events: StepEvents) -> Self {
        Self { state: Rc::default(), events }
    }

    pub fn add_rank(
        &self,
        proc: Proc,
        pid: u32,
        directory: &Path,
        config: &SensorConfig,
        output: Rc<OutputActivity>,
    ) {
        let subject =
            Subject { pid, directory: directory.into(), beats: 0, output, is_stopped: false };
        self.state.borrow_mut().ranks.insert(proc, (subject, Vec::new()));
        config.watches.iter().for_each(|watch| self.watch(proc, watch.clone(), false));
    }

    pub fn remove_rank(&self, proc: Proc) {
        self.state.borrow_mut().ranks.remove(&proc);
    }

    pub fn remove_all(&self) {
        self.state.borrow_mut().ranks.clear();
    }

    pub fn pid(&self, proc: Proc) -> Option<u32> {
        self.state.borrow().ranks.get(&proc).map(|(subject, _)| subject.pid)
    }

    /// Whether the rank has as many sensors as it may.
    pub fn is_full(&self, proc: Proc) -> bool {
        let state = self.state.borrow();
        state.ranks.get(&proc).is_some_and(|(_, running)| running.len() == MAX_SENSORS)
    }

    pub fn watch(&self, proc: Proc, watch: Watch, is_own: bool) {
        let mut state = self.state.borrow_mut();
        let Some((subject, running)) = state.ranks.get_mut(&proc) else { return };
        let sensor: Box<dyn Sensor> = match &watch.monitor {
            &Monitor::Heartbeat { timeout, counts_output } => {
                Box::new(heartbeat::Heartbeat::new(timeout, counts_output))
            }
            Monitor::File { path, timeout, signs } => {
                Box::new(file::File::new(path, proc.rank, &subject.directory, *timeout, *signs))
            }
            &Monitor::Memory(limit) => Box::new(memory::Limit::new(limit)),
        };
        running.push(Running { watch, sensor, is_own });
        if !std::mem::replace(&mut state.has_task, true) {
            spawn_local(self.clone().run());
        }
    }

    pub fn unwatch(&self, proc: Proc, id: Option<Bytes>) {
        self.state.borrow_mut().ranks.entry(proc).and_modify(|(_, running)| {
            running.retain(|it| !it.is_own || (id.is_some() && it.watch.id != id))
        });
    }

    pub fn set_stopped(&self, ranks: &RangeSet, is_stopped: bool) {
        for (proc, (subject, _)) in &mut self.state.borrow_mut().ranks {
            if ranks.contains(proc.rank.0) {
                subject.is_stopped = is_stopped;
            }
        }
    }

    pub fn pause_all(&self) {
        self.state.borrow_mut().is_paused = true;
    }

    /// That includes ranks that were stopped one by one.
    pub fn resume_all(&self) {
        let mut state = self.state.borrow_mut();
        state.is_paused = false;
        state.ranks.values_mut().for_each(|(subject, _)| subject.is_stopped = false);
    }

    pub fn count_beat(&self, proc: Proc) {
        self.state.borrow_mut().ranks.entry(proc).and_modify(|(subject, _)| subject.beats += 1);
    }

    /// Checks the sensors until there is none left.
    async fn run(self) {
        while self.state.borrow().ranks.values().any(|(_, running)| !running.is_empty()) {
            let (next, measurements) = (Instant::now() + PERIOD, self.measurements());
            if !measurements.is_empty() {
                let measure = || measurements.into_iter().for_each(|measure| measure());
                _ = timeout_at(next, pfexec::run_blocking(measure)).await;
            }
            self.check();
            sleep_until(next).await;
        }
        self.state.borrow_mut().has_task = false;
    }

    fn measurements(&self) -> Vec<Measurement> {
        let (mut all, processes) = (Vec::new(), Arc::default());
        for (_, (subject, running)) in self.state.borrow_mut().active() {
            all.extend(running.iter().filter_map(|it| it.sensor.measure(subject, &processes)));
        }
        all
    }

    /// A sensor trips once.
    fn check(&self) {
        for (&proc, (subject, running)) in self.state.borrow_mut().active() {
            running.retain_mut(|Running { watch, sensor, .. }| {
                let Some(trip) = sensor.check(subject) else { return true };
                self.events.push(StepEvent::Alert(proc, watch.alert));
                self.events.report(RunUp::Tripped { proc, trip, is_fatal: watch.is_fatal });
                false
            });
        }
    }
}
