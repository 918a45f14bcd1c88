//! Requests that only the head can answer: names, queries and spawns.

use std::collections::HashMap;

use bytes::Bytes;
use rmaps::{JobId, Proc};

use super::outbox::{Call, Caller, Outbox};
use crate::bfrops::{Data, Format, Info, Infos, Packer, Unpacker, Value, code, info};
use crate::{
    Answer, Event, Fact, Lifetime, Published, Query, Question, Report, RequestId, Status, pmi,
};

const SET_MEMBERS: &str = "pmix.qry.pmems";
const PROCESSES: &str = "pmix.qry.ptable";
const LOCAL_PROCESSES: &str = "pmix.qry.lptable";
const QUERIES: [(&str, Query); 6] = [
    ("pmix.qry.ns", Query::Namespaces),
    ("pmix.qry.psetnum", Query::SetCount),
    ("pmix.qry.psets", Query::SetNames),
    ("pmix.alloc.id", Query::AllocationId),
    ("pmix.alist", Query::AllocatedNodes),
    ("pmix.time.remaining", Query::TimeRemaining),
];

#[derive(Debug, Default)]
pub(super) struct HostRequests {
    issued: u64,
    open: HashMap<RequestId, Caller>,
}

impl HostRequests {
    pub fn ask(&mut self, caller: Caller, question: Question, outbox: &mut Outbox) {
        outbox.report(Report::Ask(self.add(caller), caller.proc(), question));
    }

    pub fn add(&mut self, caller: Caller) -> RequestId {
        self.issued += 1;
        self.open.insert(RequestId(self.issued), caller);
        RequestId(self.issued)
    }

    /// Answers the request that raised `event`, if that was made on this node.
    pub fn confirm(&mut self, event: &Event, outbox: &mut Outbox) {
        let is_ours =
            |id: &RequestId| self.open.get(id).is_some_and(|it| it.proc() == event.source);
        if let Some(id) = event.request.filter(is_ours) {
            self.answer(id, Answer::Plain(Status::Success), outbox);
        }
    }

    pub fn abandon(&mut self, call: Call, outbox: &mut Outbox) {
        for (id, _) in self.open.extract_if(|_, caller| *caller == Caller::Pmix(call)) {
            outbox.report(Report::Ask(id, call.peer.proc, Question::Abandoned));
        }
    }

    pub fn waiting(&self) -> impl Iterator<Item = Proc> {
        self.open.values().map(|caller| caller.proc())
    }

    pub fn forget(&mut self, job: JobId) {
        self.open.retain(|_, caller| caller.proc().job != job);
    }

    pub fn answer(&mut self, id: RequestId, answer: Answer, outbox: &mut Outbox) {
        let Some(caller) = self.open.remove(&id) else { return };
        match (caller, answer) {
            (_, Answer::Plain(status)) => outbox.conclude(caller, status),
            (Caller::Pmix(call), Answer::Spawned(namespace)) => {
                outbox.reply(call, |reply| reply.status(Status::Success).text(&namespace))
            }
            (Caller::Pmi(call), Answer::Spawned(namespace)) => {
                outbox.pmi_reply(call, true, &[("jobid", namespace.as_bytes())])
            }
            (Caller::Pmix(call), Answer::Found(found)) => outbox.reply(call, |reply| {
                let entry = |it: &Published| {
                    let value = unpack(&it.value).filter(|value| reply.knows(value))?;
                    Some(Data::Several(vec![
                        Data::proc(&it.namespace, it.rank.0),
                        Data::Bytes(it.key.clone()),
                        Data::Value(value.into()),
                    ]))
                };
                let entries = Vec::from_iter(found.iter().filter_map(entry));
                reply.status(Status::Success).array(code::PUBLISHED, &entries)
            }),
            (Caller::Pmi(call), Answer::Found(found)) => match found
                .first()
                .and_then(|it| unpack(&it.value)?.to_text())
            {
                Some(port) => outbox.pmi_reply(
                    call,
                    true,
                    &[(if call.version == pmi::Version::One { "port" } else { "value" }, &port)],
                ),
                None => outbox.conclude(caller, Status::NotFound),
            },
            (Caller::Pmix(call), Answer::Facts(facts)) if !facts.is_empty() => {
                outbox.reply(call, |reply| {
                    reply
                        .status(Status::Success)
                        .infos(&Vec::from_iter(facts.into_iter().map(result)))
                })
            }
            (_, Answer::Facts(_)) => outbox.conclude(caller, Status::NotFound),
        }
    }
}

