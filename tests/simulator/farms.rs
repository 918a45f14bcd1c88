//! Task farms whose tasks fail, time out, launch jobs and lose their nodes.
//!
//! The model checks at every start that no slot, core or GPU has two users. These tests check how
//! each task ends, how long a launch waits, and how busy the slots are.

use std::time::Duration;

use fastrand::Rng;
use pfexec::Signal;
use prun_launcher::head::{ClientEvent, TryOutcome};
use rmaps::Topology;

use crate::model::farm::{FarmEnding, InnerLaunch, TaskScript, TaskStep};
use crate::model::network::Network;
use crate::model::{Ending, Fault, World};
use crate::{any_tree, for_each_seed};

/// Each host has four cores, two GPUs and 256 GiB.
const HOSTS: &str = "-H n1:4,head:2,n2:4,n3:1";
const LINES: &str = "--tasks /dev/null";
/// Options, with the most ranks that fit under them.
const SHAPES: [(&str, u32); 6] = [
    ("", 11),
    ("--bind-to core", 11),
    ("--cpus-per-rank 2", 6),
    ("--gpus-per-rank 1", 7),
    ("--memory-per-rank 100g", 7),
    ("-N 3", 7),
];
const SECOND: Duration = Duration::from_secs(1);
/// Longer than any time limit.
const HOUR: Duration = Duration::from_secs(3600);

fn world(rng: Rng, command: &str, scripts: Vec<TaskScript>) -> World {
    let network = Network::new(Duration::ZERO, f64::INFINITY, Duration::from_millis(1));
    World::farm(rng, command, Topology::described("core:4 pu:1").unwrap(), network, scripts)
}

fn serial(duration: Duration) -> TaskScript {
    TaskScript { steps: vec![TaskStep::Work(duration)], ..TaskScript::default() }
}

fn parallel(ranks: u32, duration: Duration) -> TaskScript {
    let launch = InnerLaunch { options: "", ranks, duration, killed_after: None };
    TaskScript { steps: vec![TaskStep::Launch(vec![launch])], ..TaskScript::default() }
}

fn moment(rng: &mut Rng) -> Duration {
    Duration::from_micros(rng.u64(..100_000))
}

fn random_step(rng: &mut Rng) -> TaskStep {
    let launch = |rng: &mut Rng| {
        let (options, most) = rng.choice(SHAPES).unwrap();
        let largest = rng.u32(1..=most);
        let killed_after = (rng.u8(..8) == 0).then(|| moment(rng) * 2);
        InnerLaunch { options, ranks: rng.u32(1..=largest), duration: moment(rng), killed_after }
    };
    match rng.u8(..6) {
        0 | 1 => TaskStep::Launch(vec![launch(rng)]),
        2 => TaskStep::Launch(vec![launch(rng), launch(rng)]),
        _ => TaskStep::Work(moment(rng)),
    }
}

/// Runs a random farm, and checks how each task has ended.
fn check_random_farm(seed: u64, has_runs: bool) {
    let mut rng = Rng::with_seed(seed);
    let (shape, most) = rng.choice(SHAPES).unwrap();
    let (ranks, retries) = (rng.u32(1 + u32::from(has_runs)..=most.min(4)), rng.u32(..3));
    let source = if has_runs { "--array 1-9 app" } else { LINES };
    let tree = any_tree(&mut rng);
    let command =
        format!("{HOSTS} {tree} {shape} -n {ranks} --retries {retries} --run-timeout 60 {source}");
    // With many failures, nodes are set aside.
    let failing = rng.choice([0.1, 0.1, 0.9]).unwrap();
    let script = |rng: &mut Rng| TaskScript {
        steps: match rng.u8(..20) {
            0 => vec![TaskStep::Work(HOUR)],
            _ if has_runs => vec![TaskStep::Work(moment(rng))],
            _ => (0..rng.u8(..3)).map(|_| random_step(rng)).collect(),
        },
        failures: if rng.f64() < failing { rng.u32(1..4) } else { 0 },
        is_terminated: rng.u8(..4) == 0,
        ignores_signals: rng.u8(..4) == 0,
    };
    let scripts = Vec::from_iter((0..rng.u32(..20)).map(|_| script(&mut rng)));
    let mut world = world(rng.fork(), &command, scripts.clone());
    let disturbance = seed % 8;
    match disturbance {
        0 | 1 => world.faults.push((Fault::Daemon, rng.u64(40..800))),
        2 => world.faults.push((Fault::Link, rng.u64(40..800))),
        3 => world.signal_after(moment(&mut rng) * 3, Signal::TERM),
        4 => world.tell_after(moment(&mut rng) * 3, ClientEvent::AllocationEnds),
        5 => {
            let pause = moment(&mut rng) * 3;
            world.signal_after(pause, Signal::TSTP);
            world.signal_after(pause + moment(&mut rng), Signal::CONT);
        }
        _ => {}
    }
    let Ending { status, struck, farm, .. } = world.run();
    let (was_disturbed, context) = (struck.is_some() || disturbance == 3, (&command, &farm.tries));
    let Some((succeeded, failed, was_stopped)) = farm.summary else {
        return assert!(was_disturbed && status != Some(0) && farm.tries.is_empty());
    };
    assert!(!was_stopped || [3, 4].contains(&disturbance), "{context:?}");
    assert!(was_stopped || succeeded + failed == scripts.len() as u64, "{context:?}");
    assert!(was_stopped || farm.tries.len() == scripts.len(), "{context:?}");
    assert!(status.is_some() && (status != Some(0) || succeeded == scripts.len() as u64));
    if !was_disturbed {
        // A launch inherits the farm's memory for each rank, and may then be too large.
        assert!(farm.refused_launches == 0 || shape.contains("memory"), "{context:?}");
        assert!(farm.launch_statuses.iter().all(|&it| it == 0), "{:?}", farm.launch_statuses);
    }
    for (&number, tries) in &farm.tries {
        let (&(outcome, is_last), earlier) = tries.split_last().unwrap();
        assert!(is_last || was_stopped, "{context:?}");
        assert!(earlier.iter().all(|it| !it.1 && it.0 != TryOutcome::Succeeded), "{context:?}");
        let TaskScript { steps, failures, .. } = &scripts[number as usize - 1];
        let hangs = matches!(steps[..], [TaskStep::Work(HOUR)]);
        let expected = match hangs || *failures > retries {
            true => (TryOutcome::Failed, retries + 1),
            false => (TryOutcome::Succeeded, failures + 1),
        };
        let is_expected = (outcome, tries.len() as u32) == expected;
        assert!(is_expected || was_disturbed || !is_last, "task {number} of {context:?}");
    }
}

