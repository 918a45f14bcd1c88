//! The many spellings of the common options.

use crate::support::*;

/// Each of `spellings` as it is, and with one dash for two.
fn with_either_dash(spellings: &str) -> impl Iterator<Item = String> {
    spellings.split(" | ").flat_map(|it| [it.to_owned(), format!(" {it}").replace(" --", " -")])
}

#[test]
fn every_spelling_places_alike() {
    cluster(|| {
        write("two", "a slots=2\nb slots=2");
        write("hydra", "a:2\nb");
        write("ranks", "rank 0=b slot=1:*\nrank 1=a slot=0");
        write("apps", "-n 1 app\n-n 2 app");
        for (shared, spellings, expected) in [
            ("-H a:3", "-n 2 | --np 2 | --n 2 | -c 2 | --np=2", "a a"),
            (
                "--hostfile two",
                "-N 1 | --npernode 1 | --pernode | --ppn 1 | --perhost 1 | --map-by ppr:1:node",
                "a b",
            ),
            (
                "-H a:2",
                "--npersocket 1 | --npersockets 1 | --ppr 1:socket | --bysocket",
                "a0-3 a4-7",
            ),
            (
                "",
                "-H a:2,b | --host a:2,b | --host a,a --host b | --hosts a:2,b | --hostlist a:2,b | -f hydra",
                "a a b",
            ),
            ("", "--hostfile two | --machinefile two | --default-hostfile two", "a a b b"),
            (
                "-n 5 --bind-to none",
                "--hosts a:2,b | -f hydra | -H a:4,b:4 --rankmap '(vector,(0,1,2),(1,1,1))'",
                "a a b a a",
            ),
            ("-n 5 --ppn 2", "--hosts a,b | -f hydra | -H a:3,b:3", "a a b b a"),
            ("--hosts a:2,b -n 1 app : -n 3", "--bind-to none", "a a b a"),
            (
                "--hostfile two",
                "--map-by node | --mapby NODE | --map-by=node | --bynode | --rr | --rank-by node | --rankby node",
                "a b a b",
            ),
            (
                "--hostfile two",
                "--byslot | --bind-to none --map-by slot | --bind-to-none | --bindto none",
                "a a b b",
            ),
            ("-H a:2", "--bind-to core | --bind-to-core | --bycore | --map-by core", "a0-1 a2-3"),
            ("-H a:2", "--bind-to socket | --bind-to-socket | --bind-to numa", "a0-3 a4-7"),
            (
                "-H a:2",
                "--cpus-per-proc 2 | --cpus-per-rank 2 | --map-by slot:pe=2 | --bind-to core:2",
                "a0-3 a4-7",
            ),
            (
                "-H a:2",
                "--cpu-set 1,3 | --cpu-list 1,3 --bind-to cpulist | --cpu-list 1,3 | --map-by pe-list=1,3 | --bind-to user:2+3+6+7",
                "a2-3,6-7 a2-3,6-7",
            ),
            ("-H a:2", "--bind-to user:5,1", "a5 a1"),
            (
                "-H a:2",
                "--use-hwthread-cpus --cpus-per-proc 1 | --map-by hwthread | --bind-to hwthread",
                "a0 a1",
            ),
            (
                "-H a -n 2",
                "--oversubscribe | --map-by :OVERSUBSCRIBE | --mca rmaps_base_oversubscribe 1",
                "a a",
            ),
            (
                "-n 5",
                "--nooversubscribe | --map-by slot:NOOVERSUBSCRIBE",
                "5 ranks do not fit in 4 slots",
            ),
            ("-H head,a", "--nolocal | --skip-launch-node | --map-by :NOLOCAL", "a"),
            ("", "--rankfile ranks | -rf ranks | --map-by rankfile:file=ranks", "b4-7 a0-1"),
            ("-H b,a,b", "--map-by seq | --mca rmaps seq", "b a b"),
            ("-H a", "--allow-run-as-root | --do-not-launch | --noprefix | --", "a"),
        ] {
            for options in with_either_dash(spellings).filter(|it| it != " -") {
                assert_eq!(placed(&format!("{shared} {options} app")), expected, "{options}");
            }
        }
        for options in with_either_dash("--app apps | --configfile apps") {
            assert_eq!(placed(&format!("-H a:2,b {options}")), "a a b");
        }
    });
}

