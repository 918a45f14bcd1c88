//! The environment variables that configure Hydra and Intel MPI's launcher.
//!
//! An option overrides its variable. An invalid value only gets a warning, as it does from those
//! launchers. A site's environment module may have set it, and the job must still run.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use mca::{Environment, Source};
use rmaps::{BadVariable, Domain, IntelPinning, Pinning};

use self::Handling::*;
use super::dialect::{Choice, Dialects};
use super::parameter_names::FORWARD;
use super::table::Setter;
use super::values::{ParseResult, count, parsed, seconds, switch};
use super::{Counts, Options, Program, binding, launcher, setters, wrappers};

enum Handling {
    Supported(Setter),
    /// The variable would move ranks to other hosts, so it is ignored under prun's own placement rules.
    MovesRanks(Setter),
    /// The variable is ignored. The warning has this hint.
    Ignored(&'static str),
}

const HYDRA: Dialects = Dialects::HYDRA;
const INTEL: Dialects = Dialects::INTEL;
const BOTH: Dialects = Dialects::HYDRA_AND_INTEL;

/// Of several names in a row, the first that is set is used.
#[rustfmt::skip]
static VARIABLES: &[(Dialects, &[&str], Handling)] = &[
    (BOTH, &["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"], Supported(|o, v| set(&mut o.default_hostfile, v.into()))),
    (INTEL, &["I_MPI_HYDRA_HOSTS_GROUP"], MovesRanks(hosts)),
    (INTEL, &["I_MPI_PERHOST", "HYDRA_PPN"], MovesRanks(ranks_per_host)),
    (BOTH, &["I_MPI_HYDRA_RMK", "HYDRA_RMK"], Supported(resource_manager)),
    (BOTH, &["I_MPI_HYDRA_BOOTSTRAP", "HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP"], Supported(choose_launcher)),
    (BOTH, &["I_MPI_HYDRA_BOOTSTRAP_EXEC", "HYDRA_LAUNCHER_EXEC", "HYDRA_BOOTSTRAP_EXEC"], Supported(launcher::agent)),
    (BOTH, &["I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS", "HYDRA_LAUNCHER_EXTRA_ARGS", "HYDRA_LAUNCH_EXTRA_ARGS"],
        Supported(|o, v| { let setting = o.setting(v); set(&mut o.launcher.arguments, setting) })),
    (BOTH, &["I_MPI_HYDRA_IFACE", "HYDRA_IFACE"], Supported(|o, v| { launcher::interface(o, v); Ok(()) })),
    (BOTH, &["I_MPI_PORT_RANGE", "MPIEXEC_PORT_RANGE", "MPIEXEC_PORTRANGE"], Supported(launcher::ports)),
    (INTEL, &["I_MPI_HYDRA_BRANCH_COUNT"], Supported(launcher::fanout)),
    (INTEL, &["I_MPI_TMPDIR"], Supported(|o, v| { o.set("pfexec_base_tmpdir", v); Ok(()) })),
    (INTEL, &["I_MPI_JOB_TIMEOUT", "I_MPI_MPIEXEC_TIMEOUT"], Supported(|o, v| set(&mut o.timeout, seconds(v)?))),
    (INTEL, &["I_MPI_JOB_STARTUP_TIMEOUT"], Supported(startup_timeout)),
    (INTEL, &["I_MPI_FAULT_CONTINUE", "I_MPI_FAULT_NODE_CONTINUE"], Supported(|o, v| switch(v).map(|it| o.keep_going |= it))),
    (INTEL, &["I_MPI_GTOOL"], Supported(|o, v| if o.wrappers.is_empty() { wrappers::tools(o, v) } else { Ok(()) })),
    (BOTH, &["HYDRA_ENV", "I_MPI_HYDRA_ENV"], Supported(|o, v| { o.set(FORWARD, if v == "all" { "all" } else { "selected" }); Ok(()) })),
    (BOTH, &["HYDRA_DEBUG", "I_MPI_HYDRA_DEBUG"], Supported(|o, v| switch(v).map(|it| if it { setters::verbose(o) }))),
    (HYDRA, &["HYDRA_TOPO_DEBUG"], Supported(|o, v| switch(v).map(|it| o.views.bindings |= it))),
    (HYDRA, &["HYDRA_MAPPING"], Supported(|o, v| set(&mut o.binding.map_by, parsed(v, Domain::parse, "objects, as in core:2")?))),
    (HYDRA, &["HYDRA_BINDING"], Supported(hydra_binding)),
    (HYDRA, &["HYDRA_MEMBIND"], Supported(|o, v| if o.binding.memory.is_none() { binding::memory(o, v) } else { Ok(()) })),
    (BOTH, &["I_MPI_HYDRA_NAMESERVER", "HYDRA_NAMESERVER"], Ignored("names are shared within one run only")),
    (INTEL, &["I_MPI_PIN_SHIFT", "I_MPI_PIN_GRAIN", "I_MPI_PIN_OFFSET", "I_MPI_PIN_DOMAIN_SIZE", "I_MPI_PIN_AFFINITY_LIST"],
        Ignored("I_MPI_PIN_DOMAIN and I_MPI_PIN_PROCESSOR_LIST are served")),
    (INTEL, &["I_MPI_PIN_RESPECT_CPUSET"], Supported(|o, v| switch(v).map(|it| if !it { o.ignore("ranks stay on the CPUs that prun may use") }))),
    (INTEL, &["I_MPI_BIND_NUMA", "I_MPI_BIND_ORDER", "I_MPI_HBW_POLICY"], Ignored("use -membind bind:NODES, or start numactl as the program")),
    (INTEL, &["I_MPI_OFFLOAD_CELL", "I_MPI_OFFLOAD_CELL_LIST", "I_MPI_OFFLOAD_DEVICES", "I_MPI_OFFLOAD_DEVICE_LIST",
        "I_MPI_OFFLOAD_DOMAIN", "I_MPI_OFFLOAD_DOMAIN_SIZE"], Ignored(GPUS_HINT)),
    (INTEL, &["I_MPI_OFFLOAD_PIN"], Supported(|o, v| switch(v).map(|it| if it { o.ignore(GPUS_HINT) }))),
    (INTEL, &["I_MPI_STATS"], Ignored("-aps starts the ranks under aps")),
    (BOTH, &["I_MPI_JOB_TIMEOUT_SIGNAL", "I_MPI_JOB_ABORT_SIGNAL", "MPIEXEC_TIMEOUT_SIGNAL"],
        Ignored("ranks get SIGTERM, and SIGKILL after --grace")),
];

const GPUS_HINT: &str = "--gpus-per-rank N gives each rank GPUs of its own";

pub fn apply(options: &mut Options, environment: &Environment) {
    // Hydra and Intel MPI also obey the variables that the command line sets for the ranks.
    let of_programs = options.programs.iter().rev().flat_map(|program| &program.exports);
    let exported = Vec::from_iter(options.exports.iter().chain(of_programs).cloned());
    let variable = |name: &str| -> Option<OsString> {
        let of = |export: &OsString| {
            let value = export.as_bytes().strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
            Some(OsStr::from_bytes(value).to_owned())
        };
        let inherited = || environment.get(OsStr::new(name)).cloned();
        exported.iter().rev().find_map(of).or_else(inherited).filter(|value| !value.is_empty())
    };

    for (dialects, names, handling) in VARIABLES {
        if options.dialect.variables_of.and(*dialects) == Dialects::NONE {
            continue;
        }
        let Some((name, value)) = names.iter().find_map(|it| Some((it, variable(it)?))) else {
            continue;
        };
        options.source = Source::Variable((*name).into());
        let result = match handling {
            MovesRanks(_) if options.dialect.uses_prun_defaults => {
                Err(Choice::how_to_follow("intel"))
            }
            Supported(set) | MovesRanks(set) => {
                set(options, &value).map_err(|expected| format!("it must be {expected}"))
            }
            Ignored(hint) => Err((*hint).to_owned()),
        };
        _ = result.map_err(|hint| options.ignore(hint));
    }

    if options.dialect.variables_of.and(INTEL) != Dialects::NONE {
        warn_of_several_pinnings(options);
        match IntelPinning::from_variables(|name| Some(variable(name)?.display().to_string())) {
            Ok(pinning) => options.binding.default = pinning.or(options.binding.default.take()),
            Err(BadVariable(name)) => {
                options.source = Source::Variable(name.into());
                options.ignore("its value is not understood, so no I_MPI_PIN variable is used");
            }
        }
    }
}

/// Uses the file of `HYDRA_HOST_FILE`, unless an option, a parameter or a DVM gives the hosts.
pub fn use_hostfile(options: &mut Options, settings: &mca::Settings) -> Result<(), mca::Error> {
    let (Some(path), first) = (options.default_hostfile.take(), &mut options.programs[0]) else {
        return Ok(());
    };
    let has_hosts = !first.hosts.is_empty()
        || first.hostfile.is_some()
        || options.dvm.is_some()
        || prm::default_hostfile(settings)?.is_some()
        || rmaps::Policy::select(settings)?.file.is_some();
    if !has_hosts {
        (first.hostfile, first.counts) = (Some(path), Counts::Turns);
    }
    Ok(())
}

/// Intel MPI gives each host the pinning of its first program. prun has one for the whole job.
fn warn_of_several_pinnings(options: &mut Options) {
    let of = |program: &Program| {
        let exports = program.exports.iter().filter(|it| it.as_bytes().starts_with(b"I_MPI_PIN"));
        BTreeSet::from_iter(exports.cloned())
    };
    if options.programs.windows(2).any(|pair| of(&pair[0]) != of(&pair[1])) {
        options.ignored.push(super::Ignored {
            what: "giving each program its own I_MPI_PIN variables".into(),
            hint: "the first value of each holds for all; a rankfile gives each rank its CPUs"
                .into(),
        });
    }
}

/// Stores `value`, unless an option has already set one.
fn set<T>(place: &mut Option<T>, value: T) -> ParseResult {
    place.get_or_insert(value);
    Ok(())
}

fn hosts(options: &mut Options, list: &OsStr) -> ParseResult {
    if options.programs.iter().all(|it| it.hosts.is_empty() && it.hostfile.is_none()) {
        options.programs[0].hosts.push(list.display().to_string());
    }
    Ok(())
}

fn ranks_per_host(options: &mut Options, value: &OsStr) -> ParseResult {
    if value == "all" {
        options.set("rmaps_base_use_hwthreads", "true");
    } else if value != "allcores" && options.programs.iter().all(|it| it.ranks_per_node.is_none()) {
        let ranks = count(value).map_err(|_| "a number, all or allcores")?;
        for program in &mut options.programs {
            (program.ranks_per_node, program.repeats_count) = (ranks, true);
        }
    }
    Ok(())
}

/// prun detects every scheduler by itself, so only the value `user` changes anything.
fn resource_manager(options: &mut Options, value: &OsStr) -> ParseResult {
    match value == "user" {
        true if options.dialect.uses_prun_defaults => {
            options.ignore(Choice::how_to_follow("hydra"))
        }
        true => options.set("prm", "local"),
        false => {}
    }
    Ok(())
}

fn choose_launcher(options: &mut Options, value: &OsStr) -> ParseResult {
    match options.launcher.is_chosen() {
        true => {}
        false if value == "fork" && options.dialect.uses_prun_defaults => {
            options.ignore(Choice::how_to_follow("hydra"))
        }
        false => launcher::choose(options, value)?,
    }
    Ok(())
}

/// To Intel MPI, -1 and 0 mean no limit.
fn startup_timeout(options: &mut Options, value: &OsStr) -> ParseResult {
    if value == "-1" || value == "0" {
        Ok(())
    } else {
        set(&mut options.launch_timeout, seconds(value)?)
    }
}

fn hydra_binding(options: &mut Options, value: &OsStr) -> ParseResult {
    let pinning = |text: &str| Pinning::hydra(text, options.binding.map_by);
    let pinning = parsed(value, pinning, "none, rr, user:CPUS, or objects as in core:2")?;
    set(&mut options.binding.default, pinning)
}
