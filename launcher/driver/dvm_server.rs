//! A DVM's end of the connections from `prun --dvm` and `prun-ctl`.
//!
//! The queue to each client is bounded by the credit that its nodes have for output.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::time::Instant;

use daemon::driver::{Launcher, Launchers};
use protocol::{RunId, link};
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::descriptor;
use crate::BUILD;
use crate::dvm::{Description, Error, Frame, READY, Request, Submission};
use crate::head::{ClientAction, ClientEvent, Event, Head};
use crate::socket::{self, Address};

type ToClient = UnboundedSender<Frame<ClientAction>>;

/// What the task of a connection tells the [`Server`].
pub enum Call {
    Describe(oneshot::Sender<Description>),
    Stop,
    Submit { run: RunId, submission: Box<Submission>, stdin: OwnedFd, client: ToClient },
    Event(RunId, ClientEvent),
    Closed(RunId),
}

pub struct Server {
    name: String,
    allocation: Option<String>,
    address: Address,
    launchers: Launchers,
    clients: HashMap<RunId, ToClient>,
}

impl Server {
    /// A DVM with an empty `name` is named after its process id.
    pub fn new(
        name: String,
        allocation: Option<String>,
        address: Address,
        launchers: Launchers,
    ) -> Self {
        let name = if name.is_empty() { address.pid.to_string() } else { name };
        Self { name, allocation, address, launchers, clients: HashMap::new() }
    }

    /// Takes the DVM's name, starts to listen, and tells `prun-ctl dvm start` so.
    pub fn open(&self, tell: impl Fn(Call) + Clone + 'static) -> io::Result<()> {
        let taken = |_| io::Error::other(Error::Taken(self.name.clone()));
        let (claim, listener) =
            (socket::claim_name(&self.name).map_err(taken)?, self.address.listen()?);
        spawn_local(async move {
            let _claim = claim;
            for run in (1..=u32::MAX).map(RunId) {
                let (stream, tell) = (socket::accept(&listener).await, tell.clone());
                spawn_local(async move {
                    if let Err(error) = serve(stream, run, &tell).await {
                        log::debug!("the connection to client {run} has failed: {error}");
                    }
                    tell(Call::Closed(run));
                });
            }
        });
        writeln!(io::stdout(), "{READY}{}", self.name)
    }

    /// Returns the event for the head, if there is one.
    pub fn handle(&mut self, call: Call, head: &Head) -> Option<Event> {
        match call {
            Call::Describe(sender) => {
                let (name, allocation) = (self.name.clone(), self.allocation.clone());
                _ = sender.send(Description { name, allocation, state: head.dvm_state() });
                None
            }
            Call::Stop => Some(Event::StopDvm),
            Call::Submit { run, submission, stdin, client } => {
                let Submission { name, request, age, pid, environment } = *submission;
                self.launchers.add(run, Launcher { stdin, environment, pid });
                self.clients.insert(run, client);
                Some(Event::Submit {
                    run,
                    name,
                    request: request.into(),
                    began: Instant::now() - age,
                })
            }
            Call::Event(run, event) => Some(Event::Client(run, event)),
            Call::Closed(run) => self.clients.remove(&run).map(|_| Event::ClientGone(run)),
        }
    }

    pub fn send(&self, run: RunId, action: ClientAction) {
        if let Some(client) = self.clients.get(&run) {
            _ = client.send(Frame::Message(action));
        }
    }
}

/// Serves one connection until it closes. If it submits a job, that becomes `run`.
async fn serve(mut stream: UnixStream, run: RunId, tell: impl Fn(Call)) -> io::Result<()> {
    let (sender, description) = oneshot::channel();
    tell(Call::Describe(sender));
    link::send_one(&mut stream, &BUILD).await?;
    link::send_one(&mut stream, &description.await.map_err(io::Error::other)?).await?;
    let submission = match link::receive_one(&mut stream).await? {
        Some(Request::Submit(submission)) => submission,
        Some(Request::Stop) => {
            tell(Call::Stop);
            return Ok(());
        }
        None => return Ok(()),
    };
    let (stdin, (client, frames)) =
        (descriptor::receive(&stream).await?, mpsc::unbounded_channel());
    tell(Call::Submit { run, submission, stdin, client: client.clone() });
    let (reader, writer) = stream.into_split();
    let deliver = |frame| match frame {
        Frame::Message(event) => tell(Call::Event(run, event)),
        Frame::Heartbeat => _ = client.send(Frame::Heartbeat),
    };
    tokio::select! {
        received = link::receive(BufReader::new(reader), deliver) => received,
        sent = link::send(writer, frames) => sent,
    }
}
