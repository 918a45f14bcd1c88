//! A value as one word of text, for a daemon's command line, input or output. It needs no quotes.

use std::io;

use prm::plm::build;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn encode(value: &impl Serialize) -> io::Result<String> {
    Ok(build::tag(&hex::encode(postcard::to_stdvec(value).map_err(io::Error::other)?)))
}

/// Refuses a word from another build.
pub fn decode<T: DeserializeOwned>(word: &str) -> io::Result<T> {
    let bytes = hex::decode(build::untag(word)?).map_err(io::Error::other)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
