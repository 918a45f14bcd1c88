//! Starting one daemon through a remote shell.
//!
//! A component runs a command on the host. That is normally a shell, which `bootstrap` turns into
//! the daemon, and its standard streams become the link. Some remote shells, such as `kubectl exec`
//! without `-i`, cannot carry a link. They run a daemon that listens on a TCP port instead.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use mca::Settings;
use pfexec::{Children, Exit, Places};
use tokio::time::{sleep, timeout};

use super::bootstrap::{self, Binary, Ended, own_binary_error};
pub use super::channel::{Channel, StderrTail};
use super::container::Container;
use super::throttle::Throttle;
use super::{Kind, LinkError, Pending};
use crate::hosts::{Host, this_host};

/// The command for the remote host. It works with every login shell, and also if no shell
/// interprets it.
const SHELL: &str = "/bin/sh";
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(1);
/// sshd 9.8 and later add 5 s of penalty for a failed login, and refuse an address that has 15 s.
/// With this pause, the penalty for one try has run out before the next.
const RETRY_AFTER_PENALTY: Duration = Duration::from_secs(6);
/// A name that takes longer to resolve is left to the remote shell, which may know it as an alias.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) trait RemoteShell {
    /// Whether the remote shell's configuration sends connections for this host to another name,
    /// port or proxy.
    fn redirects(&self, _: &Host) -> bool {
        false
    }

    #[cfg_attr(not(feature = "plm-ssh"), allow(dead_code))]
    fn is_installed(&self) -> bool {
        true
    }

    /// Improves the error of a login that failed, with what is known about the remote shell itself.
    fn explain(&self, error: LinkError) -> LinkError {
        error
    }

    fn run<'a>(&'a self, request: Request<'a>) -> Pending<'a, Result<Channel, LinkError>>;
}

/// A command to run on a host.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub host: &'a Host,
    /// The command and its arguments, already quoted for a shell.
    pub command: &'a [String],
    pub children: &'a Children,
    /// The component that is tried after [`Kind::NeedsSystemSsh`].
    #[cfg_attr(not(feature = "plm-ssh"), allow(dead_code))]
    pub fallback: Option<&'a dyn RemoteShell>,
}

/// A daemon that has been started.
pub enum Started {
    /// The channel is the daemon's link.
    Linked(Channel),
    /// The daemon waits for a TCP connection. The string holds its address and the secret.
    Listening(String, Channel),
}

/// Starts daemons through the selected components.
pub struct Shells {
    shells: Vec<Box<dyn RemoteShell>>,
    binary: Binary,
    throttle: Throttle,
}

impl Shells {
    pub(crate) fn new(
        shells: Vec<Box<dyn RemoteShell>>,
        settings: &Settings,
        container: Option<Container>,
    ) -> Result<Self, mca::Error> {
        let binary = Binary::new(&Places::select(settings)?, container);
        Ok(Self { shells, binary, throttle: Throttle::select(settings)? })
    }

    /// Starts a daemon. If the daemon has to listen on a port, it gets `listen_options` as its
    /// argument. A failure that may be temporary is reported to `on_retry` and tried again without
    /// limit, so the caller must set a deadline.
    pub async fn start(
        &self,
        host: &Host,
        listen_options: &str,
        children: &Children,
        on_retry: impl Fn(LinkError),
    ) -> Result<Started, LinkError> {
        let mut pause = Duration::ZERO;
        loop {
            let error = match self.attempt(host, listen_options, children).await {
                Ok(started) => return Ok(started),
                Err(error) => error,
            };
            pause = match error.kind {
                // The user gave a hostfile to -H by mistake, so a retry cannot help.
                Kind::UnknownName if Path::new(&host.name).is_file() => return Err(error),
                Kind::UnknownName | Kind::Refused | Kind::Dropped => {
                    (pause * 2).clamp(FIRST_RETRY, LAST_RETRY)
                }
                Kind::Closed if pause < LAST_RETRY => LAST_RETRY,
                Kind::Closed => RETRY_AFTER_PENALTY,
                _ => return Err(error),
            };
            on_retry(error);
            sleep(pause).await;
        }
    }

