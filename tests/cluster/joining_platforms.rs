//! Nodes that join with no options but the count. Slurm is real. The pods and HTCondor are imitated.

use crate::joining::{SECRET, WHERE, all_succeed, on};
use crate::slurm::{batch, slurm_with};
use crate::support::*;

/// Runs `command` as process 1 of a pod named `JOB-INDEX`, on the network of the host nK. As under
/// Kubernetes, its `/etc/hosts` has only its own name. Returns the pod's parent process.
fn pod(host: u32, (job, subdomain, index): (&str, &str, u32), command: &str) -> Running {
    let name = format!("{job}-{index}");
    write(&format!("hosts.{host}"), format!("10.77.0.{host} {name}.{subdomain}.ns.svc {name}\n"));
    write(
        &format!("pod.{host}"),
        format!("hostname {name}; mount --bind hosts.{host} /etc/hosts; exec {command}"),
    );
    on(
        host,
        format!(
            "{SECRET} JOB_COMPLETION_INDEX={index} unshare --uts --pid --fork --mount-proc sh pod.{host}"
        ),
    )
}

/// From now on, the pods on these hosts can look up `name` as the address of n1.
fn publish(name: &str, hosts: &str) {
    ok(format!("for host in {hosts}; do echo 10.77.0.1 {name} >>hosts.$host; done"));
}

#[test]
fn the_pods_of_an_indexed_job_join_when_the_name_appears_and_outlive_a_deleted_pod() {
    cluster_with(&["-n", "4"], || {
        Library::OpenMpi4.build("examples/ring.c");
        let line = "prun --nnodes 3 -N 1 --max-restarts 1 sh -c \
            './ring; echo ready $PRUN_RANK $JOB_COMPLETION_INDEX; [ $PRUN_RESTART_COUNT = 1 ] || sleep 999'";
        let [mut third, second, mut first] =
            [2, 1, 0].map(|index| pod(index + 1, ("j", "j", index), line));
        third.stderr.expect("cannot join j-0.j.ns.svc:29400 yet");
        publish("j-0.j.ns.svc", "2 3");
        (0..3).for_each(|_| first.stdout.expect("ready"));

        ok(format!("kill $(pgrep -P {})", second.pid()));
        second.wait().ended(143, &[]);
        let replacement = pod(4, ("j", "j", 1), line);
        publish("j-0.j.ns.svc", "4");
        let ran = all_succeed([first, replacement, third]);
        let lines = ["ready 0 0", "ready 1 1", "ready 2 2", "ring ok: ranks=3 nodes=3"];
        assert_eq!(ran.sorted(), lines.map(|line| [line; 2]).concat());
    });
}

#[test]
fn the_pods_of_a_job_set_join_within_a_job_or_by_their_node_rank() {
    cluster(|| {
        let run = |jobs: [(&str, u32, &str); 2], first: &str| {
            let pods = [0, 1].map(|k| {
                let (job, index, options) = jobs[k];
                pod(
                    k as u32 + 1,
                    (job, "set", index),
                    &format!("prun --nnodes 2 {options} -N 1 {WHERE}"),
                )
            });
            publish(&format!("{first}.set.ns.svc"), "2");
            all_succeed(pods).sorted().join(" ")
        };
        assert_eq!(
            run([("set-w-1", 0, ""), ("set-w-1", 1, "")], "set-w-1-0"),
            "0/2 set-w-1-0 1/2 set-w-1-1"
        );
        let jobs = [("set-w-0", 0, "--node-rank 0"), ("set-w-1", 0, "--node-rank 1")];
        assert_eq!(run(jobs, "set-w-0-0"), "0/2 set-w-0-0 1/2 set-w-1-0");
    });
}

#[test]
fn kubeflows_variables_serve_pytorch_and_mpi() {
    cluster(|| {
        let run = |variables: &str, line: &str| {
            let command = |k| format!("{} prun {line}", variables.replace('#', &format!("{k}")));
            all_succeed([0, 1].map(|k| on(k + 1, command(k)))).sorted().join(" ")
        };
        let fixed = "PET_NNODES=2 PET_NODE_RANK=# RANK=# PET_MASTER_ADDR=n1 PET_MASTER_PORT=23456 MASTER_PORT=23456";
        let torch =
            "--nproc-per-node 2 sh -c '[ $MASTER_PORT != 23456 ] && echo $RANK@$MASTER_ADDR'";
        assert_eq!(run(fixed, torch), "0@n1 1@n1 2@n1 3@n1");
        assert_eq!(
            run("PET_NNODES=1:2 PET_RDZV_ENDPOINT=n1:23456 PET_RDZV_ID=a", torch),
            "0@n1 1@n1 2@n1 3@n1"
        );
        assert_eq!(run(fixed, &format!("--nnodes 2 -N 1 {WHERE}")), "0/2 n1 1/2 n2");
    });
}

