//! The real head and real nodes, with time, links and processes made up from a seed.
//!
//! Each channel keeps its order, as a socket does. Nothing else does.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use daemon::link;
use daemon::node::{self, Node};
use daemon::plan::Plan;
use daemon::protocol::{CheckIn, DaemonId, Down, Output, Stream, System, Up};
use fastrand::Rng;
use pfexec::{Exit, Signal};
use pmix::Client;
use prun_launcher::head::{self, Head, LOCAL, Printout};
use prun_launcher::spec::Run;
use rmaps::{NodeId, Proc, Topology};

use crate::rank::{Script, Step};

const MAX_DELAY_MICROSECONDS: u64 = 5_000;

fn topology() -> Topology {
    Topology::described("core:2 pu:1").unwrap()
}

#[derive(Debug)]
pub enum Happening {
    Head(head::Event),
    Node(DaemonId, node::Event),
    Step(Proc),
    /// The link closes at both ends.
    Cut(DaemonId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Channel {
    Up(DaemonId),
    Down(DaemonId),
    Within(DaemonId),
    Console,
}

struct Machine {
    node: Node,
    prepared: Option<(Arc<Plan>, NodeId)>,
    /// The cost of the output that has not been credited yet.
    owed: i64,
    window: Option<daemon::protocol::Window>,
}

struct Process {
    daemon: DaemonId,
    script: Script,
    expects: String,
}

/// How a run ended.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ending {
    pub status: Option<u8>,
    pub lines: Vec<String>,
    pub ranks_started: usize,
    pub took: Duration,
}

pub struct World {
    rng: Rng,
    start: Instant,
    now: Instant,
    agenda: BTreeMap<(Instant, u64), Happening>,
    scheduled: u64,
    channels: HashMap<Channel, Instant>,
    head: Head,
    machines: BTreeMap<DaemonId, Machine>,
    processes: BTreeMap<Proc, Process>,
    scripts: Vec<Script>,
    /// A host that never answers.
    pub silent: Option<String>,
    ending: Ending,
}

impl World {
    /// Hosts whose names agree up to a dot are one node. The launcher runs on `head`.
    pub fn new(rng: Rng, command: &str, scripts: Vec<Script>) -> Self {
        let run = Run::new(command.split(' ').map(Into::into).collect(), BTreeMap::new()).unwrap();
        let start = Instant::now();
        Self {
            rng,
            start,
            now: start,
            agenda: BTreeMap::new(),
            scheduled: 0,
            channels: HashMap::new(),
            head: Head::new("run".into(), run.hosts, run.job, run.policy),
            machines: BTreeMap::new(),
            processes: BTreeMap::new(),
            scripts,
            silent: None,
            ending: Ending::default(),
        }
    }

    pub fn after(&mut self, delay: Duration, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((self.now + delay, self.scheduled), happening);
    }

    fn delay(&mut self) -> Duration {
        Duration::from_micros(self.rng.u64(..MAX_DELAY_MICROSECONDS))
    }

    fn send(&mut self, channel: Channel, happening: Happening) {
        let due = self.now + self.delay();
        let due =
            *self.channels.entry(channel).and_modify(|last| *last = due.max(*last)).or_insert(due);
        self.after(due - self.now, happening);
    }

    /// Runs until nothing more can happen, and checks that nothing is left.
    pub fn run(mut self) -> Ending {
        self.boot(LOCAL, "head");
        while let Some((time, happening)) = self.next() {
            self.now = self.now.max(time);
            match happening {
                Happening::Head(event) => self.drive_head(event),
                Happening::Node(daemon, event) => self.drive_node(daemon, event),
                Happening::Step(proc) => self.step(proc),
                Happening::Cut(daemon) => self.drive_node(daemon, node::Event::HeadLost),
            }
        }
        assert!(self.processes.is_empty(), "ranks survive");
        assert!(self.machines.is_empty(), "daemons survive");
        self.ending
    }

