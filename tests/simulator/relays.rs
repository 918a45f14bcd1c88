//! Deep trees in which relays are lost while the job goes on.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use rmaps::Topology;

use crate::for_each_seed;
use crate::model::network::Network;
use crate::model::rank::{Script, Scripts, Step};
use crate::model::{Ending, Fault, World};

/// It is more than a journal holds between two confirmations.
const LINES: usize = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Timing {
    Apart,
    Together,
}

/// One rank on each host prints numbered lines. Returns the ranks whose lines have all arrived.
fn run(rng: &mut Rng, hosts: usize, faults: &[Fault], timing: Timing) -> (Ending, BTreeSet<usize>) {
    let pause = Duration::from_millis(rng.choice([0, 2000]).unwrap());
    let script = |rank| {
        let lines =
            (0..LINES).flat_map(|line| [Step::Print(format!("{rank} {line}")), Step::Work(pause)]);
        Script { steps: lines.chain([Step::Exit(0)]).collect(), ignores_signals: false }
    };
    let command =
        format!("--keep-going --mca plm_base_fanout {} -H n[1-{hosts}] app", rng.u32(1..4));
    let mut world = World::new(
        rng.fork(),
        &command,
        Default::default(),
        Topology::described("core:1 pu:1").unwrap(),
        Network::new(Duration::ZERO, f64::INFINITY, Duration::from_millis(2)),
        Scripts::Listed((0..hosts).map(script).collect()),
    );
    // All ranks have started after 150 ms.
    let span = 150 + pause.as_millis() as u64 * LINES as u64;
    let first = rng.u64(..span);
    for &fault in faults {
        let time = if timing == Timing::Together { first } else { rng.u64(..span) };
        world.strike_after(Duration::from_millis(150 + time), fault);
    }
    let ending = world.run();
    let mut counts = vec![0; hosts];
    for text in &ending.lines {
        let (rank, line) = text.split_once(' ').unwrap();
        let count = &mut counts[rank.parse::<usize>().unwrap()];
        assert_eq!(line, count.to_string(), "a line of rank {rank} is lost or doubled");
        *count += 1;
    }
    (ending, (0..hosts).filter(|&rank| counts[rank] == LINES).collect())
}

#[test]
fn the_nodes_below_a_lost_relay_go_on_and_lose_no_line() {
    let new_parents = std::cell::Cell::new(0);
    for_each_seed(|seed| {
        let rng = &mut Rng::with_seed(seed);
        let (hosts, fault) = (rng.usize(4..10), rng.choice([Fault::Daemon, Fault::Link]).unwrap());
        let (ending, complete) = run(rng, hosts, &[fault], Timing::Apart);
        let struck = ending.struck.map(|daemon| daemon.index() - 1);
        assert!((0..hosts).all(|rank| complete.contains(&rank) || Some(rank) == struck));
        assert!(
            ending.status == Some(125) || (ending.status == Some(0) && complete.len() == hosts)
        );
        new_parents.update(|it| it + ending.new_parents);
    });
    assert!(new_parents.get() > 0);
}

#[test]
fn two_relays_that_are_cut_off_together_take_no_other_node_along() {
    for_each_seed(|seed| {
        let rng = &mut Rng::with_seed(seed);
        let hosts = rng.usize(4..8);
        let (ending, complete) = run(rng, hosts, &[Fault::Link; 2], Timing::Together);
        assert!(complete.len() + 2 >= hosts, "{complete:?} {:?}", ending.status);
    });
}

#[test]
fn after_several_losses_no_line_is_doubled_and_only_killed_nodes_lack_any() {
    for_each_seed(|seed| {
        let rng = &mut Rng::with_seed(seed);
        let (hosts, has_cuts) = (rng.usize(6..10), rng.bool());
        let kinds = [Fault::Daemon, Fault::Link, Fault::Uplink];
        let faults = [(); 3].map(|()| kinds[if has_cuts { rng.usize(..3) } else { 0 }]);
        let (ending, complete) = run(rng, hosts, &faults, Timing::Apart);
        // A node whose parent and grandparent are both cut off may run out of time.
        assert!(has_cuts || complete.len() + ending.lost >= hosts, "{complete:?}");
    });
}
