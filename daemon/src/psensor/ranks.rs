//! The sensors on the ranks of one step, and the task that checks them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use pmix::{Monitor, Watch};
use procfs::process::Process;
use protocol::{RunUp, SensorConfig};
use rmaps::{Proc, RangeSet, Rank};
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

struct Watched {
    subject: Subject,
    running: Vec<Running>,
    /// The sensors of `--hang-timeout`. The rank is quiet while all of them have run out.
    progress: Vec<Box<dyn Sensor>>,
    is_quiet: bool,
}

impl Watched {
    fn sensors(&self) -> impl Iterator<Item = &dyn Sensor> {
        self.running.iter().map(|it| &it.sensor).chain(&self.progress).map(|it| &**it)
    }
}

#[derive(Default)]
struct State {
    ranks: BTreeMap<Proc, Watched>,
    /// What the head was last told about the whole step.
    is_quiet: bool,
    is_paused: bool,
    /// The run is held, or prun's own gdb is attached to some rank of it.
    is_debugged: bool,
    /// Some other debugger has stopped a rank of the step, and the other ranks may wait for that one.
    is_traced: bool,
    has_task: bool,
}

impl State {
    /// The ranks whose sensors count the time now.
    fn active(&mut self) -> impl Iterator<Item = (&Proc, &mut Watched)> {
        let counts = self.counts_time();
        self.ranks.iter_mut().filter(move |(_, rank)| counts && !rank.subject.is_stopped)
    }

    fn counts_time(&self) -> bool {
        !self.is_paused && !self.is_debugged && !self.is_traced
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
        let progress = config.progress.iter().map(|it| sensor_for(it, proc.rank, directory));
        let rank =
            Watched { subject, running: Vec::new(), progress: progress.collect(), is_quiet: false };
        self.state.borrow_mut().ranks.insert(proc, rank);
        if !config.progress.is_empty() {
            self.start_task(&mut self.state.borrow_mut());
        }
        config.watches.iter().for_each(|watch| self.watch(proc, watch.clone(), false));
    }

    pub fn remove_rank(&self, proc: Proc) {
        self.state.borrow_mut().ranks.remove(&proc);
    }

    pub fn remove_all(&self) {
        self.state.borrow_mut().ranks.clear();
    }

    pub fn pid(&self, proc: Proc) -> Option<u32> {
        self.state.borrow().ranks.get(&proc).map(|rank| rank.subject.pid)
    }

    pub fn pids(&self) -> Vec<u32> {
        self.state.borrow().ranks.values().map(|rank| rank.subject.pid).collect()
    }

    /// Whether the rank has as many sensors as it may.
    pub fn is_full(&self, proc: Proc) -> bool {
        let state = self.state.borrow();
        state.ranks.get(&proc).is_some_and(|rank| rank.running.len() == MAX_SENSORS)
    }

    pub fn watch(&self, proc: Proc, watch: Watch, is_own: bool) {
        let mut state = self.state.borrow_mut();
        let Some(Watched { subject, running, .. }) = state.ranks.get_mut(&proc) else { return };
        let sensor = sensor_for(&watch.monitor, proc.rank, &subject.directory);
        running.push(Running { watch, sensor, is_own });
        self.start_task(&mut state);
    }

    fn start_task(&self, state: &mut State) {
        if !std::mem::replace(&mut state.has_task, true) {
            spawn_local(self.clone().run());
        }
    }

    pub fn unwatch(&self, proc: Proc, id: Option<Bytes>) {
        self.state.borrow_mut().ranks.entry(proc).and_modify(|Watched { running, .. }| {
            running.retain(|it| !it.is_own || (id.is_some() && it.watch.id != id))
        });
    }

    pub fn set_stopped(&self, ranks: &RangeSet, is_stopped: bool) {
        for (proc, Watched { subject, .. }) in &mut self.state.borrow_mut().ranks {
            if ranks.contains(proc.rank.0) {
                subject.is_stopped = is_stopped;
            }
        }
    }

    pub fn set_debugged(&self, is_debugged: bool) {
        self.state.borrow_mut().is_debugged = is_debugged;
    }

    pub fn pause_all(&self) {
        self.state.borrow_mut().is_paused = true;
    }

    /// That includes ranks that were stopped one by one.
    pub fn resume_all(&self) {
        let mut state = self.state.borrow_mut();
        state.is_paused = false;
        state.ranks.values_mut().for_each(|rank| rank.subject.is_stopped = false);
    }

    pub fn count_beat(&self, proc: Proc) {
        self.state.borrow_mut().ranks.entry(proc).and_modify(|rank| rank.subject.beats += 1);
    }

    /// Checks the sensors until there is none left.
    async fn run(self) {
        while self.state.borrow().ranks.values().any(|rank| rank.sensors().next().is_some()) {
            let (next, measurements) = (Instant::now() + PERIOD, self.measurements());
            let pids = Vec::from_iter(self.state.borrow().ranks.values().map(|it| it.subject.pid));
            let measure = || {
                measurements.into_iter().for_each(|measure| measure());
                pids.into_iter().any(is_stopped_by_tracer)
            };
            let is_traced = timeout_at(next, pfexec::run_blocking(measure)).await;
            self.state.borrow_mut().is_traced = is_traced.unwrap_or(false);
            self.check();
            self.check_progress();
            sleep_until(next).await;
        }
        self.state.borrow_mut().has_task = false;
    }

    fn measurements(&self) -> Vec<Measurement> {
        let (mut all, processes) = (Vec::new(), Arc::default());
        for (_, rank) in self.state.borrow_mut().active() {
            all.extend(rank.sensors().filter_map(|it| it.measure(&rank.subject, &processes)));
        }
        all
    }

    /// Tells the head when all of the step's ranks have become quiet, and when that is over.
    fn check_progress(&self) {
        let mut state = self.state.borrow_mut();
        for (_, Watched { subject, progress, is_quiet, .. }) in state.active() {
            // Each sensor counts time in checks, so none may be skipped.
            let expired = progress.iter_mut().filter_map(|it| it.check(subject)).count();
            *is_quiet = expired > 0 && expired == progress.len();
        }
        let is_quiet = !state.is_debugged
            && !state.is_traced
            && state.ranks.values().all(|rank| rank.is_quiet && !rank.subject.is_stopped);
        if !state.ranks.is_empty() && std::mem::replace(&mut state.is_quiet, is_quiet) != is_quiet {
            self.events.report(RunUp::Quiet { job: self.events.1, is_quiet });
        }
    }

    /// A sensor trips once.
    fn check(&self) {
        for (&proc, Watched { subject, running, .. }) in self.state.borrow_mut().active() {
            running.retain_mut(|Running { watch, sensor, .. }| {
                let Some(trip) = sensor.check(subject) else { return true };
                self.events.push(StepEvent::Alert(proc, watch.alert));
                self.events.report(RunUp::Tripped { proc, trip, is_fatal: watch.is_fatal });
                false
            });
        }
    }
}

fn is_stopped_by_tracer(pid: u32) -> bool {
    Process::new(pid as i32).and_then(|it| it.stat()).is_ok_and(|stat| stat.state == 't')
}

fn sensor_for(monitor: &Monitor, rank: Rank, directory: &Path) -> Box<dyn Sensor> {
    match monitor {
        &Monitor::Heartbeat { timeout, counts_output } => {
            Box::new(heartbeat::Heartbeat::new(timeout, counts_output))
        }
        Monitor::File { path, timeout, signs } => {
            Box::new(file::File::new(path, rank, directory, *timeout, *signs))
        }
        &Monitor::Memory(limit) => Box::new(memory::Limit::new(limit)),
    }
}
