//! Serving PMI-1 and PMI-2 requests.

use std::path::PathBuf;

use bytes::{Bytes, BytesMut};
use rmaps::Proc;

use super::collective::Entrant;
use super::holding::Stop;
use super::job::Job;
use super::outbox::{Caller, Outbox, PMI_REQUEST_COST, PmiCall, found};
use super::{Action, Cleanup, Client, Server, Stage, host_requests, spawn, topology};
use crate::bfrops::Value;
use crate::fence::Record;
use crate::pmi::{MAX_KEY, MAX_NAME, MAX_VALUE, Message, Version, process_mapping};
use crate::{Fence, Lifetime, Malformed, Purpose, Question, Report, Status};

/// The most programs in one spawn.
const MAX_BLOCKS: usize = 1024;

#[derive(Debug, Default)]
pub(super) struct Session {
    version: Version,
    /// A PMI-1 spawn comes as one message per program, and only the last is answered.
    spawn: Vec<Message>,
}

#[derive(Clone, Copy)]
enum Command {
    Init,
    FullInit,
    Maxes,
    AppNumber,
    UniverseSize,
    Name,
    Put,
    Get,
    Barrier,
    PutOnNode,
    GetOnNode,
    Publish,
    Lookup,
    Unpublish,
    Spawn,
    Connect,
    Abort,
    Finalize,
    Unknown,
}

/// PMI-1's requests, each with the name of its reply.
#[rustfmt::skip]
const ONE: &[(&str, &str, Command)] = &[
    ("init", "response_to_init", Command::Init), ("get_maxes", "maxes", Command::Maxes),
    ("get_appnum", "appnum", Command::AppNumber), ("get_universe_size", "universe_size", Command::UniverseSize),
    ("get_my_kvsname", "my_kvsname", Command::Name), ("put", "put_result", Command::Put),
    ("get", "get_result", Command::Get), ("barrier_in", "barrier_out", Command::Barrier),
    ("publish_name", "publish_result", Command::Publish), ("lookup_name", "lookup_result", Command::Lookup),
    ("unpublish_name", "unpublish_result", Command::Unpublish), ("spawn", "spawn_result", Command::Spawn),
    ("abort", "", Command::Abort), ("finalize", "finalize_ack", Command::Finalize),
];

/// PMI-2 names a reply after its request.
#[rustfmt::skip]
const TWO: &[(&str, Command)] = &[
    ("fullinit", Command::FullInit), ("job-getid", Command::Name), ("kvs-put", Command::Put),
    ("kvs-get", Command::Get), ("info-getjobattr", Command::Get), ("kvs-fence", Command::Barrier),
    ("info-putnodeattr", Command::PutOnNode), ("info-getnodeattr", Command::GetOnNode),
    ("name-publish", Command::Publish), ("name-lookup", Command::Lookup), ("name-unpublish", Command::Unpublish),
    ("spawn", Command::Spawn), ("job-connect", Command::Connect), ("job-disconnect", Command::Connect),
    ("abort", Command::Abort), ("finalize", Command::Finalize), ("ring", Command::Unknown),
];

impl Server {
    pub(super) fn read_pmi(
        &mut self,
        proc: Proc,
        input: &mut BytesMut,
        session: &mut Session,
    ) -> Result<(), Malformed> {
        while let Some(message) = session.version.take(input)? {
            let name = message.field("cmd").or(message.field("mcmd")).ok_or(Malformed)?;
            let known = match session.version {
                Version::One => ONE.iter().find(|it| name == it.0).map(|it| (it.1, it.2)),
                Version::Two => TWO.iter().copied().find(|it| name == it.0),
            };
            let (answer, command) = known.unwrap_or(("unknown", Command::Unknown));
            self.outbox.charge(Client::Pmi(proc), PMI_REQUEST_COST);
            self.serve_pmi(
                PmiCall { proc, version: session.version, answer },
                command,
                message,
                session,
            )?;
        }
        Ok(())
    }

    fn serve_pmi(
        &mut self,
        call: PmiCall,
        command: Command,
        message: Message,
        session: &mut Session,
    ) -> Result<(), Malformed> {
        let (caller, proc) = (Caller::Pmi(call), call.proc);
        let job = self.jobs.get_mut(&proc.job).ok_or(Malformed)?;
        let service = || message.field("service").or(message.field("name")).ok_or(Malformed);
        let question = match command {
            Command::Publish => {
                let port =
                    host_requests::pack(Value::text(message.field("port").ok_or(Malformed)?));
                Some(Question::Publish {
                    pairs: vec![(service()?, port)],
                    lifetime: Lifetime::Run,
                    is_for_own_job: false,
                })
            }
            Command::Lookup => Some(Question::Lookup { keys: vec![service()?], needed: 0 }),
            Command::Unpublish => Some(Question::Unpublish(vec![service()?])),
            Command::Spawn if call.version == Version::Two => spawn::from_pmi2(&message),
            Command::Spawn => {
                let is_last = message.number("spawnssofar") == message.number("totspawns");
                session.spawn.push(message);
                match is_last {
                    true => spawn::from_pmi1(&std::mem::take(&mut session.spawn)),
                    false => {
                        self.outbox.refund(Client::Pmi(proc), PMI_REQUEST_COST);
                        return if session.spawn.len() < MAX_BLOCKS {
                            Ok(())
                        } else {
                            Err(Malformed)
                        };
                    }
                }
            }
            Command::Barrier => {
                let members = [(proc.job, (0..job.info.layout.size()).into())].into();
                self.enter(Fence { purpose: Purpose::Pmi, members }, Entrant::plain(caller));
                return Ok(());
            }
            Command::Get if message.field("key").is_some_and(|key| key == topology::PMI_KEY) => {
                self.tell_topology(caller);
                return Ok(());
            }
            _ => return job.serve_pmi(call, command, &message, session, &mut self.outbox),
        };
        match question {
            Some(question) => self.host_requests.ask(caller, question, &mut self.outbox),
            None => self.outbox.conclude(caller, Status::BadParameter),
        }
        Ok(())
    }
}

