//! The options for output.

use crate::output::WHOLE_LINES;
use crate::support::*;

const BOTH: &str = "sh -c 'echo out$PRUN_RANK; echo err$PRUN_RANK >&2'";

#[test]
fn lines_are_tagged_in_each_launchers_form() {
    cluster(|| {
        let time = "[A-Z][a-z]{2} [A-Z][a-z]{2} [ 0-9]{2} [0-9:]{8} 2[0-9]{3}";
        for (options, tag) in [
            ("--output tag", r"\[1,0\]<stdout>: ".to_owned()),
            ("--output rank", r"\[0\]<stdout>: ".into()),
            ("--output tag-detailed", r"\[1,0\]\[n1:([0-9]+)\]<stdout>: ".into()),
            ("--output TAG-FULLNAME", r"\[prun-.*@1,0\]<stdout>: ".into()),
            ("--output tag,timestamp", format!(r"\[{time}\]\[1,0\]<stdout>: ")),
            ("-timestamp-output", format!(r"\[{time}\] ")),
            ("-l", r"\[0\] ".into()),
            ("-prepend-rank", r"\[0\] ".into()),
            ("-prepend-pattern %r@%h:%g%p%%", "0@n1:00%".into()),
        ] {
            let pid = if tag.contains("([0-9]+)") { r"\1" } else { "[0-9]+" };
            ok(format!("prun -H n1 {options} sh -c 'echo $$' | grep -Ex '{tag}{pid}'"));
        }
    });
}

#[test]
fn streams_merge_in_order_and_ranks_can_be_left_out() {
    everywhere(|place| {
        for option in ["--merge-stderr-to-stdout", "--output merge"] {
            assert_eq!(
                ok(format!("prun {place} {option} --output-ranks 1 {BOTH}")).stdout,
                "out1\nerr1\n"
            );
        }
    });
}

#[test]
fn each_rank_has_its_files_where_prun_was_started() {
    everywhere(|place| {
        for (options, files, is_shown) in [
            ("--output-filename 'o/%r'", "o/%r/1/rank.0/stdout o/%r/1/rank.1/stderr", true),
            ("--output dir=o:nocopy", "o/1/rank.0/stdout o/1/rank.1/stderr", false),
            ("--output-filename o:NOCOPY,nojobid", "o/rank.0/stdout o/rank.1/stderr", false),
            ("--output-filename o/a:b", "o/a:b/1/rank.0/stdout o/a:b/1/rank.1/stderr", true),
            ("--output file=o/f", "o/f.1.0.out o/f.1.1.err", true),
            ("-outfile-pattern o/out.%r -errfile-pattern o/err.%r", "o/out.0 o/err.1", false),
        ] {
            // The second run replaces what the first wrote.
            let run = format!("prun {place} --wdir / {options} {BOTH}");
            let ran = sh(format!("rm -rf o; {run} && {run}")).ended(0, &[]);
            assert_eq!(
                (ran.stdout.len(), ran.stderr.len()),
                if is_shown { (20, 20) } else { (0, 0) }
            );
            assert_eq!(ok(format!("cat {files}")).stdout, "out0\nerr1\n");
        }
        for empty in ["--output dir=:nocopy", "--output-filename ''", "--output file="] {
            sh(format!("prun {place} {empty} true")).ended(2, &["must be given a path"]);
        }
        sh(format!("prun {place} -outfile-pattern /dev/full echo a"))
            .ended(125, &["/dev/full: No space left"]);
        assert_eq!(
            sh(format!("prun {place} --output-filename /proc/no echo a"))
                .ended(2, &["cannot make /proc/no/1"])
                .stdout,
            ""
        );
    });
}

#[test]
fn no_earlier_output_is_lost_to_a_launch_that_fails_or_to_a_file_that_is_the_log() {
    everywhere(|place| {
        let run = format!("prun {place} --output-filename o");
        sh(format!("{run} echo kept; {run} absent")).ended(127, &[]);
        assert_eq!(ok("cat o/1/rank.*/stdout").stdout, "kept\nkept\n");

        let run = format!("prun {place} -errfile-pattern /dev/stdout --report /dev/stdout");
        ok(format!("(echo before; {run} -n 1 sh -c 'echo error >&2'; echo after) >log"));
        assert_eq!(ok("grep -v '^ ' log").stdout, "before\nerror\n{\n}\nafter\n");
    });
}

#[test]
fn more_ranks_than_open_files_all_keep_their_output() {
    cluster(|| {
        assert_eq!(
            ok("prun -n 100 --output dir=o:nocopy seq 3; cat o/1/rank.0??/stdout | wc -l").stdout,
            "300\n"
        )
    });
}

#[test]
fn folding_loses_no_line_and_keeps_each_ranks_order() {
    everywhere(|place| {
        let meet = "touch $PRUN_RANK; until [ -e 0 -a -e 1 ]; do :; done";
        // A rank that is late has its lines shown apart. That alone is a reason to try again.
        eventually(|| {
            let ran = ok(format!(
                "rm -f 0 1; prun {place} {WHOLE_LINES} --fold-output sh -c '{meet}; echo same; echo $PRUN_RANK; seq 30000; echo same'"
            ));
            for rank in 0..2 {
                let is_own = |ranks: &str| rmaps::RangeSet::parse(ranks).unwrap().contains(rank);
                let own = ran.stdout.lines().filter_map(|line| {
                    line[1..].split_once("] ").filter(|(ranks, _)| is_own(ranks))
                });
                let written = ["same".into(), rank.to_string()]
                    .into_iter()
                    .chain((1..=30000).map(|it| it.to_string()));
                assert!(own.map(|(_, text)| text).eq(written.chain(["same".into()])));
            }
            ran.stdout.contains("[0-1] ").then_some(()).ok_or("no line was folded".into())
        });
    });
}

#[test]
fn a_file_outlasts_a_spawn_and_its_name_cannot_change() {
    cluster(|| {
        Library::OpenMpi4.build("tests/programs/dynamic.c");
        ok(
            "prun -n 1 -outfile-pattern out.%r sh -c 'echo early; until [ -s out.0 ]; do sleep 0.01; done; exec ./dynamic spawn'",
        );
        assert_eq!(ok("head -n 1 out.0; grep -c child out.0").stdout, "early\n1\n");
        sh("prun -outfile-pattern out.%t true").ended(2, &["a pattern with any of"]);
    });
}
