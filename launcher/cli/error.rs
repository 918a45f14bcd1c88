//! What can be wrong with a command line.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Not a failure: the user asked for this text, as with `--help`.
    #[error("{0}")]
    Answer(String),
    #[error("there is no option {given}")]
    Unknown { given: String, nearest: Option<String> },
    #[error("{0} starts with a long dash, so it is not an option")]
    LongDash(String),
    #[error("prun does not serve {option}")]
    Refused { option: String, instead: &'static str },
    #[error("{option} needs {}", if values.is_empty() { "no value" } else { values })]
    Values { option: String, values: &'static str },
    #[error("{option} must be {expected}, not {value:?}")]
    BadValue { option: String, value: String, expected: String },
    #[error("{0} holds for the whole job, so it cannot differ between programs")]
    JobWide(String),
    #[error("{0} is for a job, and a DVM would not pass it on")]
    ForJobs(String),
    /// Holds the last option and its values. One of those values may have been meant as the program.
    #[error("no program to run")]
    NoProgram(Option<String>),
    #[error("no program to run after ':'")]
    NothingAfterColon,
    #[error("{0} is for a task farm")]
    NeedsFarm(&'static str),
    #[error("a task farm cannot use {0}")]
    NotForFarm(&'static str),
    #[error("a task farm is never restarted as a whole, so it cannot use --max-restarts")]
    RestartsInFarm,
    #[error("only one of --tasks, --array and --each can be given")]
    SeveralSources,
    #[error("--resume needs the log of the earlier run")]
    NothingToResume,
    #[error("the lines of --tasks are whole commands, so {0} cannot be given as a program")]
    ProgramBesideLines(String),
    #[error("{0} is torchrun's option, and nothing else says that this line is for torchrun")]
    NeedsTorchrun(String),
    #[error("{0} and {1} contradict each other")]
    Contradiction(&'static str, &'static str),
    #[error("an appfile names all the programs, so no other program or appfile can be given")]
    BesideAppfile,
    #[error("this file may hold options, but no program")]
    ProgramAmongDefaults,
    #[error("cannot read the appfile {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{}:{}: {}", .0.display(), .1, .2)]
    Line(PathBuf, usize, Box<Error>),
    #[error(transparent)]
    Parameter(#[from] mca::Error),
}

/// An option, variable or parameter that has no effect. The job still runs.
#[derive(Debug, thiserror::Error)]
#[error("{what} has no effect")]
pub struct Ignored {
    pub what: String,
    pub hint: String,
}
