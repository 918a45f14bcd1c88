//! Install directories: where prun's configuration and plug-ins are.
//!
//! No path is built in, so an installation can be moved.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::{Component, Environment, Error, Framework, Settings};

/// Looks up a directory. The first argument names it by its variable, such as `PRUN_PREFIX`.
type Lookup = fn(&str, &Environment) -> Option<PathBuf>;

pub static FRAMEWORK: Framework<Lookup> =
    Framework::new("pinstalldirs", "Where prun is installed", &[&VARIABLES, &BINARY]);

const PREFIX: &str = "PRUN_PREFIX";

static VARIABLES: Component<Lookup> =
    Component::new("env", "PRUN_PREFIX, PRUN_SYSCONFDIR and PRUN_LIBDIR", |name, environment| {
        environment.get(OsStr::new(name)).filter(|path| !path.is_empty()).map(PathBuf::from)
    });

static BINARY: Component<Lookup> =
    Component::new("binary", "The directory above the one that holds prun", |name, _| {
        Some((name == PREFIX).then(env::current_exe)?.ok()?.ancestors().nth(2)?.to_owned())
    });

#[derive(Clone, Debug)]
pub struct Directories {
    pub prefix: PathBuf,
    pub sysconfdir: PathBuf,
    pub libdir: PathBuf,
}

impl Directories {
    pub fn find(settings: &Settings, environment: &Environment) -> Result<Self, Error> {
        let selected = FRAMEWORK.select(settings)?;
        let find = |name| selected.iter().find_map(|it| (it.implementation)(name, environment));
        let prefix = find(PREFIX).unwrap_or_else(|| "/usr".into());

        Ok(Self {
            sysconfdir: find("PRUN_SYSCONFDIR").unwrap_or_else(|| configuration_directory(&prefix)),
            libdir: find("PRUN_LIBDIR").unwrap_or_else(|| prefix.join("lib")),
            prefix,
        })
    }
}

/// The default configuration directory of an installation in `prefix`. A variable can override it.
pub fn configuration_directory(prefix: &Path) -> PathBuf {
    if prefix == Path::new("/usr") { "/etc".into() } else { prefix.join("etc") }
}