impl Job {
    /// The requests that this node can answer alone.
    fn serve_pmi(
        &mut self,
        call: PmiCall,
        command: Command,
        message: &Message,
        session: &mut Session,
        outbox: &mut Outbox,
    ) -> Result<(), Malformed> {
        let field = |name| message.field(name).ok_or(Malformed);
        let text = |value: &dyn ToString| Bytes::from(value.to_string());
        let (proc, size) = (call.proc, self.info.layout.size());
        let app = self.info.layout.location(proc.rank).ok_or(Malformed)?.app;
        let fields = match command {
            Command::Init => {
                self.start_pmi(proc, outbox);
                session.version = if message.number("pmi_version") == Some(2) {
                    Version::Two
                } else {
                    Version::One
                };
                self.arrive(proc.rank, Stop::PmiInit(call, session.version), outbox);
                return Ok(());
            }
            Command::FullInit => {
                let parent =
                    self.info.origin.as_ref().map(|it| ("spawner-jobid", text(&it.parent.0)));
                let fields = [
                    ("pmi-version", "2".into()),
                    ("pmi-subversion", "0".into()),
                    ("rank", text(&proc.rank)),
                    ("size", text(&size)),
                    ("appnum", text(&app)),
                ];
                fields.into_iter().chain(parent).collect()
            }
            Command::Maxes => vec![
                ("kvsname_max", text(&MAX_NAME)),
                ("keylen_max", text(&MAX_KEY)),
                ("vallen_max", text(&MAX_VALUE)),
            ],
            Command::AppNumber => vec![("appnum", text(&app))],
            Command::UniverseSize => vec![("size", text(&self.info.universe))],
            Command::Name => vec![(
                if call.version == Version::One { "kvsname" } else { "jobid" },
                text(&self.info.namespace),
            )],
            Command::Put => {
                self.pmi.values.insert(field("key")?, field("value")?);
                self.pmi.puts.push(Record::Put(field("key")?, field("value")?));
                Vec::new()
            }
            Command::PutOnNode => {
                let (key, value) = (field("key")?, field("value")?);
                self.pmi
                    .waiting
                    .extract_if(.., |(wanted, _)| *wanted == key)
                    .for_each(|(_, call)| found(call, Some(&value), outbox));
                self.pmi.attributes.insert(key, value);
                Vec::new()
            }
            Command::Get | Command::GetOnNode => {
                let key = field("key")?;
                let value = match (command, &key[..]) {
                    (Command::GetOnNode, _) => self.pmi.attributes.get(&key).cloned(),
                    (_, b"PMI_process_mapping") => {
                        process_mapping(&self.info.layout).map(Bytes::from)
                    }
                    (_, b"universeSize") => Some(text(&self.info.universe)),
                    _ => self.pmi.values.get(&key).cloned(),
                };
                match value.is_none() && message.field("wait").is_some_and(|it| it == "TRUE") {
                    true => self.pmi.waiting.push((key, call)),
                    false => found(call, value.as_ref(), outbox),
                }
                return Ok(());
            }
            Command::Connect => vec![("kvscopy", "FALSE".into())],
            Command::Abort => {
                let (code, words) = (
                    message.number("exitcode").unwrap_or(1),
                    message.field("msg").unwrap_or_default(),
                );
                outbox.report(Report::Aborted {
                    proc,
                    code,
                    message: String::from_utf8_lossy(&words).into_owned(),
                });
                return Ok(());
            }
            Command::Finalize => {
                self.stages.insert(proc.rank, Stage::Finalized);
                // The rank may go on to run another program.
                session.version = Version::One;
                Vec::new()
            }
            _ => {
                outbox.conclude(Caller::Pmi(call), Status::NotSupported);
                return Ok(());
            }
        };
        outbox.pmi_reply(
            call,
            true,
            &Vec::from_iter(fields.iter().map(|(name, value)| (*name, &value[..]))),
        );
        Ok(())
    }

    fn start_pmi(&mut self, proc: Proc, outbox: &mut Outbox) {
        self.stages.insert(proc.rank, Stage::Initialized);
        if !std::mem::replace(&mut self.pmi.is_used, true) {
            outbox.report(Report::NeedsAll(proc.job));
            outbox
                .actions
                .extend(self.mpich_segments().map(|path| Action::Register(Cleanup::File, path)));
        }
    }

    /// MPICH 5.0 keeps its shared memory under these names until it finalizes, so a job that is
    /// killed leaves them. The names hold an FNV-1a hash of the name that we gave the job.
    fn mpich_segments(&self) -> [PathBuf; 2] {
        let mix = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(16_777_619);
        let (world, node) = (
            self.info.namespace.bytes().fold(2_166_136_261, mix),
            self.info.here.1.map_or(0, |node| node.0),
        );
        ["shm", "vci"].map(|kind| format!("/dev/shm/mpich_{kind}_{world:x}_{node}").into())
    }
}
