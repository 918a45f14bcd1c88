//! The step process: the parent of one job's ranks on a node that runs more than one job.
//!
//! The step process is a subreaper, so every process that its ranks start stays its descendant,
//! separate from other jobs. Like the worker, it has a guard process as its parent. If the step process
//! is killed, its orphans go to that guard, which ends them. The worker could not do that, because it
//! cannot distinguish them from the orphans of its own ranks.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream as BlockingStream;

use nix::sys::prctl::{set_child_subreaper, set_name, set_pdeathsig};
use nix::sys::signal::SigSet;
use nix::sys::signal::Signal::SIGCHLD;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, fork};
use tokio::io::unix::AsyncFd;
use tokio::net::UnixStream;
use tokio::runtime;
use tokio::task::LocalSet;

use crate::children::Children;
use crate::inheritance::Inheritance;
use crate::status::Signal;
use crate::step::Step;
use crate::{step_socket, threads, tree};

/// With this first argument prun's binary is a step process. Standard input is its socket.
pub const STEP_ARGUMENT: &str = "--step-process";
/// How many descriptors to reserve. This is enough for those that wait to be sent to the worker.
const RESERVED_DESCRIPTORS: u64 = 255;

/// Serves the worker until it closes the socket or dies. It must be called before any thread starts.
/// The status is 128 plus the signal, if one killed the step process.
pub fn serve_as_step_process() -> ! {
    let status = split().unwrap_or(1);
    tree::end(&[]);
    std::process::exit(status.into())
}

/// Returns in both the guard and the step process.
fn split() -> io::Result<u8> {
    set_name(c"prun-step")?;
    let (inheritance, guard) = (Inheritance::take_over()?, Pid::this());
    // A scheduler signals every process of a job. Only the worker decides what to do then, so all
    // signals are blocked here.
    SigSet::all().thread_block()?;
    set_child_subreaper(true)?;
    crate::single_thread::ensure_single()?;
    // SAFETY: `ensure_single` has checked that there is no other thread.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return wait_for(child);
    }
    set_child_subreaper(true)?;
    set_pdeathsig(SIGCHLD)?;
    threads::reserve_descriptors(RESERVED_DESCRIPTORS);
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, serve(Children::new(inheritance), guard)).map(|()| 0)
}

fn wait_for(step_process: Pid) -> io::Result<u8> {
    loop {
        match waitpid(step_process, Some(WaitPidFlag::WUNTRACED))? {
            WaitStatus::Exited(_, code) => return Ok(code as u8),
            WaitStatus::Signaled(_, signal, _) => return Ok(Signal(signal as i32).status()),
            // Resume a stopped step process, since nothing else can end its ranks.
            _ => _ = Signal::CONT.send(step_process),
        }
    }
}

async fn serve(children: Children, guard: Pid) -> io::Result<()> {
    let socket = BlockingStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let (socket, mut step) = (UnixStream::from_std(socket)?, Step::direct(&children));
    tokio::select! {
        result = step_socket::receive(&socket, &step.commands) => result,
        result = step_socket::send(&socket, &mut step.reports) => result,
        result = reap(&children, guard) => result,
    }
}

/// Reaps children until the guard has died. The guard's death also arrives as SIGCHLD.
async fn reap(children: &Children, guard: Pid) -> io::Result<()> {
    let flags = SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC;
    let source = SignalFd::with_flags(&SigSet::from(SIGCHLD), flags)?;
    // SAFETY: a `SignalFd` owns its descriptor, and keeps the same one until it is dropped.
    let source = unsafe { AsyncFd::register(source) }?;
    while Pid::parent() == guard {
        let mut ready = source.readable().await?;
        match source.get_ref().read_signal()? {
            Some(_) => children.reap(),
            None => ready.clear_ready(),
        }
    }
    Ok(())
}
