//! The secret that all nodes of a job have. Whoever has it can run code on them.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use daemon::tree::noise::{self, Key};
use mca::Environment;
use ring::pbkdf2;
use tempfile::NamedTempFile;

use super::error::Error;

const MIN_CHARACTERS: usize = 16;
/// Somebody who has recorded a handshake can test guesses against it. This makes each guess cost as
/// much as a node spends once. It is what OWASP advises for PBKDF2 with SHA-512.
const ITERATIONS: NonZeroU32 = NonZeroU32::new(210_000).unwrap();

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Secret {
    /// `None` if the user gave none, and node 0 publishes one with its address.
    pub(super) text: Option<String>,
    /// The variable or the file that it is from.
    pub(super) origin: String,
}

impl Secret {
    pub const VARIABLE: &str = "PRUN_SECRET";

    /// The secret in `file`, or else in the variable. `None` if there is neither.
    pub fn given(file: Option<&Path>, variable: Option<OsString>) -> Option<Result<Self, Error>> {
        let of_variable = |value: OsString| Self::checked(&value.to_string_lossy(), Self::VARIABLE);
        file.map(Self::read).or_else(|| variable.map(of_variable))
    }

    /// The secret in the user's home directory. The first node that needs it makes it.
    pub fn of_home(environment: &Environment) -> Result<Self, Error> {
        let Some(path) = Self::path_in_home(environment) else {
            return Err(Error::NoSecret("~/.prun".into(), io::Error::other("there is no home")));
        };
        if !path.exists() {
            create(&path).map_err(|error| unusable(&path, error))?;
        }
        Self::read(&path)
    }

    pub fn path_in_home(environment: &Environment) -> Option<PathBuf> {
        let named = environment.get(OsStr::new("HOME")).filter(|it| !it.is_empty());
        Some(named.map(PathBuf::from).or_else(std::env::home_dir)?.join(".prun/secret"))
    }

    pub fn of_spool() -> Self {
        Self { text: None, origin: "HTCondor's spool".into() }
    }

    fn read(path: &Path) -> Result<Self, Error> {
        let text = mca::text::read(path).map_err(|error| unusable(path, error))?;
        let name = path.display().to_string();
        match fs::metadata(path).map_err(|error| unusable(path, error))?.mode() & 0o066 {
            0 => Self::checked(&text, &name),
            _ => Err(Error::OpenSecret(name)),
        }
    }

    /// White space at the ends does not count, so a file and a variable can hold the same secret.
    fn checked(text: &str, origin: &str) -> Result<Self, Error> {
        match text.trim().chars().count() {
            MIN_CHARACTERS.. => Ok(Self { text: Some(text.trim().into()), origin: origin.into() }),
            _ => Err(Error::ShortSecret(origin.into(), MIN_CHARACTERS)),
        }
    }
}

pub(super) fn random_text() -> io::Result<String> {
    noise::random_key().map(hex::encode)
}

/// It runs on another thread, since it is slow on purpose.
pub(super) fn derive_key(text: String, salt: Key) -> impl Future<Output = Key> {
    pfexec::run_blocking(move || {
        let mut key = Key::default();
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, ITERATIONS, &salt, text.as_bytes(), &mut key);
        key
    })
}

/// Nodes that share the home may all do this at once. One file wins, and it is never seen half written.
fn create(path: &Path) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut file = NamedTempFile::new_in(directory)?;
    writeln!(file, "{}", random_text()?)?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

fn unusable(path: &Path, error: io::Error) -> Error {
    Error::NoSecret(path.display().to_string(), error)
}
