//! Restarts, spares and `--nnodes MIN:MAX`, with several faults and signals in one run. The model
//! itself checks that two tries never run at the same time, and that nothing is left.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use pfexec::Signal;
use prun_launcher::head::NoRestart;
use rmaps::Topology;

use crate::model::client::Submission;
use crate::model::network::Network;
use crate::model::rank::{self, Script, Scripts, Step};
use crate::model::{Ending, Entry, Fault, World};
use crate::{any_tree, for_each_seed};

const FAULTS: [Fault; 5] = [Fault::Rank, Fault::Daemon, Fault::Daemon, Fault::Link, Fault::Uplink];

#[derive(Debug)]
struct Job {
    command: String,
    max_restarts: u32,
    nodes: usize,
    min_nodes: usize,
    spares: usize,
}

fn job(rng: &mut Rng) -> Job {
    let mut names = vec!["n1", "n2"];
    names.extend(["n3", "head", "n4"].into_iter().filter(|_| rng.bool()));
    let (nodes, spares, max_restarts) = (names.len(), rng.usize(..3), rng.u32(1..6));
    names.extend(rng.bool().then_some("n2.alias"));
    let slots = Vec::from_iter(names.iter().map(|_| rng.u32(1..3)));
    let mut hosts = Vec::from_iter(names.iter().zip(&slots).map(|(it, n)| format!("{it}:{n}")));
    hosts.extend((0..spares).map(|spare| format!("spare{}:4", 10 + spare)));

    let mut command = format!("--max-restarts {max_restarts} --spare-nodes {spares}");
    let min_nodes = rng.usize(1..=nodes);
    let options = [
        (min_nodes < nodes, format!(" --nnodes {min_nodes}:9")),
        (rng.bool(), format!(" -n {}", slots.iter().sum::<u32>())),
        (rng.bool(), " --map-by node".into()),
        (rng.u8(..4) == 0, " --keep-going".into()),
    ];
    command.extend(options.into_iter().filter_map(|(is_given, text)| is_given.then_some(text)));
    command += &format!(" {} -H {} app", any_tree(rng), hosts.join(","));
    Job { command, max_restarts, nodes, min_nodes, spares }
}

/// The ranks meet in two barriers, so they work for any size. Some fail in the first tries.
fn scripts(rng: &mut Rng) -> Scripts {
    let script = |rank| {
        let mut steps = rank::pmi_ring(rank, rank + 1);
        steps.retain(|step| !matches!(step, Step::Ask(_, line, _) if line.starts_with(b"cmd=get")));
        if rng.u8(..8) == 0 {
            steps.insert(rng.usize(..steps.len()), Step::ExitInFirstTries(rng.u32(1..5), 3));
        }
        Script { steps, ignores_signals: rng.bool() }
    };
    Scripts::Listed((0..12).map(script).collect())
}

fn hardware() -> (Topology, Network) {
    let network = Network::new(Duration::ZERO, f64::INFINITY, Duration::from_millis(5));
    (Topology::described("core:2 pu:1").unwrap(), network)
}

/// A fault comes at some step, or at some time. Few steps fall into a wait, but most of the time does.
fn add(fault: Fault, world: &mut World, rng: &mut Rng) {
    match rng.choice([0, 0, 0, 3_000, 70_000]).unwrap() {
        0 => world.faults.push((fault, rng.u64(1..700))),
        span => world.strike_after(Duration::from_millis(rng.u64(..span)), fault),
    }
}

/// Checks each try against the one before, and returns the count and the size of the last.
fn check_tries(job: &Job, history: &[Entry]) -> Option<(u32, usize)> {
    let (mut last, mut expected) = (None, Vec::new());
    let (mut has_shrunk, mut is_cancelled) = (false, false);
    for entry in history {
        match entry {
            Entry::Try(count, hosts) => {
                assert_eq!(*count, last.map_or(0, |(count, _)| count + 1));
                assert!(*count <= job.max_restarts && !is_cancelled);
                assert!(BTreeSet::from_iter(hosts).len() >= job.min_nodes);
                let mut found = hosts.clone();
                if std::mem::take(&mut has_shrunk) {
                    found.sort();
                    expected.sort();
                }
                assert!(last.is_none() || found == expected, "{found:?} is not {expected:?}");
                (last, expected) = (Some((*count, hosts.len())), hosts.clone());
            }
            Entry::Left { host, spare: Some(spare), .. } => {
                expected.iter_mut().filter(|it| *it == host).for_each(|it| it.clone_from(spare))
            }
            Entry::Left { host, spare: None, .. } => {
                expected.retain(|it| it != host);
                has_shrunk = true;
            }
            Entry::Signal(signal) => is_cancelled |= signal.asks_to_end(),
            Entry::NoRestart(_) => {}
        }
    }
    last
}

