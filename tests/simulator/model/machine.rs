//! A node with a made-up driver, and its ranks.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use daemon::link;
use daemon::node::{Action, Event, Node};
use daemon::plan::Plan;
use daemon::protocol::{CheckIn, DaemonId, Output, Readiness, Stream, System, Up, Window};
use daemon::pstat::{self, NodeState};
use daemon::tree::{Ascending, Descending, News, Order};
use pfexec::{Exit, Signal, Usage};
use pmix::Client;
use pnet::Endpoints;
use pnet::pif::Interface;
use prun_launcher::head::{self, LOCAL};
use rmaps::{JobId, NodeId, Proc, Rank};

use super::agenda::Channel;
use super::network::Packet;
use super::rank::Step;
use super::{Happening, World};

/// What a rank exits with when it gets a reply that it did not expect, as a library would abort.
const CONFUSED: u8 = 99;

/// Events are made from these inside the meter.
pub enum Input {
    Head(Packet),
    HeadLost,
    Prepared(Arc<Plan>),
    Received(Client, Bytes),
    Other(Event),
    Step(Rank),
}

pub struct Machine {
    node: Node,
    timer: Option<Instant>,
    prepared: Option<(Arc<Plan>, NodeId)>,
    /// Each rank's next step, and what the reply to its last must contain.
    ranks: BTreeMap<Rank, (usize, Bytes)>,
    /// The cost of the output that has not been credited yet.
    owed: u32,
    window: Option<Window>,
}

impl Machine {
    pub fn has_ranks(&self) -> bool {
        !self.ranks.is_empty()
    }
}

fn address(host: &str) -> IpAddr {
    let number: u32 = host.trim_start_matches(char::is_alphabetic).parse().unwrap_or(0);
    Ipv4Addr::from_bits(0x0a00_0001 + number).into()
}

fn first_job(rank: Rank) -> Proc {
    Proc { job: JobId::FIRST, rank }
}

impl World {
    pub(super) fn boot(&mut self, daemon: DaemonId, name: &str) {
        let hostname = name.split('.').next().unwrap();
        let interface = |(name, address, network): (&str, String, &str)| Interface {
            name: name.into(),
            address: address.parse().unwrap(),
            network: network.parse().unwrap(),
            is_running: true,
            speed: None,
        };
        let interfaces = [
            ("eth0", address(hostname).to_string(), "10.0.0.0/8"),
            ("eth0", "fe80::1".into(), "fe80::/64"),
            ("lo", "127.0.0.1".into(), "127.0.0.0/8"),
            ("lo", "::1".into(), "::1/128"),
        ];
        let system = System {
            hostname: hostname.into(),
            boot: Some("0".repeat(37)),
            network_namespace: Some(4_026_531_840),
        };
        let node = Node::new(CheckIn {
            system,
            topology: self.topology.clone(),
            interfaces: interfaces.map(interface).into(),
        });
        self.machines.insert(
            daemon,
            Machine {
                node,
                timer: None,
                prepared: None,
                ranks: BTreeMap::new(),
                owed: 0,
                window: None,
            },
        );
        self.tell(daemon, Input::Other(Event::Timeout));
    }

    fn tell(&mut self, daemon: DaemonId, input: Input) {
        self.agenda.send(Channel::Within(daemon), Happening::Node(daemon, input));
    }

    pub(super) fn drive_node(&mut self, daemon: DaemonId, input: Input) {
        let (Some(machine), now, is_probe) =
            (self.machines.get_mut(&daemon), self.agenda.now, daemon == self.probe)
        else {
            return;
        };
        machine.timer.take_if(|due| *due <= now);
        let (shared, plain) = match input {
            Input::Step(rank) => return self.step(daemon, rank),
            Input::Other(event) => (Input::HeadLost, Some(event)),
            input => (input, None),
        };
        let work = || {
            machine.node.handle(plain.unwrap_or_else(|| event(&shared, daemon, is_probe)), now);
            Vec::from_iter(std::iter::from_fn(|| machine.node.poll_action()))
        };
        let actions = if is_probe { self.meters[1].measure(work) } else { work() };
        if let Some(due) =
            machine.node.poll_timeout().filter(|&due| machine.timer.replace(due) != Some(due))
        {
            self.agenda.add(due, Happening::Node(daemon, Input::Other(Event::Timeout)));
        }
        actions.iter().for_each(|action| self.act_for_node(daemon, action));
        if is_probe {
            self.meters[1].measure(|| drop(actions));
        }
    }

