//! Asking a running prun command, over its socket.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use protocol::{GdbCommand, GdbOrder, GdbProblem, link};
use rmaps::{JobId, RangeSet, Rank};

use super::events::{Event, Events};
use crate::head::control::{Opening, Overview, Request, inspection_timeout};
use crate::socket::Address;
use crate::ui::message::{Message, folded, who};

/// Without a `timeout`, it waits until the run answers or ends.
pub fn ask(job: &Address, request: Request, timeout: Option<Duration>) -> io::Result<Overview> {
    let mut stream = job.connect()?;
    stream.set_read_timeout(timeout)?;
    link::send_blocking(&mut stream, &Opening::Request(request))?;
    link::receive_blocking(&mut stream)
}

/// A gdb for each of some ranks. They end when this process does.
pub(super) struct Gdbs(UnixStream);

impl Gdbs {
    /// What they say arrives as [`Event::Gdb`], up to [`Event::Closed`].
    pub fn start(
        job: &Address,
        ranks: RangeSet,
        command: GdbCommand,
        events: &Events,
    ) -> io::Result<Self> {
        let mut stream = job.connect()?;
        link::send_blocking(&mut stream, &Opening::Gdb(ranks, command.into()))?;
        let mut reader = io::BufReader::new(stream.try_clone()?);
        events.add_source(move |send| {
            while let Ok((rank, event)) = link::receive_blocking(&mut reader) {
                send(Event::Gdb(rank, event));
            }
            send(Event::Closed);
        })?;
        Ok(Self(stream))
    }

    /// If the job has ended, [`Event::Closed`] says so.
    pub fn order(&mut self, ranks: RangeSet, order: GdbOrder) {
        _ = link::send_blocking(&mut self.0, &(ranks, order));
    }
}

/// Says why gdb cannot attach to these ranks, where they are, and what to do.
pub(super) fn explain(job: &Address, problem: &GdbProblem, ranks: &BTreeSet<Rank>) -> Message {
    let timeout = Some(2 * inspection_timeout(false));
    let overview = ask(job, Request::Inspect { wants_stacks: false }, timeout);
    let located = overview.iter().flat_map(|it| &it.hosts).flat_map(|host| host.ranks());
    let located =
        located.filter(|(_, it)| it.proc.job == JobId::FIRST && ranks.contains(&it.proc.rank));
    let hosts = folded(BTreeSet::from_iter(located.map(|(host, _)| host)));
    // A rank that has ended is on no host.
    let who = who(JobId::FIRST, ranks, &hosts);
    let title = format!("cannot debug {}: {problem}", who.trim_end_matches(" on "));
    Message::error(title).hint(problem.hint())
}
