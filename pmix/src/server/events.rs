//! Events: who has registered for which, and their delivery. Recent ones are kept for later handlers.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use bytes::Bytes;
use rmaps::{JobId, Proc, Rank};

use super::job::Job;
use super::outbox::{Call, Caller, Outbox, Peer};
use super::{Action, Client, Server};
use crate::bfrops::{Data, Format, Info, Infos, Packer, Unpacker, Value, code, info};
use crate::hold::POINT_KEY;
use crate::request::{EVERY_RANK, command};
use crate::{Event, Fate, Hold, Report, Status, ptl};

pub(super) mod range {
    pub const HOST: u8 = 1;
    pub const NODE: u8 = 2;
    pub const NAMESPACE: u8 = 3;
    pub const PROCESS: u8 = 7;
}

/// A debugger lets held ranks go on.
pub(super) const RELEASE: i32 = -3;
/// Ranks wait for a debugger.
pub(super) const READY: i32 = -58;
const PROC_ABORTED: i32 = -7;
const JOB_ENDED: i32 = -145;
const LEFT_UNFINALIZED: i32 = -200;
/// libpmix 3 uses the second code.
const PROC_ENDED: [i32; 2] = [-201, -111];
const KILLED_BY_SIGNAL: i32 = -402;
const NONZERO_EXIT: i32 = -404;
/// What a client deregisters in place of a code, when its last default handler goes.
const ANY: i32 = i32::MIN;
/// How many events are kept for handlers that are registered later.
const KEPT: usize = 256;

#[derive(Debug)]
struct Notice {
    /// A client gets it once, under the first of these that it has registered.
    codes: Vec<i32>,
    /// A client with a default handler gets it too.
    is_for_all: bool,
    source: (JobId, Data),
    /// The only job that gets it.
    audience: Option<JobId>,
    /// The rank that raised it does not get it: its library has run its handlers already.
    sender: Option<Proc>,
    infos: Vec<Info>,
    told: HashSet<Client>,
}

#[derive(Debug, Default)]
pub(super) struct Events {
    listeners: HashMap<Client, (Peer, BTreeSet<i32>)>,
    kept: VecDeque<Notice>,
    wants_endings: bool,
}

impl Notice {
    fn new(job: &Job, rank: u32, codes: Vec<i32>, infos: Vec<Info>) -> Self {
        let source = (job.info.id, Data::proc(&job.info.namespace, rank));
        Self {
            codes,
            is_for_all: false,
            source,
            audience: None,
            sender: None,
            infos,
            told: HashSet::new(),
        }
    }

    fn offer(&mut self, (peer, codes): &(Peer, BTreeSet<i32>), outbox: &mut Outbox) {
        let by_default = self.codes.first().filter(|_| self.is_for_all && codes.contains(&ANY));
        let Some(&code) = self.codes.iter().find(|code| codes.contains(code)).or(by_default) else {
            return;
        };
        if self.audience.is_none_or(|job| job == peer.proc.job)
            && self.sender != Some(peer.proc)
            && self.told.insert(peer.client)
        {
            let frame = frame(peer.format, code, &self.source.1, &self.infos);
            outbox.actions.push_back(Action::Event(peer.client, frame));
        }
    }
}

fn frame(format: Format, code: i32, source: &Data, infos: &[Info]) -> Bytes {
    let message = Packer::new(format)
        .number(code::BYTE, command::NOTIFY)
        .number(code::STATUS, code)
        .item(code::PROC, source)
        .infos(infos)
        .finish();
    ptl::reply(ptl::Tag::EVENT, &message)
}

/// The attributes of an event that is about a whole job, and is not for default handlers.
fn about_job(namespace: &str) -> Vec<Info> {
    vec![
        info("pmix.evproc", Value::proc(namespace, EVERY_RANK)),
        info("pmix.nspace", Value::text(namespace)),
        info("pmix.evnondef", Value::number(code::BOOL, true)),
    ]
}

/// Sends one client an event about a job. Unlike other events, it is never left out.
pub(super) fn tell(peer: Peer, code: i32, namespace: &str, outbox: &mut Outbox) {
    let source = Data::proc(namespace, EVERY_RANK);
    outbox.send(peer.client, frame(peer.format, code, &source, &about_job(namespace)));
}

impl Events {
    pub fn register(&mut self, peer: Peer, codes: Vec<i32>, outbox: &mut Outbox) {
        if codes.iter().any(|code| PROC_ENDED.contains(code))
            && !std::mem::replace(&mut self.wants_endings, true)
        {
            outbox.report(Report::WantsEndings);
        }
        let listener = self.listeners.entry(peer.client).or_insert((peer, BTreeSet::new()));
        listener.1.extend(if codes.is_empty() { vec![ANY] } else { codes });
        self.kept.iter_mut().for_each(|notice| notice.offer(listener, outbox));
    }

