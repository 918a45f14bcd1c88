//! A real node with a simulated driver and simulated ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use daemon::node::{Action, Event, Node, RunAction, RunEvent, StepAction, StepEvent};
use daemon::pstat;
use pfexec::{Exit, Signal, Usage};
use pmix::Client;
use pnet::Endpoints;
use pnet::pif::Interface;
use protocol::{
    CheckIn, DaemonId, NodeState, Output, Plan, Readiness, RunId, RunUp, Stream, System, Up, Window,
};
use prun_launcher::head::{self, LOCAL, OWNER};
use rmaps::{Binding, JobId, NodeId, Proc, Rank, Topology};
use serde_json::json;

use super::agenda::Channel;
use super::rank::Step;
use super::{Happening, World};

/// What a rank exits with when it gets a reply that it did not expect, as a library would abort.
const CONFUSED: u8 = 99;
/// The memory of each node.
pub const MEMORY: u64 = 256 << 30;

/// An input for a node. It becomes an event while the heap is measured, so that the event's memory
/// is counted.
pub enum Input {
    Prepared(RunId, Arc<Plan>),
    Received(RunId, Client, Bytes),
    Other(Event),
    /// The rank takes the next step of its script.
    Step(RunId, Proc),
}

pub struct Machine {
    node: Node,
    timer: Option<Instant>,
    /// Each open run's window, and the cost of its output that has not been credited yet.
    runs: BTreeMap<RunId, (Window, u32)>,
    /// The steps that were prepared and have not been swept.
    steps: BTreeMap<(RunId, JobId), (Arc<Plan>, NodeId)>,
    /// The entries of `steps` that have been started.
    started: BTreeSet<(RunId, JobId)>,
    /// Each rank's position in its script, and what the reply to its last request must contain.
    ranks: BTreeMap<(RunId, Proc), (usize, Bytes)>,
}

impl Machine {
    pub fn has_ranks(&self) -> bool {
        !self.ranks.is_empty()
    }

    /// The cores and GPUs of the steps that have started, and have not been swept.
    pub fn bindings(&self) -> impl Iterator<Item = &Binding> {
        let steps = self.started.iter().map(|step| &self.steps[step]);
        steps.flat_map(|(plan, node)| plan.bindings.on(*node).iter())
    }

    pub fn is_idle(&self) -> bool {
        self.runs.is_empty()
    }

    fn ranks_of(&self, run: RunId, job: JobId) -> Vec<Proc> {
        let key = |rank| (run, Proc { job, rank: Rank(rank) });
        self.ranks.range(key(0)..=key(u32::MAX)).map(|(&(_, proc), _)| proc).collect()
    }
}

/// Checks that two groups of processes share no core and no GPU.
pub fn check_disjoint<'a>(
    some: impl IntoIterator<Item = &'a Binding>,
    others: impl IntoIterator<Item = &'a Binding>,
) {
    let gpus = |it: &'a Binding| it.gpu.iter().flat_map(|gpu| gpu.name().split(','));
    let some = Vec::from_iter(some);
    for other in others {
        for one in &some {
            assert!(one.cpus.iter().all(|cpu| !other.cpus.contains(cpu)), "a core is shared");
            assert!(gpus(one).all(|gpu| gpus(other).all(|it| it != gpu)), "a GPU is shared");
        }
    }
}

fn address(host: &str) -> IpAddr {
    let number: u32 = host.trim_start_matches(char::is_alphabetic).parse().unwrap_or(0);
    Ipv4Addr::from_bits(0x0a00_0001 + number).into()
}

/// The id of a rank's PMIx connection, which encodes its job and its rank.
fn pmix_client(proc: Proc) -> Client {
    Client::Pmix(u64::from(proc.job.0) << 32 | u64::from(proc.rank.0))
}

fn owner(client: Client) -> Proc {
    match client {
        Client::Pmi(proc) => proc,
        Client::Pmix(number) => {
            Proc { job: JobId((number >> 32) as u32), rank: Rank(number as u32) }
        }
    }
}

pub fn check_in(name: &str, topology: Arc<Topology>) -> CheckIn {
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
    CheckIn { system, topology, interfaces: interfaces.map(interface).into(), memory: MEMORY }
}

