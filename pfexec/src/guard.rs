//! The guard and the worker: two processes on each node, each of which cleans up if the other is
//! killed.
//!
//! A killed process cannot clean up, and a parent-death signal does not reach grandchildren. So prun
//! forks once. The original process is the guard. The shell knows its pid, and it relays signals and
//! terminal input. Its child is the worker, which does everything else. The worker has its own process
//! group, so a `kill -9` for the guard's group does not reach it.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::Sender;
use std::thread;
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::{set_child_subreaper, set_pdeathsig};
use nix::sys::signal::Signal::*;
use nix::sys::signal::{SigSet, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, fork, setpgid, tcgetpgrp};
use tokio::io::unix::AsyncFd;

use crate::abandoned::AbandonedCleanup;
use crate::inheritance::Inheritance;
use crate::watchdog::{self, EndReason, PING, Watchdog};
use crate::{Children, Exit, Session, Signal, link_watch, single_thread, tree};

/// How often a guard in the background checks whether `fg` gave it the terminal. There is no signal for that.
const FOREGROUND_POLL: Duration = Duration::from_millis(100);
/// How long helpers get to end by themselves, after their pipes have closed.
const HELPER_EXIT_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a last message waits for room in a full pipe.
const PRINT_TIMEOUT_MS: u16 = 1000;

/// Adds [`Signal::for_ranks`] to `set`. It uses libc, because nix cannot add a real-time signal to a
/// set.
fn with_signals_for_ranks(set: SigSet) -> SigSet {
    let mut set = *set.as_ref();
    // SAFETY: the set is a copy of a valid one, and stays valid.
    unsafe {
        Signal::for_ranks().for_each(|signal| _ = libc::sigaddset(&raw mut set, signal));
        SigSet::from_sigset_t_unchecked(set)
    }
}

/// The process that does the work.
#[derive(Debug)]
pub struct Worker {
    pub children: Children,
    pub session: Session,
    /// The pipe through which the guard relays standard input. It is set if
    /// [`GuardOptions::wants_input`] was set and standard input is a terminal.
    pub terminal_input: Option<OwnedFd>,
    guard: Pid,
    handled: SigSet,
    /// Keeps the thread of [`Worker::watch_guard`] running.
    guard_watch: OnceCell<Sender<()>>,
}

/// What the guard does in addition to relaying signals.
#[derive(Default)]
pub struct GuardOptions {
    /// Relay standard input to the worker, if it is a terminal.
    pub wants_input: bool,
    /// From this time on, kill the worker if it does not respond.
    pub deadline: Option<Instant>,
    /// When a link given to [`crate::watch_link`] closes, kill the worker if it does not respond.
    pub watches_links: bool,
    pub task: Option<GuardTask>,
}

/// Work for a thread of the guard. The guard does not wait for it.
pub struct GuardTask {
    /// The thread starts only if the worker is still there after this time.
    pub delay: Duration,
    pub run: Box<dyn FnOnce(&Session) + Send>,
}

/// Why the worker has no exit status of its own.
#[derive(Clone, Copy, Debug)]
pub enum WorkerLost {
    Killed(Signal),
    /// It was stopped or blocked when it should have been ending, so the guard killed it.
    Unresponsive(EndReason),
}

