//! Detecting which launcher a command line was written for.
//!
//! [`choose`] starts with the three MPI dialects, and each piece of evidence rules some out. It takes the
//! first that is left, in the order Open MPI, Hydra, Intel MPI. torchrun's dialect comes before all of
//! that, but only its name or one of a few options chooses it.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use mca::{Environment, Settings, Source};
use pmdl::linked::{Mpi, mpi_of};

use super::dialect::{Choice, Dialect, Dialects, FRAMEWORK};
use super::line::{GivenOption, Line};
use super::table;

/// The command names that only some launchers have.
#[rustfmt::skip]
const NAMES: [(Dialects, &[&str]); 3] = [
    (Dialects::OPEN_MPI, &["mpirun.openmpi", "mpiexec.openmpi", "orterun", "prterun", "oshrun", "shmemrun"]),
    (Dialects::HYDRA, &["mpirun.mpich", "mpiexec.mpich"]),
    (Dialects::HYDRA_AND_INTEL, &["mpiexec.hydra"]),
];

/// The options that prun accepts in every dialect, but that only some of the real launchers have.
#[rustfmt::skip]
const ORIGINS: [(Dialects, &[&str]); 4] = [
    (Dialects::OPEN_MPI, &[
        "x", "H", "N", "c", "mca", "gmca", "prtemca", "pmixmca", "omca", "am", "app", "npernode", "pernode", "npersocket",
        "rank-by", "oversubscribe", "nooversubscribe", "cpus-per-proc", "cpu-set", "cpu-list", "use-hwthread-cpus",
        "cpus-per-rank", "npersockets", "ppr", "mapby", "rankby", "bindto", "bind-to-core", "bind-to-socket", "bind-to-none",
        "rankfile", "rf", "default-hostfile", "bynode", "byslot", "bycore", "bysocket", "display-map", "display-allocation",
        "tag-output", "timestamp-output", "output-filename", "merge-stderr-to-stdout", "prefix", "allow-run-as-root",
    ]),
    (Dialects::HYDRA_AND_INTEL, &[
        "f", "hosts", "hostlist", "machine", "ppn", "genv", "env", "genvlist", "envlist", "genvnone", "envnone",
        "genvall", "envall", "configfile", "l", "prepend-rank", "prepend-pattern", "outfile-pattern", "errfile-pattern",
        "launcher", "launcher-exec", "bootstrap", "bootstrap-exec", "disable-auto-cleanup",
    ]),
    (Dialects::HYDRA, &["rankmap", "skip-launch-node"]),
    (Dialects::INTEL, &["perhost", "rr", "print-rank-map", "ordered-output"]),
];

/// How many words of a command are searched for the MPI program. A wrapper such as `numactl` may come
/// before it.
const MAX_WORDS_SEARCHED: usize = 8;

/// The dialects that no evidence has ruled out yet.
struct Candidates {
    left: Dialects,
    reasons: Vec<String>,
}

impl Candidates {
    /// Keeps only `dialects`. Stronger evidence is applied first, and later evidence that contradicts
    /// it is ignored.
    fn narrow(&mut self, dialects: Dialects, reason: impl fmt::Display) {
        let left = self.left.and(dialects);
        if left != Dialects::NONE && left != self.left {
            self.left = left;
            self.reasons.push(reason.to_string());
        }
    }
}

pub fn is_torchrun(called_as: &OsStr) -> bool {
    Path::new(called_as).ends_with("torchrun")
}

