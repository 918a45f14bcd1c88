//! Parsing the values of options. Each error completes the sentence "OPTION must be ...".

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use mca::Value;

pub type ParseResult<T = ()> = Result<T, String>;

/// Replaces each `{}` in `template` with `value`.
pub fn fill(template: &str, value: &OsStr) -> OsString {
    Vec::from_iter(template.split("{}").map(OsStr::new)).join(value)
}

pub fn parsed<T>(
    value: &OsStr,
    parse: impl FnOnce(&str) -> Option<T>,
    expected: &str,
) -> ParseResult<T> {
    value.to_str().and_then(parse).ok_or_else(|| expected.to_owned())
}

pub fn items(list: &OsStr) -> impl Iterator<Item = &OsStr> {
    list.as_bytes()
        .split(|&byte| byte == b',')
        .filter(|item| !item.is_empty())
        .map(OsStr::from_bytes)
}

/// Parses a count. As in mpirun, 0 means that no count was given.
pub fn count(value: &OsStr) -> ParseResult<Option<u32>> {
    let expected = format!("a whole number up to the cap of {}", rmaps::MAX_RANKS);
    let count = parsed(
        value,
        |text| text.parse().ok().filter(|&count| count <= rmaps::MAX_RANKS),
        &expected,
    )?;
    Ok((count > 0).then_some(count))
}

pub fn seconds(value: &OsStr) -> ParseResult<Duration> {
    Duration::parse(value).ok_or_else(|| Duration::EXPECTED.to_owned())
}

/// Parses a boolean. Intel MPI's `enable` and `disable` are accepted too.
pub fn switch(value: &OsStr) -> ParseResult<bool> {
    let intel = || (value == "enable" || value == "disable").then_some(value == "enable");
    bool::parse(value).or_else(intel).ok_or_else(|| bool::EXPECTED.to_owned())
}