    pub fn deregister(&mut self, client: Client, codes: &[i32]) {
        self.listeners
            .entry(client)
            .and_modify(|(_, known)| codes.iter().for_each(|code| _ = known.remove(code)));
    }

    pub fn forget(&mut self, client: Client) {
        self.listeners.remove(&client);
        self.kept.iter_mut().for_each(|notice| _ = notice.told.remove(&client));
    }

    fn deliver(&mut self, mut notice: Notice, outbox: &mut Outbox) {
        self.listeners.values().for_each(|listener| notice.offer(listener, outbox));
        if self.kept.len() == KEPT {
            self.kept.pop_front();
        }
        self.kept.push_back(notice);
    }

    pub fn ended(&mut self, job: &Job, rank: Rank, fate: Fate, outbox: &mut Outbox) {
        let (mut codes, status) = match fate {
            Fate::Finished => (Vec::new(), 0),
            Fate::Failed(status @ 129..) => {
                (vec![KILLED_BY_SIGNAL, PROC_ABORTED, LEFT_UNFINALIZED], status)
            }
            Fate::Failed(status) => (vec![NONZERO_EXIT, LEFT_UNFINALIZED, PROC_ABORTED], status),
        };
        codes.extend(PROC_ENDED);
        // Open MPI takes every attribute that is a process for one that has failed.
        let infos = vec![
            info("pmix.evproc", Value::proc(&job.info.namespace, rank.0)),
            info("pmix.exit.code", Value::number(code::INT, status)),
        ];
        // Open MPI's default handler aborts the job, but the user wants the job to go on.
        let is_for_all = fate != Fate::Finished && !job.store.is_open_mpis;
        self.deliver(Notice { is_for_all, ..Notice::new(job, rank.0, codes, infos) }, outbox);
    }

    /// Tells tools that all ranks of the job are held.
    pub fn ready(&mut self, job: &Job, outbox: &mut Outbox) {
        let mut infos = about_job(&job.info.namespace);
        if let Some(Hold::App(Some(point))) = &job.info.hold {
            infos.push(info(POINT_KEY, Value::text(point)));
        }
        let notice = Notice::new(job, EVERY_RANK, vec![READY], infos);
        self.deliver(Notice { audience: Some(JobId::TOOLS), ..notice }, outbox);
    }

    /// A tool that registers from now on is not told that the job is held.
    pub fn withdraw_ready(&mut self, job: JobId) {
        self.kept.retain(|notice| notice.source.0 != job || notice.codes != [READY]);
    }

    pub fn job_ended(&mut self, job: &Job, outbox: &mut Outbox) {
        self.kept.retain(|notice| notice.source.0 != job.info.id);
        let infos = vec![info("pmix.evproc", Value::proc(&job.info.namespace, EVERY_RANK))];
        self.deliver(Notice::new(job, EVERY_RANK, vec![JOB_ENDED], infos), outbox);
    }
}

impl Server {
    pub(super) fn notify(&mut self, call: Call, code: i32, range: u8, infos: &Infos) {
        let infos = Packer::new(Format::V41).key_values(&infos.0).finish();
        let event = Event {
            code,
            source: call.peer.proc,
            request: None,
            is_alert: false,
            is_for_own_job: range == range::NAMESPACE,
            infos,
        };
        match range {
            range::HOST | range::PROCESS => {}
            range::NODE => self.raise(&event),
            // Clients themselves drop an event whose custom range leaves them out.
            _ => {
                // The caller is answered when the event comes back from the head. That slows a flood.
                let request = Some(self.host_requests.add(Caller::Pmix(call)));
                return self.outbox.report(Report::Notify(Event { request, ..event }));
            }
        }
        self.outbox.status(call, Status::Success);
    }

    /// Tells a rank's job that a sensor on it has tripped.
    pub fn alert(&mut self, source: Proc, code: i32) {
        let Some(job) = self.jobs.get(&source.job) else { return };
        let infos = Packer::new(Format::V41)
            .key_values(&[info("pmix.evproc", Value::proc(&job.info.namespace, source.rank.0))])
            .finish();
        self.outbox.report(Report::Notify(Event {
            code,
            source,
            request: None,
            is_alert: true,
            is_for_own_job: true,
            infos,
        }));
    }

    pub(super) fn raise(&mut self, event: &Event) {
        let Some(job) = self.jobs.get(&event.source.job) else { return };
        let infos =
            Infos(Unpacker::new(Format::V41, &event.infos).key_values().unwrap_or_default());
        let notice = Notice {
            is_for_all: !(infos.flag("pmix.evnondef")
                || (event.is_alert && job.store.is_open_mpis)),
            audience: event.is_for_own_job.then_some(event.source.job),
            sender: (!event.is_alert).then_some(event.source),
            ..Notice::new(job, event.source.rank.0, vec![event.code], infos.0)
        };
        self.events.deliver(notice, &mut self.outbox);
    }
}
