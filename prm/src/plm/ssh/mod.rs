//! ssh inside prun, through russh: no process per host, and no `ssh` needed.
//!
//! It does what OpenSSH would do, or leaves the login to the next component. That is the case for
//! proxies, shared connections, certificates, host keys that are not known yet, and logins without
//! a plain key.
//!
//! sshd 9.8 and later refuse an address after a few failed logins. So if the system's ssh is
//! installed, this client does not try a login that may fail or that has failed recently.

mod config;
mod failed_logins;
mod keys;
mod known_hosts;
mod target;

use std::cell::LazyCell;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use russh::client::{self, Handle, Msg};
use russh::keys::PublicKeyOrCertificate;
use russh::{ChannelMsg, ChannelReadHalf};
use tokio::io::{AsyncWriteExt, BufReader, DuplexStream};
use tokio::net::{TcpStream, lookup_host};

use self::config::Config;
use self::failed_logins::FailedLogins;
use self::keys::Keys;
use self::known_hosts::{HostKeys, KnownHosts};
use self::target::{Account, Target};
use super::channel::{Channel, StderrTail};
use super::shell::{RemoteShell, Request};
use super::{Kind, LinkError, Method, Pending, rsh};
use crate::hosts::Host;

pub(crate) static COMPONENT: mca::Component<Method> =
    mca::Component::new("ssh", "The built-in ssh client", Method::Shell(set_up));

/// If the user has configured a remote shell program, that program replaces the built-in client.
/// Open MPI 5 calls the component for such programs `ssh` too.
fn set_up(settings: &mca::Settings) -> Result<Option<Box<dyn RemoteShell>>, mca::Error> {
    let is_given = |param| settings.text(param).source != mca::Source::Default;
    if cfg!(feature = "plm-rsh") && rsh::COMPONENT.params.iter().copied().any(is_given) {
        return rsh::set_up(settings);
    }
    Ok(Some(Box::new(LazyCell::new(Client::new as fn() -> Client))))
}

/// How much of a channel's output may wait for its reader.
const BUFFER: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("ssh_config has {0}, which needs the system's ssh")]
    Unsupported(String),
    #[error("{} is unreadable, writable by others, or has a line that needs the system's ssh", .0.display())]
    Unreadable(PathBuf),
    #[error("the name does not resolve")]
    Resolve,
    #[error("cannot connect to port {port}: {source}")]
    Connect { port: u16, source: io::Error },
    #[error("the login may need more than a plain key, so it is left to the system's ssh")]
    LoginMayFail,
    #[error("its host key is in no known_hosts file")]
    UnknownKey,
    #[error("its host key differs from the one at {}:{line}", file.display())]
    ChangedKey { file: PathBuf, line: usize },
    #[error("its host key is revoked at {}:{line}", file.display())]
    RevokedKey { file: PathBuf, line: usize },
    #[error("permission denied: no key was accepted for {0}")]
    Denied(String),
    #[error("ssh: {0}")]
    Protocol(#[from] russh::Error),
    #[error("the connection was closed before the key exchange")]
    Dropped,
}

impl Error {
    fn kind(&self) -> Kind {
        match self {
            Self::Resolve => Kind::UnknownName,
            Self::Connect { source, .. } if source.kind() == io::ErrorKind::ConnectionRefused => {
                Kind::Refused
            }
            Self::Dropped => Kind::Dropped,
            Self::Connect { .. } | Self::ChangedKey { .. } | Self::RevokedKey { .. } => Kind::Other,
            Self::Unsupported(_)
            | Self::Unreadable(_)
            | Self::LoginMayFail
            | Self::UnknownKey
            | Self::Denied(_)
            | Self::Protocol(_) => Kind::NeedsSystemSsh,
        }
    }
}

/// What the connections to all hosts share, so that each file is read once.
struct Client {
    account: Account,
    config: Config,
    known_hosts: KnownHosts,
    keys: Keys,
    failed_logins: FailedLogins,
}

impl RemoteShell for LazyCell<Client> {
    fn redirects(&self, host: &Host) -> bool {
        let options = self.config.options(&host.name, &self.account.name, config::Options::new());
        options.is_ok_and(|options| {
            let is_set =
                |(keyword, default)| options.get(keyword).is_some_and(|it| it[0] != default);
            config::hostname(&options, &host.name) != host.name
                || [("port", "22"), ("proxyjump", "none"), ("proxycommand", "none")]
                    .into_iter()
                    .any(is_set)
        })
    }

