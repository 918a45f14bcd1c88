//! Telling builds of prun apart. A link's messages have no versions, so both of its ends must be
//! built from the same source.

use std::io;
use std::sync::OnceLock;

use super::LinkError;

static BUILD: OnceLock<&str> = OnceLock::new();

/// Sets the build's id, which is the hash of the source. The top-level package computes it, so that
/// an edit elsewhere does not rebuild this crate.
pub fn set(hash: &'static str) {
    _ = BUILD.set(hash);
}

pub fn own() -> &'static str {
    BUILD.get().unwrap_or(&"unknown")
}

/// Puts our build's id in front of `text`, which is meant for another prun process.
pub fn tag(text: &str) -> String {
    format!("{}.{text}", own())
}

/// Undoes [`tag`]. Fails if another build made the tag.
pub fn untag(tagged: &str) -> io::Result<&str> {
    let text = tagged.strip_prefix(own()).and_then(|rest| rest.strip_prefix('.'));
    text.ok_or_else(|| io::Error::other(LinkError::other_build()))
}
