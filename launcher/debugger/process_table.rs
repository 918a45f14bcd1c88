//! The table of a job's ranks with their hosts and process ids, for MPIR and `--output-proctable`.
//!
//! A debugger reads the table from the process that it has started, which is the guard. So this runs
//! on a thread of the guard. The worker and the daemons go on while a debugger has stopped the guard.

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io, thread};

use pfexec::GuardTask;
use pfexec::mpir::{Entry, Table};
use protocol::Hold;

use super::connection::ask;
use crate::head::control::{JobView, Overview, Request};
use crate::setup::TableUse;
use crate::socket::{Address, Kind};
use crate::ui::console::write_line;
use crate::ui::message::{Escaped, Message};

/// A job that ends sooner than this does not pay for a table that nobody asked for.
const DELAY: Duration = Duration::from_secs(1);
/// A larger job has a table only if it is asked for.
const MAX_RANKS: u32 = 65_536;
/// The wait before the worker is asked again, when it does not listen yet or ranks are still starting.
const RETRY_DELAY: Duration = Duration::from_millis(20);

pub fn task(wanted: TableUse) -> GuardTask {
    GuardTask {
        delay: if wanted.hold.is_some() { Duration::ZERO } else { DELAY },
        run: Box::new(move |session| {
            _ = keep(&Address::of_guard(Kind::Job, std::process::id(), session), &wanted)
        }),
    }
}

/// Keeps the table up to date over all tries, until the job ends.
fn keep(job: &Address, wanted: &TableUse) -> io::Result<()> {
    // A node that joins and is not node 0 never listens, so the wait grows.
    let mut delay = RETRY_DELAY;
    while job.connect().is_err() {
        thread::sleep(delay);
        delay = Duration::from_secs(1).min(delay * 2);
    }
    let (mut restarts, mut table) = (0, None);
    loop {
        let started = ask(job, Request::AwaitStart { restarts }, None)?;
        restarts = started.restarts + 1;
        drop(table.take());
        let Some(view) = started.jobs.first() else { continue };
        if wanted.hold.is_none() {
            if view.size > MAX_RANKS {
                return Ok(());
            }
            // The nodes have been told to start the ranks, and may still be doing that.
            thread::sleep(DELAY.saturating_sub(started.try_age));
        }
        let entries = entries(view, &ask(job, Request::Inspect { wants_stacks: false }, None)?);
        if let Some(path) = &wanted.file
            && let Err(error) = write_line(path, &text(&entries))
        {
            Message::warning(format!("cannot write the table of ranks to {error}")).print();
        }
        table = Some(Table::publish(entries));
        match &wanted.hold {
            Some(_) if !started.is_held => {}
            Some(hold) if wanted.waits_for_release => announce(view.size, hold),
            Some(_) => _ = ask(job, Request::Release, None)?,
            None => {}
        }
    }
}

fn announce(size: u32, hold: &Hold) {
    let who = if size == 1 { "1 rank is".into() } else { format!("{size} ranks are") };
    let pid = std::process::id();
    Message::note(format!("{who} held {hold}"))
        .hint(format!(
            "prun-ctl debug {pid} debugs the job, and prun-ctl release {pid} lets it run"
        ))
        .print();
}

fn entries(job: &JobView, inspected: &Overview) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (size, name, directory) in &job.programs {
        // A program that is only on the nodes keeps the name that the user gave.
        let path = pfexec::locate(name, env::var_os("PATH").as_deref(), Path::new(directory));
        let path = path.map_or_else(|_| name.into(), |it| PathBuf::from_iter(it.components()));
        let program = CString::new(path.into_os_string().into_vec()).unwrap_or_default();
        entries.extend((0..*size).map(|_| Entry { program: program.clone(), ..Entry::default() }));
    }
    let ranks = inspected.hosts.iter().flat_map(|host| host.ranks());
    for (host, rank) in ranks.filter(|(_, rank)| rank.proc.job == job.id) {
        if let Some(entry) = entries.get_mut(rank.proc.rank.index()) {
            (entry.host, entry.pid) = (CString::new(host).unwrap_or_default(), rank.pid);
        }
    }
    entries
}

/// The format is that of Open MPI 5.
fn text(entries: &[Entry]) -> String {
    let line = |(rank, Entry { host, program, pid }): (usize, &Entry)| {
        let (host, program) = (host.to_string_lossy(), program.to_string_lossy());
        format!(
            "(rank, host, exe, pid) = ({rank}, {}, {}, {pid})",
            Escaped(&host),
            Escaped(&program)
        )
    };
    Vec::from_iter(entries.iter().enumerate().map(line)).join("\n")
}