/// Forks, and returns in the worker only. The guard exits with the worker's status, or with what
/// `on_worker_lost` returns. It fails if another thread is running.
pub fn split(
    session: Session,
    options: GuardOptions,
    on_worker_lost: impl FnOnce(WorkerLost) -> u8,
) -> io::Result<Worker> {
    let links = options.watches_links.then(link_watch::create).and_then(Result::ok);
    let prepare = || {
        single_thread::ensure_single()?;
        let inheritance = Inheritance::take_over()?;
        let mut handled =
            with_signals_for_ranks(SIGINT | SIGTERM | SIGQUIT | SIGTSTP | SIGCONT | SIGCHLD | PING);
        // Under nohup, SIGHUP must stay ignored.
        if !inheritance.ignores(libc::SIGHUP) {
            handled.add(SIGHUP);
        }
        // With SIGTTIN and SIGTTOU blocked, using the terminal from the background does not stop us.
        // With SIGXFSZ blocked, exceeding the file size limit is only a write error.
        (handled | SIGTTIN | SIGTTOU | SIGXFSZ).thread_block()?;
        let relay =
            (options.wants_input && io::stdin().is_terminal()).then(io::pipe).transpose()?;
        // With `prun > >(tee log)` we start with a child that the shell made. It must not be killed.
        let inherited_children = tree::descendants(&[]);
        set_child_subreaper(true)?;
        let guard = Pid::this();
        // SAFETY: `ensure_single` has checked for other threads, and none was started since.
        let forked = unsafe { fork() }?;
        io::Result::Ok((inheritance, handled, relay.unzip(), inherited_children, guard, forked))
    };
    let (inheritance, handled, (reader, writer), inherited_children, guard, forked) =
        prepare().inspect_err(|_| session.remove())?;

    if let ForkResult::Parent { child } = forked {
        drop(reader);
        if let Some(pipe) = writer {
            // Without the thread, ranks read end-of-file.
            _ = thread::Builder::new().spawn(|| relay_terminal(pipe));
        }
        let cleanup = AbandonedCleanup::start(&session);
        let watchdog = Watchdog::new(child, options.deadline);
        let task = options.task.map(|GuardTask { delay, run }| {
            let session = session.clone();
            (Instant::now() + delay, move || run(&session))
        });
        let (outcome, got_ctrl_c) =
            supervise((child, watchdog), &SignalFd::new(&handled)?, links, task);
        let status = match outcome {
            Ok(status) if session.is_removed() => status,
            outcome => {
                tree::end(&inherited_children);
                session.remove();
                outcome.unwrap_or_else(on_worker_lost)
            }
        };
        cleanup.finish();
        // A shell breaks out of its loop only if Ctrl-C has killed the command.
        if got_ctrl_c && status == Signal::INT.status() {
            _ = raise(SIGINT).and(SigSet::from(SIGINT).thread_unblock());
        }
        exit_now(status);
    }
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    set_child_subreaper(true)?;
    set_pdeathsig(SIGCHLD)?;
    leave_terminal();
    let terminal_input = reader.map(OwnedFd::from);
    Ok(Worker {
        children: Children::new(inheritance),
        session,
        terminal_input,
        guard,
        handled,
        guard_watch: OnceCell::new(),
    })
}

/// Exits without running the C libraries' destructors, which cost page faults and may wait for a lock.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(status.into()) }
}

/// Writes a short last message to standard error, unless its reader has stalled.
pub fn print_unless_blocked(text: &str) {
    let stderr = io::stderr();
    if poll(&mut [PollFd::new(stderr.as_fd(), PollFlags::POLLOUT)], PRINT_TIMEOUT_MS) == Ok(1) {
        // Not through `Stderr`, whose lock a blocked thread may hold.
        _ = nix::unistd::write(stderr, text.as_bytes());
    }
}

/// Gives up the controlling terminal. A rank that opened `/dev/tty` from the background would be
/// stopped, and the job would hang. With no terminal the open fails, as it does on any other node. This
/// does not call `setsid`, because schedulers track processes by their session id.
fn leave_terminal() {
    if let Ok(terminal) = File::open("/dev/tty") {
        // SAFETY: this request takes no argument.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
}

/// Relays signals until the worker has ended, and starts `task` at its time. Returns the worker's
/// status, and whether Ctrl-C was typed.
fn supervise(
    (worker, mut watchdog): (Pid, Watchdog),
    signals: &SignalFd,
    links: Option<BorrowedFd<'_>>,
    mut task: Option<(Instant, impl FnOnce() + Send + 'static)>,
) -> (Result<u8, WorkerLost>, bool) {
    let mut got_ctrl_c = false;
    loop {
        if let Some((_, run)) = task.take_if(|(due, _)| *due <= Instant::now()) {
            _ = thread::Builder::new().spawn(run);
        }
        let due = task.iter().map(|&(due, _)| due).chain(watchdog.next_check()).min();
        let has_signal = wait(signals, links, due);
        if links.is_some_and(link_watch::take_closed) {
            watchdog.handle_closed_link();
        }
        if has_signal && let Ok(Some(info)) = signals.read_signal() {
            match Signal(info.ssi_signo as i32) {
                Signal(libc::SIGCHLD) => match reap(worker) {
                    Some(Exit::Code(status)) => return (Ok(status), got_ctrl_c),
                    Some(Exit::Killed(by)) => return (Err(WorkerLost::Killed(by)), got_ctrl_c),
                    None => {}
                },
                Signal(number) if number == PING as i32 => watchdog.handle_answer(),
                signal => {
                    got_ctrl_c |= signal == Signal::INT && info.ssi_code == libc::SI_KERNEL;
                    _ = signal.send(worker);
                    if signal == Signal::TSTP {
                        _ = raise(SIGSTOP);
                    } else if signal.asks_to_end() {
                        watchdog.handle_signal(signal);
                    }
                }
            }
        }
        if let Err(reason) = watchdog.check() {
            _ = Signal::KILL.send(worker);
            return (Err(WorkerLost::Unresponsive(reason)), got_ctrl_c);
        }
    }
}

/// Collects the children that have ended, and returns the worker's exit if it is among them.
fn reap(worker: Pid) -> Option<Exit> {
    std::iter::from_fn(tree::reap).find(|(pid, ..)| *pid == worker).map(|(_, exit, _)| exit)
}

/// Waits for a signal, a closed link or the deadline. Tells whether a signal has come.
fn wait(signals: &SignalFd, links: Option<BorrowedFd<'_>>, deadline: Option<Instant>) -> bool {
    let files = [signals.as_fd()].into_iter().chain(links);
    let mut files = Vec::from_iter(files.map(|it| PollFd::new(it, PollFlags::POLLIN)));
    let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
        let left = deadline.saturating_duration_since(Instant::now());
        PollTimeout::try_from(left.as_millis() + 1).unwrap_or(PollTimeout::MAX)
    });
    _ = poll(&mut files, timeout);
    files[0].any() == Some(true)
}

