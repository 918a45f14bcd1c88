//! Modular Component Architecture: typed parameters, and the choice of components at run time.
//!
//! Each concern of prun is a [`Framework`] with one or more [`Component`]s. Both declare their
//! [`Param`]s as statics. [`Settings`] holds what the user gave, and where.

mod framework;
mod param;
pub mod pdl;
mod settings;
pub mod text;

pub use framework::{Catalog, Component, Framework};
pub use param::{Declaration, Param, Value};
pub use settings::{Setting, Settings, Source};

/// A setting that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} must be {expected}, not {:?}", declaration.name, given.value)]
    BadValue { declaration: &'static Declaration, expected: &'static str, given: Setting<String> },
    #[error("{framework} has no component {:?}", given.value)]
    UnknownComponent { framework: &'static str, known: Vec<String>, given: Setting<String> },
    #[error("{:?} leaves {framework} without a component", given.value)]
    NothingSelected { framework: &'static str, known: Vec<String>, given: Setting<String> },
    #[error("--mca {name} is given twice, as {first:?} and as {second:?}")]
    Conflict { name: String, first: String, second: String },
    #[error("{0:?} is not a parameter name: only letters, digits and _ make one")]
    BadName(String),
}
