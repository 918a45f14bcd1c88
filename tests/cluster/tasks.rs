//! A task farm's lines and templates: what runs, with which arguments and variables, and where.

use crate::slurm::{batch, slurm_with};
use crate::support::tasks::*;
use crate::support::*;

#[test]
fn lines_run_once_each_as_bash_would_run_them() {
    in_each_place(|prun| {
        write("bare", "[[ $1 == a ]] && echo no interpreter line\n");
        ok("chmod +x bare; touch one.in two.in");
        write_tasks(&[
            "sh -c 'sleep 0.1; echo late' &>late; cat late",
            "echo {1..3} *.in {} {#}",
            "./bare a",
            "A=1 printenv A",
            "printf %s-%s\\\\n a b # a comment",
            "echo -e 'a\\x41'",
            "cat; echo no input",
            "cd /",
            "pwd",
            "echo $FROM_LAUNCHER",
        ]);
        let ran = ok(format!("echo x | FROM_LAUNCHER=yes {prun} -q --keep-order --tasks tasks"));
        let start = "late\n1 2 3 one.in two.in {} {#}\nno interpreter line\n1\na-b\naA\nno input";
        assert_eq!(ran.stdout, format!("{start}\n{WORK}\nyes\n"));

        write_tasks(&["echo ${BASH_VERSION-no bash}"]);
        let ran = ok(format!("{prun} -q --mca farm_base_shell dash --tasks tasks"));
        assert_eq!(ran.stdout, "no bash\n");
        sh(format!("{prun} --mca farm_base_shell absent --tasks tasks")).ended(127, &["absent"]);
        sh(format!("echo absent | {prun} --tasks -")).ended(127, &["absent: command not found"]);
        sh(format!("echo ./one.in | {prun} --tasks -")).ended(126, &["Permission denied"]);
    });
}

#[test]
fn a_task_knows_its_number_and_its_slot() {
    in_each_place(|prun| {
        let line = "touch $PRUN_TASK; ./await 1 2; echo $PRUN_TASK $PARALLEL_SEQ $LAUNCHER_JID $PRUN_TASK_TRY; echo slot $PARALLEL_JOBSLOT $LAUNCHER_TSK_ID";
        write_tasks(&[line, "", "# Not a task.", line]);
        let ran = ok(format!("{prun} -q --tasks tasks"));
        assert_eq!(ran.sorted(), ["1 1 1 1", "2 2 2 1", "slot 1 0", "slot 2 1"]);
    });
}

#[test]
fn tasks_start_while_the_pipe_is_open() {
    in_each_place(|prun| {
        let writer = "echo touch 1; ./await 1; echo touch 2; ./await 2";
        sh(format!("{{ {writer}; }} | {prun} --tasks -")).ended(0, &["2 succeeded"]);
        let writer = "echo 3; ./await 3; echo 4; ./await 4";
        sh(format!("{prun} --each <({writer}) touch {{}}")).ended(0, &["2 succeeded"]);
    });
}

#[test]
fn files_are_read_as_users_save_them() {
    cluster(|| {
        write("saved", "\u{feff}echo a\r\n\r\n  # comment\r\n\t\r\necho b\r\necho c");
        assert_eq!(ok("prun -q --keep-order --tasks saved").stdout, "a\nb\nc\n");
        let ran = ok("prun -q --keep-order --each saved printf '<%s>' {}");
        assert_eq!(ran.stdout, "<echo a><echo b><echo c>");
        write("old", "# comment\recho a\recho b\r");
        sh("prun --tasks old").ended(2, &["old: the lines end with a carriage return alone"]);
        sh("prun --tasks /dev/null").ended(0, &["0 tasks"]);

        write("long", format!("echo first\necho {}\n", "x".repeat(100_000)));
        let ran = sh("prun --tasks long").ended(2, &["long:2", "100000 bytes"]);
        assert_eq!(ran.stdout, "first\n");
        sh("ulimit -v 400000; prun --tasks /dev/zero").ended(2, &["/dev/zero:1"]);
    });
}

