//! The message for a job that cannot be placed.

use std::collections::BTreeSet;

use prm::Origin;
use prm::hosts::fold;
use rmaps::Object;

use super::{Message, shorten};
use crate::head::NodeSlots;

pub(super) fn placement(error: &rmaps::Error, nodes: &[NodeSlots]) -> Message {
    use rmaps::Error::*;
    let counts = |count: &dyn Fn(&NodeSlots) -> u32| {
        let kind = |nodes: &[NodeSlots]| {
            let (hosts, count) =
                (fold(nodes.iter().map(|node| node.host.as_str())), count(&nodes[0]));
            if nodes.len() == 1 {
                format!("{hosts} has {count}")
            } else {
                format!("{hosts} have {count} each")
            }
        };
        shorten(Vec::from_iter(nodes.chunk_by(|a, b| count(a) == count(b)).map(kind)).join(", "))
    };
    let origins: BTreeSet<_> = nodes.iter().map(|node| format!(", from {}", node.origin)).collect();
    let message = match *error {
        TooFewSlots { .. } | TooFewSlotsOnHost { .. } => Message::error(error)
            .detail("slots", counts(&|node| node.slots) + &String::from_iter(origins)),
        TooFewCpus { unit, .. } => Message::error(error)
            .detail(&format!("{unit}s"), counts(&|node| node.topology.count(unit))),
        _ => Message::error(error).detail("on", nodes.first().map_or("", |node| &node.host)),
    };
    message.hint(match error {
        TooFewSlots { slots: 0, .. } => "give the hosts slots".into(),
        TooFewSlots { slots, .. } if nodes[0].origin == Origin::HostOption => {
            format!(
                "use -n {slots}, give more slots as in -H {}:{}, or add --oversubscribe",
                nodes[0].host,
                nodes[0].slots + 1
            )
        }
        TooFewSlots { slots, .. } => format!("use -n {slots}, or add --oversubscribe"),
        TooFewSlotsOnHost { per_node, .. } => {
            format!("give each host {per_node} slots, or add --oversubscribe")
        }
        NoFreeSlot(app) if app.index() == 0 => "give the hosts slots".into(),
        NoFreeSlot(_) => "give the hosts more slots, or each program its own -n; \
            if the : is an argument, write -- before the program"
            .into(),
        &TooFewCpus { each, unit, .. } if nodes.iter().all(|it| it.topology.count(unit) < each) => {
            format!("ask for fewer {unit}s for each rank")
        }
        TooFewCpus { .. } | SharedCpu { .. } => {
            "use --bind-to none, or let ranks share with --bind-to core:overload-allowed".into()
        }
        TooFewGpusOnHost { .. } => "put fewer ranks on each host, or give each fewer GPUs".into(),
        TooFewGpus { .. } => "use --map-by ppr:2:gpu, or add --oversubscribe".into(),
        NoSuchObject { object: Object::Gpu, .. } => {
            "the vendor's visibility variable, or the scheduler, may hide them".into()
        }
        NoSuchObject { .. } => "map and bind by package, numa or core".into(),
        NoSuchCpu { .. } => {
            "they are counted from 0, among those that taskset or the scheduler allows".into()
        }
        ListTooShort { listed, .. } => format!("use -n {listed}, or add lines"),
        BindingAboveMapping(..) => {
            "leave out --map-by, and ranks are mapped by what they are bound to".into()
        }
        SeveralCpusOf(_) | CpusWithoutBinding => "leave out --bind-to".into(),
        RankingNeedsObjects => "use --rank-by slot or node, or --map-by package".into(),
        CpuListWithMapping | ListSpansPackages => {
            "start prun under taskset instead, or use a rankfile".into()
        }
        OnlyLocal => "name other hosts with -H".into(),
        PastJobCap(_) => "ask for fewer ranks".into(),
        TooFewNodes { .. } => {
            "-N counts the ranks on each host, not the hosts: ask for fewer ranks, or add hosts"
                .into()
        }
        PastMaxSlots { .. } | PastNodeCap(_) => "ask for fewer ranks, or add hosts".to_owned(),
    })
}
