//! The head's driver: it turns what happens into events, and actions into system calls.

mod console;
mod labels;
mod links;
mod progress;
mod stdio;

use std::io;
use std::os::fd::AsFd;
use std::time::Instant;

use daemon::mailbox::{Inbox, Mailbox};
use pfexec::{Signal, Signals, Worker};

use self::console::Console;
use self::links::Links;
use self::progress::Progress;
use self::stdio::Reader;
use crate::head::{Action, Event, Head};
use crate::message::Message;
use crate::spec::{Readers, Run};
use crate::worker;

type Events = Mailbox<Event>;

pub fn launch(run: Run) -> ! {
    run.notes.iter().for_each(|note| Message::warning(note).print());
    worker::run(run.job.stdin != Readers::None, async |worker, signals| {
        let stdin = worker
            .terminal_input
            .as_ref()
            .map_or_else(|| io::stdin().as_fd().try_clone_to_owned(), |it| it.try_clone())?;
        let (events, inbox) = Mailbox::new();
        let driver = Driver {
            reader: Reader::new(stdin.try_clone()?, events.clone()),
            links: Links::new(worker, stdin, run.launcher, events.clone()),
            console: Console::new(run.tag_output, events.clone()),
            progress: Progress::default(),
        };
        let head = Head::new(run_name(worker), run.hosts, run.job, run.patience);
        Ok(tokio::select! {
            status = driver.run(head, inbox) => status,
            () = pass_signals(signals, events) => Signal::KILL.status(),
        })
    })
}

/// The session's name has a random part, so it tells apart even the runs of cloned containers.
fn run_name(worker: &Worker) -> String {
    worker.session.path().file_name().unwrap_or_default().display().to_string().replace('.', "-")
}

/// Ends when the guard has been killed.
async fn pass_signals(mut signals: Signals, events: Events) {
    while let Ok(signal) = signals.next().await {
        events.push(Event::Signal(signal));
    }
}

struct Driver {
    links: Links,
    console: Console,
    reader: Reader,
    progress: Progress,
}

impl Driver {
    async fn run(mut self, mut head: Head, mut inbox: Inbox<Event>) -> u8 {
        loop {
            let event = inbox.next(head.poll_timeout()).await;
            head.handle(event.unwrap_or(Event::Timeout), Instant::now());
            while let Some(action) = head.poll_action() {
                match action {
                    Action::Connect(daemon, host) => self.links.connect(daemon, host),
                    Action::Disconnect(daemon) => self.links.disconnect(daemon),
                    Action::Send(daemon, message) => self.links.send(daemon, message),
                    Action::Broadcast(message) => self.links.broadcast(&message),
                    Action::Progress(waiting) => self.progress.show(waiting),
                    Action::Print(printout) => self.console.print(printout),
                    Action::ReadInput => self.reader.request(),
                    Action::Exit(status) => return status,
                }
            }
        }
    }
}
