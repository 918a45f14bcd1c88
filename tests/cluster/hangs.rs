//! What long jobs need besides restarts: noticing a hang, naming a kill for memory, and signals
//! that spare a rank's children.

use nix::sys::signal::Signal;

use crate::support::*;

/// Runs `work` ten times a second, for longer than a limit of 4 s needs to run out.
fn for_six_seconds(work: &str) -> String {
    format!("sh -c 'for i in $(seq 60); do {work}; sleep 0.1; done'")
}

/// Starts all commands at once, and checks that each succeeds.
fn all_succeed(commands: &[String]) {
    for job in Vec::from_iter(commands.iter().map(Running::start)) {
        job.wait().ended(0, &[]);
    }
}

#[test]
fn a_quiet_job_ends_with_its_stacks() {
    everywhere(|place| {
        let ran = sh(format!("prun {place} --hang-timeout 2 sh -c 'echo once; exec sleep 999'"))
            .ended(124, &["no rank has shown progress for 2 s", "stack of ranks 0-1", "nanosleep"]);
        assert!(!ran.stderr.contains("most ranks"), "{ran}");
        sh(format!("prun {place} --hang-timeout 2 -n 1 true : -n 1 sleep 999"))
            .ended(124, &["stack of rank 1 "]);
    });
}

#[test]
fn one_active_rank_keeps_the_job_alive() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/watched.c");
        // Rank 0 is quiet until a moment after rank 1 has ended.
        let job = |name: &str, options: &str, active: &str| {
            write(name, format!("{active} && touch {name}.done"));
            format!(
                "prun -H n1,n2 --hang-timeout 4 {options} \
                 -n 1 sh -c 'until [ -e {name}.done ]; do sleep 0.1; done; sleep 0.8' : -n 1 sh {name}"
            )
        };
        all_succeed(&[
            job("output", "", &for_six_seconds("printf .")),
            job(
                "file",
                "--mca psensor_file_path progress.%r",
                &for_six_seconds("touch progress.1"),
            ),
            job("heartbeat", "", "./watched beats"),
        ]);
    });
}

#[test]
fn a_job_that_was_active_again_can_still_hang() {
    cluster(|| {
        let taking_turns = "sh -c 'for i in $(seq 60); do [ $((i / 30)) != $((1 - PRUN_RANK)) ] || echo $i; sleep 0.1; done; exec sleep 999'";
        let ran =
            sh(format!("prun -H n1,n2 --hang-timeout 2 {taking_turns}")).ended(124, &["hangs"]);
        assert_eq!(ran.stdout.lines().count(), 59);
    });
}

#[test]
fn a_file_has_its_own_limit_only_if_that_was_set() {
    cluster(|| {
        sh("prun -n 1 --hang-timeout 99 --mca psensor_file_path absent --mca psensor_file_timeout 0.25 sleep 999")
            .ended(124, &["left absent unchanged"]);
    });
}

#[test]
fn a_stop_and_a_slow_reader_are_not_a_hang() {
    cluster(|| {
        let job = Running::ready(
            "prun -H n1,n2 --hang-timeout 2 sh -c 'echo ready; until [ -e go ]; do sleep 0.1; done'",
        );
        ok("prun-ctl signal STOP");
        ok("set -o pipefail; prun -H n3 --hang-timeout 2 head -c 50M /dev/zero | (sleep 4; wc -c)");
        ok("touch go; prun-ctl signal CONT");
        job.wait().ended(0, &[]);
    });
}

#[test]
fn the_mpi_rank_that_others_wait_for_is_named() {
    cluster(|| {
        Library::OpenMpi4.build("tests/programs/straggler.c");
        sh("OMPI_MCA_mpi_yield_when_idle=1 prun -H n1:2,n2 --hang-timeout 5 ./straggler").ended(
            124,
            &[
                "not where most ranks are: rank 1 on n1\n",
                "pause",
                "stack of ranks 0,2 on n[1-2]:\n    PMPI_Allreduce",
            ],
        );
    });
}