fn relay_terminal(mut pipe: io::PipeWriter) -> io::Result<()> {
    let mut terminal = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut line = [0; 4096];
    loop {
        match terminal.read(&mut line) {
            Ok(0) => return Ok(()),
            Ok(length) => pipe.write_all(&line[..length])?,
            // A read from the background fails and consumes no input, so try again. A read also fails
            // after the terminal has hung up, but then `tcgetpgrp` fails too.
            Err(_) if tcgetpgrp(&terminal).is_ok() => thread::sleep(FOREGROUND_POLL),
            Err(error) => return Err(error),
        }
    }
}

impl Worker {
    /// The process id of the guard, which is the one that the user's shell knows.
    pub fn pid(&self) -> u32 {
        self.guard.as_raw() as u32
    }

    /// Starts to listen for signals. Children are reaped only while [`Signals::next`] is awaited.
    pub fn signals(&self) -> io::Result<Signals> {
        let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
        let source = SignalFd::with_flags(&self.handled, flags)?;
        // SAFETY: a `SignalFd` owns its descriptor, and keeps the same one until it is dropped.
        let source = unsafe { AsyncFd::register(source) }?;
        Ok(Signals { source, children: self.children.clone(), guard: self.guard })
    }

    /// Makes sure that `kill -9` on the guard ends the job even if the event loop blocks from now on.
    /// The first call starts a thread.
    pub fn watch_guard(&self) {
        self.guard_watch
            .get_or_init(|| watchdog::watch_guard(self.guard, self.session.clone(), exit_now));
    }

    /// Ends every process that is left, removes the session and exits.
    pub fn exit(self, status: u8) -> ! {
        drop(self.guard_watch);
        watchdog::answer_from_now_on();
        self.children.sweep_blocking();
        // A helper may be the parent of a daemon, which has its own cleaning to do.
        let start = Instant::now();
        while self.children.has_helpers() && start.elapsed() < HELPER_EXIT_TIMEOUT {
            thread::sleep(tree::POLL_INTERVAL);
        }
        tree::end(&[]);
        self.session.remove();
        exit_now(status)
    }
}

/// The guard was killed, so nobody waits for the job any more.
#[derive(Clone, Copy, Debug)]
pub struct GuardLost;

/// The signals that reach the worker, through the guard or directly.
#[derive(Debug)]
pub struct Signals {
    source: AsyncFd<SignalFd>,
    children: Children,
    guard: Pid,
}

impl Signals {
    /// Safe to cancel. The guard's pings are answered only while this is awaited.
    pub async fn next(&mut self) -> Result<Signal, GuardLost> {
        loop {
            // The guard's death arrives as SIGCHLD, but not if it died before `set_pdeathsig` was
            // called. So check the parent's pid.
            if Pid::parent() != self.guard {
                return Err(GuardLost);
            }
            let mut ready = self.source.readable().await.map_err(|_| GuardLost)?;
            match self.source.get_ref().read_signal() {
                Ok(Some(info)) if info.ssi_signo == SIGCHLD as u32 => self.children.reap(),
                Ok(Some(info)) if info.ssi_signo == PING as u32 => _ = kill(self.guard, PING),
                Ok(Some(info)) => return Ok(Signal(info.ssi_signo as i32)),
                Ok(None) | Err(_) => ready.clear_ready(),
            }
        }
    }
}
