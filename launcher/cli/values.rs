//! The values of options. Each error completes the sentence "OPTION must be ...".

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use pfexec::Signal;
use rmaps::{Rank, Topology};

use super::{Options, table};
use crate::console::{Pattern, Style};
use crate::spec::Readers;

type Checked<T = ()> = Result<T, String>;

pub fn parsed<T>(
    value: &OsStr,
    parse: impl FnOnce(&str) -> Option<T>,
    expected: &str,
) -> Checked<T> {
    value.to_str().and_then(parse).ok_or_else(|| expected.to_owned())
}

pub fn items(list: &OsStr) -> impl Iterator<Item = &OsStr> {
    list.as_bytes()
        .split(|&byte| byte == b',')
        .filter(|item| !item.is_empty())
        .map(OsStr::from_bytes)
}

/// As with mpirun, a count of 0 is no count.
pub fn count(value: &OsStr) -> Checked<Option<u32>> {
    let expected = format!("a whole number up to the cap of {}", rmaps::MAX_RANKS);
    let count = parsed(
        value,
        |text| text.parse().ok().filter(|&count| count <= rmaps::MAX_RANKS),
        &expected,
    )?;
    Ok((count > 0).then_some(count))
}

pub fn seconds(value: &OsStr) -> Checked<Duration> {
    mca::Value::parse(value).ok_or_else(|| <Duration as mca::Value>::EXPECTED.to_owned())
}

pub fn readers(options: &mut Options, value: &OsStr) -> Checked {
    let readers = |text: &str| match text {
        "all" => Some(Readers::All),
        "none" => Some(Readers::None),
        rank => Some(Readers::One(Rank(rank.parse().ok()?))),
    };
    parsed(value, readers, "a rank, all or none").map(|it| options.stdin = Some(it))
}

pub fn alarm(options: &mut Options, value: &OsStr) -> Checked {
    let alarm = |text: &str| {
        // sbatch has the same default.
        let (name, lead) = text.split_once('@').unwrap_or((text, "60"));
        Some((Signal::named(name)?, seconds(lead.as_ref()).ok()?))
    };
    parsed(value, alarm, "a signal and seconds, as in USR1@60").map(|it| options.signal = Some(it))
}

pub fn topology(options: &mut Options, value: &OsStr) -> Checked {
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
    options.set("-genvlist", table::FORWARD, "selected");
    exports(options).extend(items(names).map(Into::into));
}

pub fn launcher(options: &mut Options, value: &OsStr) -> Checked {
    let components = match value.to_str() {
        Some("ssh" | "rsh") => "ssh,rsh",
        Some("fork") => "isolated",
        Some("pbs") => "tm",
        Some("sge") => "gridengine",
        Some(same @ ("slurm" | "lsf")) => same,
        _ => return Err("ssh, rsh, fork, slurm, pbs, lsf or sge".into()),
    };
    if value == "rsh" && !options.parameters.iter().any(|it| it.is_shorthand_for("plm_rsh_agent")) {
        options.set("-launcher", "plm_rsh_agent", value);
    }
    options.set("-launcher", "plm", components);
    Ok(())
}

/// Open MPI 5's lists of `WORD` and `WORD=VALUE`, in any letter case.
fn directives(list: &OsStr) -> impl Iterator<Item = (String, &OsStr)> {
    items(list).map(|item| {
        let mut parts = item.as_bytes().splitn(2, |&byte| byte == b'=');
        let word = String::from_utf8_lossy(parts.next().unwrap_or_default()).to_ascii_lowercase();
        (word, OsStr::from_bytes(parts.next().unwrap_or_default()))
    })
}

pub fn display(options: &mut Options, list: &OsStr) -> Checked {
    for (word, _) in directives(list) {
        match word.as_str() {
            "map" | "map-devel" => options.views.map = true,
            "bind" | "bindings" => options.views.bindings = true,
            "allocation" | "alloc" => options.views.allocation = true,
            _ => return Err("a list of map, bind and allocation".into()),
        }
    }
    Ok(())
}

pub fn output(options: &mut Options, list: &OsStr) -> Checked {
    let style = &mut options.style;
    for (word, value) in directives(list) {
        match word.as_str() {
            "tag" => style.tag = Some(Pattern::of(Pattern::TAG)),
            "tag-detailed" => style.tag = Some(Pattern::of("[%j,%r][%h:%i]<%s>: ")),
            "tag-fullname" => style.tag = Some(Pattern::of("[%n,%r]<%s>: ")),
            "rank" => style.tag = Some(Pattern::of("[%r]<%s>: ")),
            "timestamp" => style.timestamps = true,
            "merge" | "merge-stderr-to-stdout" => style.merges = true,
            "fold" => style.folds = true,
            "nocopy" => style.hides = [true; 2],
            "copy" | "raw" => {}
            "dir" | "directory" => directory(style, value)?,
            "file" => {
                let (name, _) = qualified(style, value)?;
                style.files =
                    [".%j.%R.out", ".%j.%R.err"].map(|it| Some(Pattern::of(it).after(name)));
            }
            _ => {
                return Err(
                    "a list of tag, tag-detailed, tag-fullname, rank, timestamp, merge, fold, \
                dir=DIR, file=NAME and nocopy"
                        .into(),
                );
            }
        }
    }
    Ok(())
}

pub fn directory(style: &mut Style, value: &OsStr) -> Checked {
    let (directory, has_job) = qualified(style, value)?;
    let below = if has_job { "/%j/rank.%R/%s" } else { "/rank.%R/%s" };
    style.files = [below; 2].map(|it| Some(Pattern::of(it).after(directory)));
    Ok(())
}

/// Takes Open MPI's qualifiers off `PATH:nocopy`, and tells whether the job's number is wanted.
fn qualified<'a>(style: &mut Style, value: &'a OsStr) -> Checked<(&'a OsStr, bool)> {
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

pub fn runtime(options: &mut Options, list: &OsStr) -> Checked {
    for (word, value) in directives(list) {
        match (word.as_str(), if value.is_empty() { Some(true) } else { mca::Value::parse(value) }) {
            ("donotlaunch", Some(is_on)) => options.views.dry_run = is_on,
            ("recoverable" | "continuous", Some(is_on)) => options.keep_going = is_on,
            ("error-nonzero-status", Some(is_on)) => options.keep_going = !is_on,
            ("timeout", _) => options.timeout = Some(seconds(value)?),
            _ => return Err("a list of donotlaunch, recoverable, continuous, error-nonzero-status=false and timeout=SECONDS".into()),
        }
    }
    Ok(())
}

pub fn fault_tolerance(options: &mut Options, value: &OsStr) -> Checked {
    let is_on = |text: &str| {
        if ["ulfm", "mpi"].contains(&text) { Some(true) } else { mca::Value::parse(value) }
    };
    if parsed(value, is_on, "ulfm or no")? {
        options.keep_going = true;
        options.parameters.extend(mca::Entry::from_option("--omca", "mpi_ft_enable", "1"));
    }
    Ok(())
}