impl World {
    pub(super) fn boot(&mut self, daemon: DaemonId, name: &str) {
        let node = Node::new(check_in(name, self.topology.clone()));
        self.machines.insert(
            daemon,
            Machine {
                node,
                timer: None,
                runs: BTreeMap::new(),
                steps: BTreeMap::new(),
                started: BTreeSet::new(),
                ranks: BTreeMap::new(),
            },
        );
        self.tell(daemon, Input::Other(Event::Timeout));
    }

    fn tell(&mut self, daemon: DaemonId, input: Input) {
        self.agenda.send(Channel::Within(daemon), Happening::Node(daemon, input));
    }

    fn tell_run(&mut self, daemon: DaemonId, run: RunId, event: RunEvent) {
        self.tell(daemon, Input::Other(Event::Run(run, event)));
    }

    pub(super) fn tell_step(&mut self, daemon: DaemonId, run: RunId, job: JobId, event: StepEvent) {
        self.tell_run(daemon, run, RunEvent::Step(job, event));
    }

    pub(super) fn drive_node(&mut self, daemon: DaemonId, input: Input) {
        let (Some(machine), now) = (self.machines.get_mut(&daemon), self.agenda.now) else {
            return;
        };
        machine.timer.take_if(|due| *due <= now);
        let (shared, plain) = match input {
            Input::Step(run, proc) => return self.step(daemon, run, proc),
            Input::Other(event) => (None, Some(event)),
            input => (Some(input), None),
        };
        let stopwatch = self.agenda.stopwatch();
        let mut actions = self.meters.measure(daemon, || {
            machine.node.handle(plain.or_else(|| event(shared.as_ref()?, daemon)).unwrap(), now);
            Vec::from_iter(std::iter::from_fn(|| machine.node.poll_action())).into_iter()
        });
        self.agenda.charge(daemon, stopwatch);
        if let Some(due) =
            machine.node.poll_timeout().filter(|&due| machine.timer.replace(due) != Some(due))
        {
            self.agenda.add(due, Happening::Node(daemon, Input::Other(Event::Timeout)));
        }
        actions.by_ref().for_each(|action| self.act_for_node(daemon, action));
        self.meters.measure(daemon, || drop(actions));
    }

    fn act_for_node(&mut self, daemon: DaemonId, action: Action) {
        let Some(machine) = self.machines.get_mut(&daemon) else { return };
        let to_head = |event| (Channel::Link(LOCAL, LOCAL), Happening::Head(event));
        match action {
            Action::Send(message) => {
                if let Up::Run(run, RunUp::Output(output)) = &message {
                    let (window, owed) = machine.runs.get_mut(run).expect("output of a closed run");
                    *owed += window.cost(output.bytes.len());
                }
                if daemon != LOCAL {
                    return self
                        .drive_router(daemon, |router, now| router.handle_node(message, now));
                }
                let (channel, happening) = to_head(head::Event::Node(LOCAL, message));
                self.agenda.send(channel, happening);
            }
            Action::Open(run, window) => {
                assert!(machine.runs.insert(run, (window, 0)).is_none(), "a run was opened twice")
            }
            Action::Run(run, action) => {
                self.act_for_run(daemon, run, &action);
                self.meters.measure(daemon, || drop(action));
            }
            Action::Forget(_) => {}
            Action::Exit => {
                self.machines.remove(&daemon);
                self.farm.lose_node(daemon);
                if daemon != LOCAL {
                    return self.drive_router(daemon, |router, _| router.end_node());
                }
                let (channel, happening) = to_head(head::Event::Closed(LOCAL, Default::default()));
                self.agenda.send(channel, happening);
            }
        }
    }

