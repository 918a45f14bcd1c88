//! The head itself. It passes events to the cluster and to the runs, and serves the queue from the pool.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pfexec::Signal;
use prm::hosts::{Host, Slots};
use prm::plm::LinkError;
use protocol::{CheckIn, DaemonId, Down, RunId, Up, Window};

use super::account::Milestone;
use super::cluster::{Cluster, LOCAL, Link};
use super::control::DvmState;
use super::failure::{Cause, Failure, Reason};
use super::farm::{self, Farm};
use super::interface::{Action, ClientEvent, Event, Printout};
use super::placement;
use super::pool::Pool;
use super::queue::Queue;
use super::run::{Audience, Effect, Hosts, Outbox, Run};
use super::startup::Startup;
use crate::request::{ClusterConfig, RunRequest};

/// The run of the command that started the daemons. They exit when it ends.
pub const OWNER: RunId = RunId(0);

/// How long a DVM that is told to stop waits for its jobs. That is more than their default grace period.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the links may stay open after every daemon has sent its last message.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug)]
enum Phase {
    Starting(Startup),
    Serving,
    /// A DVM waits for its jobs to end.
    Stopping {
        deadline: Instant,
    },
    /// The daemons have been told to exit.
    Closing {
        deadline: Option<Instant>,
    },
}

#[derive(Debug)]
struct RunEntry {
    run: Run,
    /// Its time in [`Head::timers`].
    timer: Option<Instant>,
}

#[derive(Debug)]
pub struct Head {
    phase: Phase,
    cluster: Cluster,
    pool: Pool,
    queue: Queue,
    runs: BTreeMap<RunId, RunEntry>,
    timers: BTreeSet<(Instant, RunId)>,
    /// The runs that have had an event, and have not advanced since.
    changed: BTreeSet<RunId>,
    /// The daemons of a DVM that were asked to end. Each exits once its jobs are gone.
    leaving: BTreeSet<DaemonId>,
    window: Window,
    actions: VecDeque<Action>,
}

impl Head {
    /// `request` is that of the [`OWNER`]. The work starts with the check-in of the [`LOCAL`] node.
    pub fn new(name: String, config: ClusterConfig, request: RunRequest, began: Instant) -> Self {
        let size = config.hosts.len();
        let mut head = Self {
            phase: Phase::Starting(Startup::default()),
            pool: Pool::new(config.is_dvm),
            cluster: Cluster::new(config),
            queue: Queue::default(),
            runs: BTreeMap::new(),
            timers: BTreeSet::new(),
            changed: BTreeSet::new(),
            leaving: BTreeSet::new(),
            window: Window::shared_by(size),
            actions: VecDeque::new(),
        };
        let hosts = Hosts::new(&request, head.cluster.listed().collect());
        let out = Outbox::new(OWNER, Audience::Cluster, head.window);
        head.add_run(OWNER, Run::new(name, (request.job, request.policy), hosts, out, began));
        head
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to deliver [`Event::Timeout`], if nothing comes before.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let of_phase = match self.phase {
            Phase::Starting(ref startup) => {
                startup.poll_timeout().and_then(|due| self.runs[&OWNER].run.clock().instant_of(due))
            }
            Phase::Serving => None,
            Phase::Stopping { deadline } => Some(deadline),
            Phase::Closing { deadline } => deadline,
        };
        let of_runs = self.timers.first().map(|&(due, _)| due);
        [of_phase, of_runs, self.queue.poll_timeout()].into_iter().flatten().min()
    }

