//! Starting daemons through a scheduler.
//!
//! A scheduler's tools give no stream to each daemon, so the daemons connect back to the launcher.
//! They need prun at the same path as the launcher has it. They also need a ticket, which holds the
//! launcher's address and the secret. The ticket is passed on standard input, in the environment of
//! a PBS task or in a private file. It never appears in a command line.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;
use std::{env, fs};

use mca::Environment;
use pfexec::{Children, Exit, Helper, Leftover, Session, Signal};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::timeout;

use super::Pending;
use super::channel::StderrTail;
use crate::hosts::expand_names;

/// Makes `prun` a daemon that calls back. Its host's name and the ticket's file may follow.
pub const CALL_ARGUMENT: &str = "--daemon-call";
pub(crate) const TICKET_VARIABLE: &str = "PRUN_TICKET";
const MAX_LINE: u64 = 64 << 10;
/// How long to wait for the error message of a daemon that has failed.
const MESSAGE_TIMEOUT: Duration = Duration::from_secs(1);

/// Called with a host's name, and a message that says what went wrong there.
pub type OnFailure = Rc<dyn Fn(&str, &str)>;

pub trait Starter {
    /// The commands that together run `prun` on each of `hosts`.
    fn launches<'a>(
        &'a self,
        hosts: &'a [String],
        prun: &'a Path,
        children: &'a Children,
    ) -> Pending<'a, io::Result<Vec<Launch>>>;

    /// Whether the commands read the ticket on standard input. If not, the name of the ticket's
    /// file is appended to each command.
    fn takes_ticket_on_stdin(&self) -> bool;

    /// Whether ranks that the launcher starts itself would lack resources that a daemon's ranks
    /// have. The arguments are those of [`super::Launcher::needs_own_daemon`].
    fn needs_own_daemon(&self, _hosts: usize, _cpus: Option<u32>) -> bool {
        false
    }

    /// Reports the scheduler's signals for the job, if neither the launcher nor a daemon gets them.
    fn listen_for_signals<'a>(
        &'a self,
        _: &'a Children,
        _report: &'a dyn Fn(Signal),
    ) -> Pending<'a, io::Result<()>> {
        Box::pin(async { Ok(()) })
    }
}

/// One command that starts daemons. It runs until they have ended.
pub struct Launch {
    pub(crate) command: Vec<OsString>,
    pub(crate) hosts: Vec<String>,
    /// The command's environment. `None` means the launcher's environment.
    pub(crate) environment: Option<Environment>,
    pub(crate) parse_failure: ParseFailure,
}

/// Parses one line of a command's standard error. If the line reports a failure, returns the hosts
/// and the reason.
pub(crate) type ParseFailure = fn(&str) -> Option<(&str, &str)>;

/// A starter that runs one command for each host. The function returns the start of the command,
/// and prun with its arguments is appended.
pub(crate) struct PerHost<F>(pub F, pub ParseFailure);

impl<F: Fn(&str) -> Vec<OsString>> Starter for PerHost<F> {
    fn launches<'a>(
        &'a self,
        hosts: &'a [String],
        prun: &'a Path,
        _: &'a Children,
    ) -> Pending<'a, io::Result<Vec<Launch>>> {
        let launch = |host: &String| Launch {
            command: [(self.0)(host), vec![prun.into(), CALL_ARGUMENT.into(), host.into()]]
                .concat(),
            hosts: vec![host.clone()],
            environment: None,
            parse_failure: self.1,
        };
        Box::pin(async move { Ok(hosts.iter().map(launch).collect()) })
    }

    fn takes_ticket_on_stdin(&self) -> bool {
        false
    }
}

/// Starts a daemon on each host. `on_failure` is called for each daemon that fails, possibly more
/// than once.
pub async fn start(
    starter: &dyn Starter,
    hosts: &[String],
    ticket: &str,
    (children, session): (&Children, &Session),
    on_failure: OnFailure,
) -> io::Result<()> {
    let file =
        (!starter.takes_ticket_on_stdin()).then(|| write_ticket(ticket, session)).transpose()?;
    for mut launch in starter.launches(hosts, &env::current_exe()?, children).await? {
        launch.command.extend(file.clone().map(PathBuf::into_os_string));
        let variables = launch.environment.take().unwrap_or_else(|| env::vars_os().collect());
        let cannot_run = |error| {
            io::Error::other(format!("cannot run {}: {error}", launch.command[0].display()))
        };
        let mut helper =
            children.start_helper_with(&launch.command, variables).map_err(cannot_run)?;
        if file.is_none() {
            // If the command has ended already, its error output says why.
            _ = helper.stdin.write_all(format!("{ticket}\n").as_bytes()).await;
        }
        spawn_local(report_failures(helper, launch, on_failure.clone()));
    }
    Ok(())
}