    fn next(&mut self) -> Option<(Instant, Happening)> {
        let timeouts =
            self.machines.iter().filter_map(|(&id, it)| Some((it.node.poll_timeout()?, Some(id))));
        let timeout = timeouts.chain(self.head.poll_timeout().map(|time| (time, None))).min();
        match timeout.filter(|(time, _)| {
            self.agenda.first_key_value().is_none_or(|((first, _), _)| time < first)
        }) {
            Some((time, Some(daemon))) => {
                Some((time, Happening::Node(daemon, node::Event::Timeout)))
            }
            Some((time, None)) => Some((time, Happening::Head(head::Event::Timeout))),
            None => self.agenda.pop_first().map(|((time, _), happening)| (time, happening)),
        }
    }

    fn boot(&mut self, daemon: DaemonId, name: &str) {
        let system =
            System { hostname: name.split('.').next().unwrap().into(), ..System::default() };
        let node =
            Node::new(CheckIn { system, topology: topology().into(), interfaces: Vec::new() });
        self.machines.insert(daemon, Machine { node, prepared: None, owed: 0, window: None });
        self.drive_node(daemon, node::Event::Timeout);
    }

    fn drive_head(&mut self, event: head::Event) {
        if self.ending.status.is_some() {
            return;
        }
        self.head.handle(event, self.now);
        while let Some(action) = self.head.poll_action() {
            match action {
                head::Action::Connect(mut hosts) => {
                    hosts.retain(|(_, host)| Some(&host.name) != self.silent.as_ref());
                    hosts.into_iter().for_each(|(daemon, host)| self.boot(daemon, &host.name));
                }
                head::Action::Disconnect(daemon) => {
                    self.send(Channel::Down(daemon), Happening::Cut(daemon))
                }
                head::Action::Send(daemon, message) => self.send_down(daemon, &message),
                head::Action::Broadcast(message) => {
                    for daemon in Vec::from_iter(self.machines.keys().copied()) {
                        self.send_down(daemon, &message);
                    }
                }
                head::Action::Print(printout) => {
                    let mut stream = Stream::Stderr;
                    if let Printout::Output(output, _) = printout {
                        self.ending.lines.push(String::from_utf8(output.bytes.into()).unwrap());
                        stream = output.stream;
                    }
                    self.send(
                        Channel::Console,
                        Happening::Head(head::Event::Printed(stream, Ok(()))),
                    );
                }
                head::Action::ReadInput => {
                    self.send(Channel::Console, Happening::Head(head::Event::Input(None)))
                }
                head::Action::ReadClock => {
                    self.send(Channel::Console, Happening::Head(head::Event::Clock(None)))
                }
                head::Action::Progress(_) | head::Action::Open(_) => {}
                head::Action::Exit(status) => {
                    (self.ending.status, self.ending.took) = (Some(status), self.now - self.start)
                }
            }
        }
    }

    fn send_down(&mut self, daemon: DaemonId, message: &Down) {
        let mut frame = Vec::new();
        link::encode(message, &mut frame).unwrap();
        self.send(
            Channel::Down(daemon),
            Happening::Node(daemon, node::Event::Head(link::decode(&frame).unwrap())),
        );
    }

    fn send_up(&mut self, daemon: DaemonId, message: &Up) {
        let mut frame = Vec::new();
        link::encode(message, &mut frame).unwrap();
        self.send(
            Channel::Up(daemon),
            Happening::Head(head::Event::Node(daemon, link::decode(&frame).unwrap())),
        );
    }

    fn tell_node(&mut self, daemon: DaemonId, event: node::Event) {
        self.send(Channel::Within(daemon), Happening::Node(daemon, event));
    }

