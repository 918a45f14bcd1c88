//! Launches that run at the same time take different slots. Other users cannot get in their way, or in
//! that of a DVM, and a DVM ends with its allocation.

use nix::sys::signal::Signal::{SIGKILL, SIGSTOP, SIGTERM};

use crate::slurm::{batch, finished, slurm_with, submit};
use crate::support::*;

/// Says its host, and stays.
const STAY: &str = "sh -c 'echo ready $(hostname); exec sleep 999'";
const CPUS: &str = "awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status";
const STRANGER: &str = "setpriv --reuid 60001 --regid 60001 --clear-groups";
const TWO_BY_TWO: &str = "prun -H n1:2,n2:2 -n 2";

fn end(job: Running) {
    job.signal(SIGTERM);
    job.wait();
}

/// A command for ranks that print their host and then wait until there are `ranks` of them.
fn meet(ranks: u32) -> String {
    write("meet", "hostname; echo >>here; until [ $(wc -l <here) -ge $1 ]; do sleep .05; done");
    ok("rm -f here");
    format!("sh meet {ranks}")
}

/// Runs Python as another user, until it is killed.
fn stranger(code: &str) -> Running {
    let mut running = Running::start(format!(
        "{STRANGER} python3 -c \"import fcntl, os, socket, time\n{code}\nprint('ready', flush=True); time.sleep(999)\""
    ));
    running.stdout.expect("ready");
    running
}

#[test]
fn on_one_machine_only_the_first_job_is_bound() {
    cluster(|| {
        let prun = "taskset -c 0,1 prun --use-hwthread-cpus -n 2";
        let first = Running::ready(format!("{prun} {STAY}"));
        assert_eq!(ok(format!("{prun} {CPUS}")).sorted(), ["0-1", "0-1"]);
        for as_if_alone in ["--bind-to hwthread", "--mca rmaps_base_share_slots false"] {
            assert_eq!(ok(format!("{prun} {as_if_alone} {CPUS}")).sorted(), ["0", "1"]);
        }
        end(first);
        assert_eq!(ok(format!("{prun} {CPUS}")).sorted(), ["0", "1"]);

        let prun = "taskset -c 0,1 prun --map-by hwthread -n 1";
        let mut first = Running::start(format!("{prun} {STAY}"));
        first.stdout.expect("ready");
        assert_eq!(ok(format!("{prun} {CPUS}")).stdout, "1\n");
        end(first);

        // A job that is confined to other CPUs holds none of these slots.
        let mut first = Running::start(format!("taskset -c 0 prun -n 1 {STAY}"));
        first.stdout.expect("ready");
        assert_eq!(ok("taskset -c 1 prun -H head:1,n1:1 -n 1 hostname").stdout, "head\n");
        end(first);
    });
}

#[test]
fn a_job_goes_to_free_hosts_and_a_killed_jobs_slots_come_free() {
    cluster(|| {
        let first = Running::ready(format!("{TWO_BY_TWO} {STAY}"));
        assert_eq!(ok(format!("{TWO_BY_TWO} hostname")).sorted(), ["n2", "n2"]);
        assert_eq!(ok("prun -H 10.77.0.1:2,n2:2 -n 2 hostname").sorted(), ["n2", "n2"]);
        assert_eq!(ok(format!("{TWO_BY_TWO} -N 1 hostname")).sorted(), ["n1", "n2"]);
        assert_eq!(ok("prun -H n1:2,n2:2 hostname").sorted(), ["n1", "n1", "n2", "n2"]);
        assert_eq!(json(format!("{TWO_BY_TWO} --dry-run --json true"))["ranks"][0]["host"], "n1");

        // A stopped job still holds its slots.
        first.signal(SIGSTOP);
        ok(format!("pkill -STOP -P {}", first.pid()));
        assert_eq!(ok(format!("{TWO_BY_TWO} hostname")).sorted(), ["n2", "n2"]);
        ok(format!("pkill -CONT -P {}", first.pid()));

        first.signal(SIGKILL);
        first.wait();
        until(&format!("{TWO_BY_TWO} hostname | grep n1"));

        // A launch with no list of hosts holds the slots of its machine too.
        let local = Running::ready(format!("prun -n 2 {STAY}"));
        assert_eq!(ok("prun -H head:2,n1:2 -n 2 hostname").sorted(), ["n1", "n1"]);
        end(local);
    });
}