/// The home directory is the one place that a cluster's nodes are likely to share.
fn write_ticket(ticket: &str, session: &Session) -> io::Result<PathBuf> {
    let home = env::home_dir()
        .ok_or_else(|| io::Error::other("there is no home directory for the daemons' ticket"))?;
    let (mut file, path) =
        tempfile::Builder::new().prefix(".prun-ticket.").tempfile_in(home)?.keep()?;
    session.register(Leftover::File, &path);
    file.write_all(ticket.as_bytes())?;
    Ok(path)
}

async fn report_failures(helper: Helper, launch: Launch, on_failure: OnFailure) {
    let Helper { mut child, stdin: _open, mut stdout, stderr } = helper;
    spawn_local(async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await });
    let (mut stderr, mut tail, mut line) = (BufReader::new(stderr), Vec::new(), Vec::new());
    let (last_message, mut reports) = (watch::Sender::new(None), JoinSet::new());
    while let Ok(1..) = (&mut stderr).take(MAX_LINE).read_until(b'\n', &mut line).await {
        let text = String::from_utf8_lossy(&line);
        if let Some((hosts, reported)) = (launch.parse_failure)(&text) {
            let reason = best_reason(reported.to_owned(), last_message.subscribe());
            let (hosts, on_failure) = (expand_names(hosts), on_failure.clone());
            reports.spawn_local(async move {
                let reason = reason.await;
                hosts.iter().flatten().for_each(|host| on_failure(host, reason.trim()));
            });
        } else {
            if let Some(message) = text.strip_prefix("prun: error: ") {
                last_message.send_replace(Some(message.to_owned()));
            }
            StderrTail::append(&mut tail, &line);
        }
        line.clear();
    }
    drop(last_message);
    reports.join_all().await;
    let (exit, _) = child.exit().await;
    if exit != Exit::Code(0) {
        let reason = Some(StderrTail::last_lines_of(&tail)).filter(|reason| !reason.is_empty());
        let reason = reason.unwrap_or_else(|| format!("{} {exit}", launch.command[0].display()));
        launch.hosts.iter().for_each(|host| on_failure(host, &reason));
    }
}

/// A daemon's own error message says more than the exit status that the scheduler has `reported`.
/// The scheduler carries the two separately, so the message may arrive second.
async fn best_reason(
    reported: String,
    mut last_message: watch::Receiver<Option<String>>,
) -> String {
    _ = timeout(MESSAGE_TIMEOUT, last_message.wait_for(Option::is_some)).await;
    last_message.borrow().clone().unwrap_or(reported)
}

/// Whether the launcher may miss a signal that the scheduler sends to this daemon. Slurm signals a
/// job's steps without its batch script. The other schedulers signal the script too.
pub fn is_signalled_without_launcher() -> bool {
    env::var_os("SLURMD_NODENAME").is_some()
}

/// The daemon's side: its host's name and its ticket, from the arguments after [`CALL_ARGUMENT`].
pub fn collect(arguments: &[OsString]) -> io::Result<(String, String)> {
    let name = arguments.first().cloned().or_else(|| env::var_os("SLURMD_NODENAME"));
    let name =
        name.ok_or_else(|| io::Error::other("SLURMD_NODENAME is not set"))?.display().to_string();
    let unreadable = |file: &OsString, error| {
        io::Error::other(format!("the home directory must be shared: {}: {error}", file.display()))
    };
    let ticket = match (arguments.get(1), env::var(TICKET_VARIABLE)) {
        (Some(file), _) => fs::read_to_string(file).map_err(|error| unreadable(file, error))?,
        (None, Ok(ticket)) => ticket,
        (None, Err(_)) => io::stdin().lines().next().unwrap_or(Ok(String::new()))?,
    };
    Ok((name, ticket))
}
