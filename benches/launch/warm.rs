//! Jobs on a DVM: their time, and what thousands of them do to it.

use std::fs;

use crate::common::Launcher::Prun;
use crate::common::{CTL, PRUN, baseline, hosts, is_wanted, kilobytes, shell, worker_of};
use crate::timing::{Contender, Verdict, race};

pub fn report() -> Vec<Verdict> {
    let work = "warm job, 32 ssh hosts";
    if !is_wanted(work) {
        return Vec::new();
    }
    let dvm = shell(&format!("{CTL} dvm start -H {}", hosts(32)));
    let control_baseline =
        |command: &str| baseline("prun-ctl").map(|ctl| shell(&format!("{ctl} dvm {command}")));
    control_baseline(&format!("start -H {}", hosts(32)));
    let cold = Contender::of(Prun, &format!("-H {} /bin/true", hosts(32))).named("a cold one");
    // All hosts share this machine's cores, so this is a lower bound.
    let floor = Contender::new("a C loop", "./floor 32 /bin/true");
    let contenders = [Contender::of(Prun, "--dvm /bin/true"), cold, floor];
    let verdicts = race(work, 15, &contenders, &[("a cold one", 0.05)]);
    control_baseline("stop");

    // The rank's parent is its step process. That has a guard, whose parent is the daemon.
    let daemon =
        shell(&format!("{PRUN} --dvm -n 1 sh -c 'up() {{ ps -o ppid= $1; }}; up $(up $PPID)'"));
    println!(
        "\n{:<36} {:>22} {:>22}",
        "jobs of one rank through the DVM", "head: files, kB", "daemon: files, kB"
    );
    for (done, more) in [(1_000, 1_000), (11_000, 10_000)] {
        shell(&format!("for i in $(seq {more}); do {PRUN} --dvm -n 1 /bin/true; done; sleep 0.5"));
        let state = |pid: &String| {
            format!(
                "{}, {}",
                fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count(),
                kilobytes(pid, "RssAnon")
            )
        };
        println!("  {done:<34} {:>22} {:>22}", state(&worker_of(&dvm)), state(&daemon));
    }
    shell(&format!("{CTL} dvm stop"));
    verdicts
}
