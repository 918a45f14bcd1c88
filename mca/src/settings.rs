//! The values that the user gave, each with its source.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Catalog, Declaration, Error, Param, Value};

const VARIABLE_PREFIX: &str = "PRUN_MCA_";

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    Default,
    Variable(String),
    CommandLine,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("the built-in default"),
            Self::Variable(name) => write!(f, "the variable {name}"),
            Self::CommandLine => f.write_str("--mca"),
        }
    }
}

/// A value in force.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting<T> {
    pub value: T,
    pub source: Source,
}

impl Setting<OsString> {
    pub(crate) fn to_text(&self) -> Setting<String> {
        Setting { value: self.value.to_string_lossy().into_owned(), source: self.source.clone() }
    }
}

/// The strongest value given for each name, whether or not prun declares it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    given: BTreeMap<String, Setting<OsString>>,
}

impl Settings {
    /// Merges the sources. The command line beats `PRUN_MCA_` variables.
    pub fn gather<'a>(
        environment: impl IntoIterator<Item = (&'a OsStr, &'a OsStr)>,
        command_line: impl IntoIterator<Item = (&'a OsStr, &'a OsStr)>,
    ) -> Result<Self, Error> {
        let mut settings = Self::default();
        for (variable, value) in environment {
            let variable = variable.to_string_lossy();
            if let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) {
                settings.set(name, value, Source::Variable(variable.to_string()))?;
            }
        }
        for (name, value) in command_line {
            settings.set(&name.to_string_lossy(), value, Source::CommandLine)?;
        }
        Ok(settings)
    }

    fn set(&mut self, name: &str, value: &OsStr, source: Source) -> Result<(), Error> {
        if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
            return Err(Error::BadName(name.to_owned()));
        }
        let setting = Setting { value: value.to_owned(), source: source.clone() };
        match self.given.insert(name.to_owned(), setting) {
            Some(first) if first.source == source && first.value != value => Err(Error::Conflict {
                name: name.to_owned(),
                first: first.to_text().value,
                second: value.to_string_lossy().into_owned(),
            }),
            _ => Ok(()),
        }
    }

    pub fn get<T: Value>(&self, param: &'static Param<T>) -> Result<Setting<T>, Error> {
        let declaration = &param.declaration;
        let text = self.text(declaration.name, declaration.default);
        match T::parse(&text.value) {
            Some(value) => Ok(Setting { value, source: text.source }),
            None => Err(bad_value(declaration, &text)),
        }
    }

    pub(crate) fn text(&self, name: &str, default: &str) -> Setting<OsString> {
        let default = || Setting { value: default.into(), source: Source::Default };
        self.given.get(name).cloned().unwrap_or_else(default)
    }

    /// Checks the parameters of `frameworks`, used in this run or not, and returns the other values.
    pub fn foreign(&self, frameworks: &[&dyn Catalog]) -> Result<Vec<(&str, &OsStr)>, Error> {
        let mut foreign = Vec::new();
        for (name, given) in &self.given {
            if let Some(declared) = frameworks.iter().find_map(|ours| ours.param(name)) {
                if !(declared.accepts)(&given.value) {
                    return Err(bad_value(declared, given));
                }
            } else if frameworks.iter().all(|ours| ours.name() != name) {
                foreign.push((name.as_str(), given.value.as_os_str()));
            }
        }
        Ok(foreign)
    }
}

fn bad_value(declaration: &'static Declaration, given: &Setting<OsString>) -> Error {
    Error::BadValue { declaration, expected: declaration.expected, given: given.to_text() }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use crate::Framework;

    static DEPTH: Param<u32> = Param::new("toy_base_depth", "3", "How deep");
    static TOY: Framework<()> =
        Framework { name: "toy", params: &[&DEPTH.declaration], components: &[] };

    pub(crate) fn gather(
        variables: &[(&str, &str)],
        options: &[(&str, &str)],
    ) -> Result<Settings, Error> {
        fn pair<'a>((name, value): &(&'a str, &'a str)) -> (&'a OsStr, &'a OsStr) {
            (OsStr::new(*name), OsStr::new(*value))
        }
        Settings::gather(variables.iter().map(pair), options.iter().map(pair))
    }

    #[test]
    fn the_strongest_source_wins_and_is_remembered() {
        let variable = [("PRUN_MCA_toy_base_depth", "4")];
        let depth = |settings: Result<Settings, Error>| {
            let Setting { value, source } = settings.unwrap().get(&DEPTH).unwrap();
            (value, source)
        };
        assert_eq!(depth(gather(&[], &[])), (3, Source::Default));
        assert_eq!(depth(gather(&variable, &[])), (4, Source::Variable(variable[0].0.into())));
        assert_eq!(depth(gather(&variable, &[("toy_base_depth", "5")])), (5, Source::CommandLine));
    }

    #[test]
    fn undeclared_names_are_foreign() {
        let settings = gather(&[], &[("toy_base_depth", "5"), ("btl", "a,b")]).unwrap();
        assert_eq!(settings.foreign(&[&TOY]).unwrap(), [("btl", OsStr::new("a,b"))]);
    }

    #[test]
    fn a_bad_value_is_refused_before_anything_reads_it() {
        let settings = gather(&[], &[("toy_base_depth", "x")]).unwrap();
        let error = settings.foreign(&[&TOY]).unwrap_err().to_string();
        assert_eq!(error, r#"toy_base_depth must be a whole number, not "x""#);
    }

    #[test]
    fn one_name_takes_one_value() {
        assert!(gather(&[], &[("a", "1"), ("a", "1")]).is_ok());
        assert!(matches!(gather(&[], &[("a", "1"), ("a", "2")]), Err(Error::Conflict { .. })));
    }
}
