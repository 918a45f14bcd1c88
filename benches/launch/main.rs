//! prun beside its peers. `benches/run` starts this inside a test cluster.
//!
//! Launchers take turns, so that all meet the same noise. Only ratios within one run mean anything.

mod memory;
mod placement;
mod timing;

use std::env;
use std::path::Path;

use crate::timing::{Contender, race};

const PRUN: &str = env!("CARGO_BIN_EXE_prun");
const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/peers");

/// Every installed launcher with `arguments`, in which `HOSTS` stands for its own option.
fn launchers(arguments: &str) -> Vec<Contender> {
    let open_mpi = "--allow-run-as-root --oversubscribe";
    let all = [
        ("prun", PRUN.to_owned(), "", "-H"),
        ("Hydra 4", "/usr/bin/mpiexec.hydra".to_owned(), "", "-hosts"),
        ("Hydra 5", format!("{PEERS}/mpich5/bin/mpiexec.hydra"), "", "-hosts"),
        ("Open MPI 4", "/usr/bin/mpirun.openmpi".to_owned(), open_mpi, "-H"),
        ("Open MPI 5", format!("{PEERS}/openmpi5/bin/mpirun"), open_mpi, "-H"),
    ];
    let installed = all.into_iter().filter(|(_, program, ..)| Path::new(program).exists());
    let contender = |(name, program, options, hosts): (_, String, &str, &str)| {
        let arguments = format!("{options} {}", arguments.replace("HOSTS", hosts));
        Contender {
            name,
            program,
            arguments: arguments.split_whitespace().map(str::to_owned).collect(),
        }
    };
    installed.map(contender).collect()
}

fn main() {
    let filter = env::args().skip(1).find(|word| !word.starts_with("--")).unwrap_or_default();
    if env::var_os("SLURM_JOB_ID").is_some() {
        let mut contenders = launchers("-n 32 /bin/true");
        contenders.push(Contender {
            name: "srun",
            program: "srun".into(),
            arguments: vec!["/bin/true".into()],
        });
        return race("32 Slurm nodes", 15, &contenders);
    }
    if "placement".contains(&filter) {
        placement::report(PRUN);
    }
    let hosts = (1..=32).map(|host| format!("n{host}")).collect::<Vec<_>>().join(",");
    for (work, rounds, arguments) in [
        ("1 x /bin/true", 200, "-n 1 /bin/true".to_owned()),
        ("64 x /bin/true", 60, "-n 64 /bin/true".to_owned()),
        ("32 ssh hosts", 7, format!("HOSTS {hosts} -n 32 /bin/true")),
    ] {
        if work.contains(&filter) {
            race(work, rounds, &launchers(&arguments));
        }
    }
    if "memory".contains(&filter) {
        memory::report(PRUN);
    }
}
