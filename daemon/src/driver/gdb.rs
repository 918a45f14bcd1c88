//! Running gdb beside the ranks of one step, and carrying its input and output.
//!
//! gdb is a child of the daemon. Each rank has named the daemon as its tracer, so Yama allows it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use mca::Environment;
use pfexec::{Interactive, Program, Signal, run_blocking};
use procfs::process::Process;
use protocol::{GdbCommand, GdbEvent, GdbOrder, GdbProblem, Plan, RunUp, SessionId, Typed};
use rmaps::{NodeId, Proc, RangeSet, Rank};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc::{self, Receiver, Sender};
use tokio::sync::{Notify, OnceCell, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use super::context::RunContext;
use crate::environment;
use crate::psensor::Sensors;
use crate::pstat::Processes;

/// How many pieces of input may wait for one gdb.
const MAX_INPUTS: usize = 1024;
const READ_SIZE: usize = 16 << 10;
const PIPE_CAPACITY: usize = 64 << 10;
/// How long gdb has to detach. If it is killed, its breakpoints stay in the rank.
const DETACH_TIMEOUT: Duration = Duration::from_secs(60);
/// The same when the ranks are about to end anyway.
const ENDING_TIMEOUT: Duration = Duration::from_secs(1);
/// Ranks that are to end must get their signal before gdb lets go of them, or they would run on.
const SIGNAL_DELAY: Duration = Duration::from_millis(100);

/// What all gdbs of a step share.
pub(super) struct Context {
    pub run: Rc<RunContext>,
    pub plan: Arc<Plan>,
    pub node: NodeId,
    /// It knows the ranks' process ids.
    pub sensors: Sensors,
    pub has_started: watch::Receiver<bool>,
    pub running: RunningGdbs,
}

/// Tells whether a gdb of the step still runs. Each one holds a receiver.
#[derive(Clone, Default)]
pub(super) struct RunningGdbs(watch::Sender<()>);

impl RunningGdbs {
    /// A rank's exit reaches us before gdb's report of it. Without a gdb this returns at once.
    pub async fn drain(&self) {
        if !self.0.is_closed() {
            _ = timeout(ENDING_TIMEOUT, self.0.closed()).await;
        }
    }
}

/// Dropping it makes gdb end.
struct Handle {
    input: Sender<Typed>,
    credit: Rc<Notify>,
    interrupt: Rc<Notify>,
}

pub(super) struct Gdbs {
    context: Rc<Context>,
    running: HashMap<(SessionId, Rank), Handle>,
    /// It is set or dropped when the ranks are to end.
    is_ending: watch::Sender<bool>,
}

impl Gdbs {
    pub fn new(context: Context) -> Self {
        Self { context: context.into(), running: HashMap::new(), is_ending: Default::default() }
    }

    pub fn obey(&mut self, session: SessionId, ranks: &RangeSet, order: &GdbOrder) {
        let (context, processes) = (self.context.clone(), Rc::default());
        let here = context.plan.layout.locations_on(context.node).map(|it| it.rank);
        for rank in here.filter(|rank| ranks.contains(rank.0)) {
            match (order, self.running.get(&(session, rank))) {
                (GdbOrder::Start(command), None) => {
                    let (sender, input) = mpsc::channel(MAX_INPUTS);
                    let gdb = Gdb {
                        context: context.clone(),
                        session,
                        rank,
                        credit: Rc::default(),
                        interrupt: Rc::default(),
                        is_ending: self.is_ending.subscribe(),
                    };
                    let handle = Handle {
                        input: sender,
                        credit: gdb.credit.clone(),
                        interrupt: gdb.interrupt.clone(),
                    };
                    self.running.insert((session, rank), handle);
                    spawn_local(gdb.run(command.clone(), Rc::clone(&processes), input));
                }
                (GdbOrder::Input(typed), Some(gdb)) => _ = gdb.input.try_send(typed.clone()),
                (GdbOrder::Interrupt, Some(gdb)) => gdb.interrupt.notify_one(),
                (GdbOrder::Credit, Some(gdb)) => gdb.credit.notify_one(),
                (GdbOrder::Stop, _) => _ = self.running.remove(&(session, rank)),
                _ => {}
            }
        }
    }

    /// The ranks are to end. A traced rank would not act on a signal, and could not be reaped.
    pub fn end_all(&mut self) {
        self.is_ending.send_replace(true);
        self.running.clear();
    }
}

/// The task of one gdb.
struct Gdb {
    context: Rc<Context>,
    session: SessionId,
    rank: Rank,
    credit: Rc<Notify>,
    interrupt: Rc<Notify>,
    is_ending: watch::Receiver<bool>,
}

impl Gdb {
    /// `processes` is read once for all ranks of an order.
    async fn run(
        self,
        command: Arc<GdbCommand>,
        processes: Rc<OnceCell<Processes>>,
        input: Receiver<Typed>,
    ) {
        let _counts_as_running = self.context.running.0.subscribe();
        let result = match self.start(command, &processes).await {
            Ok(gdb) => {
                self.serve(gdb, input).await;
                let is_ending = *self.is_ending.borrow() || self.is_ending.has_changed().is_err();
                if is_ending { Err(GdbProblem::RankEnded) } else { Ok(()) }
            }
            Err(problem) => Err(problem),
        };
        self.report(GdbEvent::Ended(result));
    }

    fn report(&self, event: GdbEvent) {
        self.context.run.events.report(RunUp::Gdb(self.session, self.rank, event));
    }

    async fn start(
        &self,
        command: Arc<GdbCommand>,
        processes: &OnceCell<Processes>,
    ) -> Result<Interactive, GdbProblem> {
        let Context { run, plan, sensors, has_started, .. } = &*self.context;
        _ = has_started.clone().wait_for(|&it| it).await;
        let pid = sensors.pid(Proc { job: plan.job, rank: self.rank });
        let pid = pid.ok_or(GdbProblem::RankEnded)?;
        let pid = processes.get_or_init(|| run_blocking(Processes::sample)).await.worker(pid);
        let mut variables = run.host_environment();
        variables.extend(environment::on_this_host(&plan.common, &variables));
        let size = command.terminal.as_ref().map(|&(size, _)| size);
        let (program, is_shell) =
            run_blocking(move || (program(&command, pid, variables), is_shell(pid))).await;
        let gdb = run.node.children.start_interactive(&program?, size).map_err(not_started)?;
        self.report(GdbEvent::Started { pid, is_shell });
        Ok(gdb)
    }

    async fn serve(&self, gdb: Interactive, mut typed: Receiver<Typed>) {
        let Interactive { mut child, mut input, mut output } = gdb;
        let mut is_ending = self.is_ending.clone();
        let (children, pid) = (&self.context.run.node.children, child.pid());
        let forward_output = async {
            let mut piece = BytesMut::with_capacity(READ_SIZE);
            while let Ok(1..) = output.read_buf(&mut piece).await {
                self.report(GdbEvent::Output(piece.split().freeze()));
                piece.reserve(READ_SIZE);
                self.credit.notified().await;
            }
        };
        let forward_input = async {
            while let Some(typed) = typed.recv().await {
                match typed {
                    Typed::Keys(keys) => _ = input.write_all(&keys).await,
                    Typed::Resize(size) => _ = size.apply(&input),
                }
            }
        };
        let forward_interrupts = async {
            loop {
                self.interrupt.notified().await;
                children.signal_group(pid, Signal::INT);
            }
        };
        tokio::select! {
            () = forward_interrupts => {}
            () = forward_output => {}
            () = forward_input => {}
            _ = is_ending.wait_for(|&it| it) => {}
        }

        // What gdb has printed while it had no credit can be its report of the rank's end.
        let mut rest = vec![0; PIPE_CAPACITY];
        if let Ok(length @ 1..) = nix::unistd::read(&output, &mut rest) {
            rest.truncate(length);
            self.report(GdbEvent::Output(rest.into()));
        }
        if *is_ending.borrow() {
            tokio::time::sleep(SIGNAL_DELAY).await;
        }
        children.signal_group(pid, Signal::TERM);
        // gdb must not block on what it prints while it detaches.
        spawn_local(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
        let ending = async {
            _ = is_ending.wait_for(|&it| it).await;
            tokio::time::sleep(ENDING_TIMEOUT).await;
        };
        tokio::select! {
            _ = timeout(DETACH_TIMEOUT, child.exit()) => {}
            () = ending => {}
        }
        children.signal_group(pid, Signal::KILL);
    }
}

fn not_started(error: impl ToString) -> GdbProblem {
    GdbProblem::NotStarted(error.to_string())
}

/// Finds gdb, and checks that it can attach. This may block.
fn program(
    command: &GdbCommand,
    pid: u32,
    mut variables: Environment,
) -> Result<Program, GdbProblem> {
    let directory = fs::read_link(format!("/proc/{pid}/cwd")).ok().filter(|it| it.is_dir());
    let directory = directory.unwrap_or_else(|| PathBuf::from("/"));
    let name = command.words.first().ok_or_else(|| not_started("it has no name"))?;
    let search = variables.get(&OsString::from("PATH")).map(OsString::as_os_str);
    let path = pfexec::locate(name, search, &directory)
        .map_err(|_| GdbProblem::Missing(name.display().to_string()))?;
    check_ptrace(pid)?;
    variables.extend(command.terminal.iter().map(|(_, kind)| ("TERM".into(), kind.clone())));
    let mut words = command.words.clone();
    words.extend(command.attaches.then(|| format!("--pid={pid}").into()));
    Program::new(&path, &words, variables, &directory).map_err(not_started)
}

fn is_shell(pid: u32) -> bool {
    let shells = ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"];
    fs::read_link(format!("/proc/{pid}/exe"))
        .is_ok_and(|path| shells.iter().any(|it| path.ends_with(it)))
}

fn check_ptrace(pid: u32) -> Result<(), GdbProblem> {
    let status = Process::new(pid as i32).and_then(|it| it.status());
    if status.map_err(|_| GdbProblem::RankEnded)?.tracerpid != 0 {
        return Err(GdbProblem::Traced);
    }
    // The kernel lets only those open this file who may attach.
    match File::open(format!("/proc/{pid}/mem")) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope");
            Err(GdbProblem::Refused(scope.ok().and_then(|it| it.trim().parse().ok())))
        }
        _ => Ok(()),
    }
}
