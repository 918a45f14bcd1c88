//! The table of options as text.

use super::table::{Row, SECTIONS};

pub(super) const INTRODUCTION: &str = "\
prun runs MPI programs, or any others, in parallel.

Examples:
  prun -n 4 ./app                             4 ranks on this machine
  prun -H n[1-4]:8 ./app                      8 ranks on each of 4 hosts, over ssh
  prun -n 1 ./lead : -n 7 ./worker            two programs in one MPI world
  prun --map-by package:PE=4 --dry-run ./app  where ranks of 4 cores would go
  prun -n 64 --mca btl vader,self ./app       with a parameter for Open MPI";

pub(super) const USAGE: &str =
    "prun [OPTIONS] PROGRAM [ARGS]... [: [OPTIONS] PROGRAM [ARGS]...]...";

const COLUMN: usize = 26;

pub fn version() -> String {
    format!("prun {}\n", env!("CARGO_PKG_VERSION"))
}

pub fn short() -> String {
    text(|row| row.is_common.then(|| spelled(row, 1)))
}

pub fn long() -> String {
    text(|row| Some(spelled(row, usize::MAX)))
}

fn text(label: fn(&Row) -> Option<String>) -> String {
    let line = |row: &Row| {
        let label = label(row)?;
        let gap = if label.len() < COLUMN { String::new() } else { format!("\n  {:COLUMN$}", "") };
        Some(format!("  {label:COLUMN$}{gap}{}\n", row.help))
    };
    let section = |(title, rows): &(&str, &[Row])| {
        let lines = String::from_iter(rows.iter().filter_map(line));
        (!lines.is_empty()).then(|| format!("\n{title}:\n{lines}"))
    };
    format!("{INTRODUCTION}\n\nUsage: {USAGE}\n")
        + &String::from_iter(SECTIONS.iter().filter_map(section))
}

pub fn markdown() -> String {
    let line = |row: &Row| {
        format!("| `{}` | {} |\n", spelled(row, usize::MAX), row.help.replace('*', "\\*"))
    };
    let section = |(title, rows): &(&str, &[Row])| {
        format!(
            "\n## {title}\n\n| Option | Meaning |\n|---|---|\n{}",
            String::from_iter(rows.iter().map(line))
        )
    };
    let introduction = "# Options\n\n`prun --help-markdown` writes this page. Every option takes one dash or two, and `=` before its value.\n\
        With two dashes it may be cut short.\n";
    introduction.to_owned() + &String::from_iter(SECTIONS.iter().map(section))
}

fn spelled(row: &Row, names: usize) -> String {
    let dashed = row
        .names
        .iter()
        .take(names)
        .map(|name| format!("{}{name}", if name.len() == 1 { "-" } else { "--" }));
    format!("{} {}", Vec::from_iter(dashed).join(", "), row.values).trim_end().to_owned()
}
