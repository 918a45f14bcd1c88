//! `prun-ctl`: looking into running jobs, steering them, and keeping daemons warm.

mod ps;
mod sets;
mod top;

use std::ffi::OsString;
use std::io::{self, Write};
use std::time::Duration;

use clap::{Parser, Subcommand};
use daemon::link;
use pfexec::Signal;

use crate::control::socket::{Address, Kind};
use crate::control::{Overview, Request, patience};
use crate::message::{Inert, Message, standstill};
use crate::status;

/// How much longer than a job waits for its nodes we wait for the job.
const MARGIN: Duration = Duration::from_secs(3);

const EXAMPLES: &str = "\
Examples:
  prun-ctl ps                    your jobs on this machine, and their ranks
  prun-ctl stacks                where the ranks of a hung job are
  prun-ctl signal USR1 4711      signal the ranks of the prun with that process id
  prun-ctl dvm start -H n1,n2    keep daemons there for prun --dvm";

/// Inspect and steer the jobs that you started from this machine
#[derive(Parser)]
#[command(name = "prun-ctl", version, after_help = EXAMPLES)]
pub struct Options {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List jobs and their ranks
    Ps {
        /// The process id of one prun
        job: Option<u32>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Watch jobs live, until q is pressed
    Top {
        /// The process id of one prun
        job: Option<u32>,
    },
    /// Send a signal to a job's ranks
    Signal {
        /// A name or a number
        #[arg(value_parser = |name: &str| Signal::named(name).ok_or("there is no such signal"))]
        signal: Signal,
        /// The process id of its prun, if several run
        job: Option<u32>,
    },
    /// Show the stacks of a job's ranks, equal ones once
    Stacks {
        /// The process id of its prun, if several run
        job: Option<u32>,
    },
    /// Keep a set of daemons running, for prun --dvm
    #[command(subcommand)]
    Dvm(SetCommand),
}

#[derive(Subcommand)]
enum SetCommand {
    /// Start one, and return once it is up
    Start {
        /// Its name [default: its process id]
        #[arg(long)]
        name: Option<String>,
        /// prun's options for hosts and parameters, such as -H n1,n2
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<OsString>,
    },
    /// End one, with its jobs
    Stop {
        /// Its name, if several run
        name: Option<String>,
    },
    /// List them
    List,
}

/// A message, and the status to exit with.
type Outcome<T = String> = Result<T, (Message, u8)>;

pub fn main() {
    let outcome = match Options::parse().command {
        Command::Ps { job, json } => addresses(job).map(|all| ps::show(&survey(all), json)),
        Command::Top { job } => top::watch(job),
        Command::Signal { signal, job } => {
            ask_one(job, &Request::Signal(signal)).map(|_| String::new())
        }
        Command::Stacks { job } => {
            ask_one(job, &Request::Inspect { wants_stacks: true }).map(|it| {
                standstill::stacks(&it.hosts)
                    .iter()
                    .map(|line| format!("{}\n", Inert(line)))
                    .collect()
            })
        }
        Command::Dvm(SetCommand::Start { name, options }) => sets::start(name, options),
        Command::Dvm(SetCommand::Stop { name }) => sets::stop(name.as_deref()),
        Command::Dvm(SetCommand::List) => Ok(sets::list()),
    };
    let text = outcome.unwrap_or_else(|(message, status)| message.exit(status));
    if let Some(error) = io::stdout()
        .write_all(text.as_bytes())
        .err()
        .filter(|it| it.kind() != io::ErrorKind::BrokenPipe)
    {
        Message::error(error).exit(status::SYSTEM);
    }
}

fn addresses(job: Option<u32>) -> Outcome<Vec<Address>> {
    let found = Vec::from_iter(
        Address::find(Kind::Job).into_iter().filter(|it| job.is_none_or(|pid| pid == it.pid)),
    );
    match job.filter(|_| found.is_empty()) {
        Some(pid) => Err((
            Message::error(format!("no prun of yours has the process id {pid}"))
                .hint("prun-ctl ps lists them"),
            status::USAGE,
        )),
        None => Ok(found),
    }
}

/// Each job that is still there, with its process id. One that does not answer is warned of.
fn survey(addresses: Vec<Address>) -> Vec<(u32, Overview)> {
    let inspect = |address: Address| match ask(&address, &Request::Inspect { wants_stacks: false })
    {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Message::warning(format!("job {} does not answer", address.pid)).print();
            None
        }
        answer => Some((address.pid, answer.ok()?)),
    };
    addresses.into_iter().filter_map(inspect).collect()
}

fn ask_one(job: Option<u32>, request: &Request) -> Outcome<Overview> {
    match &addresses(job)?[..] {
        [] => Err((Message::error("you have no job running here"), status::USAGE)),
        [only] => ask(only, request).map_err(|error| {
            (Message::error(format!("job {} does not answer: {error}", only.pid)), status::SYSTEM)
        }),
        several => {
            let pids = Vec::from_iter(several.iter().map(|it| it.pid.to_string())).join(", ");
            Err((
                Message::error(format!("several jobs are running: {pids}"))
                    .hint("name one, after the other arguments"),
                status::USAGE,
            ))
        }
    }
}

fn ask(address: &Address, request: &Request) -> io::Result<Overview> {
    let mut stream = address.connect()?;
    let wants_stacks = matches!(request, Request::Inspect { wants_stacks: true });
    stream.set_read_timeout(Some(patience(wants_stacks) + MARGIN))?;
    link::send_blocking(&mut stream, request)?;
    link::receive_blocking(&mut stream)
}
