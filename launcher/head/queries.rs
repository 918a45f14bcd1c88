//! Answering queries. Some need the nodes' word first, and some the scheduler's.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use pmix::{Answer, Fact, Process, Query};
use rmaps::RangeSet;

use super::inspection::Purpose;
use super::service::Asker;
use super::{Action, Head};
use crate::control::HostState;

#[derive(Debug)]
pub(super) struct Inquiry {
    asker: Asker,
    queries: Vec<Query>,
    pub hosts: Vec<HostState>,
}

impl Head {
    pub(super) fn handle_queries(&mut self, asker: Asker, queries: Vec<Query>, now: Instant) {
        let needs_nodes = queries.iter().any(|it| matches!(it, Query::Processes(_)));
        let inquiry = Inquiry { asker, queries, hosts: Vec::new() };
        if needs_nodes {
            self.inspect(Purpose::Inquiry(inquiry), false, now)
        } else {
            self.pursue(inquiry)
        }
    }

    pub(super) fn pursue(&mut self, inquiry: Inquiry) {
        if !inquiry.queries.contains(&Query::TimeRemaining) {
            return self.conclude(inquiry, None);
        }
        self.actions.extend(self.clock_readers.is_empty().then_some(Action::ReadClock));
        self.clock_readers.push(inquiry);
    }

    pub(super) fn handle_clock(&mut self, remaining: Option<Duration>) {
        std::mem::take(&mut self.clock_readers)
            .into_iter()
            .for_each(|inquiry| self.conclude(inquiry, remaining));
    }

    fn conclude(
        &mut self,
        Inquiry { asker, queries, hosts }: Inquiry,
        remaining: Option<Duration>,
    ) {
        let facts = queries
            .into_iter()
            .filter_map(|query| self.fact(&query, remaining, &hosts).map(|fact| (query, fact)));
        self.answer(asker, Answer::Facts(facts.collect()));
    }

    fn processes(&self, hosts: &[HostState], namespace: Option<&str>) -> Vec<Process> {
        let rows = hosts.iter().flat_map(HostState::ranks).filter_map(|(host, it)| {
            let plan = &self
                .jobs
                .get(&it.proc.job)
                .filter(|job| namespace.is_none_or(|it| it == job.plan.namespace))?
                .plan;
            let program = plan.apps[plan.layout.seat(it.proc.rank)?.app.index()].command[0]
                .display()
                .to_string();
            Some(Process {
                namespace: plan.namespace.clone(),
                rank: it.proc.rank,
                host: host.into(),
                program,
                pid: it.pid,
            })
        });
        let mut rows = Vec::from_iter(rows);
        rows.sort_by(|a, b| (&a.namespace, a.rank).cmp(&(&b.namespace, b.rank)));
        rows
    }

    fn fact(
        &self,
        query: &Query,
        remaining: Option<Duration>,
        hosts: &[HostState],
    ) -> Option<Fact> {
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
            (Query::Processes(namespace), _) => Fact::Processes(
                Some(self.processes(hosts, namespace.as_deref())).filter(|it| !it.is_empty())?,
            ),
            (Query::TimeRemaining, _) => {
                Fact::Seconds(remaining?.as_secs().try_into().unwrap_or(u32::MAX))
            }
        })
    }
}
