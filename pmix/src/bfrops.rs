//! Buffer operations: PMIx's values as bytes, in format v41.
//!
//! Buffers are not self-describing. An item at the top level starts with a count; the parts of an
//! item do not. So callers write `packer.one().string(..)`.

use std::borrow::Cow;

use crate::{Malformed, psquash};

pub(crate) static FRAMEWORK: mca::Framework<()> = mca::Framework::new(
    "bfrops",
    "PMIx's wire formats",
    &[&mca::Component::new("v41", "PMIx 4.1 and later", ())],
)
.shared_with_libpmix(&["v12", "v20", "v21", "v3", "v4"]);

/// Arrays may hold arrays, but no client goes beyond a few levels.
const MAX_NESTING: u32 = 16;

mod code {
    pub const UNDEFINED: u64 = 0;
    pub const BOOL: u64 = 1;
    pub const STRING: u64 = 3;
    pub const UINT16: u64 = 13;
    pub const UINT32: u64 = 14;
    pub const PROC: u64 = 22;
    pub const INFO: u64 = 24;
    pub const BYTE_OBJECT: u64 = 27;
    pub const DATA_ARRAY: u64 = 39;
    pub const RANK: u64 = 40;
    /// Types that are only stepped over: byte, int8, uint8, persistence, pointer, scope, range.
    pub const OTHER_BYTES: [u64; 7] = [2, 7, 12, 30, 31, 32, 33];
    /// Likewise: size, pid, the remaining integers, time, status.
    pub const OTHER_NUMBERS: [u64; 10] = [4, 5, 6, 8, 9, 10, 11, 15, 19, 20];
    /// Likewise float and double, which travel as text.
    pub const OTHER_STRINGS: [u64; 2] = [16, 17];
}