#[test]
fn a_value_stays_one_argument_and_meets_no_shell() {
    in_each_place(|prun| {
        let values =
            b"two  words\n'single' \"double\"\n--help\n:\n{}{#}\n$(touch run);*\n\xff\xfe.\n";
        write("values", values);
        for ranks in [1, 2] {
            let farm = format!("{prun} -q --keep-order -n {ranks} --each values");
            let print = "sh -c '[ $PRUN_RANK = 1 ] || printf \"%s\\n\" \"$@\"' -";
            ok(format!("{farm} {print} {{}} | cmp - values"));
            for (option, name) in [("", "PRUN_TASK_VALUE"), ("-x 'V={}'", "V")] {
                let print = format!("sh -c '[ $PRUN_RANK = 1 ] || printenv {name}'");
                ok(format!("{farm} {option} {print} | cmp - values"));
            }
        }
        ok("[ ! -e run ]");
    });
}

#[test]
fn an_array_fills_arguments_and_directories() {
    in_each_place(|prun| {
        let ran = ok(format!("{prun} -q --keep-order --array 0-4:2,08-09 echo {{#}}:in.{{}}"));
        assert_eq!(ran.stdout, "1:in.0\n2:in.2\n3:in.4\n4:in.08\n5:in.09\n");

        ok("mkdir run1 run3");
        for ranks in [1, 2] {
            let ran = sh(format!("{prun} -n {ranks} --keep-order --array 1-3 --wdir run{{}} pwd"))
                .ended(2, &["run2", "2 succeeded, 1 failed"]);
            let expected = [1, 3].map(|it| format!("{WORK}/run{it}\n").repeat(ranks));
            assert_eq!(ran.stdout, expected.concat());
        }
        sh(format!("{prun} --array 1-3 ./absent")).ended(127, &["3 tasks", "./absent"]);
    });
}

#[test]
fn no_two_tasks_share_a_core_or_a_gpu() {
    cluster(|| {
        write_await();
        plant_tree("nvidia");
        let cpus = "awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status";
        write("cpus", format!("touch $PRUN_TASK; ./await 1 2; {cpus}"));
        write(
            "gpus",
            "touch $PRUN_TASK; ./await 1 2; mkdir gpu$CUDA_VISIBLE_DEVICES && sleep 0.1 && rmdir gpu$CUDA_VISIBLE_DEVICES && echo $CUDA_VISIBLE_DEVICES",
        );
        for inner in ["", "prun -n 1"] {
            let farm = "taskset -c 0,1 prun -q --use-hwthread-cpus --tasks -";
            let ran = ok(format!("rm -f 1 2; yes '{inner} sh cpus' | head -2 | {farm}"));
            assert_eq!(ran.sorted(), ["0", "1"], "{inner}");
        }
        for host in ["head", "n1"] {
            let farm = format!(
                "prun -q -H {host}:4 --mca pgpu_base_root {WORK}/nvidia -x CUDA_VISIBLE_DEVICES=2,1 --tasks -"
            );
            let one_gpu = "--gpus-per-rank 1";
            for (outer, inner) in
                [(one_gpu, ""), (one_gpu, "prun -n 1"), ("", "prun -n 1 --gpus-per-rank 1")]
            {
                let tasks = format!("rm -f 1 2; yes '{inner} sh gpus' | head -2");
                assert_eq!(ok(format!("{tasks} | {farm} {outer}")).sorted(), ["1", "2"], "{inner}");
                let ran = ok(format!("yes '{inner} sh gpus' | head -6 | {farm} {outer}"));
                assert!(ran.sorted().iter().all(|it| ["1", "2"].contains(it)), "{ran}");
            }
        }
    });
}