    /// Whether logging in to `host` would only lead to this machine, which has the addresses `own`.
    pub async fn leads_here(&self, host: &Host, own: &[IpAddr]) -> bool {
        if host.port.is_none() && (host.name == "localhost" || host.name == this_host()) {
            return true;
        }
        // Another port of this machine may lead into a container or a virtual machine.
        if host.port.is_some() || self.shells.iter().any(|shell| shell.redirects(host)) {
            return false;
        }
        let is_own = |address: IpAddr| address.is_loopback() || own.contains(&address);
        let found = timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host((host.name.as_str(), 0))).await;
        found.is_ok_and(|found| found.into_iter().flatten().any(|it| is_own(it.ip())))
    }

    async fn attempt(
        &self,
        host: &Host,
        listen_options: &str,
        children: &Children,
    ) -> Result<Started, LinkError> {
        let _permit = self.throttle.admit().await;
        let mut earlier = None;
        for (index, shell) in self.shells.iter().enumerate() {
            let fallback = self.shells.get(index + 1).map(|next| &**next);
            let request = Request { host, command: &[SHELL.into()], children, fallback };
            match shell.run(request).await {
                Ok(channel) => {
                    return self.start_in(&**shell, request, channel, listen_options).await;
                }
                Err(error) if error.kind == Kind::NeedsSystemSsh => earlier = Some(error),
                // Report why the built-in client failed. That helps more than the news that the
                // system's ssh is missing.
                Err(error) => return Err(earlier.unwrap_or_else(|| shell.explain(error))),
            }
        }
        let text = "no component that plm or -launcher selects can reach another host";
        Err(earlier.unwrap_or_else(|| LinkError::new(Kind::NoComponent, text)))
    }

    /// Starts the daemon in the shell behind `channel`. If that cannot carry the link, logs in again.
    async fn start_in(
        &self,
        shell: &dyn RemoteShell,
        request: Request<'_>,
        channel: Channel,
        listen_options: &str,
    ) -> Result<Started, LinkError> {
        let ended = match bootstrap::await_shell(channel).await {
            Ok(channel) => return self.binary.start_daemon(channel).await.map(Started::Linked),
            Err(ended) => ended,
        };
        let error = shell.explain(login_error(&ended));
        // A shell that has no input exits with 0.
        let had_no_input = ended.exit == Some(Exit::Code(0))
            && matches!(error.kind, Kind::Other | Kind::AgentIgnoredCommand);
        if !had_no_input && !ended.has_terminal {
            return Err(error);
        }
        if self.binary.has_container() {
            let text = "--container needs a remote shell that passes on standard input and opens no terminal";
            return Err(LinkError::new(Kind::Explained, text));
        }
        let command = bootstrap::listen_command(listen_options).map_err(own_binary_error)?;
        let channel = shell.run(Request { command: &command, ..request }).await?;
        match bootstrap::await_address(channel).await {
            Ok((address, channel)) => Ok(Started::Listening(address, channel)),
            Err(again) => Err(listen_error(&again, ended.has_terminal)),
        }
    }
}

fn login_error(ended: &Ended) -> LinkError {
    let error = LinkError::from_login(&ended.output);
    match ended.exit {
        Some(exit @ Exit::Code(0)) if error.kind == Kind::Other => {
            let said = if error.text.is_empty() { "" } else { ", after saying: " };
            let text = format!("the remote shell {exit} without running prun{said}{error}");
            LinkError::new(Kind::AgentIgnoredCommand, text)
        }
        _ if !error.text.is_empty() => error,
        Some(exit) => LinkError::other(format!("the remote shell {exit} and printed nothing")),
        None => LinkError::other("the remote shell ended and printed nothing"),
    }
}

/// The error for a daemon that should have listened on a port, but did not start.
fn listen_error(ended: &Ended, has_terminal: bool) -> LinkError {
    let error = login_error(ended);
    if error.kind != Kind::Other {
        return error;
    }
    let problem = if has_terminal { "opens a terminal" } else { "does not pass on standard input" };
    let text = format!("the remote shell {problem}, and could not run prun by its path: {error}");
    LinkError::new(Kind::AgentHasNoPipe, text)
}
