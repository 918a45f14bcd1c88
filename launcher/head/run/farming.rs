//! The run of a farm. It has no job of its own: it passes events to the farm, and carries out what the
//! farm asks for.

use std::time::Instant;

use pfexec::Signal;
use prm::plm::LinkError;
use protocol::{DaemonId, RunUp, Warning};
use rmaps::pgpu::Search;

use super::outbox::Effect;
use super::{Run, State, supervisor};
use crate::head::account::Milestone;
use crate::head::cluster::{Cluster, LOCAL};
use crate::head::failure::{Cause, Failure, Reason};
use crate::head::farm::{self, Farm, Node, Receipt, Request, Time};
use crate::head::interface::{ClientEvent, Printout};
use crate::head::task::Stop;
use crate::request::RunRequest;

impl Run {
    /// The farm, if this is the run of one that has started. [`Self::advance`] must follow its use.
    pub fn farm(&mut self, now: Instant) -> Option<&mut Farm> {
        let time = Time::new(self.clock(), now);
        let farm = self.farm.as_deref_mut()?;
        farm.set_time(time);
        Some(farm)
    }

    pub fn gpu_search_of_farm(&self) -> Option<&Search> {
        self.policy.farm.as_ref().map(|farm| &farm.gpus)
    }

    pub fn has_tasks_on(&self, daemon: DaemonId) -> bool {
        self.farm.as_ref().is_some_and(|farm| !farm.is_idle_on(daemon))
    }

    /// Starts the farm, once the nodes' GPUs are known.
    pub(super) fn start_farm(&mut self, cluster: &Cluster, now: Instant) {
        let Some(policy) = self.policy.farm.clone() else { return };
        let placement = &self.request.placement;
        let usable = self.nodes(cluster).all.into_iter().filter(|node| {
            let is_excluded = node.is_launchers && placement.excludes_this_machine();
            node.slots(placement) > 0 && !is_excluded
        });
        let nodes = usable.map(|node| {
            // `localhost` would mislead the tasks on other nodes.
            let name = if node.is_launchers { cluster.name(LOCAL) } else { &node.listed.host.name };
            Node::new(
                node.daemon,
                name,
                node.topology.clone(),
                node.slots(placement),
                cluster.memory(node.daemon),
            )
        });
        let (hosts, job) = (self.hosts.listed.clone(), self.request.clone());
        let request = RunRequest { hosts, job, policy: self.policy.clone() };
        let mut farm = Farm::new(
            self.name.clone(),
            request,
            policy,
            nodes.collect(),
            Time::new(self.clock(), now),
        );
        if self.allocation_ends {
            farm.stop(Stop::AllocationEnds);
        }
        (self.farm, self.state) = (Some(farm.into()), State::Hosting);
        self.mark(Milestone::Ready, now);
    }

    pub(super) fn advance_farm(&mut self, now: Instant) {
        let (signal, unprinted) =
            (self.supervisor.take_signal_to_end(), self.out.count_unprinted());
        let stop = self.supervisor.interrupted_by().map_or(Stop::Ended, Stop::Interrupted);
        let Some(farm) = self.farm(now) else { return };
        if let Some(signal) = signal {
            farm.end(stop, signal);
        }
        farm.advance(unprinted);
        while let Some(effect) = self.farm.as_mut().and_then(|farm| farm.poll_effect()) {
            match effect {
                farm::Effect::Send(daemon, message) => self.out.send(daemon, message),
                farm::Effect::TellClient(action) => self.out.tell_client(action),
                farm::Effect::Print(printout, receipt) => self.print_for_farm(printout, receipt),
                farm::Effect::Record(cause) => self.supervisor.outcome.record(cause, None, None),
                farm::Effect::Done => self.end(now),
                farm::Effect::Head(request) => self.out.request(Effect::Farm(request)),
            }
        }
    }

    fn print_for_farm(&mut self, printout: Printout, receipt: Receipt) {
        let stream = printout.stream();
        let receipt = match receipt {
            Receipt::Nobody => None,
            Receipt::Node(daemon, length) => Some(self.out.credit(daemon, stream, length)),
            Receipt::Run(run) => {
                Some(Effect::Farm(Request::Tell(run, ClientEvent::Printed(stream, Ok(())))))
            }
        };
        // Many tasks may cause the same warning.
        let is_repeated = match &printout {
            Printout::Warning(warning, _) => !self.services.is_first_time(&warning.to_string()),
            Printout::Default(setting, _) => !self.services.is_first_time(setting),
            _ => false,
        };
        match is_repeated {
            true => receipt.into_iter().for_each(|receipt| self.out.request(receipt)),
            false => self.out.print_with_receipt(printout, receipt),
        }
    }

    pub(super) fn signal_tasks(&mut self, signal: Signal, only_on: Option<DaemonId>, now: Instant) {
        self.farm(now).into_iter().for_each(|farm| farm.signal(signal, only_on));
    }

    /// Handles a node's message if it is about a task, and else returns it.
    pub(super) fn pass_to_farm(
        &mut self,
        daemon: DaemonId,
        message: RunUp,
        now: Instant,
    ) -> Option<RunUp> {
        match (self.farm(now), message) {
            (Some(farm), RunUp::Output(output)) => farm.handle_output(daemon, output),
            (Some(farm), RunUp::TaskEnded(key, end)) => farm.task_ended(key, end),
            (_, message) => return Some(message),
        }
        None
    }

    /// A node of the farm is gone, or has been sent `signal`. Without any node the run fails.
    pub(super) fn lose_farm_node(
        &mut self,
        (daemon, host): (DaemonId, &str),
        cause: Cause,
        signal: Signal,
        now: Instant,
    ) {
        let is_ending = self.supervisor.state() == supervisor::State::Ending;
        let Some(farm) = self.farm(now) else { return };
        let mut failure = Failure::of(cause.clone());
        failure.hosts.insert(host.into());
        let has_nodes = farm.lose_node(daemon, &failure, signal);
        match cause {
            _ if is_ending => {}
            _ if !has_nodes => {
                self.record(cause, host);
                self.end(now);
            }
            Cause::Lost(reason) => {
                let warning = Warning::FarmNodeLost(reason.about(host));
                self.out.print(Printout::Warning(warning, vec![host.into()]));
            }
            _ => farm.wait_after_signal(host, signal),
        }
    }

    /// The link to a daemon has closed. There is an `error` unless that was expected.
    pub(super) fn lose_farm_daemon(
        &mut self,
        (daemon, host): (DaemonId, &str),
        error: Option<&LinkError>,
        now: Instant,
    ) {
        let closed = LinkError::other("it does not answer");
        if self.farm.as_ref().is_some_and(|farm| farm.has_node(daemon)) {
            let cause = Cause::Lost(Reason::new(error.unwrap_or(&closed), host));
            self.lose_farm_node((daemon, host), cause, Signal::TERM, now);
        }
        self.farm(now).into_iter().for_each(|farm| farm.forget_daemon(daemon));
    }
}
