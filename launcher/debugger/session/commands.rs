//! What the session does for each command of the user.

use std::time::Instant;

use protocol::GdbOrder;
use rmaps::RangeSet;

use super::{Action, Ending, INTERACTIVE_DELAY, LIST_FRAMES, Phase, Session, Wait};
use crate::debugger::command::{self, Command, Resumption};
use crate::debugger::mi;
use crate::debugger::rank::{Query, RankGdb, State};

/// How many commands may wait for one gdb.
const MAX_QUERIES: usize = 100;
/// A rank that has stopped at a crash would get that signal when gdb ends, and report it again.
const DISCARD_CRASH: &str = "handle SIGSEGV SIGBUS SIGFPE SIGILL SIGABRT nopass";
pub(super) const IS_RUNNING: &str = "still running; Ctrl-C or interrupt stops it";

fn is_ready(gdb: &RankGdb) -> bool {
    gdb.state == State::Stopped && gdb.queries.len() < MAX_QUERIES
}

impl Session {
    pub fn handle_line(&mut self, line: &str, now: Instant) {
        if !matches!(self.phase, Phase::Reading | Phase::Waiting(_)) {
            return;
        }
        self.show_answers();
        self.are_answers_exact = false;
        self.wait_for(RangeSet::default(), false, now);
        let selected = self.selected.clone();
        match command::parse(line) {
            Err(reason) => self.actions.push_back(Action::Refuse(reason.into())),
            Ok(Command::Nothing) => {}
            Ok(Command::Help) => self.show(command::HELP.into()),
            Ok(Command::ShowSelection) => self.show(format!("{selected} of {}\n", self.all())),
            Ok(Command::Select(ranks)) => self.select(ranks.unwrap_or_else(|| self.all())),
            Ok(Command::SetTimeout(timeout)) => self.timeout = timeout,
            Ok(Command::Status) => self.ask_for_status(now),
            Ok(Command::Interrupt) => self.interrupt(now),
            Ok(Command::Quit) => self.quit(),
            Ok(Command::Wait(time)) => {
                let deadline = time.map(|it| now + it);
                let (ranks, needs_stops, has_timeout) = (selected, true, false);
                self.phase = Phase::Waiting(Wait { ranks, needs_stops, deadline, has_timeout });
            }
            Ok(Command::Where) => {
                let ready = self.ready(&selected, IS_RUNNING, now);
                self.send(&ready, Some(Query::Stack), LIST_FRAMES);
                self.wait_for(ready, false, now);
            }
            Ok(Command::Gdb { line, is_exact }) => {
                let ready = self.ready(&selected, IS_RUNNING, now);
                self.are_answers_exact = is_exact;
                self.send(&ready, Some(Query::Console), &mi::console(&line));
                self.wait_for(ready, true, now);
            }
            Ok(Command::Resume { line, kind, waits }) => self.resume(&line, kind, waits, now),
        }
    }

    /// Ctrl-C. Before the first prompt, it gives up.
    pub fn handle_interrupt(&mut self, now: Instant) {
        match self.phase {
            Phase::Attaching => self.quit(),
            Phase::Leaving => self.end(Ending::Quit),
            Phase::Ended => {}
            Phase::Reading | Phase::Waiting(_) => self.handle_line("interrupt", now),
        }
    }

    pub fn quit(&mut self) {
        if matches!(self.phase, Phase::Leaving | Phase::Ended) {
            return;
        }
        self.show_answers();
        self.phase = Phase::Leaving;
        if self.mode.is_launch {
            let stopped = self.among(&self.all(), |gdb| is_ready(gdb) && gdb.has_run);
            self.send(&stopped, Some(Query::Silent), &mi::console(DISCARD_CRASH));
        } else {
            self.order(self.all(), GdbOrder::Stop);
        }
    }

    fn wait_for(&mut self, ranks: RangeSet, needs_stops: bool, now: Instant) {
        let deadline = self.mode.is_interactive.then(|| now + INTERACTIVE_DELAY);
        self.phase = Phase::Waiting(Wait { ranks, needs_stops, deadline, has_timeout: true });
    }

    /// Those of `ranks` that can take a command. For the others, it answers why they cannot.
    fn ready(&mut self, ranks: &RangeSet, if_running: &str, now: Instant) -> RangeSet {
        for (state, reason) in [
            (State::Running, if_running),
            (State::Ended, "has ended, or is no longer debugged"),
            (State::Stopped, "busy with earlier commands; Ctrl-C cancels one"),
        ] {
            let unready = self.among(ranks, |gdb| gdb.state == state && !is_ready(gdb));
            if !reason.is_empty() {
                self.add_answers(&unready, reason, now);
            }
        }
        self.among(ranks, is_ready)
    }

    fn select(&mut self, ranks: RangeSet) {
        let all = self.all();
        let stranger = ranks.iter().find(|&rank| !all.contains(rank));
        match stranger {
            Some(rank) => {
                let reason = format!("{rank} is not among the ranks that are debugged, {all}");
                self.actions.push_back(Action::Refuse(reason))
            }
            None => self.selected = ranks,
        }
    }

    pub(super) fn ask_for_status(&mut self, now: Instant) {
        let ready = self.ready(&self.all(), "running", now);
        let is_at_start = |gdb: &RankGdb| self.mode.is_launch && !gdb.has_run;
        let (at_start, others) =
            (self.among(&ready, is_at_start), self.among(&ready, |gdb| !is_at_start(gdb)));
        self.add_answers(&at_start, "stopped before main", now);
        self.send(&others, Some(Query::Summary), LIST_FRAMES);
        self.wait_for(others, false, now);
    }

    fn resume(&mut self, line: &str, kind: Resumption, waits: bool, now: Instant) {
        let mut selected = self.selected.clone();
        if matches!(kind, Resumption::Run | Resumption::Start) {
            let can_start = |gdb: &RankGdb| self.mode.is_launch && !gdb.has_run;
            let started = self.among(&selected, |gdb| !can_start(gdb));
            selected = self.among(&selected, can_start);
            if selected.is_empty() {
                let reason = "a rank cannot be started again; continue lets it go on";
                return self.actions.push_back(Action::Refuse(reason.into()));
            }
            self.show_at_once(&started, "has started already");
        }
        let is_continue = kind == Resumption::Continue;
        let ready = self.ready(&selected, if is_continue { "" } else { IS_RUNNING }, now);
        if kind == Resumption::Start {
            self.send(&ready, Some(Query::Silent), &mi::console("tbreak main"));
        }
        self.send(&ready, Some(Query::Resume), &mi::console(line));
        self.wait_for(if is_continue { selected } else { ready }, waits, now);
    }

    fn interrupt(&mut self, now: Instant) {
        let selected = self.ranks.iter_mut().filter(|(rank, _)| self.selected.contains(rank.0));
        let signalled =
            selected.filter_map(|(rank, gdb)| gdb.interrupt().then_some(rank.0)).collect();
        self.order(signalled, GdbOrder::Interrupt);
        self.wait_for(self.selected.clone(), true, now);
        // A rank that blocks SIGINT never stops, so the time counts from now.
        if let Phase::Waiting(wait) = &mut self.phase {
            wait.deadline.get_or_insert(now + self.timeout);
        }
    }
}
