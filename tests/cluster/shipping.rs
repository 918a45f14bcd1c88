//! `--preload-binary`, `--preload-files`, `--ship` and `--collect`. The originals are in `/var/tmp` on
//! `head`, which no other host sees.

use nix::sys::signal::Signal::{SIGINT, SIGKILL, SIGTERM};

use crate::support::*;
use crate::terminal::Terminal;

const STORE: &str = "/var/tmp/prun-files-0";
/// Prints all that a copy must keep of each file below the working directory.
const DESCRIBE: &str =
    "{ find . -printf '%p %y %m %T@ %l\\n'; find . -type f -exec md5sum {} +; } | sort | md5sum";

/// The folder `/var/tmp/job` holds the file `input`. No copy may be left at the end.
fn with_job(test: impl FnOnce()) {
    cluster(|| {
        ok("mount -t tmpfs tmpfs /var/tmp; mkdir /var/tmp/job; echo one >/var/tmp/job/input");
        test();
        until(&format!("[ -z \"$({})\" ]", list_copies()));
    });
}

fn list_copies() -> String {
    format!("for host in head n1 n2 n3; do ssh $host 'ls {STORE}/copies 2>/dev/null; true'; done")
}

/// How many bytes the head sends to n1 while the script runs.
fn bytes_to_n1(script: &str) -> u64 {
    let sent = || -> u64 {
        ok("awk '$1 == \"v1:\" { print $10 }' /proc/net/dev").stdout.trim().parse().unwrap()
    };
    let before = sent();
    ok(script);
    sent() - before
}

