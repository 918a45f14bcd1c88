//! What the head does for the PMIx servers of a run: names, queries, the log and signals between ranks.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use pfexec::Signal;
use pmix::{Answer, Published, Question, Status};
use protocol::{RunDown, Warning};

use super::hosts::Hosts;
use super::inspection::{Inspections, Purpose};
use super::jobs::Jobs;
use super::log::Log;
use super::names::{Entry, Names};
use super::outbox::Outbox;
use super::pulls::Pulls;
use super::queries::Inquiry;
use crate::head::interface::{ClientAction, Printout};
use crate::request::{Asker, Policy};

/// The most distinct warnings and defaults that a run prints. Ranks can cause any number.
const MAX_NOTICES: usize = 1000;

/// What the services read, and where their answers go.
pub struct Context<'a> {
    pub jobs: &'a Jobs,
    pub hosts: &'a Hosts,
    pub policy: &'a Policy,
    pub out: &'a mut Outbox,
    pub now: Instant,
}

#[derive(Debug, Default)]
pub struct Services {
    pub names: Names,
    pub log: Log,
    pub inspections: Inspections,
    pub pulls: Pulls,
    /// Some rank wants an event whenever another ends.
    pub announces_exits: bool,
    /// Queries that wait for the scheduler's answer.
    awaiting_scheduler: Vec<Inquiry>,
    /// The warnings and defaults that the user has seen.
    printed: BTreeSet<String>,
}

impl Services {
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.inspections.poll_timeout().into_iter().chain(self.log.due).min()
    }

    /// Drops what belongs to the ranks of a try that has ended.
    pub fn forget_try(&mut self, out: &mut Outbox) {
        self.log.flush(out);
        (self.names, self.announces_exits) = (Names::default(), false);
        self.awaiting_scheduler.clear();
        self.pulls.jobs.clear();
    }

    /// True the first time that a text is given.
    pub fn is_first_time(&mut self, text: &str) -> bool {
        self.printed.len() < MAX_NOTICES && self.printed.insert(text.into())
    }

    pub fn warn_once(&mut self, warning: Warning, host: &str, out: &mut Outbox) {
        if self.is_first_time(&warning.to_string()) {
            out.print(Printout::Warning(warning, vec![host.into()]));
        }
    }

    pub fn handle_question(&mut self, asker: Asker, question: Question, cx: &mut Context<'_>) {
        let owner = asker.proc;
        match question {
            Question::Publish { pairs, lifetime, is_for_own_job } => {
                let namespace = cx.jobs.all.get(&owner.job).map_or("", |job| &job.plan.namespace);
                let entry = |(key, value)| Entry {
                    published: Published {
                        namespace: namespace.into(),
                        rank: owner.rank,
                        key,
                        value,
                    },
                    owner,
                    lifetime,
                    is_for_own_job,
                };
                let status = self.names.publish(pairs.into_iter().map(entry).collect());
                cx.out.answer(asker, Answer::Plain(status));
            }
            Question::Unpublish(keys) => {
                cx.out.answer(asker, Answer::Plain(self.names.unpublish(owner, &keys)))
            }
            Question::Lookup { keys, needed } => self.names.look_up(asker, keys, needed),
            Question::Abandoned => self.names.abandon(asker),
            Question::Spawn(spawn) => cx.out.tell_client(ClientAction::ReadHosts(asker, spawn)),
            Question::Query(queries) => match Inquiry::new(asker, queries) {
                inquiry if inquiry.needs_nodes() => {
                    let purpose = Purpose::Inquiry(inquiry);
                    self.inspections.start(purpose, false, cx.jobs.daemons(), cx.out, cx.now)
                }
                inquiry => self.continue_inquiry(inquiry, cx),
            },
            Question::Log(mut entries) => {
                entries.retain(|entry| cx.policy.log_channels.contains(&entry.channel));
                self.log.add(asker, entries, cx.out, cx.now);
            }
            Question::Signal(targets, number) => {
                let Some(signal) = Signal::numbered(number) else {
                    return cx.out.answer(asker, Answer::Plain(Status::BadParameter));
                };
                for (job, ranks) in targets {
                    cx.out.send_all(RunDown::SignalSome(job, ranks, signal));
                }
                cx.out.answer(asker, Answer::Plain(Status::Success));
            }
        }
        while let Some((asker, answer)) = self.names.poll_answer() {
            cx.out.answer(asker, answer);
        }
    }

    /// Goes on with an inquiry that needs nothing more from the nodes.
    pub fn continue_inquiry(&mut self, inquiry: Inquiry, cx: &mut Context<'_>) {
        if !inquiry.needs_scheduler() {
            return answer(&inquiry, cx);
        }
        if self.awaiting_scheduler.is_empty() {
            cx.out.tell_client(ClientAction::ReadTimeLeft);
        }
        self.awaiting_scheduler.push(inquiry);
    }

    pub fn handle_time_left(&mut self, time_left: Option<Duration>, cx: &mut Context<'_>) {
        for mut inquiry in std::mem::take(&mut self.awaiting_scheduler) {
            inquiry.time_left = time_left;
            answer(&inquiry, cx);
        }
    }
}

fn answer(inquiry: &Inquiry, cx: &mut Context<'_>) {
    let answer = inquiry.answer(cx.jobs, &cx.hosts.listed, cx.policy.allocation.as_ref());
    cx.out.answer(inquiry.asker, answer);
}
