//! Signals, exit statuses and resource usage, as types that can be sent between nodes.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::Signal as Standard;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

/// Any signal that can end a process. nix's type leaves out the real-time ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signal(pub(crate) i32);

impl Signal {
    pub const HUP: Self = Self(libc::SIGHUP);
    pub const INT: Self = Self(libc::SIGINT);
    pub(crate) const QUIT: Self = Self(libc::SIGQUIT);
    pub const KILL: Self = Self(libc::SIGKILL);
    pub const PIPE: Self = Self(libc::SIGPIPE);
    pub const TERM: Self = Self(libc::SIGTERM);
    pub const STOP: Self = Self(libc::SIGSTOP);
    pub const CONT: Self = Self(libc::SIGCONT);
    pub const TSTP: Self = Self(libc::SIGTSTP);

    /// Parses a name such as `USR1`, `SIGUSR1`, `10`, `RTMIN+3` or `RTMAX-1`.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        let name = name.trim_start_matches("SIG");
        let real_time = |base: i32, offset: &str| {
            let offset = match offset.chars().next() {
                None => 0,
                Some('+' | '-') => offset.parse::<i8>().ok()?,
                Some(_) => return None,
            };
            Some(Self(base + i32::from(offset))).filter(|it| it.is_real_time())
        };
        match (name.split_at_checked("RTMIN".len()), name.parse()) {
            (Some(("RTMIN", offset)), _) => real_time(libc::SIGRTMIN(), offset),
            (Some(("RTMAX", offset)), _) => real_time(libc::SIGRTMAX(), offset),
            (_, Ok(number)) => Self::numbered(number),
            _ => format!("SIG{name}").parse::<Standard>().ok().map(|it| Self(it as i32)),
        }
    }

    pub fn numbered(number: i32) -> Option<Self> {
        Some(Self(number)).filter(|it| it.is_real_time() || Standard::try_from(number).is_ok())
    }

    /// The numbers of the signals that prun only passes on to the ranks. Schedulers send them as warnings.
    pub(crate) fn for_ranks() -> impl Iterator<Item = i32> {
        [libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM, libc::SIGXCPU]
            .into_iter()
            .chain(Self::real_time())
    }

    fn real_time() -> RangeInclusive<i32> {
        libc::SIGRTMIN()..=libc::SIGRTMAX()
    }

    fn is_real_time(self) -> bool {
        Self::real_time().contains(&self.0)
    }

    pub fn send(self, pid: Pid) -> nix::Result<()> {
        // SAFETY: the call takes only numbers.
        Errno::result(unsafe { libc::kill(pid.as_raw(), self.0) }).map(drop)
    }

    pub(crate) fn send_to_group(self, leader: Pid) -> nix::Result<()> {
        self.send(Pid::from_raw(-leader.as_raw()))
    }

    /// Whether prun passes this signal on to the ranks.
    pub fn is_passed_on(self) -> bool {
        let is_warning = Self::for_ranks().any(|signal| signal == self.0);
        is_warning || self.asks_to_end() || [Self::TSTP, Self::CONT].contains(&self)
    }

    pub fn asks_to_end(self) -> bool {
        matches!(self, Self::HUP | Self::INT | Self::QUIT | Self::TERM)
    }

    pub(crate) fn stops_resumes_or_kills(self) -> bool {
        matches!(self, Self::TSTP | Self::STOP | Self::CONT | Self::KILL)
    }

    /// The exit status by which a shell reports death by this signal.
    pub fn status(self) -> u8 {
        (128 + self.0) as u8
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Standard::try_from(self.0) {
            Ok(signal) => signal.fmt(f),
            _ if self.0 == libc::SIGRTMIN() => f.write_str("SIGRTMIN"),
            _ if self.is_real_time() => write!(f, "SIGRTMIN+{}", self.0 - libc::SIGRTMIN()),
            _ => write!(f, "signal {}", self.0),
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
    /// The exit status, as a shell reports it.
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

/// The resources that a process and its children have used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu: Duration,
    /// Resident memory in bytes. While the process runs, this is the current amount. After it has
    /// ended, this is the peak of the largest single process.
    pub memory: u64,
    /// Bytes read from storage. `written` counts the bytes written to storage.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn real_time_signals_have_names() {
        let shown = |name: &str| Signal::named(name).map(|it| it.to_string());
        let third = (libc::SIGRTMIN() + 3).to_string();
        let from_the_end = format!("RTMAX-{}", libc::SIGRTMAX() - libc::SIGRTMIN() - 3);
        for name in ["RTMIN+3", "sigrtmin+3", &third, &from_the_end] {
            assert_eq!(shown(name).unwrap(), "SIGRTMIN+3");
        }
        assert_eq!(shown("RTMIN").unwrap(), "SIGRTMIN");
        assert_eq!(shown("usr1").unwrap(), "SIGUSR1");
        for name in ["RTMIN-1", "RTMIN3", "RTMIN+", "RTMAX+1", "RTMAX-50", "0", "32", "65", ""] {
            assert_eq!(shown(name), None, "{name}");
        }
    }
}
