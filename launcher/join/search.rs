//! Finding node 0. Look-ups and connections are tried again until the launch time-out.

use std::io;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use daemon::tree::callback;
use daemon::tree::noise::Key;
use pfexec::Signals;
use prm::plm::shell::Channel;
use protocol::link;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::chirp::Contact;
use super::error::{Error, Obstacle};
use super::handshake::{self, Failure, Hello, Invitation, Reply, receive};
use super::listener::Port;
use super::node::{Node, Role, signal_to_end};
use super::{Index, Meeting, Point, secret};
use crate::status;
use crate::ui::message::Message;

/// The pause between two tries doubles, from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(500);
/// An address that a name had before, such as that of a deleted pod, gives no answer at all.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// It is usual that node 0 starts a little later. That needs no warning until it has lasted this long.
const WARNING_DELAY: Duration = Duration::from_secs(10);

/// How the search for node 0 has ended.
enum Found {
    Role(Role),
    /// The connection, the address that it goes to, and the invitation that came on it.
    Invitation(Channel, SocketAddr, Invitation),
}

/// How a try has ended, if nothing was in its way.
enum Attempt {
    Head(Box<Port>),
    /// Node 0 has given a place, on this connection to this address.
    Placed(Channel, SocketAddr),
}

/// The secret and the salt from which a key was last derived, and that key.
type KeyCache = Option<((String, Key), Key)>;

