//! Exit statuses that need no MPI library.

use crate::support::*;

/// Rank 1 runs `script`. Rank 0 would wait for ever.
fn second_rank(place: &str, script: &str) -> String {
    format!("prun {place} -n 1 sleep 999 : -n 1 bash -c '{script}'")
}

#[test]
fn a_failed_rank_sets_the_status_and_ends_the_job() {
    everywhere(|place| {
        sh(second_rank(place, "exit 3")).ended(3, &["rank 1 on ", "exited with status 3"]);
        sh(second_rank(place, "kill -SEGV $$")).ended(139, &["was killed by SIGSEGV"]);
        sh(second_rank(place, "kill -40 $$")).ended(168, &["was killed by SIGRTMIN+6"]);
    });
}

#[test]
fn later_failures_change_nothing() {
    everywhere(|place| {
        let first = "sh -c 'trap \"exit 1\" TERM; touch armed; sleep 999 & wait'";
        let second = "sh -c 'until rm armed 2>/dev/null; do sleep 0.01; done; exit 2'";
        let ran = sh(format!("prun {place} -n 1 {first} : -n 1 {second}")).ended(2, &[]);
        assert_eq!(ran.stderr.lines().count(), 1, "{ran}");
    });
}

#[test]
fn a_clean_early_exit_ends_nothing() {
    everywhere(|place| {
        let second = "sh -c 'until [ -s pid ] && ! kill -0 $(cat pid) 2>/dev/null; do sleep 0.01; done; echo on'";
        assert_eq!(
            ok(format!("rm -f pid; prun {place} -n 1 sh -c 'echo $$ >pid' : -n 1 {second}")).stdout,
            "on\n"
        );
    });
}

#[test]
fn a_program_that_cannot_run_gives_the_shells_status_and_one_message() {
    everywhere(|place| {
        write("plain", "");
        write("crlf", "#!/bin/sh\r\n");
        write("bare", "true\n");
        ok("chmod +x crlf bare");
        for (program, status, words) in [
            ("missing", 127, "cannot find missing"),
            ("./missing", 127, "cannot find ./missing"),
            ("./crlf", 127, "the interpreter"),
            ("./plain", 126, "Permission denied"),
            ("./bare", 126, "Exec format error"),
            ("/usr", 126, "Is a directory"),
        ] {
            let ran = sh(format!("prun {place} {program}")).ended(status, &[words]);
            assert_eq!(ran.stderr.matches("error:").count(), 1, "{ran}");
        }
    });
}

#[test]
fn no_rank_starts_if_one_host_cannot() {
    cluster(|| {
        ok("mkdir /dev/shm/only; cp /bin/echo /dev/shm/only");
        assert_eq!(
            sh("prun -H head,n1 --wdir /dev/shm/only echo a").ended(2, &["on: n1\n"]).stdout,
            ""
        );
        assert_eq!(sh("prun -H head,n1 /dev/shm/only/echo a").ended(127, &["on: n1\n"]).stdout, "");
        ok("rm -r /dev/shm/only");
    });
}

#[test]
fn five_hundred_launches_neither_hang_nor_fail() {
    cluster(|| {
        allow_more_time();
        assert_eq!(
            ok("seq 500 | nice -n 19 xargs -P 2 -n 1 sh -c 'prun -n 64 true && echo'").stdout.len(),
            500
        )
    });
}