    fn act_for_run(&mut self, daemon: DaemonId, run: RunId, action: &RunAction) {
        let machine = self.machines.get_mut(&daemon).unwrap();
        let (_, owed) = machine.runs.get_mut(&run).expect("an action of a closed run");
        match action {
            RunAction::Credit(_, cost) => {
                *owed = owed.checked_sub(*cost).expect("credit for output that was never sent")
            }
            RunAction::Prepare(plan, node) => {
                self.scripts.extend(self.farm.scripts_for(plan).map(|scripts| (run, scripts)));
                machine.steps.insert((run, plan.job), (plan.clone(), *node));
                self.tell(daemon, Input::Prepared(run, plan.clone()));
            }
            RunAction::StartTask(key, start) => self.start_task(daemon, *key, start),
            RunAction::Step(job, action) => self.act_for_step(daemon, run, *job, action),
            RunAction::Reply(client, reply) => self.resume(daemon, run, owner(*client), reply),
            &RunAction::Inspect { serial, .. } => {
                let state = NodeState { machine: pstat::sample_machine(), ..NodeState::default() };
                self.tell_run(
                    daemon,
                    run,
                    RunEvent::Report(RunUp::Inspected(serial, state.into())),
                );
            }
            RunAction::FindGpus(_) => {
                let gpu =
                    |name| json!({ "variables": [["CUDA_VISIBLE_DEVICES", name]], "near": [] });
                let gpus = serde_json::from_value(json!([gpu("0"), gpu("1")])).unwrap();
                self.tell_run(daemon, run, RunEvent::Report(RunUp::Gpus(gpus)));
            }
            RunAction::Close => {
                assert!(machine.steps.keys().all(|it| it.0 != run), "a step outlives its run");
                machine.runs.remove(&run);
                self.tell_run(daemon, run, RunEvent::Closed);
            }
            RunAction::Read(_)
            | RunAction::MakeDirectory(_)
            | RunAction::Register(..)
            | RunAction::OpenFarm(..)
            | RunAction::AdmitTools => {}
            other => panic!("no script leads to {other:?}"),
        }
    }

    /// Checks that no node, even one that is cut off, still has ranks of another try.
    fn check_one_try(&self, run: RunId, count: u32) {
        for machine in self.machines.values() {
            for (_, proc) in machine.ranks.keys().filter(|it| it.0 == run) {
                let (plan, _) = &machine.steps[&(run, proc.job)];
                assert_eq!(plan.restart_count, count, "two tries run at the same time");
            }
        }
    }

    fn act_for_step(&mut self, daemon: DaemonId, run: RunId, job: JobId, action: &StepAction) {
        let machine = self.machines.get_mut(&daemon).unwrap();
        let Some((plan, node)) = machine.steps.get(&(run, job)) else {
            if run == OWNER {
                self.act_for_task(job, action);
            }
            return;
        };
        match action {
            StepAction::Start(_) => {
                let others = machine.bindings().chain(self.farm.working_on(daemon));
                check_disjoint(plan.bindings.on(*node).iter(), others);
                machine.started.insert((run, job));
                self.farm.check_memory(machine.started.iter().map(|step| {
                    let (plan, node) = &machine.steps[step];
                    (step.0, plan.layout.locations_on(*node).count())
                }));
                let locations = plan.layout.locations_on(*node);
                let procs =
                    Vec::from_iter(locations.map(|location| Proc { job, rank: location.rank }));
                machine.ranks.extend(procs.iter().map(|&proc| ((run, proc), (0, Bytes::new()))));
                self.ending.ranks_started += procs.len();
                if let count @ 1.. = plan.restart_count {
                    self.check_one_try(run, count);
                }
                procs.iter().for_each(|_| self.tell_step(daemon, run, job, StepEvent::Started));
                procs.into_iter().for_each(|proc| self.resume(daemon, run, proc, b""));
            }
            &StepAction::Signal(signal) => self.signal(daemon, run, job, signal, |_| true),
            StepAction::SignalSome(ranks, signal) => {
                self.signal(daemon, run, job, *signal, |rank| ranks.contains(rank.0))
            }
            StepAction::Sweep => {
                self.signal(daemon, run, job, Signal::KILL, |_| true);
                let machine = self.machines.get_mut(&daemon).unwrap();
                machine.steps.remove(&(run, job));
                machine.started.remove(&(run, job));
                self.tell_step(daemon, run, job, StepEvent::Swept);
            }
            StepAction::Feed(_) => {}
            other => panic!("no script leads to {other:?}"),
        }
    }

    fn signal(
        &mut self,
        daemon: DaemonId,
        run: RunId,
        job: JobId,
        signal: Signal,
        is_meant: impl Fn(Rank) -> bool,
    ) {
        for proc in self.machines[&daemon].ranks_of(run, job) {
            let obeys = signal.asks_to_end() && !self.scripts[&run].ignores_signals(proc.rank);
            if is_meant(proc.rank) && (obeys || signal == Signal::KILL) {
                self.end(daemon, run, proc, Exit::Killed(signal));
            }
        }
    }

