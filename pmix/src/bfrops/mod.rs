//! Buffer operations: PMIx's values as bytes.
//!
//! Each type has a [`shape`], which one packer and one unpacker follow in both formats. Buffers are
//! not self-describing. An item at the top level starts with a count, and the parts of an item do not.

mod pack;
mod shape;
#[cfg(test)]
mod tests;
mod unpack;
mod value;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub(crate) use self::pack::Packer;
pub(crate) use self::shape::code;
pub(crate) use self::unpack::Unpacker;
pub(crate) use self::value::{Data, Info, Infos, Value, WireProc, info};
use crate::Malformed;
use crate::psquash::Coding;

pub(crate) static FRAMEWORK: mca::Framework<Format> = mca::Framework::new(
    "bfrops",
    "PMIx's wire formats",
    &[
        &mca::Component::new("v41", "PMIx 4.1 and later", Format::V41),
        &mca::Component::new("v3", "PMIx 3", Format::V3),
    ],
)
.shared_with_libpmix(&["v12", "v20", "v21", "v4"]);

/// The wire format. Each client chooses its own. What is stored, or sent between nodes, is in `V41`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Format {
    V3,
    V41,
}

impl Format {
    /// Tools of libpmix 6 name newer formats, which only add types.
    pub fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"v3" => Some(Self::V3),
            b"v41" | b"v51" | b"v61" => Some(Self::V41),
            _ => None,
        }
    }

    pub fn coding(self) -> Coding {
        if self == Self::V3 { Coding::Fixed } else { Coding::Flexible }
    }

    /// The same key-values in another format, without those that it has no type for.
    pub fn translate(self, key_values: Bytes, wanted: Self) -> Result<Bytes, Malformed> {
        if self == wanted {
            return Ok(key_values);
        }
        let mut packer = Packer::new(wanted);
        packer.key_values(&Unpacker::new(self, &key_values).key_values()?);
        Ok(packer.finish())
    }
}
