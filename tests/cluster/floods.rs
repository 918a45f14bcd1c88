//! Ranks that send too much, or read too little.

use crate::support::*;

/// The most memory that any of prun's processes has had so far, in MiB.
fn peak_memory() -> u32 {
    let peaks =
        ok("for pid in $(pgrep -x prun); do awk '/VmHWM/ { print $2 }' /proc/$pid/status; done");
    peaks.stdout.lines().map(|kib| kib.parse::<u32>().unwrap() / 1024).max().unwrap()
}

#[test]
fn a_rank_that_logs_to_a_stalled_reader_is_slowed_and_loses_nothing() {
    cluster(|| {
        allow_more_time();
        Library::Pmix4.build("tests/programs/flood.c");
        for host in ["head", "n1"] {
            ok("rm -f sent go");
            let rank = "sh -c './flood log 5000 && echo ended >&2 && until [ -e go ]; do sleep 0.01; done'";
            let reader = "until [ -e read ]; do sleep 0.01; done; grep -c '[a-z]\\{99\\}'";
            let mut job =
                Running::start(format!("prun --mca plm rsh -H {host} {rank} > >({reader})"));
            until("[ -e sent ]");
            ok("touch read");
            job.stderr.expect("ended");
            assert!(peak_memory() < 45, "{} MiB for 50 MB of records", peak_memory());
            ok("rm read; touch go");
            assert_eq!(job.wait().ended(0, &[]).stdout, "5000\n");
        }
    });
}

#[test]
fn a_rank_that_does_not_read_misses_events_and_holds_nobody_up() {
    everywhere(|place| {
        allow_more_time();
        Library::Pmix4.build("tests/programs/flood.c");
        ok("rm -f stopped ended");
        let mut job = Running::start(format!("prun --mca plm rsh {place} ./flood event 5000"));
        until("pgrep -x -r T flood >pid && mv pid stopped");
        job.stderr.expect("sent");
        assert!(peak_memory() < 55, "{} MiB for 50 MB of events", peak_memory());
        // This request travels behind the events, so they have all reached the rank's node.
        ok("prun-ctl ps; kill -CONT $(cat stopped)");
        let heard: u32 = job.wait().ended(0, &[]).stdout.trim().parse().unwrap();
        assert!((1600..3500).contains(&heard), "16 MiB are kept for it, but it got {heard}");
    });
}

#[test]
fn a_link_that_takes_no_events_is_cut_at_its_cap() {
    cluster(|| {
        allow_more_time();
        Library::Pmix4.build("tests/programs/flood.c");
        let job = Running::start(
            "prun --mca plm_base_link_timeout 0 -H head,n1 ./flood event 999 1000000",
        );
        until("pgrep -x -r T flood");
        ok("pgrep -f '^[^ ]*prun --daemon' >daemon; kill -STOP $(cat daemon); touch stopped");
        job.wait().ended(125, &["lost the daemon on n1", "256 MiB are waiting"]);
        sh("kill -CONT $(cat daemon)");
    });
}

/// The first kind of request is never answered. The replies to the second are never read.
#[test]
fn a_rank_that_floods_requests_is_blocked_and_does_not_delay_the_timeout() {
    cluster(|| {
        for request in ["barrier_in", "get_maxes"] {
            // It ends only if prun takes all 4 MB.
            let flood = format!("yes cmd={request} | head -c 4M >&$PMI_FD; echo taken");
            let job = format!("prun --timeout 2 -n 1 bash -c '{flood}' : -n 1 sleep 999");
            let ran =
                sh(format!("timeout -s KILL 20 {job}")).ended(124, &["did not end within 2 s"]);
            assert_eq!(ran.stdout, "");
        }
    });
}
