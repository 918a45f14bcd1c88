//! The steps from a failed try to the next one.
//!
//! ```text
//! Active -> Resetting -> Pausing -> Searching
//! ```
//!
//! Each node forgets the run as it would at its end, so the next try finds no process, file, name or
//! fence of this one. Only the client stays, with its open output files.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use protocol::{DaemonId, RunDown};

use super::limits::TimeLimits;
use super::outbox::{Audience, Effect};
use super::supervisor::Supervisor;
use super::{Run, State};
use crate::head::cluster::Cluster;
use crate::head::failure::Failure;
use crate::head::interface::{ClientAction, Printout};
use crate::head::restart::{HostChange, NoRestart, Restart, TryAccount};

impl Run {
    /// Called when no rank is left. Tells whether the nodes were asked to make ready for another try.
    pub(super) fn reset(&mut self, cluster: &Cluster, now: Instant) -> bool {
        if self.restarts.policy.max == 0 {
            return false;
        }
        let (supervisor, mut cx) = self.supervise(now);
        supervisor.act_on_aborts(&mut cx);
        if self.is_last_try() {
            return false;
        }
        self.end(now);
        // Only `--timeout` goes on, even if `--run-timeout` has just run out.
        self.limits = TimeLimits::new(&self.policy);
        self.jobs.all.values_mut().for_each(|job| job.await_drain());
        self.closing = match &self.out.audience {
            // A second daemon on a node has no run, and stays only if it relays for others.
            Audience::Cluster => {
                cluster.linked().filter(|&it| cluster.server(it) == Some(it)).collect()
            }
            Audience::Some(daemons) => {
                daemons.iter().copied().filter(|&it| cluster.is_linked(it)).collect()
            }
        };
        self.out.send_all(RunDown::Reset);
        (self.state, self.deadline) = (State::Resetting, None);
        true
    }

    fn is_last_try(&mut self) -> bool {
        self.no_restart = self.restarts.check(&self.supervisor.outcome.failures).err();
        self.no_restart.is_some()
    }

    /// Schedules the next try once nothing of this one is left, or closes the run.
    pub(super) fn finish_reset(&mut self, cluster: &Cluster, now: Instant) {
        if self.is_last_try() {
            return self.close(cluster, now);
        }
        // Credit for output, or a piece of the input file, must not reach the next try.
        let is_reading = self.restarts.policy.rereads_input
            && self.jobs.all.values().any(|job| job.input.is_reading());
        if !self.closing.is_empty() || !self.out.has_printed_all() || is_reading {
            return;
        }
        let Some(failure) = self.supervisor.outcome.first_cause() else { return };
        let changes = match self.change_hosts(&failure, cluster) {
            Ok(changes) => changes,
            Err(reason) => {
                self.no_restart = Some(reason);
                return self.close(cluster, now);
            }
        };
        self.account_for_try(now);
        self.forget_try();
        let elapsed = self.clock().elapsed(now);
        let due = self.restarts.schedule(elapsed);
        self.out.print(Printout::Restart(Box::new(Restart {
            failure,
            number: self.restarts.count,
            max: self.restarts.policy.max,
            changes,
            awaited: if cluster.is_joined() { self.missing_nodes(cluster) } else { Vec::new() },
            delay: due - elapsed,
            waits_for_lost_node: self.restarts.waits_for_lost_node(),
        })));
        (self.state, self.deadline) = (State::Pausing, Some(due));
    }

    /// Replaces or drops the nodes that were lost, and one that is the first cause for the second time.
    /// In a DVM the next try is simply placed on the slots that are left. Nodes that join are awaited.
    fn change_hosts(
        &mut self,
        failure: &Failure,
        cluster: &Cluster,
    ) -> Result<Vec<HostChange>, NoRestart> {
        let has_fixed_hosts = !cluster.config.is_dvm && !cluster.is_joined();
        let Some(placed) = self.account.placed.as_ref().filter(|_| has_fixed_hosts) else {
            return Ok(Vec::new());
        };
        let in_use = BTreeSet::from_iter(self.hosts.daemons_in_use(cluster));
        let mut leaving =
            Vec::from_iter(in_use.iter().copied().filter(|&it| !cluster.is_linked(it)));
        if self.restarts.is_placed {
            let plan = &placed.plan;
            self.hosts.count_ranks(plan);
            // If a node was lost, ranks on other nodes may have failed because of that.
            let host = failure.host_at_fault().filter(|_| leaving.is_empty());
            let node = host.and_then(|host| plan.hosts.iter().position(|it| it == host));
            leaving.extend(self.restarts.blame(node.map(|node| plan.daemons[node])));
        }

        let (mut job, mut changes) = (Arc::unwrap_or_clone(self.request.clone()), Vec::new());
        for daemon in leaving {
            let (host, is_lost) = (cluster.name(daemon).to_owned(), !cluster.is_linked(daemon));
            let spare = self.hosts.replace(daemon, &mut job, cluster);
            let min_nodes = self.restarts.policy.min_nodes;
            if spare.is_some() || self.hosts.drop_node(daemon, &mut job, min_nodes, cluster) {
                changes.push(HostChange { host, is_lost, spare });
            } else if is_lost {
                return Err(NoRestart::NoSpare(host));
            }
        }
        self.request = job.into();
        Ok(changes)
    }

    pub(super) fn account_for_try(&mut self, now: Instant) {
        let is_reported =
            self.request.common.reports_usage && !self.policy.is_in_farm && !self.is_farm();
        if is_reported && (self.restarts.is_placed || self.restarts.count == 0) {
            let (ended, outcome) = (self.clock().age(now), &self.supervisor.outcome);
            self.account.tries.push(TryAccount {
                started: self.try_started.min(ended),
                ended,
                status: outcome.status(),
                failure: outcome.first_cause(),
                hosts: self
                    .account
                    .placed
                    .as_ref()
                    .map(|it| it.plan.hosts.clone())
                    .unwrap_or_default(),
            });
        }
    }

    fn forget_try(&mut self) {
        for (id, job) in std::mem::take(&mut self.jobs).all {
            if !job.plan.is_spawned && !self.restarts.policy.rereads_input {
                self.input = job.input.hand_over();
            }
            self.out.request(Effect::Release(id));
            self.out.tell_client(ClientAction::Forget(id));
        }
        if self.restarts.policy.rereads_input {
            self.out.tell_client(ClientAction::RewindInput);
        }
        self.services.forget_try(&mut self.out);
        self.supervisor = Supervisor::new(&self.policy, self.clock());
        self.account.exits.clear();
        self.account.usage.clear();
    }

    /// The link to a daemon has closed, or the head has closed it. Its node may still have ranks,
    /// and starts to end them within `timeout`.
    pub(super) fn await_lost_node(&mut self, daemon: DaemonId, timeout: Duration, now: Instant) {
        if self.jobs.all.values().any(|job| job.is_on(daemon)) {
            self.restarts.node_lost(timeout, self.clock().elapsed(now));
        }
    }
}
