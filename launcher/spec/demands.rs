//! Which hosts each program may use.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::PathBuf;

use mca::Environment;
use prm::hosts::{self, HostSet, Slots};
use prm::{Allocation, Origin};
use rmaps::{Assignment, Claim, Demand, Mapping, Policy};

use super::{Error, ListedHost, Note};
use crate::cli::{Options, Program};

/// The programs' wishes. They index the run's hosts.
#[derive(Clone, Debug, Default)]
pub struct Demands {
    pub apps: Vec<Demand>,
    /// The place of each rank, where those are spelled out.
    pub list: Vec<Assignment<usize>>,
    pub list_wraps: bool,
}

/// Where hosts may come from, beside a program's own options.
pub(super) struct Sources<'a> {
    pub granted: Option<&'a Allocation>,
    pub default_hostfile: Option<PathBuf>,
    pub policy: &'a Policy,
}

impl Sources<'_> {
    /// The job may have more slots than the scheduler or a hostfile gives.
    fn may_exceed(&self) -> bool {
        self.policy.oversubscribe == Some(true)
    }
}

/// The hosts of all programs, and which of them each may use. One that names none shares the first's.
pub(super) fn demands(
    options: &Options,
    sources: &Sources<'_>,
    notes: &mut Vec<Note>,
) -> Result<(Vec<ListedHost>, Demands), Error> {
    let list = read_list(sources.policy)?;
    let (mut set, mut origins, mut sequence) = (HostSet::default(), Vec::new(), Vec::new());
    let mut first_users = HashMap::new();
    let mut apps: Vec<Demand> = Vec::new();
    for program in &options.programs {
        let shared =
            (program.hosts.is_empty() || program.shares_hosts).then_some(&program.hostfile);
        let names_none = program.hostfile.is_none() && program.hosts.is_empty();
        // Naming a file again does not double its slots.
        let twin = shared.and_then(|file| first_users.get(file)).or(names_none.then_some(&0));
        let mut demand = Demand {
            ranks: program.ranks,
            ranks_per_node: program.ranks_per_node,
            ..Demand::default()
        };
        if let Some(twin) = twin.and_then(|&app| apps.get(app)) {
            demand.hosts = twin.hosts.iter().map(|&claim| Claim { slots: None, ..claim }).collect();
            demand.wraps = twin.wraps;
            demand.ranks_per_node =
                demand.ranks_per_node.or(twin.ranks_per_node.filter(|_| twin.wraps));
        } else {
            let Allocation { hosts, origin, mentions } =
                match (allocation(program, sources, notes)?, &list) {
                    (Some(allocation), _) => allocation,
                    (None, Some((path, list))) => hosts::of_names(
                        list.iter().map(|it| it.host.as_str()),
                        Origin::File(path.clone()),
                    )?,
                    (None, None) => Allocation::this_machine(),
                };
            let claim =
                |host: hosts::Host| Claim { slots: host.slots.stated(), host: set.add(host) };
            demand.hosts = hosts.into_iter().map(claim).collect();
            sequence.extend(mentions.iter().map(|&host| demand.hosts[host].host));
            let is_elastic = program.hydra_hosts
                || (program.hydra_count
                    && origin == Origin::HostOption
                    && sources.granted.is_none())
                || (origin == Origin::ThisMachine && !sources.policy.limits_this_machine());
            origins.resize(set.hosts().len(), (origin, is_elastic));
            first_users.extend(shared.map(|file| (file, apps.len())));
        }
        demand.wraps |= program.hydra_hosts || program.hydra_count;
        apps.push(demand);
    }

    let list = match (list, &options.rank_map) {
        (Some((path, list)), _) => {
            let position = |name: &str| match name.strip_prefix("+n") {
                Some(number) => number.parse().ok().filter(|&number| number < set.hosts().len()),
                None => set.position(name),
            };
            let outside = |name: &str| Error::Unlisted(name.to_owned(), path.display().to_string());
            list.iter()
                .map(|it| Ok(it.with_host(position(&it.host).ok_or_else(|| outside(&it.host))?)))
                .collect::<Result<_, Error>>()?
        }
        (None, Some(map)) => match map.iter().find(|&&host| host >= set.hosts().len()) {
            Some(host) => return Err(Error::Unlisted(format!("host {host}"), "-rankmap".into())),
            None => map.iter().copied().map(Assignment::anywhere_on).collect(),
        },
        _ if sources.policy.mapping == Some(Mapping::Sequence) => {
            sequence.into_iter().map(Assignment::anywhere_on).collect()
        }
        _ => Vec::new(),
    };
    let listed = |(host, (origin, is_elastic))| ListedHost { host, origin, is_elastic };
    let mut hosts = Vec::from_iter(set.hosts().iter().cloned().zip(origins).map(listed));
    if let Some(granted) = sources.granted.filter(|_| !sources.may_exceed()) {
        confine(&mut hosts, granted);
    }
    Ok((hosts, Demands { apps, list, list_wraps: options.rank_map.is_some() }))
}

