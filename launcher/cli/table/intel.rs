//! The options that only Intel MPI's `mpirun` has.

use std::ffi::OsStr;

use super::Effect::*;
use super::{Section, rare};
use crate::cli::dialect::Dialects;
use crate::cli::parameter_names::AGENT;
use crate::cli::values::{self, count};
use crate::cli::{Edit, Options, binding, launcher, setters, wrappers};

#[rustfmt::skip]
pub static SECTIONS: &[Section] = &[Section { title: "From Intel MPI", dialects: Dialects::INTEL, rows: &[
    rare(&["hosts-group"], "LIST", "As -hosts, with ranges such as n[01-05,07]", Text(setters::hydra_hosts)),
    rare(&["host"], "LIST", "As -hosts: a later list replaces an earlier one", Text(setters::hydra_hosts)),
    rare(&["file"], "FILE", "As -f", Text(setters::hydra_hostfile)),
    rare(&["grr"], "N", "As -ppn", Checked(|o, v| count(v).map(|it| setters::hydra_ppn(o, it)))),
    rare(&["rr"], "", "-ppn 1, with a machinefile too",
        Flag(|o| { setters::hydra_ppn(o, Some(1)); o.is_round_robin = true })),
    rare(&["gwdir"], "DIR", "As -wdir, for all programs", Text(|o, v| o.wdir = Some(v.into()))),
    rare(&["gpath"], "DIRS", "As -path, for all programs", Text(|o, v| o.path = Some(v))),
    rare(&["envexcl"], "NAMES", "Take these variables from the program",
        Text(|o, v| o.program.removed.extend(values::items(&v).map(Into::into)))),
    rare(&["genvexcl"], "NAMES", "Take these variables from all programs",
        Text(|o, v| o.removed.extend(values::items(&v).map(Into::into)))),
    rare(&["cpu-bind"], "CPUS", "Each rank's CPUs as in list:0-5,7:20-30, or a value for I_MPI_PIN_DOMAIN",
        Checked(binding::cpu_bind)),
    rare(&["gtool"], "'TOOL:RANKS'", "Start some ranks under a tool, as in 'valgrind -q:0,2-3'", Checked(wrappers::tools)),
    rare(&["gtoolfile"], "FILE", "Read such values from a file, one a line", Checked(wrappers::tool_file)),
    rare(&["aps", "mps"], "", "Start all ranks under aps", Flag(|o| wrappers::for_all(o, vec!["aps".into()]))),
    rare(&["trace"], "[LIBRARY]", "Preload libVT.so, or this library",
        Optional(is_library, |o, v| preload(o, v, "libVT.so"))),
    rare(&["check_mpi", "check-mpi", "check"], "[LIBRARY]", "Preload libVTmc.so, or this library",
        Optional(is_library, |o, v| preload(o, v, "libVTmc.so"))),
    rare(&["trace-imbalance", "trace_imbalance"], "", "Preload libVTim.so",
        Flag(|o| o.edits.push(Edit::prepend("LD_PRELOAD", "libVTim.so")))),
    rare(&["ilp64"], "", "Preload the library for 64-bit Fortran integers",
        Flag(|o| o.edits.push(Edit::prepend("LD_PRELOAD", "libmpi_ilp64.so")))),
    rare(&["tune"], "FILE", "The library's binary tuning file", Export("I_MPI_TUNING_BIN={}")),
    rare(&["silent-abort"], "", "Leave out the library's message for MPI_Abort", Export("I_MPI_SILENT_ABORT=1")),
    rare(&["prot"], "", "Have the library show its transports", Export("I_MPI_PRINT_PROT=1")),
    rare(&["prepend-timestamp"], "", "As --timestamp-output", Flag(|o| o.style.timestamps = true)),
    rare(&["r", "rsh"], "PROGRAM", "As -bootstrap-exec", Parameter(AGENT, "{}")),
    rare(&["branch-count", "tree-width"], "N", "How many daemons link to one parent", Checked(launcher::fanout)),
    rare(&["tmpdir"], "DIR", "Where the run's private directory goes", Parameter("pfexec_base_tmpdir", "{}")),
    rare(&["noconf"], "", "Do not read mpiexec.conf", Nothing),
    rare(&["v6", "cleanup", "pmi-aggregate", "pmi-noaggregate"], "", "Accepted, and not needed", Nothing),
    rare(&["pmi-connect"], "MODE", "Accepted: it is about Intel's own daemons", Nothing),
    rare(&["trace-pt2pt", "trace-collectives"], "", "set VT_CONFIG to pt2pt.conf or collectives.conf of Intel MPI", Ignored),
    rare(&["use-app-topology"], "FILE", "ranks are not reordered; a machinefile can give each its host", Ignored),
    rare(&["gdb-ia"], "", "As --gdb, with Intel's gdb-ia", Checked(|o, _| o.debugging.set_debugger("gdb-ia".as_ref()))),
    rare(&["gdb-args"], "OPTIONS", "As --gdb, and give gdb these options", Checked(|o, v| o.debugging.add_gdb_options(v))),
    // `main` has served the lines in which it is right.
    rare(&["gdba"], "PID", "As prun-ctl debug PID", Checked(|_, _| Err("alone on the line, with the process id of a prun".into()))),
    rare(&["idb"], "", "--gdb runs each rank under gdb", Refused),
    rare(&["tva"], "PID", "use prun-ctl debug, or attach a debugger that knows MPIR to prun's process", Refused),
]}];

fn is_library(word: &str) -> bool {
    word.ends_with(".so")
}

fn preload(options: &mut Options, library: &OsStr, default: &str) -> Result<(), String> {
    let library = if library.is_empty() { default.as_ref() } else { library };
    options.edits.push(Edit::prepend("LD_PRELOAD", library));
    Ok(())
}