#[test]
fn a_program_arrives_under_its_name_with_its_own_libraries() {
    with_job(|| {
        write("near.c", "int near(void) { return 4; }");
        write("far.c", "int far(void) { return 2; }");
        write(
            "main.c",
            "#include <stdio.h>\nint near(void), far(void);
             int main(int count, char **words) { printf(\"%d%d %s\\n\", near(), far(), words[0]); }",
        );
        ok(format!(
            "cd /var/tmp; mkdir bin lib far
             gcc -shared -fPIC {WORK}/near.c -o lib/libnear.so.1.0 -Wl,-soname,libnear.so.1
             ln -s libnear.so.1.0 lib/libnear.so.1
             gcc -shared -fPIC {WORK}/far.c -o far/libfar.so
             gcc {WORK}/main.c -o bin/app-1.0 lib/libnear.so.1 -Lfar -lfar -Wl,--disable-new-dtags,-rpath,'$ORIGIN/../lib'
             ln -s app-1.0 bin/app"
        ));
        let prun = "LD_LIBRARY_PATH=/var/tmp/far PATH=/var/tmp/bin:$PATH prun -H head,n1,n2";
        sh(format!("{prun} app")).ended(127, &["cannot find app", "on: n[1-2]"]);
        for options in ["--preload-binary app", "-s ../../../var/tmp/bin/app"] {
            let ran = ok(format!("{prun} {options}"));
            let is_right =
                |line: &&str| line.starts_with(&format!("42 {STORE}/")) && line.ends_with("/app");
            assert_eq!(ran.stdout.lines().filter(is_right).count(), 3, "{ran}");
        }
        let sent = ok(
            "prun -H n1 --preload-binary sh -c 'pwd; find ${0%/root/*}/root -type f -printf \"%f\\n\"'",
        );
        assert_eq!(sent.stdout, format!("{WORK}\nsh\n"));
        ok("ssh n1 test ! -e /var/tmp/bin");
    });
}

#[test]
fn an_mpi_program_runs_and_spawns_from_its_copy() {
    with_job(|| {
        Library::OpenMpi4.build("examples/ring.c");
        Library::OpenMpi4.build("tests/programs/dynamic.c");
        ok("mv ring dynamic /var/tmp/job");
        sh("cd /var/tmp/job; prun -H n1,n2 ./ring")
            .ended(127, &["because they cannot enter /var/tmp/job", "--preload-binary or --ship"]);
        ok("prun -H n1,n2 --preload-binary /var/tmp/job/ring");
        let ran = ok("prun -H n1,n2:2 -n 1 -x A=a --ship /var/tmp/job ./dynamic spawn");
        assert_eq!(ran.stdout.matches(&format!(" on n2 in {STORE}/")).count(), 2, "{ran}");
    });
}

#[test]
fn preloaded_files_are_where_ranks_start_and_the_originals_are_never_written() {
    with_job(|| {
        ok(
            "mkdir data; echo two >data/more; printf '#!/bin/sh\\ncat input data/more; stat -c %%a ../../..; [ $PWD = $PRUN_SHIP_DIR ]' >show; chmod +x show",
        );
        for place in PLACES {
            let ran =
                ok(format!("prun {place} --preload-files /var/tmp/job/input,data/more ./show"));
            assert_eq!(ran.sorted(), ["700", "700", "one", "one", "two", "two"]);
        }
        ok(
            "prun -H head,n1 --preload-files data --set-cwd-to-session-dir --collect out sh -c 'echo three >>data/more'",
        );
        assert_eq!(ok("cat data/more out/n1/data/more").stdout, "two\ntwo\nthree\n");
    });
}

#[test]
fn a_folder_keeps_its_modes_times_and_links_also_for_an_ordinary_user() {
    with_job(|| {
        ok("cd /var/tmp/job; mkdir -p empty a/b/locked; touch a/nothing $'odd \\n\\xff name'
            head -c 3000000 /dev/urandom >a/large; ln a/large a/b/hard; seq 300 | split -l 1 - a/b/locked/
            ln -s a/large near; ln -s /etc/hostname far; ln -s nowhere dangling; ln -s .. up
            chmod 4751 a/large; chmod 400 input; chmod 555 a/b/locked
            touch -h -d '2001-02-03 04:05:06.789' input near a; chown -hR nobody .; chmod 4751 a/large");
        write("describe", DESCRIBE);
        let expected = ok(format!("cd /var/tmp/job; {DESCRIBE}")).stdout;
        // The second run takes all from the cache, on n1, and the third node joins it.
        for hosts in ["head,n1", "head,n1,n2"] {
            let ran =
                ok(format!("umask 77; prun -H {hosts} --ship /var/tmp/job sh {WORK}/describe"));
            assert_eq!(ran.stdout, expected.repeat(hosts.split(',').count()));
        }
        let as_nobody = "HOME=/ setpriv --reuid nobody --regid nogroup --clear-groups";
        let ran = ok(format!(
            "cp $(type -P prun) .; {as_nobody} ./prun -n 1 --ship /var/tmp/job sh {WORK}/describe"
        ));
        assert_eq!(ran.stdout, expected);
        assert_eq!(ok("ls /var/tmp/prun-files-$(id -u nobody)/copies").stdout, "");

        ok("cd /var/tmp/job; ln -s $PWD/input a/b/absolute; mkfifo pipe");
        let ran = sh(
            "prun -H n1 --ship /var/tmp/job --wdir /var/tmp/job/a sh -c 'cat b/absolute; ls ../pipe 2>&-; true'",
        );
        assert_eq!(ran.ended(0, &["are not sent, such as /var/tmp/job/pipe"]).stdout, "one\n");
    });
}

#[test]
fn a_path_that_leaves_the_folder_does_not_lead_into_the_copy() {
    with_job(|| {
        ok("mkdir job tool; echo one >job/input; cp /bin/cat tool/app");
        let ran = ok(
            "cd job; prun -H n1 --ship . ../tool/app input && prun -H n1 --ship . ./../tool/app input &&
             PATH=$PWD/../tool:$PATH prun -H n1 --ship . app input",
        );
        assert_eq!(ran.stdout, "one\none\none\n");
    });
}

#[test]
fn a_python_environment_works_in_the_copy() {
    with_job(|| {
        ok("cd /var/tmp/job; /usr/bin/python3 -m venv env; mkdir src; echo 'print(__file__)' >src/mine.py
            echo $PWD/src >$(echo env/lib/python3*/site-packages)/editable.pth
            printf '#!%s\\nimport mine' $PWD/env/bin/python >train; chmod +x train");
        write(
            "rank",
            "python -c 'import sys; print(sys.prefix)'; pip --version | cut -d' ' -f4; ./train
                       PATH=/usr/bin; . env/bin/activate; command -v python",
        );
        let ran =
            ok(format!("cd /var/tmp/job; . env/bin/activate; prun -H n1 --ship . sh {WORK}/rank"));
        assert_eq!(ran.stdout.lines().filter(|it| it.starts_with(STORE)).count(), 4, "{ran}");
        ok("cd /var/tmp; prun -H n1 --ship job job/env/bin/python -m mine");
    });
}

#[test]
fn a_second_run_sends_only_what_changed_and_no_write_reaches_the_cache() {
    with_job(|| {
        ok(
            "cd /var/tmp/job; head -c 8M /dev/urandom >large; head -c 4M /dev/urandom | split -b 2k -a 3",
        );
        write("describe", DESCRIBE);
        let check = format!(
            "[ \"$(prun -H n1 --ship /var/tmp/job sh {WORK}/describe)\" = \"$(cd /var/tmp/job; sh {WORK}/describe)\" ]"
        );
        assert!(bytes_to_n1(&check) > 12 << 20);
        ok(
            "prun -H n1 --ship /var/tmp/job --collect out sh -c 'for file in large xaaa; do echo spoilt 1<>$file; done'",
        );
        assert!(bytes_to_n1(&check) < (12 << 20) / 100);
        // The size and the time stay the same.
        ok(
            "cd /var/tmp/job; touch -r large ../time; echo new 1<>large; touch -r ../time large; mv large renamed",
        );
        assert!((512 << 10..3 << 19).contains(&bytes_to_n1(&check)));

        ok(format!("ssh n1 'truncate -s 1 $(ls -S {STORE}/cache/* | head -n 1)'; {check}"));
        let size = format!("ssh n1 du -sk {STORE}/cache | cut -f1");
        ok(format!(
            "head -c 8M /dev/urandom >/var/tmp/job/other; export PRUN_MCA_ship_base_cache_size=3m; {check} && [ $({size}) -le 3072 ]"
        ));
    });
}

#[test]
fn a_full_disk_names_its_hosts_before_any_rank_starts() {
    with_job(|| {
        ok("for host in head n1 n2 n3; do ssh $host mkdir /var/tmp/small; done
            for host in n2 n3; do ssh $host mount -t tmpfs -o size=4m,nr_inodes=100 tmpfs /var/tmp/small; done
            head -c 5M /dev/urandom >/var/tmp/job/large");
        let prun = format!(
            "prun -H n1,n2,n3 --mca ship_base_dirs /var/tmp/small --ship /var/tmp/job touch {WORK}/started"
        );
        sh(&prun).ended(
            125,
            &["the shipped files need 5.00 MiB, but the disk of /var/tmp/small/", "on: n[2-3]"],
        );
        ok("cd /var/tmp/job; rm large; touch $(seq 200)");
        sh(&prun).ended(125, &["No space left on device", "on: n"]);
        ok("test ! -e started; rm /var/tmp/job/[0-9]*");
        // The cache gives way to a copy.
        for size in ["1M", "3800k"] {
            ok(format!("head -c {size} /dev/urandom >/var/tmp/job/large; {prun}"));
        }
        assert_eq!(
            ok("for host in n1 n2 n3; do ssh $host ls /var/tmp/small/*/copies; done").stdout,
            ""
        );

        ok("ssh n2 mount -o remount,noexec /var/tmp/small; ssh n3 'chmod 755 /var/tmp/small/*'");
        sh(&prun).ended(125, &["mounted noexec", "on: n2", "only you can use", "on: n3"]);
        ok(prun.replace("/small", "/small,/var/tmp"));
    });
}

#[test]
fn results_come_back_after_a_failure_and_harm_nothing() {
    with_job(|| {
        write(
            "rank",
            format!("mkdir -p deep/er; seq 500000 >deep/er/long; touch empty; echo $PRUN_RANK >>input; ln -s /etc link
                     chmod 6755 input; touch -d @1000 input; touch {WORK}/done.$PRUN_RANK
                     until [ -e {WORK}/done.0 -a -e {WORK}/done.1 ]; do sleep 0.05; done; exit 3"),
        );
        ok("touch /var/tmp/job/unchanged");
        let prun = format!(
            "rm -f done.*; prun -H head,n1 --ship /var/tmp/job --collect out sh {WORK}/rank"
        );
        assert!(!sh(&prun).ended(3, &[]).stderr.contains("warning"));
        assert_eq!(
            ok("cd out/n1; find . ! -type d | sort; cat input ../head/input; stat -c '%a %Y' input; readlink link; seq 500000 | cmp - deep/er/long").stdout,
            "./deep/er/long\n./empty\n./input\n./link\none\n1\none\n0\n755 1000\n/etc\n"
        );

        ok("echo mine >out/n1/input; mkdir elsewhere; ln -sf ../../elsewhere/file out/n1/empty");
        sh(&prun).ended(3, &["the name was taken"]);
        assert_eq!(ok("cat out/n1/input out/n1/input.1").stdout, "mine\none\n1\n");

        ok("rm -r out/n1/deep; ln -s ../../elsewhere out/n1/deep");
        sh(format!("sed -i 's/exit 3//' rank; {prun}"))
            .ended(125, &["cannot collect", "deep is a symbolic link", "on: n1", "are still at"]);
        assert_eq!(ok("ls elsewhere").stdout, "");
        ok(format!(
            "ssh n1 'test -s {STORE}/copies/*/work/deep/er/long'; prun-ctl copies remove all -H n1"
        ));

        ok("mkdir small; mount -t tmpfs -o size=1m tmpfs small");
        sh("prun -H n1 --ship /var/tmp/job --collect small sh -c 'seq 500000 >long'")
            .ended(125, &["small/n1/long: No space left on device", "are still at"]);
        ok(format!(
            "ssh n1 'seq 500000 | cmp - {STORE}/copies/*/work/long' && prun-ctl copies remove all -H n1"
        ));
    });
}

#[test]
fn a_copy_with_results_is_kept_until_it_is_removed_by_name() {
    with_job(|| {
        let ran = sh(
            "prun -H n1,n2,n3 --ship /var/tmp/job sh -c '[ $PRUN_RANK = 2 ] || echo 42 >answer'",
        )
        .ended(0, &["so it is kept at", "on: n[1-2]"]);
        let path = ran.stderr.split_whitespace().find(|word| word.starts_with(STORE)).unwrap();
        let name = path.split('/').nth_back(1).unwrap();
        ok("prun -H n1,n2,n3 --ship /var/tmp/job true");
        assert_eq!(ok(format!("ssh n2 cat {path}/answer")).stdout, "42\n");

        let job = Running::ready(
            "prun -H n1,n2 --ship /var/tmp/job --collect out sh -c 'touch busy; echo ready; exec sleep 600'",
        );
        let listed = ok("prun-ctl copies list -H n1,n2,n3 | tr -s ' '").stdout;
        assert_eq!(
            listed,
            format!(
                " NAME HOST RESULTS SIZE PATH\n {name} n1 1 3 B {path}\n {name} n2 1 3 B {path}\n"
            )
        );
        sh("prun-ctl copies list n1").ended(2, &["n1 is not an option"]);
        sh("prun-ctl copies remove other -H n1").ended(2, &["has a kept copy named other"]);
        ok(format!(
            "prun-ctl copies remove {name} -H n1; ssh n1 test ! -e {path} && ssh n2 test -e {path}"
        ));
        ok("prun-ctl copies remove all -H n1,n2");
        job.signal(SIGINT);
        job.wait();
        ok("test -e out/n1/busy -a -e out/n2/busy");
    });
}

#[test]
fn after_a_kill_only_copies_with_results_are_left() {
    with_job(|| {
        let job = Running::ready(
            "prun -H head,n1,n2 --ship /var/tmp/job sh -c '[ $PRUN_RANK != 1 ] || touch result; [ $PRUN_RANK = 0 ] || echo ready; exec sleep 600'",
        );
        job.signal(SIGKILL);
        job.wait();
        assert_nothing_is_left();
        assert_eq!(ok(list_copies()).stdout.lines().count(), 1);
        ok(format!(
            "ssh n1 'test -e {STORE}/copies/*/work/result' && prun-ctl copies remove all -H n1"
        ));
    });
}

#[test]
fn the_copy_of_a_lost_node_is_named() {
    with_job(|| {
        sh("prun -H n1 --ship /var/tmp/job sh -c 'touch result; kill -9 $PPID'")
            .ended(125, &["lost the daemon", "are still at", "prun-ctl copies list -H"]);
        until("prun-ctl copies remove all -H n1 | grep -q '^removed:'");
        sh("prun-ctl copies list").ended(0, &["found no kept copy", "-H n1,n2"]);
    });
}

#[test]
fn a_copy_that_nobody_could_remove_goes_with_the_next_run() {
    with_job(|| {
        let job =
            Running::ready("prun -n 2 --ship /var/tmp/job sh -c 'echo ready; exec sleep 600'");
        ok(format!(
            "worker=$(pgrep -P {0}); ranks=$(pgrep -P $worker); kill -STOP {0} $worker; kill -9 {0} $worker; kill -9 $ranks 2>&-; true",
            job.pid()
        ));
        job.wait();
        assert_eq!(ok(list_copies()).stdout.lines().count(), 1);
        ok("prun -n 1 --ship /var/tmp/job true");
    });
}

#[test]
fn a_signal_ends_the_collecting_and_the_results_stay_on_their_node() {
    with_job(|| {
        ok("ip netns exec n1 tc qdisc add dev eth0 root tbf rate 16mbit burst 64k latency 1s");
        let job =
            Running::start("prun -H n1 --ship /var/tmp/job --collect out truncate -s 1G large");
        until("test -s out/n1/large");
        job.signal(SIGTERM);
        job.wait().ended(143, &["are still at", "on: n1"]);
        until("prun-ctl copies remove all -H n1 | grep -q '1.00 GiB'");
    });
}

#[test]
fn a_slow_link_shows_a_bar_and_holds_up_neither_ctrl_c_nor_other_jobs() {
    with_job(|| {
        ok("truncate -s 200M /var/tmp/job/large; prun-ctl dvm start -H n1,n2
            tc qdisc add dev v1 root tbf rate 16mbit burst 64k latency 1s");
        let mut terminal = Terminal::open();
        terminal.press("PS1='status $? '\n", "status 0");
        for place in ["--dvm", "-H n1,n2"] {
            let command = format!(
                "prun {place} --mca ship_base_cache_size 0 --ship /var/tmp/job touch {WORK}/started\n"
            );
            terminal.press(&command, "prun: sending files [");
            terminal.screen.expect("MiB/200.00 MiB");
            assert_eq!(ok("prun --dvm -N 1 echo up").stdout, "up\nup\n");
            terminal.press("\x03", "status 130");
        }
        ok("test ! -e started; tc qdisc del dev v1 root; prun-ctl dvm stop");
    });
}

#[test]
fn the_copy_outlasts_a_restart_and_a_spare_has_one() {
    with_job(|| {
        write(
            "rank",
            format!(
                "echo $PRUN_RESTART_COUNT >>tries; [ $PRUN_RESTART_COUNT = 0 ] || exec cat input
                     parent() {{ ps -o ppid= -p $1 | tr -d ' '; }}
                     parent $(parent $PPID) >{WORK}/daemon.$(hostname); echo ready; exec sleep 600"
            ),
        );
        let job = Running::ready(format!(
            "prun --max-restarts 1 --spare-nodes 1 -H n1,n2,n3 --ship /var/tmp/job --collect out sh {WORK}/rank"
        ));
        ok("kill -9 $(cat daemon.n1)");
        let ran = job.wait().ended(0, &["n3 replaces n1", "are still at", "on: n1"]);
        assert_eq!(ran.stdout, "ready\nready\none\none\n");
        assert_eq!(ok("cat out/n2/tries out/n3/tries").stdout, "0\n1\n1\n");
        assert!(ok("prun-ctl copies remove all -H n1").stdout.contains(" n1 "));

        sh("prun --max-restarts 1 -H n1 --ship /var/tmp/job --collect failed sh -c 'echo try >>tries; exit 4'").ended(4, &[]);
        assert_eq!(ok("cat failed/n1/tries").stdout, "try\ntry\n");
    });
}

#[test]
fn jobs_on_a_dvm_have_copies_of_their_own() {
    with_job(|| {
        ok("prun-ctl dvm start -H n1:2,n2:2");
        ok(
            "for job in a b; do prun --dvm -N 1 --ship /var/tmp/job --collect $job sh -c \"echo $job >>input\" & done; wait",
        );
        assert_eq!(ok("cat a/n2/input b/n1/input").stdout, "one\na\none\nb\n");
        assert_eq!(ok(list_copies()).stdout, "");
        sh("prun --dvm -n 1 --ship /var/tmp/job touch new").ended(0, &["so it is kept", "on: n1"]);
        until("prun-ctl copies remove all --dvm | grep -q ' n1 '");
        ok("prun-ctl dvm stop");
    });
}

#[test]
fn the_tasks_of_a_farm_share_the_copy_of_their_node() {
    with_job(|| {
        ok("cd /var/tmp/job; printf '#!/bin/sh\\ncat input >$1.$PRUN_RANK' >work; chmod +x work");
        write("lines", "./work line\nprun -n 2 ./work inner\n");
        for (tasks, results) in [
            ("--tasks lines", "inner.0 inner.1 line."),
            ("--array 1-2 ./work {}", "1.0 2.0"),
            ("--array 1-2 -n 2 ./work {}", "1.0 1.1 2.0 2.1"),
        ] {
            sh(format!("rm -rf out; prun -H n1,n2 --ship /var/tmp/job --collect out {tasks}"))
                .ended(0, &[]);
            assert_eq!(ok("echo $(grep -rl one out | cut -d/ -f3 | sort)").stdout.trim(), results);
        }
        write("lines", "prun -n 2 --preload-files lines --collect inner cp lines copied\n");
        sh("prun -H n1,n2 --tasks lines").ended(0, &[]);
        ok("cmp lines inner/n1/copied && cmp lines inner/n2/copied");
        ok("cp /bin/echo /var/tmp/say");
        let ran = sh("prun -H n1 --preload-binary --array 1-2 /var/tmp/say {}").ended(0, &[]);
        assert_eq!(ran.sorted(), ["1", "2"]);
    });
}

#[test]
fn mistakes_are_refused_before_any_rank_starts() {
    with_job(|| {
        ok("touch input lines; mkfifo pipe");
        for (options, status, words) in [
            ("--ship missing true", 2, "cannot send missing: No such file or directory"),
            ("--ship input true", 2, "--ship takes a folder"),
            ("--preload-files pipe true", 2, "neither a regular file nor a folder"),
            ("--preload-files input,/var/tmp/job/input true", 2, "would both be input"),
            ("--ship /var/tmp/job --preload-files input true", 2, "would both be input"),
            ("--collect out true", 2, "add --ship DIR"),
            ("--ship /var/tmp/job --collect input/out true", 2, "for --collect: Not a directory"),
            ("--preload-binary --tasks lines", 2, "needs a program"),
            ("--preload-binary ./missing", 127, "cannot find ./missing"),
            ("--preload-binary ./input", 126, "cannot execute ./input"),
            ("--ship /var/tmp/job ./missing", 127, "cannot find ./missing"),
        ] {
            sh(format!("prun -H n1 {options}")).ended(status, &[words]);
        }
        sh("truncate -s 2T /var/tmp/job/huge; prun -H n1 --ship /var/tmp/job true")
            .ended(2, &["past the cap of 1 TiB"]);
        ok("prun -H n1 --ship /var/tmp/job --dry-run true");
    });
}
