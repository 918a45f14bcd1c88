//! Splitting a command line, and its appfile, into options, values and commands.
//!
//! Nothing here depends on the dialect, because the dialect is detected from the result. Every option
//! takes one dash or two, and its first value may follow `=`. With two dashes, its name may be
//! abbreviated. The one exception is torchrun, which has a single program: a colon is an ordinary
//! argument there.

use std::ffi::{OsStr, OsString};
use std::iter::{self, Peekable};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::table::{self, Effect, HelpPage, Row};
use super::{Error, help, values};

#[derive(Default)]
pub struct Line {
    /// The parts of the command line, which are separated by colons.
    pub parts: Vec<Part>,
    pub appfile: Option<Appfile>,
}

pub struct Appfile {
    path: PathBuf,
    text: String,
    /// The file was given with Hydra's `-configfile`, so a final backslash continues a line.
    is_configfile: bool,
    pub parts: Vec<Part>,
}

/// One program with its options.
#[derive(Default)]
pub struct Part {
    pub options: Vec<GivenOption>,
    pub command: Vec<OsString>,
    /// The file and line, for a part that is not on the command line.
    pub location: Option<(PathBuf, usize)>,
}

/// One use of an option.
pub struct GivenOption {
    /// The option as the user wrote it.
    pub option: String,
    /// The whole name, without dashes.
    pub name: &'static str,
    /// The first table row with that name. The dialect may have a row of its own for it.
    pub row: &'static Row,
    pub values: Vec<OsString>,
    /// The option has as many values as it needs.
    pub is_complete: bool,
}

impl Line {
    pub fn read(arguments: Vec<OsString>, is_called_torchrun: bool) -> Result<Self, Error> {
        let parts = parts(arguments, is_called_torchrun)?;
        let Some(given) = parts.iter().flat_map(|part| &part.options).rfind(|it| it.is_appfile())
        else {
            return Ok(Self { parts, appfile: None });
        };
        if parts.len() > 1 || !parts[0].command.is_empty() {
            return Err(Error::BesideAppfile);
        }
        let (path, is_configfile) = (PathBuf::from(&given.values[0]), given.name == "configfile");
        let text =
            mca::text::read(&path).map_err(|error| Error::Unreadable(path.clone(), error))?;
        let mut appfile = Appfile { path, text, is_configfile, parts: Vec::new() };
        appfile.split(false)?;
        Ok(Self { parts, appfile: Some(appfile) })
    }

    pub fn options(&self) -> impl Iterator<Item = &GivenOption> {
        self.all_parts().flat_map(|part| &part.options)
    }

    pub fn all_parts(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().chain(self.appfile.iter().flat_map(|it| &it.parts))
    }

    pub fn asks_for_version(&self) -> bool {
        self.options().any(|given| matches!(given.row.effect, Effect::Version))
    }

    /// The parameters that are set by `--mca` and similar options, such as `--prtemca`.
    pub fn parameters(&self) -> Result<Vec<mca::Entry>, mca::Error> {
        self.options().filter_map(GivenOption::parameter).collect()
    }
}

impl Appfile {
    /// Reads a file of default options, such as Intel MPI's `mpiexec.conf`.
    pub fn read_defaults(path: &Path) -> Result<Vec<Part>, Error> {
        let text = mca::text::read(path).map_err(|error| Error::Unreadable(path.into(), error))?;
        let mut file = Self { path: path.into(), text, is_configfile: true, parts: Vec::new() };
        file.split(true).map(|()| file.parts)
    }

    /// Splits the text into `parts`, with a program on each line. Quotes are ordinary characters unless
    /// `has_quotes` is set, as it is for Intel MPI.
    pub fn split(&mut self, has_quotes: bool) -> Result<(), Error> {
        self.parts.clear();
        let mut words = Vec::new();
        for (number, line) in (1..).zip(self.text.lines().chain([""])) {
            words.extend(split_words(line, has_quotes).map(OsString::from));
            if words.pop_if(|last| self.is_configfile && last == "\\").is_some() {
                continue;
            }
            // Lines are often copied from a command line, and still end in its colon.
            let is_literal = words.iter().any(|word| word == "--");
            words.pop_if(|last| last == ":" && !is_literal);
            if words.is_empty() {
                continue;
            }
            let at_line = |error| Error::Line(self.path.clone(), number, Box::new(error));
            for part in parts(std::mem::take(&mut words), false).map_err(at_line)? {
                if part.options.iter().any(GivenOption::is_appfile) {
                    return Err(at_line(Error::BesideAppfile));
                }
                self.parts.push(Part { location: Some((self.path.clone(), number)), ..part });
            }
        }
        Ok(())
    }
}

impl GivenOption {
    fn is_appfile(&self) -> bool {
        self.row.names[0] == "app" && self.is_complete
    }

    /// An abbreviation does not, since `--nproc` may be meant as the size of an MPI job.
    pub fn chooses_torchrun(&self) -> bool {
        ["nproc-per-node", "standalone", "module", "no-python"].contains(&self.row.names[0])
            && self.option.trim_start_matches('-').len() == self.name.len()
    }

    pub fn parameter(&self) -> Option<Result<mca::Entry, mca::Error>> {
        let (Effect::AnyParameter, [name, value]) = (&self.row.effect, &self.values[..]) else {
            return None;
        };
        let option = format!("--{}", self.row.names[0]);
        Some(mca::Entry::from_option(&option, &name.to_string_lossy(), value))
    }

