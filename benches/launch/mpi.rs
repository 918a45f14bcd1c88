//! Starting MPI programs, and how fast they run afterwards.

use crate::common::Launcher::*;
use crate::common::{PRUN, ROOT, command, is_wanted, peer, shell};
use crate::timing::{Contender, Verdict, race};

pub fn races() -> Vec<Verdict> {
    let conda = |name: &str| {
        format!(
            "OMPI_CC=gcc MPICH_CC=gcc {} -Wl,-rpath,{}",
            peer(&format!("{name}/bin/mpicc")),
            peer(&format!("{name}/lib"))
        )
    };
    let mut verdicts = Vec::new();
    for (launcher, library, compiler, goals) in [
        (OpenMpi4, "Open MPI 4", "mpicc.openmpi".into(), [Some(0.5), Some(1.0)]),
        (OpenMpi5, "Open MPI 5", conda("openmpi5"), [Some(0.4), Some(0.5)]),
        (Hydra4, "MPICH 4", "mpicc.mpich".into(), [Some(1.0), None]),
        (Hydra5, "MPICH 5", conda("mpich5"), [Some(1.0), None]),
    ] {
        for ((size, options, rounds), goal) in
            [(4, "", 15), (64, "--mca btl vader,self", 5)].into_iter().zip(goals)
        {
            let (work, arguments) = (
                format!("hello, {size} ranks of {library}"),
                format!("-n {size} {options} ./hello"),
            );
            let Some(goal) = goal.filter(|_| is_wanted(&work)) else { continue };
            shell(&format!("{compiler} {ROOT}/tests/programs/hello.c -o hello"));
            let mut contenders =
                vec![Contender::of(Prun, &arguments), Contender::of(launcher, &arguments)];
            if [OpenMpi4, OpenMpi5].contains(&launcher) {
                // Gives mpirun the same settings, to show how much of prun's gain comes from them.
                let same = shell(&format!(
                    "{PRUN} -n 1 -v {options} ./hello 2>&1 | sed -En 's/.*: OMPI_MCA_(pml|btl|osc|coll|accelerator)=/--mca \\1 /p'"
                ));
                contenders.push(
                    Contender::of(launcher, &format!("{same} {arguments}"))
                        .named("mpirun with prun's defaults"),
                );
                contenders.push(
                    Contender::of(Prun, &format!("--mca pmdl_base_tune 0 {arguments}"))
                        .named("prun without them"),
                );
            }
            verdicts.extend(race(&work, rounds, &contenders, &[(launcher.name(), goal)]));
        }
    }
    verdicts
}

/// prun's defaults must not slow a program once it runs.
pub fn after_start() {
    const FIGURES: [&str; 3] =
        ["HPL_Tflops", "AvgPingPongLatency_usec", "AvgPingPongBandwidth_GBytes"];
    if !is_wanted("hpcc") {
        return;
    }
    shell("sed 's/^2  *Ps/1 Ps/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt");
    let mut results = [Vec::new(), Vec::new()];
    for _ in 0..5 {
        for (launcher, results) in [Prun, OpenMpi4].into_iter().zip(&mut results) {
            assert!(command(&launcher.words("-n 2 hpcc")).status().unwrap().success());
            results.push(FIGURES.map(|name| {
                shell(&format!("sed -n s/^{name}=//p hpccoutf.txt")).parse::<f64>().unwrap()
            }));
            shell("rm hpccoutf.txt");
        }
    }
    println!("\n{:<36} {:>10} {:>10}", "hpcc, 2 ranks, medians of 5", "prun", "Open MPI 4");
    for (index, name) in FIGURES.into_iter().enumerate() {
        let [ours, theirs] = results.each_mut().map(|runs| {
            runs.select_nth_unstable_by(2, |a, b| a[index].total_cmp(&b[index])).1[index]
        });
        println!("  {name:<34} {ours:>10.4} {theirs:>10.4}");
    }
}
