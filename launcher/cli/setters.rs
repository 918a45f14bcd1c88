//! The functions that check an option's value and store it in [`Options`].
//!
//! Each error completes the sentence "OPTION must be ...".

use std::cmp::Ordering;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mca::Value;
use pfexec::Signal;
use protocol::Hold;
use rmaps::{RangeSet, Topology};

use super::options::{Counts, Edit, NodeCount, Options};
use super::parameter_names::FORWARD;
use super::values::{ParseResult, count, fill, items, parsed, seconds, switch};
use super::wrappers;
use crate::request::Readers;
use crate::ui::console::{Pattern, Style};

pub fn verbose(options: &mut Options) {
    (options.views.allocation, options.views.map, options.views.defaults) = (true, true, true);
}

pub fn hydra_hosts(options: &mut Options, list: OsString) {
    (options.program.hosts, options.program.counts) =
        (vec![list.display().to_string()], Counts::Turns);
}

pub fn hydra_hostfile(options: &mut Options, path: OsString) {
    let program = &mut options.program;
    (program.hostfile, program.is_machinefile, program.counts) =
        (Some(path.into()), false, Counts::Turns);
}

/// Hydra's `-ppn`.
pub fn hydra_ppn(options: &mut Options, ranks: Option<u32>) {
    (options.program.ranks_per_node, options.program.repeats_count) = (ranks, true);
}

pub fn host_order(options: &mut Options, value: &OsStr) -> ParseResult {
    options.host_order = Some(match value.to_str() {
        Some("ascending") => Ordering::Less,
        Some("descending") => Ordering::Greater,
        _ => return Err("ascending or descending".into()),
    });
    Ok(())
}

pub fn universe(options: &mut Options, value: &OsStr) -> ParseResult {
    let is_word = ["system", "infinite"].iter().any(|word| value.eq_ignore_ascii_case(word));
    options.universe =
        if is_word { None } else { count(value).map_err(|_| "SYSTEM, INFINITE or a number")? };
    Ok(())
}

pub fn parse_readers(text: &str) -> Option<Readers> {
    match text {
        "all" => Some(Readers::All),
        "none" => Some(Readers::None),
        ranks => RangeSet::parse(ranks).map(Readers::Some),
    }
}

pub fn readers(options: &mut Options, value: &OsStr) -> ParseResult {
    parsed(value, parse_readers, "ranks, all or none").map(|it| options.stdin = Some(it))
}

/// `-s` with ranks is Intel MPI's option, and without them Open MPI's.
pub fn readers_or_preload(options: &mut Options, value: &OsStr) -> ParseResult {
    options.shipping.sends_programs |= value.is_empty();
    if value.is_empty() { Ok(()) } else { readers(options, value) }
}

pub fn output_ranks(options: &mut Options, value: &OsStr) -> ParseResult {
    parsed(value, RangeSet::parse, "ranks, as in 0,4-7").map(|it| options.style.ranks = Some(it))
}

/// `stream` is 0 for output and 1 for errors.
pub fn file_pattern(options: &mut Options, value: &OsStr, stream: usize) -> ParseResult {
    let style = &mut options.style;
    (style.files[stream], style.hides[stream]) = (Some(Pattern::for_files(value)?), true);
    Ok(())
}

/// Parses `NAME[SEPARATOR]=VALUE`.
pub fn edit(value: &OsStr, goes_first: bool) -> ParseResult<Edit> {
    let parse = |text: &str| {
        let (name, rest) = text.split_once('[')?;
        let (separator, value) = rest.split_once("]=")?;
        Some(Edit {
            name: name.into(),
            value: value.into(),
            separator: separator.into(),
            goes_first,
        })
    };
    parsed(value, parse, "a name with its separator and a value, as in 'PATH[:]' /opt/bin")
}

pub fn forward_all(options: &mut Options, value: &OsStr) -> ParseResult {
    let takes_all = value.is_empty() || switch(value)?;
    options.set(FORWARD, if takes_all { "all" } else { "selected" });
    Ok(())
}

pub fn forwarded_signals(options: &mut Options, list: &OsStr) -> ParseResult {
    let is_passed_on =
        |name: &OsStr| name.to_str().and_then(Signal::named).is_some_and(Signal::is_passed_on);
    if !items(list).all(is_passed_on) {
        options.ignore("prun passes on USR1, USR2, ALRM, XCPU and the real-time signals; prun-ctl sends any other");
    }
    Ok(())
}

