//! One program's hosts. They come from the scheduler, the hostfile and `-H`, in that order. Each source
//! selects among the hosts of the sources before it.

use std::collections::HashSet;
use std::path::PathBuf;

use prm::Allocation;
use prm::hosts::{self, HostSet, Slots};
use rmaps::Policy;

use super::{Error, Note};
use crate::cli::dialect::Dialect;
use crate::cli::{Counts, Options, Program};

/// The sources of hosts, other than a program's own options.
pub(super) struct Sources<'a> {
    pub granted: Option<&'a Allocation>,
    pub default_hostfile: Option<PathBuf>,
    pub default_hosts: Option<&'a str>,
    pub policy: &'a Policy,
}

impl Sources<'_> {
    /// Whether the job may use more slots than the scheduler or a hostfile gives.
    pub fn may_exceed(&self) -> bool {
        self.policy.oversubscribe == Some(true)
    }

    /// The program's hosts, or `None` if no source names any. `used` has the hosts of the earlier
    /// programs.
    pub fn hosts_of(
        &self,
        program: &Program,
        options: &Options,
        used: &HostSet,
        notes: &mut Vec<Note>,
    ) -> Result<Option<Allocation>, Error> {
        let names_no_hosts = self.granted.is_none() && program.hosts.is_empty();
        let path =
            program.hostfile.as_ref().or(self.default_hostfile.as_ref().filter(|_| names_no_hosts));
        let mut hosts = self.granted.cloned();
        if let Some(path) = path {
            let file = hosts::read_hostfile(path, default_slots(program, false))?;
            let origin = &file.allocation.origin;
            notes.extend(file.ignored.iter().map(|name| Note::Ignored(name, origin.clone())));
            hosts = Some(self.narrow(hosts, file.allocation, program, options)?);
        }
        let list = match self.default_hosts {
            Some(list) if names_no_hosts && hosts.is_none() => list.to_owned(),
            _ if program.hosts.is_empty() => return Ok(hosts),
            _ => program.hosts.join(","),
        };
        if let Some(excluded) = list.strip_prefix('!') {
            let available = hosts.ok_or_else(|| hosts::Error::Relative(list.clone()))?;
            let excluded = hosts::parse_list(excluded.trim_start_matches('^'), Slots::PerCore)?;
            let excluded = HashSet::<_>::from_iter(excluded.hosts.into_iter().map(|it| it.name));
            return Ok(Some(available.filter(|host| !excluded.contains(&host.name))?));
        }
        let list = with_empty_hosts(&list, hosts.as_ref(), used)?;
        // Under mpirun, a name without a count has one slot, even within an allocation. Within an
        // allocation, prun lets such a host keep the scheduler's slots in two cases: the job needs
        // them, or the command is called `prun` and no number of ranks is given.
        let mut listed = hosts::parse_list(&list, default_slots(program, true))?;
        let has_one_each = match (program.ranks, program.ranks_per_node, &self.policy.mapping) {
            (Some(ranks), ..) => ranks as usize <= listed.hosts.len(),
            (None, None, None) => !options.dialect.is_called_prun,
            _ => false,
        };
        if self.granted.is_some() && !has_one_each {
            listed = hosts::parse_list(&list, default_slots(program, false))?;
        }
        self.narrow(hosts, listed, program, options).map(Some)
    }

    fn narrow(
        &self,
        available: Option<Allocation>,
        mut named: Allocation,
        program: &Program,
        options: &Options,
    ) -> Result<Allocation, Error> {
        let counts_cores = program.counts == Counts::Cores;
        if counts_cores {
            clear_counts(&mut named);
        }
        let Some(mut available) = available else {
            return match named.hosts.iter().find(|host| host.name.starts_with('+')) {
                Some(relative) => Err(hosts::Error::Relative(relative.name.clone()).into()),
                None => Ok(named),
            };
        };
        // Once the user names hosts, Intel MPI does not use Slurm's counts either.
        if counts_cores && options.launcher.is_in_slurm && self.may_exceed() {
            clear_counts(&mut available);
        }
        // Over ssh, Hydra and Intel MPI do not check the names against the allocation. Scripts rely
        // on that to call its nodes by other names, such as those of a faster network.
        let takes_any_name = options.dialect.rules() != Dialect::OpenMpi
            && options.launcher.is_remote_shell()
            && self.may_exceed();
        match available.narrow(named.clone(), self.may_exceed()) {
            Err(hosts::Error::Outside { .. }) if takes_any_name => Ok(named),
            narrowed => Ok(narrowed?),
        }
    }
}

fn clear_counts(allocation: &mut Allocation) {
    allocation.hosts.iter_mut().for_each(|host| host.slots = Slots::PerCore);
    allocation.mentions.iter_mut().for_each(|mention| mention.slots = Slots::PerCore);
}

/// The slots of a name without a count.
fn default_slots(program: &Program, is_one: bool) -> Slots {
    match (program.counts, is_one) {
        (Counts::Turns, _) | (Counts::Limits, true) => Slots::Stated(1),
        _ => Slots::PerCore,
    }
}

/// Replaces Open MPI's `+e:N` with N hosts that have not been named yet, and `+e` with all such hosts.
fn with_empty_hosts(
    list: &str,
    available: Option<&Allocation>,
    used: &HostSet,
) -> Result<String, Error> {
    let Some(available) = available.filter(|_| list.contains("+e")) else {
        return Ok(list.to_owned());
    };
    let named = HashSet::<_>::from_iter(list.split([',', ':']));
    let names = available.hosts.iter().map(|host| host.name.as_str());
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
