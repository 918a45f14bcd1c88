//! A terminal for a rank: `--pty` and `--xterm`.

use nix::sys::signal::Signal;

use crate::support::*;
use crate::terminal::Terminal;

#[test]
fn pdb_works_in_one_rank_and_ctrl_c_goes_to_it() {
    everywhere(|place| {
        write(
            "app.py",
            "import os, time\nif os.environ['PRUN_RANK'] == '1':\n    breakpoint()\n    os.getpid()\n\
             print('end of', os.environ['PRUN_RANK'])\n",
        );
        let mut terminal = Terminal::open();
        terminal.press(&format!("m=$(stty -g); prun {place} --pty 1 python3 app.py\n"), "(Pdb) ");
        terminal.press("p 6 * 9\r", "54");
        terminal.press("print('asle' + 'ep'); time.sleep(999)\r", "asleep");
        terminal.press("\x03", "KeyboardInterrupt");
        terminal.screen.expect("(Pdb) ");
        terminal.press("continue\r", "end of 1");
        terminal.screen.expect("> ");
        terminal
            .press("echo status $? $([ $m = $(stty -g) ] && echo restored)\n", "status 0 restored");
    });
}

#[test]
fn the_rank_follows_the_size_of_the_window() {
    everywhere(|place| {
        let mut terminal = Terminal::open();
        let rank = "[ $PRUN_RANK = 1 ] && exit; trap \"stty size\" WINCH; stty size </dev/tty; while :; do sleep 0.05; done";
        terminal.press(&format!("tty >tty; prun {place} --pty 0 sh -c '{rank}'\n"), "30 200");
        ok("stty -F $(<tty) cols 99");
        terminal.screen.expect("30 99");
        terminal.press("\x1c", "> ");
        terminal.press("echo status $?\n", "status 131");
    });
}

#[test]
fn ctrl_c_ends_the_job_once_that_rank_has_ended() {
    cluster(|| {
        let mut terminal = Terminal::open();
        let line =
            "tty >tty; prun -H n1,n2 --pty 0 -n 1 sh -c 'echo ready; read x' : -n 1 sleep 999\n";
        terminal.press(line, "ready");
        until("stty -F $(<tty) | grep -q -- -icanon");
        terminal.press("bye\r", "bye");
        until("! stty -F $(<tty) | grep -q -- -icanon");
        terminal.press("\x03", "> ");
        terminal.press("echo status $?\n", "status 130");
    });
}

#[test]
fn input_from_a_pipe_reaches_the_terminal_and_ends() {
    everywhere(|place| {
        let ran =
            ok(format!("printf 'a\\nb' | prun {place} --pty 1 sh -c '[ -t 0 ] || exit 0; wc -c'"));
        assert!(ran.stdout.ends_with("3\n"), "{ran}");
    });
}

#[test]
fn mistakes_are_named() {
    cluster(|| {
        sh("prun -n 2 --pty 2 true").ended(2, &["2 is not a rank of this job"]);
        sh("prun -n 2 --pty 0 --stdin 1 true").ended(2, &["contradict"]);
        sh("DISPLAY= prun -n 2 --xterm 0 true").ended(2, &["needs a display", "--pty"]);
        sh("DISPLAY=:9 prun -n 2 --xterm 0 sleep 999")
            .ended(125, &["no window for rank 0", "display"]);
    });
}

#[test]
fn each_chosen_rank_gets_a_window_on_the_launchers_display() {
    cluster(|| {
        let mut display = Running::start("Xvfb :7 -displayfd 1 -nolisten unix -nolock -noreset");
        display.stdout.expect("7");
        let type_in = |rank, text| {
            until(&format!(
                "[ -e ready.{rank} ] && DISPLAY=:7 xdotool search --onlyvisible --name '^Rank {rank}$'"
            ));
            sh(format!("DISPLAY=:7 xdotool search --name '^Rank {rank}$' windowfocus --sync; DISPLAY=:7 xdotool type '{text}\r'"))
                .ended(0, &[]);
        };
        let rank = "sh -c 'touch ready.$PRUN_RANK; echo from $PRUN_RANK; read -r line; echo $(hostname) $line >got.$PRUN_RANK'";
        let job = Running::start(format!("env DISPLAY=:7 prun -H n1,n2,n3 --xterm 0,2 {rank}"));
        type_in(0, "zero");
        until("[ -s got.0 ]");
        type_in(2, "two");
        assert_eq!(job.wait().ended(0, &[]).stdout, "from 1\n");
        assert_eq!(ok("cat got.*").stdout, "n1 zero\nn2\nn3 two\n");

        let job =
            Running::start("env DISPLAY=:7 prun -H n1 --xterm '-1!' sh -c 'touch ended; exit 3'");
        until("[ -e ended ] && ! pgrep -x sh");
        until("DISPLAY=:7 xdotool search --onlyvisible --name '^Rank 0$' windowkill");
        job.wait().ended(3, &[]);
        display.signal(Signal::SIGTERM);
        display.wait();
    });
}