/// Sets two variables, because Open MPI 4 and 5 have different names for this parameter.
pub fn stream_buffering(options: &mut Options, mode: OsString) {
    let names = ["OMPI_MCA_ess_base_stream_buffering={}", "OMPI_MCA_ompi_stream_buffering={}"];
    options.exports.extend(names.map(|template| fill(template, &mode)));
}

pub fn gpu_support(options: &mut Options, value: &OsStr) -> ParseResult {
    options.exports.extend((!switch(value)?).then(|| "OMPI_MCA_accelerator=null".into()));
    Ok(())
}

pub fn launch_agent(_: &mut Options, value: &OsStr) -> ParseResult {
    let is_one_word = !value.as_bytes().contains(&b' ');
    match is_one_word && ["orted", "prted"].iter().any(|name| Path::new(value).ends_with(name)) {
        true => Ok(()),
        false => Err("orted or prted, since prun is its own daemon (--rtos exec-agent=COMMAND wraps the ranks)".into()),
    }
}

pub fn timed_signal(options: &mut Options, value: &OsStr) -> ParseResult {
    let timed_signal = |text: &str| {
        // sbatch has the same default.
        let (name, lead) = text.split_once('@').unwrap_or((text, "60"));
        Some((Signal::named(name)?, seconds(lead.as_ref()).ok()?))
    };
    parsed(value, timed_signal, "a signal and seconds, as in USR1@60")
        .map(|it| options.signal = Some(it))
}

pub fn topology(options: &mut Options, value: &OsStr) -> ParseResult {
    let topology = Topology::described(&value.to_string_lossy());
    options.topology =
        Some(topology.map_err(|mistake| format!("a synthetic description ({mistake})"))?.into());
    Ok(())
}

pub fn forward_only(
    options: &mut Options,
    names: &OsStr,
    exports: fn(&mut Options) -> &mut Vec<OsString>,
) {
    options.set(FORWARD, "selected");
    exports(options).extend(items(names).map(Into::into));
}

/// Splits one of Open MPI 5's lists of `KEYWORD` and `KEYWORD=VALUE`. Keywords are returned in lower
/// case.
fn directives(list: &OsStr) -> impl Iterator<Item = (String, &OsStr)> {
    items(list).map(|item| {
        let mut parts = item.as_bytes().splitn(2, |&byte| byte == b'=');
        let word = String::from_utf8_lossy(parts.next().unwrap_or_default()).to_ascii_lowercase();
        (word, OsStr::from_bytes(parts.next().unwrap_or_default()))
    })
}

/// Like [`directives`], but a qualifier, such as `raw` in `tag:raw`, is returned as a keyword too.
fn qualified_directives(list: &OsStr) -> impl Iterator<Item = (String, &OsStr)> {
    directives(list).flat_map(|(words, value)| {
        Vec::from_iter(words.split(':').map(|word| (word.to_owned(), value)))
    })
}

pub fn display(options: &mut Options, list: &OsStr) -> ParseResult {
    for (word, _) in qualified_directives(list) {
        match word.as_str() {
            "map" | "map-devel" | "topo" | "cpus" => options.views.map = true,
            "bind" | "bindings" => options.views.bindings = true,
            "allocation" | "alloc" => options.views.allocation = true,
            "parseable" | "parsable" => options.views.json = true,
            _ => return Err("a list of map, bind and allocation".into()),
        }
    }
    Ok(())
}

pub fn output(options: &mut Options, list: &OsStr) -> ParseResult {
    let style = &mut options.style;
    for (word, value) in qualified_directives(list) {
        match word.as_str() {
            "tag" => style.tag = Some(Pattern::of(Pattern::TAG)),
            "tag-detailed" => style.tag = Some(Pattern::of("[%j,%r][%h:%i]<%s>: ")),
            "tag-fullname" => style.tag = Some(Pattern::of("[%n,%r]<%s>: ")),
            "rank" => style.tag = Some(Pattern::of("[%r]<%s>: ")),
            "timestamp" => style.timestamps = true,
            "merge" | "merge-stderr-to-stdout" => style.merges = true,
            "fold" => style.folds = true,
            "xml" => style.xml = Some(None),
            "nocopy" => style.hides = [true; 2],
            "copy" | "raw" => {}
            "dir" | "directory" => directory(style, value)?,
            "file" | "filename" => {
                let (name, _) = strip_qualifiers(style, value)?;
                style.files =
                    [".%j.%R.out", ".%j.%R.err"].map(|it| Some(Pattern::of(it).after(name)));
            }
            _ => {
                return Err(
                    "a list of tag, tag-detailed, tag-fullname, rank, timestamp, merge, fold, xml, \
                dir=DIR, file=NAME and nocopy"
                        .into(),
                );
            }
        }
    }
    Ok(())
}

