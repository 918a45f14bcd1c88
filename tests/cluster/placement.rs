//! Where ranks go: against recorded placements, against what users meant, and for real.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

#[test]
fn with_its_defaults_prun_places_as_open_mpi_5_does() {
    let cases = ["chosen", "generated"]
        .map(|it| fs::read_to_string(format!("{ROOT}/tests/placements/{it}.jsonl")).unwrap());
    for case in cases.concat().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let folder = tempfile::tempdir().unwrap();
        let files =
            case["files"].as_object().unwrap().iter().map(|(name, text)| (name.as_str(), text));
        for (name, text) in files.chain([("hostfile", &case["hostfile"])]) {
            fs::write(folder.path().join(name), text.as_str().unwrap_or_default()).unwrap();
        }
        let output = Command::new(env!("CARGO_BIN_EXE_prun"))
            .args(["--dry-run", "--json", "--topology", case["topology"].as_str().unwrap()])
            .args(case["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()))
            .env_clear()
            .env("PRUN_MCA_rmaps_base_defaults", "ompi5")
            .current_dir(&folder)
            .output()
            .unwrap();
        let mut placed: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        for rank in placed.get_mut("ranks").and_then(Value::as_array_mut).into_iter().flatten() {
            rank.as_object_mut().unwrap().remove("os_cpus");
        }
        match case["expect"].get("error") {
            Some(_) => assert_eq!(output.status.code(), Some(2), "{}", case["id"]),
            None => assert_eq!(placed, case["expect"], "{}", case["id"]),
        }
    }
}

#[test]
fn where_open_mpi_5_is_wrong_prun_does_what_was_meant() {
    cluster(|| {
        write("limited", "a slots=2 max_slots=3\nb slots=1 max_slots=2");
        write("colons", "a:2\nb:1");
        write("caret", "a\n^b");
        write("apps", "# two programs\n\n-n 1 -H a ./app\n-H b:2 ./app2");
        for (options, expected) in [
            ("-H a:1,b:3 --map-by node --bind-to none", "a b b b"),
            ("-H a:1,b:3 -n 3 --map-by node --bind-to none", "a b b"),
            ("-n 2 --map-by l2cache", "found no L2 cache"),
            ("-H a:3 --bind-to hwthread", "a0 a1 a2"),
            ("-H a:2 --map-by core --bind-to hwthread", "a0 a2"),
            ("-H a:2 --map-by package --bind-to hwthread", "a0 a4"),
            ("-H a:2,b:2 -n 7 --oversubscribe", "a a a a b b b"),
            ("--hostfile limited -n 5 --oversubscribe", "a a a b b"),
            (
                "--hostfile limited -n 6 --oversubscribe",
                "6 ranks are more than the 5 that max_slots and slots=0 allow",
            ),
            (
                "--hostfile limited -n 6 --map-by slot:OVERSUBSCRIBE",
                "6 ranks are more than the 5 that max_slots and slots=0 allow",
            ),
            ("--hostfile colons", "a0-1 a2-3 b0-1"),
            ("--hostfile caret", "a0-1 a2-3 a4-5 a6-7"),
            ("--hostfile colons -H c", "c is not among the hosts that the job may use"),
            ("--hostfile colons -H b:2", "b0-1"),
            ("-H a:2 -n 2 --cpu-set 2-3", "a4-7 a4-7"),
            ("-H a:2 --cpu-list 3,1 --bind-to cpu-list:ordered", "a6-7 a2-3"),
            ("-n 1 --cpu-set 9", "there is no core 9 among the 4 that may be used"),
            ("-H a:3 -n 1 app :", "a0-1 a2-3 a4-5"),
            ("-H a:2 --mca rmaps_base_mapping_policy socket", "a0-3 a4-7"),
            ("-H a:2 --mca hwloc_base_binding_policy none", "a a"),
            ("-H a:2 --map-by core:PE=2", "a0-3 a4-7"),
            ("-H a:4 --map-by socket --rank-by core", "a0-3 a0-3 a4-7 a4-7"),
            ("-H a:4 --map-by socket --rank-by slot", "a0-3 a4-7 a0-3 a4-7"),
        ] {
            assert_eq!(
                placed(&format!("--mca rmaps_base_defaults ompi5 {options} app")),
                expected,
                "{options}"
            );
        }
        assert_eq!(placed("--app apps"), "a b b");
    });
}

#[test]
fn limits_hold_however_they_are_approached() {
    cluster(|| {
        write("capped", "a:* max_slots=2\nb");
        write("ranks", "rank 0=a\nrank 1=a\nrank 2=a");
        write("site", "orte_rankfile = ranks");
        for (options, expected) in [
            ("--hostfile capped -H a:*", "a a"),
            ("--hostfile capped -H +n1", "b"),
            ("-H +n1", "+n1 counts the hosts of an allocation or a hostfile, and there is none"),
            (
                "--hostfile capped --rankfile ranks --oversubscribe",
                "3 ranks are more than the 2 that max_slots and slots=0 allow",
            ),
            ("--tune site -H b --map-by slot", "b"),
            (
                "--mca rmaps ppr",
                "this mapping needs the component round_robin, which rmaps=ppr leaves out",
            ),
        ] {
            assert_eq!(placed(&format!("{options} app")), expected, "{options}");
        }
        let dry = "prun --dry-run --topology pu:8";
        sh(format!("SLURM_JOB_ID=1 SLURM_JOB_NODELIST=a SLURM_TASKS_PER_NODE=4 {dry} -H a -n 4 app : -H a -n 4 app"))
            .ended(2, &["8 ranks do not fit in 4 slots", "SLURM_TASKS_PER_NODE=4"]);
        write("prun-mca-params-override.conf", "rmaps_base_no_oversubscribe = 1");
        for option in ["--oversubscribe", "--map-by :OVERSUBSCRIBE"] {
            sh(format!("PRUN_SYSCONFDIR=. {dry} {option} -H a -n 2 app")).ended(2, &["do not fit"]);
        }
        ok(format!("PMIX_MCA_mca_base_param_files=capped {dry} app"));
    });
}

#[test]
fn by_default_only_a_host_that_is_full_is_bound() {
    cluster(|| {
        for (options, expected) in [
            ("-H a:2", "a a"),
            ("-H a:3", "a a a"),
            ("-H a:4,b:1", "a0-1 a2-3 a4-5 a6-7 b"),
            ("-H a:5", "a a a a a"),
            ("-H a:8", "a0 a1 a2 a3 a4 a5 a6 a7"),
            ("-H a:2 -x OMP_NUM_THREADS=2", "a0-3 a4-7"),
            ("-H a:4 -x OMP_NUM_THREADS=3", "a a a a"),
            ("-H a:3 -n 1 -x OMP_NUM_THREADS=2 app :", "a0-3 a4-5 a6-7"),
            ("-H a:4 --oversubscribe", "a0-1 a2-3 a4-5 a6-7"),
            ("-H a:5 --map-by core", "a a a a a"),
            ("-H a --map-by slot:PE=3", "a0-5"),
        ] {
            assert_eq!(placed(&format!("{options} app")), expected, "{options}");
        }
        let slurm =
            "SLURM_JOB_ID=1 SLURM_JOB_NODELIST=a SLURM_TASKS_PER_NODE=2 SLURM_CPUS_PER_TASK=2";
        assert!(
            ok(format!("{slurm} prun --dry-run --topology 'core:4 pu:1' app"))
                .stdout
                .contains("[0---][1---]")
        );
    });
}

#[test]
fn ranks_have_the_affinity_that_the_dry_run_promised() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/client.c");
        let last = ok("taskset -cp $$ | grep -o '[0-9]*$'").stdout;
        for (before, options) in [
            ("", "--bind-to core"),
            ("", "-H n1:*,n2 --map-by node --bind-to hwthread"),
            ("", "-H n1:*"),
            ("", "-H n1 --bind-to package"),
            (&format!("taskset -c {}", last.trim()), "-n 1 --bind-to core"),
            (&format!("taskset -c {}", last.trim()), "-H head,n1 --cpu-set 0"),
        ] {
            let promise: Value = serde_json::from_str(
                &ok(format!("{before} prun --dry-run --json {options} app")).stdout,
            )
            .unwrap();
            let line = |rank: &Value| {
                let cpus = rank["os_cpus"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|it| it.as_u64().unwrap() as u32);
                format!("[{0}] {1}\n[{0}] {1}", rank["rank"], rmaps::RangeSet::from_iter(cpus))
            };
            let promised =
                Vec::from_iter(promise["ranks"].as_array().unwrap().iter().map(line)).join("\n");
            let mut promised = Vec::from_iter(promised.lines());
            promised.sort_unstable();
            let report = "sed -n 's/Cpus_allowed_list:\\t//p' /proc/self/status; ./client cpuset | grep -v ok";
            assert_eq!(
                ok(format!("{before} prun -l {options} sh -c \"{report}\"")).sorted(),
                promised,
                "{options}"
            );
        }
    });
}