/// A value of one of the types that the server sends or looks at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Value<'a> {
    /// No value, or one of a type that only clients care about.
    Undefined,
    Bool(bool),
    Uint16(u16),
    Uint32(u32),
    Rank(u32),
    String(Cow<'a, [u8]>),
    Bytes(Cow<'a, [u8]>),
    Infos(Vec<Info<'a>>),
}

pub(crate) type Info<'a> = (&'a [u8], Value<'a>);

/// A namespace and a rank, which may be one of the special ones.
pub(crate) type WireProc<'a> = (&'a [u8], u32);

#[derive(Debug, Default)]
pub(crate) struct Packer(pub Vec<u8>);

impl Packer {
    /// The count before a single top-level item.
    pub fn one(&mut self) -> &mut Self {
        self.signed(1)
    }

    pub fn signed(&mut self, value: i64) -> &mut Self {
        psquash::put_signed(&mut self.0, value);
        self
    }

    pub fn unsigned(&mut self, value: impl Into<u64>) -> &mut Self {
        psquash::put_unsigned(&mut self.0, value.into());
        self
    }

    pub fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn string(&mut self, text: &[u8]) -> &mut Self {
        self.signed(text.len() as i64 + 1).raw(text).raw(&[0])
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.unsigned(bytes.len() as u64).raw(bytes)
    }

    pub fn value(&mut self, value: &Value<'_>) -> &mut Self {
        match value {
            Value::Undefined => self.unsigned(code::UNDEFINED),
            Value::Bool(flag) => self.unsigned(code::BOOL).raw(&[u8::from(*flag)]),
            Value::Uint16(number) => self.unsigned(code::UINT16).unsigned(*number),
            Value::Uint32(number) => self.unsigned(code::UINT32).unsigned(*number),
            Value::Rank(rank) => self.unsigned(code::RANK).unsigned(*rank),
            Value::String(text) => self.unsigned(code::STRING).string(text),
            Value::Bytes(bytes) => self.unsigned(code::BYTE_OBJECT).bytes(bytes),
            Value::Infos(infos) => {
                self.unsigned(code::DATA_ARRAY).unsigned(code::INFO).unsigned(infos.len() as u64);
                let no_flags = 0u32;
                infos.iter().fold(self, |this, (key, value)| {
                    this.string(key).unsigned(no_flags).value(value)
                })
            }
        }
    }

    /// Each key and value as a top-level item.
    pub fn key_values(&mut self, pairs: &[Info<'_>]) -> &mut Self {
        pairs.iter().fold(self, |this, (key, value)| this.one().string(key).value(value))
    }
}

/// Reads in place. Nothing is allocated ahead of the bytes that justify it.
#[derive(Debug)]
pub(crate) struct Unpacker<'a>(pub &'a [u8]);

impl<'a> Unpacker<'a> {
    /// Steps over the count before a single top-level item.
    pub fn one(&mut self) -> Result<&mut Self, Malformed> {
        if self.signed()? == 1 { Ok(self) } else { Err(Malformed) }
    }

    pub fn signed(&mut self) -> Result<i64, Malformed> {
        psquash::take_signed(&mut self.0)
    }

    pub fn unsigned<T: TryFrom<u64>>(&mut self) -> Result<T, Malformed> {
        psquash::take_unsigned(&mut self.0)?.try_into().map_err(|_| Malformed)
    }

    pub fn raw(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(Malformed)
    }

    pub fn byte(&mut self) -> Result<u8, Malformed> {
        Ok(self.raw(1)?[0])
    }

    /// A null string reads as an empty one.
    pub fn string(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.signed()?.try_into().map_err(|_| Malformed)?;
        match self.raw(length)? {
            [] => Ok(&[]),
            [text @ .., 0] if !text.contains(&0) => Ok(text),
            _ => Err(Malformed),
        }
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.unsigned()?;
        self.raw(length)
    }

    pub fn procs(&mut self) -> Result<Vec<WireProc<'a>>, Malformed> {
        self.array(Self::proc)
    }

    pub fn infos(&mut self) -> Result<Vec<Info<'a>>, Malformed> {
        self.array(|this| this.info(0))
    }

    /// A top-level size, then the elements as one item, which is left out if there are none.
    fn array<T>(
        &mut self,
        element: impl Fn(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Vec<T>, Malformed> {
        let size: i64 = self.one()?.unsigned()?;
        if size > 0 && self.signed()? != size {
            return Err(Malformed);
        }
        (0..size).map(|_| element(self)).collect()
    }

    fn proc(&mut self) -> Result<WireProc<'a>, Malformed> {
        Ok((self.string()?, self.unsigned()?))
    }

    fn info(&mut self, depth: u32) -> Result<Info<'a>, Malformed> {
        let key = self.string()?;
        let (_flags, code): (u32, _) = (self.unsigned()?, self.unsigned()?);
        Ok((key, self.payload(code, depth)?))
    }

    fn payload(&mut self, code: u64, depth: u32) -> Result<Value<'a>, Malformed> {
        match code {
            code::UNDEFINED => Ok(Value::Undefined),
            code::BOOL => Ok(Value::Bool(self.byte()? != 0)),
            code::UINT16 => self.unsigned().map(Value::Uint16),
            code::UINT32 => self.unsigned().map(Value::Uint32),
            code::RANK => self.unsigned().map(Value::Rank),
            code::STRING => Ok(Value::String(self.string()?.into())),
            code::BYTE_OBJECT => Ok(Value::Bytes(self.bytes()?.into())),
            code::DATA_ARRAY if depth < MAX_NESTING => {
                match (self.unsigned()?, self.unsigned::<u64>()?) {
                    (code::UNDEFINED, _) => Ok(Value::Undefined),
                    (code::INFO, size) => (0..size)
                        .map(|_| self.info(depth + 1))
                        .collect::<Result<_, _>>()
                        .map(Value::Infos),
                    (code, size) => (0..size).try_fold(Value::Undefined, |none, _| {
                        self.payload(code, depth + 1).map(|_| none)
                    }),
                }
            }
            code::PROC => self.proc().map(|_| Value::Undefined),
            _ if code::OTHER_BYTES.contains(&code) => self.byte().map(|_| Value::Undefined),
            _ if code::OTHER_NUMBERS.contains(&code) => self.signed().map(|_| Value::Undefined),
            _ if code::OTHER_STRINGS.contains(&code) => self.string().map(|_| Value::Undefined),
            _ => Err(Malformed),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn value() -> impl Strategy<Value = Value<'static>> {
        let leaf = prop_oneof![
            Just(Value::Undefined),
            any::<bool>().prop_map(Value::Bool),
            any::<u16>().prop_map(Value::Uint16),
            any::<u32>().prop_map(Value::Uint32),
            any::<u32>().prop_map(Value::Rank),
            "[a-z]{0,200}".prop_map(|text| Value::String(text.into_bytes().into())),
            any::<Vec<u8>>().prop_map(|bytes| Value::Bytes(bytes.into())),
        ];
        leaf.prop_recursive(3, 20, 4, |inner| {
            prop::collection::vec((Just(b"key".as_slice()), inner), 0..4).prop_map(Value::Infos)
        })
    }

    fn unpack(bytes: &[u8]) -> Result<Value<'_>, Malformed> {
        let mut unpacker = Unpacker(bytes);
        let code = unpacker.unsigned()?;
        unpacker.payload(code, 0)
    }

    #[test]
    fn nesting_has_a_cap() {
        let nested = |levels| {
            let value =
                (0..levels).fold(Value::Undefined, |inner, _| Value::Infos(vec![(b"k", inner)]));
            unpack(&Packer::default().value(&value).0).map(drop)
        };
        assert_eq!((nested(MAX_NESTING), nested(MAX_NESTING + 1)), (Ok(()), Err(Malformed)));
    }

    proptest! {
        #[test]
        fn values_survive_the_round_trip_and_no_prefix_passes(value in value()) {
            let mut packer = Packer::default();
            packer.value(&value);
            prop_assert_eq!(unpack(&packer.0), Ok(value));
            prop_assert_eq!(unpack(&packer.0[..packer.0.len() - 1]), Err(Malformed));
        }
    }
}
