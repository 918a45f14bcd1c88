//! Nodes that join: one command on each node. `joining_faults` and `joining_platforms` have more.

use crate::support::*;

pub const SECRET: &str = "PRUN_SECRET=correct-horse-battery";
pub const WHERE: &str = "sh -c 'echo $PRUN_RANK/$PRUN_SIZE $(hostname)'";

/// Starts a command on the host nK, with no ssh. It may start with variables, and signals reach it.
pub fn on(host: u32, command: impl AsRef<str>) -> Running {
    let sshd = format!("$(pgrep -of 'ssh[d]-n{host}.log')");
    let enter = format!("nsenter --target {sshd} --net --uts --mount --wd={WORK}");
    Running::start(format!("{enter} env HOME={WORK} {}", command.as_ref()))
}

/// Starts node `index` of a job whose node 0 is n1, on the host n(index + 1).
pub fn node(index: u32, nodes: &str, rest: &str) -> Running {
    on(
        index + 1,
        format!(
            "{SECRET} prun --nnodes {nodes} --node-rank {index} --rdzv-endpoint n1:29400 {rest}"
        ),
    )
}

/// Checks that all succeed, and that only the first prints anything. Returns what that has done.
#[track_caller]
pub fn all_succeed(nodes: impl IntoIterator<Item = Running>) -> Ran {
    let mut results = Vec::from_iter(nodes.into_iter().map(Running::wait));
    let first = results.remove(0).ended(0, &[]);
    for ran in results {
        assert_eq!(ran.ended(0, &[]).stdout, "");
    }
    first
}

fn the_ring_runs_on_nodes_that_start_in_any_order(library: Library) {
    cluster(|| {
        library.build("examples/ring.c");
        let (second, first, third) = [1, 0, 2].map(|index| node(index, "3", "-N 2 ./ring")).into();
        let ran = all_succeed([first, second, third]);
        assert_eq!((&*ran.stdout, &*ran.stderr), ("ring ok: ranks=6 nodes=3\n", ""));

        // Two commands on one machine are two nodes.
        let line = "prun --nnodes 2 --rdzv-endpoint localhost:5000 -N 2 ./ring";
        let ran = ok(format!("export {SECRET}; {line} & {line} && wait $!"));
        assert_eq!(ran.stdout, "ring ok: ranks=4 nodes=2\n");
    });
}

#[test]
fn open_mpi_runs_on_nodes_that_join() {
    the_ring_runs_on_nodes_that_start_in_any_order(Library::OpenMpi4);
}

#[test]
fn mpich_runs_on_nodes_that_join() {
    the_ring_runs_on_nodes_that_start_in_any_order(Library::Mpich4);
}

#[test]
fn ranks_have_the_environment_and_directory_of_their_nodes_command_but_not_the_secret() {
    cluster(|| {
        ok("mkdir -p d0/sub d1/sub");
        let show = "sh -c 'echo $PRUN_RANK $OWN $ALSO ${ONLY_0-unset} $PWD $(umask) $1; env | grep -c hors[e]; true'";
        for (options, below) in [("", ""), ("--wdir sub", "/sub")] {
            let nodes = [0, 1].map(|k| {
                write(&format!("start{k}"), format!(
                    "cd d{k}; umask 02{k}; OWN=own{k} ALSO=also{k} ONLY_{k}=set PRUN_LOG=debug exec prun --nnodes 2 \
                     --node-rank {k} --rdzv-endpoint n1 --rdzv-id j -N 1 -x ALSO -x 'PRUN_*' --report report{k} \
                     {options} {show} sh argument{k}"
                ));
                on(k + 1, format!("{SECRET} sh start{k}"))
            });
            let ran = all_succeed(nodes);
            let first = format!("0 own0 also0 set {WORK}/d0{below} 0020 argument0");
            let second = format!("1 own1 also1 unset {WORK}/d1{below} 0021 argument1");
            assert_eq!(ran.sorted(), ["0", "0", &first, &second]);
            assert!(ran.stderr.contains("is node 1") && !ran.stderr.contains("horse"), "{ran}");
            ok("! grep horse d0/report0 && [ -s d0/report0 -a ! -e d1/report1 ]");
        }
        write("commands", "shell env | grep -c horse\n");
        let ran = ok(format!("{SECRET} prun --gdb -n 1 true <commands"));
        assert!(ran.stdout.ends_with("[0] 0\n"), "{ran}");
        ok(format!("{SECRET} prun -n 1 sh -c '! grep -a hors[e] /proc/$PPID/environ'"));
        assert_eq!(
            ok(format!("{SECRET} prun -H head,n1 sh -c 'echo ${{PRUN_SECRET-no}}'")).stdout,
            "no\nno\n"
        );
    });
}

