//! Which hosts each program may use.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::iter::repeat_n;
use std::path::PathBuf;

use prm::hosts::{self, Host, HostSet, Mention, Slots};
use prm::{Allocation, Origin};
use rmaps::{Assignment, Claim, Demand, Mapping, Pinning, Policy};

use super::host_lists::Sources;
use super::{Error, Note};
use crate::cli::dialect::Dialect;
use crate::cli::{Counts, NodeCount, Options, Program};
use crate::request::{Demands, ListedHost};

/// The hosts of the programs that have been handled so far.
#[derive(Default)]
struct JobHosts {
    set: HostSet,
    /// For each host: where its slot count comes from, and whether it may get more ranks than slots.
    origins: Vec<(Origin, bool)>,
    /// One entry for each time that a host was named, in order.
    mentions: Vec<Mention>,
    /// How many programs have hosts of their own.
    lists: usize,
}

/// Returns the hosts of all programs, and which of them each program may use. A program that names no
/// hosts shares those of the first program.
pub(super) fn demands(
    options: &Options,
    sources: &Sources<'_>,
    notes: &mut Vec<Note>,
) -> Result<(Vec<ListedHost>, Demands), Error> {
    let file = read_list(sources.policy)?;
    let mut job_hosts = JobHosts::default();
    let mut first_app_by_hostfile = HashMap::new();
    let mut apps: Vec<Demand> = Vec::new();
    let mut spares = None;
    for program in &options.programs {
        let shared =
            (program.hosts.is_empty() || program.shares_hosts).then_some(&program.hostfile);
        let names_no_hosts = program.hostfile.is_none() && program.hosts.is_empty();
        // Naming a file again does not double its slots.
        let earlier_app = shared
            .and_then(|file| first_app_by_hostfile.get(file))
            .or(names_no_hosts.then_some(&0));
        let mut demand = Demand {
            ranks: program.ranks,
            ranks_per_node: program.ranks_per_node,
            uses_all_hosts: matches!(
                options.nodes,
                Some(NodeCount::Exactly(_) | NodeCount::Between { .. })
            ),
            ..Demand::default()
        };
        if let Some(earlier_app) = earlier_app.and_then(|&app| apps.get(app)) {
            demand.hosts =
                earlier_app.hosts.iter().map(|&claim| Claim { slots: None, ..claim }).collect();
            demand.wraps = earlier_app.wraps;
            demand.ranks_per_node =
                demand.ranks_per_node.or(earlier_app.ranks_per_node.filter(|_| earlier_app.wraps));
        } else {
            let mut allocation =
                match (sources.hosts_of(program, options, &job_hosts.set, notes)?, &file) {
                    (Some(allocation), _) => allocation,
                    (None, Some((path, list))) => {
                        let names = list.iter().map(|it| it.host.as_str());
                        hosts::of_names(names, Origin::File(path.clone()))?
                    }
                    (None, None) => this_machine(options),
                };
            if apps.is_empty() && options.spare_nodes > 0 {
                spares = Some(take_spares(&mut allocation, options.spare_nodes)?);
            }
            demand.hosts = job_hosts.add(first_hosts(allocation, options)?, program, sources);
            first_app_by_hostfile.extend(shared.map(|file| (file, apps.len())));
        }
        demand.wraps |= program.counts != Counts::Limits || program.repeats_count;
        // Hydra and Intel MPI give each program without a count all slots, even those that are taken.
        if options.dialect.rules() != Dialect::OpenMpi
            && sources.may_exceed()
            && options.programs.len() > 1
            && demand.ranks_per_node.is_none()
        {
            demand.ranks = demand.ranks.or_else(|| job_hosts.slots(&demand.hosts));
        }
        apps.push(demand);
    }

    let turns = job_hosts.turns(options, &apps, sources.policy)?;
    let list_wraps = options.rank_map.is_some() || turns.is_some();
    let list = match (file, &options.rank_map) {
        (Some((path, list)), _) => job_hosts.resolve(&list, &path.display().to_string())?,
        (None, Some(map)) => match map.iter().find(|&&host| host >= job_hosts.origins.len()) {
            Some(host) => return Err(Error::Unlisted(format!("host {host}"), "-rankmap".into())),
            None => map.iter().copied().map(Assignment::anywhere_on).collect(),
        },
        _ if sources.policy.mapping == Some(Mapping::Sequence) => {
            job_hosts.mentions.iter().map(|it| Assignment::anywhere_on(it.host)).collect()
        }
        _ => turns.unwrap_or_default(),
    };
    let used_hosts = job_hosts.origins.len();
    if let Some(spares) = spares {
        job_hosts.add(spares, &options.programs[0], sources);
    }
    let mut hosts = job_hosts.into_hosts(notes);
    let spare_hosts = hosts.len() - used_hosts;
    if let Some(granted) = sources.granted.filter(|_| !sources.may_exceed()) {
        limit_to_granted(&mut hosts, granted);
    }
    if options.launcher.forks() {
        hosts.iter_mut().for_each(|it| (it.host.name, it.host.port) = ("localhost".into(), None));
    }
    Ok((
        hosts,
        Demands {
            apps,
            list,
            list_wraps,
            spare_hosts,
            universe: options.universe,
            memory_per_rank: options.memory_per_rank.filter(|&it| it > 0),
        },
    ))
}

