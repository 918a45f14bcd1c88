//! The merged gdb session: it sends each command to the selected ranks, and decides when to show
//! their answers and when to read the next command. This is a state machine with no I/O.

mod commands;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use protocol::{GdbEvent, GdbOrder, GdbProblem, Typed};
use rmaps::{RangeSet, Rank};

use super::answers::Answers;
use super::rank::{Effect, Query, RankGdb, State};

/// How long the other ranks may take after the first has answered, until the user sets it.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// A person gets the prompt back after this time, and sees a rank's stop at most this much later.
const INTERACTIVE_DELAY: Duration = Duration::from_secs(1);
const LIST_FRAMES: &str = "-stack-list-frames 0 255";

#[derive(Clone, Copy, Debug)]
pub struct Mode {
    /// The job was started for this session, and its ranks have not run yet.
    pub is_launch: bool,
    /// A person types the commands.
    pub is_interactive: bool,
}

#[derive(Debug)]
pub enum Action {
    Order(RangeSet, GdbOrder),
    /// gdb has stopped all ranks, so another hold on them can end.
    Attached {
        shells: RangeSet,
    },
    Show(String),
    /// A line was not understood.
    Refuse(String),
    /// Read a command. Holds the prompt.
    Read(String),
    /// The last action.
    End(Ending),
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Quit,
    NoRankLeft,
    NotAttached(BTreeMap<GdbProblem, BTreeSet<Rank>>),
}

#[derive(Debug)]
enum Phase {
    Attaching,
    Waiting(Wait),
    Reading,
    Leaving,
    Ended,
}

/// What the next command waits for.
#[derive(Debug)]
struct Wait {
    ranks: RangeSet,
    /// It is not enough that the ranks have begun to run.
    needs_stops: bool,
    deadline: Option<Instant>,
    /// The first answer starts the time-out for the others.
    has_timeout: bool,
}

#[derive(Debug)]
pub struct Session {
    mode: Mode,
    ranks: BTreeMap<Rank, RankGdb>,
    selected: RangeSet,
    phase: Phase,
    timeout: Duration,
    last_token: u32,
    answers: Answers,
    /// Addresses count when the answers are compared.
    are_answers_exact: bool,
    /// When the oldest of the answers came.
    first_answer: Option<Instant>,
    /// When to show the lines that are no answers.
    loose_lines_due: Option<Instant>,
    actions: VecDeque<Action>,
}

