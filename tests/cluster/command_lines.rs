//! Whole command lines against what their own launchers did, and every option in those launchers' help.

use std::fs;

use crate::support::*;

fn check(file: &str) {
    cluster_with(&["-n", "4", "--slurm"], || {
        allow_more_time();
        let folder = format!("{ROOT}/tests/command-lines");
        let count = fs::read_to_string(format!("{folder}/{file}")).unwrap().lines().count();
        // The lines were recorded on two cores. Daemons take their CPUs from sshd and slurmd.
        // taskset fails if a thread or a process ends under it.
        until("pgrep -x 'sshd|slurmd' | xargs -n 1 taskset -a -p -c 0,1");
        let ran = ok(format!("taskset -c 0,1 {folder}/check $(command -v prun) {folder}/{file}"));
        assert_eq!(ran.stdout, format!("{count} passed, 0 failed\n"));
    });
}

#[test]
fn published_lines_run_as_under_their_own_launchers() {
    check("published.jsonl");
}

#[test]
fn generated_lines_run_as_under_their_own_launchers() {
    check("generated.jsonl");
}

#[test]
fn ranks_are_bound_as_by_hydra_and_intel_mpi() {
    cluster(|| {
        let node = "pack:2 numa:1 l3:1 l2:4 l1:1 core:1 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)";
        let cpus = |options: &str| {
            let placed = json(format!(
                "set -f; prun --dry-run --json --topology '{node}' --mca dialect {options} app"
            ));
            let of_rank =
                |rank: &serde_json::Value| rank["os_cpus"].to_string().replace(['[', ']'], "");
            Vec::from_iter(placed["ranks"].as_array().unwrap().iter().map(of_rank)).join(" ")
        };
        for line in include_str!("../command-lines/bindings.txt").lines() {
            let (options, expected) = line.split_once(" => ").unwrap();
            assert_eq!(cpus(options), expected, "{options}");
        }
        // These follow Intel's manual.
        for (options, expected) in [
            ("-genv I_MPI_PIN_DOMAIN core -genv I_MPI_PIN_ORDER scatter -n 3", "0,8 4,12 1,9"),
            ("-binding 'domain=core;order=compact' -n 3", "0,8 1,9 2,10"),
            ("-binding map=scatter -n 3", "0 4 1"),
            ("-cpu-bind list:0-2,9:5 -n 3", "0,1,2,9 5 0,1,2,9"),
            ("-cpu-bind core -n 2", "0,8 4,12"),
            ("-genv I_MPI_PIN_PROCESSOR_EXCLUDE_LIST 0-3,8-11 -n 2", "4,5,12,13 6,7,14,15"),
            ("-genv I_MPI_PIN off -genv I_MPI_PIN_DOMAIN core -n 1", "null"),
        ] {
            assert_eq!(cpus(&format!("intel {options}")), expected, "{options}");
        }
    });
}

/// Open MPI 5's `mpirun --help` lists nothing. It takes the options of `prterun`, and these too.
const ONLY_IN_OPEN_MPI_5: &str = "parseable parsable omca gomca no-aggregate-help fwd-environment memory-alloc-kinds \
    mapby rankby bindto rtos with-ft initial-errhandler display-comm display-comm-finalize soft arch file \
    output-directory amca stream-buffering";

#[test]
fn conda_every_option_in_the_help_of_the_four_launchers_is_known() {
    cluster(|| {
        let of_hydra = "-help 2>&1 | grep -oP '^ +\\K-[^ ]+' | tr / '\\n'";
        let helps = [
            "mpirun.openmpi --allow-run-as-root --help all | grep -oP '^ {0,3}\\K-[^ ]+' | tr '|' '\\n'".into(),
            format!(
                "{}/bin/prterun --help | grep -P '^\\|' | cut -c-24 | tr -d '|\\n ' | grep -oP '\"\\K-[-a-zA-Z]+'",
                peer("openmpi5")
            ),
            format!("mpiexec.hydra {of_hydra}"),
            format!("{}/bin/mpiexec.hydra {of_hydra}", peer("mpich5")),
            format!("{}/bin/mpiexec.hydra {of_hydra}", peer("intel")),
            format!("printf -- '--%s\\n' {ONLY_IN_OPEN_MPI_5}"),
        ];
        for help in helps {
            let options = ok(&help).stdout;
            assert!(options.lines().count() > 20, "{help}\n{options}");
            // With one dash, no name may be cut short.
            for option in options.lines().map(|it| it.trim_start_matches('-')) {
                let ran = sh(format!("prun -{option}"));
                assert!(!ran.stderr.contains("there is no option"), "{help}\n{ran}");
            }
        }
        sh("prun -no-such-option").ended(2, &["there is no option"]);
    });
}
