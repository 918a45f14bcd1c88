//! Finding the user's jobs, and asking them.

use std::io;
use std::time::Duration;

use super::Outcome;
use crate::debugger::connection;
use crate::head::control::{Overview, Request, inspection_timeout};
use crate::socket::{Address, Kind};
use crate::status;
use crate::ui::message::Message;

/// A job waits for its nodes before it answers. We wait this much longer than that.
const EXTRA_ANSWER_TIME: Duration = Duration::from_secs(3);

pub const NO_JOBS: &str = "you have no job running that was started from this machine";

/// A running prun command.
pub struct Job(pub Address);

impl Job {
    fn pid(&self) -> u32 {
        self.0.pid
    }

    fn ask(&self, request: Request) -> io::Result<Overview> {
        let wants_stacks = matches!(request, Request::Inspect { wants_stacks: true });
        connection::ask(
            &self.0,
            request,
            Some(inspection_timeout(wants_stacks) + EXTRA_ANSWER_TIME),
        )
    }

    pub fn ask_or_explain(&self, request: Request) -> Outcome<Overview> {
        self.ask(request).map_err(|error| {
            (Message::error(format!("job {} does not answer: {error}", self.pid())), status::SYSTEM)
        })
    }
}

/// All of the user's jobs, or the one with this process id.
pub fn find(pid: Option<u32>) -> Outcome<Vec<Job>> {
    // Another user's socket can have a name like ours.
    let own = Address::find(Kind::Job).into_iter().filter(|address| address.connect().is_ok());
    let mut found = Vec::from_iter(own.map(Job));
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
    let inspect = |job: Job| match job.ask(Request::Inspect { wants_stacks: false }) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Message::warning(format!("job {} does not answer", job.pid())).print();
            None
        }
        answer => Some((job.pid(), answer.ok()?)),
    };
    jobs.into_iter().filter_map(inspect).collect()
}

/// Asks the job with this process id, or else the user's only job.
pub fn ask_one(pid: Option<u32>, request: Request) -> Outcome<Overview> {
    only(pid)?.ask_or_explain(request)
}

/// The job with this process id, or else the user's only job.
pub fn only(pid: Option<u32>) -> Outcome<Job> {
    match &find(pid)?[..] {
        [] => Err((Message::error(NO_JOBS), status::USAGE)),
        [only] => Ok(Job(only.0.clone())),
        several => {
            let pids = Vec::from_iter(several.iter().map(|it| it.pid().to_string())).join(", ");
            let message = Message::error(format!("several jobs are running: {pids}"));
            Err((message.hint("name one, after the other arguments"), status::USAGE))
        }
    }
}