/// A job may fail only for a reason that the manual gives.
fn check(job: &Job, Ending { status, history, lost, succeeded, .. }: &Ending) {
    let (last, status) = (check_tries(job, history), status.expect("the run did not end"));
    let has_succeeded = last.is_some_and(|(count, size)| succeeded.get(&count) == Some(&size));
    let blamed = history.iter().filter(|it| matches!(it, Entry::Left { is_lost: false, .. }));
    let is_explained = |entry: &Entry| match entry {
        Entry::NoRestart(NoRestart::NoneLeft(_)) => last.unwrap().0 == job.max_restarts,
        Entry::NoRestart(NoRestart::NoSpare(_)) => {
            lost + blamed.clone().count() > job.spares + job.nodes - job.min_nodes
        }
        _ => *entry == Entry::Signal(Signal::TERM),
    };
    match status {
        0 => assert!(has_succeeded),
        // A node was lost before the first try, or with the last output.
        125 if *lost > 0 && (last.is_none() || has_succeeded) => {}
        3 | 125 | 137 | 143 => assert!(history.iter().any(is_explained)),
        _ => panic!("no fault gives this status"),
    }
    assert!(status != 143 || history.contains(&Entry::Signal(Signal::TERM)));
    assert!(status != 125 || *lost > 0);
}

fn for_each_job(disturb: impl Fn(&mut World, &mut Rng)) {
    for_each_seed(|seed| {
        let mut rng = Rng::with_seed(seed);
        let (job, scripts, (topology, network)) = (job(&mut rng), scripts(&mut rng), hardware());
        let mut world =
            World::new(rng.fork(), &job.command, Default::default(), topology, network, scripts);
        for _ in 0..rng.u32(..5) {
            add(rng.choice(FAULTS).unwrap(), &mut world, &mut rng);
        }
        disturb(&mut world, &mut rng);
        let ending = world.run();
        let is_right = catch_unwind(AssertUnwindSafe(|| check(&job, &ending))).is_ok();
        assert!(is_right, "{}: {:?} after {:?}", job.command, ending.status, ending.history);
    });
}

#[test]
fn a_job_outlives_as_many_faults_as_it_has_restarts_and_nodes_for() {
    for_each_job(|_, _| {});
}

#[test]
fn no_try_follows_a_signal_to_end() {
    for_each_job(|world, rng| add(Fault::Signal(Signal::TERM), world, rng));
}

#[test]
fn a_stop_at_any_moment_changes_nothing() {
    for_each_job(|world, rng| {
        add(Fault::Signal(Signal::TSTP), world, rng);
        for minutes in [2, 60] {
            world.strike_after(Duration::from_secs(60 * minutes), Fault::Signal(Signal::CONT));
        }
    });
}

#[test]
fn jobs_on_a_dvm_restart_on_the_nodes_that_are_left() {
    for_each_seed(|seed| {
        let (mut rng, (topology, network)) = (Rng::with_seed(seed), hardware());
        let mut world = World::dvm(
            rng.fork(),
            &format!("{} -H n[1-4]:2", any_tree(&mut rng)),
            topology,
            network,
        );
        for _ in 0..3 {
            // The scripts fail at most four times, and two faults follow.
            let command = format!("--max-restarts 6 -n {} -H n[1-4]:2 app", rng.u32(1..5));
            let delay = Duration::from_millis(rng.u64(..100));
            world.submit(Submission { command, delay, cancel: None }, scripts(&mut rng));
        }
        let faults = [(); 2].map(|()| rng.choice(FAULTS).unwrap());
        world.faults.extend(faults.map(|fault| (fault, rng.u64(40..700))));
        let has_cut = faults.iter().any(|it| matches!(it, Fault::Link | Fault::Uplink));
        for client in world.run().clients.values() {
            let is_right = match client.status {
                Some(0) => true,
                // There is no restart if a node does not confirm the end of its ranks.
                Some(3 | 125 | 137) if has_cut => true,
                // A node was lost with the last output.
                Some(125) => faults.contains(&Fault::Daemon) && !client.lines.is_empty(),
                _ => false,
            };
            assert!(is_right, "{faults:?} {client:?}");
        }
    });
}
