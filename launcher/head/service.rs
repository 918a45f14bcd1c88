//! What the head does for the nodes' servers: fences, names, events and queries.

use std::collections::BTreeSet;
use std::time::Instant;

use pfexec::Signal;
use pmix::{Answer, Order, Published, Question, Report, RequestId, Status};
use protocol::{DaemonId, Down, Warning};
use rmaps::Proc;

use super::fences::Entered;
use super::names::Entry;
use super::{Action, Cause, Head, Milestone, Printout};

/// A rank or a tool that waits for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Asker {
    pub daemon: DaemonId,
    pub ticket: RequestId,
    pub proc: Proc,
}

impl Head {
    pub(super) fn serve(&mut self, daemon: DaemonId, report: Report, now: Instant) {
        self.account.wire_up_messages +=
            u64::from(matches!(report, Report::Enter(..) | Report::Tell(..)));
        match report {
            Report::Aborted { proc, code, message } => self.handle_abort(proc, code, message, now),
            Report::NeedsAll(id) => {
                self.jobs.entry(id).and_modify(|job| job.needs_all = true);
                self.find_deserter(id, now);
            }
            Report::Awaited(proc) => self.strand(proc, now),
            Report::Enter(fence, parcel) => {
                match self.fences.enter(daemon, &fence, parcel, &self.jobs) {
                    Entered::Last(release, daemons) => {
                        self.mark(Milestone::FirstFence, now);
                        self.order_among(daemons, Order::Release(fence, Ok(release)))
                    }
                    Entered::InVain(proc) => self.strand(proc, now),
                    Entered::Early => {}
                }
            }
            Report::Withdraw(fence) if self.fences.withdraw(daemon, &fence) => {
                self.order(daemon, Order::Release(fence, Err(Status::Timeout)))
            }
            Report::Withdraw(_) => {}
            Report::Tell(daemon, message) => self.order(daemon, Order::Peer(message)),
            Report::Ask(ticket, proc, question) => {
                self.handle_question(Asker { daemon, ticket, proc }, question, now)
            }
            Report::Notify(event) => self.order_all(Order::Event(event)),
            Report::WantsEndings => self.reports_endings = true,
            Report::Refused(what) if self.told.insert(what.clone()) => {
                let hosts = vec![self.roster.name(daemon).to_owned()];
                self.printer
                    .notify(Printout::Warning(Warning::Unserved(what), hosts), &mut self.actions);
            }
            Report::Refused(_) => {}
            Report::TurnedAway(proc, what) => self.fail(proc, Cause::TurnedAway(what), now),
        }
    }

    fn order(&mut self, daemon: DaemonId, order: Order) {
        self.actions.push_back(Action::Send(
            daemon,
            Down::Run(super::RUN, protocol::RunDown::Server(order)),
        ));
    }

    pub(super) fn order_all(&mut self, order: Order) {
        self.actions
            .push_back(Action::Broadcast(Down::Run(super::RUN, protocol::RunDown::Server(order))));
    }

    /// For an order that means nothing to the others. A broadcast crosses each link only once.
    fn order_among(&mut self, daemons: BTreeSet<DaemonId>, order: Order) {
        match daemons.len() * 2 > self.roster.hosts.len() {
            true => self.order_all(order),
            false => daemons.into_iter().for_each(|daemon| self.order(daemon, order.clone())),
        }
    }

    pub(super) fn answer(&mut self, asker: Asker, answer: Answer) {
        self.order(asker.daemon, Order::Answer(asker.ticket, answer));
    }

    fn handle_question(&mut self, asker: Asker, question: Question, now: Instant) {
        let (owner, rank) = (asker.proc, asker.proc.rank);
        let namespace =
            self.jobs.get(&owner.job).map(|job| job.plan.namespace.clone()).unwrap_or_default();
        match question {
            Question::Publish { pairs, lifetime, is_for_own_job } => {
                let entry = |(key, value)| Entry {
                    published: Published { namespace: namespace.clone(), rank, key, value },
                    owner,
                    lifetime,
                    is_for_own_job,
                };
                let status = self.names.publish(pairs.into_iter().map(entry).collect());
                self.answer(asker, Answer::Plain(status));
            }
            Question::Unpublish(keys) => {
                let status = self.names.unpublish(owner, &keys);
                self.answer(asker, Answer::Plain(status));
            }
            Question::Lookup { keys, needed } => self.names.look_up(asker, keys, needed),
            Question::Abandoned => self.names.abandon(asker),
            Question::Spawn(spawn) => self.actions.push_back(Action::ReadHosts(asker, spawn)),
            Question::Query(queries) => self.handle_queries(asker, queries, now),
            Question::Log(entries) => self.handle_log(asker, entries, now),
            Question::Signal(targets, number) => {
                let signal = Signal::numbered(number);
                let orders = targets.into_iter().filter_map(|(job, ranks)| {
                    Some(Down::Run(super::RUN, protocol::RunDown::SignalSome(job, ranks, signal?)))
                });
                self.actions.extend(orders.map(Action::Broadcast));
                self.answer(
                    asker,
                    Answer::Plain(if signal.is_some() {
                        Status::Success
                    } else {
                        Status::BadParameter
                    }),
                );
            }
        }
        while let Some((asker, answer)) = self.names.poll_answer() {
            self.answer(asker, answer);
        }
    }
}
