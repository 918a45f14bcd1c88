//! The options that only some of the other launchers have.

use crate::support::*;

#[test]
fn options_change_the_ranks_environment() {
    cluster(|| {
        ok("mkdir sub; ln -s /usr/bin/printenv sub/show");
        for (options, variable, expected) in [
            ("--set-env A=1", "A", "1"),
            ("--unset-env 'A*'", "A", ""),
            ("-envexcl B,A", "A", ""),
            ("-genvexcl A", "A", ""),
            ("--fwd-environment false", "A", ""),
            ("--fwd-environment", "A", "a"),
            ("--prepend-env 'A[;]' 1 --append-env 'A[:]' 2", "A", "1;a:2"),
            ("--app-pmix-prefix /p --no-app-prefix", "LD_LIBRARY_PATH", "/p/lib"),
            ("--pmix-prefix /p", "LD_LIBRARY_PATH", "/p/lib"),
            ("--stream-buffering 2", "OMPI_MCA_ompi_stream_buffering", "2"),
            ("--initial-errhandler return", "OMPI_MCA_mpi_initial_errhandler", "return"),
            ("--display-comm", "OMPI_MCA_ompi_display_comm", "mpi_init"),
            ("--display-comm-finalize", "OMPI_MCA_ompi_display_comm", "mpi_finalize"),
            ("--no-aggregate-help", "OMPI_MCA_opal_base_help_aggregate", "0"),
            ("--memory-alloc-kinds system", "OMPI_MCA_mpi_memory_alloc_kinds", "system"),
            ("--gpu-support false", "OMPI_MCA_accelerator", "null"),
            ("--runtime-options 'exec-agent=env A=1'", "A", "1"),
            ("-iface lo", "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "lo"),
            ("-usize 7", "OMPI_UNIVERSE_SIZE", "7"),
            ("-usize SYSTEM", "OMPI_UNIVERSE_SIZE", "1"),
            ("-gwdir /tmp", "PWD", "/tmp"),
            ("-silent-abort -tune best.dat", "I_MPI_TUNING_BIN", "best.dat"),
            ("-silent-abort", "I_MPI_SILENT_ABORT", "1"),
            ("-prot", "I_MPI_PRINT_PROT", "1"),
            ("-trace", "LD_PRELOAD", "libVT.so"),
            ("-trace mine.so -ilp64", "LD_PRELOAD", "libmpi_ilp64.so:mine.so"),
            ("-check_mpi", "LD_PRELOAD", "libVTmc.so"),
            ("-check-mpi a.so -check b.so", "LD_PRELOAD", "b.so:a.so"),
            ("-trace-imbalance", "LD_PRELOAD", "libVTim.so"),
            ("-trace_imbalance", "LD_PRELOAD", "libVTim.so"),
        ] {
            let prun = "env -u LD_LIBRARY_PATH A=a prun";
            let ran = sh(format!("{prun} -host localhost -n 1 {options} printenv {variable}"));
            assert_eq!(ran.stdout.trim(), expected, "{options}\n{ran}");
        }
        assert_eq!(ok("A=a prun -gpath sub -n 1 show A").stdout, "a\n");
        write("tune", "-x A=1");
        assert_eq!(ok("prun --amca tune -n 1 printenv A").stdout, "1\n");
        ok("prun -H n1 --set-cwd-to-session-dir sh -c '[ $PWD = $PRUN_SESSION_DIR ]'");
        ok("prun -H n1 --tmpdir /var/tmp printenv PRUN_SESSION_DIR | grep ^/var/tmp/");
        assert_eq!(ok("prun -n 2 --index-argv-by-rank sh -c 'echo $0'").sorted(), ["sh-0", "sh-1"]);
    });
}

#[test]
fn gtool_wraps_only_the_ranks_that_it_names() {
    cluster(|| {
        write("tools", "# a comment\r\nenv A=1:0\r\nenv A=2:3\r\n");
        ok("printf '#!/bin/sh\\nA=aps exec \"$@\"' >aps; chmod +x aps");
        for (options, expected) in [
            ("-gtool 'env A=1:1-2'", "0 11 21 3"),
            ("-gtool 'env A=1:0,9;env A=2:0-1' -gtool \"env 'A=a:b':3\"", "01 12 2 3a:b"),
            ("-gtool 'env A=1:all=exclusive'", "01 1 21 3"),
            ("-gtoolfile tools", "01 1 2 32"),
            ("-aps", "0aps 1aps 2aps 3aps"),
            ("-mps", "0aps 1aps 2aps 3aps"),
        ] {
            let ran = ok(format!("prun -hosts n1,n2 -ppn 2 {options} sh -c 'echo $PRUN_RANK$A'"));
            assert_eq!(ran.sorted().join(" "), expected, "{options}");
        }
        sh("prun -gtool 'absent:0' -n 1 true").ended(127, &["cannot find absent"]);
        sh("prun -gtool valgrind -n 1 true").ended(2, &["-gtool must be a command and its ranks"]);
    });
}

#[test]
fn input_goes_to_any_set_of_ranks() {
    cluster(|| {
        for options in ["-s 1-2", "--stdin 1,2"] {
            let ran = ok(format!(
                "echo x | prun -hosts head,n1 -ppn 2 {options} sh -c 'echo $PRUN_RANK$(cat)'"
            ));
            assert_eq!(ran.sorted(), ["0", "1x", "2x", "3"]);
        }
        sh("prun -n 2 -s 1-2 true").ended(2, &["2 is not a rank"]);
    });
}

#[test]
fn xml_is_one_document_whatever_the_ranks_write() {
    cluster(|| {
        let job = "-H n1,n2 --display-map sh -c 'printf \"<a> & \\1\\377\\n\"; printf e >&2'";
        let read = "python3 -c 'import sys, xml.etree.ElementTree as T
for e in sorted((e.tag, e.get(\"rank\"), e.text) for e in T.parse(sys.stdin.buffer).getroot()): print(ascii(e))'";
        let expected =
            ["('stderr', '0', 'e')", "('stderr', '1', 'e')"].map(String::from).into_iter();
        let expected = expected
            .chain([0, 1].map(|it| format!("('stdout', '{it}', '<a> & \\ufffd\\ufffd\\n')")));
        let expected = Vec::from_iter(expected);
        for command in [
            format!("prun --xml {job} | {read}"),
            format!("prun --output xml {job} | {read}"),
            format!("prun --xml-file out {job} >&2; {read} <out"),
        ] {
            assert_eq!(sh(command).ended(0, &["n[1-2]: 1 rank each"]).sorted(), expected);
        }
        sh("prun --xml-file /absent/out -n 1 echo a").ended(125, &["/absent/out"]);
    });
}

#[test]
fn options_report_on_the_job() {
    cluster(|| {
        ok("prun -n 1 --report-pid pid true & wait $!; [ $(cat pid) = $! ]");
        let ran = ok("prun -n 1 --report-uri - printenv PMIX_SERVER_URI41");
        let [uri, of_rank] = Vec::from_iter(ran.stdout.lines())[..] else { panic!("{ran}") };
        assert_eq!(uri.split_once(';').unwrap().1, of_rank.split_once(';').unwrap().1);
        sh("prun -hosts n1,n2 -ppn 2 -print-all-exitcodes -dac sh -c 'exit $((PRUN_RANK / 3 * 5))'")
            .ended(5, &["exit statuses\n  0: ranks 0-2 on n[1-2]\n  5: rank 3 on n2\n"]);
        for option in ["-vv", "-vvv", "-d", "--debug-devel", "-demux poll -debug"] {
            sh(format!("prun -n 1 {option} true")).ended(0, &["prun: dialect: "]);
        }
        for option in ["--display-devel-allocation", "--display-diffable-map", "--display-topo"] {
            assert!(ok(format!("prun -H n1 {option} true")).stdout.starts_with("n1: "));
        }
        for option in ["--parseable", "--parsable", "-p"] {
            assert_eq!(
                json(format!("prun -H n1 --dry-run {option} true"))["ranks"][0]["host"],
                "n1"
            );
        }
        sh("prun -n 1 --bind-to core:REPORT true").ended(0, &["Rank 0 bound to"]);

        assert_eq!(ok("prun -n 2 -output-from 1 printenv PRUN_RANK").stdout, "1\n");
        ok("prun -n 1 -prepend-timestamp echo a | grep -E '[0-9]{2}:[0-9]{2}.* a$'");
        let ran =
            ok("prun -n 1 -outfile o.%r -errfile e.%r sh -c 'echo a; echo b >&2'; cat e.0 o.0");
        assert_eq!(ran.stdout, "b\na\n");
        assert_eq!(
            ok("prun -n 1 --output-directory d:nocopy echo a; cat d/1/rank.0/stdout").stdout,
            "a\n"
        );
    });
}

#[test]
fn options_choose_how_hosts_are_reached() {
    cluster(|| {
        ok(
            "printf '#!/bin/sh\\necho \"$(hostname) $*\" >>used; exec ssh \"$@\"' >shell; chmod +x shell",
        );
        let logins =
            |options: &str| ok(format!("rm -f used; prun {options} true; cat used")).stdout;
        let shell = format!("{WORK}/shell");
        for options in ["-r", "--rsh", "-bootstrap ssh -bootstrap-exec"] {
            let login =
                logins(&format!("-hosts n1 {options} {shell} -bootstrap-exec-args '-p 22'"));
            assert!(login.starts_with("head -p 22 n1 "), "{login}");
        }
        let with = |options| logins(&format!("-hosts n1 -launcher-exec {shell} {options}"));
        assert!(with("-launcher-exec-args -q -enable-x").starts_with("head -q -X n1 "));
        assert!(with("-enable-x -disable-x").starts_with("head n1 "));
        for option in ["-branch-count 1", "-tree-width 1"] {
            let options = format!("-hosts n1,n2 -ppn 1 {option}");
            let parents = ok(format!(
                "PRUN_MCA_plm_base_take_over_ms=99999 prun {options} sh -c 'echo ${{SSH_CLIENT%% *}}'"
            ));
            assert_eq!(parents.stdout.matches("10.77.0.254").count(), 1, "{parents}");
        }
        sh("prun -H 10.77.0.99 --spawn-timeout 0.1 true").ended(125, &["within 0.1 s"]);
    });
}

#[test]
fn options_choose_among_the_hosts() {
    cluster(|| {
        write("three", "a:3\nb:3\nc:3");
        for (options, expected) in [
            ("--nnodes 2 -n 2 app", "a b"),
            ("--nnodes 3 -n 4 app", "a a b c"),
            ("--nnodes 2 app", "a a a b b b"),
            ("--nnodes 2 -N 1 app", "a b"),
            ("--nnodes 4 app", "--nnodes asks for 4 hosts, but the hostfile three has only 3"),
            ("--max-vm-size 2 -n 2 app", "a a"),
            ("--max-vm-size 9 -N 1 app", "a b c"),
            ("-H '!^a,c' app", "b b b"),
            ("-H b,+e:1 app", "b a"),
            ("-H a app : --hostfile three -H +e app", "a b c"),
            (
                "-H a,+e:3 app",
                "+e:3 asks for hosts that no other program uses, and there are only 2",
            ),
            ("--slot-list 1 -n 1 app", "a2-3"),
        ] {
            assert_eq!(placed(&format!("--hostfile three {options}")), expected, "{options}");
        }
    });
}

#[test]
fn ranks_get_the_gpus_and_the_memory_that_were_asked_for() {
    cluster(|| {
        plant_tree("nvidia");
        let gpus = |options: &str| {
            let prun = format!("PRUN_MCA_pgpu_base_root={WORK}/nvidia prun");
            sh(format!("{prun} {options} sh -c 'echo $PRUN_RANK:${{CUDA_VISIBLE_DEVICES-unset}}'"))
        };
        assert_eq!(gpus("--gpus-per-rank 2 -n 1").stdout, "0:0,1\n");
        assert_eq!(gpus("-gpus-per-proc 1 -n 2").sorted(), ["0:0", "1:1"]);
        assert_eq!(gpus("-g 0").stdout, "0:\n");
        assert_eq!(gpus("-g auto").stdout, "0:unset\n");
        gpus("--gpus-per-rank 2 -n 2").ended(2, &["2 ranks with 2 GPUs each do not fit on 3 GPUs"]);

        // A kernel without NUMA has neither that file nor the call.
        let policy = |option| {
            sh(format!("prun -membind {option} awk '{{ print $2; exit }}' /proc/self/numa_maps"))
        };
        if std::path::Path::new("/proc/self/numa_maps").exists() {
            assert_eq!(policy("interleave:0").stdout, "interleave:0\n");
            assert_eq!(policy("bind:0").stdout, "bind:0\n");
            assert_eq!(policy("firsttouch").stdout, "default\n");
        }
        policy("bind:1000").ended(125, &["cannot bind its memory"]);
    });
}

#[test]
fn a_job_that_fits_one_kind_of_core_does_not_mix_them() {
    cluster(|| {
        let cpus = |options: &str| {
            let placed = json(format!(
                "prun --dry-run --json --topology 'core:6 pu:1(efficiency=0-3)' {options} app"
            ));
            let ranks = placed["ranks"].as_array().unwrap().iter();
            Vec::from_iter(ranks.map(|it| it["cpus"].to_string())).join(" ")
        };
        for (options, expected) in [
            ("-n 1", "[4,5]"),
            ("-n 2", "[4] [5]"),
            ("-n 1 --bind-to core", "[4]"),
            ("-n 3", "null null null"),
            ("-n 2 -x OMP_NUM_THREADS=2", "null null"),
            ("-n 1 --bind-to none", "null"),
            ("-n 1 --cpu-set 0", "[0]"),
            ("-n 1 --core-kind all", "null"),
            ("-n 1 --core-kind efficiency", "[0,1,2,3]"),
            ("--core-kind efficiency", "[0] [1] [2] [3]"),
            ("-n 3 --core-kind performance", "[4,5] [4,5] [4,5]"),
        ] {
            assert_eq!(cpus(options), expected, "{options}");
        }
    });
}

#[test]
fn what_changes_nothing_is_accepted_and_what_is_ignored_gets_a_warning() {
    cluster(|| {
        for options in [
            "--debug-daemons --debug-daemons-file --do-not-resolve --fwd-mpirun-port --novm --use-regexp",
            "--show-progress --no-ready-msg --set-sid --soft --cartofile f -cf f --arch x --file f",
            "--launch-agent /opt/bin/orted --max-restarts 0 --forward-signals SIGUSR1,TSTP",
            "--enable-instant-on-support -n 1",
            "-localhost a -demux poll -topolib hwloc -profile -hybrid-hosts -n 1",
            "-disable-hostname-propagation -enable-hostname-propagation -n 1",
            "-v6 -cleanup -pmi-aggregate -pmi-noaggregate -pmi-connect cache -n 1",
        ] {
            ok(format!("prun {options} true"));
        }
        for options in ["--enable-recovery --disable-recovery", "-dac -enable-auto-cleanup"] {
            sh(format!("prun {options} -n 1 false : -n 1 sleep 999")).ended(1, &[]);
        }
        for options in [
            "--report-child-jobs-separately",
            "--report-events uri",
            "--forward-signals WINCH",
            "-pmi-port",
            "-trace-pt2pt",
            "-trace-collectives",
            "-use-app-topology f",
        ] {
            let name = options.split(' ').next().unwrap();
            sh(format!("prun {options} -n 1 true"))
                .ended(0, &[&format!("{name} has no effect\n  hint: ")]);
        }
    });
}

#[test]
fn what_is_not_served_is_refused_by_name() {
    cluster(|| {
        for options in [
            "--tv",
            "-idb",
            "-tva 1",
            "--ompi-server a",
            "-nameserver a",
            "--hnp a",
            "--dvm-uri a",
            "--add-host a",
            "--add-hostfile a",
            "--system-server",
            "--keepalive 3",
            "--singleton a",
            "-gpu-subdevs-per-proc 1",
            "-pmi_args",
            "--ntasks 2",
            "--ntasks-per-node 2",
            "--cpus-per-task 2",
            "--nodelist a",
            "-w a",
            "--nodes 2",
        ] {
            let name = options.split(' ').next().unwrap();
            sh(format!("prun {options} true"))
                .ended(2, &[&format!("does not serve {name}\n  hint: ")]);
        }
    });
}
