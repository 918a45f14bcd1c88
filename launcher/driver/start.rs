//! Setting a run up: from its spec to a head with its driver.

use std::os::fd::AsFd;
use std::{io, process};

use daemon::mailbox::{Inbox, Mailbox};
use pfexec::{Signal, Signals, Worker};
use protocol::Problem;
use tokio::task::spawn_local;

use super::links::Links;
use super::progress::Progress;
use super::{Driver, Events, Work, alarm, control, step_signals};
use crate::console::{Console, announce, stdio};
use crate::control::socket::{Address, Kind};
use crate::head::{Account, Event, Failure, Head};
use crate::message::{Advice, Message};
use crate::report::Report;
use crate::spec::{Readers, Run};
use crate::{dvm, status, worker};

pub fn launch(mut run: Run) -> ! {
    run.notes.iter().for_each(|note| Message::from(note).print());
    if let Some(dialect) = &run.dialect {
        Message::note(format!("dialect: {dialect}")).print();
    }
    if let Some(Err(error)) =
        run.pid_file.as_ref().map(|it| announce(it, &process::id().to_string()))
    {
        Message::error(format!("cannot write the process id to {error}")).exit(status::USAGE)
    }
    let report = run.report.take().map(Report::create).transpose();
    let report = report.unwrap_or_else(|error| {
        Message::error(format!("cannot write the report {error}")).exit(status::USAGE)
    });
    if let Err(cause) = dvm::reserve(&mut run) {
        let (status, failure) = (cause.status(), Failure::of(cause));
        let message = Message::failure(&failure, Advice::Set);
        let account = Account { status, failures: vec![failure], ..Account::default() };
        _ = report.map(|it| it.write(&account, Advice::Set));
        message.exit(status)
    }
    worker::run(
        &run.reach.places.clone(),
        run.job.stdin != Readers::None,
        async |worker, signals| {
            let _log = crate::debug_log::DebugLog::start();
            let (events, inbox) = Mailbox::new();
            tokio::select! {
                status = drive(run, report, worker, events.clone(), inbox) => status,
                () = pass_signals(signals, events) => Ok(Signal::KILL.status()),
            }
        },
    )
}

async fn drive(
    run: Run,
    report: Option<Report>,
    worker: &Worker,
    events: Events,
    inbox: Inbox<Work>,
) -> io::Result<u8> {
    if let Some(alarm) = run.alarm {
        let due = alarm::due(&alarm, &worker.children).await;
        let due = due.map_err(|error| io::Error::other(format!("--signal: {error}")))?;
        let (children, events) = (worker.children.clone(), events.clone());
        spawn_local(async move {
            alarm::wait(&alarm, due, &children).await;
            events.push(Work::Head(Event::Alarm(alarm.signal)));
        });
    }
    step_signals::listen(&run, worker, &events);
    if !run.policy.is_set {
        spawn_local(control::serve(Address::of(Kind::Job, worker), events.clone()));
    }
    let stdin = match &worker.terminal_input {
        Some(relayed) => relayed.try_clone()?,
        None => io::stdin().as_fd().try_clone_to_owned()?,
    };
    // Listing them can take a fifth of a local launch's time, and only tells hosts apart.
    let is_alone = run.hosts.iter().all(|listed| listed.origin == prm::Origin::ThisMachine);
    let interfaces = if is_alone { Vec::new() } else { pnet::pif::interfaces() };
    let advice =
        if run.reach.set.is_some() { Advice::Set } else { Advice::new(&run.reach.launcher.way) };
    let (pieces, receipts) = (events.clone(), events.clone());
    let driver = Driver {
        reader: stdio::reader(stdin.try_clone()?, move |piece| {
            let unreadable = |error: io::Error| Event::Hopeless(Problem::Input(error.to_string()));
            pieces.push(Work::Head(piece.map_or_else(unreadable, Event::Input)))
        }),
        console: Console::new(run.style, advice, move |stream, result| {
            receipts.push(Work::Head(Event::Printed(stream, result)))
        }),
        advice,
        events: events.clone(),
        clock: run.clock,
        children: worker.children.clone(),
        links: Links::new(worker, stdin, interfaces, run.reach, events),
        progress: Progress::default(),
        log: run.log,
        report,
        controllers: Default::default(),
        charter: run.charter.map(|charter| (charter, Address::of(Kind::Set, worker))),
        set: None,
    };
    Ok(driver.run(Head::new(worker.session.name(), run.hosts, run.job, run.policy), inbox).await)
}

/// Ends when the guard has been killed.
async fn pass_signals(mut signals: Signals, events: Events) {
    while let Ok(signal) = signals.next().await {
        events.push(Work::Head(Event::Signal(signal)));
    }
}
