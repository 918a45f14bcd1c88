//! The real head and real nodes, with time, links and processes simulated from a random seed.
//!
//! Messages on one channel stay in order, as on a socket. No other order is guaranteed.

mod agenda;
pub mod client;
pub mod farm;
mod machine;
mod meter;
pub mod network;
pub mod rank;
mod routing;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use daemon::node;
use daemon::router::Root;
use fastrand::Rng;
use pfexec::Signal;
use protocol::{DaemonId, Down, Plan, RunDown, RunId, WireUp, link};
use prun_launcher::head::{Action, ClientEvent, Event, Head, LOCAL, NoRestart, OWNER};
use prun_launcher::setup::Launch;
use rmaps::Topology;

use self::agenda::{Agenda, Channel};
use self::client::{ClientEnding, Submission};
use self::farm::{Farm, FarmEnding, FarmEvent, TaskScript};
#[allow(unused_imports, reason = "it is for the benchmark")]
pub use self::machine::check_in;
use self::machine::{Input, Machine};
use self::meter::Meters;
use self::network::{Link, Network, Packet, Traffic};
use self::rank::Scripts;
use self::routing::Relay;

pub enum Happening {
    Head(Event),
    Node(DaemonId, Input),
    /// A packet has arrived over a link, at this daemon or at the head.
    Arrival(DaemonId, Link, Packet),
    RouterTimeout(DaemonId),
    Farm(FarmEvent),
    Fault(Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Rank,
    Daemon,
    /// A link is cut. Both ends notice only after the link time-out.
    Link,
    /// A link is cut, but the node hears the head until that has noticed. So it keeps its ranks for a
    /// second time-out.
    Uplink,
    /// prun gets this signal.
    Signal(Signal),
}

const LINK_TIMEOUT: Duration = Duration::from_secs(30);

/// What the user saw of restarts, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A try was placed. It has this restart count, and its ranks are on these hosts.
    Try(u32, Vec<String>),
    /// A host has left the job, with the spare that replaces it.
    Left {
        host: String,
        is_lost: bool,
        spare: Option<String>,
    },
    NoRestart(NoRestart),
    Signal(Signal),
}

/// How a run ended, and what it cost.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ending {
    pub status: Option<u8>,
    pub lines: Vec<String>,
    pub ranks_started: usize,
    pub took: Duration,
    pub steps: u64,
    /// A fault has hit a node that had running ranks.
    pub was_hurt: bool,
    pub plan_bytes: usize,
    /// The time from the plan until the last rank could reach its neighbours, and the number of
    /// links crossed one after another in that time.
    pub wire_up: (Duration, u32),
    pub head: Traffic,
    /// The traffic of the first daemon and of the last. If any daemon relays, the first does. The
    /// last never does.
    pub daemons: [Traffic; 2],
    /// The jobs of a DVM.
    pub clients: BTreeMap<RunId, ClientEnding>,
    /// The daemon that a fault has hit.
    pub struck: Option<DaemonId>,
    pub farm: FarmEnding,
    pub history: Vec<Entry>,
    /// How many daemons have got a new parent.
    pub new_parents: usize,
    /// How many daemons were killed or cut off.
    pub lost: usize,
    /// For each restart count, how many ranks have exited with 0.
    pub succeeded: BTreeMap<u32, usize>,
}

pub struct World {
    agenda: Agenda,
    network: Network,
    head: Head,
    head_timer: Option<Instant>,
    root: Root,
    root_timer: Option<Instant>,
    relays: BTreeMap<DaemonId, Relay>,
    /// The name of each host that was logged in to.
    hosts: BTreeMap<DaemonId, String>,
    /// What the head has last broadcast to prepare a job, and to start it.
    shared: (Option<Arc<Plan>>, Option<Arc<WireUp>>),
    topology: Arc<Topology>,
    machines: BTreeMap<DaemonId, Machine>,
    scripts: BTreeMap<RunId, Scripts>,
    /// The jobs that wait for a DVM to open.
    submissions: Vec<Submission>,
    farm: Farm,
    planned: Option<Instant>,
    /// A host that never answers.
    pub silent: Option<String>,
    /// The faults to inject, each with the number of simulation steps before it.
    pub faults: Vec<(Fault, u64)>,
    meters: Meters,
    ending: Ending,
}

fn words(command: &str) -> Vec<OsString> {
    command.split_whitespace().map(Into::into).collect()
}

