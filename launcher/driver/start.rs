//! Starting a launch: the files that must exist first, the worker process, and then its event loop.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::{env, io, process};

use daemon::driver::Launcher;
use daemon::mailbox::Mailbox;
use pfexec::{GuardOptions, Signal, Signals, Worker};
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_local;

use super::client::{Client, Sender};
use super::debug_log::DebugLog;
use super::dvm_client::{self, Lost};
use super::dvm_server::Server;
use super::farm_files::OpenFarm;
use super::head_loop::{HeadLoop, Work};
use super::inner_launches::InnerLaunches;
use super::links::Links;
use super::progress::Progress;
use super::worker;
use super::{alarm, allocation, step_signals};
use crate::debugger::process_table;
use crate::dvm::Submission;
use crate::head::{Account, ClientEvent, Event, Failure, Head, OWNER};
use crate::join::{Index, Meeting, Node, Port, Role};
use crate::request::Readers;
use crate::setup::Launch;
use crate::socket::{Address, Kind};
use crate::status;
use crate::ui::console::write_line;
use crate::ui::message::{Advice, Message};
use crate::ui::report::Report;

pub fn launch(mut launch: Launch) -> ! {
    if let Some(meeting) = launch.meeting.take() {
        launch_on_each_node(launch, meeting)
    }
    let (report, farm) = prepare(&mut launch);
    let reads_tasks = farm.as_ref().is_some_and(|farm| farm.files.source.is_stdin());
    let (places, wants_input) =
        (launch.startup.places.clone(), launch.request.job.stdin != Readers::None || reads_tasks);
    let table = launch.table.take().map(process_table::task);
    worker::run(&places, wants_input, table, async |worker, signals| {
        let _log = DebugLog::start();
        match launch.other_head.take() {
            Some(stream) => run_as_client(stream, launch, report, worker, signals).await,
            None => run_head(launch, (report, farm), None, worker, signals).await,
        }
    })
}

/// The command is one of several copies. Only the one that turns out to be node 0 runs a head.
fn launch_on_each_node(mut launch: Launch, meeting: Meeting) -> ! {
    let may_be_head = !matches!(meeting.index, Index::Fixed(1..));
    let options = GuardOptions {
        wants_input: may_be_head && launch.request.job.stdin != Readers::None,
        watches_links: meeting.index != Index::Fixed(0),
        deadline: None,
        task: launch.table.take().filter(|_| may_be_head).map(process_table::task),
    };
    worker::run_with(&launch.startup.places.clone(), options, async |worker, mut signals| {
        let node = Node {
            meeting,
            request: &launch.request,
            policy: &launch.startup.policy,
            places: &launch.startup.places,
            link_timeout: launch.startup.launcher.link_timeout,
            is_quiet: launch.outputs.style.is_quiet,
            worker,
        };
        let port = match node.join(&mut signals).await {
            Role::Head(port) => port,
            Role::Done(status) => return Ok(status),
        };
        if let Some(error) = &launch.missing_files {
            pfexec::print_unless_blocked(&Message::from(error).to_string());
            return Ok(error.status());
        }
        // No other task runs yet. If a file blocks, the guard still acts on signals and the time-out.
        worker.watch_guard();
        let (files, _log) = (prepare(&mut launch), DebugLog::start());
        run_head(launch, files, Some(*port), worker, signals).await
    })
}

/// Prints the notes about the command line, and opens the files that must exist before the job starts.
fn prepare(launch: &mut Launch) -> (Option<Report>, Option<OpenFarm>) {
    launch.notes.iter().for_each(|note| Message::from(note).print());
    if let Some(dialect) = &launch.dialect {
        Message::note(format!("dialect: {dialect}")).print();
    }
    if let Some(path) = &launch.outputs.pid_file
        && let Err(error) = write_line(path, &process::id().to_string())
    {
        Message::error(format!("cannot write the process id to {error}")).exit(status::USAGE)
    }
    let farm = launch.farm.take().map(|files| OpenFarm::new(files, launch.began)).transpose();
    let farm =
        farm.unwrap_or_else(|error| Message::error(&error).hint(error.hint()).exit(status::USAGE));
    let report = launch.outputs.report.take().map(Report::create).transpose();
    let report = report.unwrap_or_else(|error| {
        Message::error(format!("cannot write the report {error}")).exit(status::USAGE)
    });
    (report, farm)
}

