//! MPI in a task farm: in a template, through a prun inside a line, and through another launcher.

use crate::support::tasks::*;
use crate::support::*;

/// Waits until this many tasks of the farm wait for slots.
fn until_waiting(count: u32) {
    until(&format!("[ $(prun-ctl ps --json | grep -o '\"waiting\"' | wc -l) = {count} ]"));
}

fn mpi_runs_in_templates_and_in_lines(library: Library) {
    cluster(|| {
        library.build("examples/ring.c");
        let ring = |ranks: u32, nodes: u32| format!("ring ok: ranks={ranks} nodes={nodes}\n");
        let farm = "prun -q --keep-order -H n1:2,n2:2";
        assert_eq!(ok(format!("{farm} -n 2 --array 1-3 ./ring")).stdout, ring(2, 1).repeat(3));
        assert_eq!(ok(format!("{farm} -n 4 --array 1 ./ring")).stdout, ring(4, 2));
        assert_eq!(ok(format!("{farm} --array 1-2 ./ring")).stdout, ring(1, 1).repeat(2));

        // Any ssh that a task calls would fail.
        ok("mkdir run7 bin; ln -s $(type -P prun) bin/mpirun; ln -s /bin/false bin/ssh");
        write_tasks(&[
            "cd run7 && prun -n 4 ../ring >log && cat log",
            "mpirun -np 3 ./ring",
            "prun -n 2 -N 2 ./ring",
            "prun ./ring",
            "prun --map-by ppr:2:node ./ring",
            "prun -n 2 --map-by ppr:1:node ./ring",
        ]);
        let ran = ok(format!("{farm} -x PATH=$PWD/bin:$PATH --tasks tasks"));
        assert_eq!(
            ran.stdout,
            [ring(4, 2), ring(3, 2), ring(2, 1), ring(1, 1), ring(2, 1), ring(2, 2)].concat()
        );
        assert_eq!(ok("echo prun ./ring | prun -q -H head:3 -n 3 --tasks -").stdout, ring(3, 1));

        library.build("tests/programs/misbehave.c");
        sh(format!("{farm} -n 2 --array 7 ./misbehave abort {{}}"))
            .ended(7, &["1 task aborted with code 7"]);
    });
}

for_each_library!(open_mpi_4: OpenMpi4, mpich_4: Mpich4 => { mpi_runs_in_templates_and_in_lines });

#[test]
fn an_inner_prun_has_its_own_input_environment_and_status() {
    in_each_place(|prun| {
        write_tasks(&[
            "seq 100000 | prun -n 2 sh -c '[ $PRUN_RANK = 1 ] || wc -l'",
            "cd /usr; A=b prun -n 2 sh -c 'echo $A $PWD $PRUN_TASK'",
            "prun -n 2 sh -c 'exit 3' 2>/dev/null; echo status $?",
            "prun -n 1 echo a & prun -n 1 echo a & wait",
            "prun -H absent -n 1 echo here 2>warning; grep -c warning: warning",
            "prun -n 1 prun -n 3 echo nested",
        ]);
        assert_eq!(
            ok(format!("{prun} -q --keep-order --tasks tasks")).stdout,
            "100000\nb /usr 2\nb /usr 2\nstatus 3\na\na\nhere\n1\nnested\nnested\nnested\n"
        );
    });
}

#[test]
fn lent_slots_start_no_more_lines() {
    in_each_place(|prun| {
        // Each launch needs both slots, so the other line has to lend its own.
        let launch = "prun -n 2 sh -c 'sleep 0.05; ls running | wc -l'";
        write("line", format!("touch running/$PRUN_TASK; {launch}; rm running/$PRUN_TASK"));
        ok("mkdir running");
        let ran = ok(format!("yes . ./line | head -8 | {prun} -q --tasks -"));
        assert!(ran.sorted().len() == 16 && ran.sorted().last() <= Some(&"2"), "{ran}");
    });
}

#[test]
fn small_tasks_fill_a_gap_and_do_not_starve_a_large_launch() {
    cluster(|| {
        write_await();
        // The launch cannot start before the first task ends. Meanwhile the third slot is in use.
        let start = "echo ./await go; echo prun -n 3 touch large; ./await waits";
        let small = "yes 'touch gap; [ -e large ] || sleep 0.05' | while read -r line && [ ! -e large ]; do echo \"$line\"; sleep 0.01; done";
        let farm = Running::start(format!("prun -q -H n1:2,n2 --tasks <({start}; {small})"));
        until_waiting(1);
        ok("touch waits; ./await gap; touch go");
        farm.wait().ended(0, &[]);
    });
}

#[test]
fn a_wait_that_can_never_end_is_reported() {
    in_each_place(|prun| {
        write_tasks(&["echo fine", "prun -n 3 true"]);
        sh(format!("{prun} --tasks tasks"))
            .ended(2, &["3 ranks can never fit", "tasks:2: prun -n 3 true", "1 succeeded"]);
    });
}

#[test]
fn a_launch_that_waits_for_a_lost_node_is_refused() {
    cluster(|| {
        write_await();
        write_tasks(&[
            "[ $PRUN_TASK_TRY = 2 ] || { hostname >host; sleep 999; }",
            "prun -n 2 true",
        ]);
        let farm = Running::start("prun -H n1,n2 --tasks tasks");
        until_waiting(1);
        until("[ -s host ]");
        kill_daemon("$(cat host)");
        farm.wait().ended(2, &["2 ranks can never fit", "1 succeeded, 1 failed"]);
    });
}

#[test]
fn the_wait_for_slots_is_not_run_time() {
    cluster(|| {
        // The last launch waits for 4 s, and each runs for 1 s.
        let farm = "prun -q -H head:5 --run-timeout 3.5 --tasks -";
        ok(format!("yes 'prun -n 5 sleep 1' | head -5 | {farm}"));
    });
}

#[test]
fn another_launcher_sees_only_the_share() {
    cluster(|| {
        write_await();
        for mpirun in ["mpirun.openmpi --allow-run-as-root", "mpiexec.hydra"] {
            let line =
                format!("touch $PRUN_TASK; ./await 1 2; echo $(hostname) $({mpirun} hostname)");
            write_tasks(&[&line, &line]);
            let ran = ok("rm -f 1 2; prun -q -H n1:3,n2:3 -n 3 --tasks tasks");
            assert_eq!(ran.sorted(), ["n1 n1 n1 n1", "n2 n2 n2 n2"], "{mpirun}");
            // Open MPI 4 warns about setpgid if its ssh starts too quickly.
            let ran = sh(format!("echo {mpirun} hostname | prun -q -H n1:2,n2,n3 -n 3 --tasks -"))
                .ended(0, &[]);
            assert!(ran.stderr.lines().all(|line| line.contains("setpgid")), "{ran}");
            assert_eq!(ran.sorted(), ["n1", "n1", "n2"], "{mpirun}");
        }
    });
}

#[test]
fn a_farm_in_a_task_keeps_to_the_share() {
    cluster(|| {
        write_tasks(&["prun --array 1-2 true"]);
        let ran = sh("prun -q -H n1:2,n2:2 -n 3 --tasks tasks").ended(0, &["the 3 slots were"]);
        assert!(!ran.stderr.contains("warning"), "{ran}");
    });
}