#[test]
fn every_spelling_runs_alike() {
    cluster(|| {
        write("tune", "--mca c 3");
        ok("mkdir -p sub/bin; printf '#!/bin/sh\\necho found' >sub/bin/sh; chmod +x sub/bin/sh");
        ok("printf '#!/bin/sh\\ntouch used; exec ssh \"$@\"' >shell; chmod +x shell");
        for (spellings, script, expected) in [
            (
                "-x A=1 | --env A 1 | --env A=1 | --genv A 1 | --genv A=1 | --mca mca_base_env_list A=1",
                "echo $A$B",
                "1b",
            ),
            ("--genvnone | --envnone", "echo $A$B.", "."),
            ("--genvlist B | --envlist B", "echo $A$B", "b"),
            ("--genvall | --envall", "echo $A$B", "ab"),
            ("--wdir sub | --wd sub", "echo ${PWD##*/}", "sub"),
            ("--path sub/bin | --prefix sub", "", "found"),
            ("--prefix sub --noprefix", "echo plain", "plain"),
            (
                "--mca c 3 | --gmca c 3 | --omca c 3 | --gomca c 3 | --tune tune | --am tune",
                "echo $OMPI_MCA_c",
                "3",
            ),
            ("--pmixmca c 3 | --gpmixmca c 3", "echo $PMIX_MCA_c", "3"),
            ("--personality torch", "echo $WORLD_SIZE", "1"),
            (
                "--launcher ssh | --bootstrap ssh | --launch-timeout 99 --grace 1 --stdin none",
                "hostname",
                "n1",
            ),
            (
                "--launcher-exec ./shell | --bootstrap-exec ./shell | --prtemca plm_ssh_agent ./shell",
                "rm used && hostname",
                "n1",
            ),
            ("-q -x UNSET | --quiet -x UNSET", "echo quiet", "quiet"),
        ] {
            for options in with_either_dash(spellings) {
                assert_eq!(
                    ok(format!("A=a B=b prun -H n1 {options} sh -c '{script}'")).stdout.trim(),
                    expected,
                    "{options}"
                );
            }
        }
        assert_eq!(
            ok("prun -genv A 1 -n 1 printenv A : -n 1 -env A 2 printenv A").sorted(),
            ["1", "2"]
        );

        let outlive = "-n 1 sh -c 'echo $$ >pid; exit 3' : -n 1 sh -c 'until [ -s pid ] && ! kill -0 $(cat pid) 2>&-; do :; done; sleep 0.1; echo on'";
        let spellings = "--keep-going | --enable-recovery | --continuous | --disable-auto-cleanup \
            | --runtime-options error-nonzero-status=false | --rtos recoverable";
        for options in with_either_dash(spellings) {
            assert_eq!(
                sh(format!("rm -f pid; prun {options} {outlive}")).ended(3, &["rank 0"]).stdout,
                "on\n"
            );
        }
        for command in ["prun --timeout 0.1", "prun -timeout 0.1", "MPIEXEC_TIMEOUT=0.1 prun"] {
            sh(format!("{command} -n 1 sleep 999")).ended(124, &["0.1 s"]);
        }
        for options in with_either_dash(
            "--display-map | --display-devel-map | --print-rank-map | --display map | --verbose | -v",
        ) {
            assert!(sh(format!("prun -H n1 {options} true")).stdout.contains("n1: rank 0\n"));
        }
        assert_eq!(json("prun -H n1 --display map:parseable true")["ranks"][0]["host"], "n1");
        assert_eq!(ok("prun -n 1 --output RANK:RAW echo a").stdout, "[0]<stdout>: a\n");
        assert!(ok("prun -n 1 --rtos output-proctable true").stdout.contains("pid) = (0, head, "));
        assert_eq!(ok("prun -H n1 --display-allocation true").stdout, "n1: slots=1, from -H\n");
        sh("prun -H n1 --report-bindings --bind-to core true")
            .ended(0, &["[n1] Rank 0 bound to package[0][core:L0]"]);
    });
}

