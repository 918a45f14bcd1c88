//! Modular Component Architecture: typed parameters, and the choice of components at run time.
//!
//! Each task of prun is a [`Framework`] with one or more [`Component`]s. Both declare their
//! [`Param`]s as statics, so they can be listed without being opened. [`Settings`] holds the values
//! that users and sites gave, and the source of each. [`route`] decides who gets each setting.

// In a build that leaves out components, some shared code is unused.
#![cfg_attr(not(feature = "dlopen"), allow(dead_code, unused_imports))]

mod file;
mod framework;
mod param;
pub mod pdl;
pub mod pinstalldirs;
mod routing;
mod settings;
mod sources;
pub mod text;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;

pub use file::{Mistake, read_library_file};
pub use framework::{Component, Framework, Listing};
pub use param::{Declaration, List, Param, Value};
pub use routing::{Doubt, Routes, route};
pub use settings::{Entry, Setting, Settings, Source};
pub use sources::{SITE_FILE, parameter_files};

use self::settings::Audience;

pub type Environment = BTreeMap<OsString, OsString>;

/// A setting that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{name} must be {}, not {:?}", declaration.expected, given.value)]
    BadValue { name: String, declaration: &'static Declaration, given: Setting<String> },
    #[error("{framework} has no component {:?}", given.value)]
    UnknownComponent { framework: &'static str, known: Vec<String>, given: Setting<String> },
    #[error("{:?} leaves {framework} without a component", given.value)]
    NothingSelected { framework: &'static str, known: Vec<String>, given: Setting<String> },
    #[error("{purpose} needs the component {component}, which {framework}={} leaves out", given.value)]
    LeftOut {
        purpose: &'static str,
        framework: &'static str,
        component: &'static str,
        given: Setting<String>,
    },
    #[error("--mca {name} is given twice, as {first:?} and as {second:?}")]
    Conflict { name: String, first: String, second: String },
    #[error("{0:?} is not a parameter name: only letters, digits and _ make one")]
    BadName(String),
    #[error("cannot read the parameter file {0}: {1}")]
    Unreadable(String, io::Error),
    #[error("{0}: {1}")]
    Line(Source, Mistake),
}

/// Whether `name` matches `pattern`. A final `*` in the pattern matches any ending.
pub fn name_matches(pattern: impl AsRef<[u8]>, name: &[u8]) -> bool {
    let pattern = pattern.as_ref();
    pattern.strip_suffix(b"*").map_or(name == pattern, |prefix| name.starts_with(prefix))
}
