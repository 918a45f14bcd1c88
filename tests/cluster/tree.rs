//! Daemons that relay for others, over ssh.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::support::*;

/// A chain: the head, then each host below the one before, however slow the machine is.
const CHAIN: &str = "prun --mca plm_base_fanout 1 --mca plm_base_take_over_ms 999000 -H n[1-3]";
const CALLER: &str = "sh -c 'echo ${SSH_CLIENT%% *}'";
const HEAD: &str = "10.77.0.254";

fn logins_by_the_head(ran: &Ran) -> usize {
    ran.stdout.lines().filter(|caller| *caller == HEAD).count()
}

#[test]
fn with_a_fan_out_of_2_every_count_of_hosts_works() {
    cluster_with(&["-n", "20"], || {
        Library::Pmix4.build("tests/programs/client.c");
        for count in 1..=20 {
            assert_eq!(
                ok(format!("prun --mca plm_base_fanout 2 -H n[1-{count}] ./client exchange"))
                    .stdout,
                "ok\n"
            );
        }
        assert_eq!(logins_by_the_head(&ok(format!("prun -H n[1-20] {CALLER}"))), 20);
    });
}

#[test]
fn open_mpis_parameters_turn_the_tree_off() {
    cluster(|| {
        for setting in ["plm_rsh_no_tree_spawn 1", "plm_ssh_no_tree_spawn true", "routed direct"] {
            assert_eq!(logins_by_the_head(&ok(format!("{CHAIN} --mca {setting} {CALLER}"))), 3);
        }
    });
}

#[test]
fn open_mpis_parameters_limit_and_space_the_logins() {
    cluster(|| {
        // A login that begins while another is under way finds the directory, and fails.
        write(
            "agent",
            "#!/bin/sh\nmkdir busy && ssh -n $1 true && rmdir busy && exec ssh \"$@\"\n",
        );
        ok("chmod +x agent");
        for name in ["plm_rsh_num_concurrent", "plm_ssh_num_concurrent"] {
            ok(format!("prun -H n[1-3] --mca plm_rsh_agent ./agent --mca {name} 1 true"));
        }
        let start = Instant::now();
        ok("prun -H n[1-3] --mca plm_rsh_delay 0:700000 true");
        assert!(start.elapsed() >= Duration::from_millis(1400));
    });
}

#[test]
fn relays_carry_input_output_and_statuses() {
    cluster(|| {
        assert_eq!(logins_by_the_head(&ok(format!("{CHAIN} {CALLER}"))), 1);
        // In a shared stream, lines would mix whenever the input pauses in the middle of one.
        ok(format!("seq 500000 | {CHAIN} --stdin all -outfile-pattern out.%r cat"));
        ok("seq 500000 | cmp - out.0 && cmp out.0 out.1 && cmp out.0 out.2");
        sh(format!("{CHAIN} -n 2 sleep 999 : -n 1 false")).ended(1, &["rank 2 on n3"]);
        assert_eq!(
            ok(format!("{CHAIN},10.77.0.1,head,10.77.0.254 hostname")).sorted(),
            ["head", "head", "n1", "n1", "n2", "n3"]
        );
    });
}

#[test]
fn the_head_takes_over_from_a_relay_that_cannot_log_in_or_hangs() {
    cluster(|| {
        // Only the head has the agent, and it is not forwarded.
        let with_agent = format!(
            "mv ~/.ssh/id_ed25519 key; ssh-agent sh -c 'ssh-add -q key; \"$@\"' - {CHAIN} {CALLER}; mv key ~/.ssh/id_ed25519"
        );
        assert_eq!(logins_by_the_head(&ok(with_agent)), 3);
        write("agent", "#!/bin/sh\n[ $(hostname) = head ] || exec sleep 999\nexec ssh \"$@\"\n");
        assert_eq!(
            logins_by_the_head(&ok(format!(
                "chmod +x agent; prun --mca plm_base_fanout 1 -H n[1-3] --mca plm_rsh_agent $PWD/agent {CALLER}"
            ))),
            3
        );
    });
}

#[test]
fn a_lost_relay_or_launcher_takes_all_below_it_along() {
    cluster(|| {
        let launch = format!(
            "{CHAIN} sh -c 'echo ready; echo $(hostname) $PPID ${{SSH_CLIENT%% *}} >>daemons; exec sleep 999'"
        );
        let job = Running::ready(&launch);
        until("[ $(wc -l <daemons) = 3 ]");
        let first = ok(format!("grep {HEAD} daemons")).stdout;
        let words: Vec<_> = first.split(' ').collect();
        ok(format!("kill -9 {}", words[1]));
        let lost = format!("lost the daemon on {}\n", words[0]);
        let ran = job.wait().ended(125, &[&lost, "cut off with it: n["]);
        assert_eq!(ran.stderr.matches("prun: error").count(), 1, "{ran}");
        assert_nothing_is_left();

        let job = Running::ready(&launch);
        job.signal(SIGKILL);
        job.wait();
    });
}

