//! A prun inside a task of a farm. It asks the farm for slots, and then runs its job on the farm's
//! daemons, as a `prun --dvm` does on those of a DVM.

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::UnixStream;

use prm::{Allocation, Origin};
use protocol::link;
use rmaps::JobId;

use super::mistakes::{Error, Note};
use crate::BUILD;
use crate::cli::{Counts, NodeCount, Options};
use crate::head::{Cause, SlotGrant};
use crate::request::Need;
use crate::socket::Address;

/// Whether a command inside a task is an inner launch. If not, it runs within the task's own share.
pub(super) fn is_possible(options: &Options) -> bool {
    options.dvm.is_none() && options.farm.source.is_none() && !options.views.dry_run
}

/// Waits for the slots. `address` is the value of [`protocol::FARM_VARIABLE`].
pub(super) fn get_slots(
    address: &OsStr,
    options: &mut Options,
    placement: &mut rmaps::Policy,
    notes: &mut Vec<Note>,
) -> Result<(Allocation, UnixStream), Error> {
    let need = need(options, placement);
    let (stream, answer) = ask(address, need).map_err(Error::NoFarm)?;
    let SlotGrant { hosts, is_oversubscribed } =
        answer.map_err(|cause| Error::Refused(cause.into()))?;
    let names_hosts =
        options.programs.iter().any(|it| !it.hosts.is_empty() || it.hostfile.is_some());
    notes.extend(names_hosts.then_some(Note::FarmChoosesHosts));
    for program in &mut options.programs {
        (program.hosts, program.hostfile, program.counts) = (Vec::new(), None, Counts::Limits);
        program.ranks_per_node.take_if(|_| is_oversubscribed && program.ranks.is_some());
    }
    (options.nodes, options.spare_nodes) = (None, 0);
    if is_oversubscribed {
        placement.oversubscribe = Some(true);
    }
    Ok((Allocation::of(hosts, Origin::Scheduler("the farm".into())), stream))
}

/// A need of no ranks asks for the task's own slots.
fn need(options: &mut Options, placement: &rmaps::Policy) -> Need {
    if options.programs.len() > 1 {
        options.programs.iter_mut().for_each(|program| _ = program.ranks.get_or_insert(1));
    }
    let stated = options.programs.iter().filter_map(|it| it.ranks).fold(0, u32::saturating_add);
    let (ranks, ranks_per_node) = match (stated, options.programs[0].ranks_per_node, options.nodes)
    {
        (0, Some(each), Some(NodeCount::Exactly(nodes))) => {
            (each.saturating_mul(nodes), Some(each))
        }
        (0, None, Some(NodeCount::Exactly(nodes))) => (nodes, Some(1)),
        (ranks, None, Some(NodeCount::Exactly(nodes))) => (ranks, Some(ranks.div_ceil(nodes))),
        (ranks, each, _) => (ranks, each),
    };
    Need::new(ranks, ranks_per_node, placement, options.memory_per_rank)
}

fn ask(address: &OsStr, need: Need) -> io::Result<(UnixStream, Result<SlotGrant, Cause>)> {
    let parse = || {
        let (task, name) = address.to_str()?.split_once('@')?;
        Some((JobId(task.parse().ok()?), Address::named(name)))
    };
    let (task, address) = parse().ok_or(io::ErrorKind::InvalidInput)?;
    let mut stream = address.connect()?;
    if link::receive_blocking::<String>(&mut stream)? != BUILD {
        return Err(io::Error::other("it is a different build of prun"));
    }
    link::send_blocking(&mut stream, &(task, need))?;
    let answer = link::receive_blocking(&mut stream)?;
    Ok((stream, answer))
}