pub fn choose(
    called_as: &OsStr,
    line: &Line,
    settings: &Settings,
    environment: &Environment,
) -> Result<Choice, mca::Error> {
    let name = Path::new(called_as).file_name().unwrap_or_default().to_string_lossy();
    let is_called_prun = name == "prun";
    let of_torchrun = line.options().find(|given| given.chooses_torchrun());
    let reason = is_torchrun(called_as).then(|| format!("the name {name}"));
    if let Some(reason) = reason.or(of_torchrun.map(|it| format!("the option {}", it.option))) {
        let (dialect, reasons) = (Dialect::Torchrun, vec![reason]);
        return Ok(Choice { dialect, reasons, is_called_prun, ..Choice::default() });
    }

    let mut candidates = Candidates { left: Dialects::ALL, reasons: Vec::new() };
    let source = FRAMEWORK.setting(settings).source;
    if source != Source::Default {
        let best = FRAMEWORK.best(settings)?.implementation;
        let selected = FRAMEWORK.select(settings)?.into_iter().map(|it| it.implementation);
        let selected = selected.fold(Dialects::only(best), |all, it| all.or(Dialects::only(it)));
        candidates.narrow(selected, format_args!("the parameter dialect in {source}"));
    }
    let by_parameter = candidates.left;

    candidates.narrow(dialects_with_name(&NAMES, &name), format_args!("the name {name}"));

    // A line that mixes the options of several launchers was written for prun. Its options are then no evidence.
    let evidence = || line.options().map(|given| (given, origin(given)));
    if evidence().fold(Dialects::ALL, |all, (_, origin)| all.and(origin)) != Dialects::NONE {
        for (given, origin) in evidence() {
            candidates.narrow(origin, format_args!("the option {}", given.option));
        }
    }

    if !is_called_prun {
        if let Some((program, dialects)) = find_mpi_program(line, environment) {
            candidates.narrow(dialects, format_args!("the MPI library of {}", program.display()));
        }
        if environment.get(OsStr::new("I_MPI_ROOT")).is_some_and(|root| !root.is_empty()) {
            candidates.narrow(Dialects::INTEL, "the variable I_MPI_ROOT");
        }
    }
    let Candidates { left, reasons } = candidates;
    let dialect = [Dialect::OpenMpi, Dialect::Hydra].into_iter().find(|&it| left.has(it));
    Ok(Choice {
        dialect: dialect.unwrap_or(Dialect::Intel),
        reasons,
        variables_of: if is_called_prun { by_parameter } else { left },
        uses_prun_defaults: is_called_prun
            && by_parameter == Dialects::ALL
            && line.options().all(|given| dialects_accepting(given) == Dialects::ALL),
        is_called_prun,
    })
}

/// The launchers that an option may have been written for.
fn origin(given: &GivenOption) -> Dialects {
    match (given.name, &given.values[..]) {
        ("mca", [name, _]) if name == FRAMEWORK.name() => Dialects::ALL,
        ("map-by", [value]) if value.to_str().is_some_and(is_open_mpi_mapping) => {
            Dialects::OPEN_MPI
        }
        _ => dialects_with_name(&ORIGINS, given.name).and(dialects_accepting(given)),
    }
}

/// `slot` and `node` are no evidence, because scripts pass them to the other launchers too.
fn is_open_mpi_mapping(value: &str) -> bool {
    !["slot", "node"].contains(&value) && rmaps::Domain::parse(value).is_none()
}

/// The dialects in which an option can be understood at all.
fn dialects_accepting(given: &GivenOption) -> Dialects {
    match (given.name, given.values.first().and_then(|value| value.to_str())) {
        ("s", Some(_)) => Dialects::INTEL,
        ("map-by", Some(value)) if value.contains(':') && rmaps::Domain::parse(value).is_some() => {
            Dialects::HYDRA_AND_INTEL
        }
        (name, _) => table::dialects_of(name),
    }
}

fn dialects_with_name(lists: &[(Dialects, &[&str])], word: &str) -> Dialects {
    lists.iter().find(|(_, words)| words.contains(&word)).map_or(Dialects::ALL, |&(it, _)| it)
}

/// Finds the first word of the first command that names an MPI program on this machine. Returns it with
/// the dialect of its MPI library.
fn find_mpi_program<'a>(
    line: &'a Line,
    environment: &Environment,
) -> Option<(&'a OsStr, Dialects)> {
    let search = environment.get(OsStr::new("PATH")).map(|path| path.as_os_str());
    let first = line.all_parts().find(|part| !part.command.is_empty())?;
    first.command.iter().take(MAX_WORDS_SEARCHED).find_map(|word| {
        let located = pfexec::locate(word, search, Path::new("."));
        let dialects = match mpi_of(&located.unwrap_or_else(|_| word.into()), environment)? {
            Mpi::OpenMpi => Dialects::OPEN_MPI,
            Mpi::Mpich => Dialects::HYDRA,
            Mpi::Intel => Dialects::INTEL,
        };
        Some((word.as_os_str(), dialects))
    })
}
