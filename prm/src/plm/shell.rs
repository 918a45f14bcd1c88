//! Starting one daemon through a remote shell.
//!
//! A component opens a shell on the host. `bootstrap` then turns that shell into the daemon, whose
//! standard streams become the link.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use pfexec::{Children, Places};
use tokio::io::{AsyncBufRead, AsyncWrite};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::Pending;
use super::bootstrap::Binary;

use crate::hosts::Host;

/// All that is ever run remotely. It means the same to every login shell, and to none.
pub(super) const SHELL: &str = "/bin/sh";
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);
/// A name that takes longer to resolve is left to the remote shell, which may know it as an alias.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) trait RemoteShell {
    /// Whether its own configuration sends connections for `host` somewhere else.
    fn redirects(&self, _: &Host) -> bool {
        false
    }

    /// Runs [`SHELL`] on `host`.
    fn open<'a>(
        &'a self,
        host: &'a Host,
        children: &'a Children,
    ) -> Pending<'a, Result<Channel, Error>>;
}

/// The standard streams of a process on another host.
pub struct Channel {
    pub reader: Box<dyn AsyncBufRead + Send + Unpin>,
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
    /// A daemon that called back has none: its standard error is the scheduler's.
    pub last_words: Option<LastWords>,
}

/// The end of what a remote process, or the program that carries it, wrote to standard error.
pub struct LastWords(pub(super) JoinHandle<Vec<u8>>);

impl LastWords {
    const KEPT_BYTES: usize = 2048;
    const KEPT_LINES: usize = 2;
    /// Standard error may be held open by a process that lives on.
    const PATIENCE: Duration = Duration::from_secs(1);

    pub(super) fn keep(tail: &mut Vec<u8>, more: &[u8]) {
        tail.extend_from_slice(more);
        tail.drain(..tail.len().saturating_sub(Self::KEPT_BYTES));
    }

    pub async fn read(words: Option<Self>) -> String {
        let Some(Self(tail)) = words else { return String::new() };
        let tail =
            timeout(Self::PATIENCE, tail).await.ok().and_then(Result::ok).unwrap_or_default();
        Self::of(&tail)
    }

    pub(super) fn of(tail: &[u8]) -> String {
        let text = String::from_utf8_lossy(tail);
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        lines[lines.len().saturating_sub(Self::KEPT_LINES)..].join(" ")
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to port {port}: {source}")]
    Connect { port: u16, source: io::Error },
    #[cfg(feature = "plm-ssh")]
    #[error(transparent)]
    Ssh(#[from] super::ssh::Error),
    #[error("cannot run {program}: {source}")]
    Agent { program: String, source: io::Error },
    /// The shell ended before it had become the daemon, with these last words.
    #[error("{}", if .0.is_empty() { "the remote shell ended without a word" } else { .0 })]
    Ended(String),
    #[error("cannot read prun's own binary: {0}")]
    OwnBinary(io::Error),
    #[error("no component that plm or -launcher selects can reach another host")]
    NoComponent,
}

impl Error {
    /// The host may still be booting, or its sshd may be shedding load.
    fn may_pass(&self) -> bool {
        match self {
            Self::Connect { source, .. } => source.kind() == io::ErrorKind::ConnectionRefused,
            #[cfg(feature = "plm-ssh")]
            Self::Ssh(error) => error.may_pass(),
            Self::Ended(words) => ["Connection refused", "kex_exchange_identification"]
                .iter()
                .any(|it| words.contains(it)),
            _ => false,
        }
    }

    /// The next component may succeed where this one did not.
    fn leaves_hope(&self) -> bool {
        match self {
            #[cfg(feature = "plm-ssh")]
            Self::Ssh(error) => error.leaves_hope(),
            _ => false,
        }
    }
}

/// Starts daemons through the selected components.
pub struct Shells {
    shells: Vec<Box<dyn RemoteShell>>,
    binary: Binary,
}

impl Shells {
    pub(super) fn new(shells: Vec<Box<dyn RemoteShell>>, places: &Places) -> Self {
        Self { shells, binary: Binary::new(places) }
    }

    /// Returns the link to a daemon that has greeted us. A refusal that may pass is reported to
    /// `on_retry` and tried again, so the caller must set the deadline.
    pub async fn start(
        &self,
        host: &Host,
        children: &Children,
        on_retry: impl Fn(&Error),
    ) -> Result<Channel, Error> {
        let mut pause = FIRST_RETRY;
        loop {
            match self.attempt(host, children).await {
                Err(error) if error.may_pass() => on_retry(&error),
                result => return result,
            }
            sleep(pause).await;
            pause = LAST_RETRY.min(pause * 2);
        }
    }

    /// Whether logging in to `host` would only lead to this machine, which has the addresses `own`.
    pub async fn leads_here(&self, host: &Host, own: &[IpAddr]) -> bool {
        // Another port of this machine may lead into a container or a virtual machine.
        if host.port.is_some() || self.shells.iter().any(|shell| shell.redirects(host)) {
            return false;
        }
        let is_own = |address: IpAddr| address.is_loopback() || own.contains(&address);
        let found =
            timeout(LOOKUP_PATIENCE, tokio::net::lookup_host((host.name.as_str(), 0))).await;
        found.is_ok_and(|found| found.into_iter().flatten().any(|it| is_own(it.ip())))
    }

    async fn attempt(&self, host: &Host, children: &Children) -> Result<Channel, Error> {
        let mut earlier = None;
        for shell in &self.shells {
            match shell.open(host, children).await {
                Ok(channel) => return self.binary.start_daemon(channel).await,
                Err(error) if error.leaves_hope() => earlier = Some(error),
                // That there is no ssh to take over is less to the point than why it was needed.
                Err(error) => return Err(earlier.unwrap_or(error)),
            }
        }
        Err(earlier.unwrap_or(Error::NoComponent))
    }
}
