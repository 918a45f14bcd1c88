//! Telling whose command line it is, and following that launcher where they disagree.

use crate::support::*;

/// Makes links to prun under the names of other launchers, in `bin`.
fn make_links() {
    ok(
        "mkdir bin; for name in mpirun mpiexec.hydra mpirun.mpich orterun; do ln -s $(command -v prun) bin/$name; done",
    );
}

/// The dialect and its reasons, as `--verbose` gives them. `launcher` may start with variables.
fn dialect(launcher: &str, arguments: &str) -> String {
    let ran = sh(format!("{launcher} --verbose --dry-run {arguments}"));
    let line = ran.stderr.lines().find_map(|line| line.strip_prefix("prun: dialect: "));
    line.unwrap_or_else(|| panic!("{ran}")).to_owned()
}

/// Each rank's host in a dry run, where every host has 2 cores.
fn hosts(launcher: &str, arguments: &str) -> String {
    let placed = json(format!("{launcher} --dry-run --json --topology 'core:2 pu:1' {arguments}"));
    let ranks = placed["ranks"].as_array().unwrap().iter();
    Vec::from_iter(ranks.map(|rank| rank["host"].as_str().unwrap()))
        .join(" ")
        .replace("localhost", "head")
}

#[test]
fn each_kind_of_evidence_beats_the_weaker_ones() {
    cluster(|| {
        make_links();
        Library::Mpich4.build("tests/programs/hello.c");
        let intel = "I_MPI_ROOT=/opt/intel bin/mpirun";
        for (launcher, arguments, expected) in [
            ("bin/mpirun", "true", "Open MPI, by default"),
            (intel, "true", "Intel MPI, because of the variable I_MPI_ROOT"),
            (intel, "./hello", "Hydra, because of the MPI library of ./hello"),
            (intel, "env A=1 hello", "Hydra, because of the MPI library of hello"),
            (intel, "-x A=1 ./hello", "Open MPI, because of the option -x"),
            (intel, "-l true", "Intel MPI, because of the option -l and the variable I_MPI_ROOT"),
            (
                "bin/mpirun",
                "-l -grr 1 ./hello",
                "Intel MPI, because of the option -l and the option -grr",
            ),
            ("bin/mpirun", "-l -x A=1 true", "Open MPI, by default"),
            (intel, "--map-by slot:PE=1 ./hello", "Open MPI, because of the option --map-by"),
            (intel, "--cpus-per-rank 1 true", "Open MPI, because of the option --cpus-per-rank"),
            ("bin/orterun", "-l ./hello", "Open MPI, because of the name orterun"),
            (
                "I_MPI_ROOT=/opt/intel bin/mpirun.mpich",
                "true",
                "Hydra, because of the name mpirun.mpich",
            ),
            (
                "bin/orterun",
                "--mca dialect intel true",
                "Intel MPI, because of the parameter dialect in --mca",
            ),
            ("I_MPI_ROOT=/opt/intel prun", "./hello", "Open MPI, by default"),
            (
                "prun",
                "-l true",
                "Hydra, because of the option -l; a job that fits is placed by prun's own rules",
            ),
            ("prun", "-iface lo true", "Hydra, because of the option -iface"),
        ] {
            assert_eq!(dialect(launcher, arguments), expected, "{launcher} {arguments}");
        }
    });
}

#[test]
fn conda_each_mpi_library_is_recognised() {
    cluster(|| {
        make_links();
        for (library, expected) in [
            (Library::OpenMpi5, "Open MPI"),
            (Library::Mpich5, "Hydra"),
            (Library::Intel, "Intel MPI"),
        ] {
            library.build("tests/programs/hello.c");
            let expected = format!("{expected}, because of the MPI library of ./hello");
            assert_eq!(dialect("bin/mpirun", "./hello"), expected);
        }
    });
}

