//! What a rank starts with.

use crate::support::*;

#[test]
fn ranks_get_the_launchers_environment_and_directory() {
    everywhere(|place| {
        let ran = ok(format!(
            "mkdir -p real; ln -sfn real link; cd link; A='x  y' prun {place} sh -c 'echo \"$A\" $PWD $(pwd -P)'"
        ));
        assert_eq!(ran.stdout, format!("x  y {WORK}/link {WORK}/real\n").repeat(2));
    });
}

#[test]
fn variables_that_describe_a_host_come_from_the_ranks_own() {
    cluster(|| {
        let set = "mkdir -p t; TMPDIR=$PWD/t CUDA_VISIBLE_DEVICES=3 SSH_CLIENT=mine";
        let show =
            "sh -c 'echo $(hostname) ${TMPDIR##*/} ${CUDA_VISIBLE_DEVICES-none} ${SSH_CLIENT%% *}'";
        assert_eq!(
            ok(format!("{set} prun -H head,n1 {show}")).sorted(),
            ["head t 3 mine", "n1 tmp none 10.77.0.254"]
        );
        assert_eq!(
            ok(format!("{set} prun -H n1 -x 'CUDA_*' -x SSH_CLIENT {show}")).stdout,
            "n1 tmp 3 mine\n"
        );
        let of_pod =
            "JOB_COMPLETION_INDEX=1 K_MPI_JOB_ROLE=launcher PET_NODE_RANK=1 _CONDOR_PROCNO=1";
        let show = "sh -c 'echo $(hostname) $JOB_COMPLETION_INDEX $K_MPI_JOB_ROLE $PET_NODE_RANK $_CONDOR_PROCNO'";
        assert_eq!(
            ok(format!("{of_pod} prun -H head,n1 {show}")).sorted(),
            ["head 1 launcher 1 1", "n1"]
        );
    });
}

#[test]
fn an_export_holds_for_its_own_program() {
    everywhere(|place| {
        let show = "sh -c 'echo $PRUN_RANK $A'";
        assert_eq!(
            ok(format!("A=0 prun {place} -n 1 -x A=1=2 {show} : -n 1 {show}")).sorted(),
            ["0 1=2", "1 0"]
        );
        sh(format!("prun {place} -x UNSET true")).ended(0, &["no variable UNSET"]);
    });
}

#[test]
fn every_rank_knows_its_place() {
    cluster(|| {
        for (names, expected) in [
            (
                "PRUN_RANK PRUN_SIZE PRUN_LOCAL_RANK PRUN_LOCAL_SIZE",
                ["0 3 0 1", "1 3 0 2", "2 3 1 2"],
            ),
            (
                "OMPI_COMM_WORLD_{RANK,SIZE,LOCAL_RANK,LOCAL_SIZE}",
                ["0 3 0 1", "1 3 0 2", "2 3 1 2"],
            ),
            (
                "PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS",
                ["0 3 0 1", "1 3 0 2", "2 3 1 2"],
            ),
            ("PMIX_RANK PRUN_NODE_ID PMIX_HOSTNAME", ["0 0 head", "1 1 n2", "2 1 n2"]),
        ] {
            let ran = ok(format!(
                "prun -H localhost,n1:0,n2:2 -x PRUN_RANK=9 bash -c 'echo $(printenv {names})'"
            ));
            assert_eq!(ran.sorted(), expected);
        }
    });
}

#[test]
fn a_parameter_that_is_not_ours_is_the_librarys() {
    everywhere(|place| {
        let ran = ok(format!(
            "OMPI_MCA_btl=tcp prun {place} -n 1 --mca btl vader,self --mca pmdl ^mpich env"
        ));
        let has = |text| ran.stdout.contains(text);
        assert!(
            has("OMPI_MCA_btl=vader,self\n") && !has("OMPI_MCA_pmdl") && !has("MPI_LOCALRANKID"),
            "{ran}"
        );
    });
}

#[test]
fn more_ranks_than_cores_just_run_and_are_told_to_yield() {
    cluster(|| {
        let show = "sh -c 'echo ${OMPI_MCA_mpi_oversubscribe-no}'";
        assert_eq!(ok(format!("taskset -c 0 prun {show}")).stdout, "no\n");
        assert_eq!(ok(format!("taskset -c 0 prun -n 3 {show}")).stdout, "1\n1\n1\n");
        assert_eq!(
            ok(format!("taskset -c 0 prun -n 2 --mca mpi_oversubscribe 0 {show}")).stdout,
            "0\n0\n"
        );
    });
}

#[test]
fn a_host_that_lacks_the_directory_starts_at_home_with_one_warning() {
    cluster(|| {
        let ran = sh("mkdir /dev/shm/only; cd /dev/shm/only; prun -H n[1-3]:2 pwd; rmdir $PWD");
        assert_eq!(ran.stdout, ok("echo ~root").stdout.repeat(6));
        assert_eq!(
            ran.stderr,
            "prun: warning: cannot enter /dev/shm/only, so ranks start at home\n  on: n[1-3]\n"
        );
    });
}

