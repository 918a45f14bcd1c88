//! Where a list of hosts and its slot counts came from.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The source of a host's slot count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    /// No count was given, so the slots are not a limit.
    ThisMachine,
    HostOption,
    Hostfile(#[serde(serialize_with = "as_text")] PathBuf),
    /// A rankfile or a sequence that is used in place of a hostfile.
    File(#[serde(serialize_with = "as_text")] PathBuf),
    /// The variable or file, with its value if that is short.
    Scheduler(String),
}

/// serde refuses a path that is not UTF-8. These paths are only shown, so a lossy copy is enough.
fn as_text<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ThisMachine => f.write_str("this machine's cores"),
            Self::HostOption => f.write_str("-H"),
            Self::Hostfile(path) => write!(f, "the hostfile {}", path.display()),
            Self::File(path) => path.display().fmt(f),
            Self::Scheduler(source) => f.write_str(source),
        }
    }
}