    /// It must not be called before [`Action::OpenDvm`].
    pub fn dvm_state(&self) -> DvmState {
        let nodes = self.runs[&OWNER].run.nodes(&self.cluster).all.into_iter();
        let hosts = nodes.filter_map(|node| {
            let slots = self.pool.slots(node.daemon);
            (slots > 0).then_some(Host { slots: Slots::Stated(slots), ..node.listed.host })
        });
        let (running, waiting) = (self.pool.count_runs(), self.queue.waiting_runs());
        DvmState { hosts: hosts.collect(), running, waiting }
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        match event {
            Event::Node(daemon, message) if self.cluster.is_linked(daemon) => {
                self.handle_node(daemon, message, now)
            }
            Event::Node(..) | Event::Timeout => {}
            Event::IsLocal(daemon) => self.cluster.serve_locally(daemon),
            Event::Refused(daemon, error) => self.handle_refusal(daemon, &error, now),
            Event::Closed(daemon, error) => self.handle_closed(daemon, Some(&error), now),
            Event::Submit { run, name, request, began } => {
                self.submit(run, name, *request, began, now)
            }
            Event::Client(OWNER, ClientEvent::Signal(signal))
                if signal.asks_to_end() && self.is_open_dvm() =>
            {
                self.stop_dvm(now)
            }
            Event::Client(id, event) => self.handle_client(id, event, now),
            Event::AskForSlots { run, task, need } => {
                self.with_farm(now, |farm| farm.ask_for_slots(run, task, need));
            }
            Event::ClientGone(id) => self.lose_client(id, now),
            Event::StopDvm => self.stop_dvm(now),
        }
        while let Some(&(_, id)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.timers.pop_first();
            self.runs.entry(id).and_modify(|entry| entry.timer = None);
            self.changed.insert(id);
        }
        self.advance(now);
    }

    fn add_run(&mut self, id: RunId, run: Run) {
        self.runs.insert(id, RunEntry { run, timer: None });
        self.changed.insert(id);
    }

    fn with_run(&mut self, id: RunId, act: impl FnOnce(&mut Run, &Cluster)) {
        if let Some(entry) = self.runs.get_mut(&id) {
            act(&mut entry.run, &self.cluster);
            self.changed.insert(id);
        }
    }

    fn with_each_run(&mut self, mut act: impl FnMut(&mut Run, &Cluster)) {
        self.runs.values_mut().for_each(|entry| act(&mut entry.run, &self.cluster));
        self.changed.extend(self.runs.keys());
    }

    /// `None` unless the head has a farm.
    fn with_farm<T>(&mut self, now: Instant, act: impl FnOnce(&mut Farm) -> T) -> Option<T> {
        let farm = self.runs.get_mut(&OWNER)?.run.farm(now)?;
        self.changed.insert(OWNER);
        Some(act(farm))
    }

    fn lose_client(&mut self, id: RunId, now: Instant) {
        match self.runs.contains_key(&id) {
            true => self.with_run(id, |run, _| run.lose_client(now)),
            false => self.return_to_farm(id, now),
        }
    }

    /// A run inside a farm has ended, or will never be submitted.
    fn return_to_farm(&mut self, id: RunId, now: Instant) {
        self.pool.allotments.remove(&id);
        self.with_farm(now, |farm| farm.run_ended(id));
    }

    fn serve_farm(&mut self, request: farm::Request, now: Instant) {
        match request {
            farm::Request::Allot(id, allotments) => {
                let by_daemon = allotments.into_iter().map(|it| (it.daemon, it));
                self.pool.allotments.insert(id, by_daemon.collect());
            }
            farm::Request::Grant(id, grant) => self.actions.push_back(Action::Grant(id, grant)),
            farm::Request::Submit(id, name, request) => self.submit(id, name, *request, now, now),
            farm::Request::Tell(id, event) => self.handle_client(id, event, now),
            farm::Request::Abandon(id) => self.lose_client(id, now),
        }
    }

    fn handle_client(&mut self, id: RunId, event: ClientEvent, now: Instant) {
        // A run that was stopped may have been resumed.
        if matches!(event, ClientEvent::Signal(_) | ClientEvent::Control(..)) {
            self.queue.wake();
        }
        self.with_run(id, |run, cluster| run.handle_client(event, cluster, now));
    }

    /// The time on the clock of the run that starts the daemons.
    fn elapsed(&self, now: Instant) -> Duration {
        self.runs[&OWNER].run.clock().elapsed(now)
    }

    fn submit(
        &mut self,
        id: RunId,
        name: String,
        mut request: RunRequest,
        began: Instant,
        now: Instant,
    ) {
        // An inner launch must see the same GPUs as its farm, or it could pick one outside its slots.
        if let Some(search) = self.runs[&OWNER].run.gpu_search_of_farm()
            && request.job.gpus.is_some()
        {
            Arc::make_mut(&mut request.job).gpus = Some(search.clone());
        }
        let (ids, audience) = match request.policy.is_in_farm {
            true => (self.pool.allotted_daemons(id, &request.hosts), BTreeSet::new()),
            // The launcher's node takes part, because tools connect to it.
            false => (self.cluster.find(&request.hosts), [LOCAL].into()),
        };
        let ids = ids.filter(|_| matches!(self.phase, Phase::Serving));
        let hosts = Hosts::new(&request, ids.clone().unwrap_or_default());
        let out = Outbox::new(id, Audience::Some(audience), self.window);
        let mut run = Run::new(name, (request.job, request.policy), hosts, out, began);
        run.mark(Milestone::Up, now);
        match ids {
            Some(_) => run.begin(&self.cluster, now),
            None => run.fail(Cause::DvmLost("it is being stopped".into()), now),
        }
        self.add_run(id, run);
    }

