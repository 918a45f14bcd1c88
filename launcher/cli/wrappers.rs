//! Starting ranks under another program: Intel MPI's `-gtool`, and Open MPI's exec agent.

use std::ffi::{OsStr, OsString};

use mca::Value;
use protocol::Wrapper;
use rmaps::RangeSet;

use super::Options;
use super::values::{ParseResult, parsed};

const EXPECTED: &str = "a command and its ranks, as in 'valgrind -q:0,2-3' or 'aps:all=exclusive'";

pub fn for_all(options: &mut Options, command: Vec<OsString>) {
    options.wrappers.push(Wrapper { command, ranks: None, is_once_per_node: false });
}

pub fn agent(options: &mut Options, value: &OsStr) -> ParseResult {
    let command = Vec::parse(value).filter(|words| !words.is_empty()).ok_or("a command")?;
    for_all(options, command);
    Ok(())
}

/// Parses any number of `COMMAND:RANKS[=MODE]`, separated by semicolons or newlines.
pub fn tools(options: &mut Options, value: &OsStr) -> ParseResult {
    let all = |text: &str| {
        let specs = text.split([';', '\n']).map(str::trim).filter(|it| !it.is_empty());
        specs.filter(|it| !it.starts_with('#')).map(tool).collect::<Option<Vec<_>>>()
    };
    parsed(value, all, EXPECTED).map(|it| options.wrappers.extend(it))
}

pub fn tool_file(options: &mut Options, path: &OsStr) -> ParseResult {
    let text = mca::text::read(path.as_ref());
    let text = text.map_err(|error| format!("a file that can be read ({error})"))?;
    tools(options, text.as_ref()).map_err(|_| format!("a file in which each line is {EXPECTED}"))
}

fn tool(spec: &str) -> Option<Wrapper> {
    let (command, ranks) = spec.trim_matches('"').rsplit_once(':')?;
    let (ranks, mode) = ranks.split_once('=').unwrap_or((ranks, ""));
    Some(Wrapper {
        command: Vec::parse(command.as_ref()).filter(|words| !words.is_empty())?,
        ranks: if ranks.trim() == "all" { None } else { Some(RangeSet::parse(ranks)?) },
        // A tool that watches the whole node needs to run only once there.
        is_once_per_node: match mode {
            "" => false,
            "exclusive" | "node-wide" => true,
            _ => return None,
        },
    })
}
