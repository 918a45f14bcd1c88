//! Signals and exits, in forms that travel between nodes.

use std::fmt;
use std::time::Duration;

use nix::libc;
use serde::{Deserialize, Serialize};

/// Any signal that can end a process. nix's type leaves out the real-time ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal(pub(crate) i32);

impl Signal {
    pub const HUP: Self = Self(libc::SIGHUP);
    pub const INT: Self = Self(libc::SIGINT);
    const QUIT: Self = Self(libc::SIGQUIT);
    pub const KILL: Self = Self(libc::SIGKILL);
    pub const PIPE: Self = Self(libc::SIGPIPE);
    pub const TERM: Self = Self(libc::SIGTERM);
    pub const STOP: Self = Self(libc::SIGSTOP);
    pub const CONT: Self = Self(libc::SIGCONT);
    pub const TSTP: Self = Self(libc::SIGTSTP);

    /// From `USR1`, `SIGUSR1` or `10`.
    pub fn named(name: &str) -> Option<Self> {
        let full = format!("SIG{}", name.to_ascii_uppercase().trim_start_matches("SIG"));
        let known =
            name.parse::<i32>().map_or_else(|_| full.parse(), nix::sys::signal::Signal::try_from);
        known.ok().map(|signal| Self(signal as i32))
    }

    pub fn numbered(number: i32) -> Option<Self> {
        Self::named(&number.to_string())
    }

    pub fn known(self) -> Option<nix::sys::signal::Signal> {
        self.0.try_into().ok()
    }

    pub fn asks_to_end(self) -> bool {
        matches!(self, Self::HUP | Self::INT | Self::QUIT | Self::TERM)
    }

    /// The exit status by which a shell reports death by this signal.
    pub fn status(self) -> u8 {
        (128 + self.0) as u8
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.known() {
            Some(signal) => signal.fmt(f),
            None => write!(f, "signal {}", self.0),
        }
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Killed(Signal),
}

impl Exit {
    /// As a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Killed(signal) => signal.status(),
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with status {code}"),
            Self::Killed(signal) => write!(f, "was killed by {signal}"),
        }
    }
}

/// What a process has used, with its children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Duration,
    /// Resident bytes: at present while it runs, and once it has ended the peak of its largest process.
    pub memory: u64,
    /// Bytes from and to storage.
    pub read: u64,
    pub written: u64,
}

impl From<libc::rusage> for Usage {
    fn from(used: libc::rusage) -> Self {
        let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
        Self {
            cpu: time(used.ru_utime) + time(used.ru_stime),
            memory: used.ru_maxrss as u64 * 1024,
            read: used.ru_inblock as u64 * 512,
            written: used.ru_oublock as u64 * 512,
        }
    }
}
