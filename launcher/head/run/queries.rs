//! Answering `PMIx_Query`.

use std::collections::BTreeSet;
use std::time::Duration;

use pmix::{Activity, Answer, Fact, Process, Query};
use protocol::{Plan, RankState};
use rmaps::RangeSet;

use super::job::Phase;
use super::jobs::Jobs;
use crate::head::control::HostState;
use crate::request::{Allocation, Asker, ListedHost};

/// The queries of one call, and the information that has been gathered for them.
#[derive(Debug)]
pub struct Inquiry {
    pub asker: Asker,
    queries: Vec<Query>,
    /// From the nodes, if [`Self::needs_nodes`].
    pub states: Vec<HostState>,
    /// From the scheduler, if [`Self::needs_scheduler`].
    pub time_left: Option<Duration>,
}

impl Inquiry {
    pub fn new(asker: Asker, queries: Vec<Query>) -> Self {
        Self { asker, queries, states: Vec::new(), time_left: None }
    }

    pub fn needs_nodes(&self) -> bool {
        self.queries
            .iter()
            .any(|query| matches!(query, Query::Processes(_) | Query::LocalProcesses { .. }))
    }

    pub fn needs_scheduler(&self) -> bool {
        self.queries.contains(&Query::TimeRemaining)
    }

    /// Queries that have no answer are left out.
    pub fn answer(
        &self,
        jobs: &Jobs,
        hosts: &[ListedHost],
        allocation: Option<&Allocation>,
    ) -> Answer {
        let living = jobs.all.values().filter(|job| job.phase() != Phase::Draining);
        let plans = Vec::from_iter(living.map(|job| &*job.plan));
        let sets = || plans.iter().flat_map(|plan| process_sets(plan));
        let set_names = || BTreeSet::from_iter(sets().map(|(name, _)| name.clone()));
        let fact = |query: &Query| {
            Some(match query {
                Query::Namespaces => {
                    Fact::Names(plans.iter().map(|it| it.namespace.clone()).collect())
                }
                Query::SetCount => Fact::Count(set_names().len()),
                Query::SetNames => Fact::Names(set_names().into_iter().collect()),
                Query::SetMembers(wanted) => {
                    let members =
                        sets().filter(|(name, _)| *name == wanted).map(|(_, ranks)| ranks);
                    Fact::Ranks(non_empty(members.collect())?)
                }
                Query::AllocationId => Fact::Names(vec![allocation?.id.clone()?]),
                Query::AllocatedNodes => Fact::Names(match allocation {
                    Some(allocation) => allocation.hosts.clone(),
                    None => hosts.iter().map(|listed| listed.host.name.clone()).collect(),
                }),
                Query::Processes(namespace) => {
                    Fact::Processes(non_empty(self.processes(jobs, namespace.as_deref(), None))?)
                }
                Query::LocalProcesses { namespace, host } => {
                    let own = || jobs.all.values().find_map(|job| job.host_of(self.asker.daemon));
                    let host = Some(host.as_deref().or_else(own)?);
                    Fact::Processes(non_empty(self.processes(jobs, namespace.as_deref(), host))?)
                }
                Query::TimeRemaining => {
                    Fact::Seconds(self.time_left?.as_secs().try_into().unwrap_or(u32::MAX))
                }
            })
        };
        Answer::Facts(self.queries.iter().filter_map(|it| Some((it.clone(), fact(it)?))).collect())
    }

    fn processes(
        &self,
        jobs: &Jobs,
        namespace: Option<&str>,
        only_host: Option<&str>,
    ) -> Vec<Process> {
        let process = |(host, &RankState { proc, pid, activity, .. }): (&str, &RankState)| {
            let plan = &jobs.all.get(&proc.job)?.plan;
            let app = &plan.apps[plan.layout.location(proc.rank)?.app.index()];
            let is_here =
                only_host.is_none_or(|it| it == host || Some(it) == plan.host_with(proc.rank));
            (is_here && namespace.is_none_or(|it| it == plan.namespace)).then(|| Process {
                namespace: plan.namespace.clone(),
                rank: proc.rank,
                host: host.into(),
                program: app.command[0].display().to_string(),
                pid,
                is_connected: !matches!(activity, Activity::Unconnected | Activity::Finalized),
            })
        };
        let mut rows =
            Vec::from_iter(self.states.iter().flat_map(HostState::ranks).filter_map(process));
        rows.sort_by(|a, b| (&a.namespace, a.rank).cmp(&(&b.namespace, b.rank)));
        rows
    }
}

/// The name of each of the job's process sets, with its namespace and ranks.
fn process_sets(plan: &Plan) -> impl Iterator<Item = (&String, (String, RangeSet))> {
    plan.apps.iter().zip(plan.layout.apps()).filter_map(|(app, ranks)| {
        Some((app.process_set.as_ref()?, (plan.namespace.clone(), ranks.into())))
    })
}

fn non_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}
