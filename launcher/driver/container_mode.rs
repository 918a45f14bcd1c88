//! prun on another host, outside the container that has the host's daemon.
//!
//! This process starts the container and stays its ancestor. So it can end all that the container's
//! command has started, and remove the daemon's files, even if all processes inside are killed at once.

use std::cell::Cell;
use std::ffi::OsString;
use std::time::Duration;
use std::{env, io};

use daemon::tree::Ticket;
use pfexec::{Places, Worker};
use prm::plm::container::Container;
use prm::plm::shell::{Channel, StderrTail};
use prm::plm::starter::CALL_ARGUMENT;
use prm::plm::{DAEMON_ARGUMENT, greeting};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::io::{copy_buf, sink};

use super::worker::{self, DAEMON_GUARD};
use crate::status;

/// How long the container has to end by itself after the launcher has closed the link.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Started by a remote shell. The link passes through this process.
pub fn serve_on_stdio(arguments: &[OsString]) -> ! {
    let places = Places::from_words(arguments);
    Supervisor::run(&places, async |supervisor| {
        let (reader, mut writer) = pfexec::stdio::own_streams()?;
        pfexec::watch_link(&reader);
        let mut reader = BufReader::new(reader);
        writer.write_all(greeting().as_bytes()).await?;
        let container = Container::read(&mut reader).await?;
        let arguments = Vec::from_iter([DAEMON_ARGUMENT].into_iter().chain(places.words()));
        let Channel { reader: output, writer: mut input, stderr_tail } = tokio::select! {
            daemon = supervisor.start(&container, &arguments) => daemon?,
            // The launcher sends nothing before the second greeting, so it has closed the link.
            _ = reader.fill_buf() => return Ok(status::SYSTEM),
        };
        writer.write_all(greeting().as_bytes()).await?;
        let pass_input = async {
            _ = copy_buf(&mut reader, &mut input).await;
            drop(input);
            tokio::time::sleep(EXIT_TIMEOUT).await;
        };
        tokio::select! {
            status = pass_output(output, &mut writer, stderr_tail) => status,
            () = pass_input => Ok(status::SYSTEM),
        }
    })
}

/// Started by a scheduler on the host `name`. The daemon calls the launcher itself.
pub fn call_back(container: &Container, name: &str, ticket: &Ticket) -> ! {
    Supervisor::run(&ticket.places, async |supervisor| {
        let mut daemon = supervisor.start(container, &[CALL_ARGUMENT, name]).await?;
        daemon.writer.write_all(format!("{}\n", ticket.to_text()?).as_bytes()).await?;
        pass_output(daemon.reader, &mut sink(), daemon.stderr_tail).await
    })
}

struct Supervisor<'a> {
    worker: &'a Worker,
    /// The process group of the container's command, once the daemon runs.
    group: Cell<Option<u32>>,
}

impl Supervisor<'_> {
    /// Runs `work`, cleans up and exits. A signal to end is passed on, so that ranks get their grace period.
    fn run(places: &Places, work: impl AsyncFnOnce(&Supervisor<'_>) -> io::Result<u8>) -> ! {
        worker::run_with(places, DAEMON_GUARD, async |worker, mut signals| {
            let supervisor = Supervisor { worker, group: Cell::new(None) };
            let pass_signals = async {
                while let Ok(signal) = signals.next().await {
                    match supervisor.group.get() {
                        _ if !signal.asks_to_end() => {}
                        Some(group) => worker.children.signal_group(group, signal),
                        None => break,
                    }
                }
            };
            tokio::select! {
                status = work(&supervisor) => status,
                () = pass_signals => Ok(status::SYSTEM),
            }
        })
    }

    async fn start(&self, container: &Container, arguments: &[&str]) -> io::Result<Channel> {
        let mut own = env::vars_os().collect();
        prm::forget_task(&mut own);
        let processes = (&self.worker.children, &self.worker.session);
        let started = daemon::container::start(container, arguments, own, processes).await;
        let started = started.map_err(io::Error::other)?;
        self.group.set(Some(started.group));
        Ok(started.channel)
    }
}

/// Passes on the daemon's output until the container has ended. Returns the status to exit with.
async fn pass_output(
    mut output: impl AsyncBufRead + Unpin,
    writer: &mut (impl AsyncWrite + Unpin),
    stderr_tail: Option<StderrTail>,
) -> io::Result<u8> {
    // If the launcher no longer reads, the daemon still needs its time to clean up.
    if copy_buf(&mut output, writer).await.is_err() {
        copy_buf(&mut output, &mut sink()).await?;
    }
    match StderrTail::read_with_exit(stderr_tail).await {
        (_, Some(pfexec::Exit::Code(0))) => Ok(0),
        (text, _) if !text.is_empty() => Err(io::Error::other(format!("in the container: {text}"))),
        (_, Some(exit)) => Err(io::Error::other(format!("the container's command {exit}"))),
        (_, None) => Ok(status::SYSTEM),
    }
}