    fn is_open_dvm(&self) -> bool {
        self.pool.is_shared
            && matches!(self.phase, Phase::Serving)
            && !self.runs[&OWNER].run.is_farm()
    }

    fn stop_dvm(&mut self, now: Instant) {
        if let Phase::Starting(_) = self.phase {
            self.with_run(OWNER, |run, _| run.end(now));
        } else if self.is_open_dvm() {
            self.phase = Phase::Stopping { deadline: now + STOP_TIMEOUT };
            for id in Vec::from_iter(self.runs.keys().copied().filter(|&id| id != OWNER)) {
                self.with_run(id, |run, _| run.handle_signal(Signal::TERM, now));
            }
        }
    }

    fn handle_node(&mut self, daemon: DaemonId, message: Up, now: Instant) {
        match message {
            Up::CheckIn(check_in) => self.handle_check_in(daemon, check_in, now),
            Up::Run(id, message) => {
                self.with_run(id, |run, cluster| run.handle_node(daemon, message, cluster, now))
            }
            Up::Signalled(_) if self.gathers_nodes() => self.disconnect(vec![daemon], now),
            Up::Signalled(signal)
                if self.cluster.is_joined() && self.runs[&OWNER].run.may_restart() =>
            {
                self.cluster.mark_leaving(daemon);
                self.leaving.insert(daemon);
                self.with_run(OWNER, |run, cluster| run.node_leaves(daemon, signal, cluster, now));
            }
            Up::Signalled(signal) => {
                if self.pool.is_shared && !matches!(self.phase, Phase::Starting(_)) {
                    self.remove_from_pool(daemon);
                    self.leaving.insert(daemon);
                }
                self.with_each_run(|run, cluster| {
                    run.handle_daemon_signal(daemon, signal, cluster, now)
                });
            }
            Up::Warned(signal) => {
                self.with_each_run(|run, _| run.handle_scheduler_signal(signal, now))
            }
            Up::Closing => _ = self.cluster.set_link(daemon, Link::Closing),
        }
    }

    fn handle_check_in(&mut self, daemon: DaemonId, check_in: CheckIn, now: Instant) {
        self.actions.push_back(Action::Send(daemon, Down::Welcome(daemon, self.window)));
        if !self.cluster.check_in(daemon, check_in) {
            // Its node has a daemon already, under another name.
            self.actions.push_back(Action::Send(daemon, Down::Shutdown));
        }
        if self.cluster.is_joined() && matches!(self.phase, Phase::Serving) {
            let owner = &self.runs[&OWNER].run;
            for node in owner.nodes(&self.cluster).all.iter().filter(|it| it.daemon == daemon) {
                let slots = node.slots(&owner.request().placement);
                self.pool.add_node(daemon, slots, self.cluster.memory(daemon));
            }
            return self.with_run(OWNER, |run, _| run.node_returned());
        }
        let elapsed = self.elapsed(now);
        if let (LOCAL, Phase::Starting(startup), Some(RunEntry { run, .. }), Some(topology)) =
            (daemon, &mut self.phase, self.runs.get_mut(&OWNER), self.cluster.topology(LOCAL))
        {
            run.mark(Milestone::Up, now);
            let hosts = &self.cluster.config.hosts;
            if !run.is_farm()
                && let Err(cause) = placement::check_stated_slots(run.request(), hosts, topology)
            {
                self.changed.insert(OWNER);
                return run.fail(cause, now);
            }
            startup.begin(&self.cluster, elapsed);
            let remote = self.cluster.connect();
            self.actions.extend((!remote.is_empty()).then_some(Action::Connect(remote)));
        }
        self.actions.push_back(Action::Progress(self.cluster.count(Link::Joining)));
    }

    fn handle_refusal(&mut self, daemon: DaemonId, error: &LinkError, now: Instant) {
        let elapsed = self.elapsed(now);
        if let Phase::Starting(startup) = &mut self.phase
            && !startup.login_failed(daemon, error, &self.cluster, elapsed)
        {
            self.actions.push_back(Action::Disconnect(daemon));
            self.handle_closed(daemon, Some(error), now);
        }
    }

