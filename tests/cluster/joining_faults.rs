//! Nodes that join: callers that do not belong to the job, and nodes that are lost and come back.

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use prun_launcher::BUILD;

use crate::joining::{SECRET, WHERE, all_succeed, node, on};
use crate::support::*;

/// Each rank says "ready", and the job ends once the file `go.TRY` exists.
const WAITS: &str = "-N 1 sh -c 'echo ready $PRUN_RESTART_COUNT:$PRUN_RANK/$PRUN_SIZE@$(hostname)
    until [ -e go.$PRUN_RESTART_COUNT ]; do sleep 0.02; done'";

fn await_ranks(job: &mut Running, ranks: usize) {
    (0..ranks).for_each(|_| job.stdout.expect("ready"));
}

/// The ranks of one try, from the output of [`WAITS`].
fn ranks_of(ran: &Ran, try_number: u32) -> String {
    let prefix = format!("ready {try_number}:");
    Vec::from_iter(ran.sorted().into_iter().filter_map(|it| it.strip_prefix(&prefix))).join(" ")
}

#[test]
fn callers_that_do_not_belong_cost_the_job_nothing_and_are_named_once() {
    cluster(|| {
        let mut first = node(0, "2", &format!("--launch-timeout 200 -N 1 {WHERE}"));
        until_listening("n1", 29400);
        let silent = std::net::TcpStream::connect("n1:29400").unwrap();
        ok(format!("sed s/{BUILD}/0123456789abcdef/g $(type -P prun) >other; chmod +x other"));
        let line = "--nnodes 2 --node-rank 1 --rdzv-endpoint n1:29400";
        for _ in 0..2 {
            ok("echo 'GET / HTTP/1.0' >/dev/tcp/n1/29400");
            on(3, format!("PRUN_SECRET=not-the-right-secret prun {line} true")).wait().ended(
                125,
                &["has a different secret from the one in PRUN_SECRET", "hint: give every node"],
            );
            on(3, format!("{SECRET} ./other {line} true"))
                .wait()
                .ended(125, &["a different build"]);
        }
        for (rest, words) in [
            ("-N 1 true".into(), "it belongs to another job"),
            (format!("-N 1 --rdzv-id 7 {WHERE}"), "it belongs to another job"),
            (format!("-N 2 {WHERE}"), "other counts"),
        ] {
            let mut other = on(3, format!("{SECRET} prun {line} {rest}"));
            other.stderr.expect(words);
            other.signal(SIGTERM);
            other.wait().ended(143, &[]);
        }
        node(0, "2", "true").wait().ended(125, &["cannot listen on port 29400"]);
        first.stderr.expect("other counts");

        let ran = all_succeed([first, node(1, "2", &format!("-N 1 {WHERE}"))]);
        drop(silent);
        assert_eq!(ran.sorted(), ["0/2 n1", "1/2 n2"]);
        for words in [
            "a caller at 10.77.0.254: it did not complete",
            "a caller at 10.77.0.3: it has a different secret",
            "a caller at 10.77.0.3: its prun is a different build",
            "n3 at 10.77.0.3: it belongs to another job",
        ] {
            assert_eq!(ran.stderr.matches(words).count(), 1, "{words}\n{ran}");
        }
    });
}

#[test]
fn before_the_start_a_node_can_leave_and_another_takes_its_index() {
    cluster(|| {
        let line = format!("-N 1 {WHERE}");
        let mut first =
            on(1, format!("PRUN_LOG=debug {SECRET} prun --nnodes 3 --rdzv-endpoint n1 {line}"));
        for signal in [SIGKILL, SIGTERM] {
            let second = node(1, "3", &line);
            first.stderr.expect("from daemon 2: CheckIn");
            second.signal(signal);
            second.wait();
        }
        let second =
            on(3, format!("{SECRET} prun --nnodes 3 --node-rank 1 --rdzv-endpoint n1 {line}"));
        let third =
            on(2, format!("{SECRET} prun --nnodes 3 --node-rank 2 --rdzv-endpoint n1 {line}"));
        assert_eq!(all_succeed([first, second, third]).sorted(), ["0/3 n1", "1/3 n3", "2/3 n2"]);
    });
}

