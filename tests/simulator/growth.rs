//! How a start-up's cost grows with the job. `benches/run scale` goes on to a million ranks.

use std::time::Duration;

use fastrand::Rng;
use rmaps::Topology;

use crate::model::network::Network;
use crate::model::rank::{Script, Scripts, Startup, Step, pmi_spawn};
use crate::model::{Ending, World};

fn ring(startup: Startup, nodes: u32, each: u32, fanout: u32) -> Ending {
    run(world(startup, nodes, each, &format!("--mca plm_base_fanout {fanout}")), nodes * each)
}

fn world(startup: Startup, nodes: u32, each: u32, options: &str) -> World {
    let option = if startup == Startup::InstantOn { "--instant-on " } else { "" };
    let command =
        format!("{option}--mca gds_hash_described_ranks 0 {options} -H n[1-{nodes}]:{each} app");
    let (topology, network) = (
        Topology::described("core:2 pu:1").unwrap(),
        Network::new(Duration::from_micros(50), 10.0, Duration::ZERO),
    );
    let scripts = Scripts::Ring(startup, nodes * each);
    World::new(Rng::with_seed(0), &command, Default::default(), topology, network, scripts)
}

fn run(world: World, ranks: u32) -> Ending {
    let ending = world.run();
    assert_eq!((ending.status, ending.ranks_started), (Some(0), ranks as usize));
    ending
}

#[test]
fn rounds_depend_on_the_depth_of_the_tree_alone() {
    // Plan, ready and start cross each level once. A fence adds two crossings. A fetch adds at most
    // four, since it turns at the first relay that is above both nodes.
    for (startup, expected) in [
        (Startup::InstantOn, [3, 3, 6, 9]),
        (Startup::Fence, [5, 5, 10, 15]),
        (Startup::OnDemand, [7, 7, 12, 17]),
    ] {
        let rounds = [(8, 8), (64, 64), (64, 8), (64, 4)]
            .map(|(nodes, fanout)| ring(startup, nodes, 4, fanout).wire_up.1);
        assert_eq!(rounds, expected, "{startup:?}");
    }
}

#[test]
fn the_heads_messages_grow_neither_with_ranks_nor_with_nodes() {
    for startup in [Startup::InstantOn, Startup::Fence, Startup::OnDemand] {
        let [few, more_ranks, more_nodes] = [(20, 4), (20, 40), (200, 4)]
            .map(|(nodes, each)| ring(startup, nodes, each, 4).head.messages);
        assert!(
            more_ranks == few && more_nodes == few,
            "{startup:?}: {few} {more_ranks} {more_nodes}"
        );
    }
}

#[test]
fn a_large_fence_collects_nothing_and_the_ranks_still_get_their_data() {
    let [collected, on_demand] = [2000, 1999].map(|limit| {
        let options = format!("--mca plm_base_fanout 4 --mca gds_hash_collected_ranks {limit}");
        run(world(Startup::Fence, 50, 40, &options), 2000).head.bytes
    });
    assert!(on_demand * 10 < collected, "{on_demand} {collected}");
}

#[test]
fn when_all_ranks_ask_for_one_the_head_hears_once_from_each_link() {
    let [few, many] = [20, 200].map(|nodes| ring(Startup::FromRankZero, nodes, 4, 4).head);
    assert_eq!(few.messages, many.messages);
    assert!(many.bytes < ring(Startup::OnDemand, 200, 4, 4).head.bytes + 1000);
}

#[test]
fn a_machine_that_is_charged_its_cpu_time_takes_longer() {
    let mut charged = world(Startup::InstantOn, 8, 4, "");
    charged.count_cpu_time();
    assert!(run(charged, 32).wire_up.0 > run(world(Startup::InstantOn, 8, 4, ""), 32).wire_up.0);
}

#[test]
fn a_spawn_reaches_only_the_nodes_that_it_concerns() {
    let [without, with] = [false, true].map(|spawns| {
        let steps = |rank| match rank {
            0 if spawns => vec![pmi_spawn(1), Step::Exit(0)],
            _ => vec![Step::Work(Duration::from_secs(1)), Step::Exit(0)],
        };
        let scripts = (0..8).map(|rank| Script { steps: steps(rank), ignores_signals: false });
        let command = "--mca plm_base_fanout 2 -N 1 -H n[1-8]:2 app";
        let (topology, scripts) =
            (Topology::described("core:2 pu:1").unwrap(), Scripts::Listed(scripts.collect()));
        World::new(
            Rng::with_seed(0),
            command,
            Default::default(),
            topology,
            Network::default(),
            scripts,
        )
        .run()
    });
    assert_eq!((with.status, &with.lines[..]), (Some(0), &["spawned\n".to_owned()][..]));
    assert_eq!(with.daemons[1].messages, without.daemons[1].messages);
}
