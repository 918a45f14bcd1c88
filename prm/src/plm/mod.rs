//! Process launch management: starting prun's daemon on another host.
//!
//! A component opens a shell there. [`bootstrap`] then turns that shell into the daemon, whose
//! standard streams become the link.

mod bootstrap;
mod rsh;
mod ssh;

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::time::Duration;

use pfexec::Children;
use tokio::io::{AsyncBufRead, AsyncWrite};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use self::bootstrap::Binary;
pub use self::bootstrap::{DAEMON_ARGUMENT, GREETING};
use crate::hosts::Host;

pub(crate) static FRAMEWORK: mca::Framework<Open> =
    mca::Framework { name: "plm", params: &[], components: &[&ssh::COMPONENT, &rsh::COMPONENT] };

/// Sets a component up, or declines because the settings ask for another.
type Open = fn(&mca::Settings) -> Result<Option<Box<dyn RemoteShell>>, mca::Error>;
type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// All that is ever run remotely. It means the same to every login shell, and to none.
const SHELL: &str = "/bin/sh";
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);
/// A name that takes longer to resolve is left to the remote shell, which may know it as an alias.
const LOOKUP_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) trait RemoteShell {
    /// Runs [`SHELL`] on `host`.
    fn open<'a>(
        &'a self,
        host: &'a Host,
        children: &'a Children,
    ) -> Pending<'a, Result<Channel, Error>>;
}

/// The standard streams of a process on another host.
pub struct Channel {
    pub reader: Box<dyn AsyncBufRead + Unpin>,
    pub writer: Box<dyn AsyncWrite + Unpin>,
    pub last_words: LastWords,
}

/// The end of what a remote process, or the program that carries it, wrote to standard error.
pub struct LastWords(JoinHandle<Vec<u8>>);

impl LastWords {
    const KEPT_BYTES: usize = 2048;
    const KEPT_LINES: usize = 2;
    /// Standard error may be held open by a process that lives on.
    const PATIENCE: Duration = Duration::from_secs(1);

    fn keep(tail: &mut Vec<u8>, more: &[u8]) {
        tail.extend_from_slice(more);
        tail.drain(..tail.len().saturating_sub(Self::KEPT_BYTES));
    }

    pub async fn read(self) -> String {
        let tail =
            timeout(Self::PATIENCE, self.0).await.ok().and_then(Result::ok).unwrap_or_default();
        let text = String::from_utf8_lossy(&tail);
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        lines[lines.len().saturating_sub(Self::KEPT_LINES)..].join(" ")
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot connect to port {port}: {source}")]
    Connect { port: u16, source: io::Error },
    #[error(transparent)]
    Ssh(#[from] ssh::Error),
    #[error("cannot run {program}: {source}")]
    Agent { program: String, source: io::Error },
    /// The shell ended before it had become the daemon, with these last words.
    #[error("{}", if .0.is_empty() { "the remote shell ended without a word" } else { .0 })]
    Ended(String),
    #[error("cannot read prun's own binary: {0}")]
    OwnBinary(io::Error),
    #[error("the components that plm selects are of no use with these settings")]
    NoComponent,
}

impl Error {
    /// The host may still be booting, or its sshd may be shedding load.
    fn may_pass(&self) -> bool {
        match self {
            Self::Connect { source, .. } => source.kind() == io::ErrorKind::ConnectionRefused,
            Self::Ssh(error) => error.may_pass(),
            Self::Ended(words) => ["Connection refused", "kex_exchange_identification"]
                .iter()
                .any(|it| words.contains(it)),
            _ => false,
        }
    }

    /// The next component may succeed where this one did not.
    fn leaves_hope(&self) -> bool {
        matches!(self, Self::Ssh(error) if error.leaves_hope())
    }
}

/// Starts daemons through the selected components.
pub struct Launcher {
    shells: Vec<Box<dyn RemoteShell>>,
    binary: Binary,
}

impl Launcher {
    pub fn select(settings: &mca::Settings) -> Result<Self, mca::Error> {
        let mut shells = Vec::new();
        for component in FRAMEWORK.select(settings)? {
            shells.extend((component.implementation)(settings)?);
        }
        Ok(Self { shells, binary: Binary::default() })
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

/// Whether `host` resolves to this machine, which has the addresses `own`.
pub async fn leads_here(host: &Host, own: &[IpAddr]) -> bool {
    let is_own = |address: IpAddr| address.is_loopback() || own.contains(&address);
    let found = timeout(LOOKUP_PATIENCE, tokio::net::lookup_host((host.name.as_str(), 0))).await;
    // Another port of this machine may lead into a container or a virtual machine.
    host.port.is_none()
        && found.is_ok_and(|found| found.into_iter().flatten().any(|it| is_own(it.ip())))
}
