//! Many jobs on one DVM, which overlap, spawn, fail and are cancelled.
//!
//! The model checks at every start that no core or GPU has two owners, and at the end that every
//! grant has come back. These tests check that each job ends as it would have alone.

use std::time::Duration;

use fastrand::Rng;
use rmaps::Topology;

use crate::for_each_seed;
use crate::model::client::{Cancel, ClientEnding, Submission};
use crate::model::network::Network;
use crate::model::rank::{self, Script, Scripts, Step};
use crate::model::{Fault, World};

/// Each host has four cores, two GPUs and 256 GiB.
const HOSTS: &str = "-H head:2,n1:4,n2:4";
/// Options, with the most ranks that fit under them.
const SHAPES: [(&str, u32); 9] = [
    ("", 10),
    ("--map-by node", 10),
    ("--bind-to core", 10),
    ("--cpus-per-rank 2", 4),
    ("--map-by gpu", 6),
    ("--gpus-per-rank 1 --map-by node", 6),
    ("--memory-per-rank 100g", 6),
    ("--oversubscribe", 13),
    ("--keep-going", 10),
];

struct Job {
    submission: Submission,
    scripts: Vec<Script>,
    /// `None` stands for a client that was killed.
    statuses: Vec<Option<u8>>,
    spawned_ranks: u32,
}

impl Job {
    fn sound(options: &str, size: u32, delay: Duration) -> Self {
        let script = |rank| Script { steps: rank::pmi_ring(rank, size), ignores_signals: false };
        Self {
            submission: Submission {
                command: format!("{options} {HOSTS} -n {size} app"),
                delay,
                cancel: None,
            },
            scripts: (0..size).map(script).collect(),
            statuses: vec![Some(0)],
            spawned_ranks: 0,
        }
    }

    fn random(rng: &mut Rng) -> Self {
        let moment = |rng: &mut Rng| Duration::from_micros(rng.u64(..400_000));
        let (options, most) = rng.choice(SHAPES).unwrap();
        let largest = rng.u32(1..=most);
        let mut job = Self::sound(options, rng.u32(1..=largest), moment(rng));
        job.scripts.iter_mut().for_each(|script| script.ignores_signals = rng.u8(..4) == 0);
        let victim = rng.usize(..job.scripts.len());
        let (steps, position) = (&mut job.scripts[victim].steps, rng.usize(1..10));
        let mut derail = |last: Step| {
            steps.truncate(position);
            steps.push(last);
        };
        match rng.u8(..12) {
            0 => {
                derail(Step::Exit(3));
                job.statuses = vec![Some(3)];
            }
            1 => {
                derail(Step::Hang);
                let limit = rng.choice(["--timeout 0.3", "--run-timeout 0.2"]).unwrap();
                job.submission.command = format!("{limit} {}", job.submission.command);
                job.statuses = vec![Some(124)];
            }
            2 => {
                derail(Step::Hang);
                job.submission.cancel = Some((Cancel::Terminate, moment(rng)));
                job.statuses = vec![Some(143)];
            }
            3 => {
                job.submission.cancel = Some((Cancel::Terminate, moment(rng)));
                job.statuses.push(Some(143));
            }
            4 => {
                job.submission.cancel = Some((Cancel::Kill, moment(rng)));
                job.statuses.push(None);
            }
            5 | 6 => {
                job.spawned_ranks = rng.u32(1..4);
                steps.insert(position, rank::pmi_spawn(job.spawned_ranks));
            }
            _ => {}
        }
        job
    }

    fn has_every_line(&self, ending: &ClientEnding) -> bool {
        let rounds = |rank| (0..2).map(move |round| format!("{rank} in round {round}\n"));
        let mut expected = Vec::from_iter((0..self.scripts.len()).flat_map(rounds));
        let spawned = if ending.refused_spawns == 0 { self.spawned_ranks } else { 0 };
        expected.extend((0..spawned).map(|_| "spawned\n".to_owned()));
        let mut lines = ending.lines.clone();
        lines.sort();
        expected.sort();
        lines == expected
    }
}

/// Runs the jobs, and returns each with its ending, and the daemon that `fault` has struck.
fn run(
    mut rng: Rng,
    jobs: &[Job],
    fault: Option<(Fault, u64)>,
) -> (Vec<ClientEnding>, Option<protocol::DaemonId>) {
    let network = Network::new(Duration::ZERO, f64::INFINITY, Duration::from_millis(5));
    let mut world = World::dvm(
        rng.fork(),
        &format!("{} {HOSTS}", crate::any_tree(&mut rng)),
        Topology::described("core:4 pu:1").unwrap(),
        network,
    );
    for Job { submission, scripts, .. } in jobs {
        world.submit(submission.clone(), Scripts::Listed(scripts.clone()));
    }
    world.faults.extend(fault);
    let ending = world.run();
    assert_eq!(ending.status, Some(0), "the DVM has failed");
    (ending.clients.into_values().collect(), ending.struck)
}

#[test]
fn jobs_that_overlap_fail_and_are_cancelled_leave_each_other_alone() {
    for_each_seed(|seed| {
        let mut rng = Rng::with_seed(seed);
        let mut jobs = Vec::from_iter((0..rng.u32(4..12)).map(|_| Job::random(&mut rng)));
        // These come last, and need every slot, every GPU and all memory.
        let late = Duration::from_secs(1000);
        jobs.extend(
            [("", 10), ("--map-by gpu", 6), ("--memory-per-rank 256g", 3)]
                .map(|(options, size)| Job::sound(options, size, late)),
        );
        // In one seed of four a node is lost, at some time after the DVM has opened.
        let fault = (seed % 4 == 0).then(|| (Fault::Daemon, rng.u64(40..1500)));
        let (endings, struck) = run(rng, &jobs, fault);
        for (job, ending) in jobs.iter().zip(&endings) {
            let was_on_lost_node = struck.is_some_and(|daemon| ending.daemons.contains(&daemon));
            let no_longer_fits =
                struck.is_some() && ending.daemons.is_empty() && ending.status == Some(2);
            if was_on_lost_node || no_longer_fits {
                assert!(ending.status.is_some() || job.statuses.contains(&None));
                continue;
            }
            assert!(
                job.statuses.contains(&ending.status)
                    && (ending.status != Some(0) || job.has_every_line(ending)),
                "{}: {ending:?}",
                job.submission.command
            );
        }
    });
}

#[test]
fn a_job_spawns_onto_slots_that_another_job_frees() {
    for_each_seed(|seed| {
        let mut parent = Job::sound("", 1, Duration::from_millis(1));
        parent.spawned_ranks = 9;
        parent.scripts[0].steps.insert(1, rank::pmi_spawn(9));
        let jobs = [Job::sound("", 9, Duration::ZERO), parent];
        let (endings, _) = run(Rng::with_seed(seed), &jobs, None);
        assert!(
            endings[1].refused_spawns == 0 && jobs[1].has_every_line(&endings[1]),
            "{endings:?}"
        );
    });
}
