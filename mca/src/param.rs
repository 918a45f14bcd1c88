//! Parameters as frameworks and components declare them.

use std::ffi::{OsStr, OsString};
use std::marker::PhantomData;
use std::num::NonZeroUsize;

/// A type that a parameter can have.
pub trait Value: Sized {
    /// The type's name in listings. It is the name that `ompi_info` uses.
    const KIND: &'static str = "string";
    /// Completes the sentence "NAME must be ...".
    const EXPECTED: &'static str;

    fn parse(text: &OsStr) -> Option<Self>;
}

/// A parameter without its type, so that one list can hold parameters of all types.
#[derive(Debug)]
pub struct Declaration {
    pub name: &'static str,
    /// The parameter's names in Open MPI 4 and 5.
    pub synonyms: &'static [&'static str],
    pub help: &'static str,
    pub default: &'static str,
    pub kind: &'static str,
    pub(crate) expected: &'static str,
    pub(crate) accepts: fn(&OsStr) -> bool,
}

impl Declaration {
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.name].into_iter().chain(self.synonyms.iter().copied())
    }
}

/// A parameter of type `T`, named `FRAMEWORK_COMPONENT_NAME`. For a parameter of the framework
/// itself, `COMPONENT` is `base`.
pub struct Param<T> {
    pub declaration: Declaration,
    value: PhantomData<fn() -> T>,
}

impl<T: Value> Param<T> {
    /// `default` is written as a user would write it.
    pub const fn new(name: &'static str, default: &'static str, help: &'static str) -> Self {
        let declaration = Declaration {
            name,
            synonyms: &[],
            help,
            default,
            kind: T::KIND,
            expected: T::EXPECTED,
            accepts: |text| T::parse(text).is_some(),
        };
        Self { declaration, value: PhantomData }
    }

    pub const fn also(mut self, synonyms: &'static [&'static str]) -> Self {
        self.declaration.synonyms = synonyms;
        self
    }
}

impl Value for bool {
    const KIND: &'static str = "bool";
    const EXPECTED: &'static str = "true or false";

    fn parse(text: &OsStr) -> Option<Self> {
        match text.to_str()?.trim().to_ascii_lowercase().as_str() {
            "1" | "true" | "t" | "yes" | "y" | "on" | "enabled" => Some(true),
            "0" | "false" | "f" | "no" | "n" | "off" | "disabled" => Some(false),
            _ => None,
        }
    }
}

impl Value for u64 {
    const KIND: &'static str = "size_t";
    const EXPECTED: &'static str = "a whole number, which may end in k, m or g";

    /// As in Open MPI, `1k` is 1024.
    fn parse(text: &OsStr) -> Option<Self> {
        let text = text.to_str()?.trim().to_ascii_lowercase();
        let scaled = |(unit, shift)| Some((text.strip_suffix(unit)?, shift));
        let units = [('k', 10), ('m', 20), ('g', 30)];
        let (digits, shift) = units.into_iter().find_map(scaled).unwrap_or((&text, 0));
        digits.parse::<Self>().ok()?.checked_mul(1 << shift)
    }
}

impl Value for u32 {
    const KIND: &'static str = "unsigned_int";
    const EXPECTED: &'static str = "a whole number";

    fn parse(text: &OsStr) -> Option<Self> {
        u64::parse(text)?.try_into().ok()
    }
}

impl Value for NonZeroUsize {
    const KIND: &'static str = u32::KIND;
    const EXPECTED: &'static str = "a whole number above 0";

    fn parse(text: &OsStr) -> Option<Self> {
        Self::new(u32::parse(text)? as usize)
    }
}

impl Value for OsString {
    const EXPECTED: &'static str = "text";

    fn parse(text: &OsStr) -> Option<Self> {
        Some(text.to_owned())
    }
}

/// An empty value gives `None`.
impl<T: Value> Value for Option<T> {
    const KIND: &'static str = T::KIND;
    const EXPECTED: &'static str = T::EXPECTED;

    fn parse(text: &OsStr) -> Option<Self> {
        if text.is_empty() { Some(None) } else { T::parse(text).map(Some) }
    }
}

/// A comma-separated list.
#[derive(Clone, Debug, Default)]
pub struct List(pub Vec<String>);

impl Value for List {
    const EXPECTED: &'static str = "a list, joined by commas";

    fn parse(text: &OsStr) -> Option<Self> {
        let words = text.to_str()?.split(',').map(str::trim).filter(|word| !word.is_empty());
        Some(Self(words.map(str::to_owned).collect()))
    }
}

/// A command and its arguments, quoted as in a shell.
impl Value for Vec<OsString> {
    const EXPECTED: &'static str = "words whose quotes are closed";

    fn parse(text: &OsStr) -> Option<Self> {
        let words = shlex::bytes::split(text.as_encoded_bytes())?;
        Some(words.into_iter().map(std::os::unix::ffi::OsStringExt::from_vec).collect())
    }
}

/// Seconds, with or without a fraction.
impl Value for std::time::Duration {
    const KIND: &'static str = "double";
    const EXPECTED: &'static str = "seconds, from 0 to 1000000000";

    fn parse(text: &OsStr) -> Option<Self> {
        let seconds = text.to_str()?.trim().parse().ok().filter(|it| (0.0..=1e9).contains(it))?;
        Some(Self::from_secs_f64(seconds))
    }
}
