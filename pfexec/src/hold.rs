//! Stopping a new process before its program's first instruction.
//!
//! The usual way is ptrace, which many systems forbid, and which fails under another tracer. This way
//! needs none. The child opens a pipe whose ends are closed by `execve`, and asks the kernel for
//! SIGSTOP when one of them closes. That signal is pending before the new program runs.

use nix::errno::Errno;
use nix::libc;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;

/// The libc crate lacks it.
const F_SETSIG: i32 = 10;

/// For a child that is about to call `execve`. It only makes system calls.
pub(crate) fn stop_after_exec() -> nix::Result<()> {
    let mut ends = [0; 2];
    // SAFETY: `pipe2` writes two descriptors, and each `fcntl` request takes a number.
    unsafe {
        Errno::result(libc::pipe2(ends.as_mut_ptr(), libc::O_CLOEXEC))?;
        // Kernels differ in which end they close first. The other one sends the signal.
        for end in ends {
            Errno::result(libc::fcntl(end, libc::F_SETOWN, libc::getpid()))?;
            Errno::result(libc::fcntl(end, F_SETSIG, libc::SIGSTOP))?;
            Errno::result(libc::fcntl(end, libc::F_SETFL, libc::O_ASYNC))?;
        }
    }
    Ok(())
}

/// Waits until the child has stopped or ended. A SIGCONT that came earlier would not release it.
pub(crate) fn wait_until_stopped(child: Pid) {
    let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT;
    while waitid(Id::Pid(child), flags) == Err(Errno::EINTR) {}
}
