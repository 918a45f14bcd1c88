//! Who waits for a reply, and the way to them.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use bytes::Bytes;
use rmaps::Proc;

use super::{Action, Client};
use crate::bfrops::{Format, Infos, Packer};
use crate::{Report, Status, pmi, ptl};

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

#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub actions: VecDeque<Action>,
    /// Of the calls that have a time-out and no reply yet.
    pub deadlines: HashMap<Call, Instant>,
}

impl Outbox {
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
    }

    pub fn status(&mut self, call: Call, status: Status) {
        self.reply(call, |reply| reply.status(status));
    }

    pub fn pmi_reply(&mut self, call: PmiCall, is_ok: bool, fields: &[(&str, &[u8])]) {
        self.send(Client::Pmi(call.proc), call.version.reply(call.answer, is_ok, fields));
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
