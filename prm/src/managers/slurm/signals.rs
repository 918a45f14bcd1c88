//! Receiving `sbatch --signal` and `scancel --signal` in a job that has no step.
//!
//! Slurm sends these signals to a job's steps, but not to its batch script. A job cannot find out
//! whether a signal was requested. A launch on the script's own node needs no daemon, and so has no
//! step. Therefore prun starts a step with a single task, which prints each signal that it gets.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::Pid;
use pfexec::{Helper, Signal};
use tokio::io::{AsyncBufReadExt, BufReader};

pub const HELPER_ARGUMENT: &str = "--slurm-signals";
/// How long a launch runs before this step is started. The delay keeps short launches fast.
pub(super) const STEP_DELAY: Duration = Duration::from_secs(1);
/// How often the task checks that the launcher still exists.
const CHECK_INTERVAL_MS: u16 = 1000;

/// The launcher's side: reports the signals that the task of `srun` prints.
pub(super) async fn read(srun: Helper, report: &dyn Fn(Signal)) -> io::Result<()> {
    let Helper { stdin: _open, stdout, mut stderr, .. } = srun;
    tokio::task::spawn_local(
        async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await },
    );
    let mut lines = BufReader::new(stdout).lines();
    while let Some(line) = lines.next_line().await? {
        // Slurm sends CONT before each warning, and suspends the batch script by itself.
        let signal = Signal::named(&line).filter(|it| ![Signal::CONT, Signal::TSTP].contains(it));
        signal.into_iter().for_each(report);
    }
    Ok(())
}

/// The task. It ends when its input closes. That does not happen if `srun` is killed, so it also
/// watches the launcher, whose process id is its argument.
pub fn print(arguments: &[OsString]) -> io::Result<()> {
    let launcher = arguments.first().and_then(|pid| pid.to_str()?.parse().ok());
    let launcher = Pid::from_raw(launcher.ok_or(io::ErrorKind::InvalidInput)?);
    SigSet::all().thread_block()?;
    let (signals, stdin) = (SignalFd::new(&SigSet::all())?, io::stdin());
    while kill(launcher, None).is_ok() {
        let mut sources =
            [stdin.as_fd(), signals.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
        poll(&mut sources, CHECK_INTERVAL_MS)?;
        match sources.map(|it| it.any() == Some(true)) {
            [true, _] => break,
            [_, true] => {
                signals.read_signal()?.into_iter().for_each(|it| println!("{}", it.ssi_signo))
            }
            _ => {}
        }
    }
    Ok(())
}
