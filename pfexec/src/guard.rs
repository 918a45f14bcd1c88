//! The two processes that guard a node.
//!
//! A killed process cannot clean up, and a parent-death signal misses grandchildren. So prun forks
//! once. The original process, the guard, is the one that the shell knows: it relays signals and
//! terminal input. Its child, the worker, does everything else from another process group, where a
//! `kill -9` aimed at the guard's group does not reach.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::thread;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::prctl::{set_child_subreaper, set_pdeathsig};
use nix::sys::signal::Signal::*;
use nix::sys::signal::{SigSet, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, fork, setpgid, tcgetpgrp};
use tokio::io::unix::AsyncFd;

use crate::abandoned::Sweep;
use crate::inheritance::Inheritance;
use crate::{Children, Exit, Session, Signal, tree};

/// How often a guard in the background looks whether `fg` gave it the terminal. No signal tells.
const FOREGROUND_POLL: Duration = Duration::from_millis(100);
/// How long helpers get to end by themselves, after their pipes have closed.
const HELPER_PATIENCE: Duration = Duration::from_millis(500);

/// The signals that mean nothing to prun itself. Schedulers warn with them.
pub(crate) fn for_ranks() -> impl Iterator<Item = i32> {
    [libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM, libc::SIGXCPU]
        .into_iter()
        .chain(Signal::real_time())
}

/// nix cannot add a real-time signal to a set.
fn with_signals_for_ranks(set: SigSet) -> SigSet {
    let mut set = *set.as_ref();
    // SAFETY: the set is a copy of a valid one, and stays valid.
    unsafe {
        for_ranks().for_each(|signal| _ = libc::sigaddset(&raw mut set, signal));
        SigSet::from_sigset_t_unchecked(set)
    }
}

/// The process that does the work.
#[derive(Debug)]
pub struct Worker {
    pub children: Children,
    pub session: Session,
    /// What to read in place of standard input, if that is a terminal and was asked for.
    pub terminal_input: Option<OwnedFd>,
    guard: Pid,
    handled: SigSet,
}

/// For a wait before [`split`]. Signals that it blocks are heard again, and ranks get their defaults back.
pub fn ignore_signals_for_ranks() {
    for signal in for_ranks() {
        // SAFETY: no code runs for an ignored signal.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Forks, and returns in the worker only. The guard exits with the worker's status, or with what
/// `on_worker_killed` returns. It must be called before any thread starts.
pub fn split(
    session: Session,
    wants_input: bool,
    on_worker_killed: impl FnOnce(Signal) -> u8,
) -> io::Result<Worker> {
    let prepare = || {
        let inheritance = Inheritance::take_over()?;
        let mut handled =
            with_signals_for_ranks(SIGINT | SIGTERM | SIGQUIT | SIGTSTP | SIGCONT | SIGCHLD);
        // Under nohup a hang-up is not for us.
        if !inheritance.ignores(libc::SIGHUP) {
            handled.add(SIGHUP);
        }
        // With the first two blocked, using the terminal from the background never stops us. With
        // the third, a file size limit is a write error.
        (handled | SIGTTIN | SIGTTOU | SIGXFSZ).thread_block()?;
        let relay = (wants_input && io::stdin().is_terminal()).then(io::pipe).transpose()?;
        // After `prun > >(tee log)` we have a child from birth, which is not ours to end.
        let strangers = tree::descendants(&[]);
        set_child_subreaper(true)?;
        let guard = Pid::this();
        // SAFETY: there is no other thread, so the child may do anything.
        let forked = unsafe { fork() }?;
        io::Result::Ok((inheritance, handled, relay.unzip(), strangers, guard, forked))
    };
    let (inheritance, handled, (reader, writer), strangers, guard, forked) =
        prepare().inspect_err(|_| session.remove())?;

    if let ForkResult::Parent { child } = forked {
        drop(reader);
        if let Some(pipe) = writer {
            // Without the thread, ranks read end-of-file.
            _ = thread::Builder::new().spawn(|| relay_terminal(pipe));
        }
        let sweep = Sweep::start(&session);
        let (exit, typed) = relay_signals(child, &SignalFd::new(&handled)?);
        let status = match exit {
            Exit::Code(status) if !session.path().exists() => status,
            exit => {
                tree::end(&strangers);
                session.remove();
                match exit {
                    Exit::Code(status) => status,
                    Exit::Killed(signal) => on_worker_killed(signal),
                }
            }
        };
        if let Some(sweep) = sweep {
            sweep.finish();
        }
        // A shell breaks out of its loop only if Ctrl-C has killed the command.
        if typed && status == Signal::INT.status() {
            _ = raise(SIGINT).and(SigSet::from(SIGINT).thread_unblock());
        }
        leave(status);
    }
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    set_child_subreaper(true)?;
    set_pdeathsig(SIGCHLD)?;
    leave_terminal();
    let terminal_input = reader.map(OwnedFd::from);
    Ok(Worker { children: Children::new(inheritance), session, terminal_input, guard, handled })
}

/// No destructor has anything to do, and running those of the C libraries costs page faults.
fn leave(status: u8) -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(status.into()) }
}