    fn read(
        word: &OsStr,
        rest: &mut Peekable<impl Iterator<Item = OsString>>,
        is_torchrun: bool,
    ) -> Result<Self, Error> {
        let (option, attached) = split(word);
        let (name, row) = table::find(&option)?;
        let mut values = Vec::from_iter(attached.map(OsStr::to_owned));
        let wanted = match row.effect {
            Effect::Help(HelpPage::Short) if is_torchrun => {
                return Err(Error::Answer(help::for_torchrun()));
            }
            Effect::Help(page) => return Err(Error::Answer(help::page(page))),
            Effect::Optional(is_value, _) => {
                let is_next = |word: &OsString| word.to_str().is_some_and(is_value);
                values.extend(rest.next_if(|word| attached.is_none() && is_next(word)));
                values.len()
            }
            // Hydra takes both `-genv A 1` and `-genv A=1`.
            _ if row.values == table::VARIABLE => {
                let first = values.first().or(rest.peek());
                if first.is_some_and(|it| it.as_bytes().contains(&b'=')) { 1 } else { 2 }
            }
            _ => row.values.split_whitespace().count(),
        };
        values.extend(rest.take(wanted.saturating_sub(values.len())));
        Ok(Self { option, name, row, is_complete: values.len() == wanted, values })
    }
}

/// The time-out from the arguments or from `MPIEXEC_TIMEOUT`. It reads no file. Errors are reported
/// later, by the full parse.
pub fn early_timeout(arguments: &[OsString]) -> Option<std::time::Duration> {
    let options = parts(arguments.to_vec(), false).ok()?.into_iter().flat_map(|part| part.options);
    let given = options.rev().find(|it| it.name == "timeout").and_then(|mut it| it.values.pop());
    values::seconds(&given.or_else(|| std::env::var_os("MPIEXEC_TIMEOUT"))?).ok()
}

fn parts(words: Vec<OsString>, mut is_torchrun: bool) -> Result<Vec<Part>, Error> {
    let (mut words, mut parts) = (words.into_iter().peekable(), Vec::new());
    loop {
        let mut part = Part::default();
        while let Some(word) = words.next_if(|it| it.as_bytes().starts_with(b"-") && it != "--") {
            let given = GivenOption::read(&word, &mut words, is_torchrun)?;
            is_torchrun |= given.chooses_torchrun();
            part.options.push(given);
        }
        let is_literal = words.next_if_eq("--").is_some();
        // Word processors and web pages replace - and -- with long dashes.
        let next = words.peek().and_then(|word| word.to_str()).filter(|_| !is_literal);
        if let Some(word) = next.filter(|word| word.starts_with(['–', '—', '−'])) {
            return Err(Error::LongDash(word.to_owned()));
        }
        let takes_colons = is_literal || is_torchrun;
        part.command.extend(iter::from_fn(|| words.next_if(|word| takes_colons || word != ":")));
        parts.push(part);
        if words.next().is_none() {
            return Ok(parts);
        }
    }
}

/// The words of a line in a file, up to its comment.
fn split_words(line: &str, has_quotes: bool) -> impl Iterator<Item = String> {
    let mut is_quoted = false;
    let words = line.split(move |letter: char| {
        is_quoted ^= has_quotes && letter == '"';
        letter.is_whitespace() && !is_quoted
    });
    let words = words.filter(|word| !word.is_empty()).take_while(|word| !word.starts_with('#'));
    words.map(move |word| if has_quotes { word.replace('"', "") } else { word.to_owned() })
}

/// Splits `--np=2` or `-n2` into the option and its value.
fn split(word: &OsStr) -> (String, Option<&OsStr>) {
    let bytes = word.as_bytes();
    let (option, value) = match (bytes, bytes.iter().position(|&byte| byte == b'=')) {
        (_, Some(at)) => (&bytes[..at], Some(&bytes[at + 1..])),
        (b"-v6", _) => (bytes, None),
        ([b'-', _, digits @ ..], _) if digits.first().is_some_and(u8::is_ascii_digit) => {
            (&bytes[..2], Some(digits))
        }
        _ => (bytes, None),
    };
    (String::from_utf8_lossy(option).into_owned(), value.map(OsStr::from_bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Formats each part as its options, then `>`, then its command.
    fn parsed(line: &str) -> Vec<String> {
        let text = |words: &[OsString]| words.join(OsStr::new(" ")).into_string().unwrap();
        let option =
            |given: &GivenOption| format!("{}({})", given.row.names[0], text(&given.values));
        let part = |part: &Part| {
            format!(
                "{}> {}",
                String::from_iter(part.options.iter().map(option)),
                text(&part.command)
            )
        };
        parts(line.split(' ').map(OsString::from).collect(), false)
            .unwrap()
            .iter()
            .map(part)
            .collect()
    }

    #[test]
    fn a_count_has_many_spellings() {
        for count in ["-n 2", "-np 2", "--np 2", "--n 2", "-c 2", "--np=2", "-np=2", "-n2"] {
            assert_eq!(parsed(&format!("{count} a")), ["n(2)> a"], "{count}");
        }
    }

    #[test]
    fn options_end_at_the_program() {
        assert_eq!(parsed("-mca x -n a -n 3 -- --mca"), ["mca(x -n)> a -n 3 -- --mca"]);
    }

    #[test]
    fn a_colon_starts_a_program_unless_it_is_a_value_or_follows_two_dashes() {
        assert_eq!(parsed("--mca x : a -- : -n 2 -- b : c"), ["mca(x :)> a --", "n(2)> b : c"]);
    }

    #[test]
    fn an_optional_value_is_taken_only_if_it_fits() {
        assert_eq!(
            parsed("-s 2-4,6 -trace a : -trace x.so -s b"),
            ["s(2-4,6)trace()> a", "trace(x.so)s()> b"]
        );
    }

    #[test]
    fn quotes_group_words_only_on_request() {
        let line = "a \"b # c\"d # e";
        assert!(
            split_words(line, true).eq(["a", "b # cd"])
                && split_words(line, false).eq(["a", "\"b"])
        );
    }
}