#[test]
fn the_version_names_one_launcher_in_the_words_that_callers_look_for() {
    cluster(|| {
        make_links();
        let words = ["open mpi", "openrte", "hydra", "mpich", "intel(r) mpi"];
        for (command, expected) in [
            ("prun --version", &[][..]),
            ("bin/mpirun --version", &words[..2]),
            ("bin/mpiexec.hydra -info", &words[2..4]),
            ("PRUN_MCA_dialect=hydra bin/mpirun --version", &words[2..4]),
            ("I_MPI_ROOT=/opt/intel bin/mpirun -V", &words[4..]),
        ] {
            let text = ok(command).stdout.to_lowercase();
            assert!(text.starts_with("prun 0."), "{text}");
            assert_eq!(Vec::from_iter(words.into_iter().filter(|it| text.contains(it))), expected);
        }
    });
}

#[test]
fn hosts_and_counts_mean_what_they_do_to_each_launcher() {
    cluster(|| {
        write("bare", "a\nb");
        write("counts", "a:3\nb:1");
        write("repeats", "a\nb\na");
        for (arguments, open_mpi, hydra, intel) in [
            ("-machinefile bare -n 4", "a a b b", "a b a b", "a b a b"),
            ("-hostfile bare -n 4", "a a b b", "a b a b", "a a b b"),
            ("-hostfile counts", "a a a b", "a a a b", "a a b b"),
            ("-machinefile counts -ppn 1 -n 3", "a b a", "a b a", "a a a"),
            ("-machinefile repeats", "a a b b", "a b a", "a b a"),
            ("-host a,b", "a b", "a b", "a a b b"),
            ("", "head head", "head", "head head"),
        ] {
            for (name, expected) in [("ompi", open_mpi), ("hydra", hydra), ("intel", intel)] {
                let launcher = format!("PRUN_MCA_dialect={name} prun");
                assert_eq!(
                    hosts(&launcher, &format!("{arguments} app")),
                    expected,
                    "{name} {arguments}"
                );
            }
        }
        let hydra = "PRUN_MCA_dialect=hydra prun";
        assert_eq!(hosts(hydra, "-N 3 -machine a,b app"), "a b a");
        assert_eq!(hosts(hydra, "-n 1 app : -machines a,b -ppn 2 -n 2 app"), "a a b");
        assert_eq!(hosts("prun", "-order-nodes ascending -machinelist a:3,b:1 app"), "b a a a");
        assert_eq!(hosts("prun", "-order-nodes descending -hosts b:1,a:3 app"), "a a a b");
        assert_eq!(hosts("prun", "-hosts-group 'n[08-09]' -grr 1 app"), "n08 n09");
        assert_eq!(hosts(hydra, "app : app"), "head head");
        assert_eq!(hosts(hydra, "-f counts -n 1 app : app"), "a a a b a");
        let intel = "PRUN_MCA_dialect=intel prun";
        assert_eq!(hosts(intel, "-file counts -rr -n 3 app"), "a b a");
        assert_eq!(hosts(intel, "app : app"), "head head");
        assert_eq!(hosts(intel, "-host a -host b app"), "b b");
        assert_eq!(hosts(intel, "-machinefile counts -hosts c -n 1 app"), "c");
    });
}

#[test]
fn called_as_prun_hydras_options_only_decide_about_a_job_that_does_not_fit() {
    cluster(|| {
        write("two", "a:2\nb:2");
        write("bare", "a\nb");
        assert_eq!(hosts("prun", "-l -machinefile bare -n 4 app"), "a a b b");
        assert_eq!(hosts("prun", "-l -machinefile two -n 7 app"), "a a b b a a b");
        assert_eq!(hosts("prun", "-l -bind-to core -n 3 app"), "head head head");
        sh("prun --dry-run -machinefile two -n 7 app").ended(2, &["do not fit"]);
        sh("prun --dry-run -l -machinefile two -n 7 --nooversubscribe app")
            .ended(2, &["do not fit"]);
        assert_eq!(
            placed("-hosts head -bind-to core -map-by core:2 -n 3 app"),
            "head0-1 head4-5 head2-3"
        );

        let ran = sh("I_MPI_PERHOST=2 prun --dry-run --topology pu:2 -hosts a,b -n 2 app");
        let ran =
            ran.ended(0, &["the variable I_MPI_PERHOST has no effect", "--mca dialect intel"]);
        assert!(ran.stdout.contains("a,b: 1 rank each"), "{ran}");
    });
}

