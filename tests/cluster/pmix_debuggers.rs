//! Holding ranks in init and in the program, and a debugger that is a PMIx tool.

use nix::sys::signal::Signal;

use crate::support::*;

/// The steps that ranks of `breakpoints.c` have passed.
fn passed() -> String {
    ok("shopt -s nullglob; echo init.? first.? second.?").stdout.trim().into()
}

fn with_debugger(library: Library, test: impl FnOnce()) {
    cluster(|| {
        library.build("tests/programs/debugger.c");
        library.build("tests/programs/breakpoints.c");
        test();
    });
}

/// Starts a job, and waits until tools can find it.
fn start(arguments: &str) -> Running {
    let job = Running::start(format!("prun {arguments}"));
    until(&format!("grep -rqsx {0} --include pmix.head.tool.{0} $TMPDIR", job.pid()));
    job
}

fn debug(job: &Running, steps: &str) -> String {
    ok(format!("./debugger {} {steps}", job.pid())).stdout
}

fn held_until_released(option: &str, place: &str) {
    let mut job = Running::start(format!("prun -H n1:2,n2 {option} ./hello past"));
    job.stderr.expect(&format!("prun: 3 ranks are held {place}\n"));
    assert_eq!(ok(format!("prun-ctl ps {} | grep -c 'n[12] .*held'", job.pid())).stdout, "3\n");
    ok("! [ -e past ] && prun-ctl release");
    job.wait().ended(0, &[]);
    ok("rm past");
}

fn is_held_in_init(library: Library) {
    cluster(|| {
        library.build("tests/programs/hello.c");
        held_until_released("--stop-in-init", "in init");
    });
}

for_each_library!(open_mpi_4: OpenMpi4, conda_open_mpi_4: OpenMpi4Pmix3, conda_open_mpi_5: OpenMpi5,
    mpich_4: Mpich4, conda_mpich_5: Mpich5, conda_intel: Intel => { is_held_in_init });

#[test]
fn conda_open_mpi_5_stops_in_the_program() {
    cluster(|| {
        Library::OpenMpi5.build("tests/programs/hello.c");
        held_until_released("--stop-in-app", "in the program");
        held_until_released("--stop-in-app=mpi-init", "at mpi-init");
        sh("prun -H n1,n2 --stop-in-app=other ./hello")
            .ended(0, &["a rank has ended without stopping at other", "Open MPI 5 has mpi-init"]);
    });
}

#[test]
fn a_pmi_2_program_is_held_in_init() {
    cluster(|| {
        Library::Pmi2.build("tests/programs/pmi2.c");
        let mut job = Running::start("prun -H n1:2,n2:2 --stop-in-init ./pmi2");
        job.stderr.expect("4 ranks are held in init");
        ok("prun-ctl release");
        assert_eq!(job.wait().ended(0, &[]).stdout, "(vector,(0,2,2))\n");
    });
}

#[test]
fn a_hold_that_cannot_happen_is_named() {
    cluster(|| {
        let warns = |arguments: &str, words: &[&str]| {
            let ran = sh(format!("prun -H n1,n2 {arguments}")).ended(0, words);
            assert!(!ran.stderr.contains("are held"), "{ran}");
        };
        warns("--stop-in-init true", &["has ended without stopping in init", "--stop-on-exec"]);
        sh("prun -n 1 --stop-in-init true").ended(0, &["has ended without stopping in init"]);
        Library::Mpich4.build("tests/programs/hello.c");
        warns("--stop-in-app ./hello", &["use PMI cannot stop in the program", "--stop-in-init"]);
        Library::OpenMpi4.build("tests/programs/hello.c");
        warns("--stop-in-app ./hello", &["has ended without stopping in the program"]);

        let mut job = Running::start("prun -H n1,n2 --stop-in-init sleep 999");
        job.stderr.expect("after 10 s, a rank has not stopped in init yet");
        job.signal(Signal::SIGTERM);
        assert!(!job.wait().ended(143, &[]).stderr.contains("without stopping"));
    });
}

#[test]
fn a_release_may_come_before_a_rank_has_stopped() {
    with_debugger(Library::Pmix4, || {
        let rank = "sh -c 'until [ $PRUN_RANK = 0 -o -e go ]; do sleep 0.05; done; ./breakpoints'";
        for option in ["--stop-in-init", "--stop-in-app"] {
            let job = start(&format!("-H n1,n2 {option} {rank}"));
            until(&format!("prun-ctl ps {} | grep 'n1 .*held'", job.pid()));
            ok("prun-ctl release; touch go");
            let ran = job.wait().ended(0, &[]);
            assert_eq!(ran.sorted(), ["rank 0 is done", "rank 1 is done"]);
            assert!(!ran.stderr.contains("are held"), "{ran}");
            ok("rm go");
        }
    });
}

#[test]
fn a_job_that_ends_while_it_is_held_leaves_nothing() {
    with_debugger(Library::Pmix4, || {
        for option in ["--stop-in-init", "--stop-in-app"] {
            for (signal, status) in [(Signal::SIGTERM, 143), (Signal::SIGKILL, -9)] {
                let mut job = Running::start(format!("prun -H head,n1 {option} ./breakpoints"));
                job.stderr.expect("2 ranks are held");
                job.signal(signal);
                job.wait().ended(status, &[]);
                assert_nothing_is_left();
            }
        }
        assert_eq!(passed(), "init.0 init.1");
    });
}

