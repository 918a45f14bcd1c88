//! The state machines under many seeded orders of events. A failure names its seed.
//!
//! `SEEDS=10000 cargo test --test simulator` tries more of them.

mod farms;
mod growth;
mod many_jobs;
mod model;
mod relays;
mod restarts;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use pfexec::Signal;
use rmaps::Topology;

use crate::model::network::Network;
use crate::model::rank::{self, Script, Scripts, Step};
use crate::model::{Ending, Fault, World};

/// A ring on a random cluster, which may include the launcher's machine and a node with two names.
struct Scenario {
    rng: Rng,
    hosts: String,
    scripts: Vec<Script>,
}

impl Scenario {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut names = vec!["n1", "n2"];
        names.extend(
            ["n3", "head", "n2.alias", "head.alias", "n4"].into_iter().filter(|_| rng.bool()),
        );
        let slots: Vec<u32> = names.iter().map(|_| rng.u32(1..4)).collect();
        let hosts: Vec<_> =
            names.iter().zip(&slots).map(|(name, slots)| format!("{name}:{slots}")).collect();
        let size = slots.iter().sum();
        let scripts = (0..size)
            .map(|rank| Script { steps: rank::pmi_ring(rank, size), ignores_signals: rng.bool() })
            .collect();
        Self { rng, hosts: hosts.join(","), scripts }
    }

    /// Has a random rank take `steps` in place of the rest of its script, from a step in `when`.
    fn derail(&mut self, when: std::ops::Range<usize>, steps: &[Step]) {
        let victim = self.rng.usize(..self.scripts.len());
        let script = &mut self.scripts[victim].steps;
        script.truncate(self.rng.usize(when));
        script.extend(steps.iter().cloned());
    }

    /// Some time within a run that nothing disturbs.
    fn moment(&mut self) -> Duration {
        Duration::from_micros(self.rng.u64(1..150_000))
    }

    fn world(&self, options: &str) -> World {
        let network = Network::new(Duration::ZERO, f64::INFINITY, Duration::from_millis(5));
        let (command, topology) = (
            format!("{options}{} -H {} app", any_tree(&mut self.rng.clone()), self.hosts),
            Topology::described("core:2 pu:1").unwrap(),
        );
        World::new(
            self.rng.clone(),
            &command,
            Default::default(),
            topology,
            network,
            Scripts::Listed(self.scripts.clone()),
        )
    }

    fn has_every_line(&self, mut lines: Vec<String>) -> bool {
        let rounds = |rank| (0..2).map(move |round| format!("{rank} in round {round}\n"));
        let mut expected: Vec<_> = (0..self.scripts.len()).flat_map(rounds).collect();
        expected.sort();
        lines.sort();
        lines == expected
    }
}

/// Options for a chain of daemons, a binary tree, or no relays.
fn any_tree(rng: &mut Rng) -> String {
    format!("--mca plm_base_fanout {}", rng.choice([1, 2, 256]).unwrap())
}

/// The steps after init, up to finalize.
const INITIALIZED: std::ops::Range<usize> = 1..10;

fn for_each_seed(check: impl Fn(u64)) {
    for seed in 0..std::env::var("SEEDS").map_or(300, |count| count.parse().unwrap()) {
        assert!(catch_unwind(AssertUnwindSafe(|| check(seed))).is_ok(), "with seed {seed}");
    }
}

fn for_each_scenario(check: impl Fn(Scenario)) {
    for_each_seed(|seed| check(Scenario::new(seed)));
}

#[test]
fn a_sound_job_delivers_every_line() {
    for_each_scenario(|scenario| {
        let Ending { status, lines, .. } = scenario.world("").run();
        assert!(status == Some(0) && scenario.has_every_line(lines), "{status:?}");
    });
}

#[test]
fn one_seed_gives_one_history() {
    let [first, again, other] = [7, 7, 8]
        .map(|seed| Scenario::new(seed).world("").run())
        .map(|it| (it.lines, it.took, it.steps));
    assert!(first == again && first != other);
}

#[test]
fn the_first_cause_sets_the_status() {
    let abort = Step::Tell("cmd=abort exitcode=7");
    for (when, steps, status) in [
        (0..11, vec![Step::Exit(3)], 3),
        (0..10, vec![Step::Exit(0)], 1),
        (INITIALIZED, vec![abort.clone(), Step::Exit(9)], 7),
        (INITIALIZED, vec![abort, Step::Hang], 7),
    ] {
        for_each_scenario(|mut scenario| {
            scenario.derail(when.clone(), &steps);
            assert_eq!(scenario.world("").run().status, Some(status), "{steps:?}");
        });
    }
}

#[test]
fn an_abort_that_outruns_the_news_of_a_death_does_not_take_the_blame() {
    for_each_scenario(|mut scenario| {
        // Both act right after the same barrier.
        let reactions =
            [vec![Step::Exit(3)], vec![Step::Tell("cmd=abort exitcode=14"), Step::Hang]];
        for (script, steps) in scenario.scripts.iter_mut().rev().zip(reactions) {
            script.steps.truncate(3);
            script.steps.extend(steps);
        }
        assert_eq!(scenario.world("").run().status, Some(3));
    });
}

#[test]
fn a_signal_ends_a_stuck_job_at_any_moment() {
    for_each_scenario(|mut scenario| {
        scenario.derail(0..11, &[Step::Hang]);
        let mut world = scenario.world("");
        world.signal_after(scenario.moment(), Signal::TERM);
        assert_eq!(world.run().status, Some(143));
    });
}

#[test]
fn a_fault_at_any_step_gives_one_right_outcome() {
    for (fault, expected) in [(Fault::Rank, 137), (Fault::Daemon, 125), (Fault::Link, 125)] {
        for_each_scenario(|mut scenario| {
            let options = if scenario.rng.bool() { "--keep-going " } else { "" };
            let step = scenario.rng.clone().u64(1..scenario.world(options).run().steps);
            let mut world = scenario.world(options);
            world.faults.push((fault, step));
            let Ending { status, was_hurt, lines, .. } = world.run();
            // It may strike a daemon that has done its work, or a second one on a node.
            let is_unharmed = !was_hurt && status == Some(0) && scenario.has_every_line(lines);
            assert!(
                status == Some(expected) || is_unharmed,
                "{fault:?} {options}at step {step} gave {status:?}"
            );
        });
    }
}

#[test]
fn a_time_limit_ends_a_stuck_job() {
    for_each_scenario(|mut scenario| {
        scenario.derail(0..11, &[Step::Hang]);
        assert_eq!(
            scenario
                .world(&format!("--timeout {} ", scenario.rng.clone().f64() + 0.001))
                .run()
                .status,
            Some(124)
        );
    });
}

#[test]
fn a_silent_host_gets_its_time_and_a_stopped_job_uses_none() {
    for_each_scenario(|scenario| {
        let mut world = scenario.world("");
        world.silent = Some("n2".into());
        world.signal_after(Duration::from_secs(10), Signal::TSTP);
        world.signal_after(Duration::from_secs(110), Signal::CONT);
        let ending = world.run();
        assert_eq!(
            (ending.status, ending.ranks_started, ending.took.as_secs()),
            (Some(125), 0, 160)
        );
    });
}