#[test]
fn ranks_inherit_no_stray_descriptor_ignored_signal_or_mask() {
    everywhere(|place| {
        let spoil = "exec 7</dev/null; env --ignore-signal=HUP,CHLD,USR1 --block-signal=ALRM";
        assert_eq!(
            ok(format!("{spoil} prun {place} -n 1 ls /proc/self/fd")).stdout,
            "0\n1\n10\n2\n3\n"
        );
        let ran =
            ok(format!("{spoil} prun {place} -n 1 grep -E '^Sig(Blk|Ign)' /proc/self/status"));
        assert_eq!(ran.stdout, "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
    });
}

#[test]
fn the_limit_on_open_files_is_raised_for_prun_alone() {
    cluster(|| {
        assert_eq!(ok("ulimit -Sn 40; prun -n 50 sh -c 'ulimit -n'").stdout, "40\n".repeat(50));
        assert_eq!(ok("prun -H n1 sh -c 'ulimit -n'").stdout, ok("ssh n1 ulimit -n").stdout);
        let ran = sh("ulimit -n 100; prun -H n1,head:50 echo started")
            .ended(2, &["50 ranks need", "hard limit is 100"]);
        assert_eq!(ran.stdout, "");
        let needed = ran.stderr.split(' ').skip_while(|word| *word != "need").nth(1).unwrap();
        Library::Pmix4.build("tests/programs/client.c");
        ok(format!("ulimit -n {needed}; prun -H n1,head:50 ./client exchange"));
    });
}

#[test]
fn each_run_has_a_private_directory_whatever_tmpdir_is() {
    everywhere(|place| {
        let ran = ok(format!(
            "for run in 1 2; do prun {place} -n 1 sh -c 'stat -c \"%a %n\" $PRUN_SESSION_DIR'; done"
        ));
        assert!(
            matches!(ran.sorted()[..], [a, b] if a != b && a.starts_with("700 ") && b.starts_with("700 ")),
            "{ran}"
        );
        ok("mkdir -p fixed $(printf 'long/%.0s' {1..200}); mount -t tmpfs -o ro tmpfs fixed");
        for bad in ["/missing", "$PWD/fixed", "$PWD/$(printf 'long/%.0s' {1..200})"] {
            let session =
                ok(format!("TMPDIR={bad} prun {place} -n 1 sh -c 'cd $PRUN_SESSION_DIR && pwd'"))
                    .stdout;
            assert!((2..80).contains(&session.len()), "{session}");
            // prun waits only briefly for the daemons on other hosts to exit.
            let is_gone = format!("[ ! -e {} ]", session.trim());
            if place == PLACES[0] { _ = ok(is_gone) } else { until(&is_gone) }
        }
    });
}

#[test]
fn ranks_get_the_launchers_umask() {
    everywhere(|place| {
        assert_eq!(ok(format!("umask 027; prun {place} sh -c umask")).stdout, "0027\n0027\n")
    });
}

#[test]
fn limits_travel_only_upwards_and_up_to_the_nodes_hard_limit() {
    cluster(|| {
        // The node's limits are those of its login shell.
        write(
            "agent",
            "#!/bin/sh\nexec ssh $1 prlimit --core=1024:512000 --stack=8388608: --nofile=200: /bin/sh",
        );
        ok("chmod +x agent");
        let limits = |own: &str, options: &str| {
            let show = "bash -c 'echo $(ulimit -c) $(ulimit -s) $(ulimit -n)'";
            ok(format!("ulimit -S {own}; prun -H n1 --mca plm_rsh_agent ./agent {options} {show}"))
                .stdout
        };
        let high = "-c 100 -s unlimited -n 300";
        assert_eq!(limits(high, ""), "100 unlimited 200\n");
        assert_eq!(limits("-c 0 -s 4096", ""), "1 8192 200\n");
        assert_eq!(limits("-c 900 -s 9000", ""), "500 9000 200\n");
        assert_eq!(limits(high, "--mca pfexec_base_limits nofile"), "1 8192 300\n");
        assert_eq!(limits(high, "--mca pfexec_base_limits ''"), "1 8192 200\n");
        sh("prun --mca pfexec_base_limits heap true").ended(2, &["pfexec_base_limits", "memlock"]);
    });
}

#[test]
fn prun_says_which_of_its_own_limits_is_too_low() {
    cluster(|| {
        ok("cp $(which prun) .");
        // Processes count by user across the whole machine, so this one is nobody else's.
        let user = 100_000 + fastrand::u32(..1_000_000);
        let limited = |limit: &str, command: &str| {
            sh(format!(
                "HOME=/ setpriv --reuid {user} --regid {user} --clear-groups prlimit {limit} ./prun -n 1 {command}"
            ))
        };
        for processes in 1..=2 {
            limited(&format!("--nproc={processes}"), "true").ended(125, &["ulimit -u"]);
        }
        for command in ["sh -c 'echo a; exec sleep 999'", "sh -c 'echo a >&2; exec sleep 999'"] {
            let ran = limited("--nproc=3", command).ended(125, &["ulimit -u"]);
            assert_eq!(ran.stderr.matches("prun: ").count(), 1, "{ran}");
        }
        for files in 4..=20 {
            let ran = limited(&format!("--nofile={files}"), "true");
            assert!(
                ran.status != 0 && ran.stderr.contains("hint: raise ulimit -Hn"),
                "{files}: {ran}"
            );
            assert!(!ran.stderr.contains("1 ranks"), "{ran}");
        }
    });
}

#[test]
fn a_kernel_with_over_1024_cpus_still_has_its_affinity_read() {
    cluster(|| {
        ok(format!("gcc -shared -fPIC {ROOT}/tests/programs/many_cpus.c -o many.so"));
        let ran = ok("taskset -c 0 env LD_PRELOAD=$PWD/many.so prun sh -c 'echo $PRUN_SIZE'");
        assert_eq!(ran.stdout, "1\n");
    });
}