pub(super) fn pack(value: Value) -> Bytes {
    Packer::new(Format::V41).item(code::VALUE, &Data::Value(value.into())).finish()
}

fn unpack(packed: &Bytes) -> Option<Value> {
    if let Ok(Data::Value(value)) = Unpacker::new(Format::V41, packed).item(code::VALUE) {
        Some(*value)
    } else {
        None
    }
}

/// Reads a request to publish. Its data and its directives come in one list.
pub(super) fn publication(infos: &Infos) -> Result<Question, Status> {
    let lifetime = match infos.number("pmix.persist") {
        Some(1) => Lifetime::FirstRead,
        Some(2) => Lifetime::Rank,
        Some(3) | None => Lifetime::Job,
        Some(_) => Lifetime::Run,
    };
    let data = infos.0.iter().filter(|info| !info.key.starts_with(b"pmix."));
    let pairs = Vec::from_iter(data.map(|info| (info.key.clone(), pack(info.value.clone()))));
    let is_for_own_job = infos.number("pmix.range") == Some(super::events::range::NAMESPACE.into());
    if pairs.is_empty() {
        Err(Status::BadParameter)
    } else {
        Ok(Question::Publish { pairs, lifetime, is_for_own_job })
    }
}

pub(super) fn lookup(keys: Vec<Bytes>, options: &Infos) -> Result<Question, Status> {
    // The Standard has a count, in which 0 is all. Open MPI sends a flag.
    let needed = match options.all("pmix.wait").next() {
        None => 0,
        Some(Value { code: code::BOOL, .. }) => usize::from(options.flag("pmix.wait")) * keys.len(),
        Some(count) => Some(count.data.number() as usize)
            .filter(|it| (1..keys.len()).contains(it))
            .unwrap_or(keys.len()),
    };
    if keys.is_empty() { Err(Status::BadParameter) } else { Ok(Question::Lookup { keys, needed }) }
}

pub(super) fn queries(queries: &[Data]) -> Result<Question, Status> {
    let mut known = Vec::new();
    for query in queries {
        let qualifiers = query.part(1).infos();
        known.extend(query.part(0).parts().iter().map(Data::bytes).filter_map(|key| match key {
            _ if key == SET_MEMBERS => qualifiers.string("pmix.pset.nm").map(Query::SetMembers),
            _ if key == PROCESSES => Some(Query::Processes(qualifiers.string("pmix.nspace"))),
            _ if key == LOCAL_PROCESSES => Some(Query::LocalProcesses {
                namespace: qualifiers.string("pmix.nspace"),
                host: qualifiers.string("pmix.hname"),
            }),
            _ => QUERIES.into_iter().find(|(name, _)| key == name).map(|(_, query)| query),
        }));
    }
    if known.is_empty() { Err(Status::NotSupported) } else { Ok(Question::Query(known)) }
}

fn result((query, fact): (Query, Fact)) -> Info {
    let qualified = match query {
        Query::Processes(_) => PROCESSES,
        Query::LocalProcesses { .. } => LOCAL_PROCESSES,
        _ => SET_MEMBERS,
    };
    let key =
        QUERIES.into_iter().find(|(_, known)| *known == query).map_or(qualified, |(key, _)| key);
    let value = match fact {
        Fact::Names(names) => Value::text(names.join(",")),
        Fact::Count(count) => Value::number(code::SIZE, count as i64),
        Fact::Seconds(seconds) => Value::number(code::UINT32, seconds),
        Fact::Processes(rows) => Value::array(
            code::PROC_INFO,
            rows.into_iter().map(|it| {
                const RUNNING: i64 = 5;
                const CONNECTED: i64 = 6;
                let state = if it.is_connected { CONNECTED } else { RUNNING };
                let numbers = [it.pid.into(), state].map(Data::Number);
                let names = [
                    Data::proc(&it.namespace, it.rank.0),
                    Data::text(it.host),
                    Data::text(it.program),
                ];
                Data::Several(names.into_iter().chain(numbers).collect())
            }),
        ),
        Fact::Ranks(jobs) => Value::array(
            code::PROC,
            jobs.iter().flat_map(|(job, ranks)| ranks.iter().map(|rank| Data::proc(job, rank))),
        ),
    };
    info(key, value)
}
