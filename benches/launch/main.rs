//! Comparing prun with other launchers.
//!
//! The launchers run in turn, so that all see the same noise. Only ratios within one run are
//! meaningful.

#[path = "../common/mod.rs"]
mod common;
mod growth;
mod memory;
mod mpi;
mod placement;
mod shipping;
mod tasks;
mod timing;
mod torchrun;
mod warm;

use std::{env, fs};

use crate::common::Launcher::{self, *};
use crate::common::{ROOT, chart, hosts, is_wanted, shell};
use crate::timing::{Contender, Verdict, race};

fn all(arguments: &str) -> Vec<Contender> {
    [Prun, Hydra4, Hydra5, OpenMpi4, OpenMpi5]
        .map(|it: Launcher| Contender::of(it, arguments))
        .into()
}

fn main() {
    // The Slurm benchmarks run first, in clusters of their own. They save their results in files,
    // and the main run reads them.
    let [handed_over, of_shipping] =
        ["slurm", "shipping"].map(|it| format!("{ROOT}/target/{it}-verdicts.json"));
    if env::var("SLURM_JOB_NAME").is_ok_and(|name| name == "shipping") {
        return fs::write(of_shipping, serde_json::to_vec(&shipping::report()).unwrap()).unwrap();
    }
    if env::var_os("SLURM_JOB_ID").is_some() {
        let mut contenders = all("-n 32 /bin/true");
        contenders.push(Contender::new("srun", "srun /bin/true"));
        let verdicts =
            race("32 Slurm nodes", 21, &contenders, &[("Hydra 4", 0.95), ("Hydra 5", 0.95)]);
        return fs::write(handed_over, serde_json::to_vec(&verdicts).unwrap()).unwrap();
    }
    placement::report();
    shell(&format!("gcc -O2 {ROOT}/benches/launch/floor.c -o floor"));
    let mut many = all("-n 64 /bin/true");
    many.push(Contender::new("a C loop", "./floor 64 /bin/true"));
    let mut one = all("-n 1 /bin/true");
    let static_prun = format!("{ROOT}/target/installed/bin/prun-static -n 1 /bin/true");
    one.push(Contender::new("prun, built statically", &static_prun));
    // The times of these two commands, plus one fork, are a lower bound for prun.
    one.push(Contender::new("/bin/true alone", "/bin/true"));
    one.push(Contender::of(Prun, "--version").named("prun --version"));
    let hydra = |goal| [("Hydra 4", goal), ("Hydra 5", goal)];
    let mut verdicts = [
        race("1 x /bin/true", 300, &one, &[("Hydra 4", 0.6)]),
        race("64 x /bin/true", 100, &many, &[("a C loop", 1.0)]),
        race("32 ssh hosts", 5, &all(&format!("HOSTS {} -n 32 /bin/true", hosts(32))), &hydra(0.2)),
        take_verdicts(&handed_over),
        race("4 x seq 2000000", 21, &all("-n 4 seq 2000000"), &hydra(1.1)),
        mpi::races(),
    ]
    .concat();
    verdicts.extend(take_verdicts(&of_shipping));
    verdicts.extend(warm::report());
    verdicts.extend(tasks::report());
    verdicts.extend(torchrun::report());
    memory::report();
    growth::report();
    mpi::after_start();
    summarize(&verdicts);
}

fn take_verdicts(path: &str) -> Vec<Verdict> {
    let verdicts = fs::read(path).map_or(Vec::new(), |text| serde_json::from_slice(&text).unwrap());
    _ = fs::remove_file(path);
    verdicts
}

fn summarize(verdicts: &[Verdict]) {
    println!("\n| Work | Against | prun's time | Goal |\n|---|---|---|---|");
    for Verdict { work, peer, ratio, goal } in verdicts {
        println!(
            "| {work} | {peer} | {ratio:.3} | {goal}{} |",
            if ratio <= goal { "" } else { ", missed" }
        );
    }
    if is_wanted("") {
        let longest = verdicts.iter().map(|it| it.ratio).fold(1.0, f64::max);
        let bar = |it: &Verdict| chart::Bar {
            label: format!("{}, against {}", it.work, it.peer),
            length: it.ratio / longest,
            value: format!("{:.2}", it.ratio),
            is_bright: it.ratio <= it.goal,
        };
        let title = "prun's time as a share of the peer's. The line is at 1, and grey bars miss their goal.";
        chart::write(
            "speed",
            title,
            &Vec::from_iter(verdicts.iter().map(bar)),
            Some(1.0 / longest),
        );
    }
}