/// A plain launch, a farm, or the process of a DVM. There is a `port` if the other nodes join.
async fn run_head(
    launch: Launch,
    (report, farm): (Option<Report>, Option<OpenFarm>),
    port: Option<Port>,
    worker: &Worker,
    signals: Signals,
) -> io::Result<u8> {
    let Launch { cluster, request, began, startup, clock, alarm, outputs, dvm_name, .. } = launch;
    let (work, inbox) = Mailbox::new();
    let (of_client, of_links) = (work.clone(), work.clone());
    let send: Sender =
        Arc::new(move |event| of_client.push(Work::Head(Event::Client(OWNER, event))));
    let run = async {
        alarm::start(alarm, &worker.children, &send).await?;
        if let Some((farm, clock)) = farm.as_ref().zip(clock) {
            alarm::start_for_farm(clock, farm.files.end_margin, &worker.children, &send).await;
        }
        // Listing interfaces can take a fifth of a local launch's time, and only tells hosts apart.
        let is_local = port.is_none()
            && cluster.hosts.iter().all(|listed| listed.origin == prm::Origin::ThisMachine);
        if !is_local {
            worker.watch_guard();
        }
        let interfaces = if is_local { Vec::new() } else { pnet::pif::interfaces() };
        let way = &startup.launcher.way;
        let owner = Client::new(
            (outputs, report, farm),
            (stdin(worker)?, request.policy.restarts.rereads_input),
            (if port.is_some() { Advice::Join } else { Advice::new(way) }, clock),
            worker,
            send.clone(),
        );
        if dvm_name.is_none() {
            owner.accept_requests(worker);
            step_signals::listen(way, &worker.children, send.clone());
        }
        let (mut links, launchers) = Links::new(worker, interfaces, startup, move |notice| {
            of_links.push(Work::Link(notice))
        });
        let joining =
            port.map(|port| links.let_nodes_join(port, cluster.hosts.len())).transpose()?;
        let environment = env::vars_os().collect();
        launchers.add(OWNER, Launcher { stdin: stdin(worker)?, environment, pid: worker.pid() });
        let dvm = dvm_name.map(|name| {
            let allocation = request.policy.allocation.as_ref();
            let (ended, work) = (
                allocation::ended(allocation.is_some(), clock, worker.children.clone()),
                work.clone(),
            );
            spawn_local(async move {
                ended.await;
                work.push(Work::Head(Event::StopDvm));
            });
            let id = allocation.and_then(|it| it.id.clone());
            Server::new(name, id, Address::of(Kind::Dvm, worker), launchers)
        });
        let head = Head::new(worker.session.name(), cluster, request, began);
        let head_loop = HeadLoop {
            head,
            links,
            owner,
            dvm,
            inner_launches: InnerLaunches::default(),
            progress: Progress::default(),
            work,
        };
        let status = head_loop.run(inbox).await;
        if let Some(listener) = joining {
            listener.finish(status).await;
        }
        Ok(status)
    };
    with_signals(run, signals, &send).await
}

/// A `prun --dvm`, or a prun inside a task. The head is at the other end of `stream`.
async fn run_as_client(
    stream: UnixStream,
    launch: Launch,
    report: Option<Report>,
    worker: &Worker,
    signals: Signals,
) -> io::Result<u8> {
    let Launch { request, began, startup, clock, alarm, outputs, .. } = launch;
    let is_in_farm = request.policy.is_in_farm;
    let advice = if is_in_farm { Advice::Farm } else { Advice::Dvm };
    let (sender, events) = mpsc::unbounded_channel();
    let send: Sender = Arc::new(move |event| _ = sender.send(event));
    let run = async {
        alarm::start(alarm, &worker.children, &send).await?;
        let spare_report = report.as_ref().map(Report::try_clone).transpose()?;
        let client = Client::new(
            (outputs, report, None),
            (stdin(worker)?, request.policy.restarts.rereads_input),
            (advice, clock),
            worker,
            send.clone(),
        );
        // `prun-ctl` shows an inner launch as a part of its farm.
        if !is_in_farm {
            client.accept_requests(worker);
        }
        let submission = Submission {
            name: worker.session.name(),
            request,
            age: began.elapsed(),
            pid: worker.pid(),
            environment: env::vars_os().collect(),
        };
        let (stdin, link_timeout) = (stdin(worker)?, startup.launcher.link_timeout);
        // A farm's head may be on another machine, so it cannot take the descriptor.
        let stdin = (!is_in_farm).then(|| stdin.as_fd());
        match dvm_client::run(stream, (submission, stdin), (client, events), link_timeout).await {
            Ok(status) => Ok(status),
            Err(lost) => Ok(report_loss(lost, spare_report, advice).await),
        }
    };
    with_signals(run, signals, &send).await
}

/// With no head left, the client has to write the message and the report by itself.
async fn report_loss(Lost { cause, status }: Lost, report: Option<Report>, advice: Advice) -> u8 {
    let failure = Failure::of(cause);
    pfexec::print_unless_blocked(&Message::failure(&failure, advice).to_string());
    if let Some(report) = report {
        let account = Account { status, failures: vec![failure], ..Account::default() };
        let (done, written) = oneshot::channel();
        report.write(account.into(), advice, move |result| _ = done.send(result));
        _ = written.await;
    }
    status
}

/// Passes signals to the run while `run` lasts. It returns early if the guard is killed.
async fn with_signals(
    run: impl Future<Output = io::Result<u8>>,
    mut signals: Signals,
    send: &Sender,
) -> io::Result<u8> {
    let pass_signals = async {
        while let Ok(signal) = signals.next().await {
            send(ClientEvent::Signal(signal));
        }
    };
    tokio::select! {
        status = run => status,
        () = pass_signals => Ok(Signal::KILL.status()),
    }
}

/// A copy of standard input. If that is a terminal, the guard relays it through a pipe.
fn stdin(worker: &Worker) -> io::Result<OwnedFd> {
    match &worker.terminal_input {
        Some(relayed) => relayed.try_clone(),
        None => io::stdin().as_fd().try_clone_to_owned(),
    }
}
