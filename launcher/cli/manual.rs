//! The option tables as a `clap::Command`, from which the man page and the shell completions are
//! generated.

use std::collections::HashSet;

use clap::builder::{Resettable, Str};
use clap::{Arg, ArgAction, ValueHint};

use super::help::{INTRODUCTION, USAGE};
use super::table::{Effect, Row, sections};

/// The usual values of some options.
const KEYWORDS: [(&str, &str); 5] = [
    ("map-by", "slot node package numa l3cache core hwthread seq device=gpu"),
    ("rank-by", "slot node fill span"),
    ("bind-to", "none hwthread core l3cache numa package"),
    ("display", "map bind allocation"),
    ("stdin", "all none"),
];

/// What follows the options in the man page.
#[rustfmt::skip]
pub const APPENDICES: [(&str, &[(&str, &str)]); 4] = [
    ("EXIT STATUS", &[
        ("0", "Every rank ended with 0. Otherwise the first cause sets it: a rank's own status, MPI_Abort's code, or one of these."),
        ("1", "A rank left without finalizing, or others wait for a rank that has ended."),
        ("2", "Bad options, files or placement. No rank was started."),
        ("124", "The time ran out."),
        ("125", "A host, link or scheduler failed, or output could not be written."),
        ("126, 127", "The program is not executable, or not found."),
        ("128 + N", "Signal N killed a rank or ended prun."),
    ]),
    ("ENVIRONMENT", &[
        ("PRUN_MCA_NAME, OMPI_MCA_NAME", "As --mca NAME."),
        ("PRUN_LOG", "With the value debug, prun and its daemons log what they do to standard error."),
        ("MPIEXEC_TIMEOUT", "As --timeout."),
        ("HYDRA_*, I_MPI_HYDRA_*, I_MPI_PIN*, I_MPI_PERHOST", "As under Hydra and Intel MPI."),
        ("PRUN_RANK, PRUN_SIZE, PRUN_LOCAL_RANK, PRUN_LOCAL_SIZE, PRUN_NODE_ID", "Set for each rank, beside the launcher's own variables."),
    ]),
    ("FILES", &[
        ("A hostfile", "One host a line: NAME slots=4, or NAME:4. A bare name has a slot for each core."),
        ("~/.prun/mca-params.conf, ~/.openmpi/mca-params.conf, /etc/prun-mca-params.conf", "Parameters, as NAME = VALUE."),
    ]),
    ("SEE ALSO", &[
        ("prun-ctl(1)", "Looks into running jobs, and keeps daemons warm."),
        ("prun-info(1)", "Shows the parameters in force."),
    ]),
];

/// This command only describes the options. It is never used for parsing.
pub fn command() -> clap::Command {
    let argument = |title: &'static str, row: &'static Row| {
        let (letters, words): (Vec<&str>, Vec<_>) =
            row.names.iter().partition(|name| name.len() == 1);
        let (mut letters, values) = (
            letters.into_iter().flat_map(str::chars),
            Vec::from_iter(row.values.split_whitespace()),
        );
        let named = Arg::new(row.names[0])
            .help(row.help)
            .help_heading(title)
            .short(letters.next())
            .visible_short_aliases(letters);
        let named = named
            .long(Resettable::from(words.first().map(|&it| Str::from(it))))
            .visible_aliases(words.into_iter().skip(1));
        if values.is_empty() {
            return named.action(ArgAction::SetTrue);
        }
        let named = named.num_args(values.len()).value_names(values).hide_possible_values(true);
        match KEYWORDS.into_iter().find(|(name, _)| *name == row.names[0]) {
            Some((_, keywords)) => named.value_parser(Vec::from_iter(keywords.split(' '))),
            None => named,
        }
    };
    // If launchers give one name different meanings, only the first meaning is shown.
    let mut seen = HashSet::new();
    let supported = sections()
        .flat_map(|section| section.rows.iter().map(|row| (section.title, row)))
        .filter(|(_, row)| !matches!(row.effect, Effect::Refused | Effect::Ignored))
        .filter(|(_, row)| row.names.iter().all(|name| seen.insert(name)));
    let program = Arg::new("PROGRAM")
        .num_args(1..)
        .trailing_var_arg(true)
        .value_hint(ValueHint::CommandWithArguments);
    clap::Command::new("prun")
        .about("Run MPI programs, or any others, in parallel")
        .long_about(INTRODUCTION)
        .override_usage(USAGE)
        .version(env!("CARGO_PKG_VERSION"))
        .disable_help_flag(true)
        .disable_version_flag(true)
        .args(supported.map(|(title, row)| argument(title, row)))
        .arg(program.help("The program and its arguments. A lone : starts the next program"))
}
