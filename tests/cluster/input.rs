//! Standard input.

use nix::sys::signal::Signal::SIGTERM;

use crate::support::*;

#[test]
fn input_goes_to_the_chosen_ranks_and_the_others_read_its_end() {
    everywhere(|place| {
        for (option, expected) in [
            ("", ["0:a", "1:"]),
            ("--stdin 1", ["0:", "1:a"]),
            ("--stdin all", ["0:a", "1:a"]),
            ("--stdin none", ["0:", "1:"]),
        ] {
            assert_eq!(
                ok(format!("echo a | prun {place} {option} sh -c 'echo $PRUN_RANK:$(cat)'"))
                    .sorted(),
                expected
            );
        }
    });
}

#[test]
fn input_is_exact_at_any_size() {
    everywhere(|place| {
        let sum = ok("head -c 30000001 /dev/urandom | tee data | cksum").stdout;
        assert_eq!(ok(format!("prun {place} --stdin all cksum <data")).stdout, sum.repeat(2));
        assert_eq!(ok(format!("cat data | prun {place} -n 1 cat | cksum")).stdout, sum);
    });
}

#[test]
fn a_reader_that_leaves_early_does_not_hold_up_the_others() {
    everywhere(|place| {
        assert_eq!(
            ok(format!("seq 1000000 | prun {place} --stdin all -n 1 head -1 : -n 1 tail -1"))
                .sorted(),
            ["1", "1000000"]
        );
    });
}

#[test]
fn input_that_nobody_takes_is_not_piled_up() {
    everywhere(|place| {
        ok("truncate -s 1G endless");
        let job = Running::ready(format!(
            "prun {place} --stdin all sh -c 'head -c 5000000 >/dev/null; echo ready; exec sleep 999' <endless"
        ));
        let position =
            ok(format!("awk '/^pos/ {{ print $2 }}' /proc/{}/fdinfo/0", job.pid())).stdout;
        assert!(
            (5_000_000..6_000_000).contains(&position.trim().parse::<u32>().unwrap()),
            "{position}"
        );
        job.signal(SIGTERM);
        job.wait().ended(143, &[]);
    });
}

#[test]
fn a_sole_local_reader_leaves_the_rest_unread() {
    cluster(|| {
        assert_eq!(
            ok("seq 3 | { prun -H head,n1 sh -c 'read -r a; true'; cat; }").stdout,
            "2\n3\n"
        );
        assert_eq!(ok("seq 3 | { prun -H n1 --stdin none true; cat; }").stdout, "1\n2\n3\n");
    });
}

#[test]
fn inherited_streams_keep_their_flags_and_may_be_closed() {
    everywhere(|place| {
        let flags = "grep -h flags /proc/self/fdinfo/[012]";
        let ran = ok(format!(
            "echo | {{ {flags}; prun {place} --stdin all cat >/dev/null; prun {place} echo -n; {flags}; }}"
        ));
        let (before, after) = ran.stdout.split_at(ran.stdout.len() / 2);
        assert_eq!(before, after);
        ok(format!("prun {place} sh -c 'cat; echo a' <&- >&-"));
    });
}

#[test]
fn input_that_cannot_be_read_is_an_error_and_not_its_end() {
    cluster(|| {
        let ran =
            sh("prun -H n1 wc -c </").ended(125, &["cannot read standard input: Is a directory"]);
        assert_eq!(ran.stdout, "");
        // As under nohup.
        assert_eq!(ok("prun -H n1 wc -c 0>/dev/null").stdout, "0\n");
    });
}
