//! The part of a run that stays in the user's prun process: output, input, files and the exit status.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use nix::libc::{LOG_ERR, LOG_WARNING};
use pfexec::{Children, Worker};
use prm::hosts::{self, Host, Slots};
use protocol::{Plan, Problem};
use rmaps::JobId;
use tokio::task::spawn_local;

use super::control::Requests;
use super::farm_files::OpenFarm;
use super::shipping::Shipper;
use super::slot_record::SlotRecord;
use super::terminals::Terminals;
use crate::head::{ClientAction, ClientEvent, Printout};
use crate::setup::Outputs;
use crate::socket::{Address, Kind};
use crate::ui::console::stdio::{self, LazyThread};
use crate::ui::console::{Console, announce};
use crate::ui::message::{Advice, Message};
use crate::ui::plog::Log;
use crate::ui::report::Report;

/// Takes an event to the run's head. Any thread may call it.
pub type Sender = Arc<dyn Fn(ClientEvent) + Send + Sync>;

pub struct Client {
    send: Sender,
    console: Console,
    advice: Advice,
    /// The jobs that can have output.
    plans: HashMap<JobId, Arc<Plan>>,
    /// It reads standard input, or the tasks of a farm.
    reader: LazyThread<()>,
    /// Standard input, and the position at which the first try began to read it.
    input_start: Option<(File, u64)>,
    log: Log,
    report: Option<Report>,
    uri_file: Option<PathBuf>,
    slot_record: Option<SlotRecord>,
    requests: Requests,
    shipper: Option<Shipper>,
    terminals: Option<Terminals>,
    /// How to ask the scheduler for the time that is left.
    clock: Option<prm::Clock>,
    children: Children,
}

impl Client {
    pub fn new(
        (outputs, report, farm): (Outputs, Option<Report>, Option<OpenFarm>),
        (stdin, rereads_input): (OwnedFd, bool),
        (advice, clock): (Advice, Option<prm::Clock>),
        worker: &Worker,
        send: Sender,
    ) -> Self {
        let (send_input, send_receipt) = (send.clone(), send.clone());
        let position = |stdin: &OwnedFd| {
            let mut file = File::from(stdin.try_clone().ok()?);
            file.stream_position().ok().map(|position| (file, position))
        };
        let input_start = rereads_input.then(|| position(&stdin)).flatten();
        let on_written = move |stream, result| send_receipt(ClientEvent::Printed(stream, result));
        let shipper = outputs.shipment.map(|shipment| {
            let send = send.clone();
            let reply = Arc::new(move |reply| send(ClientEvent::Ship(reply)));
            Shipper::new(shipment, outputs.style.is_quiet, reply)
        });
        let (reader, console) = match farm {
            Some(farm) => {
                let deliver = move |batch| send_input(ClientEvent::Tasks(batch));
                let (reader, output) = farm.split(stdin, &worker.session, deliver);
                (reader, Console::for_farm(outputs.style, advice, output, on_written))
            }
            None => {
                let deliver = move |piece: io::Result<_>| {
                    send_input(piece.map_or_else(unreadable_input, ClientEvent::Input))
                };
                (stdio::reader(stdin, deliver), Console::new(outputs.style, advice, on_written))
            }
        };
        let terminals = outputs.terminals.map(|wanted| {
            let send = send.clone();
            let send = Rc::new(move |event| send(event));
            Terminals::new(wanted, worker.pid(), worker.children.clone(), send)
        });
        Self {
            terminals,
            console,
            reader,
            input_start,
            send,
            advice,
            plans: HashMap::new(),
            log: outputs.log,
            report,
            uri_file: outputs.uri_file,
            slot_record: None,
            requests: Requests::default(),
            shipper,
            clock,
            children: worker.children.clone(),
        }
    }

    /// Lets `prun-ctl` find the run.
    pub fn accept_requests(&self, worker: &Worker) {
        let send = self.send.clone();
        let deliver = move |event| send(event);
        spawn_local(self.requests.clone().serve(Address::of(Kind::Job, worker), deliver));
    }

