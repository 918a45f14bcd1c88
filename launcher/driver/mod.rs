//! The head's driver: it turns what happens into events, and actions into system calls.

mod alarm;
mod control;
mod links;
mod progress;
mod shape;
mod start;
mod step_signals;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Instant;

use daemon::mailbox::{Inbox, Mailbox};
use nix::libc::{LOG_ERR, LOG_WARNING};
use pfexec::Signal;
use prm::hosts::{self, Host, Slots};
use protocol::{DaemonId, Problem};
use tokio::sync::oneshot;

use self::links::{Links, Notice};
use self::progress::Progress;
pub use self::start::launch;
use crate::console::Console;
use crate::console::stdio::LazyThread;
use crate::control::socket::Address;
use crate::control::{Overview, Request};
use crate::dvm;
use crate::head::{Action, Asker, Event, Head, Printout};
use crate::message::{Advice, Message};
use crate::plog::Log;
use crate::report::Report;

type Events = Mailbox<Work>;

enum Work {
    Head(Event),
    Link(Notice),
    Control(Request, oneshot::Sender<Overview>),
    Set(u64, dvm::Call),
}

struct Driver {
    links: Links,
    console: Console,
    advice: Advice,
    reader: LazyThread<()>,
    clock: Option<prm::Clock>,
    children: pfexec::Children,
    events: Events,
    progress: Progress,
    log: Log,
    report: Option<Report>,
    /// The requests of `prun-ctl` that the head has not answered, and how many there have been.
    controllers: (HashMap<u64, oneshot::Sender<Overview>>, u64),
    /// For a run that is to become a persistent set, with where it will listen. Then that set.
    charter: Option<(dvm::Charter, Address)>,
    set: Option<dvm::Server>,
}

impl Driver {
    async fn run(mut self, mut head: Head, mut inbox: Inbox<Work>) -> u8 {
        loop {
            let of_set = self.set.as_mut().and_then(|set| set.advance(Instant::now()));
            let work = inbox.next(head.poll_timeout().into_iter().chain(of_set).min()).await;
            for event in self.events_of(work) {
                head.handle(event, Instant::now());
            }
            while let Some(action) = head.poll_action() {
                if let Break(status) = self.act(action) {
                    self.log.finish();
                    return status;
                }
            }
        }
    }

    fn events_of(&mut self, work: Option<Work>) -> Vec<Event> {
        let mut events = match work {
            None => vec![Event::Timeout],
            Some(Work::Head(event)) => vec![event],
            Some(Work::Link(notice)) => self.links.handle(notice),
            Some(Work::Control(request, sender)) => {
                let (open, count) = &mut self.controllers;
                *count += 1;
                open.insert(*count, sender);
                vec![Event::Control(*count, request)]
            }
            Some(Work::Set(id, call)) => {
                self.set
                    .as_mut()
                    .and_then(|set| set.handle(id, call))
                    .into_iter()
                    .for_each(|(daemon, message)| self.links.send(daemon, message));
                Vec::new()
            }
        };
        if let Some(set) = &mut self.set {
            for event in &mut events {
                if let Event::Closed(daemon, _) = event {
                    set.lose(*daemon)
                }
            }
            events.extend(set.has_stopped(Instant::now()).then_some(Event::Signal(Signal::TERM)));
        }
        events
    }

    fn act(&mut self, action: Action) -> ControlFlow<u8> {
        match action {
            Action::Connect(hosts) => self.links.connect(hosts),
            Action::Disconnect(daemon) => self.links.disconnect(daemon),
            Action::Send(daemon, message) => self.links.send(daemon, message),
            Action::Broadcast(message) => self.links.broadcast(message),
            Action::Progress(waiting) => self.progress.show(waiting),
            Action::Print(printout) => {
                match &printout {
                    Printout::Failure(failure) => {
                        self.log.alert(&Message::failure(failure, self.advice), LOG_ERR)
                    }
                    Printout::Warning(warning, hosts) => {
                        self.log.alert(&Message::about_hosts(warning, hosts), LOG_WARNING)
                    }
                    _ => {}
                }
                self.console.print(printout);
            }
            Action::Log(record) => self.log.write(record),
            Action::Open(plan) => self.check_files(|console| console.open(&plan)),
            Action::EmptyFiles => self.check_files(Console::empty_files),
            Action::ReadInput => {
                if let Err(error) = self.reader.send(()) {
                    self.tell(Event::Hopeless(Problem::Input(error.to_string())));
                }
            }
            Action::ReadClock => self.read_clock(),
            Action::ReadHosts(asker, spawn) => self.read_hosts(asker, spawn),
            Action::Answer(client, overview) => {
                _ = self.controllers.0.remove(&client).map(|sender| sender.send(overview))
            }
            Action::Report(account) => self.tell(match &self.report {
                Some(Report::Stdout) => Event::PrintReport(account),
                Some(report) => Event::Reported(report.write(&account, self.advice)),
                None => Event::Reported(Ok(())),
            }),
            Action::Host(members) => self.host(members),
            Action::Exit(status) => return Break(status),
        }
        Continue(())
    }

    fn tell(&self, event: Event) {
        self.events.push(Work::Head(event));
    }

    fn check_files(&mut self, work: impl FnOnce(&mut Console) -> io::Result<()>) {
        if let Err(error) = work(&mut self.console) {
            self.tell(Event::Hopeless(Problem::OutputFile(error.to_string())));
        }
    }

    fn host(&mut self, members: Vec<(DaemonId, dvm::Member)>) {
        let Some((mut charter, address)) = self.charter.take() else { return };
        if charter.name.is_empty() {
            charter.name = address.pid.to_string();
        }
        let events = self.events.clone();
        match dvm::listen(&charter.name, &address, move |id, call| events.push(Work::Set(id, call)))
        {
            Ok(()) => self.set = Some(dvm::Server::new(charter, members)),
            Err(error) => self.tell(Event::Hopeless(Problem::NoDvm(error.to_string()))),
        }
    }

    /// On another thread, since a file that blocks must hold up no signal and no output.
    fn read_hosts(&self, asker: Asker, spawn: pmix::Spawn) {
        let events = self.events.clone();
        tokio::task::spawn_blocking(move || {
            let hosts = spawn.programs.iter().map(named_hosts).collect();
            events.push(Work::Head(Event::Spawn(asker, spawn, hosts)));
        });
    }

    fn read_clock(&self) {
        let (clock, children, events) = (self.clock, self.children.clone(), self.events.clone());
        tokio::task::spawn_local(async move {
            let remaining =
                if let Some(clock) = clock { clock.remaining(&children).await.ok() } else { None };
            events.push(Work::Head(Event::Clock(remaining)));
        });
    }
}

/// As on the command line, a list chooses among a file's hosts.
fn named_hosts(program: &pmix::Program) -> Result<Vec<Host>, hosts::Error> {
    let file = |path: &OsString| hosts::read_hostfile(path.as_ref(), Slots::PerCore);
    let list = || hosts::parse_list(&program.hosts.join(","), Slots::PerCore);
    Ok(match (&program.hostfile, &program.hosts[..]) {
        (None, []) => Vec::new(),
        (None, _) => list()?.hosts,
        (Some(path), []) => file(path)?.allocation.hosts,
        (Some(path), _) => file(path)?.allocation.narrow(list()?, false)?.hosts,
    })
}
