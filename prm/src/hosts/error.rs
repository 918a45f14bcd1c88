//! Why a list of hosts cannot be used.

use std::io;
use std::path::PathBuf;

use super::Origin;

/// The most names that a list may expand to, repeats included.
pub(crate) const MAX_HOSTS: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the list of hosts: {0}")]
    List(Mistake),
    #[error("{}:{line}: {mistake}", path.display())]
    Line { path: PathBuf, line: usize, mistake: Mistake },
    #[error("{0}: {1}")]
    Name(Origin, Mistake),
    #[error("cannot read the hostfile {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{0} counts the hosts of an allocation or a hostfile, and there is none")]
    Relative(String),
    #[error("{0} names no host")]
    Empty(Origin),
    #[error("all hosts of {0} are excluded")]
    NoneLeft(Origin),
    #[error("{name} is not among the hosts that the job may use")]
    Outside { name: String, within: Origin, has: String },
}

/// What is wrong with one entry of a list or file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mistake {
    #[error("{0:?} is not a host name")]
    Name(String),
    #[error("{0:?} starts with -, so ssh would take it for an option")]
    Dash(String),
    #[error("{0:?} is not a user name")]
    User(String),
    #[error("{0:?} is not a range such as [1-4,7]")]
    Range(String),
    #[error("the list is past the cap of {MAX_HOSTS} hosts")]
    TooMany,
    #[error("{0} must be a whole number, not {1:?}")]
    Number(&'static str, String),
    #[error("{0:?} is none of slots=, max_slots=, user= and port=")]
    Attribute(String),
    #[error("{0:?} follows the host's name, and is not of the form slots=4")]
    Extra(String),
    #[error(
        "{0} is named again with another user or port; give each a name of its own in ssh_config"
    )]
    Login(String),
    #[error("{0} is given twice")]
    Twice(&'static str),
    #[error("slots={0} is more than max_slots={1}")]
    PastMaximum(u32, u32),
    #[error("the comment that starts with /* has no end")]
    OpenComment,
}