fn a_tool_lists_and_releases_held_ranks(library: Library) {
    with_debugger(library, || {
        for (option, state, steps) in [
            ("--stop-on-exec", "PROC EXECUTING", ""),
            ("--stop-in-init", "PROC HAS CONNECTED TO LOCAL PMIX SERVER", ""),
            ("--stop-in-app=second", "PROC HAS CONNECTED TO LOCAL PMIX SERVER", "init first"),
        ] {
            let mut job = start(&format!("-H head,n1,n2 {option} ./breakpoints"));
            // The tool registers after the event.
            job.stderr.expect("3 ranks are held");
            let rows = [(0, "head"), (1, "n1"), (2, "n2"), (0, "head"), (2, "n2")]
                .map(|(rank, host)| format!("{rank} {host} ./breakpoints {state}\n"));
            assert_eq!(debug(&job, "listen ready table here on n2"), rows.concat());
            let files = steps.split_whitespace().map(|it| format!("{it}.0 {it}.1 {it}.2"));
            assert_eq!(passed(), Vec::from_iter(files).join(" "));
            debug(&job, "pull release complete");
            assert_eq!(job.wait().ended(0, &[]).sorted().len(), 3);
            let pulled = ok("cat out.?; rm out.? init.? first.? second.?").stdout;
            assert_eq!(pulled, "rank 0 is done\nrank 1 is done\nrank 2 is done\n");
        }
    });
}

fn a_tool_spawns_a_held_job(library: Library) {
    with_debugger(library, || {
        let job = start("-H n1:2,n2 -n 1 sh -c 'until [ -e go ]; do sleep 0.05; done'");
        for (key, absent) in [("exec", "init"), ("init", "init"), ("notify", "first")] {
            let table = debug(
                &job,
                &format!(
                    "spawn pmix.dbg.{key} ./breakpoints listen ready table \
                     run '! ls {absent}.? 2>/dev/null' pull release complete"
                ),
            );
            assert_eq!(table.matches("./breakpoints").count(), 2);
            let pulled = ok("cat out.?; rm out.? init.? first.? second.?").stdout;
            assert_eq!(pulled, "rank 0 is done\nrank 1 is done\n");
        }
        ok("touch go");
        assert_eq!(job.wait().ended(0, &[]).sorted().len(), 6);
    });
}

fn a_tool_is_told_what_is_not_served(library: Library) {
    with_debugger(library, || {
        let job = start("-H n1,n2 --stop-in-init ./breakpoints");
        debug(&job, "listen ready refusals pull finalize");
        assert_eq!(json("prun-ctl ps --json")["jobs"][0]["state"], "held");
        ok("prun-ctl release");
        job.wait().ended(0, &["a spawn with pmix.debugger", "the release of only some ranks"]);
    });
}

fn a_tool_pulls_exactly_what_it_names(library: Library) {
    with_debugger(library, || {
        ok("head -c 2000000 /dev/urandom >data");
        let command = "-H n1,n2 --stop-on-exec sh -c 'cat data; echo error $PRUN_RANK >&2' >all";
        let job = start(command);
        debug(&job, "listen ready pull release complete");
        job.wait().ended(0, &["error 0", "error 1"]);
        let pulled =
            ok("cmp data out.0 && cmp data out.1 && wc -c <all && cat err.?; rm out.? err.?");
        assert_eq!(pulled.stdout, "4000000\nerror 0\nerror 1\n");

        let job = start(command);
        debug(&job, "listen ready pull end-pull pull-errors-of 1 release complete");
        job.wait().ended(0, &[]);
        assert_eq!(ok("shopt -s nullglob; cat out.? err.?").stdout, "error 1\n");
    });
}

for_each_library!(libpmix_4: Pmix4, conda_libpmix_6: Pmix6 => {
    a_tool_lists_and_releases_held_ranks, a_tool_spawns_a_held_job,
    a_tool_is_told_what_is_not_served, a_tool_pulls_exactly_what_it_names
});

#[test]
fn a_tool_gets_the_last_output_of_a_job_that_fails() {
    with_debugger(Library::Pmix4, || {
        ok("prun-ctl dvm start -H n1:2,n2:2");
        for place in ["-H n1,n2", "--dvm -N 1"] {
            let rank = "sh -c '[ $PRUN_RANK = 0 ] && exec sleep 999; printf last; exit 3'";
            let job = start(&format!("{place} --stop-on-exec {rank}"));
            debug(&job, "listen ready pull release complete");
            assert_eq!(job.wait().ended(3, &["rank 1 on n2"]).stdout, "last");
            assert_eq!(ok("cat out.1; rm out.1").stdout, "last");
        }
        ok("prun-ctl dvm stop");
    });
}

#[test]
fn a_tool_that_does_not_read_costs_the_job_no_output_and_little_memory() {
    with_debugger(Library::Pmix4, || {
        allow_more_time();
        let rank = "sh -c 'head -c 100000000 /dev/zero; until [ -e end ]; do sleep 0.05; done'";
        let job = start(&format!("-H head,n1 --stop-on-exec {rank} >all"));
        let mut tool = Running::start(format!(
            "./debugger {} slow listen ready pull run 'touch pulling' complete",
            job.pid()
        ));
        until("[ -e pulling ]");
        ok("prun-ctl release");
        until("[ $(stat -c %s all) = 200000000 ]");
        let peak =
            ok(format!("awk '/VmHWM/ {{print $2}}' /proc/$(pgrep -oP {})/status", job.pid()));
        assert!(peak.stdout.trim().parse::<u32>().unwrap() < 100_000, "{peak}");
        ok("touch go");
        tool.stdout.expect("missed output");
        ok("touch end");
        job.wait().ended(0, &["a PMIx tool reads too slowly"]);
        assert_eq!(tool.wait().ended(0, &[]).stdout, "missed output\n");
    });
}