    fn resume(&mut self, daemon: DaemonId, run: RunId, proc: Proc, reply: &[u8]) {
        let Some((_, expected)) = self.machines[&daemon].ranks.get(&(run, proc)) else { return };
        if !expected.is_empty() && !reply.windows(expected.len()).any(|it| it == expected) {
            return self.end(daemon, run, proc, Exit::Code(CONFUSED));
        }
        let time = self.agenda.soon();
        self.agenda.add(time, Happening::Node(daemon, Input::Step(run, proc)));
    }

    fn step(&mut self, daemon: DaemonId, run: RunId, proc: Proc) {
        let Some((next, expected)) =
            self.machines.get_mut(&daemon).and_then(|it| it.ranks.get_mut(&(run, proc)))
        else {
            return;
        };
        let step = self.scripts[&run].step(proc, *next);
        (*next, *expected) = (*next + 1, Bytes::new());
        match step {
            Step::Ask(client, request, reply) => {
                *expected = reply;
                // Only the protocol is taken from the script, so that any job can use the same script.
                let client = match client {
                    Client::Pmi(_) => Client::Pmi(proc),
                    Client::Pmix(_) => pmix_client(proc),
                };
                return self.tell(daemon, Input::Received(run, client, request));
            }
            Step::Tell(line) => self
                .tell(daemon, Input::Received(run, Client::Pmi(proc), format!("{line}\n").into())),
            Step::Print(line) => {
                let output =
                    Output { proc, pid: 12345, stream: Stream::Stdout, bytes: line.into() };
                self.tell_step(daemon, run, proc.job, StepEvent::Report(RunUp::Output(output)));
            }
            Step::Wired => {
                let (time, hops) = self.ending.wire_up;
                self.ending.wire_up =
                    (time.max(self.agenda.now - self.planned.unwrap()), hops.max(self.agenda.hops));
            }
            Step::Work(duration) => {
                return self.work(duration, Happening::Node(daemon, Input::Step(run, proc)));
            }
            Step::Exit(code) => return self.end(daemon, run, proc, Exit::Code(code)),
            Step::ExitInFirstTries(tries, code) => {
                if self.machines[&daemon].steps[&(run, proc.job)].0.restart_count < tries {
                    return self.end(daemon, run, proc, Exit::Code(code));
                }
            }
            Step::Hang => return,
        }
        self.resume(daemon, run, proc, b"");
    }

    pub(super) fn kill_a_rank(&mut self, daemon: DaemonId) {
        let (run, proc) = *self.agenda.rng.choice(self.machines[&daemon].ranks.keys()).unwrap();
        self.end(daemon, run, proc, Exit::Killed(Signal::KILL));
    }

    fn end(&mut self, daemon: DaemonId, run: RunId, proc: Proc, exit: Exit) {
        let machine = self.machines.get_mut(&daemon).unwrap();
        machine.ranks.remove(&(run, proc));
        let (plan, _) = &machine.steps[&(run, proc.job)];
        *self.ending.succeeded.entry(plan.restart_count).or_default() +=
            usize::from(exit == Exit::Code(0));
        if plan.common.reports_usage {
            let usage =
                Usage { cpu: Duration::from_millis(5), memory: 8 << 20, ..Usage::default() };
            self.tell_step(daemon, run, proc.job, StepEvent::Report(RunUp::Used(proc, usage)));
        }
        self.tell_run(daemon, run, RunEvent::Disconnected(pmix_client(proc)));
        for event in
            [StepEvent::StreamClosed, StepEvent::Exited(proc, exit), StepEvent::StreamClosed]
        {
            self.tell_step(daemon, run, proc.job, event);
        }
    }
}

fn event(input: &Input, daemon: DaemonId) -> Option<Event> {
    Some(match input {
        Input::Prepared(run, plan) => {
            let info = plan.job_info(daemon);
            let node = info.here.1.unwrap();
            let ports = plan.layout.locations_on(node).map(|it| it.rank).zip(40_000..);
            let endpoints = plan
                .common
                .pnet
                .is_instant_on
                .then(|| Endpoints::of_node(address(&plan.hosts[node.index()]), ports));
            let readiness = Readiness { endpoints, ..Readiness::default() };
            let prepared = StepEvent::Prepared(Ok((info.into(), readiness.into())));
            Event::Run(*run, RunEvent::Step(plan.job, prepared))
        }
        Input::Received(run, client, bytes) => {
            Event::Run(*run, RunEvent::Received(*client, Bytes::copy_from_slice(bytes)))
        }
        Input::Other(_) | Input::Step(..) => return None,
    })
}