/// Hydra reads these variables in place of `-f`.
pub(super) fn take_hydras_hostfile(program: &mut Program, environment: &Environment) {
    if program.hosts.is_empty() && program.hostfile.is_none() {
        let files = ["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"]
            .map(|name| environment.get(OsStr::new(name)));
        program.hostfile = files.into_iter().flatten().find(|it| !it.is_empty()).map(PathBuf::from);
        program.hydra_hosts = program.hostfile.is_some();
    }
}

type List = (PathBuf, Vec<Assignment<String>>);

/// The rankfile, or the file of a sequence.
fn read_list(policy: &Policy) -> Result<Option<List>, Error> {
    let list = match (&policy.mapping, &policy.file) {
        (Some(Mapping::Rankfile), Some(path)) => rmaps::read_rankfile(path)?,
        (Some(Mapping::Rankfile), None) => return Err(Error::NoRankfile),
        (Some(Mapping::Sequence), Some(path)) => {
            let Allocation { hosts, mentions, .. } =
                hosts::read_hostfile(path, Slots::PerCore)?.allocation;
            mentions.iter().map(|&host| Assignment::anywhere_on(hosts[host].name.clone())).collect()
        }
        _ => return Ok(None),
    };
    Ok(policy.file.clone().map(|path| (path, list)))
}

/// Each of the scheduler, the hostfile and `-H` narrows those before it.
fn allocation(
    program: &Program,
    sources: &Sources<'_>,
    notes: &mut Vec<Note>,
) -> Result<Option<Allocation>, Error> {
    // Within an allocation, a bare name keeps the slots that the scheduler gave it. Not so for Hydra,
    // nor where one each will do, as under mpirun.
    let bare = |is_one: bool| {
        if is_one || program.hydra_hosts { Slots::Stated(1) } else { Slots::PerCore }
    };
    let parse = |is_one| hosts::parse_list(&program.hosts.join(","), bare(is_one));
    let mut listed = (!program.hosts.is_empty()).then(|| parse(true)).transpose()?;
    let has_one_each =
        |list: &Allocation| program.ranks.is_some_and(|ranks| ranks as usize <= list.hosts.len());
    if sources.granted.is_some() && listed.as_ref().is_some_and(|list| !has_one_each(list)) {
        listed = Some(parse(false)?);
    }
    let default = sources
        .default_hostfile
        .as_ref()
        .filter(|_| sources.granted.is_none() && program.hosts.is_empty());
    let filed = program
        .hostfile
        .as_ref()
        .or(default)
        .map(|path| hosts::read_hostfile(path, bare(false)))
        .transpose()?
        .map(|file| {
            notes.extend(
                file.ignored.iter().map(|name| Note::Ignored(name, file.allocation.origin.clone())),
            );
            file.allocation
        });
    let mut lists = sources.granted.cloned().into_iter().chain(filed).chain(listed);
    let Some(widest) = lists.next() else { return Ok(None) };
    if let Some(relative) = widest.hosts.iter().find(|host| host.name.starts_with('+')) {
        return Err(hosts::Error::Relative(relative.name.clone()).into());
    }
    Ok(Some(lists.try_fold(widest, |wider, list| wider.narrow(list, sources.may_exceed()))?))
}

/// The scheduler's counts are a limit, even where those of several programs add up, or are Hydra's.
fn confine(hosts: &mut [ListedHost], granted: &Allocation) {
    let limits = granted.hosts.iter().filter_map(|host| Some((&host.name, host.slots.stated()?)));
    let limits = HashMap::<_, _>::from_iter(limits);
    for ListedHost { host, origin, is_elastic } in hosts {
        let Some(&limit) = limits.get(&host.name) else { continue };
        if host.slots.stated() > Some(limit) {
            (host.slots, *origin) = (Slots::Stated(limit), granted.origin.clone());
        }
        if *is_elastic {
            host.max_slots = Some(limit);
        }
    }
}
