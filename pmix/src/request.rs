//! The requests of PMIx clients, parsed.

use bytes::Bytes;

use crate::bfrops::{Data, Format, Info, Infos, Unpacker, WireProc, code};
use crate::ptl::Version;
use crate::{Malformed, Purpose};

/// Special rank numbers.
pub(crate) const EVERY_RANK: u32 = u32::MAX - 1;
pub(crate) const LOCAL_RANKS: [u32; 2] = [u32::MAX - 2, u32::MAX - 4];

pub(crate) mod command {
    pub const JOB_INFO: u8 = 0;
    pub const ABORT: u8 = 1;
    pub const COMMIT: u8 = 2;
    pub const FENCE: u8 = 3;
    pub const GET: u8 = 4;
    pub const FINALIZE: u8 = 5;
    pub const PUBLISH: u8 = 6;
    pub const LOOKUP: u8 = 7;
    pub const UNPUBLISH: u8 = 8;
    pub const SPAWN: u8 = 9;
    pub const CONNECT: u8 = 10;
    pub const DISCONNECT: u8 = 11;
    pub const NOTIFY: u8 = 12;
    pub const REGISTER_EVENTS: u8 = 13;
    pub const DEREGISTER_EVENTS: u8 = 14;
    pub const QUERY: u8 = 15;
    pub const LOG: u8 = 16;
    pub const JOB_CONTROL: u8 = 18;
    pub const MONITOR: u8 = 19;
    pub const PULL: u8 = 22;
    pub const GROUP: u8 = 24;
    pub const UNGROUP: u8 = 28;
    pub const END_PULL: u8 = 29;
    pub const REFRESH: u8 = 33;
    pub const RESOLVE_PEERS: u8 = 37;
    pub const RESOLVE_NODES: u8 = 38;
}

/// From this release on, a group's members travel with its destruction and with the reply to its
/// construction.
pub(crate) const KNOWS_MEMBERS: Version = [4, 2, 4];

#[derive(Debug)]
pub(crate) enum Request {
    JobInfo,
    Abort {
        code: i32,
        message: Bytes,
    },
    /// Key-values in format v41, for those scopes that have anything new.
    Commit {
        local: Option<Bytes>,
        remote: Option<Bytes>,
    },
    Collective(Purpose, Vec<WireProc>, Infos),
    /// An empty key asks for all that the target has.
    Get {
        target: WireProc,
        options: Infos,
        key: Bytes,
    },
    Refresh(WireProc),
    ResolveNodes {
        namespace: Bytes,
    },
    ResolvePeers {
        host: Bytes,
        namespace: Bytes,
    },
    Finalize,
    Publish(Infos),
    Lookup(Vec<Bytes>, Infos),
    Unpublish(Vec<Bytes>),
    Spawn(Infos, Vec<Data>),
    Notify {
        code: i32,
        range: u8,
        infos: Infos,
    },
    /// An empty list of codes registers a default handler.
    Register(Vec<i32>),
    /// It takes no reply. One would make the client print an error.
    Deregister(Vec<i32>),
    /// Each key with its qualifiers.
    Query(Vec<Data>),
    JobControl(Vec<WireProc>, Infos),
    /// The data, and the directives.
    Log(Infos, Infos),
    Monitor {
        what: Info,
        alert: i32,
        options: Infos,
    },
    Pull {
        procs: Vec<WireProc>,
        /// One bit for each stream.
        channels: u16,
        id: i64,
    },
    EndPull(i64),
    NotServed,
}