    fn act_for_node(&mut self, daemon: DaemonId, action: &Action) {
        let Some(machine) = self.machines.get_mut(&daemon) else { return };
        match action {
            Action::Send(message) => {
                if let Up::Output(output) = message {
                    machine.owed += machine.window.unwrap().cost(output.bytes.len());
                }
                self.send_up(daemon, &Ascending(None, News::Node(message.clone())));
            }
            Action::OpenWindow(window) => machine.window = Some(*window),
            Action::Credit(_, cost) => {
                machine.owed =
                    machine.owed.checked_sub(*cost).expect("credit for output that was never sent")
            }
            Action::Prepare(plan, node) => {
                machine.prepared = Some((plan.clone(), *node));
                self.tell(daemon, Input::Prepared(plan.clone()));
            }
            Action::Start(..) => {
                let ranks = Vec::from_iter(
                    machine
                        .prepared
                        .iter()
                        .flat_map(|(plan, node)| plan.layout.seats_on(*node))
                        .map(|it| it.rank),
                );
                machine.ranks.extend(ranks.iter().map(|&rank| (rank, (0, Bytes::new()))));
                self.ending.ranks_started += ranks.len();
                ranks
                    .iter()
                    .for_each(|_| self.tell(daemon, Input::Other(Event::Started(JobId::FIRST))));
                ranks.into_iter().for_each(|rank| self.resume(daemon, rank, b""));
            }
            &Action::Signal(signal) => {
                let dies = |rank: &Rank| {
                    signal == Signal::KILL
                        || (signal.asks_to_end() && !self.scripts.ignores_signals(*rank))
                };
                Vec::from_iter(machine.ranks.keys().copied().filter(dies))
                    .into_iter()
                    .for_each(|rank| self.end(daemon, rank, Exit::Killed(signal)));
            }
            Action::Reply(Client::Pmi(proc), reply) => self.resume(daemon, proc.rank, reply),
            Action::Reply(Client::Pmix(rank), reply) => {
                self.resume(daemon, Rank(*rank as u32), reply)
            }
            &Action::Inspect { serial, .. } => {
                let state = NodeState { machine: pstat::Machine::sample(), ..NodeState::default() };
                self.tell(daemon, Input::Other(Event::Report(Up::Inspected(serial, state.into()))));
            }
            Action::Sweep => self.tell(daemon, Input::Other(Event::Swept)),
            Action::Read(_) | Action::Feed(_) | Action::MakeDirectory(_) | Action::Register(..) => {
            }
            Action::Exit => {
                self.machines.remove(&daemon);
                match daemon {
                    LOCAL => self.agenda.send(
                        Channel::Link(LOCAL, LOCAL),
                        Happening::Head(head::Event::Closed(LOCAL, Default::default())),
                    ),
                    _ => self.send_up(daemon, &Ascending(None, News::Closed(Default::default()))),
                }
            }
            other => panic!("no script leads to {other:?}"),
        }
    }

    fn resume(&mut self, daemon: DaemonId, rank: Rank, reply: &[u8]) {
        let Some((_, expected)) = self.machines[&daemon].ranks.get(&rank) else { return };
        if !expected.is_empty() && !reply.windows(expected.len()).any(|it| it == expected) {
            return self.end(daemon, rank, Exit::Code(CONFUSED));
        }
        let time = self.agenda.soon();
        self.agenda.add(time, Happening::Node(daemon, Input::Step(rank)));
    }

    fn step(&mut self, daemon: DaemonId, rank: Rank) {
        let Some((next, expected)) =
            self.machines.get_mut(&daemon).and_then(|it| it.ranks.get_mut(&rank))
        else {
            return;
        };
        let (proc, step) = (first_job(rank), self.scripts.step(rank, *next));
        (*next, *expected) = (*next + 1, Bytes::new());
        match step {
            Step::Ask(client, request, reply) => {
                *expected = reply;
                return self.tell(daemon, Input::Received(client, request));
            }
            Step::Tell(line) => {
                self.tell(daemon, Input::Received(Client::Pmi(proc), format!("{line}\n").into()))
            }
            Step::Print(line) => self.tell(
                daemon,
                Input::Other(Event::Report(Up::Output(Output {
                    proc,
                    pid: 12345,
                    stream: Stream::Stdout,
                    bytes: line.into(),
                }))),
            ),
            Step::Wired => {
                let (time, hops) = self.ending.wire_up;
                self.ending.wire_up =
                    (time.max(self.agenda.now - self.planned.unwrap()), hops.max(self.agenda.hops));
            }
            Step::Exit(code) => return self.end(daemon, rank, Exit::Code(code)),
            Step::Hang => return,
        }
        self.resume(daemon, rank, b"");
    }

    pub(super) fn kill_a_rank(&mut self, daemon: DaemonId) {
        let rank = *self.agenda.rng.choice(self.machines[&daemon].ranks.keys()).unwrap();
        self.end(daemon, rank, Exit::Killed(Signal::KILL));
    }

    fn end(&mut self, daemon: DaemonId, rank: Rank, exit: Exit) {
        let (machine, proc) = (self.machines.get_mut(&daemon).unwrap(), first_job(rank));
        machine.ranks.remove(&rank);
        let usage =
            Usage { cpu: std::time::Duration::from_millis(5), memory: 8 << 20, ..Usage::default() };
        let used = machine
            .prepared
            .as_ref()
            .filter(|(plan, _)| plan.common.reports_usage)
            .map(|_| Event::Report(Up::Used(proc, usage)));
        let rest = [
            Event::Disconnected(Client::Pmix(rank.0.into())),
            Event::StreamClosed(proc.job),
            Event::Exited(proc, exit),
            Event::StreamClosed(proc.job),
        ];
        used.into_iter().chain(rest).for_each(|event| self.tell(daemon, Input::Other(event)));
    }
}

fn event(input: &Input, daemon: DaemonId, decodes: bool) -> Event {
    match input {
        Input::Head(packet) => match if decodes {
            link::decode(&packet.frame).unwrap()
        } else {
            packet.down.as_deref().unwrap().clone()
        } {
            Descending::All(message) | Descending::To(_, Order::Node(message)) => {
                Event::Head(message)
            }
            other => panic!("{other:?} is for no node"),
        },
        Input::Prepared(plan) => {
            let info = plan.job_info(daemon);
            let node = info.here.1.unwrap();
            let ports = plan.layout.seats_on(node).map(|it| it.rank).zip(40_000..);
            let endpoints = plan
                .common
                .pnet
                .is_instant_on
                .then(|| Endpoints::of_node(address(&plan.hosts[node.index()]), ports));
            Event::Prepared(
                plan.job,
                Ok((info.into(), Readiness { endpoints, ..Readiness::default() }.into())),
            )
        }
        Input::Received(client, bytes) => Event::Received(*client, Bytes::copy_from_slice(bytes)),
        Input::HeadLost | Input::Other(_) | Input::Step(_) => Event::HeadLost,
    }
}
