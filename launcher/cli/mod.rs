//! The command line, cut into programs.
//!
//! clap parses each program's options. A pass before it does what clap cannot: it finds where the
//! options end, splits at `:`, and gives long options with one dash their second.

mod options;

use std::ffi::{OsStr, OsString};

use clap::error::ErrorKind;
use clap::{Command, CommandFactory, FromArgMatches};

pub use self::options::Options;

/// Returns the options and the command of each program. There is at least one.
pub fn parse(arguments: Vec<OsString>) -> Result<Vec<Options>, clap::Error> {
    let mut table = Options::command();
    table.build();
    let mut arguments = arguments.into_iter().peekable();
    let mut programs = Vec::new();
    loop {
        let mut options = Vec::new();
        while let Some(word) =
            arguments.next_if(|word| word.as_encoded_bytes().starts_with(b"-") && word != "--")
        {
            let (word, values) = normalize(&table, word);
            options.push(word);
            options.extend(arguments.by_ref().take(values));
        }
        let literal = arguments.next_if_eq("--").is_some();
        let mut program =
            Options::from_arg_matches_mut(&mut table.try_get_matches_from_mut(options)?)?;
        program
            .command
            .extend(std::iter::from_fn(|| arguments.next_if(|word| literal || word != ":")));
        if program.command.is_empty() {
            let place = if programs.is_empty() { "" } else { " after ':'" };
            return Err(table
                .error(ErrorKind::MissingRequiredArgument, format!("no program to run{place}")));
        }
        programs.push(program);
        if arguments.next().is_none() {
            return Ok(programs);
        }
    }
}

/// An option as clap wants it, and how many of the next words are its values.
fn normalize(table: &Command, word: OsString) -> (OsString, usize) {
    let text = word.to_string_lossy();
    let name = text.trim_start_matches('-');
    let is_named = |option: &&clap::Arg| {
        option.get_short().is_some_and(|short| name.chars().eq([short]))
            || option.get_long_and_visible_aliases().is_some_and(|names| names.contains(&name))
    };
    let values = table.get_arguments().find(is_named).and_then(clap::Arg::get_num_args);
    // `-n4` is short, but `-xml` must not pass for `-x ml`.
    let is_short = name.chars().skip(1).all(|letter| letter.is_ascii_digit());
    let word = match (text.starts_with("--"), is_short) {
        (false, false) => [OsStr::new("-"), &word].join(OsStr::new("")),
        (true, true) if values.is_some() => format!("-{name}").into(),
        _ => word,
    };
    (word, values.map_or(0, |count| count.min_values()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn programs(line: &str) -> Vec<(Option<u32>, String)> {
        let parsed = parse(line.split(' ').map(OsString::from).collect()).unwrap();
        parsed
            .into_iter()
            .map(|it| (it.ranks, it.command.join(OsStr::new(" ")).into_string().unwrap()))
            .collect()
    }

    #[test]
    fn a_count_has_many_spellings() {
        for count in ["-n 2", "-np 2", "--np 2", "--n 2", "--np=2", "-np=2", "-n2", "-n 1 -n 2"] {
            assert_eq!(programs(&format!("{count} a")), [(Some(2), "a".into())], "{count}");
        }
    }

    #[test]
    fn options_end_at_the_program() {
        assert_eq!(programs("-mca x -n a -n 3 -- --mca"), [(None, "a -n 3 -- --mca".into())]);
    }

    #[test]
    fn a_colon_starts_a_program_unless_it_is_a_value_or_follows_two_dashes() {
        assert_eq!(
            programs("--mca x : a -- : -n 2 -- b : c"),
            [(None, "a --".into()), (Some(2), "b : c".into())]
        );
    }
}