impl Request {
    pub fn parse(body: &Bytes, format: Format, version: Version) -> Result<Self, Malformed> {
        let body = &mut Unpacker::new(format, body);
        Ok(match body.number(code::BYTE)? as u8 {
            command::JOB_INFO => Self::JobInfo,
            command::ABORT => {
                Self::Abort { code: body.number(code::STATUS)? as i32, message: body.text()? }
            }
            command::COMMIT => commit(body, format)?,
            command::FENCE => Self::Collective(Purpose::Plain, body.procs()?, body.infos()?),
            command::CONNECT => Self::Collective(Purpose::Connect, body.procs()?, body.infos()?),
            command::DISCONNECT => {
                Self::Collective(Purpose::Disconnect, body.procs()?, body.infos()?)
            }
            command::GROUP => {
                Self::Collective(Purpose::Group(body.text()?), body.procs()?, body.infos()?)
            }
            command::UNGROUP => {
                let name = body.text()?;
                if version >= KNOWS_MEMBERS {
                    body.procs()?;
                }
                Self::Collective(
                    Purpose::Ungroup(name.clone()),
                    vec![(name, EVERY_RANK)],
                    body.infos()?,
                )
            }
            command::GET => Self::Get {
                target: target(body)?,
                options: body.infos()?,
                key: if body.is_empty() { Bytes::new() } else { body.text()? },
            },
            command::REFRESH => Self::Refresh(target(body)?),
            command::RESOLVE_NODES => Self::ResolveNodes { namespace: body.text()? },
            command::RESOLVE_PEERS => {
                Self::ResolvePeers { host: body.text()?, namespace: body.text()? }
            }
            command::FINALIZE => Self::Finalize,
            command::PUBLISH => {
                Self::Publish(body.number(code::UINT32).and_then(|_uid| body.infos())?)
            }
            command::LOOKUP => Self::Lookup(keys(body)?, body.infos()?),
            command::UNPUBLISH => Self::Unpublish(keys(body)?),
            command::SPAWN => Self::Spawn(body.infos()?, body.array(code::APP)?),
            command::NOTIFY => Self::Notify {
                code: body.number(code::STATUS)? as i32,
                range: body.number(code::BYTE)? as u8,
                infos: body.infos()?,
            },
            command::REGISTER_EVENTS => Self::Register(
                body.array(code::STATUS)?.iter().map(|it| it.number() as i32).collect(),
            ),
            command::DEREGISTER_EVENTS => Self::Deregister(
                std::iter::from_fn(|| Some(body.number(code::STATUS).ok()? as i32)).collect(),
            ),
            command::QUERY => Self::Query(body.array(code::QUERY)?),
            command::JOB_CONTROL => Self::JobControl(body.procs()?, body.infos()?),
            // A tool that was given a URI assumes an old server, and sends no time stamp.
            command::LOG => {
                let mut stamped = body.clone();
                stamped
                    .number(code::UINT64)
                    .and_then(|_| log(&mut stamped))
                    .or_else(|_| log(body))?
            }
            command::MONITOR => {
                let Data::Info(what) = body.item(code::INFO)? else { return Err(Malformed) };
                Self::Monitor {
                    what: *what,
                    alert: body.number(code::STATUS)? as i32,
                    options: body.infos()?,
                }
            }
            command::PULL => {
                let (procs, _directives) = (body.procs()?, body.infos()?);
                let channels = body.number(code::UINT16)? as u16;
                Self::Pull { procs, channels, id: body.number(code::SIZE)? }
            }
            command::END_PULL => Self::EndPull(body.infos().and_then(|_| body.number(code::SIZE))?),
            _ => Self::NotServed,
        })
    }
}

fn target(body: &mut Unpacker<'_>) -> Result<WireProc, Malformed> {
    Ok((body.text()?, body.number(code::RANK)? as u32))
}

fn log(body: &mut Unpacker<'_>) -> Result<Request, Malformed> {
    Some(Request::Log(body.infos()?, body.infos()?)).filter(|_| body.is_empty()).ok_or(Malformed)
}

fn keys(body: &mut Unpacker<'_>) -> Result<Vec<Bytes>, Malformed> {
    let (_uid, count) = (body.number(code::UINT32)?, body.number(code::SIZE)?);
    (0..count).map(|_| body.text()).collect()
}

/// Pairs of a scope and a buffer with all that was ever put in it. A global value comes in both.
fn commit(body: &mut Unpacker<'_>, format: Format) -> Result<Request, Malformed> {
    const LOCAL: i64 = 1;
    const REMOTE: i64 = 2;
    let (mut local, mut remote) = (None, None);
    while !body.is_empty() {
        let (scope, buffer) = (body.number(code::BYTE)?, body.item(code::BUFFER)?);
        let key_values = Some(format.translate(buffer.part(1).bytes(), Format::V41)?);
        match scope {
            LOCAL => local = key_values,
            REMOTE => remote = key_values,
            _ => return Err(Malformed),
        }
    }
    Ok(Request::Commit { local, remote })
}
