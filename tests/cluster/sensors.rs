//! Sensors and the log, through PMIx and through parameters.

use std::os::unix::net::UnixDatagram;

use crate::support::*;

fn ranks_have_themselves_watched(library: Library) {
    cluster(|| {
        library.build("tests/programs/watched.c");
        sh("prun -H head,n1 ./watched events")
            .ended(0, &["warning: gave no sign of life for 2 s", "left absent unchanged for 1 s"]);
        sh("prun -H n1 ./watched silent")
            .ended(124, &["rank 0 on n1 gave no sign of life for 2 s"]);
        sh("prun -H n1 ./watched large").ended(137, &["went past the memory limit of 0.125 MiB"]);
        sh("prun -H n1 --mca psensor ^heartbeat ./watched silent")
            .ended(1, &["PMIX_MONITOR_HEARTBEAT"]);
    });
}

fn records_are_folded_and_cannot_be_forged(library: Library) {
    everywhere(|place| {
        library.build("tests/programs/watched.c");
        ok("rm -f syslog log");
        let syslog = UnixDatagram::bind(format!("{WORK}/syslog")).unwrap();
        let ran = sh(format!(
            "prun {place} --mca plog_syslog_socket syslog --mca plog_json_file log ./watched log"
        ))
        .ended(0, &["] again\n[1,0-1](99 more) again\n"]);
        assert_eq!(ran.stdout, "[1,0] a\n[1,0] prun: error: \"b\"\\r\\u{1b}[2K\n");
        for expected in ["<11>prun: [1,0] c", "<11>prun: [1,0] <0>kernel: d"] {
            let mut line = [0; 99];
            let length = syslog.recv(&mut line).unwrap();
            assert_eq!(str::from_utf8(&line[..length]), Ok(expected));
        }
        assert_eq!(json("head -n 1 log")["text"], "a\nprun: error: \"b\"\r\x1b[2K");
        assert_eq!(json("tail -n +4 log")["repeats"], 99);
    });
}

for_each_library!(libpmix_4: Pmix4, conda_libpmix_6: Pmix6 => { ranks_have_themselves_watched, records_are_folded_and_cannot_be_forged });

#[test]
fn parameters_watch_programs_that_know_nothing_of_it() {
    everywhere(|place| {
        // Rank 0 goes on for ever, and rank 1 stalls.
        let looping = |work: &str| {
            format!("sh -c 'while {work}; do sleep 0.1; [ $PRUN_RANK = 0 ] || sleep 999; done'")
        };
        sh(format!("prun {place} --mca psensor_heartbeat_timeout 2 {}", looping("echo")))
            .ended(124, &["error: rank 1 on", "no sign of life for 2 s"]);
        let file = "--mca psensor_file_path progress.%r --mca psensor_file_timeout 2";
        sh(format!("prun {place} {file} {}", looping("echo >>progress.$PRUN_RANK")))
            .ended(124, &["error: rank 1 on", "left progress.%r unchanged"]);
        let large = "sh -c 'head -c 40M /dev/zero | tail | sleep 999'";
        sh(format!("prun {place} --keep-going --mca psensor_memory_limit 30m -n 1 true : {large}"))
            .ended(137, &["error: rank 1 on", "limit of 30 MiB"]);
    });
}

#[test]
fn a_sensor_may_only_warn_and_alerts_are_logged() {
    cluster(|| {
        sh("prun -n 2 --mca psensor_heartbeat_timeout 0.25 --mca psensor_base_fatal 0 --mca plog_json_file log sh -c 'until [ -s log ]; do sleep 0.05; done'")
            .ended(0, &["warning: gave no sign of life"]);
        ok(
            "prun -q -n 1 --mca psensor_heartbeat_timeout 0.25 --mca psensor_base_fatal 0 --mca plog_json_file quiet sh -c 'until [ -s quiet ]; do sleep 0.05; done'",
        );
        assert_eq!(json("cat quiet")["source"], "prun");
        sh("prun -n 1 --mca plog_json_file alerts false").ended(1, &[]);
        assert_eq!(
            json("cat alerts")["text"],
            "prun: error: rank 0 on head exited with status 1\n"
        );
        sh("prun -n 1 --mca plog_json_file absent/log false").ended(1, &["plog json is given up"]);
    });
}

#[test]
fn a_rank_that_was_stopped_alone_is_watched_again_when_the_job_resumes() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/watched.c");
        let job = Running::start("prun -n 1 --mca psensor_heartbeat_timeout 4 ./watched stopped");
        until("pgrep -x -r T watched");
        ok("prun-ctl signal STOP; prun-ctl signal CONT");
        job.wait().ended(124, &["no sign of life"]);
    });
}

#[test]
fn a_healthy_rank_trips_nothing() {
    cluster(|| {
        ok("prun -n 1 --mca psensor_heartbeat_timeout 2 head -c 50M /dev/zero | (sleep 3; wc -c)");
        ok(
            "prun -n 1 --mca psensor_heartbeat_timeout 2 sh -c 'for i in $(seq 30); do printf .; sleep .1; done'",
        );
        ok(
            "prun -n 1 --mca psensor_memory_limit 100m python3 -c 'import os, time; x = b\"a\" * 40_000_000; os.fork(); os.fork(); time.sleep(1)'",
        );
        sh("mkfifo stuck; prun -n 1 --mca plog_json_file stuck false").ended(1, &[]);
    });
}