#[test]
fn htcondors_nodes_meet_through_the_spool() {
    cluster(|| {
        ok(format!(
            "mkdir -p bin submit/spool; printf '#!/bin/sh\\necho {ROOT}/tests/stand-ins' >bin/condor_config_val; chmod +x bin/*"
        ));
        for options in ["--nnodes 3 -N 1", "--no-python"] {
            let [third, second, first] = [2, 1, 0].map(|index| {
                on(index + 1, format!(
                    "PATH=$PWD/bin:$PATH SUBMIT_HOST=$PWD/submit _CONDOR_REMOTE_SPOOL_DIR=/spool \
                     _CONDOR_PROCNO={index} _CONDOR_NPROCS=3 HOME=/proc/none \
                     prun {options} sh -c 'echo $PRUN_RANK $(hostname) $(stat -c %a submit/spool/*)'"
                ))
            });
            assert_eq!(
                all_succeed([first, second, third]).sorted(),
                ["0 n1 600", "1 n2 600", "2 n3 600"]
            );
            assert_eq!(ok("ls submit/spool").stdout, "");
        }
        sh("_CONDOR_REMOTE_SPOOL_DIR=/spool _CONDOR_PROCNO=0 _CONDOR_NPROCS=2 prun --nnodes 2 true")
            .ended(125, &["cannot publish its address", "condor_chirp"]);
    });
}

#[test]
fn a_platforms_variables_change_no_other_launch() {
    cluster(|| {
        write("hosts", "n1 slots=1\nn2 slots=1\n");
        for variables in [
            "JOB_COMPLETION_INDEX=1",
            "_CONDOR_PROCNO=1 _CONDOR_NPROCS=2 _CONDOR_REMOTE_SPOOL_DIR=/spool",
            "PET_NODE_RANK=0 PET_MASTER_ADDR=n3",
        ] {
            for (line, expected) in [
                ("prun -n 1", "0/1 head"),
                ("prun --nnodes 1 -n 1", "0/1 head"),
                ("prun --standalone", "0/1 head"),
                ("prun --nnodes 2 -H n1,n2", "0/2 n1 1/2 n2"),
                ("OMPI_MCA_orte_default_hostfile=hosts prun --nnodes 2", "0/2 n1 1/2 n2"),
            ] {
                let ran = sh(format!("{variables} {line} {WHERE}")).ended(0, &[]);
                assert_eq!(ran.sorted().join(" "), expected, "{variables} {line}");
            }
        }
        assert_eq!(
            ok(format!("JOB_COMPLETION_INDEX=1 prun --no-python {WHERE}")).stdout,
            "0/1 head\n"
        );
    });
}

#[test]
fn srun_torchrun_works_as_scripts_have_it() {
    slurm_with(&["-n", "3"], || {
        ok("ln -s $(command -v prun) torchrun");
        write("rank", "echo $RANK/$WORLD_SIZE $(hostname) $SLURM_NODEID");
        let c10d = "--nnodes 3 --rdzv_id $RANDOM --rdzv_backend c10d";
        let script = format!(
            "export HOME=$PWD MASTER_ADDR=n1 MASTER_PORT=29500
            run() {{ srun \"$@\" | sort | xargs; }}
            run ./torchrun {c10d} --rdzv_endpoint $MASTER_ADDR:$MASTER_PORT sh rank
            run ./torchrun {c10d} --node_rank $SLURM_NODEID --rdzv_endpoint 10.77.0.1:29500 sh rank
            run sh -c './torchrun --nnodes 3 --node_rank $SLURM_PROCID --master_addr n1 --master_port 29500 sh rank'
            run ./torchrun sh rank
            run prun --nnodes 3 -N 1 --personality torch sh rank
            srun ./torchrun {c10d} --rdzv_endpoint n2:29500 sh rank | grep -c '^0/3 n2'
            srun ./torchrun sh -c 'exit 7' 2>/dev/null; echo $?
            srun -O --ntasks-per-node 2 -n 6 ./torchrun true 2>&1 | grep -cm1 'started 6 tasks for a job of 3 nodes'"
        );
        let all = "0/3 n1 0 1/3 n2 1 2/3 n3 2\n".repeat(5);
        assert_eq!(batch("-N 3 --ntasks-per-node 1", &script), format!("{all}1\n7\n1\n"));
    });
}
