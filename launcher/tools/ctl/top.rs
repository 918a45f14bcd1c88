//! The live view: each job's hosts and its busiest ranks, or a farm's running tasks.

use std::collections::HashMap;
use std::io;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use console::{Key, Term, style, truncate_str};
use indicatif::HumanBytes;
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::termios::{SetArg, tcgetattr, tcsetattr};
use protocol::RankState;
use rmaps::Proc;

use super::table::table;
use super::{Outcome, farm, jobs, ps};
use crate::head::control::{HostState, Overview};
use crate::status;
use crate::ui::message::Message;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const BAR_WIDTH: usize = 12;
const ENTER_SCREEN: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE_SCREEN: &str = "\x1b[?25h\x1b[?1049l";

/// For each rank of each prun, the job's age and the rank's CPU time when it was last seen.
type History = HashMap<(u32, Proc), (Duration, Duration)>;

pub fn watch(job: Option<u32>) -> Outcome {
    let terminal = Term::stdout();
    if !terminal.is_term() {
        return Err((
            Message::error("top needs a terminal").hint("prun-ctl ps prints the same once"),
            status::USAGE,
        ));
    }
    jobs::find(job)?;
    let watch = || {
        let modes = tcgetattr(io::stdout())?;
        let quits = listen_for_quit()?;
        terminal.write_str(ENTER_SCREEN)?;
        let mut history = History::new();
        let signal = loop {
            terminal.write_str(&frame(job, terminal.size(), &mut history))?;
            if let Ok(signal) = quits.recv_timeout(REFRESH_INTERVAL) {
                break signal;
            }
        };
        // After a signal, the reader of keys still has the terminal in raw mode.
        tcsetattr(io::stdout(), SetArg::TCSANOW, &modes)?;
        terminal.write_str(LEAVE_SCREEN)?;
        if let Some(signal) = signal {
            raise(signal).and(SigSet::from(signal).thread_unblock())?;
        }
        io::Result::Ok(String::new())
    };
    watch().map_err(|error| (Message::error(error), status::SYSTEM))
}

/// The channel gives `None` for a key that quits, or the signal that would have ended the process.
fn listen_for_quit() -> io::Result<Receiver<Option<Signal>>> {
    let (quit, quits) = mpsc::channel();
    let (signalled, signals) = (quit.clone(), Signal::SIGTERM | Signal::SIGINT);
    signals.thread_block()?;
    thread::spawn(move || signalled.send(signals.wait().ok()));
    thread::spawn(move || {
        while Term::stdout()
            .read_key_raw()
            .is_ok_and(|key| !matches!(key, Key::Char('q') | Key::CtrlC | Key::Escape))
        {}
        quit.send(None)
    });
    Ok(quits)
}

fn frame(job: Option<u32>, (height, width): (u16, u16), history: &mut History) -> String {
    let jobs = jobs::inspect_all(jobs::find(job).unwrap_or_default());
    let max_lines = usize::from(height).saturating_sub(1) / jobs.len().max(1);
    let before = std::mem::take(history);
    let mut lines =
        vec![style(format!("prun-ctl top: {} running. q quits.", jobs.len())).dim().to_string()];
    lines.extend(jobs.iter().flat_map(|(pid, job)| panel(*pid, job, max_lines, &before, history)));
    let lines = Vec::from_iter(
        lines.iter().map(|line| truncate_str(line, usize::from(width).saturating_sub(1), "")),
    );
    format!("\x1b[H{}\x1b[J", lines.join("\x1b[K\r\n"))
}

/// One job in at most `max_lines` lines, of which hosts take up to a third.
fn panel(
    pid: u32,
    job: &Overview,
    max_lines: usize,
    before: &History,
    history: &mut History,
) -> Vec<String> {
    let fraction = |rank: &RankState| {
        let (age, cpu) = before.get(&(pid, rank.proc)).copied().unwrap_or_default();
        rank.usage.cpu.saturating_sub(cpu).div_duration_f64(job.age - age)
    };
    let mut ranks = ps::ranks(job);
    history.extend(ranks.iter().map(|(_, rank)| ((pid, rank.proc), (job.age, rank.usage.cpu))));
    // Whole tenths, so that ranks that are about as busy keep their order.
    ranks.sort_by_key(|(_, rank)| std::cmp::Reverse((fraction(rank) * 10.0).round() as u64));
    let ranks = ranks.into_iter().map(|(host, rank)| {
        ps::row(job, host, rank, format!("{:.0}% {}", fraction(rank) * 100.0, bar(fraction(rank))))
    });

    let host = |it: &HostState| {
        let Some(state) = &it.state else {
            return [it.host.clone(), "?".into(), "?".into(), "no answer".into()];
        };
        let (total, used) = (
            state.machine.memory_bytes,
            state.machine.memory_bytes.saturating_sub(state.machine.available_bytes),
        );
        let memory = format!(
            "{} {} of {}",
            bar(used as f64 / total as f64),
            HumanBytes(used),
            HumanBytes(total)
        );
        [
            it.host.clone(),
            state.ranks.len().to_string(),
            format!("{:.2}", state.machine.load),
            memory,
        ]
    };
    let mut lines = vec![String::new(), style(ps::heading(pid, job)).bold().to_string()];
    lines.extend(job.farm.as_ref().map(farm::progress_line));
    let hosts = job.hosts.iter().take(max_lines / 3).map(host);
    let tables = match &job.farm {
        Some(view) => vec![farm::task_table(view)],
        None => {
            vec![table(["HOST", ">RANKS", ">LOAD", "MEMORY"], hosts), table(ps::COLUMNS, ranks)]
        }
    };
    for mut table in tables {
        table[0] = style(&table[0]).cyan().to_string();
        lines.extend([String::new()].into_iter().chain(table));
    }
    lines.truncate(max_lines);
    lines
}

fn bar(fraction: f64) -> String {
    let full = (fraction.clamp(0.0, 1.0) * BAR_WIDTH as f64).round() as usize;
    "█".repeat(full) + &"░".repeat(BAR_WIDTH - full)
}
