//! Finding a DVM, and the messages on a connection to it.
//!
//! A DVM (distributed virtual machine) is a head whose daemons stay up for many jobs. It first sends
//! the hash of its build, then its [`Description`]. The caller may then send one [`Request`].

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use mca::Environment;
use prm::{Allocation, Origin};
use protocol::link;
use serde::{Deserialize, Serialize};

use crate::BUILD;
use crate::head::control::DvmState;
use crate::request::RunRequest;
use crate::socket::{Address, Kind};

/// Makes `prun` a DVM. Its name follows, and then options.
pub const ARGUMENT: &str = "--serve-dvm";
/// A DVM prints this, then its name, once it is up.
pub const READY: &str = "prun:dvm ";

/// A DVM that takes longer to describe itself has been stopped, and is left out.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no DVM is running here")]
    None,
    #[error("no DVM named {0} is running here")]
    NoneNamed(String),
    #[error("several DVMs are running: {}", .0.join(", "))]
    Several(Vec<String>),
    #[error("a DVM named {0} is running already")]
    Taken(String),
    #[error("the DVM with the process id {0} is a different build of prun")]
    OtherBuild(u32),
    #[error("lost the DVM: {0}")]
    Lost(#[from] io::Error),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub name: String,
    /// The scheduler's id for the allocation in which the DVM was started.
    pub allocation: Option<String>,
    pub state: DvmState,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Stop,
    /// The client's standard input follows, as a descriptor. From then on the client sends
    /// `ClientEvent`s and the DVM sends `ClientAction`s, each in a [`Frame`].
    Submit(Box<Submission>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Submission {
    /// No other run on these hosts has this name.
    pub name: String,
    pub request: RunRequest,
    /// How long ago the client started.
    pub age: Duration,
    pub pid: u32,
    /// For the ranks on the client's own machine.
    pub environment: Environment,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Frame<T> {
    Message(T),
    /// The client sends one every second, and the DVM answers each.
    Heartbeat,
}

/// A connection to a DVM that has described itself.
pub struct Dvm {
    pub address: Address,
    pub description: Description,
    pub stream: UnixStream,
}

impl Dvm {
    fn connect(address: Address) -> Result<Self, Error> {
        let mut stream = address.connect()?;
        stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
        if link::receive_blocking::<String>(&mut stream)? != BUILD {
            return Err(Error::OtherBuild(address.pid));
        }
        Ok(Self { description: link::receive_blocking(&mut stream)?, address, stream })
    }

    /// All of the user's DVMs on this machine.
    pub fn all() -> Vec<Self> {
        Address::find(Kind::Dvm).into_iter().flat_map(Self::connect).collect()
    }

    /// The only DVM of this `allocation`, or the one with this `name` there.
    pub fn find(name: Option<&str>, allocation: Option<&str>) -> Result<Self, Error> {
        let mut missing = name.map_or(Error::None, |name| Error::NoneNamed(name.into()));
        let mut found = Vec::new();
        for result in Address::find(Kind::Dvm).into_iter().map(Self::connect) {
            match result {
                Ok(dvm) => found.push(dvm),
                Err(error @ Error::OtherBuild(_)) => missing = error,
                Err(_) => {}
            }
        }
        found.retain(|Self { description: it, .. }| {
            it.allocation.as_deref() == allocation && name.is_none_or(|name| name == it.name)
        });
        if found.len() > 1 {
            return Err(Error::Several(found.into_iter().map(|it| it.description.name).collect()));
        }
        found.pop().ok_or(missing)
    }

    /// The DVM's hosts, among which a job chooses as it would in a scheduler's allocation.
    pub fn allocation(&self) -> Allocation {
        let Description { name, state, .. } = &self.description;
        Allocation::of(state.hosts.clone(), Origin::Scheduler(format!("the DVM {name}")))
    }

    pub fn stop(&self) -> Result<(), Error> {
        Ok(link::send_blocking(&mut &self.stream, &Request::Stop)?)
    }
}
