//! The values that users and sites gave, each with its source.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Declaration, Error, Param, Value};

/// Where a value came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    #[default]
    Default,
    File {
        path: String,
        line: usize,
    },
    Variable(String),
    /// The command line, through this option.
    Option(String),
    /// The site's override file, which has priority over all other sources.
    Override {
        path: String,
        line: usize,
    },
}

impl Source {
    /// If two parameters contradict each other, the one whose source has the higher strength wins.
    pub fn strength(&self) -> u8 {
        match self {
            Self::Default => 0,
            Self::File { .. } => 1,
            Self::Variable(_) => 2,
            Self::Option(_) => 3,
            Self::Override { .. } => 4,
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("the built-in default"),
            Self::File { path, line } | Self::Override { path, line } => write!(f, "{path}:{line}"),
            Self::Variable(name) => write!(f, "the variable {name}"),
            Self::Option(name) => f.write_str(name),
        }
    }
}

/// The value that is in effect, with its source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setting<T> {
    pub value: T,
    pub source: Source,
}

impl Setting<OsString> {
    pub fn to_text(&self) -> Setting<String> {
        Setting { value: self.value.to_string_lossy().into_owned(), source: self.source.clone() }
    }
}

/// The program or library that a value is meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Audience {
    /// The parameter's name decides who gets the value.
    Anyone,
    Launcher,
    Mpi,
    Pmix,
}

impl Audience {
    /// The audience of an option such as `--mca`, which is given without its dashes.
    pub(crate) fn of_option(name: &str) -> Option<Self> {
        match name {
            "mca" | "gmca" => Some(Self::Anyone),
            "prtemca" => Some(Self::Launcher),
            "omca" | "gomca" => Some(Self::Mpi),
            "pmixmca" | "gpmixmca" => Some(Self::Pmix),
            _ => None,
        }
    }
}

/// One value, whether or not prun declares its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub(crate) name: String,
    pub(crate) audience: Audience,
    pub(crate) setting: Setting<OsString>,
}

impl Entry {
    pub(crate) fn new(
        name: &str,
        audience: Audience,
        value: impl Into<OsString>,
        source: Source,
    ) -> Option<Self> {
        let is_name =
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        let setting = Setting { value: value.into(), source };
        is_name.then(|| Self { name: name.to_owned(), audience, setting })
    }

    /// A value from the command line's `option`, such as `--mca`.
    pub fn from_option(
        option: &str,
        name: &str,
        value: impl Into<OsString>,
    ) -> Result<Self, Error> {
        let audience = Audience::of_option(option.trim_start_matches('-'));
        Self::new(
            name,
            audience.unwrap_or(Audience::Launcher),
            value,
            Source::Option(option.into()),
        )
        .ok_or_else(|| Error::BadName(name.to_owned()))
    }

    /// A value for prun's parameter `name` that follows from another variable or parameter.
    pub fn derived(name: &'static str, setting: Setting<OsString>) -> Self {
        Self { name: name.to_owned(), audience: Audience::Launcher, setting }
    }

    /// Whether a dedicated option, such as `--map-by`, gave this value for the parameter `name`.
    pub fn is_shorthand_for(&self, name: &str) -> bool {
        self.name == name && self.shorthand().is_some()
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name == name
    }

    fn shorthand(&self) -> Option<&str> {
        let Source::Option(option) = &self.setting.source else { return None };
        Audience::of_option(option.trim_start_matches('-')).is_none().then_some(option)
    }

    pub(crate) fn is_for_prun(&self) -> bool {
        matches!(self.audience, Audience::Anyone | Audience::Launcher)
    }

    pub(crate) fn sets(&self, declaration: &Declaration) -> bool {
        self.is_for_prun() && declaration.names().any(|name| name == self.name)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Weakest first.
    pub(crate) entries: Vec<Entry>,
    /// The `-x` options that were read from files, weakest first.
    pub exports: Vec<OsString>,
}

impl Settings {
    pub fn get<T: Value>(&self, param: &'static Param<T>) -> Result<Setting<T>, Error> {
        let Setting { value, source } = self.text(&param.declaration);
        let value = T::parse(&value).ok_or_else(|| self.bad_value(&param.declaration))?;
        Ok(Setting { value, source })
    }

    /// The strongest value under any of the parameter's names.
    pub fn text(&self, declaration: &Declaration) -> Setting<OsString> {
        let default = || Setting { value: declaration.default.into(), source: Source::Default };
        self.strongest(declaration).map_or_else(default, |entry| entry.setting.clone())
    }

    /// The strongest value under a name that prun does not declare.
    pub fn undeclared(&self, name: &str) -> Option<&Setting<OsString>> {
        let entry = self.entries.iter().rfind(|entry| entry.is_for_prun() && entry.name == name);
        entry.map(|entry| &entry.setting)
    }

    /// Each name that was given to prun, declared or not, with its strongest value.
    pub fn strongest_values(&self) -> BTreeMap<&str, &Setting<OsString>> {
        let ours = self.entries.iter().filter(|entry| entry.is_for_prun());
        ours.map(|entry| (entry.name.as_str(), &entry.setting)).collect()
    }

    fn strongest(&self, declaration: &Declaration) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.sets(declaration))
    }

    pub(crate) fn bad_value(&self, declaration: &'static Declaration) -> Error {
        let name = self
            .strongest(declaration)
            .map_or(declaration.name, |entry| entry.shorthand().unwrap_or(&entry.name));
        Error::BadValue {
            name: name.to_owned(),
            declaration,
            given: self.text(declaration).to_text(),
        }
    }

    #[cfg(test)]
    pub(crate) fn given(options: &[(&str, &str)]) -> Self {
        let entry = |&(name, value): &(&str, &str)| {
            let (option, name) = name.split_once(' ').unwrap_or(("--mca", name));
            Entry::from_option(option, name, value).unwrap()
        };
        Self { entries: options.iter().map(entry).collect(), exports: Vec::new() }
    }
}
