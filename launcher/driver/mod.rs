//! The head's driver: it turns what happens into events, and actions into system calls.

mod alarm;
mod links;
mod progress;
mod shape;

use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use daemon::mailbox::{Inbox, Mailbox};
use daemon::protocol::Problem;
use pfexec::{Signal, Signals, Worker};

use self::links::{Links, Notice};
use self::progress::Progress;
use crate::console::Console;
use crate::console::stdio::{self, LazyThread};
use crate::head::{Action, Event, Head};
use crate::message::{Advice, Message};
use crate::spec::{Readers, Run};
use crate::worker;

type Events = Mailbox<Work>;

enum Work {
    Head(Event),
    Link(Notice),
}

pub fn launch(run: Run) -> ! {
    run.notes.iter().for_each(|note| Message::from(note).print());
    worker::run(
        &run.reach.places.clone(),
        run.job.stdin != Readers::None,
        async |worker, signals| {
            let (events, inbox) = Mailbox::new();
            tokio::select! {
                status = drive(run, worker, events.clone(), inbox) => status,
                () = pass_signals(signals, events) => Ok(Signal::KILL.status()),
            }
        },
    )
}

async fn drive(run: Run, worker: &Worker, events: Events, inbox: Inbox<Work>) -> io::Result<u8> {
    if let Some(alarm) = run.alarm {
        let due = alarm::due(&alarm, &worker.children).await;
        let due = due.map_err(|error| io::Error::other(format!("--signal: {error}")))?;
        let (children, events) = (worker.children.clone(), events.clone());
        tokio::task::spawn_local(async move {
            alarm::wait(&alarm, due, &children).await;
            events.push(Work::Head(Event::Alarm(alarm.signal)));
        });
    }
    let stdin = match &worker.terminal_input {
        Some(relayed) => relayed.try_clone()?,
        None => io::stdin().as_fd().try_clone_to_owned()?,
    };
    // Listing them can take a fifth of a local launch's time, and only tells hosts apart.
    let is_alone = run.hosts.iter().all(|listed| listed.origin == prm::Origin::ThisMachine);
    let interfaces = if is_alone { Vec::new() } else { pnet::pif::interfaces() };
    let head = Head::new(run_name(worker), run.hosts, run.job, run.policy);
    let (pieces, receipts) = (events.clone(), events.clone());
    let driver = Driver {
        reader: stdio::reader(stdin.try_clone()?, move |piece| {
            pieces.push(Work::Head(Event::Input(piece)))
        }),
        console: Console::new(
            run.style,
            Advice::new(&run.reach.launcher.way),
            move |stream, result| receipts.push(Work::Head(Event::Printed(stream, result))),
        ),
        events: events.clone(),
        clock: run.clock,
        children: worker.children.clone(),
        links: Links::new(worker, stdin, interfaces, run.reach, events),
        progress: Progress::default(),
    };
    Ok(driver.run(head, inbox).await)
}

/// The session's name has a random part, so it tells apart even the runs of cloned containers.
fn run_name(worker: &Worker) -> String {
    worker.session.path().file_name().unwrap_or_default().display().to_string().replace('.', "-")
}

/// Ends when the guard has been killed.
async fn pass_signals(mut signals: Signals, events: Events) {
    while let Ok(signal) = signals.next().await {
        events.push(Work::Head(Event::Signal(signal)));
    }
}

struct Driver {
    links: Links,
    console: Console,
    reader: LazyThread<()>,
    clock: Option<prm::Clock>,
    children: pfexec::Children,
    events: Events,
    progress: Progress,
}

impl Driver {
    async fn run(mut self, mut head: Head, mut inbox: Inbox<Work>) -> u8 {
        loop {
            let events = match inbox.next(head.poll_timeout()).await {
                Some(Work::Link(notice)) => self.links.handle(notice),
                Some(Work::Head(event)) => vec![event],
                None => vec![Event::Timeout],
            };
            events.into_iter().for_each(|event| head.handle(event, Instant::now()));
            while let Some(action) = head.poll_action() {
                match action {
                    Action::Connect(hosts) => self.links.connect(hosts),
                    Action::Disconnect(daemon) => self.links.disconnect(daemon),
                    Action::Send(daemon, message) => self.links.send(daemon, message),
                    Action::Broadcast(message) => self.links.broadcast(message),
                    Action::Progress(waiting) => self.progress.show(waiting),
                    Action::Print(printout) => self.console.print(printout),
                    Action::Open(plan) => {
                        if let Err(error) = self.console.open(&plan) {
                            self.events.push(Work::Head(Event::Hopeless(Problem::OutputFile(
                                error.to_string(),
                            ))));
                        }
                    }
                    Action::ReadInput => {
                        if self.reader.send(()).is_err() {
                            self.events.push(Work::Head(Event::Input(None)));
                        }
                    }
                    Action::ReadClock => self.read_clock(),
                    Action::Exit(status) => return status,
                }
            }
        }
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
