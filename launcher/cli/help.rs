//! The table of options as text.

use super::dialect::{Choice, Dialect, Dialects};
use super::table::{Effect, HelpPage, Row, Section, sections};

pub(super) const INTRODUCTION: &str = "\
prun runs MPI programs, or any others, in parallel.

Examples:
  prun -n 4 ./app                             4 ranks on this machine
  prun -H n[1-4]:8 ./app                      8 ranks on each of 4 hosts, over ssh
  prun -n 1 ./lead : -n 7 ./worker            two programs in one MPI world
  prun --map-by package:PE=4 --dry-run ./app  where ranks of 4 cores would go
  prun -n 64 --mca btl vader,self ./app       with a parameter for Open MPI";

const SHORT_INTRODUCTION: &str = "\
prun runs MPI programs, or any others, in parallel. For example:
  prun -n 4 ./app          4 ranks on this machine
  prun -H n[1-4]:8 ./app   8 ranks on each of 4 hosts, over ssh";

pub(super) const USAGE: &str =
    "prun [OPTIONS] PROGRAM [ARGS]... [: [OPTIONS] PROGRAM [ARGS]...]...";

const COLUMN: usize = 26;

/// Programs that call `mpirun` look for one launcher's name here, and choose their options by it.
pub fn version(choice: &Choice) -> String {
    let launcher = match choice.dialect {
        Dialect::OpenMpi => "Open MPI (OpenRTE)",
        Dialect::Hydra => "HYDRA, the launcher of MPICH",
        Dialect::Intel => "the Intel(R) MPI Library",
        Dialect::Torchrun => "torchrun",
    };
    let own = format!("prun {}\n", env!("CARGO_PKG_VERSION"));
    if choice.is_called_prun { own } else { format!("{own}It takes the options of {launcher}.\n") }
}

pub fn page(page: HelpPage) -> String {
    match page {
        HelpPage::Short => short(),
        HelpPage::Long => {
            let options = option_lines(|_, row| Some(option_label(row, usize::MAX)));
            format!("{INTRODUCTION}\n\nUsage: {USAGE}\n{options}")
        }
        HelpPage::Markdown => markdown(),
    }
}

/// The short help for a line in torchrun's dialect.
pub fn for_torchrun() -> String {
    let options = option_lines(|dialects, row| {
        let is_shown = dialects == Dialects::TORCHRUN
            || super::table::COMMON_WITH_TORCHRUN.contains(&row.names[0])
            || ["H", "hostfile", "help-all"].contains(&row.names[0]);
        is_shown.then(|| option_label(row, usize::MAX))
    });
    format!(
        "prun starts PyTorch programs as torchrun does, from one command or from one on each node.\n\n\
        Usage: torchrun [OPTIONS] SCRIPT [ARGS]...\n{options}"
    )
}

/// It fits a terminal of 24 lines and 80 columns.
fn short() -> String {
    let rows = sections().flat_map(|section| section.rows).filter(|row| row.is_common);
    let lines = rows.map(|row| format!("  {:18}{}\n", option_label(row, 1), row.help));
    format!("Usage: {USAGE}\n\n{SHORT_INTRODUCTION}\n\n{}", String::from_iter(lines))
}

/// Lists the rows that get a `label`, by section.
fn option_lines(label: impl Fn(Dialects, &Row) -> Option<String>) -> String {
    let line = |dialects, row: &Row| {
        let label = label(dialects, row)?;
        let gap = if label.len() < COLUMN { String::new() } else { format!("\n  {:COLUMN$}", "") };
        Some(format!("  {label:COLUMN$}{gap}{}\n", meaning(row)))
    };
    let section = |Section { title, rows, dialects }: &Section| {
        let lines = String::from_iter(rows.iter().filter_map(|row| line(*dialects, row)));
        (!lines.is_empty()).then(|| format!("\n{title}:\n{lines}"))
    };
    String::from_iter(sections().filter_map(section))
}

fn markdown() -> String {
    let line = |row: &Row| {
        format!("| `{}` | {} |\n", option_label(row, usize::MAX), meaning(row).replace('*', "\\*"))
    };
    let section = |Section { title, rows, .. }: &Section| {
        format!(
            "\n## {title}\n\n| Option | Meaning |\n|---|---|\n{}",
            String::from_iter(rows.iter().map(line))
        )
    };
    let introduction = "# Options\n\n`prun --help-markdown` writes this page. Every option takes one dash or two, and `=` before its value.\n\
        With two dashes it may be cut short. Where a name is in two tables, the [dialect](moving.md#dialects) chooses.\n";
    introduction.to_owned() + &String::from_iter(sections().map(section))
}

fn meaning(row: &Row) -> String {
    match row.effect {
        Effect::Refused => format!("Refused: {}", row.help),
        Effect::Ignored => format!("Ignored with a warning: {}", row.help),
        _ => row.help.into(),
    }
}

fn option_label(row: &Row, names: usize) -> String {
    let dashed = row
        .names
        .iter()
        .take(names)
        .map(|name| format!("{}{name}", if name.len() == 1 { "-" } else { "--" }));
    format!("{} {}", Vec::from_iter(dashed).join(", "), row.values).trim_end().to_owned()
}
