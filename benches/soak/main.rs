//! Launches under random faults. Each must end by itself, with the right status, and leave nothing.
//!
//! Other launchers get a sample of the same faults. Their exit statuses differ by design, so where
//! prun must fail, they may fail with any status other than 0.
//!
//! With `LAUNCHES=N`, prun is launched N times and the other launchers are left out. prun's launches
//! are shared among several clusters, since they mostly wait. `PART=K/N` tells which share this one has.

#[path = "../common/mod.rs"]
mod common;
mod files;
mod work;

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{env, fs};

use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::common::{Launcher, SCRATCH, command, shell, wait_for_worker};
use crate::files::{FILE_FAULTS, StalledMount};
use crate::work::{LINK_TIMEOUT, Work};

const LAUNCHES: u64 = 1000;
const SAMPLE: u64 = 18;
const HANG: Duration = Duration::from_secs(20);
/// How long leftover processes and files may take to disappear.
const CLEAN_UP: Duration = Duration::from_secs(2);
/// Each rank starts a detached child, prints its host and process ids, and then prints empty lines
/// until the file `go` appears.
const RANK: &str = "setsid sleep 999 >/dev/null 2>&1 & echo ready $(hostname) $$ $PPID; until [ -e go ]; do echo; sleep 0.05; done";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fault {
    KillRank,
    KillDaemon,
    KillLauncher,
    Terminate,
    Interrupt,
    StopRankThenTerminate,
    PauseDaemon,
    CloseReader,
    CutLink,
}

use Fault::*;

/// Each fault, and the exit status that it gives a plain job. A negative status means death by that signal.
const FAULTS: [(Fault, i32); 9] = [
    (KillRank, 137),
    (KillDaemon, 125),
    (KillLauncher, -9),
    (Terminate, 143),
    (Interrupt, 130),
    (StopRankThenTerminate, 143),
    (PauseDaemon, 0),
    (CloseReader, 141),
    (CutLink, 125),
];

/// What can go wrong, in the order of the table's columns.
const FAILURES: [&str; 4] = ["hang", "wrong status", "processes left", "files left"];

/// Prints a line for each failure, and a row of counts for each launcher.
fn main() {
    let mount = StalledMount::new();
    let part = env::var("PART").unwrap_or("0/1".into());
    let (index, parts) = part.split_once('/').unwrap();
    let (index, parts) = (index.parse::<u64>().unwrap(), parts.parse().unwrap());
    let launches = env::var("LAUNCHES").ok().map(|it| it.parse().unwrap());
    let peers = [Launcher::Hydra4, Launcher::OpenMpi4, Launcher::OpenMpi5].map(|it| (it, SAMPLE));
    let peers = peers.into_iter().filter(|_| launches.is_none());
    for (launcher, count) in
        [(Launcher::Prun, launches.unwrap_or(LAUNCHES))].into_iter().chain(peers)
    {
        let seeds = Vec::from_iter((index..count).step_by(parts));
        let mut counts = [0; FAILURES.len()];
        for &seed in &seeds {
            let (what, failures) = try_once(launcher, seed, &mount);
            for kind in (0..FAILURES.len()).filter(|&kind| failures[kind]) {
                eprintln!("{}, launch {seed}, {what}: {}", launcher.name(), FAILURES[kind]);
                counts[kind] += 1;
            }
        }
        println!(
            "{}\t{}\t{}",
            launcher.name(),
            seeds.len(),
            counts.map(|it| it.to_string()).join("\t")
        );
    }
}

/// Returns a description of the launch, and which of the [`FAILURES`] it had.
fn try_once(launcher: Launcher, seed: u64, mount: &StalledMount) -> (String, [bool; 4]) {
    let (is_prun, rng) = (launcher == Launcher::Prun, &mut Rng::with_seed(seed));
    // The file faults and the other kinds of work need prun's own options.
    let kind = seed as usize % (FAULTS.len() + if is_prun { FILE_FAULTS.len() } else { 0 });
    let mut clean_up = CLEAN_UP;
    let (what, expected, status) = match FAULTS.get(kind) {
        Some(&(fault, expected)) => {
            let work = if is_prun { Work::random(rng) } else { Work::PLAIN };
            let is_survived =
                work.outlives_failures() && [KillRank, KillDaemon, CutLink].contains(&fault);
            if fault == CutLink && work.has_orphans() {
                clean_up += LINK_TIMEOUT;
            }
            let status = launch(launcher, work, fault, is_survived, rng);
            (format!("{work:?}, {fault:?}"), if is_survived { 0 } else { expected }, status)
        }
        None => {
            let fault = FILE_FAULTS[kind - FAULTS.len()];
            let (expected, mut child) = files::launch(fault, rng);
            (format!("{fault:?}"), expected, wait(&mut child))
        }
    };
    let is_wrong = status
        .is_some_and(|it| if is_prun { it != expected } else { (it == 0) != (expected == 0) });
    let [processes, files] = leftovers(mount, clean_up);
    if FAULTS.get(kind).is_some_and(|&(fault, _)| fault == CutLink) {
        shell(
            "for k in 1 2 3; do ip link set v$k up; ip -n n$k neigh flush all; done; ip neigh flush all",
        );
    }
    (format!("{what}, status {status:?}"), [status.is_none(), is_wrong, processes, files])
}