#[test]
fn without_restarts_the_loss_of_any_node_ends_all() {
    cluster(|| {
        for (victim, signal, status) in
            [(1, SIGKILL, 125), (0, SIGKILL, 125), (1, SIGTERM, 143), (0, SIGTERM, 143)]
        {
            let mut nodes = Vec::from([0, 1, 2].map(|index| node(index, "3", WAITS)));
            await_ranks(&mut nodes[0], 3);
            let victim = nodes.remove(victim);
            victim.signal(signal);
            nodes.into_iter().for_each(|node| _ = node.wait().ended(status, &[]));
            victim.wait();
            assert_nothing_is_left();
        }
    });
}

#[test]
fn a_node_that_comes_back_takes_its_old_place() {
    cluster(|| {
        let line = format!("--max-restarts 2 --mca restart_base_delay 0 {WAITS}");
        let [mut first, second, third] = [0, 1, 2].map(|index| node(index, "3", &line));
        await_ranks(&mut first, 3);
        // Kubernetes starts the new pod while the old one still runs.
        let mut newcomer = node(1, "3", &line);
        newcomer.stderr.expect("n2 is node 1 already");
        second.signal(SIGTERM);
        second.wait().ended(143, &[]);
        await_ranks(&mut first, 3);

        third.signal(SIGKILL);
        first.stderr.expect("waiting for n3 to join again");
        write("go.2", "");
        let ran = all_succeed([first, newcomer, node(2, "3", &line)]);
        let ran = ran.ended(
            0,
            &["restart 1 of 2: the daemon on n2 was sent SIGTERM", "restart 2 of 2: lost"],
        );
        assert_eq!([0, 1, 2].map(|it| ranks_of(&ran, it)), ["0/3@n1 1/3@n2 2/3@n3"; 3]);
        third.wait();
    });
}

#[test]
fn a_node_that_is_cut_off_ends_its_ranks_and_another_host_takes_its_index() {
    cluster(|| {
        let line = format!("--max-restarts 1 --mca plm_base_link_timeout 3 {WAITS}");
        let [mut first, second] = [0, 1].map(|index| node(index, "2", &line));
        await_ranks(&mut first, 2);
        ok("ip link set v2 down; touch go.1");
        let newcomer =
            on(3, format!("{SECRET} prun --nnodes 2 --node-rank 1 --rdzv-endpoint n1 {line}"));
        second.wait().ended(125, &["lost node 0 at n1:29400"]);
        assert_eq!(ranks_of(&all_succeed([first, newcomer]), 1), "0/2@n1 1/2@n3");
    });
}

#[test]
fn a_node_that_stays_away_is_named_or_left_out() {
    cluster(|| {
        let line = format!("--max-restarts 3 --launch-timeout 5 {WAITS}");
        let [mut first, second] = [0, 1].map(|index| node(index, "2", &line));
        await_ranks(&mut first, 2);
        second.signal(SIGTERM);
        second.wait();
        first.wait().ended(125, &["n2 did not answer within 5 s"]);

        let [second, mut first] = [1, 0].map(|index| node(index, "2:3", &line));
        first.stderr.expect("the job runs without them\n  on: node 2");
        await_ranks(&mut first, 2);
        // It comes late, and gets ranks in the next try.
        let third = node(2, "2:3", &line);
        second.signal(SIGTERM);
        second.wait();
        write("go.1", "");
        let ran = all_succeed([first, third]);
        assert_eq!([0, 1].map(|it| ranks_of(&ran, it)), ["0/2@n1 1/2@n2", "0/2@n1 1/2@n3"]);
    });
}
