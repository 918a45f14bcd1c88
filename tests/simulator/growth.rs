//! How a start-up's cost grows with the job. `benches/run scale` goes on to a million ranks.

use std::time::Duration;

use fastrand::Rng;
use rmaps::Topology;

use crate::model::network::Network;
use crate::model::rank::{Scripts, Startup};
use crate::model::{Ending, World};

fn ring(startup: Startup, nodes: u32, each: u32, fanout: u32) -> Ending {
    let option = if startup == Startup::InstantOn { "--instant-on " } else { "" };
    let command = format!(
        "{option}--mca gds_hash_described_ranks 0 --mca plm_base_fanout {fanout} -H n[1-{nodes}]:{each} app"
    );
    let (topology, network) = (
        Topology::described("core:2 pu:1").unwrap(),
        Network::new(Duration::from_micros(50), 10.0, Duration::ZERO),
    );
    let ending = World::new(
        Rng::with_seed(0),
        &command,
        Default::default(),
        topology,
        network,
        Scripts::Ring(startup, nodes * each),
    )
    .run();
    assert_eq!((ending.status, ending.ranks_started), (Some(0), (nodes * each) as usize));
    ending
}

#[test]
fn rounds_depend_on_the_depth_of_the_tree_alone() {
    // Plan, ready and start cross each level once. A fence adds two crossings, and a fetch four.
    for (startup, crossings) in
        [(Startup::InstantOn, 3), (Startup::Fence, 5), (Startup::OnDemand, 7)]
    {
        let rounds = [(8, 8), (64, 64), (64, 8), (64, 4)]
            .map(|(nodes, fanout)| ring(startup, nodes, 4, fanout).wire_up.1);
        assert_eq!(rounds, [1, 1, 2, 3].map(|depth| depth * crossings), "{startup:?}");
    }
}

#[test]
fn without_a_fence_the_heads_messages_grow_with_nodes_and_not_with_ranks() {
    for startup in [Startup::InstantOn, Startup::OnDemand] {
        let [few, more_ranks, more_nodes] = [(10, 4), (10, 40), (100, 4)]
            .map(|(nodes, each)| ring(startup, nodes, each, 256).head.messages);
        assert!(
            more_ranks == few && more_nodes <= 10 * few,
            "{startup:?}: {few} {more_ranks} {more_nodes}"
        );
    }
}
