//! Looking at the ranks as processes: sensors, statistics and stacks.

use std::collections::HashMap;
use std::time::Instant;

use pfexec::{Exit, Signal};
use pmix::{Activity, Fence};
use rmaps::{JobId, Proc, RangeSet};
use tokio::task::spawn_local;

use super::Driver;
use crate::node::Event;
use crate::protocol::Up;
use crate::psensor::Trip;
use crate::pstat::{Machine, NodeState, Processes, RankState, stacks};

impl Driver {
    /// What the node must hear ahead of `event`.
    pub(super) fn observe(&mut self, event: &Event, now: Instant) -> Vec<Event> {
        let mut events = Vec::new();
        if let Event::Exited(proc, exit) = *event {
            self.sensors.remove_rank(proc);
            // A wrapper script exits with the status of its child.
            let was_killed =
                [Exit::Killed(Signal::KILL), Exit::Code(Signal::KILL.status())].contains(&exit);
            if was_killed && self.oom_kills.claim() {
                events.push(Event::Report(Up::Tripped(proc, Trip::OutOfMemory, true)));
            }
        }
        for (proc, trip, watch) in self.sensors.check(now) {
            events.extend([
                Event::Alert(proc, watch.alert),
                Event::Report(Up::Tripped(proc, trip, watch.is_fatal)),
            ]);
        }
        events
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        if signal == Signal::CONT {
            self.sensors.resume_all()
        } else if signal == Signal::TSTP || signal.asks_to_end() {
            self.sensors.pause_all()
        }
        self.children.signal_ranks(signal);
    }

    pub(super) fn signal_some(&mut self, job: JobId, ranks: &RangeSet, signal: Signal) {
        let meant =
            self.sensors.pids().filter(|(proc, _)| proc.job == job && ranks.contains(proc.rank.0));
        for (proc, pid) in Vec::from_iter(meant) {
            self.children.signal_group(pid, signal);
            if [Signal::STOP, Signal::CONT].contains(&signal) {
                self.sensors.set_stopped(proc, signal == Signal::STOP);
            }
        }
    }

    pub(super) fn inspect(
        &self,
        serial: u64,
        wants_stacks: bool,
        ranks: Vec<(Proc, Activity)>,
        fences: Vec<Fence>,
    ) {
        let (pids, processes) =
            (HashMap::<_, _>::from_iter(self.sensors.pids()), Processes::sample());
        let rank = |(proc, activity)| {
            let pid = *pids.get(&proc)?;
            Some(RankState { proc, pid, activity, usage: processes.usage(pid), stack: None })
        };
        let mut state = Box::new(NodeState {
            machine: Machine::sample(),
            ranks: ranks.into_iter().filter_map(rank).collect(),
            fences,
        });
        if !wants_stacks {
            return self.events.push(Event::Report(Up::Inspected(serial, state)));
        }
        let (children, events) = (self.children.clone(), self.events.clone());
        spawn_local(async move {
            let deadline = tokio::time::Instant::now() + stacks::PATIENCE;
            for rank in &mut state.ranks {
                rank.stack =
                    Some(stacks::trace(processes.worker(rank.pid), &children, deadline).await);
            }
            events.push(Event::Report(Up::Inspected(serial, state)));
        });
    }
}