/// A rank that opened `/dev/tty` from the background would be stopped, and hang the job. This way
/// it fails, as it does on any other node. The session stays, since schedulers track it.
fn leave_terminal() {
    if let Ok(terminal) = File::open("/dev/tty") {
        // SAFETY: this request takes no argument.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
}

/// Returns how the worker ended, and whether Ctrl-C was typed.
fn relay_signals(worker: Pid, source: &SignalFd) -> (Exit, bool) {
    let mut typed = false;
    loop {
        let Ok(Some(info)) = source.read_signal() else { continue };
        match Signal(info.ssi_signo as i32) {
            Signal(libc::SIGCHLD) => {
                if let Some((_, exit, _)) =
                    std::iter::from_fn(tree::reap).find(|(pid, ..)| *pid == worker)
                {
                    return (exit, typed);
                }
            }
            signal => {
                typed |= signal == Signal::INT && info.ssi_code == libc::SI_KERNEL;
                _ = signal.send(worker);
                if signal == Signal::TSTP {
                    _ = raise(SIGSTOP);
                }
            }
        }
    }
}

fn relay_terminal(mut pipe: io::PipeWriter) -> io::Result<()> {
    let mut terminal = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut line = [0; 4096];
    loop {
        match terminal.read(&mut line) {
            Ok(0) => return Ok(()),
            Ok(length) => pipe.write_all(&line[..length])?,
            // A read from the background fails, and takes nothing. So does one from a terminal
            // that has hung up, which then has no foreground group to name.
            Err(_) if tcgetpgrp(&terminal).is_ok() => thread::sleep(FOREGROUND_POLL),
            Err(error) => return Err(error),
        }
    }
}

impl Worker {
    /// The guard's, by which the user knows this prun.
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

    /// Ends every process that is left, removes the session and exits.
    pub fn exit(self, status: u8) -> ! {
        self.children.sweep_blocking();
        // A helper may be the parent of a daemon, which has its own cleaning to do.
        let start = Instant::now();
        while self.children.has_helpers() && start.elapsed() < HELPER_PATIENCE {
            thread::sleep(tree::PAUSE);
        }
        tree::end(&[]);
        self.session.remove();
        leave(status)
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
    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<Signal, GuardLost> {
        loop {
            // The guard's death arrives as SIGCHLD, unless it came before we asked for that.
            if Pid::parent() != self.guard {
                return Err(GuardLost);
            }
            let mut ready = self.source.readable().await.map_err(|_| GuardLost)?;
            match self.source.get_ref().read_signal() {
                Ok(Some(info)) if info.ssi_signo == SIGCHLD as u32 => self.children.reap(),
                Ok(Some(info)) => return Ok(Signal(info.ssi_signo as i32)),
                Ok(None) | Err(_) => ready.clear_ready(),
            }
        }
    }
}
