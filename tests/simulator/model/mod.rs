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

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use pfexec::Signal;
use prm::plm::{Kind, LinkError};
use protocol::{Ascending, DaemonId, Descending, Down, News, Order, RunDown, RunId, link};
use prun_launcher::head::{Action, ClientEvent, Event, Head, LOCAL, NoRestart, OWNER};
use prun_launcher::setup::Launch;
use rmaps::Topology;

use self::agenda::{Agenda, Channel};
use self::client::{ClientEnding, Submission};
use self::farm::{Farm, FarmEnding, FarmEvent, TaskScript};
#[allow(unused_imports, reason = "it is for the benchmark")]
pub use self::machine::check_in;
use self::machine::{Input, Machine};
use self::meter::Meter;
use self::network::{Network, Packet, Traffic};
use self::rank::Scripts;

pub enum Happening {
    Head(Event),
    Node(DaemonId, Input),
    /// A packet has arrived over a link, at this daemon or at the head.
    Arrival(DaemonId, Packet),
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
    settings: mca::Settings,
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
    /// The heap of the head, and of the last daemon. Only these two decode their own copy of a
    /// broadcast.
    meters: [Meter; 2],
    probe: DaemonId,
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
        let mut meters = [Meter::default(), Meter::default()];
        let Launch { cluster, request, startup, .. } = meters[0].measure(parse);
        let agenda = Agenda::new(rng, network.jitter);
        Self {
            network: network.with_fanout(startup.launcher.fanout),
            probe: DaemonId(cluster.hosts.len() as u32),
            head: meters[0]
                .measure(|| Head::new("prun-abcdef".into(), cluster, request, agenda.now)),
            head_timer: None,
            settings: startup.settings,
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
    /// of the head and of one daemon. These peaks are valid only if no other thread runs.
    pub fn run_measured(mut self) -> (Ending, [usize; 2]) {
        self.boot(LOCAL, "head");
        while let Some(happening) = self.agenda.next().or_else(|| self.stop_idle_dvm()) {
            match happening {
                // A timer that has been set anew does not fire at its old time.
                Happening::Head(Event::Timeout)
                    if self.head_timer.take_if(|due| *due <= self.agenda.now).is_none() => {}
                Happening::Head(event) => self.drive_head(|| event),
                Happening::Node(daemon, input) => self.drive_node(daemon, input),
                Happening::Arrival(place, packet) => self.route(place, packet),
                Happening::Farm(event) => self.handle_farm_event(event),
                Happening::Fault(fault) => self.strike(fault),
            }
            self.ending.steps += 1;
            let due = self.faults.extract_if(.., |(_, step)| *step == self.ending.steps);
            for (fault, _) in Vec::from_iter(due) {
                self.strike(fault);
            }
        }
        assert!(self.machines.is_empty(), "daemons survive");
        self.ending.head = self.network.traffic(LOCAL);
        self.ending.daemons = [DaemonId(1), self.probe].map(|it| self.network.traffic(it));
        (self.ending, self.meters.map(|it| it.peak))
    }

    fn drive_head(&mut self, event: impl FnOnce() -> Event) {
        if self.ending.status.is_some() {
            return;
        }
        let actions = self.meters[0].measure(|| {
            self.head.handle(event(), self.agenda.now);
            Vec::from_iter(std::iter::from_fn(|| self.head.poll_action()))
        });
        actions.iter().for_each(|action| self.act_for_head(action));
        self.meters[0].measure(|| drop(actions));
        if let Some(due) =
            self.head.poll_timeout().filter(|&due| self.head_timer.replace(due) != Some(due))
        {
            self.agenda.add(due, Happening::Head(Event::Timeout));
        }
    }

    fn act_for_head(&mut self, action: &Action) {
        match action {
            Action::Connect(hosts) => {
                for (daemon, host) in Vec::from_iter(
                    hosts.iter().filter(|(_, host)| Some(&host.name) != self.silent.as_ref()),
                ) {
                    self.network.link(*daemon, || {
                        Order::Adopt(*daemon, Box::new((host.clone(), self.settings.clone())))
                    });
                    self.boot(*daemon, &host.name);
                }
            }
            &Action::Disconnect(daemon) if self.network.is_cut(daemon) => {
                let noticed = self.agenda.now + LINK_TIMEOUT;
                self.agenda.add(noticed, Happening::Node(daemon, Input::HeadLost));
            }
            &Action::Disconnect(daemon) => {
                self.agenda.send(Channel::Within(daemon), Happening::Node(daemon, Input::HeadLost));
            }
            Action::Send(daemon, message) => {
                self.route(
                    LOCAL,
                    Packet::down(&Descending::To(Some(*daemon), Order::Node(message.clone()))),
                );
            }
            Action::Broadcast(message) => {
                let packet = Packet::down(&Descending::All(message.clone()));
                if let Down::Run(_, RunDown::Prepare(_)) = message {
                    (self.ending.plan_bytes, self.planned, self.agenda.hops) =
                        (packet.frame.len(), Some(self.agenda.now), 0);
                }
                self.route(LOCAL, packet);
            }
            Action::Client(run, action) => self.act_for_client(*run, action),
            Action::OpenDvm => self.open_dvm(),
            Action::Grant(run, grant) => self.submit_launch(*run, grant),
            Action::Progress(_) => {}
        }
    }

    /// Routes a packet as the head's driver or a relay would.
    fn route(&mut self, place: DaemonId, packet: Packet) {
        match packet.down.as_deref() {
            Some(Descending::All(_)) => {
                for child in self.network.children(place) {
                    self.network.carry(place, child, packet.clone(), &mut self.agenda);
                }
                self.deliver(place, packet);
            }
            Some(Descending::To(Some(daemon), order)) if *daemon != place => {
                let child = self.network.towards(place, *daemon);
                let packet = if child == *daemon {
                    Packet::down(&Descending::To(None, order.clone()))
                } else {
                    packet
                };
                self.network.carry(place, child, packet, &mut self.agenda);
            }
            Some(_) => self.deliver(place, packet),
            None if place == LOCAL => {
                self.drive_head(|| match link::decode(&packet.frame).unwrap() {
                    Ascending(about, News::Node(message)) => {
                        Event::Node(about.unwrap_or(packet.sender), message)
                    }
                    Ascending(about, _) => {
                        Event::Closed(about.unwrap_or(packet.sender), Default::default())
                    }
                })
            }
            None => {
                let Ascending(about, news) = link::decode(&packet.frame).unwrap();
                self.send_up(place, &Ascending(about.or(Some(packet.sender)), news));
            }
        }
    }

    fn deliver(&mut self, daemon: DaemonId, packet: Packet) {
        self.agenda.send(Channel::Down(daemon), Happening::Node(daemon, Input::Head(packet)));
    }

    fn send_up(&mut self, daemon: DaemonId, message: &Ascending) {
        self.network.carry(
            daemon,
            self.network.parent(daemon),
            Packet::up(daemon, message),
            &mut self.agenda,
        );
    }

    fn strike(&mut self, fault: Fault) {
        if let Fault::Signal(signal) = fault {
            self.ending.history.push(Entry::Signal(signal));
            return self.drive_head(|| Event::Client(OWNER, ClientEvent::Signal(signal)));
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
            Fault::Daemon => self.drive_node(daemon, Input::HeadLost),
            _ => {
                let noticed = self.agenda.now + LINK_TIMEOUT;
                let error = LinkError { kind: Kind::Silent, text: String::new() };
                self.network.cut(daemon);
                self.agenda.add(noticed, Happening::Head(Event::Closed(daemon, error)));
                let later = if fault == Fault::Uplink { LINK_TIMEOUT } else { Duration::ZERO };
                self.agenda.add(noticed + later, Happening::Node(daemon, Input::HeadLost));
            }
        }
    }
}
