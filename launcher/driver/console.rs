//! Writing to standard output and standard error.

use std::io::{self, BufWriter, Write};
use std::os::fd::{AsFd, BorrowedFd};

use daemon::protocol::Stream;
use nix::sys::stat::fstat;

use super::labels::Labeller;
use super::stdio::{Blocking, LazyThread};
use super::{Events, Work};
use crate::head::{Event, Printout};
use crate::message::{Advice, Message};

const BUFFER: usize = 64 << 10;

pub struct Console {
    /// One for each stream. Streams that lead to one file share one, or their lines could mix.
    writers: Vec<LazyThread<Printout>>,
    events: Events,
}

impl Console {
    pub fn new(tagged: bool, advice: Advice, events: Events) -> Self {
        let identity = |file: BorrowedFd<'_>| fstat(file).map(|found| (found.st_dev, found.st_ino));
        let files =
            if identity(io::stdout().as_fd()) == identity(io::stderr().as_fd()) { 1 } else { 2 };
        let writer = |_| {
            let events = events.clone();
            LazyThread::new(move |printouts| {
                write_all(printouts, Labeller::new(tagged), advice, &events)
            })
        };
        Self { writers: (0..files).map(writer).collect(), events }
    }

    pub fn print(&mut self, printout: Printout) {
        let stream = stream_of(&printout);
        let index = stream as usize % self.writers.len();
        if let Err(error) = self.writers[index].send(printout) {
            self.events.push(Work::Head(Event::Printed(stream, Err(error))));
        }
    }
}

fn stream_of(printout: &Printout) -> Stream {
    if let Printout::Output(output) = printout { output.stream } else { Stream::Stderr }
}

fn write_all(
    printouts: impl IntoIterator<Item = Printout>,
    mut labeller: Labeller,
    advice: Advice,
    events: &Events,
) {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let mut files = [stdout.as_fd(), stderr.as_fd()]
        .map(|file| BufWriter::with_capacity(BUFFER, Blocking(file)));
    for printout in printouts {
        let stream = stream_of(&printout);
        let file = &mut files[stream as usize];
        let written = match printout {
            Printout::Output(output) => labeller.write(&output, file),
            Printout::Warning(warning, hosts) => {
                labeller.interject(&Message::about_hosts(&warning, &hosts), file)
            }
            Printout::Failure(failure) => {
                labeller.interject(&Message::failure(&failure, advice), file)
            }
        };
        events.push(Work::Head(Event::Printed(stream, written.and_then(|()| file.flush()))));
    }
}
