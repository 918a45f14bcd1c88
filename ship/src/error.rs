//! What can go wrong, and what else the user must be told. Both travel between hosts, so they hold text.

use std::io;
use std::path::Path;

use indicatif::HumanBytes;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Error {
    #[error("cannot send {0}: {1}")]
    Unreadable(String, String),
    #[error("{0} changed while it was being sent")]
    Changed(String),
    #[error("two of the files to send would both be {0} in the copy")]
    SameName(String),
    #[error("the files to send are past the cap of {0}")]
    TooLarge(String),
    #[error("--collect needs a copy in which the ranks start")]
    NothingToCollect,
    #[error("the copy is inside the container, so what ranks write there may be lost when it ends")]
    InContainer,
    #[error("--preload-binary needs a program, and the lines of --tasks are shell commands")]
    NoProgram,
    #[error("cannot make {0} for --collect: {1}")]
    NoDestination(String, String),
    #[error("there is no place for the shipped files: {0}")]
    NoPlace(String),
    #[error(
        "the shipped files need {}, but the disk of {place} has only {} free",
        HumanBytes(*needed),
        HumanBytes(*free)
    )]
    NoRoom { place: String, needed: u64, free: u64 },
    #[error("cannot write the shipped files to {0}: {1}")]
    Unwritable(String, String),
    #[error("cannot collect {0}: {1}")]
    Uncollected(String, String),
}

impl Error {
    /// Whether the cause is in the user's options or files, and not in a host.
    pub fn is_usage(&self) -> bool {
        !matches!(
            self,
            Self::NoPlace(_) | Self::NoRoom { .. } | Self::Unwritable(..) | Self::Uncollected(..)
        )
    }

    /// What the user can do about it. The text may be empty.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Unreadable(..) => "the files must be readable where prun is started",
            Self::Changed(_) => "start the job again once nothing writes to the file",
            Self::SameName(_) => "rename one, or put both into a folder for --ship",
            Self::TooLarge(_) => "ship a smaller folder",
            Self::NothingToCollect => "add --ship DIR or --preload-files FILES",
            Self::InContainer => "add --collect DIR",
            Self::NoProgram => "put the programs into a folder, and use --ship DIR",
            Self::NoPlace(_) | Self::NoRoom { .. } | Self::Unwritable(..) => {
                "--mca ship_base_dirs DIR chooses another place, and prun-ctl copies list -H HOSTS shows kept copies"
            }
            Self::NoDestination(..) | Self::Uncollected(..) => "",
        }
    }

    /// Makes one of the variants that have a path and a reason.
    pub fn at(variant: fn(String, String) -> Self, path: &Path) -> impl Fn(io::Error) -> Self {
        move |error| variant(path.display().to_string(), reason(&error))
    }
}

/// The system's text for an error, without its number.
pub(crate) fn reason(error: &io::Error) -> String {
    error.raw_os_error().map_or_else(|| error.to_string(), |it| Errno::from_raw(it).desc().into())
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
pub enum Notice {
    #[error("sockets, FIFOs and devices are not sent, such as {0}")]
    Special(String),
    #[error("the ranks wrote files in their copy, so it is kept at {0}")]
    Kept(String),
    #[error("any results that were not collected are still at {0}")]
    NotCollected(String),
    #[error("some results have a number after their name, because the name was taken, as in {0}")]
    Renamed(String),
}

impl Notice {
    /// What the user can do about it. The text may be empty.
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Special(_) => "",
            Self::Kept(_) => {
                "--collect DIR brings such files back; prun-ctl copies list -H HOSTS shows kept copies"
            }
            Self::NotCollected(_) => {
                "a file that was on its way may be cut short; prun-ctl copies list -H HOSTS shows kept copies"
            }
            Self::Renamed(_) => {
                "--collect overwrites nothing, so give each run a folder of its own"
            }
        }
    }
}
