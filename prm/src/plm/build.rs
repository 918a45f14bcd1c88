//! Telling builds of prun apart. A link's messages have no versions, so both of its ends must be
//! built from the same source.

use std::io;
use std::sync::OnceLock;

use super::LinkError;

static BUILD: OnceLock<&str> = OnceLock::new();

/// The top-level package has the hash of the source, so that an edit does not rebuild this crate.
pub fn set(hash: &'static str) {
    _ = BUILD.set(hash);
}

pub fn own() -> &'static str {
    BUILD.get().unwrap_or(&"unknown")
}

/// Puts our build in front of a word for another prun.
pub fn tag(word: &str) -> String {
    format!("{}.{word}", own())
}

/// Undoes [`tag`], if the word comes from our own build.
pub fn untag(tagged: &str) -> io::Result<&str> {
    let word = tagged.strip_prefix(own()).and_then(|rest| rest.strip_prefix('.'));
    word.ok_or_else(|| io::Error::other(LinkError::other_build()))
}
