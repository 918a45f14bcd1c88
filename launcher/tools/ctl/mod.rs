//! `prun-ctl`: inspecting, debugging and signalling running jobs, and starting and stopping DVMs.

mod copies;
mod debug;
mod dvm;
mod farm;
mod jobs;
mod ps;
mod table;
mod top;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};

use clap::{Parser, Subcommand};
use pfexec::Signal;
use rmaps::RangeSet;

use self::jobs::ask_one;
use crate::debugger::{attach, prompt};
use crate::head::control::Request;
use crate::status;
use crate::ui::message::{Escaped, Message, hang};

const EXAMPLES: &str = "\
Examples:
  prun-ctl ps                    your jobs on this machine, and their ranks
  prun-ctl stacks                where the ranks of a hung job are
  prun-ctl debug                 one gdb prompt for all ranks of a job
  prun-ctl signal TERM 4711      end the job of the prun with that process id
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
    #[command(visible_alias = "kill")]
    Signal {
        /// A name or a number, such as USR1, RTMIN+3 or 10
        #[arg(allow_hyphen_values = true, value_parser = signal)]
        signal: Signal,
        /// The process id of its prun, if several run
        job: Option<u32>,
    },
    /// Show the stacks of a job's ranks, equal ones once
    Stacks {
        /// The process id of its prun, if several run
        job: Option<u32>,
    },
    /// Stop a job's ranks under gdb, behind one prompt; the job goes on when you leave
    Debug {
        /// Only these ranks, as in 0,4-7
        #[arg(long, value_parser = debug::ranks)]
        ranks: Option<RangeSet>,
        #[command(flatten)]
        choice: debug::Choice,
    },
    /// Attach plain gdb to one rank, on that rank's node and in this terminal
    Attach {
        #[arg(value_parser = clap::value_parser!(u32).range(..i64::from(u32::MAX)))]
        rank: u32,
        #[command(flatten)]
        choice: debug::Choice,
    },
    /// Let the ranks run that --stop-on-exec, --stop-in-init or --stop-in-app holds
    Release {
        /// The process id of its prun, if several run
        job: Option<u32>,
    },
    /// Manage DVMs: daemons that stay up for prun --dvm
    #[command(subcommand)]
    Dvm(DvmCommand),
    /// Manage the copies of shipped files that hosts have kept
    #[command(subcommand)]
    Copies(copies::CopiesCommand),
}

#[derive(Subcommand)]
enum DvmCommand {
    /// Start a DVM, and return once it is up
    Start {
        /// Its name [default: its process id]
        #[arg(long)]
        name: Option<String>,
        /// prun's options for hosts and for starting daemons, such as -H n1,n2
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<OsString>,
    },
    /// End a DVM, with its jobs
    Stop {
        /// Its name, if several run
        #[arg(long)]
        name: Option<String>,
    },
    /// List your DVMs
    List,
}

/// Parses a signal. As with `kill`, it may start with a dash.
fn signal(name: &str) -> Result<Signal, &'static str> {
    Signal::named(name.trim_start_matches('-')).ok_or("there is no such signal")
}

/// The text to print, or else an error message and the exit status.
type Outcome<T = String> = Result<T, (Message, u8)>;

/// Intel MPI's `mpirun -gdba PID`.
pub fn debug_all_ranks(job: u32) -> ! {
    let choice = debug::Choice { job: Some(job), debugger: "gdb".into() };
    debug::run(choice, None, prompt::debug_running_job)
}

pub fn main() {
    let outcome = match Options::parse().command {
        Command::Ps { job, json } => jobs::find(job).map(|all| {
            if all.is_empty() && io::stdout().is_terminal() {
                Message::note(jobs::NO_JOBS).print();
            }
            ps::show(&jobs::inspect_all(all), json)
        }),
        Command::Top { job } => top::watch(job),
        Command::Signal { signal, job } => {
            ask_one(job, Request::Signal(signal)).map(|_| String::new())
        }
        Command::Stacks { job } => {
            ask_one(job, Request::Inspect { wants_stacks: true }).map(|it| {
                hang::stacks(&it.hosts).iter().map(|line| format!("{}\n", Escaped(line))).collect()
            })
        }
        Command::Debug { ranks, choice } => debug::run(choice, ranks, prompt::debug_running_job),
        Command::Attach { rank, choice } => {
            debug::run(choice, Some((rank..rank + 1).into()), attach::run)
        }
        Command::Release { job } => ask_one(job, Request::Release).and_then(|before| {
            let error = || Message::error(format!("the job is {}, and not held", before.state));
            before.is_held.then(String::new).ok_or_else(|| (error(), status::USAGE))
        }),
        Command::Copies(command) => copies::run(command),
        Command::Dvm(DvmCommand::Start { name, options }) => dvm::start(name, options),
        Command::Dvm(DvmCommand::Stop { name }) => dvm::stop(name.as_deref()),
        Command::Dvm(DvmCommand::List) => Ok(dvm::list()),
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