    fn run<'a>(&'a self, request: Request<'a>) -> Pending<'a, Result<Channel, LinkError>> {
        Box::pin(async move {
            self.try_run(request).await.map_err(|error| LinkError::new(error.kind(), error))
        })
    }
}

impl Client {
    fn new() -> Self {
        let account = Account::current();
        Self {
            config: Config::read(&account.home),
            failed_logins: FailedLogins::read(&account.home),
            account,
            known_hosts: KnownHosts::default(),
            keys: Keys::default(),
        }
    }

    async fn try_run(&self, request: Request<'_>) -> Result<Channel, Error> {
        let target = Target::new(request.host, &self.config, &self.account)?;
        let host_keys = self.known_hosts.host_keys(&target);
        let has_fallback = || request.fallback.is_some_and(RemoteShell::is_installed);
        let may_fail = target.has_other_credentials
            || !host_keys.can_accept_a_key()
            || self.failed_logins.contains(&target)
            || !self.keys.has_only_plain_keys(&target).await;
        if may_fail && has_fallback() {
            return Err(Error::LoginMayFail);
        }
        let stream = connect(&target).await?;
        self.log_in_and_run(&target, host_keys, stream, request.command).await.inspect_err(
            |error| {
                if error.kind() == Kind::NeedsSystemSsh && has_fallback() {
                    self.failed_logins.add(&target);
                }
            },
        )
    }

    async fn log_in_and_run(
        &self,
        target: &Target,
        host_keys: HostKeys,
        stream: TcpStream,
        command: &[String],
    ) -> Result<Channel, Error> {
        let mut config = client::Config::default();
        config.preferred = target.algorithms.clone();
        // Prefer the key types that known_hosts lists, so that a host with several keys presents
        // one that we can check.
        config.preferred.key.to_mut().sort_by_key(|algorithm| !host_keys.knows(algorithm));
        let mut session = client::connect_stream(Arc::new(config), stream, host_keys)
            .await
            .map_err(|error| match error {
                Error::Protocol(russh::Error::Disconnect | russh::Error::IO(_)) => Error::Dropped,
                error => error,
            })?;
        self.keys.log_in(&mut session, target).await?;

        let channel: russh::Channel<Msg> = session.channel_open_session().await?;
        channel.exec(true, command.join(" ")).await?;
        let (incoming, outgoing) = channel.split();
        let (reader, output) = tokio::io::duplex(BUFFER);
        Ok(Channel {
            reader: Box::new(BufReader::new(reader)),
            writer: Box::new(Box::pin(outgoing.make_writer())),
            stderr_tail: Some(StderrTail(tokio::task::spawn_local(async {
                (receive(session, incoming, output).await, None)
            }))),
        })
    }
}

async fn connect(target: &Target) -> Result<TcpStream, Error> {
    let found =
        lookup_host((target.hostname.as_str(), target.port)).await.map_err(|_| Error::Resolve)?;
    let addresses: Vec<SocketAddr> =
        found.filter(|it| target.only_ipv6.is_none_or(|v6| v6 == it.is_ipv6())).collect();
    let connected = TcpStream::connect(addresses.as_slice()).await;
    let tuned = connected.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
    tuned.map_err(|source| Error::Connect { port: target.port, source })
}

/// Copies the channel's standard output to `output`, and returns the end of its standard error.
/// Keeps the session open until the channel closes.
async fn receive(
    _session: Handle<HostKeys>,
    mut incoming: ChannelReadHalf,
    mut output: DuplexStream,
) -> Vec<u8> {
    let mut errors = Vec::new();
    while let Some(message) = incoming.wait().await {
        match message {
            ChannelMsg::Data { data } if output.write_all(&data).await.is_err() => break,
            ChannelMsg::ExtendedData { data, .. } => StderrTail::append(&mut errors, &data),
            ChannelMsg::Failure => return b"sshd refused to run a command".into(),
            ChannelMsg::Eof | ChannelMsg::Close => break,
            _ => {}
        }
    }
    errors
}

impl client::Handler for HostKeys {
    type Error = Error;

    async fn check_server_key(
        &mut self,
        presented: &PublicKeyOrCertificate,
    ) -> Result<bool, Error> {
        match presented {
            PublicKeyOrCertificate::PublicKey { key, .. } => self.check(key).map(|()| true),
            PublicKeyOrCertificate::Certificate(_) => Err(Error::UnknownKey),
        }
    }
}