pub fn node_count(options: &mut Options, value: &OsStr) -> ParseResult {
    let Some((min, max)) = value.to_str().and_then(|text| text.split_once(':')) else {
        return count(value).map(|count| options.nodes = count.map(NodeCount::Exactly));
    };
    match (min.parse(), max.parse()) {
        (Ok(min @ 1..), Ok(max)) if min <= max => {
            options.nodes = Some(NodeCount::Between { min, max })
        }
        _ => return Err("a number, or MIN:MAX with MIN from 1 to MAX".into()),
    }
    Ok(())
}

pub fn directory(style: &mut Style, value: &OsStr) -> ParseResult {
    let (directory, has_job) = strip_qualifiers(style, value)?;
    style.files = [(); 2].map(|()| Some(Pattern::in_directory(directory, has_job)));
    Ok(())
}

/// Applies Open MPI's qualifiers, as in `PATH:nocopy`. Returns the path, and whether file names should
/// contain the job's number.
fn strip_qualifiers<'a>(style: &mut Style, value: &'a OsStr) -> ParseResult<(&'a OsStr, bool)> {
    let bytes = value.as_bytes();
    let is_known = |word: &String| ["nocopy", "copy", "raw", "nojobid"].contains(&word.as_str());
    let split = |colon: usize| {
        let list = OsStr::from_bytes(&bytes[colon + 1..]);
        let words = Vec::from_iter(directives(list).map(|(word, _)| word));
        (!words.is_empty() && words.iter().all(is_known)).then_some((&bytes[..colon], words))
    };
    let colon = bytes.iter().rposition(|&byte| byte == b':');
    let (path, words) = colon.and_then(split).unwrap_or((bytes, Vec::new()));
    let has = |word: &str| words.iter().any(|it| it == word);
    if has("nocopy") {
        style.hides = [true; 2];
    }
    match path {
        [] => Err("given a path".into()),
        path => Ok((OsStr::from_bytes(path), !has("nojobid"))),
    }
}

pub fn runtime(options: &mut Options, list: &OsStr) -> ParseResult {
    for (word, value) in directives(list) {
        match (word.as_str(), if value.is_empty() { Some(true) } else { bool::parse(value) }) {
            ("donotlaunch", Some(is_on)) => options.views.dry_run = is_on,
            ("recoverable" | "continuous", Some(is_on)) => options.keep_going = is_on,
            ("error-nonzero-status", Some(is_on)) => options.keep_going = !is_on,
            ("get-stack-traces", Some(is_on)) => options.wants_stacks = is_on,
            ("timeout", _) => options.timeout = Some(seconds(value)?),
            ("spawn-timeout", _) => options.launch_timeout = Some(seconds(value)?),
            ("exec-agent", _) => wrappers::agent(options, value)?,
            ("fwd-environment", _) => forward_all(options, value)?,
            ("output-proctable", _) => options.debugging.set_table_file(value),
            ("stop-on-exec", Some(is_on)) => options.debugging.hold = is_on.then_some(Hold::Exec),
            ("stop-in-init", Some(is_on)) => options.debugging.hold = is_on.then_some(Hold::Init),
            ("stop-in-app", _) => options.debugging.hold_in_program(value),
            ("default-exec-agent" | "show-progress" | "report-state-on-timeout", _)
            | ("aggregate-help" | "notifyerrors", _) => {}
            _ => {
                return Err("a list of donotlaunch, recoverable, continuous, \
                    error-nonzero-status=false, timeout=SECONDS and exec-agent=PROGRAM"
                    .into());
            }
        }
    }
    Ok(())
}

pub fn fault_tolerance(options: &mut Options, value: &OsStr) -> ParseResult {
    let is_on = |text: &str| {
        if ["ulfm", "mpi"].contains(&text) { Some(true) } else { bool::parse(value) }
    };
    if parsed(value, is_on, "ulfm or no")? {
        options.keep_going = true;
        options.parameters.extend(mca::Entry::from_option("--omca", "mpi_ft_enable", "1"));
    }
    Ok(())
}
