//! Simulated prun processes: the one that starts the daemons, and each `prun --dvm`.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use protocol::{DaemonId, RunId, link};
use prun_launcher::head::{ClientAction, ClientEvent, Event, OWNER, Printout};
use prun_launcher::request::RunRequest;
use prun_launcher::setup::Launch;

use super::agenda::Channel;
use super::rank::Scripts;
use super::{Entry, Happening, World, words};

/// The ways in which a user cancels a `prun --dvm`.
#[derive(Clone, Copy, Debug)]
pub enum Cancel {
    Terminate,
    Kill,
}

#[derive(Clone)]
pub struct Submission {
    pub command: String,
    /// The time from the opening of the DVM until the job is submitted.
    pub delay: Duration,
    /// How the job is cancelled, and how long after its submission.
    pub cancel: Option<(Cancel, Duration)>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ClientEnding {
    pub status: Option<u8>,
    pub lines: Vec<String>,
    /// The daemons on which its jobs were placed.
    pub daemons: BTreeSet<DaemonId>,
    /// How many of its spawns were refused.
    pub refused_spawns: usize,
}

/// The request as a DVM would get it. Parsing is slow, so each command is parsed once.
pub(super) fn request(command: &str) -> RunRequest {
    thread_local!(static FRAMES: RefCell<HashMap<String, Vec<u8>>> = RefCell::default());
    let encode = || {
        let launch = Launch::new("prun".as_ref(), words(command), Default::default()).unwrap();
        link::frame(&launch.request).unwrap()
    };
    FRAMES.with_borrow_mut(|frames| {
        link::decode(frames.entry(command.into()).or_insert_with(encode)).unwrap()
    })
}

fn machine_of(host: &str) -> String {
    host.split('.').next().unwrap().into()
}

impl World {
    pub fn submit(&mut self, submission: Submission, scripts: Scripts) {
        self.submissions.push(submission);
        let run = RunId(self.submissions.len() as u32);
        self.scripts.insert(run, scripts);
        self.ending.clients.insert(run, ClientEnding::default());
    }

    pub(super) fn open_dvm(&mut self) {
        for (run, Submission { command, delay, cancel }) in (1..).map(RunId).zip(&self.submissions)
        {
            let (began, mut request) = (self.agenda.now + *delay, request(command));
            request.policy.sharing = None;
            let name = format!("prun-{run}");
            self.agenda.add(
                began,
                Happening::Head(Event::Submit { run, name, request: request.into(), began }),
            );
            if let Some((cancel, delay)) = *cancel {
                let event = match cancel {
                    Cancel::Terminate => {
                        Event::Client(run, ClientEvent::Signal(pfexec::Signal::TERM))
                    }
                    Cancel::Kill => Event::ClientGone(run),
                };
                self.agenda.add(began + delay, Happening::Head(event));
            }
        }
    }

    /// Called when no event is left. By then, every grant must have returned to the DVM's pool.
    pub(super) fn stop_idle_dvm(&mut self) -> Option<Happening> {
        if self.ending.status.is_some() || std::mem::take(&mut self.submissions).is_empty() {
            return None;
        }
        let state = self.head.dvm_state();
        assert_eq!((state.running, state.waiting), (0, 0), "a grant or a request was lost");
        assert!(self.machines.values().all(|it| it.is_idle()), "a node keeps a run");
        Some(Happening::Head(Event::StopDvm))
    }

    pub(super) fn act_for_client(&mut self, run: RunId, action: &ClientAction) {
        if self.ends_launch(run, action) {
            return;
        }
        let client = self.ending.clients.get_mut(&run);
        let answer = match action {
            ClientAction::Open(plan) => {
                client.into_iter().for_each(|it| it.daemons.extend(plan.daemons.iter()));
                if plan.max_restarts > 0 && !plan.is_spawned {
                    let runs = plan.layout.runs();
                    let hosts = runs.flat_map(|(node, ranks)| {
                        std::iter::repeat_n(machine_of(&plan.hosts[node.index()]), ranks.len())
                    });
                    self.ending.history.push(Entry::Try(plan.restart_count, hosts.collect()));
                }
                ClientEvent::Opened(plan.job, Ok(()))
            }
            ClientAction::Output(output) => {
                let lines = client.map_or(&mut self.ending.lines, |it| &mut it.lines);
                lines.push(String::from_utf8(output.bytes.to_vec()).unwrap());
                ClientEvent::Printed(output.stream, Ok(()))
            }
            ClientAction::Print(printout) => {
                if let (Some(client), Printout::Failure(failure)) = (client, printout) {
                    client.refused_spawns +=
                        usize::from(failure.job.is_some() && failure.ranks.is_empty());
                }
                match printout {
                    Printout::Farm(report) => self.ending.farm.add(report),
                    Printout::Restart(restart) => {
                        self.ending.history.extend(restart.changes.iter().map(|it| Entry::Left {
                            host: machine_of(&it.host),
                            is_lost: it.is_lost,
                            spare: it.spare.as_deref().map(machine_of),
                        }))
                    }
                    Printout::NoRestart(why) => {
                        self.ending.history.push(Entry::NoRestart(why.clone()))
                    }
                    _ => {}
                }
                ClientEvent::Printed(printout.stream(), Ok(()))
            }
            ClientAction::ReadHosts(asker, spawn) => ClientEvent::Spawn(
                *asker,
                spawn.clone(),
                Ok(vec![Vec::new(); spawn.programs.len()]),
            ),
            ClientAction::ReadSlotRecord { .. } => ClientEvent::SlotRecord(Vec::new()),
            ClientAction::ReadTasks => ClientEvent::Tasks(self.farm.next_batch()),
            ClientAction::ReadInput => ClientEvent::Input(None),
            ClientAction::Report(_) => ClientEvent::Reported(Ok(())),
            &ClientAction::Exit(status) if run == OWNER => {
                return (self.ending.status, self.ending.took) =
                    (Some(status), self.agenda.elapsed());
            }
            &ClientAction::Exit(status) => {
                assert!(client.unwrap().status.replace(status).is_none(), "a run ended twice");
                return self
                    .agenda
                    .send(Channel::Client(run), Happening::Head(Event::ClientGone(run)));
            }
            ClientAction::EmptyFiles
            | ClientAction::Forget(_)
            | ClientAction::WriteSlotRecord(_) => return,
            other => panic!("no script leads to {other:?}"),
        };
        self.agenda.send(Channel::Client(run), Happening::Head(Event::Client(run, answer)));
    }
}