    /// There is no `error` if the head has closed the link itself.
    fn handle_closed(&mut self, daemon: DaemonId, error: Option<&LinkError>, now: Instant) {
        let (link, elapsed) = (self.cluster.set_link(daemon, Link::None), self.elapsed(now));
        if self.gathers_nodes() && daemon != LOCAL {
            return;
        }
        if let (Link::Joining, Phase::Starting(startup), Some(error)) =
            (link, &mut self.phase, error)
        {
            startup.host_failed(elapsed);
            let host = self.cluster.name(daemon).to_owned();
            self.with_run(OWNER, |run, _| {
                run.record(Cause::Unreachable(Reason::new(error, &host)), &host)
            });
        }
        self.remove_from_pool(daemon);
        let error = error.filter(|_| link == Link::Up);
        self.with_each_run(|run, cluster| run.lose_daemon(daemon, error, cluster, now));
        if self.is_open_dvm() && !self.cluster.listed().any(|host| self.cluster.is_up(host)) {
            self.stop_dvm(now);
        }
    }

    /// Nodes join, and the job has not begun. A node that leaves now may still come back in time.
    fn gathers_nodes(&self) -> bool {
        self.cluster.is_joined() && matches!(self.phase, Phase::Starting(_))
    }

    /// Nodes can join before the first try and between two tries. At other times they have to wait.
    fn advance_joining(&mut self, now: Instant) {
        if self.gathers_nodes() || self.runs[&OWNER].run.is_pausing() {
            let empty = self.cluster.reopen();
            self.actions.extend(empty.iter().map(|&(daemon, _)| Action::Disconnect(daemon)));
            self.actions.extend((!empty.is_empty()).then_some(Action::Connect(empty)));
        } else if self.cluster.count(Link::Joining) > 0 {
            self.disconnect(self.cluster.joining().collect(), now);
        }
    }

    fn remove_from_pool(&mut self, daemon: DaemonId) {
        self.pool.remove_node(daemon);
        self.queue.wake();
    }

    fn disconnect(&mut self, daemons: Vec<DaemonId>, now: Instant) {
        for daemon in daemons {
            self.actions.push_back(Action::Disconnect(daemon));
            self.handle_closed(daemon, None, now);
        }
    }

    /// Takes each step whose condition now holds, until no run has anything left to do.
    fn advance(&mut self, now: Instant) {
        loop {
            while let Some(id) = self.changed.pop_first() {
                self.advance_run(id, now);
            }
            self.advance_phase(now);
            self.queue.serve(now, |entry, may_wait| {
                self.changed.insert(entry.run);
                let run =
                    &mut self.runs.get_mut(&entry.run).expect("ended runs leave the queue").run;
                run.attempt((entry, may_wait), &self.cluster, &mut self.pool, now)
            });
            if self.changed.is_empty() {
                return;
            }
        }
    }

    fn advance_run(&mut self, id: RunId, now: Instant) {
        let Some(entry) = self.runs.get_mut(&id) else { return };
        entry.run.advance(&self.cluster, now);
        while let Some(effect) = self.runs.get_mut(&id).and_then(|entry| entry.run.poll_effect()) {
            self.apply(id, effect, now);
        }
        let Some(entry) = self.runs.get_mut(&id) else { return };
        let timer = entry.run.poll_timeout();
        if timer != entry.timer {
            if let Some(old) = std::mem::replace(&mut entry.timer, timer) {
                self.timers.remove(&(old, id));
            }
            self.timers.extend(timer.map(|due| (due, id)));
        }
        let has_ended = entry.run.has_ended();
        if entry.run.can_be_dropped() {
            self.runs.remove(&id);
        }
        if has_ended && self.pool.allotments.contains_key(&id) {
            self.return_to_farm(id, now);
        }
    }

