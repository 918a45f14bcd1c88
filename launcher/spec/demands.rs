//! Which hosts each program may use.

use std::collections::HashMap;
use std::path::Path;

use prm::Allocation;
use prm::hosts::{self, HostSet, Slots};
use rmaps::Demand;

use super::{Error, ListedHost, Note};
use crate::cli::Options;

/// The hosts of all programs, and which of them each may use. One that names none shares the first's.
pub(super) fn demands(
    programs: &[Options],
    granted: Option<&Allocation>,
    notes: &mut Vec<Note>,
) -> Result<(Vec<ListedHost>, Vec<Demand>), Error> {
    let (mut set, mut origins) = (HostSet::default(), Vec::new());
    let mut whole_files = HashMap::<&Path, Vec<usize>>::new();
    let mut demands: Vec<Demand> = Vec::new();
    for program in programs {
        let whole_file = program.hostfile.as_deref().filter(|_| program.hosts.is_empty());
        let hosts = match (whole_file.and_then(|file| whole_files.get(file)), demands.first()) {
            // Naming a file again does not double its slots.
            (Some(known), _) => known.clone(),
            (None, Some(first)) if program.hostfile.is_none() && program.hosts.is_empty() => {
                first.hosts.clone()
            }
            _ => {
                let Allocation { hosts, origin } = allocation(program, granted, notes)?;
                let positions: Vec<usize> = hosts.into_iter().map(|host| set.add(host)).collect();
                origins.resize(set.hosts().len(), origin);
                whole_files.extend(whole_file.map(|file| (file, positions.clone())));
                positions
            }
        };
        // As with mpirun, a count of 0 is no count.
        let [ranks, ranks_per_node] =
            [program.ranks, program.ranks_per_node].map(|it| it.filter(|&count| count > 0));
        demands.push(Demand { ranks, ranks_per_node, hosts });
    }
    let hosts =
        set.hosts().iter().cloned().zip(origins).map(|(host, origin)| ListedHost { host, origin });
    Ok((hosts.collect(), demands))
}

/// Each of the scheduler, the hostfile and `-H` narrows those before it.
fn allocation(
    program: &Options,
    granted: Option<&Allocation>,
    notes: &mut Vec<Note>,
) -> Result<Allocation, Error> {
    // Within an allocation, a bare name keeps the slots that the scheduler gave it.
    let bare = if granted.is_some() { Slots::PerCore } else { Slots::Stated(1) };
    let listed = (!program.hosts.is_empty())
        .then(|| hosts::parse_list(&program.hosts.join(","), bare))
        .transpose()?;
    let filed = program.hostfile.as_deref().map(hosts::read_hostfile).transpose()?.map(|file| {
        notes.extend(
            file.ignored.iter().map(|name| Note::Ignored(name, file.allocation.origin.clone())),
        );
        file.allocation
    });
    let mut lists = granted.cloned().into_iter().chain(filed).chain(listed);
    let widest = lists.next().unwrap_or_else(Allocation::this_machine);
    Ok(lists.try_fold(widest, |wider, list| wider.narrow(list))?)
}
