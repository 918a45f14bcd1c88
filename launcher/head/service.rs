//! What the head does for the nodes' servers: fences, names, events and queries.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use daemon::protocol::{DaemonId, Down, Warning};
use pmix::{Answer, Fact, Order, Published, Query, Question, Report, Status, Ticket};
use rmaps::{Proc, RangeSet};

use super::fences::Entered;
use super::names::Entry;
use super::{Action, Cause, Head, Printout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Asker {
    pub daemon: DaemonId,
    pub ticket: Ticket,
    pub proc: Proc,
}

impl Head {
    pub(super) fn serve(&mut self, daemon: DaemonId, report: Report, now: Instant) {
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
            Report::Refused(what) if self.refusals.insert(what.clone()) => {
                let hosts = vec![self.roster.name(daemon).to_owned()];
                self.printer
                    .notify(Printout::Warning(Warning::Unserved(what), hosts), &mut self.actions);
            }
            Report::Refused(_) => {}
            Report::TurnedAway(proc, what) => self.fail(proc, Cause::TurnedAway(what), now),
        }
    }

    fn order(&mut self, daemon: DaemonId, order: Order) {
        self.actions.push_back(Action::Send(daemon, Down::Server(order)));
    }

    pub(super) fn order_all(&mut self, order: Order) {
        self.actions.push_back(Action::Broadcast(Down::Server(order)));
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
        let Some(namespace) = self.jobs.get(&owner.job).map(|job| &job.plan.namespace) else {
            return;
        };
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
            Question::Spawn(spawn) => self.request_spawn(asker, spawn, now),
            Question::Query(queries) if queries.contains(&Query::TimeRemaining) => {
                self.actions.extend(self.clock_readers.is_empty().then_some(Action::ReadClock));
                self.clock_readers.push((asker, queries));
            }
            Question::Query(queries) => self.answer_queries(asker, queries, None),
        }
        while let Some((asker, answer)) = self.names.poll_answer() {
            self.answer(asker, answer);
        }
    }

    pub(super) fn handle_clock(&mut self, remaining: Option<Duration>) {
        for (asker, queries) in std::mem::take(&mut self.clock_readers) {
            self.answer_queries(asker, queries, remaining);
        }
    }

    fn answer_queries(&mut self, asker: Asker, queries: Vec<Query>, remaining: Option<Duration>) {
        let facts = queries
            .into_iter()
            .filter_map(|query| self.fact(&query, remaining).map(|fact| (query, fact)));
        self.answer(asker, Answer::Facts(facts.collect()));
    }

    fn fact(&self, query: &Query, remaining: Option<Duration>) -> Option<Fact> {
        let plans = self.jobs.values().filter(|job| !job.has_ended()).map(|job| &job.plan);
        let sets = plans.clone().flat_map(|plan| {
            let programs = plan.apps.iter().zip(plan.layout.apps());
            programs.filter_map(|(app, ranks)| {
                Some((app.process_set.clone()?, (plan.namespace.clone(), RangeSet::from(ranks))))
            })
        });
        let set_names = |sets: &mut dyn Iterator<Item = (String, _)>| {
            BTreeSet::from_iter(sets.map(|(name, _)| name))
        };
        Some(match (query, &self.policy.allocation) {
            (Query::Namespaces, _) => {
                Fact::Names(plans.map(|plan| plan.namespace.clone()).collect())
            }
            (Query::SetCount, _) => Fact::Count(set_names(&mut { sets }).len()),
            (Query::SetNames, _) => Fact::Names(set_names(&mut { sets }).into_iter().collect()),
            (Query::SetMembers(wanted), _) => {
                let members =
                    Vec::from_iter(sets.filter(|(name, _)| name == wanted).map(|(_, ranks)| ranks));
                Fact::Ranks(Some(members).filter(|it| !it.is_empty())?)
            }
            (Query::AllocationId, allocation) => Fact::Names(vec![allocation.as_ref()?.0.clone()?]),
            (Query::AllocatedNodes, Some((_, hosts))) => Fact::Names(hosts.clone()),
            (Query::AllocatedNodes, None) => {
                Fact::Names(self.roster.hosts.iter().map(|it| it.host.name.clone()).collect())
            }
            (Query::TimeRemaining, _) => {
                Fact::Seconds(remaining?.as_secs().try_into().unwrap_or(u32::MAX))
            }
        })
    }
}
