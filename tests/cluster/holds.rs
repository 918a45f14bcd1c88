//! Holding ranks at exec, and the table of ranks that MPIR debuggers read.

use nix::sys::signal::Signal;

use crate::support::*;

/// Each rank leaves a file as soon as it runs.
const RANK: &str = "sh -c ': >ran.$PRUN_RANK; echo $PRUN_RANK $$'";
/// The state of each such rank. The pattern leaves out other shells, such as gdb's.
const STATES: &str = "ps -o state= -p $(pgrep -d, -f '^sh -c : >ran') | tr -d '\\n'";

fn lines_starting<'a>(text: &'a str, start: &str) -> Vec<Vec<&'a str>> {
    let lines = text.lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.split(' ').collect()).collect()
}

#[test]
fn ranks_are_held_at_exec_until_they_are_released() {
    everywhere(|place| {
        let mut job =
            Running::start(format!("prun {place} --stop-on-exec --hang-timeout 3 {RANK}"));
        job.stderr.expect("prun: 2 ranks are held at exec\n  hint: prun-ctl debug");
        // Ctrl-Z and fg do not release them.
        ok("prun-ctl signal STOP; prun-ctl signal CONT; sleep 4.5");
        assert_eq!(ok(format!("{STATES}; find -name 'ran.*'")).stdout, "TT");
        assert_eq!(json("prun-ctl ps --json")["jobs"][0]["state"], "held");
        ok("prun-ctl release");
        assert_eq!(job.wait().ended(0, &[]).sorted().len(), 2);
        ok("rm ran.0 ran.1");
    });
}

#[test]
fn no_held_rank_survives_the_end_of_prun() {
    everywhere(|place| {
        for (signal, status) in [(Signal::SIGTERM, 143), (Signal::SIGKILL, -9)] {
            let mut job = Running::start(format!("prun {place} --stop-on-exec sleep 999"));
            job.stderr.expect("held");
            job.signal(signal);
            job.wait().ended(status, &[]);
            assert_nothing_is_left();
        }
    });
}

#[test]
fn a_job_in_a_dvm_is_held_alone() {
    cluster(|| {
        ok("prun-ctl dvm start -H n1:2,n2:2");
        let mut job = Running::start(format!("prun --dvm -N 1 --rtos stop-on-exec {RANK}"));
        job.stderr.expect("held");
        ok("prun --dvm -N 1 true; ! [ -e ran.0 ] && prun-ctl release");
        job.wait().ended(0, &[]);
        ok("[ -e ran.1 ] && prun-ctl dvm stop");
    });
}

#[test]
fn what_cannot_be_held_or_released_is_refused() {
    cluster(|| {
        sh("prun --array 1-2 --stop-on-exec true").ended(2, &["cannot use --stop-on-exec"]);
        sh("prun -n 1 --stop-on-exec ./absent").ended(127, &["cannot find"]);
        let job = Running::ready("prun -n 2 sh -c 'echo ready; exec sleep 999'");
        sh("prun-ctl release").ended(2, &["the job is running, and not held"]);
        job.signal(Signal::SIGTERM);
        job.wait();
    });
}

#[test]
fn the_table_has_each_ranks_host_program_and_pid() {
    cluster(|| {
        let ran = ok(format!("prun -H n1,n2 --output-proctable {RANK}"));
        let pid = |rank| lines_starting(&ran.stdout, rank)[0][1];
        let row = |rank, host| {
            format!("(rank, host, exe, pid) = ({rank}, {host}, /usr/bin/sh, {})\n", pid(rank))
        };
        assert!(ran.stdout.starts_with(&(row("0", "n1") + &row("1", "n2"))), "{ran}");
        let in_file =
            ok("prun --output-proctable=table -n 1 true : -n 2 /bin/echo -n; cut -d, -f4,6 table");
        assert_eq!(
            in_file.stdout,
            " pid) = (0, /usr/bin/true\n pid) = (1, /bin/echo\n pid) = (2, /bin/echo\n"
        );
    });
}

#[test]
fn an_mpir_debugger_launches_a_job_whose_ranks_wait_for_it() {
    cluster(|| {
        write("list", format!("echo states $({STATES}) $(find -name 'ran.*')"));
        // The debugger keeps the launcher stopped for longer than a link may be silent.
        let ran = sh(format!(
            "strip -o prun $(type -P prun)
             WHILE_HELD='sleep 3; sh list' gdb -q -batch -nx -x {ROOT}/tests/programs/mpir.gdb --args \
             ./prun -H head,n1,n2:2 --mca plm_base_link_timeout 2 {RANK}"
        ));
        assert!(
            ran.stdout.contains("states TTTT\n") && ran.stdout.contains("exited normally"),
            "{ran}"
        );
        let rows = lines_starting(&ran.stdout, "rank ");
        assert_eq!(Vec::from_iter(rows.iter().map(|row| row[2])), ["head", "n1", "n2", "n2"]);
        for row in rows {
            assert_eq!(row[3], "/usr/bin/sh");
            assert!(ran.stdout.contains(&format!("\n{} {}\n", row[1], row[4])), "{ran}");
        }
    });
}

#[test]
fn an_mpir_debugger_finds_the_table_of_a_running_job_in_each_try() {
    cluster(|| {
        let rank = "sh -c 'echo $$ >pid.$PRUN_RESTART_COUNT.$PRUN_RANK; exec sleep 999'";
        let job = Running::start(format!("prun -H n1,n2 --max-restarts 1 {rank}"));
        for count in 0..2 {
            until(&format!(
                "gdb -q -batch -nx -p {} -ex 'p *(int *)&MPIR_proctable_size' \
                 -ex 'p *(int *)&(*(char ***)&MPIR_proctable)[5]' 2>&1 | grep -A1 -x '$1 = 2' | grep -x \".2 = $(<pid.{count}.1)\"",
                job.pid()
            ));
            ok(format!("kill -KILL $(<pid.{count}.1)"));
        }
        job.wait().ended(137, &[]);
    });
}

#[test]
fn a_rank_that_another_debugger_has_stopped_trips_no_sensor() {
    cluster(|| {
        let rank =
            "sh -c 'echo $$ >pid.$PRUN_RANK; until [ -e done ]; do echo ready; sleep 0.1; done'";
        let job = Running::ready(format!("prun -H n1 --hang-timeout 3 {rank}"));
        sh("gdb -q -batch -nx -p $(<pid.0) -ex 'shell sleep 5; touch done'").ended(0, &[]);
        job.wait().ended(0, &[]);
    });
}
