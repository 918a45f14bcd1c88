//! Why a file of tasks or a task log cannot be used.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read tasks from {file}: {reason}")]
    Unreadable { file: String, reason: io::Error },
    #[error("{file}:{line}: the line is longer than the cap of {cap} bytes")]
    LongLine { file: String, line: u64, cap: usize },
    #[error("{file}:{line}: the line has a NUL byte, which no command or argument can hold")]
    NulByte { file: String, line: u64 },
    #[error("{0}: the lines end with a carriage return alone, as on old Macs")]
    CarriageReturns(String),
    #[error("cannot open the task log {path}: {reason}")]
    LogUnusable { path: PathBuf, reason: io::Error },
    #[error("the task log {0} already exists, and is not empty")]
    LogExists(PathBuf),
    #[error("another farm is using the task log {0}")]
    LogInUse(PathBuf),
    #[error("{path}:{line}: this file is not a task log")]
    NotALog { path: PathBuf, line: u64 },
    #[error(
        "{path}:{line}: the task log has format version {version}, which this prun cannot read"
    )]
    LaterVersion { path: PathBuf, line: u64, version: u64 },
}

impl Error {
    pub fn hint(&self) -> &'static str {
        match self {
            Self::Unreadable { .. } => {
                "give a text file with one task on each line, or - for standard input"
            }
            Self::LongLine { .. } => "put a long command into a script, and long data into a file",
            Self::NulByte { .. } => "save the file as text, with one task on each line",
            Self::CarriageReturns(_) => "save the file with LF or CRLF at the end of each line",
            Self::LogUnusable { .. } => "--task-log needs a file that you can read and write",
            Self::LogExists(_) => {
                "add --resume to run only what has not yet succeeded, or give --task-log a new file"
            }
            Self::LogInUse(_) => "wait until that farm has ended, or give --task-log another file",
            Self::NotALog { .. } => {
                "give --task-log a new file, or a log that prun wrote and that is still in UTF-8"
            }
            Self::LaterVersion { .. } => "resume with the later release of prun that wrote it",
        }
    }
}