impl JobHosts {
    fn add(
        &mut self,
        allocation: Allocation,
        program: &Program,
        sources: &Sources<'_>,
    ) -> Vec<Claim> {
        let Allocation { hosts, origin, mentions } = allocation;
        let claim = |host: Host| Claim { slots: host.slots.stated(), host: self.set.add(host) };
        let claims = Vec::from_iter(hosts.into_iter().map(claim));
        self.mentions
            .extend(mentions.iter().map(|&it| Mention { host: claims[it.host].host, ..it }));
        let is_elastic = program.counts != Counts::Limits
            || (program.repeats_count && origin == Origin::HostOption && sources.granted.is_none())
            || (origin == Origin::ThisMachine && !sources.policy.limits_this_machine());
        self.origins.resize(self.set.hosts().len(), (origin, is_elastic));
        self.lists += 1;
        claims
    }

    /// The sum of these hosts' slots. A host without a count adds one slot.
    fn slots(&self, claims: &[Claim]) -> Option<u32> {
        let of = |claim: &Claim| claim.slots.or(self.set.hosts()[claim.host].slots.stated());
        claims
            .iter()
            .try_fold(0, |sum, claim| of(claim).unwrap_or(1).checked_add(sum))
            .filter(|&sum| sum > 0)
    }

    /// Hydra gives a host a turn each time that it is named: `a,b,a` puts ranks 0 and 2 on `a`. If that
    /// changes the placement, this returns the host of each rank in one pass over the list.
    fn turns(
        &self,
        options: &Options,
        apps: &[Demand],
        policy: &Policy,
    ) -> Result<Option<Vec<Assignment<usize>>>, Error> {
        let entries = Vec::from_iter(self.mentions.chunk_by(|a, b| a.host == b.host));
        let is_plain =
            policy.mapping.is_none() && !policy.excludes_this_machine() && self.lists == 1;
        let has_repeats = entries.len() > self.origins.len();
        if options.dialect.rules() == Dialect::OpenMpi || !is_plain || !has_repeats {
            return Ok(None);
        }
        let count = |entry: &&[Mention]| match apps[0].ranks_per_node {
            Some(count) => Some(u64::from(count)),
            None => entry.iter().map(|it| it.slots.stated().map(u64::from)).sum(),
        };
        let Some(counts) = Option::<Vec<u64>>::from_iter(entries.iter().map(count)) else {
            return Ok(None);
        };
        let stated: Option<u64> = apps.iter().map(|app| app.ranks.map(u64::from)).sum();
        let length = counts.iter().sum::<u64>().min(stated.unwrap_or(u64::MAX));
        if length > rmaps::MAX_RANKS.into() {
            return Err(rmaps::Error::PastJobCap(length).into());
        }
        let hosts =
            entries.iter().zip(counts).flat_map(|(it, count)| repeat_n(it[0].host, count as usize));
        Ok(Some(hosts.take(length as usize).map(Assignment::anywhere_on).collect()))
    }

    /// Replaces each host name in a rankfile or a sequence with the index of that host.
    fn resolve(
        &self,
        list: &[Assignment<String>],
        file: &str,
    ) -> Result<Vec<Assignment<usize>>, Error> {
        let position = |name: &str| match name.strip_prefix("+n") {
            Some(number) => number.parse().ok().filter(|&number| number < self.origins.len()),
            None => self.set.position(name),
        };
        let outside = |name: &str| Error::Unlisted(name.to_owned(), file.to_owned());
        list.iter()
            .map(|it| Ok(it.with_host(position(&it.host).ok_or_else(|| outside(&it.host))?)))
            .collect()
    }

