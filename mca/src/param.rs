//! Parameters as frameworks and components declare them.

use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::num::NonZeroUsize;

/// A type that a parameter can have.
pub trait Value: Sized {
    /// Completes the sentence "NAME must be ...".
    const EXPECTED: &'static str;

    fn parse(text: &OsStr) -> Option<Self>;
}

/// A parameter apart from its type, so that one list can hold parameters of all types.
#[derive(Debug)]
pub struct Declaration {
    pub name: &'static str,
    pub help: &'static str,
    pub(crate) default: &'static str,
    pub(crate) expected: &'static str,
    pub(crate) accepts: fn(&OsStr) -> bool,
}

/// A parameter of type `T`, named `FRAMEWORK_COMPONENT_NAME`.
pub struct Param<T> {
    pub declaration: Declaration,
    value: PhantomData<fn() -> T>,
}

impl<T: Value> Param<T> {
    /// `default` is written as a user would write it.
    pub const fn new(name: &'static str, default: &'static str, help: &'static str) -> Self {
        let declaration = Declaration {
            name,
            help,
            default,
            expected: T::EXPECTED,
            accepts: |text| T::parse(text).is_some(),
        };
        Self { declaration, value: PhantomData }
    }
}

impl Value for bool {
    const EXPECTED: &'static str = "true or false";

    fn parse(text: &OsStr) -> Option<Self> {
        match text.to_str()?.trim().to_ascii_lowercase().as_str() {
            "1" | "true" | "t" | "yes" | "y" | "on" | "enabled" => Some(true),
            "0" | "false" | "f" | "no" | "n" | "off" | "disabled" => Some(false),
            _ => None,
        }
    }
}

impl Value for u32 {
    const EXPECTED: &'static str = "a whole number";

    fn parse(text: &OsStr) -> Option<Self> {
        text.to_str()?.trim().parse().ok()
    }
}

impl Value for NonZeroUsize {
    const EXPECTED: &'static str = "a whole number above 0";

    fn parse(text: &OsStr) -> Option<Self> {
        text.to_str()?.trim().parse().ok()
    }
}

impl Value for OsString {
    const EXPECTED: &'static str = "text";

    fn parse(text: &OsStr) -> Option<Self> {
        Some(text.to_owned())
    }
}