impl Session {
    /// The nodes have been told to start gdb for these ranks.
    pub fn new(ranks: &RangeSet, mode: Mode) -> Self {
        Self {
            mode,
            ranks: ranks.iter().map(|rank| (Rank(rank), RankGdb::default())).collect(),
            selected: ranks.clone(),
            phase: Phase::Attaching,
            timeout: DEFAULT_TIMEOUT,
            last_token: 0,
            answers: Answers::default(),
            are_answers_exact: false,
            first_answer: None,
            loose_lines_due: None,
            actions: VecDeque::new(),
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When to call [`Self::advance`], if nothing happens before.
    pub fn poll_timeout(&self) -> Option<Instant> {
        let deadline = if let Phase::Waiting(wait) = &self.phase { wait.deadline } else { None };
        [deadline, self.answers_due(), self.loose_lines_due].into_iter().flatten().min()
    }

    pub fn handle_gdb(&mut self, rank: Rank, event: GdbEvent, now: Instant) {
        let Some(gdb) = self.ranks.get_mut(&rank) else { return };
        let (effects, only) = (gdb.handle(event), RangeSet::from_iter([rank.0]));
        if gdb.has_loose_lines() {
            self.loose_lines_due.get_or_insert(now + self.loose_lines_period());
        }
        for effect in effects {
            match effect {
                _ if matches!(self.phase, Phase::Leaving) => {}
                Effect::Attach { pid } => self.send(&only, None, &format!("-target-attach {pid}")),
                Effect::AskForSummary => self.send(&only, Some(Query::Summary), LIST_FRAMES),
                Effect::Interrupt => self.order(only.clone(), GdbOrder::Interrupt),
                Effect::StopGdb => self.order(only.clone(), GdbOrder::Stop),
                Effect::Answer(text) => {
                    self.add_answers(&only, &text, now);
                    if let Phase::Waiting(wait) = &mut self.phase
                        && wait.has_timeout
                        && wait.ranks.contains(rank.0)
                    {
                        wait.deadline.get_or_insert(now + self.timeout);
                    }
                }
            }
        }
    }

    /// The job has ended, and each gdb with it.
    pub fn handle_closed(&mut self, now: Instant) {
        // The end of the job can overtake what gdb says about its last ranks.
        if !matches!(self.phase, Phase::Leaving) {
            let running = self.among(&self.all(), |gdb| gdb.state == State::Running);
            for rank in running.iter().map(Rank) {
                self.handle_gdb(rank, GdbEvent::Ended(Err(GdbProblem::RankEnded)), now);
            }
        }
        self.end(Ending::NoRankLeft);
    }

    /// Call it after each event, and at the time that [`Self::poll_timeout`] gives.
    pub fn advance(&mut self, now: Instant) {
        if self.loose_lines_due.take_if(|due| *due <= now).is_some() {
            self.show_loose_lines(false);
            self.loose_lines_due =
                self.any(RankGdb::has_loose_lines).then(|| now + self.loose_lines_period());
        }
        let is_busy = |gdb: &RankGdb| !gdb.queries.is_empty() || gdb.state == State::Running;
        if self.answers_due().is_some_and(|due| due <= now) || !self.any(is_busy) {
            self.show_answers();
        }
        let has_ranks = self.any(|gdb| gdb.state != State::Ended);
        match &self.phase {
            Phase::Attaching => self.advance_attaching(now),
            Phase::Leaving => {
                let is_asked =
                    |gdb: &RankGdb| matches!(gdb.queries.front(), Some((_, Query::Silent)));
                let must_wait = if self.mode.is_launch { self.any(is_asked) } else { has_ranks };
                if !must_wait {
                    self.end(Ending::Quit);
                }
            }
            _ if !has_ranks => self.end(Ending::NoRankLeft),
            Phase::Waiting(wait) => {
                let unanswered = self.among(&wait.ranks, |gdb| !gdb.queries.is_empty());
                let running =
                    self.among(&wait.ranks, |gdb| wait.needs_stops && gdb.state == State::Running);
                let is_complete = unanswered.is_empty() && running.is_empty();
                if !is_complete && wait.deadline.is_none_or(|it| now < it) {
                    return;
                }
                // A person gets the prompt now, and the answers when they are complete.
                if is_complete || !self.mode.is_interactive {
                    self.show_loose_lines(!self.mode.is_interactive);
                    self.add_answers(&unanswered, "has not answered yet", now);
                    self.add_answers(&running, "still running", now);
                    self.show_answers();
                } else {
                    self.show_at_once(&running, commands::IS_RUNNING);
                }
                self.phase = Phase::Reading;
                self.actions.push_back(Action::Read(format!("(gdb {}) ", self.selected)));
            }
            _ => {}
        }
    }

    /// A problem is named as soon as all nodes have checked, without waiting for any gdb to attach.
    fn advance_attaching(&mut self, now: Instant) {
        if self.any(|gdb| gdb.state == State::Starting) {
            return;
        }
        let mut problems = BTreeMap::<_, BTreeSet<_>>::new();
        for (&rank, gdb) in &self.ranks {
            gdb.problem
                .iter()
                .for_each(|it| _ = problems.entry(it.clone()).or_default().insert(rank));
        }
        // The other ranks of a job can be debugged when some have ended.
        if problems.keys().any(|it| *it != GdbProblem::RankEnded)
            || !self.any(|gdb| gdb.state != State::Ended)
        {
            self.end(Ending::NotAttached(problems));
        } else if !self.any(RankGdb::is_starting) {
            let shells = self.among(&self.all(), |gdb| gdb.is_shell);
            self.actions.push_back(Action::Attached { shells });
            self.ask_for_status(now);
            // The first prompt follows the answers, however long they take.
            if let Phase::Waiting(wait) = &mut self.phase {
                wait.deadline = None;
            }
            self.advance(now);
        }
    }

    fn end(&mut self, ending: Ending) {
        if !matches!(std::mem::replace(&mut self.phase, Phase::Ended), Phase::Ended) {
            self.show_answers();
            self.actions.push_back(Action::End(ending));
        }
    }

    fn answers_due(&self) -> Option<Instant> {
        // Ranks that still run may well wait for those that have stopped.
        let only_runners_are_left = !self.any(|gdb| !gdb.queries.is_empty());
        let is_urgent = self.mode.is_interactive && only_runners_are_left;
        Some(self.first_answer? + if is_urgent { INTERACTIVE_DELAY } else { self.timeout })
    }

    fn add_answers(&mut self, ranks: &RangeSet, text: &str, now: Instant) {
        for rank in ranks.iter() {
            self.answers.add(Rank(rank), text);
            self.first_answer.get_or_insert(now);
        }
    }

    /// Shows a line for these ranks, without waiting for the answers of others.
    fn show_at_once(&mut self, ranks: &RangeSet, line: &str) {
        if !ranks.is_empty() {
            self.show(format!("[{ranks}] {line}\n"));
        }
    }

    fn show_answers(&mut self) {
        self.first_answer = None;
        let text = self.answers.take(self.are_answers_exact);
        self.show(text);
    }

    /// Such a line is shown after one or two of these periods.
    fn loose_lines_period(&self) -> Duration {
        (if self.mode.is_interactive { INTERACTIVE_DELAY } else { DEFAULT_TIMEOUT }) / 2
    }

    fn show_loose_lines(&mut self, shows_all: bool) {
        let mut lines = Answers::default();
        for (&rank, gdb) in &mut self.ranks {
            lines.add(rank, &gdb.take_loose_lines(shows_all));
        }
        self.show(lines.take(true));
    }

    fn show(&mut self, text: String) {
        self.actions.extend((!text.is_empty()).then_some(Action::Show(text)));
    }

    /// Sends an MI command. With a `query`, its result is awaited.
    fn send(&mut self, ranks: &RangeSet, query: Option<Query>, command: &str) {
        self.last_token = self.last_token.wrapping_add(1);
        let token = self.last_token;
        for rank in ranks.iter() {
            let gdb = self.ranks.get_mut(&Rank(rank));
            gdb.into_iter().for_each(|gdb| gdb.queries.extend(query.map(|it| (token, it))));
        }
        let line = Typed::Keys(format!("{token}{command}\n").into());
        self.order(ranks.clone(), GdbOrder::Input(line));
    }

    fn order(&mut self, ranks: RangeSet, order: GdbOrder) {
        self.actions.extend((!ranks.is_empty()).then_some(Action::Order(ranks, order)));
    }

    fn all(&self) -> RangeSet {
        self.ranks.keys().map(|rank| rank.0).collect()
    }

    fn any(&self, test: impl Fn(&RankGdb) -> bool) -> bool {
        self.ranks.values().any(test)
    }

    fn among(&self, ranks: &RangeSet, test: impl Fn(&RankGdb) -> bool) -> RangeSet {
        let chosen = self.ranks.iter().filter(|(rank, gdb)| ranks.contains(rank.0) && test(gdb));
        chosen.map(|(rank, _)| rank.0).collect()
    }
}