#[test]
fn memory_limits_how_many_tasks_share_a_host() {
    cluster(|| {
        let most = "$(awk '/MemTotal/ { print int($2 * 0.6) }' /proc/meminfo)k";
        let alone = "sh -c 'mkdir $(hostname) && sleep 0.1 && rmdir $(hostname)'";
        ok(format!("prun -q -H head:4,n1:4 --memory-per-rank {most} --array 1-6 {alone}"));
        let ran = ok(format!("prun -H head:4,n1:4 -n 2 --memory-per-rank {most} hostname"));
        assert_eq!(ran.sorted(), ["head", "n1"]);
    });
}

#[test]
fn a_task_that_can_never_fit_fails_and_is_named() {
    cluster(|| {
        write_tasks(&["# A comment.", "echo a", "echo b"]);
        for size in ["-n 3", "--memory-per-rank 9000g", "--gpus-per-rank 1"] {
            sh(format!("prun -H n1,n2 {size} --tasks tasks"))
                .ended(2, &["can never fit", "tasks:2: echo a", "2 failed"]);
        }
        // With no host list, or with --oversubscribe, it takes all slots.
        for options in ["", "-H n1,n2 --oversubscribe"] {
            let ran =
                ok(format!("prun -q {options} -n $(($(nproc) + 2)) --array 1-2 echo | wc -l"));
            assert_eq!(ran.stdout, ok("echo $((2 * $(nproc) + 4))").stdout);
        }
    });
}

#[test]
fn wrong_options_are_refused_before_any_task_runs() {
    cluster(|| {
        write_tasks(&["touch ran"]);
        for (options, words) in [
            ("--retries 2 touch ran", "--retries is for a task farm"),
            ("--tasks tasks --resume", "--resume needs the log"),
            ("--each tasks --array 1-2 touch ran", "only one of"),
            ("--tasks tasks touch ran", "whole commands"),
            ("--tasks absent", "cannot read tasks from absent"),
            ("--tasks .", "cannot read tasks from ."),
            ("--tasks tasks --stdin all", "cannot use --stdin"),
            ("--tasks tasks --dry-run", "cannot use --dry-run"),
            ("--tasks tasks --task-log absent/log", "cannot open the task log"),
            ("--tasks tasks --task-log tasks --resume", "not a task log"),
            ("--tasks tasks --retries many", "many"),
            ("--array 1-2", "no program"),
            ("--array 5-1 touch ran", "5-1"),
            ("--array 1-5:0 touch ran", "1-5:0"),
        ] {
            sh(format!("prun {options}")).ended(2, &[words]);
        }
        ok("[ ! -e ran ]");
    });
}

#[test]
fn under_slurm_a_farm_fills_the_allocation_and_srun_sees_one_share() {
    slurm_with(&["-n", "2"], || {
        Library::OpenMpi4.build("examples/ring.c");
        write_await();
        let meet = "sh -c 'touch $PRUN_TASK; ./await 1 2 3 4; hostname'";
        let script = format!(
            "prun -q --array 1-4 {meet} | sort
             echo 'prun -n 4 ./ring' | prun -q --tasks -
             yes 'touch s$PRUN_TASK; ./await s1 s2; echo $(hostname) $(srun hostname 2>warnings)' | head -2 | prun -q -n 2 --tasks - | sort"
        );
        assert_eq!(
            batch("-N2 --ntasks-per-node 2", &script),
            "n1\nn1\nn2\nn2\nring ok: ranks=4 nodes=2\nn1 n1 n1\nn2 n2 n2\n"
        );
    });
}

#[test]
fn a_low_limit_on_open_files_is_named_with_one_that_is_enough() {
    cluster(|| {
        let farm = "prun -q -H head:20 --array 1-40 sh -c 'touch ran; sleep 0.3'";
        let ran = sh(format!("ulimit -n 50; {farm}"))
            .ended(2, &["40 tasks failed: 20 tasks at once need", "the hard limit is 50"]);
        ok("[ ! -e ran ]");
        let needed = ran.stderr.split_once(" need ").unwrap().1.split_once(' ').unwrap().0;
        // The count of open files varies a little while prun starts.
        ok(format!("ulimit -n $(({needed} + 4)); {farm}"));
    });
}