#[test]
fn a_spawned_job_has_the_environment_and_directory_of_its_own_node() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/spawner.c");
        ok("mkdir d0 d1");
        let nodes = [0, 1].map(|k| {
            write(&format!("start{k}"), format!(
                "cd d{k}; OWN=own{k} exec prun --nnodes 2 --rdzv-endpoint n1 --mca rmaps_base_no_schedule_local 1 \
                 -n 1 ../spawner 'echo $OWN $PWD'"
            ));
            on(k + 1, format!("sh start{k}"))
        });
        assert_eq!(all_succeed(nodes).stdout, format!("own1 {WORK}/d1\n"));
    });
}

#[test]
fn only_node_0_needs_the_shipped_files_and_the_secret_is_not_among_them() {
    cluster(|| {
        ok("mkdir -p d0/job/.prun d1/job bare; cd d0/job; umask 077
            echo correct-horse-battery | tee key >.prun/secret
            printf '#!/bin/sh\necho $1 $(find . -type f | sort); touch result' >app; chmod +x app");
        for other in ["d1", "bare"] {
            let nodes = [(1, "d0"), (2, other)].map(|(host, directory)| {
                write(&format!("start{host}"), format!(
                    "cd {directory}; HOME={WORK}/d0/job exec prun --nnodes 2 --rdzv-endpoint n1 --rdzv-id j -N 1 \
                     --rdzv-secret-file {WORK}/d0/job/key --ship job --collect job/out ./app {host}"
                ));
                on(host, format!("sh start{host}"))
            });
            // The second run does not get the results of the first either.
            let ran = all_succeed(nodes);
            assert_eq!(ran.sorted(), ["1 ./app", "2 ./app"]);
            ok("[ -z \"$(find d1 bare -type f)\" -a -e d0/job/out/n2/result ]");
        }
        on(1, format!("{SECRET} prun --nnodes 2 --rdzv-endpoint n1 --ship absent true"))
            .wait()
            .ended(2, &["cannot send absent"]);
    });
}

#[test]
fn all_nodes_end_with_the_jobs_status_and_can_run_the_next_job_at_once() {
    cluster(|| {
        write(
            "steps",
            "for status in 7 0 9; do
                prun --nnodes 3 --rdzv-endpoint n2:5000 -N 1 sh -c \"[ \\$PRUN_RANK != 2 ] || exit $status\"; echo $?
            done",
        );
        for (host, node) in [1, 2, 3].map(|host| (host, on(host, "sh steps"))) {
            let words = if host == 2 { "rank 2 on n" } else { "status 7; its output is on node 0" };
            assert_eq!(node.wait().ended(0, &[words]).stdout, "7\n0\n9\n");
        }
        // All three have found no secret, and have made one at the same time.
        assert_eq!(ok("stat -c %a .prun .prun/*").stdout, "700\n600\n");
    });
}

#[test]
fn a_time_out_names_the_missing_nodes() {
    cluster(|| {
        let second = node(1, "4", "true");
        let mut first = node(0, "4", "--launch-timeout 6 true");
        first.stderr.expect("node [2-3] did not answer within 6 s");
        first.wait().ended(125, &["PRUN_SECRET"]);
        second.wait().ended(125, &["status 125"]);
        node(1, "2", "--launch-timeout 3 true")
            .wait()
            .ended(125, &["could not join node 0 at n1:29400 within 3 s", "Connection refused"]);
        node(1, "2", "--timeout 0.3 true").wait().ended(124, &["could not join"]);
    });
}

#[test]
fn pytorch_ranks_meet_on_a_port_of_their_own() {
    cluster(|| {
        let run =
            |hosts: [u32; 2], address: &str, program: &str| {
                all_succeed([0, 1].map(|index| {
                on(hosts[index], format!(
                    "MASTER_PORT=6000 prun --nnodes 2 --nproc-per-node 1 --node_rank {index} \
                     --master_addr {address} --master_port 6000 {program}"
                ))
            }))
            };
        let ran = run([1, 2], "n1", &format!("{ROOT}/examples/allreduce.py"));
        assert_eq!(ran.sorted(), ["rank 0 of 2: sum 3", "rank 1 of 2: sum 3"]);
        // Two commands on one machine are two nodes.
        let ran =
            run([1, 1], "127.0.0.1", "sh -c 'echo $GROUP_RANK $LOCAL_WORLD_SIZE $MASTER_ADDR'");
        assert_eq!((ran.sorted(), &*ran.stderr), (vec!["0 1 127.0.0.1", "1 1 127.0.0.1"], ""));
    });
}

#[test]
fn nodes_past_the_fan_out_link_to_a_relay() {
    cluster(|| {
        let line = format!("--mca plm_base_fanout 1 -N 1 {WHERE}");
        let ran = all_succeed([0, 1, 2].map(|index| node(index, "3", &line)));
        assert_eq!(ran.sorted(), ["0/3 n1", "1/3 n2", "2/3 n3"]);
    });
}

#[test]
fn a_secret_can_be_in_a_private_file() {
    cluster(|| {
        ok(r"umask 077; printf '\xef\xbb\xbfcorrect-horse-battery\r\n' >secret; echo short >short");
        let line = "prun --nnodes 2 --node-rank 1 --rdzv-endpoint n1";
        all_succeed([
            node(0, "2", "true"),
            on(2, format!("{line} --rdzv-secret-file secret true")),
        ]);
        ok("chmod 640 secret");
        for (before, after, words) in [
            (
                "",
                "--rdzv-secret-file secret",
                "other users can read or change the secret in secret",
            ),
            ("", "--rdzv-secret-file short", "fewer than 16 characters"),
            ("", "--rdzv-secret-file none", "No such file"),
            ("PRUN_SECRET=fifteen-letters", "", "PRUN_SECRET has fewer than 16"),
            ("HOME=/proc/none", "", "hint: give every node the same PRUN_SECRET"),
        ] {
            sh(format!("{before} {line} {after} true")).ended(2, &[words]);
        }
    });
}

#[test]
fn a_line_that_cannot_join_is_explained() {
    cluster(|| {
        for (options, words) in [
            ("--node-rank 1 --rdzv-endpoint n1", "hint: add --nnodes N"),
            ("--node-rank 1 --nproc-per-node 1", "hint: add --nnodes N"),
            ("--node-rank 1 --nnodes 2", "hint: add --rdzv-endpoint"),
            ("--node-rank 2 --nnodes 2 --rdzv-endpoint n1", "nodes are 0 to 1"),
            ("--nnodes 2", "only this machine\n  hint: name hosts with -H, or run the command on"),
            ("--node-rank 1 --nnodes 1", "nodes are 0 to 0"),
            ("--nnodes 2 --rdzv-endpoint n1:http", "must be HOST:PORT"),
            ("--nnodes 2 --rdzv-endpoint n1 -H n1,n2", "starts its own hosts"),
            ("--nnodes 2 --rdzv-endpoint n1 --array 1-2", "starts its own hosts"),
            ("--nnodes 2 --rdzv-endpoint n1 --max-restarts 1 --spare-nodes 1", "MIN:MAX"),
            ("--nnodes 2 --rdzv-endpoint n1 --container env", "whole command inside the container"),
            ("--nnodes 1:999999999 --rdzv-endpoint n1", "cap of 65536"),
        ] {
            sh(format!("{SECRET} prun {options} true")).ended(2, &[words]);
        }
    });
}
