//! The two roles of a copy of the command: it becomes node 0, or it serves node 0 as a daemon.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use daemon::driver::OwnCommand;
use daemon::tree::callback::{self, CallbackAddress};
use daemon::tree::{Relay, Service, Ticket, Uplink};
use pfexec::{Places, Signal, Signals, Worker};
use pnet::LinkPolicy;
use prm::plm::shell::Channel;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use super::chirp::{Contact, ContactFile};
use super::error::Error;
use super::handshake::{Invitation, Reply, receive};
use super::listener::Port;
use super::{Meeting, Point, secret};
use crate::request::RunRequest;
use crate::ui::message::Message;

/// If the link has ended early, ranks may still run. The node waits only this long for the status.
const STATUS_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Node<'a> {
    pub meeting: Meeting,
    /// This node's own command.
    pub request: &'a RunRequest,
    pub policy: &'a LinkPolicy,
    pub places: &'a Places,
    pub link_timeout: Duration,
    pub is_quiet: bool,
    pub worker: &'a Worker,
}

pub enum Role {
    /// This is node 0, which must run the head.
    Head(Box<Port>),
    /// This node has done its part, and exits with this status.
    Done(u8),
}

impl Node<'_> {
    /// Serves as a daemon. Returns the job's status, or that of a signal that asked this node to end.
    pub(super) async fn serve(
        &self,
        mut channel: Channel,
        address: SocketAddr,
        Invitation { name, key, relays, apps }: Invitation,
        signals: &mut Signals,
    ) -> Result<u8, Error> {
        let (policy, places) = (self.policy.clone(), self.places.clone());
        let callback = CallbackAddress::at(address, key);
        let ticket = Ticket { callback, relays, policy, places, container: None };
        let job = &self.request.job;
        let own =
            OwnCommand { apps: job.apps.clone(), common: job.common.clone(), head_apps: apps };
        let (service, uplink) = (Rc::new(Service::default()), Uplink::Call(name, ticket.into()));
        let mut ended = pin!(async {
            match receive(&mut channel).await {
                Ok(Reply::Ended(status)) => Some(self.report(status)),
                _ => None,
            }
        });
        let mut is_connected = true;
        let served = {
            let serving = Relay::serve_with(self.worker, signals, uplink, Some(own), &service);
            let mut serving = pin!(serving);
            loop {
                tokio::select! {
                    served = &mut serving => break served,
                    status = &mut ended, if is_connected => match status {
                        Some(status) => return Ok(status),
                        None => is_connected = false,
                    }
                }
            }
        };
        if let Some(signal) = service.signal.get() {
            return Ok(signal.status());
        }
        let status = tokio::select! {
            status = ended, if is_connected => status,
            signal = signal_to_end(signals) => Some(signal.status()),
            () = sleep(STATUS_TIMEOUT), if !is_connected || !service.is_done.get() => None,
        };
        status.ok_or_else(|| Error::Lost(self.meeting.point.to_string(), served.err()))
    }

    /// Tells the user where to look after a failure. Returns `status`.
    pub(super) fn report(&self, status: u8) -> u8 {
        if status != 0 && !self.is_quiet {
            let note = format!("the job has ended with status {status}; its output is on node 0");
            pfexec::print_unless_blocked(&Message::note(note).to_string());
        }
        status
    }

    /// Becomes node 0.
    pub(super) async fn open_port(&self) -> Result<Box<Port>, Error> {
        let Meeting { point, secret, job, max_nodes, .. } = &self.meeting;
        let (socket, secret, contact_file) = match point {
            Point::Address { port, .. } => {
                let socket =
                    callback::listen(*port).map_err(|it| Error::CannotListen(*port, it))?;
                (socket, secret.text.clone().expect("only a spool has no secret"), None)
            }
            Point::Spool(directory) => {
                let file = self.contact_file(directory);
                let (socket, secret) = self.publish(&file).await.map_err(Error::CannotPublish)?;
                (socket, secret, Some(file))
            }
        };
        Ok(Box::new(Port {
            socket,
            secret,
            job: job.clone(),
            nodes: *max_nodes,
            apps: self.request.job.apps.clone(),
            link_timeout: self.link_timeout,
            contact_file,
        }))
    }

    /// Listens on a free port, and writes its address to `file`. Returns the socket and the secret.
    async fn publish(&self, file: &ContactFile) -> io::Result<(TcpListener, String)> {
        let (socket, given) = (callback::listen_as(self.policy)?, &self.meeting.secret.text);
        let secret = given.clone().map_or_else(secret::random_text, Ok)?;
        let addresses =
            self.policy.addresses(&pnet::pif::interfaces()).map_err(io::Error::other)?;
        let port = socket.local_addr()?.port();
        let contact = Contact {
            addresses: addresses.into_iter().map(|it| SocketAddr::new(it, port)).collect(),
            secret: given.is_none().then(|| secret.clone()),
        };
        timeout(self.request.policy.launch_timeout, file.write(&contact)).await??;
        Ok((socket, secret))
    }

    pub(super) fn contact_file(&self, directory: &str) -> ContactFile {
        ContactFile::new(directory, &self.meeting.job, &self.worker.children)
    }
}

/// The loss of the guard counts as SIGKILL.
pub(super) async fn signal_to_end(signals: &mut Signals) -> Signal {
    loop {
        match signals.next().await {
            Ok(signal) if !signal.asks_to_end() => {}
            other => return other.unwrap_or(Signal::KILL),
        }
    }
}