#[test]
fn each_rank_gets_a_gpu_of_a_stored_tree() {
    everywhere(|place| {
        let place = place.replace("n1,n2", "n1:2");
        plant_tree("nvidia");
        let run = |options: &str| {
            sh(format!(
                "prun {place} -l --mca pgpu_base_root {WORK}/nvidia {options} printenv CUDA_VISIBLE_DEVICES"
            ))
        };
        assert_eq!(run("--map-by device=gpu").sorted(), ["[0] 0", "[1] 1"]);
        assert_eq!(
            run("--map-by device=gpu -x CUDA_VISIBLE_DEVICES=2,0").sorted(),
            ["[0] 2", "[1] 0"]
        );
        assert_eq!(
            run("--map-by ppr:2:gpu -x CUDA_VISIBLE_DEVICES=1").sorted(),
            ["[0] 1", "[1] 1"]
        );
        run("--map-by device=gpu -n 2 -x CUDA_VISIBLE_DEVICES=1")
            .ended(2, &["2 ranks do not fit on 1 GPU"]);
        run("--map-by gpu --bind-to core -n 2 -x CUDA_VISIBLE_DEVICES=1")
            .ended(2, &["do not fit on 1 GPU"]);
        run("--map-by device=gpu --mca pgpu amd").ended(2, &["found no GPU"]);
    });
}