#[test]
fn launches_that_start_together_take_different_slots() {
    cluster(|| {
        let sweep =
            format!("seq 8 | xargs -P 8 -I x prun -H head:2,n1:2,n2:2,n3:2 -n 1 {}", meet(8));
        assert_eq!(ok(sweep).sorted().join(" "), "head head n1 n1 n2 n2 n3 n3");
    });
}

#[test]
fn an_ordinary_users_jobs_share_too_and_run_where_the_record_cannot_be_had() {
    cluster(|| {
        ok("cp $(which prun) .; chmod a+rx . prun");
        let prun = format!("{STRANGER} env HOME=/ taskset -c 0,1 ./prun --use-hwthread-cpus -n 2");
        let roots = Running::ready(format!("prun -n 2 {STAY}"));
        assert_eq!(ok(format!("{prun} {CPUS}")).sorted(), ["0", "1"]);
        let first = Running::ready(format!("{prun} {STAY}"));
        assert_eq!(ok(format!("{prun} {CPUS}")).sorted(), ["0-1", "0-1"]);
        // With this limit, prun cannot write its entry.
        assert_eq!(ok(format!("ulimit -f 0; {prun} {CPUS}")).sorted(), ["0", "1"]);
        end(first);
        end(roots);
    });
}

#[test]
fn jobs_share_a_slurm_allocation_and_are_warned_when_it_is_full() {
    slurm_with(&["-n", "2"], || {
        let nodes = "-N2 --ntasks-per-node=2";
        let output = batch(nodes, &format!("prun -n 2 {0} >a & prun -n 2 {0} >b & wait", meet(4)));
        assert_eq!((output.as_str(), ok("uniq a; uniq b").sorted()), ("", vec!["n1", "n2"]));

        // `-H` gives each job one of the two slots that n2 has.
        let script = format!("prun -H n2:1 {0} & prun -H n2:1 {0} & wait", meet(2));
        assert_eq!(batch(nodes, &script), "n2\nn2\n");

        let output = batch(nodes, &format!("seq 3 | xargs -P 3 -I x prun -n 2 {}", meet(6)));
        assert_eq!(output.matches("too few slots are free").count(), 1, "{output}");
        assert!(output.contains("--dvm"), "{output}");

        assert_eq!(batch("-n1", "prun prun echo nested"), "nested\n");
    });
}

#[test]
fn allocations_do_not_see_each_others_jobs() {
    slurm_with(&["-n", "2"], || {
        let salloc = "salloc -Q -N2 --ntasks-per-node=1 prun -n 1";
        let mut first = Running::start(format!(
            "{salloc} sh -c 'echo ready; until [ -e done ]; do sleep .05; done'"
        ));
        first.stdout.expect("ready");
        assert_eq!(ok(format!("{salloc} hostname; touch done")).stdout, "n1\n");
        first.wait().ended(0, &[]);
    });
}

#[test]
fn another_user_can_neither_read_nor_forge_nor_hide_the_record() {
    cluster(|| {
        let hides = stranger("f = open('/proc/self/ns/pid'); fcntl.lockf(f, fcntl.LOCK_SH)");
        let first = Running::ready(format!("{TWO_BY_TWO} {STAY}"));
        assert_eq!(ok(format!("{TWO_BY_TWO} hostname")).sorted(), ["n2", "n2"]);

        let worker = ok(format!("pgrep -P {}", first.pid())).stdout;
        let entry = ok(format!("find /proc/{}/fd -lname '*prun-slots*'", worker.trim())).stdout;
        sh(format!("{STRANGER} cat {entry}")).ended(1, &["Permission denied"]);

        // A true copy of the first job's entry, under the same name and with a lock of its own.
        let name = ok(format!("readlink {} | grep -o 'prun-slots-[0-9a-f]*'", entry.trim())).stdout;
        let hash = u64::from_str_radix(name.trim().rsplit('-').next().unwrap(), 16).unwrap();
        ok(format!("cat {} >entry; chmod a+r entry", entry.trim()));
        let forges = stranger(&format!(
            "m = os.memfd_create('{}'); os.write(m, open('entry', 'rb').read())
f = open('/proc/self/ns/pid'); fcntl.lockf(f, fcntl.LOCK_SH, 1, {} + (os.getpid() << 20) + m)",
            name.trim(),
            hash >> 44 << 42
        ));
        end(first);
        end(hides);
        assert_eq!(ok(format!("{TWO_BY_TWO} hostname")).sorted(), ["n1", "n1"]);
        end(forges);
    });
}

