//! Standard output and standard error.

use nix::sys::signal::Signal::{SIGTERM, SIGUSR1};

use crate::support::*;

/// A rank that waits for the CPU in the middle of a line must not be taken to show a prompt.
pub const WHOLE_LINES: &str = "--mca pfexec_base_line_timeout 999";

#[test]
fn lines_of_different_ranks_never_mix() {
    everywhere(|place| {
        // Each rank writes its own letter, in blocks that end anywhere, to both streams at once.
        let lines = "yes $(printf \"$PRUN_RANK%.0s\" $(seq 997)) | head -n 20000";
        let ran = ok(format!(
            "prun {place} {WHOLE_LINES} sh -c '{lines} & {lines} >&2; wait' 2>&1 | sort | uniq -c | awk '{{ print $1, length($2) }}'"
        ));
        assert_eq!(ran.stdout, "40000 997\n".repeat(2));
    });
}

#[test]
fn a_line_of_a_mebibyte_is_still_whole() {
    everywhere(|place| {
        ok(
            "for r in 0 1; do for i in 1 2 3 4; do head -c 1048575 /dev/zero | tr '\\0' $r; echo; done >long$r; done",
        );
        ok(format!(
            "prun {place} {WHOLE_LINES} sh -c 'cat long$PRUN_RANK' | sort | cmp - <(cat long0 long1)"
        ));
    });
}

#[test]
fn tags_name_rank_and_stream_once_a_line() {
    everywhere(|place| {
        let ran = sh(format!(
            "prun {place} {WHOLE_LINES} --tag-output sh -c 'printf a; printf \"b\\nc\\n\"; [ $PRUN_RANK = 0 ] || echo e >&2'"
        ));
        assert_eq!(
            ran.sorted(),
            ["[1,0]<stdout>: ab", "[1,0]<stdout>: c", "[1,1]<stdout>: ab", "[1,1]<stdout>: c"]
        );
        assert_eq!(ran.stderr, "[1,1]<stderr>: e\n");
    });
}

#[test]
fn a_prompt_shows_and_its_line_keeps_one_tag() {
    everywhere(|place| {
        ok("rm -f answer; mkfifo answer");
        let mut job = Running::start(format!(
            "prun {place} -n 1 --tag-output sh -c 'printf \"name? \"; cat answer'"
        ));
        job.stdout.expect("name? ");
        ok("echo me >answer");
        assert_eq!(job.wait().stdout, "[1,0]<stdout>: name? me\n");
    });
}

#[test]
fn a_parameter_lets_a_line_wait_longer_for_its_end() {
    everywhere(|place| {
        let ranks = "sh -c 'printf a; touch $PRUN_RANK; until [ -e 0 -a -e 1 ]; do sleep 0.02; done; sleep 0.6; echo b'";
        assert_eq!(ok(format!("rm -f 0 1; prun {place} {WHOLE_LINES} {ranks}")).stdout, "ab\nab\n");
    });
}

#[test]
fn untagged_output_neither_gains_nor_loses_a_byte() {
    everywhere(|place| {
        ok(format!("head -c 9000001 /dev/urandom >data; prun {place} -n 1 cat data | cmp - data"));
        assert_eq!(
            ok(format!("prun {place} head -c 50000000 /dev/zero | wc -c")).stdout,
            "100000000\n"
        );
    });
}

#[test]
fn a_failed_job_still_delivers_all_that_was_written() {
    everywhere(|place| {
        let ran = sh(format!(
            "prun {place} -n 1 sh -c 'seq 30000; touch written; exit 3' | {{ until rm written; do :; done 2>&-; tail -1; }}"
        ));
        assert_eq!(ran.stdout, "30000\n");
    });
}

#[test]
fn a_slow_reader_slows_the_ranks_but_not_signals_or_the_other_stream() {
    everywhere(|place| {
        ok("rm -f stuck; mkfifo stuck");
        let script = "(trap \"\" USR1; exec yes) & trap \"echo got it >&2\" USR1; echo ready >&2; while :; do wait; done";
        let mut job = Running::start(format!("prun {place} bash -c '{script}' 1<>stuck"));
        job.stderr.expect("ready");
        job.stderr.expect("ready");
        // The writers come to a halt, having written no more than the buffers hold.
        let written = || {
            ok("for p in $(pgrep -x yes); do awk '/^wchar/ { print $2 }' /proc/$p/io; done").stdout
        };
        eventually(|| {
            Some(written())
                .filter(|it| it.lines().count() < 2 || *it != written())
                .map_or(Ok(()), Err)
        });
        job.signal(SIGUSR1);
        job.stderr.expect("got it");
        job.stderr.expect("got it");
        assert!(
            written().lines().all(|bytes| bytes.parse::<u32>().unwrap() < 2_000_000),
            "{}",
            written()
        );
        job.signal(SIGTERM);
        job.wait().ended(143, &[]);
    });
}

#[test]
fn a_closed_reader_ends_the_job_quietly() {
    everywhere(|place| {
        assert_eq!(
            ok(format!("prun {place} yes | head -1; echo ${{PIPESTATUS[0]}}")).stdout,
            "y\n141\n"
        );
    });
}

#[test]
fn a_full_disk_is_an_error() {
    everywhere(|place| {
        ok("mkdir -p small; mount -t tmpfs -o size=64k tmpfs small");
        sh(format!("prun {place} yes >small/log")).ended(125, &["No space left on device"]);
    });
}

#[test]
fn a_reader_that_made_its_pipe_non_blocking_gets_everything() {
    everywhere(|place| {
        let ran = ok(format!(
            "{{ dd oflag=nonblock count=0 status=none; prun {place} seq 300000; }} | dd bs=64 status=none | wc -l"
        ));
        assert_eq!(ran.stdout, "600000\n");
    });
}

#[test]
fn a_ranks_tee_is_not_cut_short_by_a_slow_reader_but_an_endless_child_is() {
    everywhere(|place| {
        let slow = "while sleep 0.05; [ $(head -c 65536 | tee -a got | wc -c) != 0 ]; do :; done; wc -c <got; rm got";
        assert_eq!(
            ok(format!(
                "prun {place} -n 1 bash -c 'exec > >(cat); yes | head -c 1500000' | {{ {slow}; }}"
            ))
            .stdout,
            "1500000\n"
        );
        ok(format!(
            "prun {place} sh -c 'setsid -f yes; setsid -f sh -c \"while sleep 0.05; do echo >&2; done\"' &>/dev/null"
        ));
    });
}

#[test]
fn a_report_to_a_dash_follows_the_output_of_the_ranks() {
    everywhere(|place| {
        let ran = ok(format!("prun {place} -n 1 --report - printf unfinished; [ ! -e ./- ]"));
        let report = ran.stdout.strip_prefix("unfinished\n").unwrap();
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(report).unwrap()["ranks"][0]["status"],
            0
        );
        sh(format!("prun {place} --report - true >/dev/full")).ended(125, &["No space left"]);
    });
}
