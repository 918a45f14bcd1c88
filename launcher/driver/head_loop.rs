//! The event loop of a process that has a head: a plain launch, a farm or a DVM.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Instant;

use daemon::mailbox::{Inbox, Mailbox};
use log::debug;
use protocol::{Problem, RunUp, Up, variant_name};

use super::client::Client;
use super::dvm_server::{Call, Server};
use super::inner_launches::InnerLaunches;
use super::links::{Links, Notice};
use super::progress::Progress;
use crate::dvm::Frame;
use crate::head::{Action, ClientAction, ClientEvent, Event, Head, OWNER};

/// What the loop's tasks and threads send to it.
pub enum Work {
    Head(Event),
    Link(Notice),
    Dvm(Call),
}

pub struct HeadLoop {
    pub head: Head,
    pub links: Links,
    /// The client of the run that starts the daemons.
    pub owner: Client,
    pub dvm: Option<Server>,
    pub inner_launches: InnerLaunches,
    pub progress: Progress,
    pub work: Mailbox<Work>,
}

impl HeadLoop {
    /// Returns the exit status.
    pub async fn run(mut self, mut inbox: Inbox<Work>) -> u8 {
        loop {
            let deadline =
                self.head.poll_timeout().into_iter().chain(self.links.poll_timeout()).min();
            let event = match (inbox.next(deadline).await, &mut self.dvm) {
                (Some(Work::Head(event)), _) => Some(event),
                (Some(Work::Link(notice)), _) => self.links.handle(notice),
                (Some(Work::Dvm(call)), Some(server)) => server.handle(call, &self.head),
                _ => Some(Event::Timeout),
            };
            event.into_iter().for_each(|event| self.handle(event));
            self.links.check_deadlines();
            // An action can lead to more events, as when the head gives up a relay.
            loop {
                while let Some(event) = self.links.poll_event() {
                    self.handle(event);
                }
                let Some(action) = self.head.poll_action() else { break };
                if let Break(status) = self.act(action) {
                    return status;
                }
            }
            self.links.flush();
        }
    }

    fn handle(&mut self, event: Event) {
        let event = match event {
            Event::Node(daemon, Up::Run(_, RunUp::FromInnerLaunch(number, frame))) => {
                self.inner_launches.receive((daemon, number), frame, &mut self.links)
            }
            event => Some(event),
        };
        if let Some(event) = event.inspect(log_event) {
            self.head.handle(event, Instant::now());
        }
    }

    fn act(&mut self, action: Action) -> ControlFlow<u8> {
        log_action(&action);
        match (action, &self.dvm) {
            (Action::Connect(hosts), _) => self.links.connect(hosts),
            (Action::Disconnect(daemon), _) => self.links.disconnect(daemon),
            (Action::Send(daemon, message), _) => self.links.send(daemon, message),
            (Action::Multicast(ids, message), _) => self.links.share(Some(&ids), message),
            (Action::Broadcast(message), _) => self.links.share(None, message),
            (Action::Progress(waiting), _) => self.progress.show(waiting),
            (Action::Client(OWNER, action), _) => return self.owner.act(action),
            (Action::Client(run, action), Some(server)) => server.send(run, action),
            (Action::OpenDvm, Some(server)) => {
                let work = self.work.clone();
                if let Err(error) = server.open(move |call| work.push(Work::Dvm(call))) {
                    let failure = ClientEvent::Failed(Problem::NoDvm(error.to_string()));
                    self.work.push(Work::Head(Event::Client(OWNER, failure)));
                }
            }
            (Action::Client(run, action), None) => {
                self.inner_launches.send(run, &Frame::Message(action), &mut self.links)
            }
            (Action::Grant(run, grant), _) => {
                self.inner_launches.send(run, &grant, &mut self.links)
            }
            (Action::OpenDvm, None) => unreachable!("only a DVM is opened"),
        }
        Continue(())
    }
}

/// The log names only the kind of each event and action, since their fields can hold secrets.
fn log_event(event: &Event) {
    match event {
        Event::Node(daemon, message) => debug!("head: from daemon {daemon}: {}", message.summary()),
        Event::Client(run, ClientEvent::Signal(signal)) => debug!("head: run {run} got {signal}"),
        Event::Client(run, event) => debug!("head: from client {run}: {}", variant_name(event)),
        Event::Submit { run, .. } => debug!("head: client {run} has submitted a job"),
        Event::ClientGone(run) => debug!("head: client {run} has gone"),
        event => debug!("head: {}", variant_name(event)),
    }
}

fn log_action(action: &Action) {
    match action {
        Action::Send(daemon, message) => debug!("head: to daemon {daemon}: {}", message.summary()),
        Action::Multicast(ids, message) => debug!("head: to daemons {ids}: {}", message.summary()),
        Action::Broadcast(message) => debug!("head: to all daemons: {}", message.summary()),
        Action::Client(run, ClientAction::Exit(status)) => {
            debug!("head: run {run} ends with {status}")
        }
        Action::Client(run, action) => debug!("head: to client {run}: {}", variant_name(action)),
        Action::Connect(hosts) => hosts
            .iter()
            .for_each(|(daemon, host)| debug!("head: daemon {daemon} is for {}", host.name)),
        Action::Disconnect(daemon) => debug!("head: disconnecting daemon {daemon}"),
        Action::Grant(run, _) => debug!("head: answering client {run}, which has asked for slots"),
        Action::Progress(_) | Action::OpenDvm => {}
    }
}
