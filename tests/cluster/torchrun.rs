//! torchrun's dialect, and the personalities `torch` and `jax`. `frameworks` has the heavy tests.

use std::collections::BTreeMap;

use crate::slurm::{batch, slurm_with};
use crate::support::*;

/// Prints the rank's host, with its numbers.
const WHERE: &str =
    "sh -c 'echo $(hostname) $RANK/$WORLD_SIZE $LOCAL_RANK $GROUP_RANK/$GROUP_WORLD_SIZE'";

/// Makes `./torchrun`.
fn link() {
    ok("ln -s $(command -v prun) torchrun");
}

/// Checks that prun sets each variable that the real torchrun sets, to the same value.
pub fn assert_same_variables(torchrun: &str) {
    let variables_under = |launcher: &str| {
        let line = "--nproc_per_node=2 --max_restarts 0 --rdzv_id job7 --role trainer --master_addr 127.0.0.1 \
            --master_port 29511 --no_python sh -c 'env >env.$RANK'";
        // Debian's torchrun 1.13 crashes without these log options.
        sh(format!("TMPDIR=$PWD {launcher} --log_dir logs -r 1 -t 2 {line}")).ended(0, &[]);
        let text = ok("cat env.1; rm env.*").stdout;
        BTreeMap::from_iter(text.lines().filter_map(|line| {
            line.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
        }))
    };
    let (theirs, ours) = (variables_under(torchrun), variables_under("prun"));
    assert_eq!(theirs["RANK"], "1");
    for (name, value) in &theirs {
        match name.as_str() {
            "TORCHELASTIC_USE_AGENT_STORE" => assert!(!ours.contains_key(name)),
            "TORCHELASTIC_ERROR_FILE" => assert!(ours[name].starts_with(&ours["PRUN_SESSION_DIR"])),
            // The name before PyTorch 2.2.
            "NCCL_ASYNC_ERROR_HANDLING" => {
                assert_eq!(&ours["TORCH_NCCL_ASYNC_ERROR_HANDLING"], value)
            }
            // These come from the shell, from `import torch`, and from an option of torchrun itself.
            "_" | "LC_CTYPE" | "TORCHELASTIC_SIGNALS_TO_HANDLE" => {}
            _ if name.starts_with("KMP_") || name.starts_with("MKL_") => {}
            _ => assert_eq!(ours.get(name), Some(value), "{name}"),
        }
    }
}

