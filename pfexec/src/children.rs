//! The children of the worker or of a step process: ranks, step processes, and helpers such as `ssh`.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;
use std::{env, io};

use nix::unistd::Pid;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use crate::grace::Grace;
use crate::inheritance::Inheritance;
use crate::spawn::{Program, SpawnOptions, locate};
use crate::status::{Exit, Signal, Usage};
use crate::{stdio, tree};

/// A running child.
#[derive(Debug)]
pub struct Child(oneshot::Receiver<(Exit, Usage)>, Pid);

impl Child {
    pub fn pid(&self) -> u32 {
        self.1.as_raw() as u32
    }

    /// Waits until the child has ended. It is safe to cancel, but must not be called again after it has
    /// returned.
    pub async fn exit(&mut self) -> (Exit, Usage) {
        (&mut self.0).await.unwrap_or((Exit::Killed(Signal::KILL), Usage::default()))
    }
}

/// A child that prun runs for its own needs, such as `ssh`. Its standard streams are pipes.
#[derive(Debug)]
pub struct Helper {
    pub child: Child,
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Rank,
    Helper,
    StepProcess,
    /// A process that a helper left behind before the ranks started, such as the master of a shared ssh
    /// connection.
    HelperOrphan,
}

/// A shared handle on the children that have not been reaped. Only those children are signalled, so a
/// signal never reaches a reused process id.
#[derive(Clone, Debug)]
pub struct Children {
    running: Rc<RefCell<Running>>,
    /// Set once ranks have been asked to end, until they are killed.
    grace: Rc<RefCell<Option<Grace>>>,
    /// The signal that began the grace period, if only the ranks got it. The rest of a rank's process
    /// group gets it when the rank has ended.
    delayed_signal: Rc<Cell<Option<Signal>>>,
    /// Set while another thread starts ranks. It holds the exits of unknown children, since a rank may
    /// end before that thread has reported its pid.
    early_exits: Rc<RefCell<Option<EarlyExits>>>,
    pub(crate) inheritance: Arc<Inheritance>,
}

#[derive(Debug)]
struct Entry {
    role: Role,
    waiter: oneshot::Sender<(Exit, Usage)>,
    /// The exit of a rank that ended during the grace period. It is held back while the rank's process
    /// group still has a process to wait for.
    exit: Option<(Exit, Usage)>,
}

/// A child that is killed when this is dropped.
struct KillOnDrop<'a>(&'a Children, Child);

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        self.0.signal_group(self.1.pid(), Signal::KILL);
    }
}

type Running = HashMap<Pid, Entry>;
type EarlyExits = HashMap<Pid, (Exit, Usage)>;

/// Reports the exits that were held back, except for the `busy` process groups.
fn report_held_exits(running: &mut Running, busy: &HashSet<Pid>) {
    for (_, entry) in running.extract_if(|pid, entry| entry.exit.is_some() && !busy.contains(pid)) {
        _ = entry.exit.map(|exit| entry.waiter.send(exit));
    }
}

impl Children {
    pub(crate) fn new(inheritance: Inheritance) -> Self {
        Self {
            running: Rc::default(),
            grace: Rc::default(),
            delayed_signal: Rc::default(),
            early_exits: Rc::default(),
            inheritance: Arc::new(inheritance),
        }
    }

    /// Starts a command from our own `PATH`, in our own directory. It gets those of our variables for
    /// which `keep` returns true.
    pub fn start_helper(
        &self,
        command: &[OsString],
        keep: fn(&OsStr) -> bool,
    ) -> io::Result<Helper> {
        self.start_helper_with(command, env::vars_os().filter(|(name, _)| keep(name)))
    }

