//! Finding the user's jobs, and asking them.

use std::time::Duration;
use std::{fs, io};

use nix::unistd::Pid;
use protocol::link;

use super::Outcome;
use crate::control::socket::{Address, Kind};
use crate::control::{Overview, Request, patience};
use crate::dvm::Client;
use crate::message::Message;
use crate::status;

/// How much longer than a job waits for its nodes we wait for the job.
const MARGIN: Duration = Duration::from_secs(3);

pub const NONE: &str = "you have no job running that was started from this machine";

pub enum Job {
    Running(Address),
    /// It has no head yet, so only its persistent set knows of it.
    Waiting {
        pid: u32,
        set: String,
        age: Duration,
    },
}

impl Job {
    fn pid(&self) -> u32 {
        let (Self::Running(Address { pid, .. }) | Self::Waiting { pid, .. }) = self;
        *pid
    }

    fn ask(&self, request: &Request) -> io::Result<Overview> {
        match *self {
            Self::Running(ref address) => {
                let mut stream = address.connect()?;
                let wants_stacks = matches!(request, Request::Inspect { wants_stacks: true });
                stream.set_read_timeout(Some(patience(wants_stacks) + MARGIN))?;
                link::send_blocking(&mut stream, request)?;
                link::receive_blocking(&mut stream)
            }
            Self::Waiting { pid, ref set, age } => {
                let words = fs::read(format!("/proc/{pid}/cmdline"))?;
                if let Request::Signal(signal) = request {
                    signal.send(Pid::from_raw(pid as i32))?;
                }
                Ok(Overview {
                    command: String::from_utf8_lossy(&words).replace('\0', " ").trim_end().into(),
                    state: format!("waiting for slots of the set {set}"),
                    age,
                    jobs: Vec::new(),
                    hosts: Vec::new(),
                })
            }
        }
    }
}

/// All of them, or the one with this process id.
pub fn find(pid: Option<u32>) -> Outcome<Vec<Job>> {
    let mut found = Vec::from_iter(Address::find(Kind::Job).into_iter().map(Job::Running));
    for Client { description: set, .. } in Client::all() {
        let waiting = |&(pid, age): &_| Job::Waiting { pid, set: set.name.clone(), age };
        found.extend(set.waiting.iter().map(waiting));
    }
    found.retain(|job| pid.is_none_or(|pid| pid == job.pid()));
    match pid.filter(|_| found.is_empty()) {
        Some(pid) => {
            let message = Message::error(format!("no prun of yours has the process id {pid}"));
            Err((message.hint("prun-ctl ps lists them"), status::USAGE))
        }
        None => Ok(found),
    }
}

/// Each job that is still there, with its process id. One that does not answer is warned of.
pub fn survey(jobs: Vec<Job>) -> Vec<(u32, Overview)> {
    let inspect = |job: Job| match job.ask(&Request::Inspect { wants_stacks: false }) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Message::warning(format!("job {} does not answer", job.pid())).print();
            None
        }
        answer => Some((job.pid(), answer.ok()?)),
    };
    jobs.into_iter().filter_map(inspect).collect()
}

pub fn ask_one(pid: Option<u32>, request: &Request) -> Outcome<Overview> {
    match &find(pid)?[..] {
        [] => Err((Message::error(NONE), status::USAGE)),
        [only] => only.ask(request).map_err(|error| {
            (Message::error(format!("job {} does not answer: {error}", only.pid())), status::SYSTEM)
        }),
        several => {
            let pids = Vec::from_iter(several.iter().map(|it| it.pid().to_string())).join(", ");
            let message = Message::error(format!("several jobs are running: {pids}"));
            Err((message.hint("name one, after the other arguments"), status::USAGE))
        }
    }
}
