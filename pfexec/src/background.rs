//! Splitting off a child that leaves the terminal's keyboard to its parent.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader};

use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal::{SIGCHLD, SIGKILL};
use nix::sys::signal::{SigHandler, raise, signal};
use nix::unistd::{ForkResult, Pid, dup2_stderr, dup2_stdin, dup2_stdout, fork, setpgid};

use crate::single_thread;

/// Forks a child that has its own process group, reads no input, and is killed when the parent ends.
/// It fails if another thread is running.
///
/// The child gets `None`, and the parent the child's id. With `takes_output`, the parent also gets a
/// pipe with what the child would have written to the terminal.
pub fn fork_into_background(takes_output: bool) -> io::Result<Option<(Pid, Option<PipeReader>)>> {
    single_thread::ensure_single()?;
    let (reader, writer) = takes_output.then(io::pipe).transpose()?.unzip();
    let (parent, no_input) = (Pid::this(), File::open("/dev/null")?);
    // With SIGCHLD ignored, the child's status would be lost.
    // SAFETY: the default disposition runs no code of ours.
    unsafe { signal(SIGCHLD, SigHandler::SigDfl) }?;
    // SAFETY: `ensure_single` has checked for other threads, and none was started since.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(Some((child, reader)));
    }
    set_pdeathsig(SIGKILL)?;
    if Pid::parent() != parent {
        raise(SIGKILL)?;
    }
    setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
    dup2_stdin(no_input)?;
    if let Some(writer) = writer {
        if io::stderr().is_terminal() {
            dup2_stderr(&writer)?;
        }
        dup2_stdout(&writer)?;
    }
    Ok(None)
}
