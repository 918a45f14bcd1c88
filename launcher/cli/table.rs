//! The table of options.

use std::ffi::{OsStr, OsString};

use self::Effect::*;
use super::values::{self, count, parsed, seconds};
use super::{Options, help};
use crate::console::Pattern;

pub struct Row {
    /// Without dashes. The first is the one that prun's own texts use.
    pub names: &'static [&'static str],
    /// A word for each value.
    pub values: &'static str,
    pub help: &'static str,
    pub effect: Effect,
    /// The short `--help` shows it.
    pub is_common: bool,
}

pub enum Effect {
    Flag(fn(&mut Options)),
    Text(fn(&mut Options, OsString)),
    /// The error completes "OPTION must be".
    Checked(fn(&mut Options, &OsStr) -> Result<(), String>),
    /// Sets a parameter. `{}` stands for the option's value.
    Parameter(&'static str, &'static str),
    AnyParameter,
    Answer(fn() -> String),
    Nothing,
    /// With what to do instead.
    Refused(&'static str),
}

const fn rare(
    names: &'static [&'static str],
    values: &'static str,
    help: &'static str,
    effect: Effect,
) -> Row {
    Row { names, values, help, effect, is_common: false }
}

const fn row(
    names: &'static [&'static str],
    values: &'static str,
    help: &'static str,
    effect: Effect,
) -> Row {
    Row { is_common: true, ..rare(names, values, help, effect) }
}

const fn refused(names: &'static [&'static str], instead: &'static str) -> Row {
    rare(names, "", instead, Refused(instead))
}

/// Two values that may also be written as one, joined by `=`.
pub const VARIABLE: &str = "VARIABLE VALUE";

const MAP_BY: &str = "rmaps_base_mapping_policy";
const BIND_TO: &str = "rmaps_base_binding_policy";
pub const FORWARD: &str = "pmdl_base_forward";

/// The options of `prun-ctl dvm start`, and how the names of its parameters start.
#[rustfmt::skip]
pub const FOR_SETS: &[&str] = &[
    "H", "hosts", "hostfile", "f", "default-hostfile", "use-hwthread-cpus", "mca", "prtemca", "tune",
    "launcher", "launcher-exec", "launch-timeout", "quiet", "allow-run-as-root", "help", "help-all", "version",
];
pub const PARAMETERS_FOR_SETS: &[&str] =
    &["prm", "ras", "plm", "oob", "pif", "pdl", "pfexec", "orte", "prte", "routed", "rml", "plog"];

pub fn rows() -> impl Iterator<Item = &'static Row> {
    SECTIONS.iter().flat_map(|(_, rows)| *rows)
}

