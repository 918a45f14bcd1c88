//! Compression of ranks' data between nodes, and expansion of the strings that clients compress.
//!
//! Both are in libpmix's layout: the expanded length in the host's byte order, then a zlib stream.

use std::io::{Read, Write};

use bytes::Bytes;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use mca::{Component, Framework, Param, Settings};
use serde::{Deserialize, Serialize};

use crate::Malformed;

pub(crate) static FRAMEWORK: Framework<()> = Framework::new(
    "pcompress",
    "Compressing large data",
    &[&Component::new("zlib", "zlib", ()).with(&[&LIMIT.declaration])],
)
.shared_with_libpmix(&["zlibng"]);

static LIMIT: Param<u32> =
    Param::new("pcompress_zlib_limit", "4096", "The length from which data is compressed");

/// The longest that anything may be once expanded.
const MAX_LENGTH: usize = 64 << 20;

/// The length from which to compress, if at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Compressor(Option<u32>);

impl Compressor {
    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        let limit = settings.get(&LIMIT)?.value;
        Ok(Self(FRAMEWORK.select(settings)?.first().map(|_| limit)))
    }

    /// `None` where it is not worth it.
    pub fn compress(self, bytes: &[u8]) -> Option<Bytes> {
        self.0.filter(|&limit| (limit as usize..=MAX_LENGTH).contains(&bytes.len()))?;
        let mut encoder = ZlibEncoder::new(
            Vec::from((bytes.len() as u32).to_ne_bytes()),
            flate2::Compression::fast(),
        );
        let packed = encoder.write_all(bytes).and_then(|()| encoder.finish()).ok()?;
        (packed.len() < bytes.len()).then(|| packed.into())
    }
}

pub(crate) fn expand(packed: &[u8]) -> Result<Bytes, Malformed> {
    let (&length, stream) = packed.split_first_chunk().ok_or(Malformed)?;
    let length = Some(u32::from_ne_bytes(length) as usize)
        .filter(|&it| it <= MAX_LENGTH)
        .ok_or(Malformed)?;
    let mut bytes = Vec::new();
    let read = ZlibDecoder::new(stream).take(length as u64 + 1).read_to_end(&mut bytes);
    if read.is_ok_and(|read| read == length) { Ok(bytes.into()) } else { Err(Malformed) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_text_is_compressed_and_it_comes_back_whole() {
        let compressor = Compressor::select(&Settings::default()).unwrap();
        assert_eq!(compressor.compress(&[b'x'; 4095]), None);
        assert_eq!(
            expand(&compressor.compress(&[b'x'; 4096]).unwrap()).unwrap(),
            [b'x'; 4096].as_slice()
        );
    }

    #[test]
    fn data_cannot_expand_past_its_own_claim_or_the_cap() {
        let packed = Compressor(Some(0)).compress(&[0; 9999]).unwrap();
        for claim in [9998, 10_000, MAX_LENGTH as u32 + 1] {
            assert_eq!(expand(&[&claim.to_ne_bytes(), &packed[4..]].concat()), Err(Malformed));
        }
    }
}
