//! Asking the nodes what their ranks are doing, for whoever wants to know.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::time::Instant;

use pfexec::Signal;
use protocol::{DaemonId, Down, NodeState};

use super::queries::Inquiry;
use super::{Action, Head, HostAccount, Phase};
use crate::control::{HostState, JobView, Overview, Request, patience};

#[derive(Debug)]
pub(super) enum Purpose {
    Timeout,
    Account,
    Control(u64),
    Inquiry(Inquiry),
}

#[derive(Debug)]
struct Inspection {
    purpose: Purpose,
    states: BTreeMap<DaemonId, Option<NodeState>>,
    missing: usize,
    deadline: Instant,
}

#[derive(Debug, Default)]
pub(super) struct Inspections {
    issued: u64,
    open: BTreeMap<u64, Inspection>,
}

impl Inspections {
    pub fn deadline(&self) -> Option<Instant> {
        self.open.values().map(|it| it.deadline).min()
    }

    pub fn hear(&mut self, serial: u64, daemon: DaemonId, state: NodeState) {
        if let Some(inspection) = self.open.get_mut(&serial)
            && let Some(slot @ None) = inspection.states.get_mut(&daemon)
        {
            *slot = Some(state);
            inspection.missing -= 1;
        }
    }

    /// The daemon has gone.
    pub fn excuse(&mut self, daemon: DaemonId) {
        for inspection in
            self.open.values_mut().filter(|it| matches!(it.states.get(&daemon), Some(None)))
        {
            inspection.states.remove(&daemon);
            inspection.missing -= 1;
        }
    }
}

impl Head {
    pub(super) fn handle_control(&mut self, client: u64, request: Request, now: Instant) {
        match request {
            Request::Inspect { wants_stacks } => {
                return self.inspect(Purpose::Control(client), wants_stacks, now);
            }
            Request::Signal(Signal::STOP) => self.handle_signal(Signal::TSTP, now),
            Request::Signal(signal) => self.handle_signal(signal, now),
        }
        self.actions.push_back(Action::Answer(client, self.overview(Vec::new(), now)));
    }

    pub(super) fn inspect(&mut self, purpose: Purpose, wants_stacks: bool, now: Instant) {
        let daemons = self.jobs.values().flat_map(|job| job.plan.daemons.iter().copied());
        let states = BTreeMap::from_iter(
            daemons.filter(|&it| self.roster.is_linked(it)).map(|it| (it, None)),
        );
        self.inspections.issued += 1;
        let (serial, deadline) = (self.inspections.issued, now + patience(wants_stacks));
        self.actions.extend(states.keys().map(|&daemon| {
            Action::Send(
                daemon,
                Down::Run(super::RUN, protocol::RunDown::Inspect { serial, wants_stacks }),
            )
        }));
        self.inspections
            .open
            .insert(serial, Inspection { purpose, missing: states.len(), states, deadline });
    }

    pub(super) fn advance_inspections(&mut self, now: Instant) {
        let done = Vec::from_iter(
            self.inspections.open.extract_if(.., |_, it| it.missing == 0 || it.deadline <= now),
        );
        for (_, Inspection { purpose, states, .. }) in done {
            let named = states.into_iter().map(|(daemon, state)| {
                (daemon, HostState { host: self.roster.name(daemon).into(), state })
            });
            let (daemons, hosts): (Vec<_>, Vec<_>) = named.unzip();
            match purpose {
                Purpose::Timeout => {
                    self.outcome.describe_timeout(hosts);
                    self.end(Signal::TERM, now);
                }
                Purpose::Account => {
                    let account = |(daemon, HostState { host, state })| {
                        let (interfaces, inventory) = self.roster.networks(daemon);
                        Some(HostAccount {
                            host,
                            machine: state?.machine,
                            interfaces: interfaces.into(),
                            devices: inventory.devices.clone(),
                        })
                    };
                    self.account.hosts =
                        daemons.into_iter().zip(hosts).filter_map(account).collect();
                }
                Purpose::Control(client) => {
                    self.actions.push_back(Action::Answer(client, self.overview(hosts, now)))
                }
                Purpose::Inquiry(mut inquiry) => {
                    inquiry.hosts = hosts;
                    self.pursue(inquiry);
                }
            }
        }
    }

    fn overview(&self, hosts: Vec<HostState>, now: Instant) -> Overview {
        let command = |apps: &[protocol::App]| {
            Vec::from_iter(
                apps.iter().map(|app| app.command.join(OsStr::new(" ")).display().to_string()),
            )
            .join(" : ")
        };
        let jobs = self.jobs.values().map(|job| &job.plan).map(|plan| JobView {
            id: plan.job,
            namespace: plan.namespace.clone(),
            size: plan.layout.size(),
            command: command(&plan.apps),
        });
        let state = match self.phase {
            _ if self.stopped.is_some() => "stopped",
            Phase::Gathering | Phase::Hosting | Phase::Preparing => "starting",
            Phase::Running => "running",
            _ => "ending",
        };
        Overview {
            command: command(&self.spec.apps),
            state: state.into(),
            age: now - self.policy.began,
            jobs: jobs.collect(),
            hosts,
        }
    }
}