#[test]
fn open_mpis_placement_options_are_not_lost_in_silence_in_hydras_dialect() {
    cluster(|| {
        let hydra = "prun --mca dialect hydra";
        for mapping in ["node", "ppr:2:node"] {
            let arguments = format!("-hosts a,b -ppn 2 -map-by {mapping} -n 4 app");
            assert_eq!(hosts(&format!("{hydra} -q"), &arguments), "a a b b");
            sh(format!("{hydra} -map-by {mapping} true")).ended(0, &["-map-by has no effect"]);
        }
        assert_eq!(ok(format!("{hydra} -map-by slot true")).stderr, "");
        for options in ["--cpus-per-rank 2", "--cpu-set 1"] {
            let arguments = format!("{options} -bind-to core -n 1 app");
            assert_eq!(placed(&format!("--mca dialect hydra {arguments}")), placed(&arguments));
        }
    });
}

#[test]
fn hosts_that_are_named_inside_an_allocation_count_as_for_each_launcher() {
    cluster_with(&["-n", "2", "--slurm"], || {
        make_links();
        let within = |launcher: &str| format!("salloc -Q -N2 --ntasks-per-node=3 {launcher}");
        assert_eq!(hosts(&within("prun"), "-H n1,n2 app"), "n1 n1 n1 n2 n2 n2");
        assert_eq!(hosts(&within("bin/mpirun"), "-H n1,n2 app"), "n1 n2");
        let intel = within("bin/mpirun --mca dialect intel");
        assert_eq!(hosts(&intel, "app"), "n1 n1 n1 n2 n2 n2");
        assert_eq!(hosts(&intel, "-hosts n1,n2 app"), "n1 n1 n2 n2");

        write("nodes", "n1\nn1\nn1\nn2\nn2\nn2");
        let in_pbs = "PBS_ENVIRONMENT=PBS_BATCH PBS_JOBID=1 PBS_NODEFILE=nodes bin/mpirun --mca dialect intel";
        assert_eq!(hosts(in_pbs, "-bootstrap ssh -hostfile nodes -n 6 app"), "n1 n1 n1 n2 n2 n2");

        write("addresses", "10.77.0.1\n10.77.0.2");
        let ran = ok(within("bin/mpiexec.hydra -launcher ssh -f addresses hostname"));
        assert_eq!(ran.sorted(), ["n1", "n2"]);
        for launcher in ["bin/mpiexec.hydra", "prun -launcher ssh"] {
            sh(within(launcher) + " -f addresses true").ended(2, &["not among the hosts"]);
        }
    });
}

#[test]
fn conda_intel_mpi_runs_where_ranks_are_not_placed_as_by_srun() {
    cluster_with(&["-n", "2", "--slurm"], || {
        make_links();
        Library::Intel.build("tests/programs/hello.c");
        ok("salloc -Q -N2 -n4 bin/mpirun ./hello");
        ok("salloc -Q -N2 --ntasks-per-node=2 bin/mpirun -ppn 1 -n 4 ./hello");
        ok("bin/mpirun -hosts n1,n2 -ppn 2 -n 8 ./hello");
    });
}

#[test]
fn hydras_fork_runs_an_allocation_on_this_machine() {
    cluster_with(&["-n", "2", "--slurm"], || {
        for command in ["prun -launcher fork", "env HYDRA_LAUNCHER=fork prun --mca dialect hydra"] {
            let ran = ok(format!("salloc -Q -N2 --ntasks-per-node=3 {command} hostname"));
            assert_eq!(ran.stdout, "head\n".repeat(6));
        }
        assert_eq!(ok("salloc -Q -N2 prun -rmk user -n 1 hostname").stdout, "head\n");
        assert_eq!(ok("salloc -Q -N2 -n2 prun -rmk slurm -ppn 1 hostname").sorted(), ["n1", "n2"]);
    });
}

