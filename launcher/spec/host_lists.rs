//! One program's hosts, from the scheduler, its hostfile and its `-H`. Each narrows those before it.

use std::collections::HashSet;
use std::path::PathBuf;

use prm::Allocation;
use prm::hosts::{self, HostSet, Slots};
use rmaps::Policy;

use super::{Error, Note};
use crate::cli::{Counts, Program};

/// Where hosts may come from, beside a program's own options.
pub(super) struct Sources<'a> {
    pub granted: Option<&'a Allocation>,
    pub default_hostfile: Option<PathBuf>,
    pub default_hosts: Option<&'a str>,
    pub policy: &'a Policy,
}

impl Sources<'_> {
    /// The job may have more slots than the scheduler or a hostfile gives.
    pub fn may_exceed(&self) -> bool {
        self.policy.oversubscribe == Some(true)
    }

    /// `None` if nobody names a host. `used` has the hosts of the earlier programs.
    pub fn hosts_of(
        &self,
        program: &Program,
        used: &HostSet,
        notes: &mut Vec<Note>,
    ) -> Result<Option<Allocation>, Error> {
        let names_none = self.granted.is_none() && program.hosts.is_empty();
        let path =
            program.hostfile.as_ref().or(self.default_hostfile.as_ref().filter(|_| names_none));
        let mut hosts = self.granted.cloned();
        if let Some(path) = path {
            let file = hosts::read_hostfile(path, bare_slots(program, false))?;
            let origin = &file.allocation.origin;
            notes.extend(file.ignored.iter().map(|name| Note::Ignored(name, origin.clone())));
            hosts = Some(self.narrow(hosts, file.allocation, program)?);
        }
        let list = match self.default_hosts {
            Some(list) if names_none && hosts.is_none() => list.to_owned(),
            _ if program.hosts.is_empty() => return Ok(hosts),
            _ => program.hosts.join(","),
        };
        if let Some(excluded) = list.strip_prefix('!') {
            let wider = hosts.ok_or_else(|| hosts::Error::Relative(list.clone()))?;
            let excluded = hosts::parse_list(excluded.trim_start_matches('^'), Slots::PerCore)?;
            let excluded = HashSet::<_>::from_iter(excluded.hosts.into_iter().map(|it| it.name));
            return Ok(Some(wider.filter(|host| !excluded.contains(&host.name))?));
        }
        let list = with_empty_hosts(&list, hosts.as_ref(), used)?;
        // Within an allocation, a bare name keeps the slots that the scheduler gave it. As under
        // mpirun, it has only one where that is enough for the job.
        let mut listed = hosts::parse_list(&list, bare_slots(program, true))?;
        let has_one_each = program.ranks.is_some_and(|ranks| ranks as usize <= listed.hosts.len());
        if self.granted.is_some() && !has_one_each {
            listed = hosts::parse_list(&list, bare_slots(program, false))?;
        }
        self.narrow(hosts, listed, program).map(Some)
    }

    fn narrow(
        &self,
        wider: Option<Allocation>,
        mut named: Allocation,
        program: &Program,
    ) -> Result<Allocation, Error> {
        if program.counts == Counts::Cores {
            named.hosts.iter_mut().for_each(|host| host.slots = Slots::PerCore);
            named.mentions.iter_mut().for_each(|mention| mention.slots = Slots::PerCore);
        }
        match (wider, named.hosts.iter().find(|host| host.name.starts_with('+'))) {
            (Some(wider), _) => Ok(wider.narrow(named, self.may_exceed())?),
            (None, Some(relative)) => Err(hosts::Error::Relative(relative.name.clone()).into()),
            (None, None) => Ok(named),
        }
    }
}

/// The slots of a name without a count.
fn bare_slots(program: &Program, is_one: bool) -> Slots {
    match (program.counts, is_one) {
        (Counts::Turns, _) | (Counts::Limits, true) => Slots::Stated(1),
        _ => Slots::PerCore,
    }
}

/// Replaces Open MPI's `+e:N` by N hosts that nobody has named yet, and `+e` by all of those.
fn with_empty_hosts(
    list: &str,
    wider: Option<&Allocation>,
    used: &HostSet,
) -> Result<String, Error> {
    let Some(wider) = wider.filter(|_| list.contains("+e")) else { return Ok(list.to_owned()) };
    let named = HashSet::<_>::from_iter(list.split([',', ':']));
    let names = wider.hosts.iter().map(|host| host.name.as_str());
    let mut empty = names.filter(|name| used.position(name).is_none() && !named.contains(name));
    let mut items = Vec::new();
    for item in list.split(',') {
        match (item, item.strip_prefix("+e:").and_then(|count| count.parse().ok())) {
            ("+e", _) => items.extend(&mut empty),
            (_, Some(count)) => {
                let found = Vec::from_iter(empty.by_ref().take(count));
                if found.len() < count {
                    return Err(Error::TooFewEmptyHosts(item.to_owned(), found.len()));
                }
                items.extend(found);
            }
            _ => items.push(item),
        }
    }
    Ok(items.join(","))
}
