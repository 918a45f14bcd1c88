//! What the tests share.

mod cpu_share;
mod libraries;
mod shell;
pub mod tasks;

use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use self::cpu_share::CpuShare;
pub(crate) use self::libraries::for_each_library;
pub use self::libraries::{Library, peer};
pub use self::shell::{Ran, Running, Transcript, ok, sh};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// The working directory of a test. All its hosts see it.
pub const WORK: &str = "/run/testbed/work";
/// Two ways to place two ranks: on the launcher's machine, and on other hosts.
pub const PLACES: [&str; 2] = ["-H head:2", "-H n1,n2"];

/// For how many seconds a command may be silent. A condition may take half as long. The limits are below
/// prun's time-outs for a launch (60 s) and for a link (30 s). Its shorter time-outs can still hide a stall.
static TIME_LIMIT: AtomicU64 = AtomicU64::new(50);
const INSIDE: &str = "IN_TEST_CLUSTER";
/// The caller's variables that reach a test, by the start of their names. Any other, such as `SHELL` or
/// `SLURM_JOB_ID`, could change its result.
const INHERITED: [&str; 7] =
    ["HOME", "CARGO", "RUST", "INSTA_", "SEED", "RECORD_WITH", "REAL_MPIRUN"];

/// Runs the calling test on `head`, in a cluster with the hosts `n1` to `n3`.
pub fn cluster(test: impl FnOnce()) {
    cluster_with(&["-n", "3"], test);
}

/// Runs the calling test with the options of each of [`PLACES`].
pub fn everywhere(test: impl Fn(&str)) {
    cluster(|| {
        for place in PLACES {
            test(place);
            assert_nothing_is_left();
        }
    });
}

/// The test starts itself again, inside a `testbed` with these options.
pub fn cluster_with(options: &[&str], test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        fs::create_dir(WORK).unwrap();
        test();
        return assert_nothing_is_left();
    }
    let own_directory = Path::new(env!("CARGO_BIN_EXE_prun")).parent().unwrap().display();
    let is_inherited = |name: &[u8]| INHERITED.iter().any(|it| name.starts_with(it.as_bytes()));
    let _cpu_share = CpuShare::enter();
    // A test that runs in the background ignores SIGINT, and its children would inherit that.
    let output = Command::new("env")
        .args(["--default-signal", &format!("{ROOT}/tests/testbed")])
        .args(options)
        .arg(env::current_exe().unwrap())
        .args(["--include-ignored", "--exact", thread::current().name().unwrap()])
        .env_clear()
        .envs(env::vars_os().filter(|(name, _)| is_inherited(name.as_encoded_bytes())))
        .env(INSIDE, "1")
        .env("PATH", format!("{own_directory}:/usr/sbin:/usr/bin:/sbin:/bin"))
        .env("LC_ALL", "C")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if !(output.status.success() && report.contains("1 passed")) {
        // The harness shows a panic's message only when all tests have ended, many minutes later.
        _ = io::stderr().write_all(report.as_bytes());
        panic!("{report}");
    }
}

/// For a test whose work takes long on a busy machine. Inside its cluster, no other test is affected.
pub fn allow_more_time() {
    TIME_LIMIT.store(300, Relaxed);
}

fn time_limit() -> Duration {
    Duration::from_secs(TIME_LIMIT.load(Relaxed))
}

/// Waits until `observe` returns `Ok`.
pub fn eventually(mut observe: impl FnMut() -> Result<(), String>) {
    let start = Instant::now();
    while let Err(complaint) = observe() {
        assert!(start.elapsed() < time_limit() / 2, "{complaint}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Waits until `script` succeeds.
pub fn until(script: &str) {
    eventually(|| {
        Some(sh(script))
            .filter(|ran| ran.status != 0)
            .map_or(Ok(()), |ran| Err(format!("{script}\n{ran}")))
    });
}

/// Waits until a server on `host` listens on `port`. sshd goes to the background before it does.
pub fn until_listening(host: &str, port: u16) {
    until(&format!("ip netns exec {host} ss -Hltn sport = {port} | grep -q ."));
}

/// Checks that no session directory and no shared memory is left, and no process other than the
/// cluster's own.
pub fn assert_nothing_is_left() {
    let list = "ps -e -o pid=,stat=,comm= | grep -vE '^ *1 | Z|(sshd|ssh-agent|cluster-.*|ps|grep|ls|munged|slurm.*|sge_qmaster|sge_execd|etcd|kube.*|coredns|containerd)$' | grep -v \"^ *$$ \"
                ls -A $TMPDIR /dev/shm | grep -v '^/\\|^$'";
    eventually(|| {
        Some(sh(list).stdout)
            .filter(|left| !left.is_empty())
            .map_or(Ok(()), |left| Err(format!("left:\n{left}")))
    });
}

pub fn write(name: &str, content: impl AsRef<[u8]>) {
    fs::write(Path::new(WORK).join(name), content).unwrap();
}

/// Each rank's host and CPUs in a dry run, or prun's error if it refuses the job. Each host has two
/// packages, with two cores each and two threads per core.
pub fn placed(arguments: &str) -> String {
    let ran = sh(format!(
        "prun --dry-run --json --topology 'pack:2 numa:1 l3:1 core:2 pu:2' {arguments}"
    ));
    let Ok(answer) = serde_json::from_str::<serde_json::Value>(&ran.stdout) else {
        return ran.ended(2, &[]).stderr.lines().next().unwrap().replace("prun: error: ", "");
    };
    let rank = |rank: &serde_json::Value| {
        let cpus =
            rank["cpus"].as_array().into_iter().flatten().map(|it| it.as_u64().unwrap() as u32);
        format!("{}{}", rank["host"].as_str().unwrap(), rmaps::RangeSet::from_iter(cpus))
    };
    Vec::from_iter(answer["ranks"].as_array().unwrap().iter().map(rank)).join(" ")
}

/// The JSON that `script` prints.
pub fn json(script: impl AsRef<str>) -> serde_json::Value {
    serde_json::from_str(&ok(script).stdout).unwrap()
}

/// Makes the files that `tests/trees/NAME` lists, below the directory `NAME`.
pub fn plant_tree(name: &str) {
    ok(format!(
        "while read -r file text; do mkdir -p {name}/${{file%/*}}; echo -e \"$text\" >{name}/$file; done <{ROOT}/tests/trees/{name}"
    ));
}