#[test]
fn the_pytorch_rank_that_others_wait_for_is_named() {
    cluster(|| {
        let ran = sh(format!(
            "PATH=$PATH:{ROOT}/target/py-spy/bin GLOO_SOCKET_IFNAME=eth0 prun -H n1:2,n2 --personality torch \
             --hang-timeout 5 python3 {ROOT}/tests/programs/straggler.py"
        ))
        .ended(
            124,
            &[
                "not where most ranks are: rank 1 on n1\n",
                "load_batch at straggler.py:9\n    train at straggler.py:22\n",
                "stack of ranks 0,2 on n[1-2]:\n",
                "    all_reduce at ",
            ],
        );
        assert!(ran.stderr.lines().count() < 25, "{ran}");
    });
}

#[test]
fn long_and_many_stacks_are_cut_and_a_missing_py_spy_is_named() {
    cluster(|| {
        let deep = "import os, time\ndef down(n): down(n - 1) if n else time.sleep(999)\nprint(flush=True)\ndown(30 + int(os.environ['PRUN_RANK']))";
        write("deep.py", deep);
        let python = format!("{ROOT}/target/py-spy/bin/python3");
        let ran = sh(format!("prun -H n1:10 --hang-timeout 5 {python} deep.py"))
            .ended(124, &["    ...\n", "<module> at deep.py:4", "other stacks, not shown: 4"]);
        assert_eq!(ran.stderr.matches("stack of").count(), 6);
        sh("prun -n 1 --hang-timeout 1 python3 deep.py")
            .ended(124, &["no Python stack of rank 0 on head: py-spy is not installed"]);
    });
}

#[test]
fn a_farm_ends_only_the_task_that_hangs() {
    cluster(|| {
        let task = "sh -c '[ {} = 2 ] && exec sleep 999; echo done {}'";
        for size in ["", "-n 2"] {
            let ran = sh(format!("prun -H n1:2 --array 1-3 {size} --hang-timeout 3 {task}"));
            assert!(ran.status != 0 && ran.stdout.contains("done 3"), "{ran}");
            assert!(ran.stderr.contains("1 task showed no progress for 3 s"), "{ran}");
        }
        sh("echo true | prun --tasks - --hang-timeout 1")
            .ended(2, &["a task farm cannot use --hang-timeout"]);
    });
}

/// A real cgroup with a limit of 64 MiB and no swap. It is removed when this is dropped.
struct Cgroup(String);

