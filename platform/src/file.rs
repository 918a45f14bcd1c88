//! Reading platform files without a shell. Only the shell syntax that these files use is supported.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, io};

/// Sites nest two or three files. Nesting deeper than this means that a file sources itself.
const MAX_DEPTH: usize = 16;

pub type Keys = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{}:{line}: expected KEY=VALUE or source FILE, not {text:?}", path.display())]
    Line { path: PathBuf, line: usize, text: String },
    #[error("{}: files source each other more than {MAX_DEPTH} deep", .0.display())]
    TooDeep(PathBuf),
}

pub fn read(path: &Path) -> Result<Keys, Error> {
    let mut keys = Keys::new();
    source(path, &mut keys, 0).map(|()| keys)
}

fn source(path: &Path, keys: &mut Keys, depth: usize) -> Result<(), Error> {
    if depth > MAX_DEPTH {
        return Err(Error::TooDeep(path.into()));
    }
    let text = mca::text::read(path).map_err(|error| Error::Unreadable(path.into(), error))?;
    for (line, text) in (1..).zip(text.lines()) {
        let mistake = || Error::Line { path: path.into(), line, text: text.into() };
        let lookup = |name: &str| {
            Some(keys.get(name).cloned().or_else(|| env::var(name).ok()).unwrap_or_default())
        };
        let words = shlex::split(&text.replace(char::is_whitespace, " ")).ok_or_else(mistake)?;
        let words = Vec::from_iter(
            words.iter().map(|word| shellexpand::env_with_context_no_errors(word, lookup)),
        );
        match Vec::from_iter(words.iter().map(|word| &**word))[..] {
            [] => {}
            ["source" | ".", file] => source(&path.with_file_name(file), keys, depth + 1)?,
            [assignment] | ["export", assignment] => {
                let (key, value) = assignment.split_once('=').ok_or_else(mistake)?;
                keys.insert(key.into(), value.into());
            }
            _ => return Err(mistake()),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(common: &str, site: &str) -> Result<Keys, String> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("common"), common).unwrap();
        std::fs::write(folder.path().join("site"), site).unwrap();
        read(&folder.path().join("site"))
            .map_err(|it| it.to_string().replace(folder.path().to_str().unwrap(), ""))
    }

    #[test]
    fn a_later_line_builds_on_a_sourced_one() {
        let read = keys(
            "\u{feff}a=1 # one\r\nb='x y'\r\n",
            "# site\nsource ./common\n\n\texport a=\"$a,${b}\"",
        );
        assert_eq!(read, Ok([("a".into(), "1,x y".into()), ("b".into(), "x y".into())].into()));
    }

    #[test]
    fn what_needs_a_shell_is_refused() {
        assert_eq!(
            keys("", "\nif true; then").unwrap_err(),
            r#"/site:2: expected KEY=VALUE or source FILE, not "if true; then""#
        );
        assert!(keys("source site", "source common").unwrap_err().ends_with("more than 16 deep"));
    }
}
