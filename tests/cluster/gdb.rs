//! The merged gdb prompt of `prun --gdb` and `prun-ctl debug`, and `prun-ctl attach`.

use nix::sys::signal::Signal;

use crate::support::*;
use crate::terminal::Terminal;

const THREE_RANKS: &str = "-H n1:1,n2:2";
const PROMPT: &str = "(gdb 0-2) ";

for_each_library!(open_mpi: OpenMpi4, mpich: Mpich4 => { gdb_finds_both_bugs, debug_finds_both_bugs });

/// The source is copied, so that gdb names it without a directory.
fn build(compiler: &str, name: &str) {
    ok(format!("cp '{ROOT}/tests/programs/{name}.c' . && {compiler} -g -Wall {name}.c -o {name}"));
}

fn build_bugs(library: Library) {
    build(if library == Library::OpenMpi4 { "mpicc.openmpi" } else { "mpicc.mpich" }, "bugs");
}

/// Types a command, and waits for its answer and the next prompt.
fn ask(terminal: &mut Terminal, command: &str, answer: &str) {
    terminal.press(&format!("{command}\r"), answer);
    terminal.screen.expect("(gdb ");
}

fn leave(terminal: &mut Terminal, keys: &str, status: u8) {
    terminal.press(keys, "> ");
    terminal.press("echo status $?\n", &format!("status {status}\r"));
}

fn look_at_the_deadlock(terminal: &mut Terminal) {
    ask(terminal, "status", "[0-1] stopped in MPI_Sendrecv, called from deadlock at bugs.c:11");
    ask(terminal, "where", "[0-1] MPI_Sendrecv\r\n[0-1] deadlock at bugs.c:11\r\n[0-1] main at");
    ask(terminal, "ranks 0-1\rframe function deadlock", "\t        MPI_Sendrecv(");
    ask(terminal, "print 1 - rank", "[0] $1 = 1\r\n[1] $1 = 0");
}

/// The other ranks still run.
fn look_at_the_crash(terminal: &mut Terminal) {
    terminal.screen.expect("received signal SIGSEGV");
    terminal.screen.expect("crash (rank=1) at bugs.c:24");
    ask(terminal, "print target", "[1] $1 = (int * volatile) 0x0");
    ask(terminal, "status", "[0,2] running");
}

fn gdb_finds_both_bugs(library: Library) {
    cluster(|| {
        build_bugs(library);
        let mut terminal = Terminal::open();
        terminal.press(&format!("prun --gdb {THREE_RANKS} ./bugs deadlock\n"), PROMPT);
        ask(&mut terminal, "break MPI_Recv", "[0-2] Breakpoint 1");
        ask(&mut terminal, "run", "Breakpoint 1, ");
        ask(&mut terminal, "ranks 2\rdelete\rcontinue\rranks all", "both are stuck");
        terminal.screen.expect("0-2) ");
        terminal.press("\x03", "stopped in");
        terminal.press("wait\rranks\r", "0-2 of 0-2");
        look_at_the_deadlock(&mut terminal);
        leave(&mut terminal, "quit\r", 0);

        terminal.press(&format!("touch go; prun -gdb {THREE_RANKS} ./bugs crash\n"), PROMPT);
        terminal.press("run\r", "ready");
        look_at_the_crash(&mut terminal);
        // The library's handler raises the signal once more.
        ask(&mut terminal, "continue", "received signal SIGSEGV");
        // gdb prints that text before it says that the rank has stopped.
        terminal.press("ranks 1\rwait\rranks\r", "1 of 0-2");
        terminal.press("continue\r", "prun: error: rank 1 on n2");
        leave(&mut terminal, "", 139);
    });
}

