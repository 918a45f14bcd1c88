//! The requests that wait for a reply, and the actions that wait for the driver.
//!
//! Each open request has a cost. A client whose requests cost too much is not read until some are
//! answered. This bounds all that it can have waiting here, on the links and at the head.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rmaps::{DaemonId, Proc};

use super::{Action, Client};
use crate::bfrops::{Data, Format, Info, Infos, Packer, code};
use crate::{Report, Status, pmi, ptl};

const MAX_OPEN_COST: usize = 4 << 20;
/// Added to a request's length, so that a client has at most 4,096 open.
pub(super) const PMIX_REQUEST_COST: usize = MAX_OPEN_COST / 4096;
/// A PMI client waits for each reply, though several of its threads may do so at once.
pub(super) const PMI_REQUEST_COST: usize = MAX_OPEN_COST / 64;
/// The head hears of this many different requests that are not served.
const MAX_REFUSALS: usize = 100;

/// A PMIx client that has been admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Peer {
    pub client: Client,
    pub proc: Proc,
    pub format: Format,
    pub version: ptl::Version,
}

/// One request of a PMIx client.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Call {
    pub peer: Peer,
    pub tag: ptl::Tag,
    pub cost: usize,
}

/// One request of a PMI client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct PmiCall {
    pub proc: Proc,
    pub version: pmi::Version,
    /// The command in the reply.
    pub answer: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Caller {
    Pmix(Call),
    Pmi(PmiCall),
}

impl Caller {
    pub fn proc(self) -> Proc {
        match self {
            Self::Pmix(call) => call.peer.proc,
            Self::Pmi(call) => call.proc,
        }
    }
}

/// A request that waits for a rank's data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Asker {
    Get(Call),
    Refresh(Call),
    Node(DaemonId),
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub actions: VecDeque<Action>,
    /// Of the calls that have a time-out and no reply yet.
    pub deadlines: HashMap<Call, Instant>,
    loads: HashMap<Client, Load>,
    refusals: HashSet<String>,
}

#[derive(Debug, Default)]
struct Load {
    /// The cost of the client's open requests.
    cost: usize,
    /// The driver waits for [`Action::Read`].
    is_paused: bool,
}

impl Outbox {
    /// Counts a new request, and returns its cost.
    pub fn charge(&mut self, client: Client, cost: usize) -> usize {
        self.loads.entry(client).or_default().cost += cost;
        cost
    }

    /// A request has been answered, or needs no answer.
    pub fn refund(&mut self, client: Client, cost: usize) {
        let Some(load) = self.loads.get_mut(&client) else { return };
        load.cost = load.cost.saturating_sub(cost);
        if load.is_paused {
            self.read_on(client);
        }
    }

    /// Lets the driver read from the client, now or when enough of its requests are answered.
    pub fn read_on(&mut self, client: Client) {
        let load = self.loads.entry(client).or_default();
        load.is_paused = load.cost >= MAX_OPEN_COST;
        if !load.is_paused {
            self.actions.push_back(Action::Read(client));
        }
    }

    pub fn forget(&mut self, client: Client) {
        self.loads.remove(&client);
    }

    /// Tells the user, once, of a request that is not served.
    pub fn refuse(&mut self, what: String) {
        if self.refusals.len() < MAX_REFUSALS && self.refusals.insert(what.clone()) {
            self.report(Report::Refused(what));
        }
    }

    pub fn report(&mut self, report: Report) {
        self.actions.push_back(Action::Report(report));
    }

    pub fn send(&mut self, client: Client, bytes: Bytes) {
        self.actions.push_back(Action::Reply(client, bytes));
    }

    pub fn set_deadline(&mut self, call: Call, options: &Infos, now: Instant) {
        let seconds = options
            .number("pmix.timeout")
            .and_then(|it| u32::try_from(it).ok())
            .filter(|&it| it > 0);
        self.deadlines
            .extend(seconds.map(|seconds| (call, now + Duration::from_secs(seconds.into()))));
    }

    pub fn reply(&mut self, call: Call, fill: impl FnOnce(&mut Packer) -> &mut Packer) {
        self.deadlines.remove(&call);
        self.send(
            call.peer.client,
            ptl::reply(call.tag, &fill(&mut Packer::new(call.peer.format)).finish()),
        );
        self.refund(call.peer.client, call.cost);
    }

    pub fn status(&mut self, call: Call, status: Status) {
        self.reply(call, |reply| reply.status(status));
    }

    pub fn pmi_reply(&mut self, call: PmiCall, is_ok: bool, fields: &[(&str, &[u8])]) {
        self.send(Client::Pmi(call.proc), call.version.reply(call.answer, is_ok, fields));
        self.refund(Client::Pmi(call.proc), PMI_REQUEST_COST);
    }

    pub fn answer_init(&mut self, call: PmiCall, version: pmi::Version) {
        // With subversion 2, MPICH 5 would send barriers over groups.
        let (version, subversion) =
            if version == pmi::Version::Two { (b"2", b"0") } else { (b"1", b"1") };
        self.pmi_reply(call, true, &[("pmi_version", version), ("pmi_subversion", subversion)]);
    }

    pub fn conclude(&mut self, caller: Caller, status: Status) {
        match (caller, status) {
            (Caller::Pmix(call), _) => self.status(call, status),
            (Caller::Pmi(call), Status::Success) => self.pmi_reply(call, true, &[("info", b"ok")]),
            (Caller::Pmi(call), _) => {
                self.pmi_reply(call, false, &[("msg", format!("{status:?}").as_bytes())])
            }
        }
    }
}

/// The part of a reply that is about one rank: `keys`, then those that are `packed` already.
pub(super) fn about<'a>(
    reply: &'a mut Packer,
    namespace: &str,
    rank: u32,
    keys: &[Info],
    packed: &[u8],
) -> &'a mut Packer {
    reply.nested(|blob| {
        blob.item(code::PROC, &Data::proc(namespace, rank)).key_values(keys).raw(packed)
    })
}

/// Answers a PMI request for a value.
pub(super) fn found(call: PmiCall, value: Option<&Bytes>, outbox: &mut Outbox) {
    match (call.version, value) {
        (pmi::Version::One, Some(value)) => outbox.pmi_reply(call, true, &[("value", value)]),
        (pmi::Version::One, None) => outbox.conclude(Caller::Pmi(call), Status::NotFound),
        (pmi::Version::Two, Some(value)) => {
            outbox.pmi_reply(call, true, &[("found", b"TRUE"), ("value", value)])
        }
        (pmi::Version::Two, None) => outbox.pmi_reply(call, true, &[("found", b"FALSE")]),
    }
}