impl World {
    /// A plain launch. Host names that are equal up to the first dot are one node. The launcher
    /// runs on `head`.
    pub fn new(
        rng: Rng,
        command: &str,
        environment: mca::Environment,
        topology: Topology,
        network: Network,
        scripts: Scripts,
    ) -> Self {
        let parse = || Launch::new("prun".as_ref(), words(command), environment.clone()).unwrap();
        Self::launch(rng, parse, topology, network, scripts)
    }

    /// A DVM. It runs the jobs of [`Self::submit`], and is stopped once they have ended.
    pub fn dvm(rng: Rng, options: &str, topology: Topology, network: Network) -> Self {
        let parse = || Launch::of_dvm("dvm".as_ref(), &words(options), Default::default()).unwrap();
        Self::launch(rng, parse, topology, network, Scripts::Listed(Vec::new()))
    }

    /// A farm with one task for each script, whatever source the command names.
    pub fn farm(
        rng: Rng,
        command: &str,
        topology: Topology,
        network: Network,
        tasks: Vec<TaskScript>,
    ) -> Self {
        let scripts = Scripts::Listed(Vec::new());
        let world = Self::new(rng, command, Default::default(), topology, network, scripts);
        Self { farm: Farm::new(tasks), ..world }
    }

    fn launch(
        rng: Rng,
        parse: impl FnOnce() -> Launch,
        topology: Topology,
        network: Network,
        scripts: Scripts,
    ) -> Self {
        let (mut meters, agenda) = (Meters::new(), Agenda::new(rng, network.jitter));
        let Launch { cluster, request, startup, .. } = meters.measure(LOCAL, parse);
        meters.last = DaemonId(cluster.hosts.len() as u32);
        Self {
            network,
            root: meters.measure(LOCAL, || startup.router()),
            head: meters
                .measure(LOCAL, || Head::new("prun-abcdef".into(), cluster, request, agenda.now)),
            head_timer: None,
            root_timer: None,
            relays: BTreeMap::new(),
            hosts: BTreeMap::new(),
            shared: (None, None),
            topology: topology.into(),
            agenda,
            machines: BTreeMap::new(),
            scripts: [(OWNER, scripts)].into(),
            submissions: Vec::new(),
            farm: Farm::default(),
            planned: None,
            silent: None,
            faults: Vec::new(),
            meters,
            ending: Ending::default(),
        }
    }

    /// From now on, each machine takes as long for its work as this thread does.
    pub fn count_cpu_time(&mut self) {
        self.agenda.busy = Some(Default::default());
    }

    pub fn signal_after(&mut self, delay: Duration, signal: Signal) {
        self.tell_after(delay, ClientEvent::Signal(signal));
    }

    pub fn strike_after(&mut self, delay: Duration, fault: Fault) {
        self.agenda.add(self.agenda.now + delay, Happening::Fault(fault));
    }

    pub fn tell_after(&mut self, delay: Duration, event: ClientEvent) {
        self.agenda.add(self.agenda.now + delay, Happening::Head(Event::Client(OWNER, event)));
    }

    pub fn run(self) -> Ending {
        self.run_measured().0
    }

    /// Runs until no event is left, and checks that all was cleaned up. Also returns the peak heap
    /// of the head, the first daemon and the last. These peaks are valid only if no other thread runs.
    pub fn run_measured(mut self) -> (Ending, [usize; 3]) {
        self.boot(LOCAL, "head");
        while let Some(happening) = self.agenda.next().or_else(|| self.stop_idle_dvm()) {
            match happening {
                // A timer that has been set anew does not fire at its old time.
                Happening::Head(Event::Timeout)
                    if self.head_timer.take_if(|due| *due <= self.agenda.now).is_none() => {}
                Happening::Head(event) => self.drive_head([event]),
                Happening::Node(daemon, input) => self.drive_node(daemon, input),
                Happening::Arrival(end, link, packet) => self.receive(end, link, &packet),
                Happening::RouterTimeout(LOCAL) => {
                    self.root_timer.take_if(|due| *due <= self.agenda.now);
                    self.drive_root(Root::handle_timeout)
                }
                Happening::RouterTimeout(daemon) => self.drive_router(daemon, |_, _| ()),
                Happening::Farm(event) => self.handle_farm_event(event),
                Happening::Fault(fault) => self.strike(fault),
            }
            self.ending.steps += 1;
            let due = self.faults.extract_if(.., |(_, step)| *step == self.ending.steps);
            for (fault, _) in Vec::from_iter(due) {
                self.strike(fault);
            }
        }
        let survivors = Vec::from_iter(self.machines.keys().chain(self.relays.keys()));
        assert!(survivors.is_empty(), "daemons survive: {survivors:?}");
        self.ending.head = self.network.traffic(LOCAL);
        self.ending.daemons = [DaemonId(1), self.meters.last].map(|it| self.network.traffic(it));
        (self.ending, self.meters.peaks())
    }