#[test]
fn the_heads_messages_do_not_grow_with_the_hosts() {
    cluster_with(&["-n", "40"], || {
        allow_more_time();
        // How long each step takes decides how many parts a relay's news comes in, so take the best.
        eventually(|| {
            let [few, many] = [10, 40].map(|hosts| {
                let options = "--mca plm_base_fanout 4 --mca plm_base_take_over_ms 999000 --mca plm_base_link_timeout 999";
                json(format!("prun {options} --report - -H n[1-{hosts}] true"))["traffic"]["messages"].as_u64().unwrap()
            });
            (many * 2 <= few * 3).then_some(()).ok_or(format!("{many} against {few}"))
        });
    });
}

#[test]
fn slow_logins_do_not_flatten_the_tree() {
    cluster_with(&["-n", "6"], || {
        write(
            "slow",
            "#!/bin/sh\necho $(hostname) >>logins; sleep 2; exec ssh \"$@\"\n"
                .replace("logins", &format!("{WORK}/logins")),
        );
        let ran = ok(format!(
            "chmod +x slow; prun --mca plm_rsh_agent $PWD/slow --mca plm_base_fanout 2 -H n[1-6] {CALLER}"
        ));
        assert_eq!(logins_by_the_head(&ran), 2);
        assert_eq!(ok("sort logins | xargs").stdout, "head head n1 n1 n4 n4\n");
    });
}

/// Each rank notes its daemon, and prints numbered lines until the file `go` appears.
const COUNTER: &str = "sh -c 'echo $PPID >daemon.$(hostname); i=0; until [ -e go ]; do echo $PRUN_RANK $((i += 1)); \
                       [ $((i % 50)) = 0 ] && sleep 0.01; done; echo $PRUN_RANK $((i + 1)) end'";

/// The ranks whose lines are all there, once and in order.
fn complete_ranks(output: &str) -> Vec<usize> {
    let (mut counts, mut complete) = ([0; 8], Vec::new());
    for line in output.lines() {
        let words = Vec::from_iter(line.split(' '));
        let rank: usize = words[0].parse().unwrap();
        counts[rank] += 1;
        assert_eq!(words[1], counts[rank].to_string(), "rank {rank}");
        complete.extend((words.len() == 3).then_some(rank));
    }
    complete.sort_unstable();
    complete
}

/// A command that ends the ssh session of the host's daemon, and nothing else.
fn end_ssh_session(host: &str) -> String {
    format!(
        "p=$(<daemon.{host}); until [[ $(ps -o comm= $p) = sshd* ]]; do p=$(ps -o ppid= $p); done; kill $p"
    )
}

#[test]
fn a_daemon_that_loses_only_the_link_to_its_relay_goes_on() {
    cluster(|| {
        let job = Running::start(format!("{CHAIN} --keep-going {COUNTER}"));
        until("[ $(cat daemon.* | wc -l) = 3 ]");
        ok(end_ssh_session("n2"));
        ok("touch go");
        assert_eq!(complete_ranks(&job.wait().ended(0, &[]).stdout), [0, 1, 2]);
    });
}

#[test]
fn a_launch_that_ends_early_logs_in_to_no_more_hosts() {
    cluster(|| {
        write("hang", format!("#!/bin/sh\necho $1 >>{WORK}/logins; exec sleep 999\n"));
        ok("chmod +x hang");
        let job = Running::start(format!("{CHAIN} --mca plm_rsh_agent $PWD/hang true"));
        until("[ -s logins ]");
        job.signal(SIGTERM);
        job.wait().ended(143, &[]);
        assert_eq!(ok("wc -l <logins").stdout, "1\n");
    });
}