    /// Breaks with the exit status after the last action.
    pub fn act(&mut self, action: ClientAction) -> ControlFlow<u8> {
        let send = self.send.clone();
        let as_text = |result: io::Result<()>| result.map_err(|error| error.to_string());
        match action {
            ClientAction::Open(plan) => {
                let job = plan.job;
                self.plans.insert(job, plan.clone());
                self.console
                    .open(plan, move |result| send(ClientEvent::Opened(job, as_text(result))));
            }
            ClientAction::EmptyFiles => self.console.empty_files(),
            ClientAction::Forget(job) => _ = self.plans.remove(&job),
            ClientAction::Output(output)
                if output.proc.job == JobId::FIRST
                    && self.terminals.iter().any(|it| it.show(output.proc.rank, &output.bytes)) => {
            }
            ClientAction::Output(output) => match self.plans.get(&output.proc.job) {
                Some(plan) => self.console.print(Printout::Output(output, plan.clone())),
                None => send(ClientEvent::Printed(output.stream, Ok(()))),
            },
            ClientAction::Print(printout) => self.print(printout),
            ClientAction::ReadInput | ClientAction::ReadTasks => {
                if let Err(error) = self.reader.send(()) {
                    send(unreadable_input(error));
                }
            }
            ClientAction::RewindInput => {
                if let Some((file, start)) = &mut self.input_start
                    && let Err(error) = file.seek(SeekFrom::Start(*start))
                {
                    send(unreadable_input(error));
                }
            }
            ClientAction::ReadTimeLeft => {
                let (clock, children) = (self.clock, self.children.clone());
                spawn_local(async move {
                    let time_left = async { clock?.remaining(&children).await.ok() };
                    send(ClientEvent::TimeLeft(time_left.await));
                });
            }
            ClientAction::ReadHosts(asker, spawn) => {
                spawn_local(pfexec::run_blocking(move || {
                    let hosts: Result<_, _> = spawn.programs.iter().map(named_hosts).collect();
                    send(ClientEvent::Spawn(
                        asker,
                        spawn,
                        hosts.map_err(|error| error.to_string()),
                    ));
                }));
            }
            ClientAction::ReadSlotRecord { allocation } => {
                let (record, held) = SlotRecord::open(&allocation);
                self.slot_record = record;
                spawn_local(async move { send(ClientEvent::SlotRecord(held.await)) });
            }
            ClientAction::WriteSlotRecord(own) => {
                self.slot_record = self.slot_record.take().and_then(|record| record.write(&own))
            }
            ClientAction::AnnounceTools(uri) => {
                if let Some(path) = self.uri_file.clone() {
                    announce(path, uri, move |result| {
                        send(ClientEvent::Announced(as_text(result)))
                    });
                }
            }
            ClientAction::Answer(number, overview) => self.requests.answer(number, overview),
            ClientAction::Gdb(session, rank, event) => self.requests.pass_on(session, rank, event),
            ClientAction::OpenTerminals(ranks) => {
                self.terminals.iter_mut().for_each(|it| it.open(&ranks))
            }
            ClientAction::CloseTerminal => self.terminals.iter_mut().for_each(Terminals::close),
            ClientAction::Ship(request) => _ = self.shipper.as_mut().map(|it| it.act(request)),
            ClientAction::Log(record) => self.log.write(record),
            ClientAction::Report(account) => {
                let (report, advice) = (self.report.take(), self.advice);
                let write = move || match report {
                    Some(Report::Stdout) => send(ClientEvent::PrintReport(account)),
                    Some(report) => report.write(account, advice, move |result| {
                        send(ClientEvent::Reported(as_text(result)))
                    }),
                    None => send(ClientEvent::Reported(Ok(()))),
                };
                let requests = self.requests.clone();
                let finish = move || requests.finish(write);
                match &mut self.terminals {
                    Some(terminals) => terminals.finish(finish),
                    None => finish(),
                }
            }
            ClientAction::Exit(status) => {
                self.log.finish();
                return Break(status);
            }
        }
        Continue(())
    }

    fn print(&mut self, printout: Printout) {
        match &printout {
            Printout::Failure(failure) => {
                self.log.alert(&Message::failure(failure, self.advice), LOG_ERR)
            }
            Printout::Restart(restart) => {
                self.log.alert(&Message::restart(restart, self.advice), LOG_WARNING)
            }
            Printout::Warning(warning, hosts) => {
                self.log.alert(&Message::about_hosts(warning, hosts), LOG_WARNING)
            }
            _ => {}
        }
        self.console.print(printout);
    }
}

fn unreadable_input(error: impl ToString) -> ClientEvent {
    ClientEvent::Failed(Problem::Input(error.to_string()))
}

/// As on the command line, a list of hosts chooses among those of a hostfile.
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