    fn drive_head(&mut self, events: impl IntoIterator<Item = Event>) {
        if self.ending.status.is_some() {
            return;
        }
        let stopwatch = self.agenda.stopwatch();
        self.meters.measure(LOCAL, || {
            events.into_iter().for_each(|event| self.head.handle(event, self.agenda.now))
        });
        self.agenda.charge(LOCAL, stopwatch);
        while let Some(action) = self.meters.measure(LOCAL, || self.head.poll_action()) {
            self.act_for_head(action);
        }
        self.flush_root();
        if self.ending.status.is_some() {
            return self.network.close_all(LOCAL, &mut self.agenda);
        }
        if let Some(due) =
            self.head.poll_timeout().filter(|&due| self.head_timer.replace(due) != Some(due))
        {
            self.agenda.add(due, Happening::Head(Event::Timeout));
        }
    }

    fn act_for_head(&mut self, action: Action) {
        match action {
            Action::Connect(hosts) => self.with_root(|root, now| root.log_in(hosts, now)),
            Action::Disconnect(LOCAL) => {
                let input = Input::Other(node::Event::HeadLost);
                self.agenda.send(Channel::Within(LOCAL), Happening::Node(LOCAL, input));
            }
            Action::Disconnect(daemon) => {
                self.with_root(|root, now| root.disconnect(daemon, now));
                // The daemons below it may be lost with it.
                self.agenda.add(self.agenda.now, Happening::RouterTimeout(LOCAL));
            }
            Action::Send(LOCAL, message) => self.deliver(LOCAL, message),
            Action::Send(daemon, message) => {
                self.with_root(|root, now| root.send(daemon, message, now))
            }
            Action::Multicast(ids, message) => self.share(Some(ids), message),
            Action::Broadcast(message) => {
                match &message {
                    Down::Run(_, RunDown::Prepare(plan)) => {
                        self.ending.plan_bytes = link::frame(&message).unwrap().len();
                        (self.planned, self.agenda.hops) = (Some(self.agenda.ready), 0);
                        self.shared.0 = Some(plan.clone());
                    }
                    Down::Run(_, RunDown::Start(_, wire_up)) => {
                        self.shared.1 = Some(wire_up.clone())
                    }
                    _ => {}
                }
                self.share(None, message);
            }
            action => {
                match &action {
                    Action::Client(run, action) => self.act_for_client(*run, action),
                    Action::OpenDvm => self.open_dvm(),
                    Action::Grant(run, grant) => self.submit_launch(*run, grant),
                    _ => {}
                }
                self.meters.measure(LOCAL, || drop(action));
            }
        }
    }

    fn with_root(&mut self, work: impl FnOnce(&mut Root, Instant)) {
        let stopwatch = self.agenda.stopwatch();
        self.meters.measure(LOCAL, || work(&mut self.root, self.agenda.now));
        self.agenda.charge(LOCAL, stopwatch);
    }

    fn share(&mut self, to: Option<rmaps::RangeSet>, message: Down) {
        self.with_root(|root, now| root.share(to.as_ref(), &message, now));
        if to.is_none_or(|ids| ids.contains(LOCAL.0)) {
            self.deliver(LOCAL, message);
        }
    }

    fn strike(&mut self, fault: Fault) {
        if let Fault::Signal(signal) = fault {
            self.ending.history.push(Entry::Signal(signal));
            return self.drive_head([Event::Client(OWNER, ClientEvent::Signal(signal))]);
        }
        let is_fit = |(daemon, machine): &(&DaemonId, &Machine)| {
            if fault == Fault::Rank {
                machine.has_ranks()
            } else {
                **daemon != LOCAL && !self.network.is_cut(**daemon)
            }
        };
        let Some((&daemon, machine)) =
            self.agenda.rng.choice(Vec::from_iter(self.machines.iter().filter(is_fit)))
        else {
            return;
        };
        (self.ending.was_hurt, self.ending.struck) = (machine.has_ranks(), Some(daemon));
        self.ending.lost += usize::from(fault != Fault::Rank);
        match fault {
            Fault::Rank => self.kill_a_rank(daemon),
            Fault::Daemon => self.end_process(daemon, None),
            _ => {
                let later = if fault == Fault::Uplink { LINK_TIMEOUT } else { Duration::ZERO };
                self.network.cut(daemon, later, &mut self.agenda);
            }
        }
    }
}