fn debug_finds_both_bugs(library: Library) {
    cluster(|| {
        build_bugs(library);
        let mut job = Running::start(format!("prun {THREE_RANKS} ./bugs deadlock"));
        job.stdout.expect("both are stuck");
        let mut terminal = Terminal::open();
        terminal.press("prun-ctl debug\n", PROMPT);
        look_at_the_deadlock(&mut terminal);
        leave(&mut terminal, "quit\r", 0);
        ok("! pgrep -x gdb && [ $(pgrep -cxr R,S,D bugs) = 3 ]");
        job.signal(Signal::SIGTERM);
        job.wait().ended(143, &[]);

        let job = Running::ready(format!("prun {THREE_RANKS} ./bugs crash"));
        terminal.press("prun-ctl debug\n", PROMPT);
        write("go", "");
        terminal.press("continue\r", "");
        look_at_the_crash(&mut terminal);
        leave(&mut terminal, "quit\r", 0);
        job.wait().ended(139, &["rank 1 on n2"]);
    });
}

#[test]
fn commands_from_a_pipe_wait_for_their_answers() {
    everywhere(|place| {
        build("gcc", "steps");
        write(
            "commands",
            "\u{feff}timeout 200\r\nbreak steps.c:7\r\nstart\r\n\r\ncontinue\r\nprint number / 2\r\n\
             ranks 1\r\nprintf \"\\\"%d\\\"\\n\", number\r\nprint absent\r\nranks all\r\ncontinue",
        );
        // The program is behind a wrapper.
        let ran = ok(format!("prun --debug {place} env ./steps <commands"));
        for lines in [
            "[0-1] stopped before main\n",
            "[0-1] Temporary breakpoint 2, main (argc=1, argv=0x",
            "[1] Breakpoint 1, half (number=1) at steps.c:7\n",
            "[0-1] $1 = 0\n[1] \"1\"\n[1] No symbol \"absent\" in current context.\n",
            "[0-1] ended\n",
        ] {
            assert!(ran.stdout.contains(lines), "{lines}\n{ran}");
        }
    });
}

