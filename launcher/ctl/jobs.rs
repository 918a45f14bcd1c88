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

/// A job waits for its nodes before it answers. We wait this much longer than that.
const EXTRA_ANSWER_TIME: Duration = Duration::from_secs(3);

pub const NO_JOBS: &str = "you have no job running that was started from this machine";

pub enum Job {
    Running(Address),
    /// It waits for slots in a DVM, so only that DVM knows of it.
    Waiting {
        pid: u32,
        dvm: String,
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
                stream.set_read_timeout(Some(patience(wants_stacks) + EXTRA_ANSWER_TIME))?;
                link::send_blocking(&mut stream, request)?;
                link::receive_blocking(&mut stream)
            }
            Self::Waiting { pid, ref dvm, age } => {
                let words = fs::read(format!("/proc/{pid}/cmdline"))?;
                if let Request::Signal(signal) = request {
                    signal.send(Pid::from_raw(pid as i32))?;
                }
                Ok(Overview {
                    command: String::from_utf8_lossy(&words).replace('\0', " ").trim_end().into(),
                    state: format!("waiting for slots of the DVM {dvm}"),
                    age,
                    jobs: Vec::new(),
                    hosts: Vec::new(),
                })
            }
        }
    }
}

/// All of the user's jobs, or the one with this process id.
pub fn find(pid: Option<u32>) -> Outcome<Vec<Job>> {
    // Another user's socket can have a name like ours.
    let own = Address::find(Kind::Job).into_iter().filter(|address| address.connect().is_ok());
    let mut found = Vec::from_iter(own.map(Job::Running));
    for Client { description: dvm, .. } in Client::all() {
        let waiting = |&(pid, age): &_| Job::Waiting { pid, dvm: dvm.name.clone(), age };
        found.extend(dvm.waiting.iter().map(waiting));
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

/// Asks each job for its state, and gives that with its process id. Warns if a job does not answer.
pub fn inspect_all(jobs: Vec<Job>) -> Vec<(u32, Overview)> {
    let inspect = |job: Job| match job.ask(&Request::Inspect { wants_stacks: false }) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Message::warning(format!("job {} does not answer", job.pid())).print();
            None
        }
        answer => Some((job.pid(), answer.ok()?)),
    };
    jobs.into_iter().filter_map(inspect).collect()
}

/// Asks the job with this process id, or else the user's only job.
pub fn ask_one(pid: Option<u32>, request: &Request) -> Outcome<Overview> {
    match &find(pid)?[..] {
        [] => Err((Message::error(NO_JOBS), status::USAGE)),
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