#[test]
fn each_line_ends_once_whatever_it_launches_and_whatever_fails() {
    for_each_seed(|seed| check_random_farm(seed, false));
}

#[test]
fn each_task_that_is_a_run_ends_once_whatever_fails() {
    for_each_seed(|seed| check_random_farm(seed, true));
}

#[test]
fn small_tasks_do_not_starve_a_launch_that_needs_every_slot() {
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let mut small = || {
            let duration = SECOND.mul_f64(rng.f64());
            if rng.bool() { serial(duration) } else { parallel(rng.u32(1..3), duration) }
        };
        let mut scripts = Vec::from_iter((0..200).map(|_| small()));
        scripts[30] = parallel(11, SECOND);
        let farm = world(rng, &format!("{HOSTS} {LINES}"), scripts).run().farm;
        let (_, waited) = farm.waits.iter().find(|(ranks, _)| *ranks == 11).unwrap();
        assert!(*waited < 5 * SECOND && farm.last_start > 10 * SECOND, "{seed}: {waited:?}");
    }
}

#[test]
fn stopped_tasks_are_continued_so_that_they_can_obey_a_signal() {
    let mut world = world(Rng::with_seed(0), &format!("{HOSTS} {LINES}"), vec![serial(HOUR); 20]);
    world.signal_after(SECOND, Signal::TSTP);
    world.signal_after(2 * SECOND, Signal::TERM);
    let Ending { status, took, .. } = world.run();
    assert_eq!((status, took.as_secs()), (Some(143), 2));
}

#[test]
fn a_task_that_gets_sigterm_just_before_the_farm_has_not_failed() {
    for source in [LINES, "-n 2 --array 1 app"] {
        for (signal_time, expected) in [(2, TryOutcome::Interrupted), (4, TryOutcome::Failed)] {
            let terminated = TaskScript { failures: 1, is_terminated: true, ..serial(SECOND) };
            let scripts = vec![terminated, serial(HOUR)];
            let mut world = world(Rng::with_seed(0), &format!("{HOSTS} {source}"), scripts);
            world.signal_after(signal_time * SECOND, Signal::TERM);
            assert_eq!(world.run().farm.tries[&1], [(expected, true)], "{source}");
        }
    }
}

#[test]
fn no_task_takes_the_slot_of_one_that_may_be_the_last_failure() {
    let terminated = TaskScript { failures: 1, is_terminated: true, ..serial(Duration::ZERO) };
    let command = format!("-H n1:1 --max-failures 1 {LINES}");
    let Ending { status, farm, .. } = world(Rng::with_seed(0), &command, vec![terminated; 9]).run();
    assert_eq!((status, farm.tries.len()), (Some(143), 1));
}

#[test]
fn a_farm_without_a_usable_slot_fails_each_task() {
    let command = format!("-H head:2 --nolocal {LINES}");
    let farm = world(Rng::with_seed(0), &command, vec![serial(SECOND); 20]).run().farm;
    assert_eq!(farm.summary, Some((0, 20, false)));
}

/// The fraction of the slots' time in which tasks and ranks worked, until the last task started.
fn busy(farm: &FarmEnding, slots: u32) -> f64 {
    let (first, last) = (farm.work[0].0, farm.last_start);
    let worked = farm.work.iter().map(|&(start, time)| time.min(last.saturating_sub(start)));
    worked.sum::<Duration>().div_duration_f64((last - first) * slots)
}

#[test]
fn a_mix_of_serial_lines_and_launches_keeps_the_slots_busy() {
    let mut fractions = Vec::new();
    for (launches, varies) in [(0.5, false), (0.5, true), (1.0, false), (1.0, true)] {
        let mut rng = Rng::with_seed(0);
        let mut script = || {
            let duration = if varies { SECOND.mul_f64(2.0 * rng.f64()) } else { SECOND };
            if rng.f64() < launches {
                parallel(rng.u32(1..=16), duration)
            } else {
                serial(duration)
            }
        };
        let scripts = Vec::from_iter((0..600).map(|_| script()));
        let farm = world(rng, &format!("-H n[1-32]:4 {LINES}"), scripts).run().farm;
        fractions.push(busy(&farm, 128));
    }
    println!("{fractions:.3?}");
    assert!(fractions.iter().all(|&it| it >= 0.94));
}