#[rustfmt::skip]
pub static SECTIONS: &[(&str, &[Row])] = &[
    ("For each program", &[
        row(&["n", "np", "c"], "N", "How many ranks to start [default: one for each slot]",
            Checked(|o, v| count(v).map(|it| o.program.ranks = it))),
        row(&["N", "npernode"], "N", "How many ranks to start on each host",
            Checked(|o, v| count(v).map(|it| o.program.ranks_per_node = it))),
        rare(&["pernode"], "", "One rank on each host",
            Flag(|o| o.program.ranks_per_node = Some(1))),
        rare(&["ppn", "perhost"], "N", "Hydra's: hosts take N ranks in turn",
            Checked(|o, v| count(v).map(|it| (o.program.ranks_per_node, o.program.hydra_count) = (it, true)))),
        row(&["H", "host"], "LIST", "Hosts and their slots, such as a:2,b or n[1-4]:8",
            Text(|o, v| o.program.hosts.push(v.display().to_string()))),
        rare(&["hosts", "hostlist"], "LIST", "Hydra's: hosts take their counts in turn",
            Text(|o, v| (o.program.hosts, o.program.hydra_hosts) = (vec![v.display().to_string()], true))),
        row(&["hostfile", "machinefile"], "FILE", "A file of hosts, in Open MPI's or Hydra's grammar",
            Text(|o, v| o.program.hostfile = Some(v.into()))),
        rare(&["f"], "FILE", "Hydra's: a file of hosts, which take their counts in turn [default: HYDRA_HOST_FILE]",
            Text(|o, v| (o.program.hostfile, o.program.hydra_hosts) = (Some(v.into()), true))),
        row(&["x"], "VARIABLE", "Set a variable, or pass one on: A=1, A, or 'A*'",
            Text(|o, v| o.program.exports.push(v))),
        rare(&["env"], VARIABLE, "Set a variable",
            Text(|o, v| o.program.exports.push(v))),
        rare(&["envlist"], "NAMES", "As -genvnone, and pass these on to this program",
            Text(|o, v| values::forward_only(o, &v, |o| &mut o.program.exports))),
        row(&["wdir", "wd"], "DIR", "The directory in which ranks start [default: this one]",
            Text(|o, v| o.program.wdir = Some(v.into()))),
        rare(&["path"], "DIRS", "Where to look for the program before PATH",
            Text(|o, v| o.program.path = Some(v))),
        rare(&["pset"], "NAME", "Name the program's ranks as a process set, for MPI sessions",
            Text(|o, v| o.program.process_set = Some(v.display().to_string()))),
    ]),
    ("Placement", &[
        row(&["map-by", "mapby"], "HOW", "slot, node, package, numa, core, ppr:N:OBJECT, device=gpu, ...",
            Parameter(MAP_BY, "{}")),
        row(&["rank-by", "rankby"], "HOW", "slot, node, fill, span or an object",
            Parameter("rmaps_base_ranking_policy", "{}")),
        row(&["bind-to", "bindto"], "WHAT", "none, hwthread, core, l3cache, numa, package, ...",
            Parameter(BIND_TO, "{}")),
        row(&["oversubscribe"], "", "Allow more ranks than slots",
            Parameter("rmaps_base_oversubscribe", "true")),
        rare(&["nooversubscribe"], "", "Make all slots a limit",
            Parameter("rmaps_base_no_oversubscribe", "true")),
        rare(&["nolocal", "skip-launch-node"], "", "Spare the launcher's own machine",
            Parameter("rmaps_base_no_schedule_local", "true")),
        rare(&["cpus-per-proc", "cpus-per-rank"], "N", "Bind each rank to N cores",
            Parameter("rmaps_base_cpus_per_rank", "{}")),
        rare(&["cpu-set", "cpu-list"], "CORES", "Bind all ranks to these cores",
            Parameter("rmaps_base_cpu_list", "{}")),
        rare(&["use-hwthread-cpus"], "", "Count hardware threads, not cores",
            Parameter("rmaps_base_use_hwthreads", "true")),
        rare(&["rankfile", "rf"], "FILE", "Place each rank as this file says",
            Parameter("rmaps_rank_file_path", "{}")),
        rare(&["rankmap"], "MAP", "Hydra's: the hosts of the ranks, as in (vector,(0,2,4))",
            Checked(|o, v| parsed(v, rmaps::parse_rank_map, "a map such as (vector,(0,2,4))").map(|it| o.rank_map = Some(it)))),
        rare(&["default-hostfile"], "FILE", "The hostfile for programs that name none",
            Parameter("prm_base_default_hostfile", "{}")),
        rare(&["npersocket", "npersockets"], "N", "--map-by ppr:N:package", Parameter(MAP_BY, "ppr:{}:package")),
        rare(&["ppr"], "N:OBJECT", "--map-by ppr:N:OBJECT", Parameter(MAP_BY, "ppr:{}")),
        rare(&["bynode", "rr"], "", "--map-by node", Parameter(MAP_BY, "node")),
        rare(&["byslot"], "", "--map-by slot", Parameter(MAP_BY, "slot")),
        rare(&["bycore"], "", "--map-by core", Parameter(MAP_BY, "core")),
        rare(&["bysocket"], "", "--map-by package", Parameter(MAP_BY, "package")),
        rare(&["bind-to-core"], "", "--bind-to core", Parameter(BIND_TO, "core")),
        rare(&["bind-to-socket"], "", "--bind-to package", Parameter(BIND_TO, "package")),
        rare(&["bind-to-none"], "", "--bind-to none", Parameter(BIND_TO, "none")),
        row(&["dry-run", "do-not-launch"], "", "Show the placement, and start no rank",
            Flag(|o| o.views.dry_run = true)),
        rare(&["topology"], "DESCRIPTION", "In a dry run, assume this hwloc synthetic topology and contact no host",
            Checked(values::topology)),
        rare(&["json"], "", "Show the placement as JSON",
            Flag(|o| o.views.json = true)),
        row(&["display"], "LIST", "Show any of map, bind and allocation",
            Checked(values::display)),
        rare(&["report-bindings"], "", "--display bind", Flag(|o| o.views.bindings = true)),
        rare(&["display-map", "display-devel-map", "print-rank-map"], "", "--display map", Flag(|o| o.views.map = true)),
        rare(&["display-allocation"], "", "--display allocation", Flag(|o| o.views.allocation = true)),
    ]),
    ("Input and output", &[
        row(&["stdin"], "WHO", "Who reads standard input: a rank, all or none [default: 0]",
            Checked(values::readers)),
        row(&["tag-output"], "", "Start each line with its job, rank and stream",
            Flag(|o| o.style.tag = Some(Pattern::of(Pattern::TAG)))),
        rare(&["prepend-rank", "l"], "", "Start each line with its rank",
            Flag(|o| o.style.tag = Some(Pattern::of("[%r] ")))),
        rare(&["prepend-pattern"], "PATTERN", "Start each line so; %r is the rank and %h the host",
            Checked(|o, v| Pattern::for_tags(v).map(|it| o.style.tag = Some(it)))),
        rare(&["timestamp-output"], "", "Start each line with the time",
            Flag(|o| o.style.timestamps = true)),
        row(&["fold-output"], "", "Show a line that many ranks write once, with their numbers",
            Flag(|o| o.style.folds = true)),
        rare(&["output-ranks"], "RANKS", "Show only these ranks' output, as in 0,4-7",
            Checked(|o, v| parsed(v, rmaps::RangeSet::parse, "ranks, as in 0,4-7").map(|it| o.style.ranks = Some(it)))),
        rare(&["merge-stderr-to-stdout"], "", "Send the ranks' errors where their output goes",
            Flag(|o| o.style.merges = true)),
        row(&["output-filename"], "DIR", "Copy output to DIR/1/rank.N/stdout and stderr",
            Checked(|o, v| values::directory(&mut o.style, v))),
        rare(&["outfile-pattern"], "PATTERN", "Send output to files with such names",
            Checked(|o, v| Pattern::for_files(v).map(|it| (o.style.files[0], o.style.hides[0]) = (Some(it), true)))),
        rare(&["errfile-pattern"], "PATTERN", "Send errors to files with such names",
            Checked(|o, v| Pattern::for_files(v).map(|it| (o.style.files[1], o.style.hides[1]) = (Some(it), true)))),
        rare(&["output"], "LIST", "Any of tag, tag-detailed, tag-fullname, rank, timestamp, merge, fold, dir=DIR, file=NAME, nocopy",
            Checked(values::output)),
        rare(&["quiet", "q"], "", "Leave out prun's warnings",
            Flag(|o| o.style.is_quiet = true)),
    ]),
    ("The whole job", &[
        row(&["mca", "gmca"], "NAME VALUE", "Set a parameter of prun or of the MPI library", AnyParameter),
        rare(&["prtemca"], "NAME VALUE", "Set a parameter of prun", AnyParameter),
        rare(&["pmixmca", "gpmixmca"], "NAME VALUE", "Set a parameter of the ranks' PMIx library", AnyParameter),
        rare(&["omca", "gomca"], "NAME VALUE", "Set a parameter of Open MPI", AnyParameter),
        rare(&["tune", "am"], "FILES", "Read parameters from these files",
            Text(|o, v| o.tune.extend(values::items(&v).map(Into::into)))),
        rare(&["app", "configfile"], "FILE", "Read the programs and their options from a file, one a line",
            Text(|o, v| o.appfile = Some(v.into()))),
        rare(&["genv"], VARIABLE, "Set a variable for all programs",
            Text(|o, v| o.exports.push(v))),
        rare(&["genvnone", "envnone"], "", "Pass on only the variables that the MPI libraries read", Parameter(FORWARD, "selected")),
        rare(&["genvall", "envall"], "", "Pass on all variables, as by default", Parameter(FORWARD, "all")),
        rare(&["genvlist"], "NAMES", "As -genvnone, and pass these on",
            Text(|o, v| values::forward_only(o, &v, |o| &mut o.exports))),
        rare(&["prefix"], "DIR", "Put DIR/bin and DIR/lib first on the ranks' search paths",
            Text(|o, v| o.prefix = Some(v.into()))),
        rare(&["noprefix"], "", "Undo --prefix", Flag(|o| o.prefix = None)),
        rare(&["personality"], "MODEL", "Serve a model that waits to be asked for: torch or oshmem",
            Parameter("pmdl_base_personality", "{}")),
        rare(&["launcher", "bootstrap"], "NAME", "Hydra's: ssh, rsh, fork, slurm, pbs, lsf or sge",
            Checked(values::launcher)),
        rare(&["launcher-exec", "bootstrap-exec"], "PROGRAM", "Hydra's: the remote shell",
            Parameter("plm_rsh_agent", "{}")),
        row(&["timeout"], "SECONDS", "End the job after this long [default: MPIEXEC_TIMEOUT]",
            Checked(|o, v| seconds(v).map(|it| o.timeout = Some(it)))),
        rare(&["stack-traces", "get-stack-traces"], "", "At the time-out, show each rank's stack", Flag(|o| o.wants_stacks = true)),
        rare(&["report-state-on-timeout"], "", "Accepted: a time-out always tells who was waiting", Nothing),
        rare(&["launch-timeout"], "SECONDS", "How long hosts have to answer [default: 60]",
            Checked(|o, v| seconds(v).map(|it| o.launch_timeout = Some(it)))),
        rare(&["grace"], "SECONDS", "How long ranks have between a signal and being killed [default: 5]",
            Checked(|o, v| seconds(v).map(|it| o.grace = Some(it)))),
        rare(&["signal"], "SIGNAL@SECONDS", "Signal the ranks before the Slurm allocation ends, as in USR1@60",
            Checked(values::alarm)),
        row(&["keep-going", "enable-recovery", "continuous", "disable-auto-cleanup"], "", "Let the other ranks go on when one fails",
            Flag(|o| o.keep_going = true)),
        rare(&["with-ft"], "ulfm", "--keep-going, with Open MPI 5's fault tolerance turned on",
            Checked(values::fault_tolerance)),
        rare(&["runtime-options", "rtos"], "LIST", "Any of donotlaunch, recoverable, continuous, error-nonzero-status=false, timeout=SECONDS",
            Checked(values::runtime)),
        row(&["instant-on"], "", "Start with no exchange of addresses", Parameter("pnet_base_instant_on", "true")),
        row(&["dvm"], "", "Run on the daemons of prun-ctl dvm start", Flag(|o| _ = o.set.get_or_insert(None))),
        rare(&["dvm-name"], "NAME", "--dvm, on the set of this name", Text(|o, v| o.set = Some(Some(v.display().to_string())))),
        rare(&["report-usage"], "", "At the end, show what the ranks used", Flag(|o| o.views.usage = true)),
        rare(&["report"], "FILE", "Write placement, timings, usage and outcome as JSON", Text(|o, v| o.report = Some(v.into()))),
        rare(&["timing"], "", "At the end, show where the time went", Flag(|o| o.views.timing = true)),
        rare(&["verbose", "v"], "", "Show the hosts, the placement and the defaults that prun set",
            Flag(|o| (o.views.allocation, o.views.map, o.views.defaults) = (true, true, true))),
        rare(&["allow-run-as-root", "hetero-nodes", "leave-session-attached", "ordered-output"], "", "Accepted, and not needed", Nothing),
        row(&["help", "h"], "", "Show the common options", Answer(help::short)),
        row(&["help-all"], "", "Show all options, with those of mpirun and Hydra", Answer(help::long)),
        rare(&["help-markdown"], "", "Show them as the manual's page", Answer(help::markdown)),
        rare(&["version", "V"], "", "Show the version", Answer(help::version)),
    ]),
    ("Not served", &[
        refused(&["xml", "xml-file"], "--tag-output tells the ranks' lines apart, and --output-filename their files"),
        refused(&["launch-agent"], "prun is its own daemon, and copies itself to a host that lacks it"),
        refused(&["xterm"], "start the terminal as the program, as in prun -n 2 xterm -e ./app"),
        refused(&["debug", "debugger", "tv", "gdb"], "start the debugger as the program, as in prun -n 2 xterm -e gdb ./app"),
        refused(&["preload-binary", "preload-files", "s"], "put the files on a shared file system, or copy them with sbcast or scp"),
        refused(&["outfile", "errfile"], "redirect prun's own stream, or use -outfile-pattern and -errfile-pattern"),
        refused(&["gpus-per-proc"], "--map-by device=gpu gives each rank a GPU"),
        refused(&["slot-list"], "use --cpu-set, or a rankfile"),
        refused(&["report-pid"], "prun-ctl ps lists the jobs and their process ids"),
        refused(&["debug-daemons"], "--verbose and --timing show what prun does"),
        refused(&["print-all-exitcodes"], "--report FILE has the status of each rank"),
        refused(&["ntasks", "ntasks-per-node", "cpus-per-task", "nodelist", "w"], "that is srun's; prun has -n, -N, --cpus-per-rank and -H"),
        refused(&["rmk"], "--mca prm chooses the scheduler"),
        refused(&["iface"], "--mca oob_tcp_if_include chooses the interface for prun's own links"),
        refused(&["membind"], "start numactl as the program, as in prun -n 2 numactl -l ./app"),
    ]),
];