    fn into_hosts(self, notes: &mut Vec<Note>) -> Vec<ListedHost> {
        let listed = |(host, (origin, is_elastic)): (&Host, _)| {
            let pinning = host.binding.as_deref().and_then(|text| Pinning::hydra(text, None));
            ListedHost { host: host.clone(), origin, is_elastic, pinning }
        };
        let hosts = Vec::from_iter(self.set.hosts().iter().zip(self.origins).map(listed));
        let invalid = hosts.iter().find(|it| it.host.binding.is_some() && it.pinning.is_none());
        notes.extend(invalid.map(|it| Note::Binding(it.host.name.clone(), it.origin.clone())));
        hosts
    }
}

/// The allocation of a job that names no hosts. Without `-n`, Hydra starts one rank on this machine,
/// and the other launchers start one for each core.
fn this_machine(options: &Options) -> Allocation {
    let mut allocation = Allocation::this_machine();
    if options.dialect.rules() == Dialect::Hydra {
        allocation.hosts[0].slots = Slots::Stated(1);
    }
    allocation
}

/// Takes the last hosts out of `allocation`, and returns them.
fn take_spares(allocation: &mut Allocation, spares: u32) -> Result<Allocation, Error> {
    let (found, origin) = (allocation.hosts.len(), allocation.origin.clone());
    let Some(kept @ 1..) = found.checked_sub(spares as usize) else {
        return Err(Error::OnlySpares { spares, found, origin });
    };
    let last = Allocation::of(allocation.hosts[kept..].to_vec(), origin);
    let mut positions = 0..kept;
    *allocation = allocation.clone().filter(|_| positions.next().is_some())?;
    Ok(last)
}

/// Applies `-order-nodes` and `--nnodes`.
fn first_hosts(mut allocation: Allocation, options: &Options) -> Result<Allocation, Error> {
    if let Some(order) = options.host_order {
        let ascending = |a: &Host, b: &Host| a.slots.stated().cmp(&b.slots.stated());
        allocation.hosts.sort_by(|a, b| match order {
            Ordering::Greater => ascending(b, a),
            _ => ascending(a, b),
        });
        allocation = Allocation::of(allocation.hosts, allocation.origin);
    }
    let wanted = match options.nodes {
        None => return Ok(allocation),
        Some(NodeCount::Exactly(wanted) | NodeCount::Between { min: wanted, .. })
            if wanted as usize > allocation.hosts.len() =>
        {
            let (found, origin) = (allocation.hosts.len(), allocation.origin);
            return Err(Error::TooFewHosts {
                wanted,
                found,
                origin,
                has_spares: options.spare_nodes > 0,
            });
        }
        Some(
            NodeCount::Exactly(wanted)
            | NodeCount::AtMost(wanted)
            | NodeCount::Between { max: wanted, .. },
        ) => wanted,
    };
    let mut positions = 0..wanted;
    Ok(allocation.filter(|_| positions.next().is_some())?)
}

type List = (PathBuf, Vec<Assignment<String>>);

/// Reads the rankfile, or the file of `--map-by seq`.
fn read_list(policy: &Policy) -> Result<Option<List>, Error> {
    let list = match (&policy.mapping, &policy.file) {
        (Some(Mapping::Rankfile), Some(path)) => rmaps::read_rankfile(path)?,
        (Some(Mapping::Rankfile), None) => return Err(Error::NoRankfile),
        (Some(Mapping::Sequence), Some(path)) => {
            let Allocation { hosts, mentions, .. } =
                hosts::read_hostfile(path, Slots::PerCore)?.allocation;
            mentions.iter().map(|it| Assignment::anywhere_on(hosts[it.host].name.clone())).collect()
        }
        _ => return Ok(None),
    };
    Ok(policy.file.clone().map(|path| (path, list)))
}

/// Limits each host to the slots that the scheduler granted, even if the counts of several programs add
/// up to more.
fn limit_to_granted(hosts: &mut [ListedHost], granted: &Allocation) {
    let limits = granted.hosts.iter().filter_map(|host| Some((&host.name, host.slots.stated()?)));
    let limits = HashMap::<_, _>::from_iter(limits);
    for ListedHost { host, origin, is_elastic, .. } in hosts {
        let Some(&limit) = limits.get(&host.name) else { continue };
        if host.slots.stated() > Some(limit) {
            (host.slots, *origin) = (Slots::Stated(limit), granted.origin.clone());
        }
        if *is_elastic {
            host.max_slots = Some(limit);
        }
    }
}