    /// Like [`Self::start_helper`], but with exactly these variables.
    pub fn start_helper_with(
        &self,
        command: &[OsString],
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> io::Result<Helper> {
        let here = Path::new(".");
        let path = locate(&command[0], env::var_os("PATH").as_deref(), here)?;
        let program = Program::new(&path, command, variables, here)?;
        let (stdin, input) = stdio::pipe_to_child()?;
        let (stdout, output) = stdio::pipe_from_child()?;
        let (stderr, errors) = stdio::pipe_from_child()?;
        let descriptors = [(input.as_fd(), 0), (output.as_fd(), 1), (errors.as_fd(), 2)];
        Ok(Helper {
            stdin: pipe::Sender::from_owned_fd_unchecked(stdin)?,
            stdout: pipe::Receiver::from_owned_fd_unchecked(stdout)?,
            stderr: pipe::Receiver::from_owned_fd_unchecked(stderr)?,
            child: self.start_program_as_helper(&program, &descriptors, SpawnOptions::default())?,
        })
    }

    pub(crate) fn start_program_as_helper(
        &self,
        program: &Program,
        descriptors: &[(BorrowedFd<'_>, RawFd)],
        options: SpawnOptions<'_>,
    ) -> io::Result<Child> {
        self.start(program, descriptors, options, Role::Helper)
    }

    pub(crate) fn start_step_process(
        &self,
        program: &Program,
        descriptors: &[(BorrowedFd<'_>, RawFd)],
    ) -> io::Result<Child> {
        self.start(program, descriptors, SpawnOptions::default(), Role::StepProcess)
    }

    fn start(
        &self,
        program: &Program,
        descriptors: &[(BorrowedFd<'_>, RawFd)],
        options: SpawnOptions<'_>,
        role: Role,
    ) -> io::Result<Child> {
        let pid = program
            .spawn(&[], descriptors, options, &self.inheritance)
            .map_err(io::Error::other)?;
        Ok(self.adopt(pid, role))
    }

    /// Runs a helper and returns its standard output. If that is empty, the error is the last line of
    /// its standard error. Dropping the future kills the helper.
    pub async fn ask(&self, command: &[OsString], keep: fn(&OsStr) -> bool) -> io::Result<String> {
        const MAX_OUTPUT: u64 = 16 << 20;
        let Helper { child, stdout, stderr, .. } = self.start_helper(command, keep)?;
        let _killer = KillOnDrop(self, child);
        let read = async |stream: pipe::Receiver| {
            let mut bytes = Vec::new();
            stream.take(MAX_OUTPUT).read_to_end(&mut bytes).await?;
            io::Result::Ok(String::from_utf8_lossy(&bytes).trim().to_owned())
        };
        match tokio::try_join!(read(stdout), read(stderr))? {
            (answer, error_text) if answer.is_empty() => {
                Err(io::Error::other(error_text.lines().last().unwrap_or("it gave no answer")))
            }
            (answer, _) => Ok(answer),
        }
    }

    /// Records whether another thread is starting ranks. Their pids are passed to [`Self::adopt_rank`]
    /// later.
    pub(crate) fn expect_ranks(&self, are_expected: bool) {
        self.early_exits.replace(are_expected.then(EarlyExits::new));
    }

    pub(crate) fn adopt_rank(&self, pid: Pid) -> Child {
        let exit = self.early_exits.borrow_mut().as_mut().and_then(|exits| exits.remove(&pid));
        // If a child has this pid now, the recorded exit belongs to an earlier process with the same
        // pid.
        let Some(exit) = exit.filter(|_| !tree::is_child(pid)) else {
            return self.adopt(pid, Role::Rank);
        };
        let (sender, receiver) = oneshot::channel();
        _ = sender.send(exit);
        Child(receiver, pid)
    }

    fn adopt(&self, pid: Pid, role: Role) -> Child {
        let (sender, receiver) = oneshot::channel();
        self.running.borrow_mut().insert(pid, Entry { role, waiter: sender, exit: None });
        Child(receiver, pid)
    }

    /// Collects every child that has ended, orphans included.
    pub(crate) fn reap(&self) {
        let (mut running, grace) = (self.running.borrow_mut(), self.grace.borrow());
        while let Some((pid, exit, usage)) = tree::reap() {
            match running.get_mut(&pid) {
                Some(entry) if entry.role == Role::Rank && grace.is_some() => {
                    entry.exit = Some((exit, usage));
                    _ = self.delayed_signal.get().map(|signal| signal.send_to_group(pid));
                }
                Some(_) => _ = running.remove(&pid).map(|entry| entry.waiter.send((exit, usage))),
                None => {
                    if let Some(exits) = &mut *self.early_exits.borrow_mut() {
                        exits.insert(pid, (exit, usage));
                    }
                }
            }
        }
        if let Some(grace) = &*grace {
            let ended = running.iter().filter(|(_, entry)| entry.exit.is_some());
            let busy = grace.busy(ended.map(|(&pid, _)| pid).collect());
            report_held_exits(&mut running, &busy);
        }
    }

    /// The children that are not ranks. Signals for the ranks do not reach these children or their
    /// descendants.
    fn spared(&self) -> Vec<Pid> {
        let running = self.running.borrow();
        running.iter().filter(|(_, entry)| entry.role != Role::Rank).map(|(&pid, _)| pid).collect()
    }

    /// Protects the orphans of helpers from signals for the ranks. A link to another host may depend on
    /// such an orphan, and must outlive the ranks. Call this before ranks start.
    pub(crate) fn spare_orphans_of_helpers(&self) {
        if !self.pids(Role::Helper).is_empty() {
            let orphans =
                tree::descendants(&self.spared()).into_iter().filter(|&it| tree::is_child(it));
            orphans.for_each(|pid| _ = self.adopt(pid, Role::HelperOrphan));
        }
    }

    fn pids(&self, wanted: Role) -> Vec<Pid> {
        let running = self.running.borrow();
        running.iter().filter(|(_, entry)| entry.role == wanted).map(|(&pid, _)| pid).collect()
    }

    /// Signals the process group of one child, if that child is still running.
    pub fn signal_group(&self, pid: u32, signal: Signal) {
        let pid = Pid::from_raw(pid as i32);
        if self.running.borrow().contains_key(&pid) {
            _ = signal.send_to_group(pid);
        }
    }

    /// Signals a rank's process group, or with `ranks_only` the rank alone. Signals that stop, resume
    /// or kill always go to the group, and so do all signals once the rank itself has ended.
    pub(crate) fn signal_rank(&self, pid: u32, signal: Signal, ranks_only: bool) {
        let pid = Pid::from_raw(pid as i32);
        let running = self.running.borrow();
        let Some(entry) = running.get(&pid) else { return };
        _ = match ranks_only && entry.exit.is_none() && !signal.stops_resumes_or_kills() {
            true => signal.send(pid),
            false => signal.send_to_group(pid).or_else(|_| signal.send(pid)),
        };
    }

    /// Signals each rank as [`Self::signal_rank`] does. TSTP and CONT also stop and resume every
    /// process that the ranks started.
    pub(crate) fn signal_ranks(&self, signal: Signal, ranks_only: bool) {
        let ranks = self.pids(Role::Rank);
        if signal.asks_to_end() {
            let earlier = self.grace.take();
            self.grace.replace(Some(Grace::new(signal, &ranks, earlier)));
            self.delayed_signal.set(ranks_only.then_some(signal));
        }
        // Nothing can ignore SIGSTOP, so the whole job stops.
        let sent = if signal == Signal::TSTP { Signal::STOP } else { signal };
        for rank in ranks {
            self.signal_rank(rank.as_raw() as u32, sent, ranks_only);
            if signal.asks_to_end() {
                // Resume the rank, since a stopped process would not act on the signal.
                _ = Signal::CONT.send_to_group(rank);
            }
        }
        if signal == Signal::KILL {
            self.end_grace();
        }
        if matches!(signal, Signal::TSTP | Signal::CONT | Signal::KILL) {
            for pid in tree::descendants(&self.spared()) {
                _ = sent.send(pid);
            }
        }
    }

    /// Kills the ranks and all that they started. Returns whether they were gone by the deadline.
    pub(crate) async fn sweep(&self, deadline: Instant) -> bool {
        self.end_grace();
        while tree::kill_descendants(&self.spared()) {
            if Instant::now() >= deadline {
                return false;
            }
            tokio::time::sleep(tree::POLL_INTERVAL).await;
            self.reap();
        }
        true
    }

    /// Tells whether this process has no child at all. If so, a grace period is over.
    pub(crate) fn are_all_gone(&self) -> bool {
        let are_gone = !tree::has_children();
        self.grace.borrow_mut().take_if(|_| are_gone);
        are_gone
    }

    fn end_grace(&self) {
        self.grace.take();
        report_held_exits(&mut self.running.borrow_mut(), &HashSet::new());
    }

    pub(crate) fn has_helpers(&self) -> bool {
        self.reap();
        !self.pids(Role::Helper).is_empty()
    }

    /// Kills all but the helpers, and waits until they are gone. It needs no runtime.
    pub(crate) fn sweep_blocking(&self) {
        self.reap();
        tree::end(&self.pids(Role::Helper));
    }
}