#[test]
fn after_two_dashes_an_appfiles_last_colon_is_an_argument() {
    cluster(|| {
        write("file", "-n 1 echo a :\n-n 1 -- echo b :\n");
        assert_eq!(ok("prun --app file").sorted(), ["a", "b :"]);
    });
}

#[test]
fn rankfiles_and_appfiles_read_the_same_however_they_were_saved() {
    cluster(|| {
        for (option, clean, expected) in [
            (
                "--rankfile file app",
                "# first\nrank 1=a slot=1:0 // how\n/* x\n*/\nrank 0=b slot=0-1 # why\n",
                "b0-3 a4-5",
            ),
            ("--app file", "# first\n-n 1 -H b app x :\n\n-H a:2 app # why\n", "b a a"),
            ("--map-by seq:file=file app", "# first\nb\n\na # why\nb\n", "b a b"),
        ] {
            let utf16 =
                format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
            let texts = [
                clean.replace('\n', "\r\n"),
                clean.replace(' ', "\t"),
                clean.replace(' ', "\u{a0}"),
                clean.replace('\n', " \n  "),
                format!("\u{feff}{}", clean.trim_end()),
            ];
            for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
                write("file", &bytes);
                assert_eq!(placed(option), expected, "{bytes:?}");
            }
        }
    });
}

#[test]
fn placements_and_refusals_in_words() {
    cluster(|| {
        write("twice", "rank 0=a slot=0\nrank 0=a slot=1");
        write("gap", "rank 1=a slot=0");
        write("shared", "rank 0=a slot=0\nrank 1=a slot=0");
        write("apps", "-n 1 app\n-n x app");
        let commands = [
            "-H n[1-4]:3,z:1 --map-by slot:PE=2 --display allocation,map app",
            "-H a:6 --map-by package app",
            "-H a:2,b --report-bindings --bind-to hwthread app",
            "-H a:3 app",
            "-H a:9 --bind-to core app",
            "--map-by banana app",
            "--map-by core --bind-to package app",
            "--rankfile twice app",
            "--rankfile gap app",
            "--rankfile shared app",
            "--rankfile shared -H b app",
            "--app apps",
        ];
        let run = |it| {
            format!(
                "$ prun {it}\n{}\n",
                sh(format!("prun --dry-run --topology 'pack:2 core:4 pu:2' {it}"))
            )
        };
        insta::assert_snapshot!(commands.map(run).join("\n"));
    });
}
