//! The table of options.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use pfexec::Signal;
use rmaps::Rank;

use crate::spec::Readers;

const EXAMPLES: &str = "\
Examples:
  prun -n 4 ./app                       4 ranks on this machine
  prun -H n[1-4]:8 ./app                8 ranks on each of 4 hosts, over ssh
  prun -n 1 ./lead : -n 7 ./worker      two programs in one MPI world
  prun -n 64 --mca btl vader,self ./app";

const EACH: &str = "For each program";
const WHOLE: &str = "For the whole job";

/// Runs MPI programs, or any others, in parallel
#[derive(Debug, Parser)]
#[command(name = "prun", version, no_binary_name = true, args_override_self = true, after_help = EXAMPLES)]
#[command(override_usage = "prun [OPTIONS] PROGRAM [ARGS]... [: [OPTIONS] PROGRAM [ARGS]...]...")]
pub struct Options {
    /// How many ranks to start [default: one for each slot]
    #[arg(short = 'n', long = "np", value_name = "N", help_heading = EACH, allow_hyphen_values = true, value_parser = count)]
    pub ranks: Option<u32>,

    /// How many ranks to start on each host
    #[arg(short = 'N', long = "npernode", value_name = "N", help_heading = EACH, allow_hyphen_values = true, value_parser = count)]
    pub ranks_per_node: Option<u32>,

    /// Hosts and their slots, such as a:2,b or n[1-4]:8
    #[arg(short = 'H', long = "host", value_name = "LIST", help_heading = EACH, allow_hyphen_values = true)]
    pub hosts: Vec<String>,

    /// A file of hosts, in Open MPI's or Hydra's grammar
    #[arg(long, visible_alias = "machinefile", value_name = "FILE", help_heading = EACH)]
    pub hostfile: Option<PathBuf>,

    /// Set a variable, or pass one on: A=1, A, or 'A*'
    #[arg(short = 'x', value_name = "VARIABLE", help_heading = EACH)]
    pub exports: Vec<OsString>,

    /// The directory in which ranks start [default: the current one]
    #[arg(long, value_name = "DIR", help_heading = EACH)]
    pub wdir: Option<PathBuf>,

    /// Set a parameter of prun or of the MPI library
    #[arg(long, visible_alias = "gmca", num_args = 2, value_names = ["NAME", "VALUE"], help_heading = WHOLE, allow_hyphen_values = true)]
    pub mca: Vec<OsString>,

    /// Set a parameter of prun
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], help_heading = WHOLE, allow_hyphen_values = true)]
    pub prtemca: Vec<OsString>,
    /// Set a parameter of the ranks' PMIx library
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], help_heading = WHOLE, allow_hyphen_values = true)]
    pub pmixmca: Vec<OsString>,
    /// Set a parameter of Open MPI
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], help_heading = WHOLE, allow_hyphen_values = true)]
    pub omca: Vec<OsString>,
    /// Read parameters from these files
    #[arg(long, value_name = "FILES", value_delimiter = ',', help_heading = WHOLE)]
    pub tune: Vec<PathBuf>,
    /// Serve a model that waits to be asked for: torch or oshmem
    #[arg(long, value_name = "MODEL", help_heading = WHOLE)]
    pub personality: Option<OsString>,
    /// Allow more ranks than slots
    #[arg(long, help_heading = WHOLE)]
    pub oversubscribe: bool,

    /// Start each line of output with its job, rank and stream
    #[arg(long, help_heading = WHOLE)]
    pub tag_output: bool,

    /// Who reads standard input: a rank, all or none [default: 0]
    #[arg(long, value_name = "WHO", help_heading = WHOLE, value_parser = readers)]
    pub stdin: Option<Readers>,

    /// How long ranks have between a signal and being killed [default: 5]
    #[arg(long, value_name = "SECONDS", help_heading = WHOLE, allow_hyphen_values = true, value_parser = seconds)]
    pub grace: Option<Duration>,

    /// How long hosts have to answer [default: 60]
    #[arg(long, value_name = "SECONDS", help_heading = WHOLE, allow_hyphen_values = true, value_parser = seconds)]
    pub launch_timeout: Option<Duration>,

    /// Send ranks a signal some seconds before the Slurm allocation ends, as in USR1@60
    #[arg(long, value_name = "SIGNAL@SECONDS", help_heading = WHOLE, value_parser = alarm)]
    pub signal: Option<(Signal, Duration)>,

    /// Accepted, and not needed
    #[arg(long, help_heading = WHOLE)]
    allow_run_as_root: bool,

    #[arg(skip)]
    pub command: Vec<OsString>,
}

fn count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|&count| count <= rmaps::MAX_RANKS);
    count.ok_or_else(|| format!("expected a whole number up to the cap of {}", rmaps::MAX_RANKS))
}

fn readers(text: &str) -> Result<Readers, &'static str> {
    match text {
        "all" => Ok(Readers::All),
        "none" => Ok(Readers::None),
        rank => rank
            .parse()
            .map(|rank| Readers::One(Rank(rank)))
            .map_err(|_| "expected a rank, all or none"),
    }
}

fn alarm(text: &str) -> Result<(Signal, Duration), String> {
    // sbatch has the same default.
    let (name, lead) = text.split_once('@').unwrap_or((text, "60"));
    Ok((Signal::named(name).ok_or("expected a signal, as in USR1@60")?, seconds(lead)?))
}

fn seconds(text: &str) -> Result<Duration, String> {
    const CAP: f64 = 1e9;
    let seconds = text.parse().ok().filter(|seconds| (0.0..=CAP).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("expected seconds, from 0 to {CAP}"))
}
