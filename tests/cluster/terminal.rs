//! prun under an interactive shell.

use std::fs::File;
use std::io::Write;
use std::process::{Child, Command};

use nix::pty::{Winsize, openpty};

use crate::support::*;

pub struct Terminal {
    keyboard: File,
    pub screen: Transcript,
    shell: Child,
}

impl Terminal {
    pub fn open() -> Self {
        let pty = openpty(&Winsize { ws_row: 30, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 }, None)
            .unwrap();
        let side = || pty.slave.try_clone().unwrap();
        let mut command = Command::new("setsid");
        command
            .args(["--ctty", "bash", "--norc", "--noediting", "+o", "history"])
            .current_dir(WORK)
            .envs([("PS1", "> "), ("TERM", "xterm")]);
        let shell = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        let keyboard = File::from(pty.master);
        let mut terminal =
            Self { screen: Transcript::of(keyboard.try_clone().unwrap()), keyboard, shell };
        terminal.press("stty -echo; echo $((6 * 7))\n", "42");
        terminal
    }

    pub fn press(&mut self, keys: &str, expected: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self.screen.expect(expected);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.shell.kill();
        _ = self.shell.wait();
    }
}

#[test]
fn ranks_see_a_terminal_only_if_prun_does() {
    everywhere(|place| {
        let mut terminal = Terminal::open();
        let probe = format!(
            "{place} -n 1 sh -c 'exec 3>&1; echo size $(stty size <&3 2>&- || echo none).'"
        );
        terminal.press(&format!("prun --stdin none {probe}\n"), "size 30 200.\r\n");
        terminal.press(&format!("prun --stdin none {probe} | cat\n"), "size none.");
        terminal
            .press(&format!("prun --stdin none --mca pfexec_linux_pty 0 {probe}\n"), "size none.");
        terminal.press(
            &format!("prun --stdin none {place} -n 1 seq 20000; echo end\n"),
            "\n19999\r\n20000\r\nend",
        );
    });
}

#[test]
fn typing_reaches_rank_0_and_ctrl_c_ends_the_job() {
    everywhere(|place| {
        let mut terminal = Terminal::open();
        terminal.press(
            &format!("prun {place} -n 1 sh -c 'echo ready; sed -u s/a/b/g; echo end; sleep 999'\n"),
            "ready",
        );
        terminal.press("aaa\n", "bbb");
        terminal.press("\x04", "end");
        terminal.press("\x03", "> ");
        terminal.press("echo status $?\n", "status 130");
    });
}

#[test]
fn ctrl_z_stops_the_whole_job_and_in_the_background_it_leaves_the_keyboard_alone() {
    everywhere(|place| {
        let mut terminal = Terminal::open();
        terminal.press(
            &format!("prun {place} sh -c 'setsid sleep 999 & echo ready; sed -u s/a/b/g'\n"),
            "ready",
        );
        until("[ $(pgrep -cx sleep) = 2 ]");
        terminal.press("\x1a", "Stopped");
        until("[ $(pgrep -cxr T sleep) = 2 ]");
        assert!(!ok("prun-ctl ps").stdout.contains("running"));
        terminal.press("bg\n", "&");
        until("! pgrep -r T");
        terminal.press("echo aaa\n", "aaa");
        terminal.press("fg\n", "prun");
        terminal.press("aaaa\n", "bbbb");
        terminal.press("\x04", "> ");
        terminal.press("echo status $?\n", "status 0");
    });
}

#[test]
fn a_slow_launch_shows_a_bar_on_a_terminal_only() {
    cluster(|| {
        write(
            "agent",
            "#!/bin/sh\n[ $1 = n1 ] || until [ -e go ]; do sleep 0.01; done\nexec ssh \"$@\"\n",
        );
        ok("chmod +x agent");
        let launch = "prun -H n1,n2 --mca plm_rsh_agent ./agent echo started";
        let piped = Running::start(launch);
        let mut terminal = Terminal::open();
        terminal.press(&format!("{launch}\n"), "1/2");
        write("go", "");
        terminal.screen.expect("\x1b[2Kstarted");
        assert_eq!(piped.wait().to_string(), "started\nstarted\nstatus 0");
    });
}

#[test]
fn ctrl_c_ends_a_shells_loop_and_no_rank_can_hang_on_the_terminal() {
    everywhere(|place| {
        let mut terminal = Terminal::open();
        terminal.press(&format!("prun {place} --stdin none cat /dev/tty\n"), "No such device");
        terminal.screen.expect("> ");
        terminal.press(
            &format!("while :; do prun {place} -n 1 sh -c 'echo ready; exec sleep 999'; done\n"),
            "ready",
        );
        terminal.press("\x03", "> ");
    });
}