#[test]
fn the_nodes_below_a_lost_relay_go_on_and_lose_no_output() {
    cluster_with(&["-n", "4"], || {
        for (fault, survivors) in [
            ("kill -9 $(<daemon.n1)", [1, 2, 3]),
            ("kill -9 $(<daemon.n2)", [0, 2, 3]),
            ("kill -TERM $(ps -o ppid= $(<daemon.n2))", [0, 2, 3]),
            (&end_ssh_session("n1"), [1, 2, 3]),
            ("ip link set v2 down", [0, 2, 3]),
        ] {
            let options = "--keep-going --mca plm_base_link_timeout 8";
            let mut job = Running::start(format!("{CHAIN},n4 {options} {COUNTER}"));
            until("[ $(cat daemon.* | wc -l) = 4 ]");
            ok(fault);
            if !fault.contains("TERM") {
                job.stderr.expect("lost the daemon on n");
            }
            until("[ $(pgrep -cf '^sh -c echo') = 3 ]");
            ok("touch go");
            let ran = job.wait();
            assert_eq!(complete_ranks(&ran.stdout), survivors, "{fault}: {}", ran.stderr);
            assert_eq!(ran.stderr.matches("the daemon on").count(), 1, "{fault}: {}", ran.stderr);
            assert_nothing_is_left();
            ok("rm go daemon.*");
        }
    });
}

#[test]
fn under_slurm_the_daemons_below_a_lost_relay_call_the_head() {
    cluster_with(&["-n", "4", "--slurm"], || {
        let mut job = Running::start(format!(
            "salloc -Q -N4 prun --keep-going --mca plm_base_fanout 1 {COUNTER}"
        ));
        until("[ $(cat daemon.* | wc -l) = 4 ]");
        let linked = "for k in 1 2 3 4; do ip netns exec n$k ss -Htnp | grep -q '10.77.0.254.*\"prun\"' && echo n$k; done; true";
        let first = ok(linked).stdout;
        assert_eq!(first.lines().count(), 1);
        ok(format!("kill -9 $(<daemon.{})", first.trim()));
        job.stderr.expect("lost the daemon");
        ok("touch go");
        let ran = job.wait().ended(125, &[]);
        assert_eq!(complete_ranks(&ran.stdout).len(), 3, "{}", ran.stderr);
    });
}

#[test]
fn a_dvm_and_a_farm_outlive_a_relay() {
    cluster(|| {
        let daemon_of_n1 = "ip netns pids n1 | xargs ps -o pid=,comm= -p | awk '$2 == \"prun\" { print $1; exit }'";
        ok(CHAIN.replace("prun", "prun-ctl dvm start"));
        assert_eq!(logins_by_the_head(&ok(format!("prun --dvm -N 1 {CALLER}"))), 1);
        ok(format!("kill -9 $({daemon_of_n1})"));
        until("[ \"$(prun --dvm -N 1 hostname | sort | xargs)\" = 'n2 n3' ]");
        ok("prun-ctl dvm stop");
        assert_nothing_is_left();

        let task =
            "sh -c 'echo $PRUN_TASK_TRY >>started; until [ -e go ]; do sleep 0.05; done; echo {}'";
        let mut farm = Running::start(format!("{CHAIN} --array 1-9 {task}"));
        until("[ $(wc -l <started) = 3 ]");
        ok(format!("kill -9 $({daemon_of_n1})"));
        farm.stderr.expect("lost the daemon");
        ok("touch go");
        assert_eq!(farm.wait().ended(0, &[]).sorted().concat(), "123456789");
        assert_eq!(ok("wc -l <started").stdout, "10\n");
    });
}

#[test]
fn no_daemon_waits_for_a_new_parent_when_the_launcher_is_killed() {
    cluster(|| {
        let launch = format!("{CHAIN} --keep-going --mca plm_base_link_timeout 999 {COUNTER}");
        let job = Running::start(launch);
        until("[ $(cat daemon.* | wc -l) = 3 ]");
        job.signal(SIGKILL);
        job.wait();
    });
}

#[test]
fn an_orphan_takes_no_other_users_connection_and_cleans_up_if_no_parent_comes() {
    cluster(|| {
        let job =
            Running::start(format!("{CHAIN} --keep-going --mca plm_base_link_timeout 4 {COUNTER}"));
        until("[ $(cat daemon.* | wc -l) = 3 ]");
        let connect = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(chr(0) + sys.argv[1]); print(s.recv(1))";
        let refused = ok(format!(
            "name=$(ip netns exec n2 grep -o 'prun-daemon/.*' /proc/net/unix)
             ip netns exec n2 setpriv --reuid 60001 --regid 60001 --clear-groups /usr/bin/python3 -c '{connect}' $name"
        ));
        assert_eq!(refused.stdout, "b''\n");
        ok("ip link set v2 down; ip link set v3 down");
        until("! (ip netns pids n2; ip netns pids n3) | xargs ps -o comm= -p | grep -qvx sshd");
        ok("touch go");
        assert_eq!(complete_ranks(&job.wait().ended(125, &[]).stdout), [0]);
    });
}