/// Runs one launch with a fault. Returns its exit status, or `None` if it hung. If the job is to survive
/// the fault, its ranks are then told to end.
fn launch(
    launcher: Launcher,
    work: Work,
    fault: Fault,
    is_survived: bool,
    rng: &mut Rng,
) -> Option<i32> {
    let options =
        if launcher == Launcher::Prun { work.options() } else { "HOSTS n1:2,n2:2 -n 4".into() };
    let words = [launcher.words(&format!("{options} sh -c")), vec![RANK.into()]].concat();
    let mut child = command(&words).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map_while(Result::ok);
    // A signal to the launcher may come at any moment after its first fork. Other faults wait for
    // some of the ranks.
    wait_for_worker(&mut child);
    let is_early = [KillLauncher, Terminate].contains(&fault) && rng.bool();
    let ready = lines
        .by_ref()
        .filter_map(|line| Some(line[line.find("ready")?..].to_owned()))
        .take(if is_early { 0 } else { rng.usize(1..=4) })
        .last()
        .unwrap_or_default();
    let reader =
        (fault != CloseReader).then_some(lines).map(|lines| thread::spawn(|| lines.count()));
    sleep(Duration::from_millis(rng.u64(10..60)));

    let ready = Vec::from_iter(ready.split(' '));
    let send = |pid: &str, signal| _ = kill(Pid::from_raw(pid.parse().unwrap()), signal);
    let own = child.id().to_string();
    match fault {
        KillRank => send(ready[2], Signal::SIGKILL),
        KillDaemon => send(&work.daemon_above(ready[3]), Signal::SIGKILL),
        KillLauncher => send(&own, Signal::SIGKILL),
        Terminate => send(&own, Signal::SIGTERM),
        Interrupt => send(&own, Signal::SIGINT),
        StopRankThenTerminate => [(ready[2], Signal::SIGSTOP), (&own, Signal::SIGTERM)]
            .into_iter()
            .for_each(|(pid, signal)| send(pid, signal)),
        PauseDaemon => {
            let daemon = &work.daemon_above(ready[3]);
            send(daemon, Signal::SIGSTOP);
            tell_ranks_to_end();
            sleep(Duration::from_millis(200));
            send(daemon, Signal::SIGCONT);
        }
        CloseReader => {}
        CutLink => _ = shell(&format!("ip link set v{} down", &ready[1][1..])),
    }
    if is_survived {
        tell_ranks_to_end();
    }
    let status = wait(&mut child);
    // Leftover processes may hold the pipe open, so we do not wait for the reader.
    drop(reader);
    status
}

fn tell_ranks_to_end() {
    fs::write(format!("{SCRATCH}/go"), "").unwrap();
}

fn wait(child: &mut Child) -> Option<i32> {
    use std::os::unix::process::ExitStatusExt;
    let start = Instant::now();
    while start.elapsed() < HANG {
        if let Some(status) = child.try_wait().unwrap() {
            return status.code().or(status.signal().map(|it| -it));
        }
        sleep(Duration::from_millis(2));
    }
    child.kill().and_then(|()| child.wait()).ok().and(None)
}

/// Returns whether processes were left, and whether files were left. It also removes them.
fn leftovers(mount: &StalledMount, limit: Duration) -> [bool; 2] {
    // The cluster is a PID namespace, so all other processes in it come from our launches.
    let processes = &*format!(
        "ps -e -o pid=,stat=,comm= | awk '$1 != 1 && $1 != {} && $2 !~ /Z/ && $3 !~ /^(sshd|soak.*|bash|ps|awk)$/ {{ print $1 }}'",
        mount.pid()
    );
    let files = "find $TMPDIR /dev/shm -mindepth 1 -maxdepth 1";
    let (start, look) = (Instant::now(), || [processes, files].map(shell));
    let mut left = look();
    while left.iter().any(|it| !it.is_empty()) && start.elapsed() < limit {
        sleep(Duration::from_millis(10));
        left = look();
    }
    left[0].lines().for_each(|pid| _ = kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL));
    if !left[1].is_empty() {
        shell(&format!("{files} -exec rm -rf {{}} +"));
    }
    _ = fs::remove_file(format!("{SCRATCH}/go"));
    left.map(|it| !it.is_empty())
}