impl Node<'_> {
    /// Returns at once on node 0. On the other nodes it returns when the job has ended.
    pub async fn join(self, signals: &mut Signals) -> Role {
        let found = tokio::select! {
            found = self.find() => found,
            signal = signal_to_end(signals) => return Role::Done(signal.status()),
        };
        let role = match found {
            Ok(Found::Role(role)) => Ok(role),
            Ok(Found::Invitation(channel, address, invitation)) => {
                self.serve(channel, address, invitation, signals).await.map(Role::Done)
            }
            Err(error) => Err(error),
        };
        role.unwrap_or_else(|error| {
            pfexec::print_unless_blocked(&error.message().to_string());
            Role::Done(error.status())
        })
    }

    /// Tries until this node is node 0, or node 0 has invited it.
    async fn find(&self) -> Result<Found, Error> {
        if self.meeting.index == Index::Fixed(0) {
            return Ok(Found::Role(Role::Head(self.open_port().await?)));
        }
        let policy = &self.request.policy;
        let (limit, status) = match policy.timeout {
            Some(limit) if limit < policy.launch_timeout => (limit, status::TIMED_OUT),
            _ => (policy.launch_timeout, status::SYSTEM),
        };
        let (began, point) = (Instant::now(), self.meeting.point.to_string());
        let (mut pause, mut has_warned, mut keys) = (FIRST_PAUSE, self.is_quiet, None);
        let mut last_try = Obstacle::Network(io::ErrorKind::TimedOut.into());
        while began.elapsed() < limit {
            let Ok(attempt) = timeout_at(began + limit, self.attempt(&mut keys)).await else {
                break;
            };
            last_try = match attempt? {
                Ok(Attempt::Head(port)) => return Ok(Found::Role(Role::Head(port))),
                Ok(Attempt::Placed(channel, address)) => match self.wait(channel, address).await {
                    Ok(found) => return Ok(found),
                    Err(error) => error.into(),
                },
                Err(obstacle) => obstacle,
            };
            let is_usual =
                matches!(last_try, Obstacle::Network(_)) && began.elapsed() < WARNING_DELAY;
            if !is_usual && !std::mem::replace(&mut has_warned, true) {
                let seconds = limit.as_secs_f64();
                let title = format!("cannot join {point} yet, and will try for up to {seconds} s");
                let message = Message::warning(title).detail("reason", &last_try);
                pfexec::print_unless_blocked(&message.hint(last_try.hint()).to_string());
            }
            sleep(pause).await;
            pause = MAX_PAUSE.min(pause * 2);
        }
        Err(Error::TimedOut { point, waited: limit, last_try, status })
    }

    /// One try, with a new look-up. An `Error` is final, and an `Obstacle` is not.
    async fn attempt(&self, keys: &mut KeyCache) -> Result<Result<Attempt, Obstacle>, Error> {
        let Meeting { index, point, secret, .. } = &self.meeting;
        let contact = self.look_up().await;
        // If the port is taken, another copy on this host may be node 0.
        if let (Index::Any(_), Point::Address { host, .. }) = (index, point)
            && (*host == daemon::host_name() || contact.as_ref().is_ok_and(is_this_host))
        {
            match self.open_port().await {
                Err(Error::CannotListen(_, error)) if error.kind() == io::ErrorKind::AddrInUse => {}
                opened => return opened.map(|port| Ok(Attempt::Head(port))),
            }
        }
        let Contact { addresses, secret: published } = match contact {
            Ok(contact) => contact,
            Err(error) => return Ok(Err(error.into())),
        };
        let text = secret.text.clone().or(published).unwrap_or_default();
        let mut obstacle = Obstacle::Network(io::Error::other("it has no address"));
        for address in addresses {
            obstacle = match self.ask(address, &text, keys).await {
                Ok((channel, Reply::Placed)) => return Ok(Ok(Attempt::Placed(channel, address))),
                Ok((_, Reply::Refused(refusal))) => return Ok(Err(Obstacle::Refused(refusal))),
                Ok(_) => io::Error::from(io::ErrorKind::InvalidData).into(),
                Err(Failure::Other(error)) => error.into(),
                Err(Failure::OtherBuild) => return Err(Error::OtherBuild(point.to_string())),
                Err(Failure::WrongSecret) => {
                    let (point, origin) = (point.to_string(), secret.origin.clone());
                    return Err(Error::WrongSecret { point, origin });
                }
            };
        }
        Ok(Err(obstacle))
    }

    async fn look_up(&self) -> io::Result<Contact> {
        match self.meeting.point.clone() {
            Point::Spool(directory) => self.contact_file(&directory).read().await,
            Point::Address { host, port } => {
                let found = pfexec::run_blocking(move || (host, port).to_socket_addrs()).await?;
                Ok(Contact { addresses: found.collect(), secret: None })
            }
        }
    }

    /// Asks for a place, and returns the first reply.
    async fn ask(
        &self,
        address: SocketAddr,
        secret: &str,
        keys: &mut KeyCache,
    ) -> Result<(Channel, Reply), Failure> {
        let timed_out = |_| io::Error::from(io::ErrorKind::TimedOut);
        let stream =
            timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await.map_err(timed_out)??;
        handshake::limit_silence(&stream, self.link_timeout)?;
        let key = async |salt| {
            let inputs = (secret.to_owned(), salt);
            match keys.as_ref().filter(|(known, _)| *known == inputs) {
                Some(&(_, key)) => key,
                None => keys.insert((inputs, secret::derive_key(secret.into(), salt).await)).1,
            }
        };
        let exchange = async {
            let mut channel = handshake::call(stream, key).await?;
            let (job, index) = (self.meeting.job.clone(), self.meeting.index);
            link::send_one(&mut channel.writer, &Hello { job, index, host: daemon::host_name() })
                .await?;
            let reply = receive(&mut channel).await?;
            Ok((channel, reply))
        };
        timeout(callback::HANDSHAKE_TIMEOUT, exchange).await.map_err(timed_out)?
    }

    /// A node that comes while the job runs waits here until the next restart, or the job's end.
    async fn wait(&self, mut channel: Channel, address: SocketAddr) -> io::Result<Found> {
        match receive(&mut channel).await? {
            Reply::Start(invitation) => Ok(Found::Invitation(channel, address, invitation)),
            Reply::Ended(status) => Ok(Found::Role(Role::Done(self.report(status)))),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }
}

fn is_this_host(contact: &Contact) -> bool {
    let own = pnet::pif::interfaces();
    let is_own = |ip: IpAddr| ip.is_loopback() || own.iter().any(|it| it.address == ip);
    contact.addresses.iter().any(|address| is_own(address.ip()))
}