#[test]
fn another_users_sockets_block_no_command_and_take_no_name() {
    cluster(|| {
        ok("prun-ctl dvm start --name a -H n1:2");
        let claim = ok("grep -o 'prun-.*/named-.*' /proc/net/unix; prun-ctl dvm stop").stdout;
        let (dvms, _) = claim.rsplit_once('/').unwrap();
        let (user, _) = dvms.rsplit_once('/').unwrap();
        let names = [claim.trim().to_owned(), format!("{dvms}/1/x"), format!("{user}/Job/1/x")];
        let squatter = stranger(&format!(
            "all = [(socket.socket(socket.AF_UNIX), name) for name in ['{}']]
for s, name in all: s.bind(chr(0) + name); s.listen(0)",
            names.join("', '")
        ));
        ok("prun-ctl dvm start --name a -H n1:2");
        sh("prun-ctl dvm start --name a -H n1:2").ended(2, &["running already"]);
        assert_eq!(ok("prun-ctl ps; prun-ctl ps; prun --dvm -n 1 hostname").stdout, "n1\n");
        sh("prun-ctl signal TERM").ended(2, &["you have no job running"]);
        ok("prun-ctl dvm stop");

        let twice = "seq 2 | xargs -P 2 -I x prun-ctl dvm start --name a -H n1";
        let started = sh(twice).ended(123, &["running already"]).stdout;
        assert!(["a\n", ""].contains(&started.as_str()), "{started}");
        sh("prun-ctl dvm stop");
        end(squatter);
    });
}

#[test]
fn a_dvm_ends_with_its_slurm_allocation() {
    slurm_with(&["-n", "2"], || {
        let script = "prun-ctl dvm start >/dev/null; prun --dvm -n 1 hostname";
        for nodes in ["-N1", "-N2"] {
            assert_eq!(batch(nodes, script), "n1\n");
            assert_nothing_is_left();
            assert_eq!(ok(format!("salloc -Q {nodes} sh -c '{script}'")).stdout, "n1\n");
            assert_nothing_is_left();
        }
        let job = submit("-N2", &format!("{script}; sleep 999"));
        // Slurm would miss a process that the script starts while the job is cancelled.
        until("grep n1 out && pgrep -xf 'sleep 999'");
        ok(format!("scancel {job}"));
        finished();
    });
}

#[test]
fn a_dvm_outlives_the_step_that_started_it_and_a_controller_that_is_down() {
    slurm_with(&["-n", "1"], || {
        // This squeue fails twice as it does when the controller is down, and is then the real one.
        ok("mkdir bin; touch asked");
        write(
            "bin/squeue",
            format!(
                "#!/bin/sh\necho >>{WORK}/asked; [ $(wc -l <{WORK}/asked) -gt 2 ] && exec /usr/bin/squeue \"$@\"
                echo 'slurm_load_jobs error: Unable to contact slurm controller' >&2; exit 1"
            ),
        );
        let script = "chmod +x bin/squeue; PATH=$PWD/bin:$PATH srun prun-ctl dvm start >/dev/null
            until [ $(wc -l <asked) -gt 3 ]; do sleep .1; done; prun --dvm -n 1 hostname";
        assert_eq!(batch("-n1", script), "n1\n");
    });
}

#[test]
fn a_dvm_ends_with_its_grid_engine_job() {
    cluster_with(&["-n", "1", &format!("{ROOT}/tests/with-gridengine")], || {
        write("script", "prun-ctl dvm start >/dev/null; prun --dvm -n 1 hostname");
        ok("qsub -S /bin/bash -V -cwd -j y -o out -pe mpi 2 script");
        until("[ -z \"$(qstat)\" ]");
        assert_eq!(ok("cat out").stdout, "n1\n");
    });
}