    fn drive_node(&mut self, daemon: DaemonId, event: node::Event) {
        let Some(mut machine) = self.machines.remove(&daemon) else { return };
        machine.node.handle(event, self.now);
        while let Some(action) = machine.node.poll_action() {
            match action {
                node::Action::Send(message) => {
                    if let Up::Output(output) = &message {
                        machine.owed += i64::from(machine.window.unwrap().cost(output.bytes.len()));
                    }
                    self.send_up(daemon, &message);
                }
                node::Action::OpenWindow(window) => machine.window = Some(window),
                node::Action::Credit(_, cost) => {
                    machine.owed -= i64::from(cost);
                    assert!(machine.owed >= 0, "credit for output that was never sent");
                }
                node::Action::Prepare(plan, node) => {
                    let info = plan.job_info(daemon);
                    self.tell_node(
                        daemon,
                        node::Event::Prepared(plan.job, Ok((Box::new(info), Default::default()))),
                    );
                    machine.prepared = Some((plan, node));
                }
                node::Action::Start(..) => machine
                    .prepared
                    .iter()
                    .for_each(|(plan, node)| self.start_ranks(daemon, plan, *node)),
                node::Action::Signal(signal) => self.signal_ranks(daemon, signal),
                node::Action::Reply(Client::Pmi(proc), reply) => self.resume(proc, &reply),
                node::Action::Sweep => self.tell_node(daemon, node::Event::Swept),
                node::Action::Feed(_) | node::Action::Register(..) => {}
                node::Action::Exit => {
                    self.processes.retain(|_, process| process.daemon != daemon);
                    return self.send(
                        Channel::Up(daemon),
                        Happening::Head(head::Event::Closed(daemon, String::new())),
                    );
                }
                other => panic!("no script leads to {other:?}"),
            }
        }
        self.machines.insert(daemon, machine);
    }

    fn start_ranks(&mut self, daemon: DaemonId, plan: &Plan, node: NodeId) {
        for seat in plan.layout.seats_on(node) {
            let (proc, script) =
                (Proc { job: plan.job, rank: seat.rank }, self.scripts[seat.rank.index()].clone());
            assert!(
                self.processes
                    .insert(proc, Process { daemon, script, expects: String::new() })
                    .is_none()
            );
            self.ending.ranks_started += 1;
            self.tell_node(daemon, node::Event::Started(plan.job));
            self.resume(proc, b"");
        }
    }

    fn signal_ranks(&mut self, daemon: DaemonId, signal: Signal) {
        let dies = |process: &Process| {
            signal == Signal::KILL || (signal.asks_to_end() && !process.script.ignores_signals)
        };
        let victims =
            self.processes.iter().filter(|(_, process)| process.daemon == daemon && dies(process));
        for proc in Vec::from_iter(victims.map(|(&proc, _)| proc)) {
            self.end(proc, Exit::Killed(signal));
        }
    }

    fn resume(&mut self, proc: Proc, reply: &[u8]) {
        if let Some(process) = self.processes.get(&proc) {
            let reply = str::from_utf8(reply).unwrap();
            assert!(
                reply.contains(&process.expects),
                "{proc:?} expected {:?}, not {reply:?}",
                process.expects
            );
            let delay = self.delay();
            self.after(delay, Happening::Step(proc));
        }
    }

    fn step(&mut self, proc: Proc) {
        let Some(process) = self.processes.get_mut(&proc) else { return };
        let says = |line: String| node::Event::Received(Client::Pmi(proc), (line + "\n").into());
        let (daemon, step) = (process.daemon, process.script.steps.pop_front().unwrap());
        process.expects.clear();
        let event = match step {
            Step::Ask(line, expected) => {
                process.expects = expected;
                return self.tell_node(daemon, says(line));
            }
            Step::Tell(line) => says(line),
            Step::Print(line) => node::Event::Report(Up::Output(Output {
                proc,
                pid: 0,
                stream: Stream::Stdout,
                bytes: line.into(),
            })),
            Step::Exit(code) => return self.end(proc, Exit::Code(code)),
            Step::Hang => return,
        };
        self.tell_node(daemon, event);
        self.resume(proc, b"");
    }

    fn end(&mut self, proc: Proc, exit: Exit) {
        let daemon = self.processes.remove(&proc).unwrap().daemon;
        for event in [
            node::Event::StreamClosed(proc.job),
            node::Event::Exited(proc, exit),
            node::Event::StreamClosed(proc.job),
        ] {
            self.tell_node(daemon, event);
        }
    }
}