    fn apply(&mut self, id: RunId, effect: Effect, now: Instant) {
        let Some(RunEntry { run, .. }) = self.runs.get_mut(&id) else { return };
        match effect {
            Effect::Act(Action::Client(_, action)) if self.pool.allotments.contains_key(&id) => {
                let action = self.with_farm(now, |farm| farm.intercept(id, action)).flatten();
                self.actions.extend(action.map(|action| Action::Client(id, action)));
            }
            Effect::Act(action) => self.actions.push_back(action),
            Effect::Farm(request) => self.serve_farm(request, now),
            Effect::Enqueue(entry) => {
                if run.screen(&entry, &self.cluster, &mut self.pool, now)
                    && let Err(entry) = self.queue.push(entry, now)
                {
                    run.refuse(entry.spawner, vec![Failure::of(Cause::QueueFull)], now);
                }
                self.changed.insert(id);
            }
            Effect::Withdraw => run.withdrawn(self.queue.withdraw(id)),
            Effect::RankEnded(job, daemon) => {
                self.pool.rank_ended(id, job, daemon);
                if !self.pool.is_shared {
                    self.queue.wake();
                }
            }
            Effect::Release(job) => {
                self.pool.release(id, job);
                self.queue.wake();
            }
            Effect::Disconnect(daemon) => self.disconnect(vec![daemon], now),
            Effect::Shutdown => {
                self.phase = Phase::Closing { deadline: None };
                self.with_each_run(|run, _| run.lose_dvm(now));
                self.actions.push_back(Action::Progress(0));
                self.disconnect(self.cluster.joining().collect(), now);
                self.actions.push_back(Action::Broadcast(Down::Shutdown));
            }
        }
    }

    fn advance_phase(&mut self, now: Instant) {
        let is_idle =
            |&daemon: &_| self.pool.is_idle(daemon) && !self.runs[&OWNER].run.has_tasks_on(daemon);
        for daemon in self.leaving.extract_if(.., is_idle) {
            self.actions.push_back(Action::Send(daemon, Down::Shutdown));
        }
        if self.cluster.is_joined() && self.cluster.server(LOCAL).is_some() {
            self.advance_joining(now);
        }
        match &mut self.phase {
            Phase::Starting(_) => self.advance_startup(now),
            Phase::Stopping { deadline } if *deadline <= now || self.runs.len() == 1 => {
                self.with_run(OWNER, |run, _| run.end(now))
            }
            Phase::Closing { deadline } if self.cluster.count(Link::Up) == 0 => {
                if self.cluster.is_closed() {
                    *deadline = None;
                } else if *deadline.get_or_insert(now + CLOSE_TIMEOUT) <= now {
                    self.disconnect(self.cluster.linked().collect(), now);
                }
            }
            _ => {}
        }
    }

    fn advance_startup(&mut self, now: Instant) {
        let elapsed = self.elapsed(now);
        let (Phase::Starting(startup), Some(RunEntry { run: owner, .. })) =
            (&mut self.phase, self.runs.get_mut(&OWNER))
        else {
            return;
        };
        for (warning, hosts) in startup.take_warnings(&self.cluster, elapsed) {
            owner.print(Printout::Warning(warning, hosts));
            self.changed.insert(OWNER);
        }
        if !self.cluster.is_complete() && !startup.is_overdue(elapsed) {
            return;
        }
        self.changed.insert(OWNER);
        let min_joined = self.cluster.config.min_joined.map(|it| it as usize);
        if min_joined.is_some_and(|min| self.cluster.count_present() >= min) && !owner.has_failed()
        {
            for daemon in Vec::from_iter(self.cluster.joining()) {
                self.actions.push_back(Action::Disconnect(daemon));
                self.cluster.set_link(daemon, Link::None);
                self.cluster.assume_absent(daemon);
            }
            owner.use_present_nodes(owner.missing_nodes(&self.cluster), &self.cluster);
        }
        // After another host's failure the deadline is short, so it proves nothing about the others.
        if !owner.has_failed() {
            for daemon in self.cluster.joining() {
                owner.record(startup.silence(daemon, &self.cluster), self.cluster.name(daemon));
            }
        }
        if owner.has_failed() {
            return owner.end(now);
        }
        self.phase = Phase::Serving;
        self.actions.push_back(Action::Progress(0));
        for node in owner.nodes(&self.cluster).all {
            let slots = node.slots(&owner.request().placement);
            self.pool.add_node(node.daemon, slots, self.cluster.memory(node.daemon));
            if min_joined.is_some() && !self.cluster.is_present(node.daemon) {
                self.pool.remove_node(node.daemon);
            }
        }
        if self.pool.is_shared && !owner.is_farm() {
            owner.host_dvm();
            self.actions.push_back(Action::OpenDvm);
        } else {
            owner.begin(&self.cluster, now);
        }
    }
}
