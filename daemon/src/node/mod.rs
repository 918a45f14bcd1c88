//! The node's state machine: between the head above, and the ranks and their servers below.
//!
//! A node holds one `Run` for each prun command that uses it, and a run holds one `Step` for each of
//! its jobs that has ranks here.

mod clean_exits;
mod interface;
mod run;
mod step;
mod summary;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use protocol::{CheckIn, DaemonId, Down, RunDown, RunId, RunUp, Up, Window};

pub use self::interface::{Action, Event, Events, RunAction, RunEvent, StepAction, StepEvent};
pub(crate) use self::interface::{RunEvents, StepEvents};
use self::run::Run;

/// How many closed runs are remembered, so that a late message does not open one again.
const REMEMBERED_RUNS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Serving,
    ShuttingDown,
    Done,
}

#[derive(Debug)]
pub struct Node {
    phase: Phase,
    welcome: Option<(DaemonId, Window)>,
    /// Each run, with its entry in `timers`.
    runs: BTreeMap<RunId, (Box<Run>, Option<Instant>)>,
    timers: BTreeSet<(Instant, RunId)>,
    /// The runs that were closed last, oldest first.
    closed: VecDeque<RunId>,
    actions: VecDeque<Action>,
}

impl Node {
    pub fn new(check_in: CheckIn) -> Self {
        Self {
            phase: Phase::Serving,
            welcome: None,
            runs: BTreeMap::new(),
            timers: BTreeSet::new(),
            closed: VecDeque::new(),
            actions: [Action::Send(Up::CheckIn(check_in))].into(),
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to deliver [`Event::Timeout`], if nothing comes before.
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.timers.first().map(|&(due, _)| due).filter(|_| self.phase != Phase::Done)
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            _ if self.phase == Phase::Done => return,
            Event::Head(Down::Welcome(id, window)) => self.welcome = Some((id, window)),
            Event::Head(Down::Run(id, message)) => self.handle_head(id, message, now),
            Event::Head(Down::Shutdown) => {
                self.phase = Phase::ShuttingDown;
                for id in Vec::from_iter(self.runs.keys().copied()) {
                    self.update(id, now, |run| run.close(now));
                }
            }
            Event::HeadLost => return self.exit(),
            Event::Run(id, event) => self.update(id, now, |run| run.handle(event, now)),
            Event::Report(message) => self.actions.push_back(Action::Send(message)),
            Event::Timeout => {}
        }
        let due = self.timers.iter().take_while(|&&(due, _)| due <= now).map(|&(_, id)| id);
        for id in Vec::from_iter(due) {
            self.update(id, now, |_| ());
        }
        if self.phase == Phase::ShuttingDown && self.runs.is_empty() {
            self.actions.push_back(Action::Send(Up::Closing));
            self.exit();
        }
    }

    fn handle_head(&mut self, id: RunId, message: RunDown, now: Instant) {
        if !self.runs.contains_key(&id) {
            // A slow reader can return credit long after its run has closed.
            let is_late = self.closed.contains(&id) || matches!(message, RunDown::Credit(..));
            let can_open = self.phase == Phase::Serving && !is_late;
            let Some((daemon, window)) = self.welcome.filter(|_| can_open) else {
                let answer = match message {
                    RunDown::Finish(job) => RunUp::Finished(job),
                    RunDown::Close | RunDown::Reset => RunUp::Closed,
                    _ => return,
                };
                return self.actions.push_back(Action::Send(Up::Run(id, answer)));
            };
            self.runs.insert(id, (Box::new(Run::new(id, daemon)), None));
            self.actions.push_back(Action::Open(id, window));
        }
        self.update(id, now, |run| run.handle_head(message, now));
    }

    /// Lets `change` act on a run, if that is open, and then collects its actions and its timer.
    fn update(&mut self, id: RunId, now: Instant, change: impl FnOnce(&mut Run)) {
        let Some((run, timer)) = self.runs.get_mut(&id) else { return };
        change(run);
        run.advance(now);
        self.actions.extend(std::mem::take(&mut run.actions));
        let due = run.poll_timeout().filter(|_| !run.is_closed());
        if let Some(old) = std::mem::replace(timer, due) {
            self.timers.remove(&(old, id));
        }
        self.timers.extend(due.map(|due| (due, id)));
        if run.is_closed() {
            let may_reopen = run.may_reopen;
            self.runs.remove(&id);
            if may_reopen {
                return;
            }
            self.actions.push_back(Action::Forget(id));
            if self.closed.len() == REMEMBERED_RUNS {
                self.closed.pop_front();
            }
            self.closed.push_back(id);
        }
    }

    fn exit(&mut self) {
        self.phase = Phase::Done;
        self.actions.push_back(Action::Exit);
    }
}

#[cfg(test)]
mod tests {
    use protocol::Stream;
    use rmaps::JobId;

    use super::*;

    #[test]
    fn a_closed_run_stays_closed_and_its_neighbour_stays_open() {
        let mut node = Node::new(crate::check_in(Vec::new()));
        let mut tell = |event| {
            node.handle(event, Instant::now());
            let actions = std::iter::from_fn(|| node.poll_action());
            Vec::from_iter(actions.map(|action| format!("{action:?}")))
        };
        let to = |run, message| Event::Head(Down::Run(RunId(run), message));
        tell(Event::Head(Down::Welcome(DaemonId(1), Window(9))));
        assert_eq!(
            tell(to(7, RunDown::Finish(JobId(2)))),
            ["Open(RunId(7), Window(9))", "Send(Run(RunId(7), Finished(JobId(2))))"]
        );
        assert_eq!(
            tell(to(3, RunDown::Close)),
            ["Open(RunId(3), Window(9))", "Run(RunId(3), Close)"]
        );
        assert_eq!(
            tell(Event::Run(RunId(3), RunEvent::Closed)),
            ["Send(Run(RunId(3), Closed))", "Forget(RunId(3))"]
        );
        assert!(tell(to(3, RunDown::Credit(Stream::Stdout, 1))).is_empty());
        assert!(tell(Event::Run(RunId(3), RunEvent::Report(RunUp::Gpus(Vec::new())))).is_empty());

        assert_eq!(tell(Event::Head(Down::Shutdown)), ["Run(RunId(7), Close)"]);
        assert_eq!(
            tell(Event::Run(RunId(7), RunEvent::Closed)),
            ["Forget(RunId(7))", "Send(Closing)", "Exit"]
        );
    }
}