#[test]
fn the_variables_of_hydra_and_intel_mpi_steer_the_launch() {
    cluster(|| {
        make_links();
        write("hosts", "n1:2\nn2:2");
        ok("printf '#!/bin/sh\\necho \"$*\" >used; exec ssh \"$@\"' >shell; chmod +x shell");
        let intel = |variables: &str| format!("I_MPI_ROOT=/opt/intel {variables} bin/mpirun");
        let launcher = intel("I_MPI_HYDRA_HOST_FILE=hosts I_MPI_PERHOST=3");
        assert_eq!(hosts(&launcher, "-n 4 app"), "n1 n1 n1 n2");
        assert_eq!(hosts(&launcher, "-ppn 1 -n 3 app"), "n1 n2 n1");
        assert_eq!(
            hosts(&intel("I_MPI_HYDRA_HOSTS_GROUP='n[1-2]'"), "-genv I_MPI_PERHOST 1 app"),
            "n1 n2"
        );

        // Slurm 23.11 sets that first word in every allocation.
        for variables in [
            "I_MPI_HYDRA_BOOTSTRAP=ssh I_MPI_HYDRA_BOOTSTRAP_EXEC=./shell I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS",
            "HYDRA_LAUNCHER_EXEC=./shell HYDRA_LAUNCHER_EXTRA_ARGS",
        ] {
            let ran = ok(format!(
                "{variables}='--external-launcher -p 22' prun -H n1 hostname; cat used; rm used"
            ));
            assert!(ran.stdout.starts_with("n1\n-p 22 n1 "), "{ran}");
        }
        assert_eq!(
            ok("I_MPI_HYDRA_BOOTSTRAP=slurm I_MPI_HYDRA_RMK=slurm prun -H n1 hostname").stdout,
            "n1\n"
        );
        let of_lsf = "I_MPI_HYDRA_BOOTSTRAP=lsf I_MPI_HYDRA_BOOTSTRAP_EXEC=blaunch HYDRA_LAUNCHER_EXTRA_ARGS=-z";
        assert_eq!(ok(format!("{of_lsf} prun -H n1 hostname")).stdout, "n1\n");
        assert_eq!(ok("A=1 HYDRA_ENV=none bin/mpiexec.hydra sh -c 'echo $A.'").stdout, ".\n");
        sh(intel("I_MPI_JOB_TIMEOUT=0.1") + " -n 1 sleep 999").ended(124, &["0.1 s"]);

        let cpus = |launcher: &str, options: &str| {
            let command = format!(
                "{launcher} --dry-run --json --topology 'pack:2 core:2 pu:1' {options} -n 2 app"
            );
            Vec::from_iter(
                json(command)["ranks"].as_array().unwrap().iter().map(|it| it["cpus"].to_string()),
            )
            .join(" ")
        };
        assert_eq!(
            cpus("HYDRA_BINDING=core HYDRA_MAPPING=socket bin/mpiexec.hydra", ""),
            "[0] [2]"
        );
        assert_eq!(cpus("I_MPI_PIN_PROCESSOR_LIST=3,1 prun", ""), "[3] [1]");
        assert_eq!(cpus("I_MPI_PIN_PROCESSOR_LIST=3,1 prun", "--bind-to core"), "[0] [1]");
        assert_eq!(cpus("I_MPI_PIN_PROCESSOR_LIST=3,1 bin/orterun", ""), "null null");
        assert_eq!(cpus(&intel("I_MPI_PIN_DOMAIN=8"), ""), "[0,1,2,3] [0,1,2,3]");
        sh(intel("") + " -n 1 true : -env I_MPI_PIN_DOMAIN core -n 1 true")
            .ended(0, &["each program its own I_MPI_PIN variables"]);
        write("bound", "head:2 binding=user:2,0");
        assert_eq!(cpus("prun", "-f bound"), "[2] [0]");

        for (variable, words) in [
            ("I_MPI_PIN_DOMAIN=banana", "I_MPI_PIN_DOMAIN has no effect"),
            ("I_MPI_PIN_PROCESSOR_LIST=9999", "some ranks run unbound"),
            ("I_MPI_BIND_NUMA=0", "hint: use -membind"),
            ("I_MPI_JOB_TIMEOUT=soon", "it must be seconds"),
        ] {
            assert_eq!(sh(intel(variable) + " -n 1 echo ran").ended(0, &[words]).stdout, "ran\n");
        }
    });
}

