//! Serving a prun inside a task: its request for slots, the loan of the task's share, and its end.

use protocol::RunId;
use rmaps::JobId;

use super::launches::Launch;
use super::node::{Change, Part};
use super::tries::Phase;
use super::{Farm, Request};
use crate::head::account::Account;
use crate::head::failure::Cause;
use crate::head::interface::SlotGrant;
use crate::head::pool::Allotment;
use crate::request::Need;

impl Farm {
    /// A need of no ranks asks for as many as the task's share holds.
    pub fn ask_for_slots(&mut self, run: RunId, task: JobId, mut asked: Need) {
        let Some(running) = self.tries.all.get(&task).filter(|running| running.has_processes())
        else {
            return self.ask_head(Request::Grant(run, Err(Cause::TaskIsOver)));
        };
        if asked.ranks == 0 {
            asked.ranks = self.slots.ranks_in(&running.share, &asked).max(1);
        }
        asked.memory = asked.memory.or(self.policy.need.memory);
        asked.may_oversubscribe |= self.policy.need.may_oversubscribe;
        let need = match self.fit(asked) {
            Ok(need) => need,
            Err(cause) => return self.ask_head(Request::Grant(run, Err(cause))),
        };
        let running = self.tries.all.get_mut(&task).expect("it was found above");
        if running.launches.is_empty() {
            self.slots.apply(&running.share, Change::LendMemory(true));
        }
        running.launches.push(run);
        self.launches.add(run, Launch { task, asked, need, parts: Vec::new() }, &running.share);
        self.update_loan(task);
    }

    pub(super) fn start_launches(&mut self) {
        self.refit_launches();
        while let Some(run) = self.launches.start_next(&mut self.slots) {
            let Launch { task, asked, need, parts } = &self.launches.all[&run];
            let (task, allotments) = (*task, self.allotments(parts));
            let hosts = allotments.iter().map(Allotment::host).collect();
            let grant = SlotGrant { hosts, is_oversubscribed: asked != need };
            self.ask_head(Request::Allot(run, allotments));
            self.ask_head(Request::Grant(run, Ok(grant)));
            self.update_loan(task);
        }
    }

    /// If the usable nodes have changed, refuses the launches whose wait can no longer end.
    fn refit_launches(&mut self) {
        if self.last_refit == self.slots.state_changes {
            return;
        }
        for run in Vec::from_iter(self.launches.waiting()) {
            match self.fit(self.launches.all[&run].asked) {
                Ok(need) => {
                    _ = self.launches.all.entry(run).and_modify(|launch| launch.need = need)
                }
                Err(cause) => self.refuse_launch(run, cause),
            }
        }
        self.last_refit = self.slots.state_changes;
    }

    /// Ends a launch that waits.
    pub(super) fn refuse_launch(&mut self, run: RunId, cause: Cause) {
        self.ask_head(Request::Grant(run, Err(cause)));
        self.launch_ended(run);
    }

    /// Adds what an inner launch's ranks have used to the usage of its task.
    pub(super) fn account_launch(&mut self, run: RunId, account: &Account) {
        let task = self.launches.all.get(&run).map(|launch| launch.task);
        if let Some(running) = task.and_then(|task| self.tries.all.get_mut(&task)) {
            account.usage.values().for_each(|&usage| running.add_usage(usage));
        }
    }

    /// No process of the launch is left, or it never had any.
    pub(super) fn launch_ended(&mut self, run: RunId) {
        let Some(Launch { task, parts, .. }) = self.launches.remove(run) else { return };
        for lender in self.slots.release_launch(&parts) {
            self.tries.all[&lender].launches.iter().for_each(|&run| self.launches.reconsider(run));
        }
        let running = self.tries.all.get_mut(&task).expect("a try outlives its launches");
        running.launches.retain(|&other| other != run);
        if running.launches.is_empty() {
            self.slots.apply(&running.share, Change::LendMemory(false));
        }
        self.update_loan(task);
        self.conclude_if_ended(task);
    }

    /// A task lends its share while one of its launches waits. That wait is not run time.
    fn update_loan(&mut self, task: JobId) {
        let (running, elapsed) = (&self.tries.all[&task], self.time.elapsed);
        let must_lend = running.launches.iter().any(|&run| self.launches.is_waiting(run));
        if must_lend == running.lending.is_some() {
            return;
        }
        self.slots.apply(&running.share, Change::Lend(must_lend));
        let time_left = match (running.phase, running.lending) {
            (Phase::Running, None) => {
                self.tries.set_deadline(task, None).map(|it| it.saturating_sub(elapsed))
            }
            (Phase::Running, Some(left)) => {
                self.tries.set_deadline(task, left.map(|it| it.saturating_add(elapsed)))
            }
            _ => None,
        };
        self.tries
            .all
            .entry(task)
            .and_modify(|running| running.lending = must_lend.then_some(time_left));
    }

    pub(super) fn allotments(&self, parts: &[Part]) -> Vec<Allotment> {
        parts
            .iter()
            .map(|part| self.slots.nodes()[part.node].allotment(part, self.policy.binds))
            .collect()
    }
}
