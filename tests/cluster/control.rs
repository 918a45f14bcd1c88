//! Looking into a running job, with `prun-ctl` and with a tool on libpmix.

use nix::sys::signal::Signal::SIGTERM;

use crate::support::*;

const JOB: &str = "prun -H head,n1:2 -n 2 sh -c 'trap \"echo got USR1; exit 0\" USR1; echo $$ >pid.$PRUN_RANK; echo ready; sleep 999 & wait'";

fn started() -> Running {
    let job = Running::ready(JOB);
    until(&format!("prun-ctl ps {}", job.pid()));
    job
}

fn pid_of(rank: u32) -> String {
    ok(format!("cat pid.{rank}")).stdout.trim().into()
}

#[test]
fn ps_lists_ranks_and_signal_reaches_them() {
    cluster(|| {
        assert_eq!(ok("prun-ctl ps").stdout, "");
        sh("prun-ctl stacks").ended(2, &["no job running"]);
        let job = started();
        let listed = &json("TMPDIR=/elsewhere prun-ctl ps --json")["jobs"][0];
        let rank = &listed["ranks"][1];
        assert_eq!(
            (&listed["pid"], &rank["host"], rank["pid"].to_string()),
            (&job.pid().into(), &"n1".into(), pid_of(1))
        );
        assert!(rank["usage"]["memory_bytes"].as_u64() > Some(0));
        ok(format!("prun-ctl ps | grep -E '^ +1 +n1 +{} +not connected'", pid_of(1)));
        until("[ $(pgrep -cx -r S sleep) = 2 ]");
        assert!(ok("prun-ctl stacks").stdout.starts_with("stack of ranks 0-1 on head,n1:\n"));

        let other = started();
        sh("prun-ctl signal USR1").ended(2, &["several jobs"]);
        ok(format!("prun-ctl signal USR1 {}", job.pid()));
        assert_eq!(job.wait().stdout.matches("got USR1").count(), 2);
        ok("prun-ctl signal STOP; prun-ctl ps | grep ': stopped after'; prun-ctl signal TERM");
        other.wait().ended(143, &[]);
    });
}

#[test]
fn a_stopped_job_ends_when_a_rank_fails_and_a_kill_is_not_blamed_on_memory() {
    cluster(|| {
        let job = Running::ready(
            "prun -n 2 --grace 0.1 sh -c 'trap \"\" TERM; echo $$ >pid.$PRUN_RANK; echo ready; exec sleep 999'",
        );
        until("prun-ctl signal STOP");
        ok(format!("kill -9 {}", pid_of(1)));
        job.wait().ended(137, &["rank 1 on head"]);

        let job = started();
        ok("prun-ctl signal KILL");
        assert_eq!(job.wait().ended(137, &[]).stderr, "");
    });
}

#[test]
fn top_shows_the_job_until_q_is_pressed() {
    cluster(|| {
        let job = started();
        ok("tmux -S tmux new-session -d -x 110 -y 24 'prun-ctl top; echo $? >status'");
        until(&format!("tmux -S tmux capture-pane -p | grep -E '1 +n1 +{} '", pid_of(1)));
        ok("tmux -S tmux send-keys q");
        until("grep -x 0 status");
        job.signal(SIGTERM);
        job.wait();
    });
}

#[test]
fn top_gives_the_terminal_back_when_it_is_terminated() {
    cluster(|| {
        write(
            "script",
            "echo before; stty -g >old; prun-ctl top; echo status $?; stty -g | cmp old && echo same; cat",
        );
        ok("tmux -S tmux new-session -d 'sh script'");
        until("tmux -S tmux capture-pane -p | grep 'q quits'");
        ok("kill $(pgrep -x prun-ctl)");
        until("tmux -S tmux capture-pane -p | xargs | grep -x 'before.*status 143 same'");
        ok("tmux -S tmux kill-server");
    });
}

#[test]
fn another_user_gets_no_answer() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/tool.c");
        let job = started();
        let call = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect('\\0' + sys.argv[1]); s.settimeout(20); print(s.recv(1))";
        assert_eq!(ok(format!("setpriv --reuid nobody python3 -c \"{call}\" $(grep -om1 'prun-.*/Job/.*' /proc/net/unix)")).stdout, "b''\n");
        until("ls $TMPDIR/*/pmix.head.tool.*");
        // The tool must run, and fail to connect. The same call works for the owner.
        let tool = "timeout 20 ./tool \"$(head -n 1 $TMPDIR/*/pmix.head.tool.*)\"";
        let stranger = sh(format!("setpriv --reuid nobody {tool}")).ended(1, &["PMIx_tool_init"]);
        assert_eq!(stranger.stdout, "");
        assert_eq!(ok(tool).stdout.lines().count(), 2);
        job.signal(SIGTERM);
        job.wait().ended(143, &[]);
    });
}

fn a_tool_queries_spawns_and_signals(library: Library) {
    cluster(|| {
        library.build("tests/programs/tool.c");
        let job = started();
        until("ls $TMPDIR/*/pmix.head.tool.*");
        let table = format!("0 head sh {}\n1 n1 sh {}\n", pid_of(0), pid_of(1));
        assert_eq!(ok(format!("./tool {}", job.pid())).stdout, table);
        until("rm spawned");
        assert_eq!(ok("./tool \"$(head -n 1 $TMPDIR/*/pmix.head.tool.*)\" 10").stdout, table);
        let ran = job.wait().ended(0, &[]);
        assert!(
            ran.stdout.matches("got USR1").count() == 2 && ran.stdout.contains("from a tool"),
            "{ran}"
        );
    });
}

for_each_library!(libpmix_4: Pmix4, conda_libpmix_5: Pmix5, conda_libpmix_6: Pmix6 => { a_tool_queries_spawns_and_signals });
