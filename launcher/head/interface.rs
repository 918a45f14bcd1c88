//! What the head hears from its driver, and what it asks of it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use pfexec::Signal;
use pmix::{Channel, Spawn};
use prm::hosts::Host;
use prm::plm::LinkError;
use protocol::{DaemonId, Down, Output, Plan, Problem, Stream, Up, Warning};

use super::{Account, Asker, Failure, Placed, Record};
use crate::control::{Overview, Request};
use crate::display::View;
use crate::dvm::Member;

#[derive(Debug)]
pub enum Event {
    Node(DaemonId, Up),
    /// The host is the launcher's own machine, so no daemon was started.
    IsLocal(DaemonId),
    /// The host refused for this reason, and is being tried again.
    Refused(DaemonId, LinkError),
    /// The link has closed, or could not be made, with these last words.
    Closed(DaemonId, LinkError),
    /// No daemon can be started, no file for the output made, or no input read.
    Hopeless(Problem),
    Signal(Signal),
    /// The allocation is about to end, and ranks asked for this signal then.
    Alarm(Signal),
    /// The oldest [`Action::Print`] to this stream is done.
    Printed(Stream, io::Result<()>),
    Input(Option<Bytes>),
    /// The time that the allocation has left, if the scheduler tells.
    Clock(Option<Duration>),
    /// With the hosts that each of its programs names.
    Spawn(Asker, Spawn, Result<Vec<Vec<Host>>, prm::hosts::Error>),
    /// From `prun-ctl`. [`Action::Answer`] has the same number.
    Control(u64, Request),
    Reported(io::Result<()>),
    /// The report is to go to standard output, after that of the ranks.
    PrintReport(Arc<Account>),
    Timeout,
}

#[derive(Debug)]
pub enum Action {
    /// Start daemons.
    Connect(Vec<(DaemonId, Host)>),
    /// Give up on a daemon. No event need follow.
    Disconnect(DaemonId),
    Send(DaemonId, Down),
    Broadcast(Down),
    /// How many hosts are still to answer.
    Progress(usize),
    /// Make the files for this job's output.
    Open(Arc<Plan>),
    /// Its ranks are about to start. Only now does an earlier run's output go.
    EmptyFiles,
    Print(Printout),
    /// Answer with one [`Event::Input`].
    ReadInput,
    /// Answer with one [`Event::Clock`].
    ReadClock,
    /// Answer with one [`Event::Spawn`].
    ReadHosts(Asker, Spawn),
    Answer(u64, Overview),
    Log(Record),
    /// Answer with [`Event::Reported`] or [`Event::PrintReport`].
    Report(Arc<Account>),
    /// The daemons of a persistent set are up.
    Host(Vec<(DaemonId, Member)>),
    Exit(u8),
}

#[derive(Debug)]
pub enum Printout {
    Output(Output, Arc<Plan>),
    Warning(Warning, Vec<String>),
    Failure(Failure),
    View(View, Arc<Placed>),
    Record(Record),
    /// `NAME=VALUE`, and the first host on which it was set.
    Default(String, String),
    Timing(Arc<Account>),
    Usage(Arc<Account>),
    Statuses(Arc<Account>),
    EndOfXml,
    Report(Arc<Account>),
}

impl Printout {
    pub fn stream(&self) -> Stream {
        match self {
            Self::Output(output, _) => output.stream,
            Self::View(view, _) => view.stream(),
            Self::Report(_) | Self::EndOfXml => Stream::Stdout,
            Self::Record(record) if record.entry.channel == Channel::Stdout => Stream::Stdout,
            _ => Stream::Stderr,
        }
    }
}