/// Afterwards only ssh knows the names n1 and n2. On the hosts, n1 is a loopback address as under
/// Debian, and n2 does not resolve.
pub fn hide_host_names() {
    ok(r"printf 'Host n%s\nHostName 10.77.0.%s\n' 1 1 2 2 >~/.ssh/config
        printf '127.0.0.1 localhost\n10.77.0.254 head\n' >hosts; cp hosts hosts.1; echo 127.0.1.1 n1 >>hosts.1
        ssh n1 mount --bind $PWD/hosts.1 /etc/hosts; ssh n2 mount --bind $PWD/hosts /etc/hosts");
}

#[test]
fn ranks_get_the_variables_of_the_real_torchrun() {
    cluster(|| assert_same_variables("/usr/bin/torchrun"));
}

#[test]
fn a_job_has_one_run_id_and_port_and_an_error_file_for_each_rank() {
    cluster(|| {
        let job = "prun --personality torch -H n1:2,n2 sh -c \
            'set -C; : >$TORCHELASTIC_ERROR_FILE && echo $TORCHELASTIC_RUN_ID $MASTER_ADDR:$MASTER_PORT'";
        let (first, second) = (ok(job), ok(job));
        assert!(
            first.sorted() == [first.sorted()[0]; 3] && first.stdout.contains(" n1:"),
            "{first}"
        );
        assert_ne!(first.stdout[..16], second.stdout[..16]);
    });
}

#[test]
fn ranks_meet_where_host_names_do_not_work() {
    cluster(|| {
        hide_host_names();
        let ran = sh(format!("prun -H n1,n2 --nproc-per-node 1 {ROOT}/examples/allreduce.py"));
        assert_eq!(ran.ended(0, &[]).sorted(), ["rank 0 of 2: sum 3", "rank 1 of 2: sum 3"]);
        let ran = ok(
            "JAX_COORDINATOR_PORT=7 prun -H n1,n2 --personality jax printenv JAX_COORDINATOR_ADDRESS",
        );
        assert_eq!(ran.stdout, "10.77.0.1:7\n".repeat(2));
    });
}

#[test]
fn an_outer_launch_does_not_mislead() {
    cluster(|| {
        write(
            "show",
            "echo $RANK,${MASTER_PORT/#7777/outer},$ROLE_NAME,$TORCHELASTIC_USE_AGENT_STORE",
        );
        let inner = |line: &str| {
            ok(format!("prun --nproc-per-node 1 --master-port 7777 --role old {line} bash show"))
                .stdout
        };
        assert_eq!(inner("prun -n 1"), ",,,\n");
        let shown = inner("prun --standalone");
        assert!(shown.ends_with(",default,\n") && !shown.contains("outer"), "{shown}");
        assert_eq!(inner("prun --standalone --master-port 5"), "0,5,default,\n");
        let agent = "TORCHELASTIC_USE_AGENT_STORE=True MASTER_PORT=5 prun -n 1";
        assert_eq!(
            ok(format!("{agent} -x 'TORCH*' --personality torch bash show")).stdout,
            "0,5,default,\n"
        );
        assert_eq!(ok(format!("{agent} bash show")).stdout, ",5,,\n");
        let jax = "prun -n 1 --personality jax";
        let ran =
            ok(format!("JAX_COORDINATOR_ADDRESS=a:1 {jax} {jax} printenv JAX_COORDINATOR_ADDRESS"));
        assert!(ran.stdout.starts_with("localhost:"), "{ran}");
    });
}

#[test]
fn a_failed_ranks_error_file_is_read_and_cannot_hold_up_the_job() {
    cluster(|| {
        let record =
            r#"echo '{"message": {"message": "ValueError: bad"}}' >$TORCHELASTIC_ERROR_FILE"#;
        write("fail", format!("{record}; exit 7"));
        sh("PRUN_LOG=debug prun -H n1 --no-python sh fail").ended(7, &["Exception"]);
        for bad in ["mkfifo", "mkdir", "ln -s /dev/zero", "seq 9 >"] {
            sh(format!("prun --standalone sh -c '{bad} $TORCHELASTIC_ERROR_FILE; exit 7'"))
                .ended(7, &[]);
        }
    });
}

#[test]
fn only_the_name_and_four_options_choose_the_dialect() {
    cluster(|| {
        link();
        for (line, reason) in [
            ("./torchrun", "torchrun, because of the name torchrun"),
            ("prun --nproc_per_node=1", "torchrun, because of the option --nproc_per_node"),
            ("./torchrun --nproc 1 --nnode 1 --max_restart 1", "because of the name torchrun"),
            ("prun --standalone", "torchrun, because of the option --standalone"),
            ("prun -m", "torchrun, because of the option -m"),
            ("prun --no_python", "torchrun, because of the option --no_python"),
            ("PET_STANDALONE=1 prun --nnodes 1 --max_restarts 1", "Open MPI, by default"),
        ] {
            let ran = sh(format!("{line} --verbose --dry-run true"));
            assert!(ran.status == 0 && ran.to_string().contains(reason), "{line}\n{ran}");
        }
        sh("prun --nproc 2 true").ended(2, &["--nproc is torchrun's"]);
        let ran = ok(
            "PET_NPROC_PER_NODE=3 PET_MODULE=1 prun -n 1 sh -c 'echo $RANK $@' sh -m --standalone",
        );
        assert_eq!(ran.stdout, "-m --standalone\n");
        sh("prun -n 1 --master-port 5 true")
            .ended(2, &["--master-port is torchrun's", "--standalone"]);
        assert!(ok("./torchrun --help").stdout.contains("--rdzv-id ID"));
    });
}

#[test]
fn python_runs_scripts_and_modules_unbuffered() {
    cluster(|| {
        link();
        let script = "#!/bin/echo\nimport sys\nprint(sys.stdout.write_through, *sys.argv[1:])\n";
        write("train.py", script);
        write("train", script);
        ok("chmod +x train*; mkdir bin; ln -s /bin/echo bin/python");
        for (line, expected) in [
            ("./torchrun train.py -n 2 : -m", "True -n 2 : -m"),
            ("prun -m train a", "True a"),
            ("prun --module -n 1 train", "True"),
            ("./torchrun --run-path train", "True"),
            ("./torchrun ./train", "/run/testbed/work/./train"),
            ("prun --no-python ./train.py", "/run/testbed/work/./train.py"),
            ("PATH=$PWD/bin:$PATH ./torchrun train.py", "-u train.py"),
            ("PYTHON_EXEC=echo ./torchrun -m train", "-u -m train"),
            ("PET_MODULE=1 PET_NO_PYTHON=0 ./torchrun train", "True"),
        ] {
            assert_eq!(ok(line).stdout.trim(), expected, "{line}");
        }
        sh("prun -m --no-python train").ended(2, &["contradict"]);
    });
}

#[test]
fn one_command_starts_all_nodes_and_binds_no_rank() {
    cluster(|| {
        link();
        let ran = ok(format!("PET_NPROC_PER_NODE=2 ./torchrun -H n1,n2 {WHERE}"));
        assert_eq!(ran.sorted(), ["n1 0/4 0 0/2", "n1 1/4 1 0/2", "n2 2/4 0 1/2", "n2 3/4 1 1/2"]);
        for (line, expected) in [
            ("--no-python -H a:4,b:4", "a b"),
            ("--nproc-per-node 4 -H a:4", "a a a a"),
            ("--nproc-per-node 9 -H a", "a a a a a a a a a"),
            ("--nproc-per-node cpu -H a", "a a a a a a a a"),
            ("--nproc-per-node auto -H a", "a a a a a a a a"),
            ("--nproc-per-node 2 --nnodes 1:2 -H a,b,c", "a a b b"),
            ("--nproc-per-node 2 --standalone -H a,b", "a a"),
            ("--nproc-per-node 2 --cpus-per-rank 2 -H a", "a0-3 a4-7"),
            ("--nproc-per-node 2 --bind-to core -H a", "a0-1 a2-3"),
        ] {
            assert_eq!(placed(&format!("{line} true")), expected, "{line}");
        }
        let cpus = "grep Cpus_allowed_list /proc/self/status";
        let own = ok(cpus).stdout;
        let ran = ok(format!(
            "OMPI_MCA_hwloc_base_binding_policy=core ./torchrun --nproc-per-node 2 {cpus}"
        ));
        assert_eq!(ran.stdout, own.repeat(2));
        let ran = ok(
            "PET_NNODES=3 PET_NPROC_PER_NODE=5 ./torchrun --nnodes 1 --nproc-per-node 1 printenv WORLD_SIZE",
        );
        assert_eq!(ran.stdout, "1\n");
    });
}

#[test]
fn each_node_counts_its_gpus_and_ranks_see_them_all() {
    cluster(|| {
        plant_tree("nvidia");
        // The hosts have their own /var/tmp. n1 has three GPUs, n2 has two, and n3 has none.
        ok(
            "ssh n1 cp -r $PWD/nvidia /var/tmp; rm nvidia/dev/nvidia1; ssh n2 cp -r $PWD/nvidia /var/tmp",
        );
        let run = |options: &str, words: &str| {
            sh(format!(
                "prun --mca pgpu_base_root /var/tmp/nvidia {options} sh -c 'echo $(hostname) {words}'"
            ))
        };
        let gpus = "$LOCAL_RANK ${CUDA_VISIBLE_DEVICES-all}";
        for count in ["gpu", "auto"] {
            let ran = run(&format!("-H n1,n2 --nproc-per-node {count}"), gpus);
            assert_eq!(ran.sorted(), ["n1 0 all", "n1 1 all", "n1 2 all", "n2 0 all", "n2 1 all"]);
        }
        assert_eq!(
            run("-H n2 --nproc-per-node gpu --virtual-local-rank", gpus).sorted(),
            ["n2 0 0", "n2 0 1"]
        );
        run("-H n1,n3 --nproc-per-node gpu", gpus).ended(2, &["found no GPU", "n3"]);
        for (options, expected) in [
            ("-n 2", "n1"),
            ("--map-by device=gpu", "n1 0"),
            ("-n 1 --gpus-per-rank 2", "n1 0,1"),
            ("-n 2 -x CUDA_VISIBLE_DEVICES=2", "n1 0"),
        ] {
            let ran = run(&format!("-H n1:2 --personality jax {options}"), "$JAX_LOCAL_DEVICE_IDS");
            assert!(ran.ended(0, &[]).sorted().iter().all(|line| *line == expected), "{options}");
        }
    });
}

#[test]
fn in_an_allocation_one_command_takes_all_nodes_unless_it_is_for_one() {
    slurm_with(&["-n", "2"], || {
        link();
        let script = format!(
            "./torchrun --nproc-per-node 2 {WHERE} | sort
            for line in --standalone '--nnodes 1' '--master-addr localhost' '--node-rank 0'; do ./torchrun $line {WHERE}; done
            srun ./torchrun --standalone {WHERE} | sort
            ./torchrun --nnodes 2 --rdzv-endpoint n1:29400 printenv WORLD_SIZE 2>/dev/null | uniq"
        );
        let all = "n1 0/4 0 0/2\nn1 1/4 1 0/2\nn2 2/4 0 1/2\nn2 3/4 1 1/2\n";
        let alone = "n1 0/1 0 0/1\n".repeat(5);
        let output = batch("-N 2 --ntasks-per-node 1", &script);
        assert_eq!(output, format!("{all}{alone}n2 0/1 0 0/1\n2\n"));
    });
}

#[test]
fn a_command_under_srun_is_told_from_one_in_its_shell() {
    slurm_with(&["-n", "2"], || {
        link();
        write("where", WHERE);
        // `script` gives srun a terminal.
        let script = "export MASTER_ADDR=n1
            srun -N1 -n1 -w n2 ./torchrun sh -c 'echo $(hostname) $WORLD_SIZE $MASTER_ADDR'
            MASTER_ADDR=localhost ./torchrun sh where
            script -qc \"srun --pty sh -c './torchrun sh where >typed'\" /dev/null >/dev/null; sort typed";
        assert_eq!(
            batch("-N 2 --ntasks-per-node 1", script),
            "n2 1 localhost\nn1 0/1 0 0/1\nn1 0/2 0 0/2\nn2 1/2 0 1/2\n"
        );
    });
}

#[test]
fn an_exported_address_is_dropped_if_ranks_cannot_meet_there() {
    cluster(|| {
        for (exported, options, expected) in [
            ("localhost", "-H n1,n2", "n1"),
            ("localhost", "-H n1,n2 --master-addr localhost", "n1"),
            ("n2", "--standalone --master-addr n2", "localhost"),
            ("10.77.0.1", "-H n1,n2", "10.77.0.1"),
            ("127.0.0.1", "", "127.0.0.1"),
        ] {
            let ran = sh(format!(
                "MASTER_ADDR={exported} prun --no-python {options} printenv MASTER_ADDR"
            ));
            assert_eq!(ran.ended(0, &[]).stdout.lines().last(), Some(expected), "{options}");
        }
    });
}

/// Rank 0 prints its variables, and fails on n1. So n1 is given up after two tries.
const FAILS_ON_N1: &str = "[ $PRUN_RANK = 0 ] || exit 0
    echo $TORCHELASTIC_RESTART_COUNT/$TORCHELASTIC_MAX_RESTARTS $GROUP_WORLD_SIZE $MASTER_ADDR ${JAX_COORDINATOR_ADDRESS%:*}
    echo $TORCHELASTIC_RUN_ID >>ids; [ $(hostname) != n1 ]";
const RESTARTS: &str = "prun --mca restart_base_delay 0 --max-restarts 3";

#[test]
fn the_address_follows_rank_0_to_another_node() {
    cluster(|| {
        write("rank", FAILS_ON_N1);
        let tries = |exported: &str, options: &str| {
            sh(format!("{exported} {RESTARTS} -H n[1-3] {options} sh rank")).ended(0, &[]).stdout
        };
        assert_eq!(tries("", "--no-python --spare-nodes 1"), "0/3 2 n1\n1/3 2 n1\n2/3 2 n3\n");
        assert_eq!(ok("uniq ids | wc -l").stdout, "1\n");
        assert_eq!(
            tries("", "--no-python --nnodes 2:3 --master-addr 10.77.0.1"),
            "0/3 3 10.77.0.1\n1/3 3 10.77.0.1\n2/3 2 n2\n"
        );
        assert_eq!(
            tries("JAX_COORDINATOR_ADDRESS=a:1", "--personality jax --spare-nodes 1"),
            "/ a\n/ a\n/ n3\n"
        );
    });
}

#[test]
fn under_slurm_a_spare_replaces_the_node_of_rank_0() {
    slurm_with(&["-n", "3"], || {
        write("rank", FAILS_ON_N1);
        let script = format!(
            "export MASTER_ADDR=n1
            for nodes in 2 1; do {RESTARTS} --no-python --nnodes $nodes --spare-nodes 1 sh rank 2>>errors | tail -1; done"
        );
        assert_eq!(batch("-N 3 --no-kill", &script), "2/3 2 n3\n2/3 1 localhost\n");
    });
}

#[test]
fn the_tasks_of_a_farm_each_get_a_node_of_its_hosts() {
    cluster(|| {
        // Each task waits for the other, so they need both hosts.
        let task =
            "sh -c ': >{}; until [ -e 1 -a -e 2 ]; do sleep 0.01; done; echo $(hostname) $RANK'";
        let ran =
            sh(format!("prun -H n1:2,n2:2 --array 1-2 --standalone --nproc-per-node 2 {task}"));
        assert_eq!(ran.ended(0, &[]).sorted(), ["n1 0", "n1 1", "n2 0", "n2 1"]);
        sh("prun --array 1-2 --nproc-per-node cpu true").ended(2, &["without a number"]);
    });
}

#[test]
fn a_line_for_each_node_cannot_name_hosts() {
    cluster(|| {
        link();
        for line in [
            "./torchrun --nnodes 2 --node-rank 0 -H n1,n2",
            "prun -n 2 ./torchrun -H n1,n2 --nnodes 2 --rdzv-endpoint n1",
        ] {
            sh(format!("{line} true")).ended(2, &["one command on each node", "hint: run it once"]);
        }
        sh("./torchrun --nnodes 1:2 --rdzv-endpoint localhost:6000 true").ended(0, &[]);
        sh("./torchrun --standalone --nnodes 2 -H n1,n2 true").ended(2, &["contradict"]);
    });
}

#[test]
fn log_options_choose_what_is_shown_and_what_is_kept() {
    cluster(|| {
        let run = |options: &str| {
            let job = "sh -c 'echo out$RANK; echo err$RANK >&2'";
            sh(format!("rm -rf logs; prun -H n1,n2 --nproc-per-node 2 {options} {job}"))
                .ended(0, &[])
        };
        let ran = run("--log-dir logs --redirects 2 --local-ranks-filter 1");
        assert_eq!((ran.sorted(), &*ran.stderr), (vec!["out1", "out3"], ""));
        assert_eq!(ok("cat logs/*/*/*.log").stdout, "err0\nerr1\nerr2\nerr3\n");
        let ran = run("--log-dir logs -r 3 --tee 1 --local-ranks-filter 0");
        assert_eq!((ran.sorted(), &*ran.stderr), (vec!["[default0]:out0", "[default0]:out2"], ""));
        assert!(ok("cat logs/*/3/stdout.log").stdout.ends_with("out3\n"));
        let template =
            "--log-line-prefix-template '${hostname}%${role_name}${rank}/${local_rank} '";
        assert_eq!(run(&format!("-t 3 --role r {template}")).sorted()[3], "n2%r3/1 out3");
        assert_eq!(run("--log-dir logs").sorted().len(), 4);
        assert_eq!(ok("cat logs/*/2/*.log").stdout, "err2\nout2\n");
    });
}

#[test]
fn the_shutdown_timeout_is_the_grace() {
    cluster(|| {
        let stubborn = "sh -c 'trap \"\" TERM; echo ready; sleep 999'";
        let job =
            Running::ready(format!("prun --nproc-per-node 2 --shutdown-timeout 0.1 {stubborn}"));
        job.signal(nix::sys::signal::Signal::SIGTERM);
        job.wait().ended(143, &["0.1"]);
    });
}

#[test]
fn no_other_option_is_ignored_in_silence() {
    cluster(|| {
        ok(
            "prun --standalone --rdzv-backend c10d --rdzv-endpoint localhost:0 --rdzv-conf a=1 --monitor-interval 1 \
            --start-method fork --signals-to-handle SIGTERM,SIGUSR1 --master-port 0 true",
        );
        for option in [
            "--local-addr a",
            "--numa-binding node",
            "--event-log-handler console",
            "--logs-specs a",
            "--duplicate-stdout-filters a",
            "--duplicate-stderr-filters a",
            "--rdzv-endpoint n1:29400",
            "--master-addr localhost",
            "--signals-to-handle SIGWINCH",
            "--redirects 3",
            "--tee 0:3",
        ] {
            let warning = format!("{} has no effect", option.split(' ').next().unwrap());
            sh(format!("prun --no-python -H head {option} true")).ended(0, &[&warning, "hint"]);
        }
        sh("prun --standalone --print-completion bash").ended(2, &["does not serve"]);
        sh("prun --nproc-per-node 0 true").ended(2, &["a number from 1, gpu, cpu or auto"]);
        let ran = ok(
            "prun --no-python --rdzv-id 7 --master-addr '[::1]' printenv TORCHELASTIC_RUN_ID MASTER_ADDR",
        );
        assert_eq!(ran.stdout, "7\n::1\n");
    });
}

fn mpi_works_under_the_jax_personality(library: Library) {
    cluster(|| {
        library.build("examples/ring.c");
        assert_eq!(
            ok("prun --personality jax -H n1,n2 ./ring").stdout,
            "ring ok: ranks=2 nodes=2\n"
        );
    });
}

#[test]
fn the_jax_personality_does_not_disturb_open_mpi_4() {
    mpi_works_under_the_jax_personality(Library::OpenMpi4);
}

#[test]
fn conda_the_jax_personality_does_not_disturb_open_mpi_5() {
    mpi_works_under_the_jax_personality(Library::OpenMpi5);
}
