//! Daemons that relay for others, over ssh.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::SIGKILL;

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
        assert_eq!(
            ok(format!(
                "seq 500000 | {CHAIN} --stdin all cat | sort -n | uniq -c | grep -c '^ *3 '"
            ))
            .stdout,
            "500000\n"
        );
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