#[test]
fn help_is_short_and_every_option_is_documented_and_tested() {
    cluster(|| {
        for option in with_either_dash("--help | -h") {
            let help = ok(format!("prun {option}")).stdout;
            let fits = help.lines().count() < 24 && help.lines().all(|line| line.len() < 80);
            assert!(fits && help.contains("prun -n 4 ./app"), "{help}");
        }
        assert_eq!(ok("prun -V").stdout, ok("prun --version").stdout);
        assert_eq!(ok("prun --help-markdown").stdout, include_str!("../../docs/options.md"));
        let tests = ok(format!("cat {ROOT}/tests/cluster/*.rs")).stdout.replace("--", "-");
        let all = ok("prun --help-all").stdout;
        let labels = all
            .lines()
            .filter(|line| line.starts_with("  -"))
            .filter_map(|line| line.trim().split("  ").next());
        for name in
            labels.flat_map(|label| label.split([' ', ','])).filter(|word| word.starts_with('-'))
        {
            let name = name.replace("--", "-");
            assert!(
                [" ", "\""].iter().any(|end| tests.contains(&format!("{name}{end}"))),
                "{name} has no test"
            );
        }
    });
}

#[test]
fn cmake_finds_prun_as_mpiexec_and_ctest_runs_through_it() {
    cluster(|| {
        write(
            "CMakeLists.txt",
            format!(
                "cmake_minimum_required(VERSION 3.20)\nproject(ring C)\nfind_package(MPI REQUIRED)\nenable_testing()
                add_executable(ring {ROOT}/examples/ring.c)\ntarget_link_libraries(ring MPI::MPI_C)
                add_test(NAME ring COMMAND ${{MPIEXEC_EXECUTABLE}} ${{MPIEXEC_NUMPROC_FLAG}} 3 ${{MPIEXEC_PREFLAGS}} $<TARGET_FILE:ring>)"
            ),
        );
        ok("mkdir bin; ln -s $(command -v prun) bin/mpiexec; ln -s $(command -v prun) bin/mpirun");
        let ran = ok(
            "PATH=$PWD/bin:$PATH; cmake -B build -DMPI_C_COMPILER=mpicc.mpich && cmake --build build && ctest --test-dir build -V",
        );
        assert!(
            ran.stdout.contains(&format!("{WORK}/bin/mpiexec"))
                && ran.stdout.contains("ring ok: ranks=3"),
            "{ran}"
        );
        assert_eq!(
            ok("bin/mpirun -np 2 -host n1,n2 build/ring").stdout,
            "ring ok: ranks=2 nodes=2\n"
        );
    });
}

#[test]
fn placement_options_are_the_whole_jobs_and_some_have_parameters() {
    cluster(|| {
        assert_eq!(placed("--map-by node --map-by :OVERSUBSCRIBE -H a,b -n 3 app"), "a b a");
        assert_eq!(placed("--host a,b -ppn 2 -n 4 --bind-to none app"), "a a b b");
        assert!(placed("--bind-to core app : --bind-to none app").contains("cannot differ"));
        write("site", "rmaps_base_mapping_policy = node\nbtl = self");
        assert_eq!(placed("--mca mca_base_param_files site -H a:2,b:2 -n 2 app"), "a b");
        ok("prun-info --all --tune site | grep 'OMPI_MCA_btl = .self., from site:2'");
        ok("prun --hetero-nodes --leave-session-attached -ordered-output -n 1 true");
        let ran = sh(
            "prun --mca orte_abort_on_non_zero_status 0 --mca orte_tag_output 1 -n 1 false : -n 1 sh -c 'sleep 1; echo a'",
        );
        assert_eq!(ran.ended(1, &[]).stdout, "[1,1]<stdout>: a\n");
    });
}