#[test]
fn files_of_options_are_read_in_each_launchers_way() {
    cluster(|| {
        make_links();
        let intel = "I_MPI_ROOT=/opt/intel bin/mpirun";
        write("quoted", "-genv A \"x y\"\n-n 1 sh -c \"echo $A\"");
        assert_eq!(ok(format!("{intel} -configfile quoted")).stdout, "x y\n");
        write("continued", "-n 1 \\\n echo \"a  b\"");
        assert_eq!(ok("bin/mpiexec.hydra -configfile continued").stdout, "\"a b\"\n");

        write("mpiexec.conf", "-genv A 1");
        assert_eq!(ok(format!("{intel} -n 1 printenv A")).stdout, "1\n");
        sh(format!("{intel} -noconf -n 1 printenv A")).ended(1, &[]);
        assert_eq!(ok("HYDRA_CONFIG_FILE=mpiexec.conf bin/mpiexec.hydra printenv A").stdout, "1\n");
        sh("HYDRA_CONFIG_FILE=continued bin/mpiexec.hydra true")
            .ended(2, &["continued:2: this file may hold options"]);
    });
}

#[test]
fn open_mpis_parameters_do_what_their_options_do() {
    cluster(|| {
        write("bare", "a\nb");
        for (parameters, arguments, expected) in [
            ("orte_set_default_slots 3", "-hostfile bare", "a a a b b b"),
            ("prte_set_default_slots sockets", "-hostfile bare", "a b"),
            ("rmaps_base_bynode 1", "-hostfile bare", "a b a b"),
            ("rmaps_base_bynode 1", "-hostfile bare --map-by slot", "a a b b"),
            ("rmaps_ppr_n_pernode 1", "-hostfile bare", "a b"),
            ("prte_default_dash_host a:2,b", "", "a a b"),
            ("orte_max_vm_size 1", "-hostfile bare", "a a"),
            ("plm_base_verbose 10 --mca plm_rsh_assume_same_shell 0", "-H a", "a"),
        ] {
            let launcher = "prun --mca dialect ompi";
            assert_eq!(hosts(launcher, &format!("--mca {parameters} {arguments} app")), expected);
        }
        for parameter in ["rmaps_base_bynode", "orte_set_default_slots", "prte_max_vm_size"] {
            let launcher = format!("OMPI_MCA_{parameter}=1 prun");
            assert_eq!(hosts(&format!("{launcher} -q"), "-hostfile bare app"), "a a b b");
            sh(launcher + " -n 1 true").ended(0, &[parameter, "--mca dialect ompi"]);
        }
        ok("OMPI_MCA_orte_set_default_slots=2 prun -H n1:2 true");
        assert_eq!(ok("OMPI_MCA_plm_rsh_agent= prun -H n1 hostname").stdout, "n1\n");
        write("variables", "-x A=1");
        for parameters in [
            "mca_base_envar_file_prefix variables",
            "mca_base_env_list B=2+A=1 --mca mca_base_env_list_delimiter +",
            "orte_fork_agent 'env A=1'",
        ] {
            assert_eq!(ok(format!("prun -n 1 --mca {parameters} printenv A")).stdout, "1\n");
        }
        sh("prun -n 1 --map-by dist:span --mca rmaps_dist_device mlx5_0 true")
            .ended(0, &["mapped by slot"]);
    });
}