impl Cgroup {
    fn new() -> Self {
        let made = ok("set -e; name=prun-test-$(cat /proc/sys/kernel/random/uuid)
            if own=$(grep -oP '^\\d+:memory:\\K.*' /proc/self/cgroup); then
                cd /sys/fs/cgroup/memory$own; mkdir $name; cd $name
                echo 64M >memory.limit_in_bytes; echo 0 >memory.swappiness
            else
                cd /sys/fs/cgroup; mkdir $name; cd $name
                echo 64M >memory.max; [ ! -e memory.swap.max ] || echo 0 >memory.swap.max
            fi
            printf %s $PWD");
        Self(made.stdout)
    }

    fn around(&self, command: &str) -> String {
        format!("echo $$ >{}/cgroup.procs; exec {command}", self.0)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        until(&format!("rmdir {}", self.0));
    }
}

#[test]
fn a_kill_at_a_real_memory_limit_is_recognised() {
    cluster(|| {
        let (ours, others) = (Cgroup::new(), Cgroup::new());
        let (greedy, mention) = ("tail /dev/zero", "killed a process for lack of memory");
        // The daemon reads the count just after it has started the rank.
        let started = "prun-ctl ps >/dev/null";
        let job = |script: &str| sh(ours.around(&format!("prun -n 1 sh -c '{started}; {script}'")));
        job(&format!("exec {greedy}")).ended(137, &["rank 0 on head ran out of memory"]);
        job(&format!("{greedy}; exit 3")).ended(3, &["exited with status 3", mention]);
        assert!(!job(&format!("{greedy}; true")).ended(0, &[]).stderr.contains("prun"));

        let once = format!("sh -c '{started}; [ $PRUN_RESTART_COUNT = 1 ] || exec {greedy}'");
        sh(ours.around(&format!("prun --max-restarts 1 -n 1 {once}")))
            .ended(0, &["restart 1 of 1: rank 0 on head ran out of memory"]);

        write("neighbour", others.around(greedy));
        job("sh neighbour; kill -9 $$").ended(137, &["killed by SIGKILL"]);
        assert!(!job("sh neighbour; exit 3").ended(3, &[]).stderr.contains(mention));
    });
}

/// The counter is a file of ours here, since a machine has only one version of the memory controller.
#[test]
fn the_counter_of_cgroup_version_2_is_read() {
    cluster(|| {
        let set =
            |count| format!("printf \"oom 9\\noom_kill {count}\\n\" >/sys/fs/cgroup/memory.events");
        ok(format!("mount -t tmpfs tmpfs /sys/fs/cgroup; {}", set(1)));
        sh(format!("prun -n 1 sh -c 'prun-ctl ps; {}; kill -9 $$'", set(2)))
            .ended(137, &["ran out of memory"]);
    });
}

/// A rank with a data loader. At each signal it asks the loader for a batch, and after TERM it exits.
const TRAINER: &str = "
import os, signal, subprocess
loader = subprocess.Popen('cat', stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
# This child ends only by a signal.
subprocess.Popen(['sleep', '999'])
signals = {signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, signals)
print('ready', flush=True)
while True:
    name = signal.sigwait(signals).name
    try:
        loader.stdin.write(b'batch')
        answer = loader.stdout.read(5).decode() or 'no loader'
    except OSError:
        answer = 'no loader'
    os.write(1, f'{name} {answer}\\n'.encode())
    if name == 'SIGTERM':
        os._exit(0)
";

#[test]
fn signals_can_spare_a_ranks_children() {
    everywhere(|place| {
        write("trainer.py", TRAINER);
        for (option, answer) in [("--signal-ranks-only", "batch"), ("", "no loader")] {
            let mut job =
                Running::ready(format!("prun {place} --grace 999 {option} python3 trainer.py"));
            job.signal(Signal::SIGUSR1);
            (0..2).for_each(|_| job.stdout.expect(&format!("SIGUSR1 {answer}\n")));
            job.signal(Signal::SIGTERM);
            (0..2).for_each(|_| job.stdout.expect(&format!("SIGTERM {answer}\n")));
            job.wait().ended(143, &[]);
        }
    });
}

#[test]
fn spared_children_are_still_stopped_and_killed() {
    cluster(|| {
        let job = Running::ready(
            "prun -H n1,n2 --mca pfexec_base_signal_ranks_only 1 --grace 0.2 \
             sh -c 'trap \"\" TERM; sleep 999 & echo ready; wait'",
        );
        until("[ $(pgrep -cx sleep) = 2 ]");
        ok("prun-ctl signal STOP");
        until("[ $(pgrep -cx -r T sleep) = 2 ]");
        ok("prun-ctl signal CONT");
        until("[ $(pgrep -cx -r S sleep) = 2 ]");
        job.signal(Signal::SIGTERM);
        job.wait().ended(143, &["did not end within 0.2 s"]);
    });
}

#[test]
fn a_program_below_a_wrapper_script_still_gets_its_grace_period() {
    cluster(|| {
        write("trainer.py", TRAINER);
        let job = Running::ready(
            "prun -H n1,n2 --signal-ranks-only --grace 999 sh -c 'python3 trainer.py; true'",
        );
        job.signal(Signal::SIGTERM);
        assert_eq!(job.wait().ended(143, &[]).stdout.matches("SIGTERM").count(), 2);
    });
}

#[test]
fn the_wrapper_script_in_the_manual_passes_signals_on() {
    cluster(|| {
        write("train.py", TRAINER);
        ok(format!(
            "sed -n '/^python train.py .* &$/,/^exit/p' {ROOT}/docs/long-jobs*.md | sed s/^python/python3/ >wrapper
             mkdir home; touch checkpoint.pt"
        ));
        let mut job = Running::ready(
            "prun -H n1,n2 --signal-ranks-only --grace 999 sh -c 'HOME=home exec bash wrapper'",
        );
        for signal in [Signal::SIGUSR1, Signal::SIGTERM] {
            job.signal(signal);
            (0..2).for_each(|_| job.stdout.expect(&format!("{signal} batch\n")));
        }
        job.wait().ended(143, &[]);
        ok("ls home/checkpoint.pt");
    });
}
