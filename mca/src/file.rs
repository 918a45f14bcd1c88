//! Parameter files. Each line is in one of Open MPI's two grammars: `name = value`, or options as
//! on a command line.

use std::path::Path;

use crate::{Audience, Entry, Error, Settings, Source};

/// What is wrong with one line.
#[derive(Debug, thiserror::Error)]
pub enum Mistake {
    #[error("{0:?} is neither NAME = VALUE nor an option")]
    Statement(String),
    #[error("{0:?} is not a parameter name")]
    Name(String),
    #[error("{0} is none of -x, --mca, --prtemca, --pmixmca and --omca")]
    Option(String),
    #[error("{0} lacks a value")]
    Incomplete(String),
    #[error("a quote is not closed")]
    Quote,
    #[error("it has a NUL byte, so this is no text")]
    Binary,
}

pub(crate) fn parse(
    text: &str,
    source: impl Fn(usize) -> Source,
    settings: &mut Settings,
) -> Result<(), Error> {
    // Text that was copied from a web page often has no-break spaces.
    let text = text.replace('\u{a0}', " ");
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        let mut reader = Reader { settings, source: source(number) };
        let read = match line.as_bytes() {
            bytes if bytes.contains(&0) => Err(Mistake::Binary),
            [] | [b'#', ..] | [b'/', b'/', ..] => Ok(()),
            [b'-', ..] => reader.options(line),
            _ => reader.assignment(line, plain_value),
        };
        read.map_err(|mistake| Error::Line(reader.source, mistake))?;
    }
    Ok(())
}

/// Returns the names and values in a parameter file of an MPI library, lowest priority first. A
/// missing file gives an empty list.
pub fn read_library_file(path: &Path) -> Option<Vec<(String, String)>> {
    let mut settings = Settings::default();
    if path.exists() {
        parse(&crate::text::read(path).ok()?, |_| Source::Default, &mut settings).ok()?;
    }
    Some(settings.entries.into_iter().map(|it| (it.name, it.setting.to_text().value)).collect())
}

struct Reader<'a> {
    settings: &'a mut Settings,
    source: Source,
}

impl Reader<'_> {
    fn options(&mut self, line: &str) -> Result<(), Mistake> {
        let line = line.replace(char::is_whitespace, " ");
        let mut words = shlex::split(&line).ok_or(Mistake::Quote)?.into_iter();
        while let Some(word) = words.next() {
            let mut value = || words.next().ok_or_else(|| Mistake::Incomplete(word.clone()));
            match word.strip_prefix('-').map(|name| name.trim_start_matches('-')) {
                None => self.assignment(&word, |value| value)?,
                Some("x") => self.settings.exports.push(value()?.into()),
                Some(option) => {
                    let audience =
                        Audience::of_option(option).ok_or(Mistake::Option(word.clone()))?;
                    self.set(&value()?, audience, &value()?)?;
                }
            }
        }
        Ok(())
    }

    fn assignment(&mut self, text: &str, clean: fn(&str) -> &str) -> Result<(), Mistake> {
        let excerpt = || text.chars().take(60).collect();
        let (name, value) = text.split_once('=').ok_or_else(|| Mistake::Statement(excerpt()))?;
        let name = name.trim();
        self.set(name.strip_prefix("OMPI_MCA_").unwrap_or(name), Audience::Anyone, clean(value))
    }

    fn set(&mut self, name: &str, audience: Audience, value: &str) -> Result<(), Mistake> {
        let entry = Entry::new(name, audience, value, self.source.clone());
        self.settings
            .entries
            .push(entry.ok_or_else(|| Mistake::Name(name.chars().take(60).collect()))?);
        Ok(())
    }
}

/// Removes a trailing comment, and quotes around the whole value. Open MPI keeps both as part of
/// the value, but no user intends that.
fn plain_value(text: &str) -> &str {
    let is_comment = |at: &usize| text[..*at].ends_with(char::is_whitespace);
    let quoted = |quote: char| {
        let (inside, rest) = text.trim_start().strip_prefix(quote)?.split_once(quote)?;
        matches!(rest.trim_start().chars().next(), None | Some('#')).then_some(inside)
    };
    let end = text.match_indices('#').map(|(at, _)| at).find(is_comment).unwrap_or(text.len());
    quoted('"').or_else(|| quoted('\'')).unwrap_or(text[..end].trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> String {
        let mut settings = Settings::default();
        if let Err(error) =
            parse(text, |line| Source::File { path: "f".into(), line }, &mut settings)
        {
            return error.to_string();
        }
        let entries =
            settings.entries.iter().map(|it| format!("{}={}", it.name, it.setting.value.display()));
        let exports = settings.exports.iter().map(|it| format!("-x {}", it.display()));
        entries.chain(exports).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn a_value_is_the_rest_of_its_line() {
        assert_eq!(
            read("# c\n\n\tq\t= X,4096,1024:X,512 \nb=k=v a#b\nc ="),
            "q=X,4096,1024:X,512|b=k=v a#b|c="
        );
    }

    #[test]
    fn comments_and_quotes_are_not_part_of_it() {
        assert_eq!(
            read("a = x y # c\nb = \"x # y\" # c\nc = 'x' 'y'\nd = # c"),
            "a=x y|b=x # y|c='x' 'y'|d="
        );
    }

    #[test]
    fn options_may_share_a_line() {
        assert_eq!(
            read("--mca a 'x y' -mca b ^c\t-x A=1 c=2 # d\n-x B"),
            "a=x y|b=^c|c=2|-x A=1|-x B"
        );
    }

    #[test]
    fn a_mistake_gives_file_and_line() {
        assert_eq!(read("\nbtl self"), r#"f:2: "btl self" is neither NAME = VALUE nor an option"#);
        assert_eq!(read("export a=1"), r#"f:1: "export a" is not a parameter name"#);
        assert_eq!(read("--mca a"), "f:1: --mca lacks a value");
        assert_eq!(read("--mca a 'b"), "f:1: a quote is not closed");
        assert!(read("-n 2").starts_with("f:1: -n is none of"));
    }
}
