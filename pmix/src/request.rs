//! The requests of PMIx clients, parsed.

use crate::Malformed;
use crate::bfrops::{Info, Unpacker, Value, WireProc};
use crate::gds::Committed;

/// Ranks with a meaning of their own.
pub(crate) const EVERY_RANK: u32 = u32::MAX - 1;
pub(crate) const LOCAL_RANKS: [u32; 2] = [u32::MAX - 2, u32::MAX - 4];

mod command {
    pub const JOB_INFO: u8 = 0;
    pub const ABORT: u8 = 1;
    pub const COMMIT: u8 = 2;
    pub const FENCE: u8 = 3;
    pub const GET: u8 = 4;
    pub const FINALIZE: u8 = 5;
    pub const REGISTER_EVENTS: u8 = 13;
    pub const DEREGISTER_EVENTS: u8 = 14;
    pub const JOB_CONTROL: u8 = 18;
}

#[derive(Debug)]
pub(crate) enum Request<'a> {
    JobInfo,
    Abort {
        code: i32,
        message: &'a [u8],
    },
    Commit(Committed),
    Fence {
        procs: Vec<WireProc<'a>>,
        options: Options<'a>,
    },
    /// An empty key asks for all that the target has.
    Get {
        target: WireProc<'a>,
        key: &'a [u8],
        options: Options<'a>,
    },
    Finalize,
    RegisterEvents,
    /// It takes no reply. One would make the client print an error.
    DeregisterEvents,
    JobControl(Options<'a>),
    NotServed,
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        let mut body = Unpacker(body);
        Ok(match body.one()?.byte()? {
            command::JOB_INFO => Self::JobInfo,
            command::ABORT => {
                Self::Abort { code: body.one()?.signed()? as i32, message: body.one()?.string()? }
            }
            command::COMMIT => Self::Commit(committed(body)?),
            command::FENCE => Self::Fence { procs: body.procs()?, options: Options(body.infos()?) },
            command::GET => Self::Get {
                target: (body.one()?.string()?, body.one()?.unsigned()?),
                options: Options(body.infos()?),
                key: if body.0.is_empty() { b"" } else { body.one()?.string()? },
            },
            command::FINALIZE => Self::Finalize,
            command::REGISTER_EVENTS => Self::RegisterEvents,
            command::DEREGISTER_EVENTS => Self::DeregisterEvents,
            command::JOB_CONTROL => {
                let _targets = body.procs()?;
                Self::JobControl(Options(body.infos()?))
            }
            _ => Self::NotServed,
        })
    }
}

/// Pairs of a scope and a buffer of key-values. A global value comes in both scopes.
fn committed(mut body: Unpacker<'_>) -> Result<Committed, Malformed> {
    const LOCAL: u8 = 1;
    const REMOTE: u8 = 2;
    let mut committed = Committed::default();
    while !body.0.is_empty() {
        let (scope, _buffer_type) = (body.one()?.byte()?, body.one()?.byte()?);
        let key_values = body.bytes()?.to_vec().into();
        match scope {
            LOCAL => committed.local = key_values,
            REMOTE => committed.remote = key_values,
            _ => return Err(Malformed),
        }
    }
    Ok(committed)
}

/// The attributes that qualify a request.
#[derive(Debug)]
pub(crate) struct Options<'a>(Vec<Info<'a>>);

impl Options<'_> {
    fn values(&self, key: &str) -> impl Iterator<Item = &Value<'_>> {
        self.0.iter().filter(move |(name, _)| *name == key.as_bytes()).map(|(_, value)| value)
    }

    /// A flag that is named without a value is set.
    pub fn flag(&self, key: &str) -> bool {
        self.values(key).any(|value| matches!(value, Value::Bool(true) | Value::Undefined))
    }

    /// The items of the comma-separated lists under `key`.
    pub fn list(&self, key: &str) -> impl Iterator<Item = &[u8]> {
        let texts = self.values(key).filter_map(|value| match value {
            Value::String(text) => Some(text),
            _ => None,
        });
        texts.flat_map(|text| text.split(|&byte| byte == b','))
    }
}