#[test]
fn a_rank_that_blocks_holds_up_a_script_only_until_the_timeout() {
    cluster(|| {
        build("gcc", "steps");
        write("wait.1", "");
        write(
            "commands",
            "break half\nranks 1\nrun &\nranks all\ntimeout 0.2\ncontinue\ntimeout 200\ninterrupt\nranks 0\nprint number\nrun\n",
        );
        let ran =
            sh("prun --gdb -H n1,n2 ./steps <commands").ended(0, &["cannot be started again"]);
        for lines in ["[1] still running\n", "[1] stopped in ", "[0] $1 = 0\n"] {
            assert!(ran.stdout.contains(lines), "{lines}\n{ran}");
        }
        let ran = ok(r#"printf '%s\n' 'dprintf half,"last\n"' run | prun --gdb -H n1 ./steps"#);
        assert!(ran.stdout.contains("[0] last\n"), "{ran}");
        sh("echo run | prun --gdb -H n1 ./steps 3").ended(3, &["rank 0 on n1"]);
    });
}

/// Delays each of the process's signals and waits for events, until it ends.
fn slow_down(pid: &str) -> Running {
    let mut strace = Running::start(format!(
        "strace -o calls -e inject='/epoll_p?wait|kill:delay_enter=300ms' -p {pid}"
    ));
    strace.stderr.expect("attached");
    strace
}

#[test]
fn a_slow_daemon_releases_a_rank_before_gdb_runs_it() {
    cluster(|| {
        build("gcc", "steps");
        write("commands", "run\n");
        write("wait.gdb", "shell until [ -e go ]; do sleep 0.05; done\n");
        let job = Running::start("prun -gdb -gdb-args '-x wait.gdb' -H n1 ./steps <commands");
        until("pgrep -x -r T steps");
        // The daemon then gets the release and the command at the same time.
        let delay = slow_down("$(ps -o ppid= -C steps)");
        write("go", "");
        let ran = job.wait().ended(0, &[]);
        assert!(ran.stdout.contains("half is 0"), "{ran}");
        delay.wait();
    });
}

#[test]
fn a_slow_launcher_passes_on_gdbs_last_output_before_it_exits() {
    cluster(|| {
        build("gcc", "steps");
        write("wait.0", "");
        write("commands", "dprintf half,\"first\\n\"\ndprintf steps.c:19,\"last\\n\"\nrun\n");
        let mut job = Running::start("prun --gdb -H n1 ./steps <commands");
        job.stdout.expect("ready");
        // The worker then gets that output and the end of the job at the same time.
        let delay = slow_down(&format!("$(pgrep -P $(pgrep -P {}))", job.pid()));
        ok("rm wait.0");
        let ran = job.wait().ended(0, &[]);
        assert!(ran.stdout.contains("[0] last\n"), "{ran}");
        delay.wait();
    });
}

#[test]
fn the_prompt_has_history_and_keeps_the_line_that_is_being_typed() {
    cluster(|| {
        build("gcc", "steps");
        write("wait.0", "");
        let mut terminal = Terminal::open();
        terminal.press("m=$(stty -g); prun --gdb -H n1 ./steps\n", "(gdb 0) ");
        ask(&mut terminal, "print 6 * 7", "$1 = 42");
        ask(&mut terminal, "\x1b[A\x7f9", "$2 = 54");
        terminal.press("\x1a", "Stopped");
        terminal.press("fg\n", "(gdb 0) ");
        terminal.press("\x1b[A", "print 6 * 9");
        terminal.press("\x15", "");
        ask(&mut terminal, "break half\rrun", "ready");
        terminal.press("print numb", "numb");
        ok("rm wait.0");
        terminal.screen.expect("Breakpoint 1, half");
        terminal.screen.expect("(gdb 0) print numb");
        ask(&mut terminal, "er", "$3 = 0");
        // The job ends while the prompt waits for a line.
        ok("prun-ctl signal TERM");
        leave(&mut terminal, "", 143);
        terminal.press("[ $m = $(stty -g) ]; echo restored $?\n", "restored 0");
    });
}

#[test]
fn under_slurm_no_way_in_needs_ssh() {
    cluster_with(&["-n", "2", "--slurm"], || {
        build("gcc", "steps");
        ok("rm ~/.ssh/authorized_keys; touch wait.0 wait.1");
        let ran = ok("echo 'shell hostname' | salloc -Q -N2 prun --gdb -N 1 ./steps");
        assert_eq!(ran.stdout, "[0-1] stopped before main\n[0] n1\n[1] n2\n");
        let job = Running::ready("salloc -Q -N2 prun -N 1 ./steps");
        let ran = ok("echo 'shell hostname' | prun-ctl debug --ranks 1");
        assert!(
            ran.stdout.starts_with("[1] stopped in") && ran.stdout.ends_with("[1] n2\n"),
            "{ran}"
        );
        assert!(ok("echo 'shell hostname' | prun-ctl attach 0").stdout.contains("(gdb) n1\n"));
        ok("rm wait.*");
        job.wait().ended(0, &[]);
    });
}

#[test]
fn attach_gives_plain_gdb_in_this_terminal() {
    cluster(|| {
        build("gcc", "steps");
        ok("touch wait.0 wait.1");
        let job = Running::ready("prun -H n1,n2 ./steps");
        let mut terminal = Terminal::open();
        terminal.press("m=$(stty -g); prun-ctl attach 1\n", "(gdb) ");
        terminal.press("shell echo $(hostname) $(stty size)\r", "n2 30 200");
        sh("prun-ctl debug").ended(125, &["rank 1 on n2: another debugger is attached"]);
        terminal.press("continue\r", "Continuing");
        until("[ $(pgrep -cxr R,S steps) = 2 ]");
        terminal.press("\x03", "SIGINT");
        terminal.press("quit\r", "(y or n)");
        leave(&mut terminal, "y\r", 0);
        terminal.press("[ $m = $(stty -g) ]; echo restored $?\n", "restored 0");
        ok("rm wait.*");
        job.wait().ended(0, &[]);
    });
}

#[test]
fn a_killed_prompt_leaves_a_running_job_without_its_breakpoints() {
    cluster(|| {
        build("gcc", "steps");
        ok("touch wait.0 wait.1");
        write("commands", "break half\ncontinue\n");
        let mut job = Running::start("prun -H head,n1 --stop-on-exec ./steps");
        job.stderr.expect("held");
        let prompt = Running::start(format!("prun -gdba {} <commands", job.pid()));
        job.stdout.expect("ready");
        job.stdout.expect("ready");
        prompt.signal(Signal::SIGKILL);
        prompt.wait();
        until("! pgrep -x gdb && rm wait.*");
        assert_eq!(job.wait().ended(0, &[]).stdout.matches("half is 0").count(), 2);
    });
}

#[test]
fn no_gdb_and_no_stopped_rank_survives_prun() {
    everywhere(|place| {
        write("commands", "ranks 0\nrun\n");
        for (signal, status) in [(Signal::SIGTERM, 143), (Signal::SIGKILL, -9)] {
            let mut job = Running::start(format!("prun --gdb {place} sleep 999 <commands"));
            job.stdout.expect("stopped before main");
            job.signal(signal);
            job.wait().ended(status, &[]);
            assert_nothing_is_left();
        }
    });
}

#[test]
fn a_missing_gdb_and_a_refused_ptrace_are_named_with_their_cure() {
    cluster(|| {
        // Each host has a /var/tmp of its own.
        ok("ssh n1 ln -s /usr/bin/gdb /var/tmp/gdb");
        sh("prun --debugger /var/tmp/gdb -H n1,n2,n3 true").ended(
            125,
            &["cannot debug ranks 1-2 on n[2-3]: /var/tmp/gdb is not installed\n  hint: install it"],
        );
        sh("prun -gdb-ia -n 1 true").ended(125, &["gdb-ia is not installed"]);
        // A program that its user cannot read cannot be traced.
        sh("install -m 711 /bin/true unreadable; install $(type -P prun) prun; mkdir -m 777 tmp
            HOME=$PWD/tmp TMPDIR=$PWD/tmp setpriv --reuid 65534 --regid 65534 --clear-groups \
            ./prun --gdb -n 1 ./unreadable")
        .ended(125, &["rank 0 on head: the kernel does not allow ptrace", "must be readable"]);
    });
}

#[test]
fn options_reach_gdb_and_mistakes_are_named() {
    cluster(|| {
        let ran = ok(r#"echo 'print $a' | prun -gdb -gdb-args "-ex 'set \$a = 5'" -n 1 true"#);
        assert!(ran.stdout.ends_with("[0] $1 = 5\n"), "{ran}");
        sh("prun --gdb -n 1 sh -c true").ended(0, &["gdb is attached to a shell"]);
        sh("echo kill | prun --gdb -H n1,n2 true").ended(137, &["hint: gdb was attached"]);
        sh("prun --gdb -n 1 ./absent").ended(127, &["cannot find"]);
        sh("prun --gdb -n 1 true </dev/zero").ended(2, &["past the cap of 64 KiB"]);
        for other in ["--pty 0", "--stdin 0", "--max-restarts 1", "--stop-in-init"] {
            sh(format!("prun --gdb {other} true")).ended(2, &["contradict"]);
        }
        sh("prun --gdb --array 1-2 true").ended(2, &["cannot use --gdb"]);
        sh("prun --debugger 'ddt @mpirun@' true").ended(2, &["must be a gdb"]);
        sh("prun -gdba 1 -n 1 true").ended(2, &["must be alone"]);
        sh("prun-ctl debug").ended(2, &["no job running"]);
        let job = Running::ready("prun -n 2 sh -c 'echo ready; exec sleep 999'");
        sh("prun-ctl debug --ranks 1-4000000000").ended(2, &["2 is not a rank of this job"]);
        sh("prun-ctl debug 1").ended(2, &["write --ranks 1"]);
        sh("prun-ctl attach 0 --debugger absent").ended(125, &["absent is not installed"]);
        job.signal(Signal::SIGTERM);
        job.wait();
    });
}
