//! The session against recorded lines of gdb 13.

use super::*;

struct Script {
    session: Session,
    now: Instant,
}

impl Script {
    fn new(is_launch: bool, is_interactive: bool) -> Self {
        let session = Session::new(&(0..3).into(), Mode { is_launch, is_interactive });
        Self { session, now: Instant::now() }
    }

    /// Three ranks at their first prompt.
    fn launched(is_interactive: bool) -> Self {
        let mut script = Self::new(true, is_interactive);
        script.event(0..3, GdbEvent::Started { pid: 7, is_shell: false });
        let first = script.say(0..3, "=thread-group-started,id=\"i1\"\n~\"noise\\n\"\n*stopped\n");
        assert_eq!(first, "attached\n[0-2] stopped before main\n(gdb 0-2) ");
        script
    }

    /// The actions so far, as text.
    fn actions(&mut self) -> String {
        self.session.advance(self.now);
        let describe = |action| match action {
            Action::Order(ranks, GdbOrder::Input(_)) => format!("input for {ranks}\n"),
            Action::Order(ranks, order) => format!("{order:?} for {ranks}\n"),
            Action::Attached { .. } => "attached\n".into(),
            Action::Show(text) | Action::Read(text) => text,
            Action::Refuse(reason) => reason + "\n",
            Action::End(ending) => format!("{ending:?}"),
        };
        std::iter::from_fn(|| self.session.poll_action()).map(describe).collect()
    }

    fn event(&mut self, ranks: std::ops::Range<u32>, event: GdbEvent) -> String {
        let handle = |rank| {
            self.session.handle_gdb(Rank(rank), event.clone(), self.now);
            self.actions()
        };
        ranks.map(handle).collect()
    }

    /// `#` stands for the token of the last command.
    fn say(&mut self, ranks: std::ops::Range<u32>, output: &str) -> String {
        let output = output.replace('#', &self.session.last_token.to_string());
        self.event(ranks, GdbEvent::Output(output.into()))
    }

    fn type_in(&mut self, line: &str) -> String {
        self.session.handle_line(line, self.now);
        self.actions()
    }

    fn pass(&mut self, seconds: u64) -> String {
        self.now += Duration::from_secs(seconds);
        self.actions()
    }
}

#[test]
fn answers_wait_for_all_selected_ranks_however_their_lines_are_split() {
    let mut script = Script::launched(false);
    assert_eq!(script.type_in("ranks 1-2"), "(gdb 1-2) ");
    assert_eq!(script.type_in("print n"), "input for 1-2\n");
    assert_eq!(script.say(1..3, "~\"$1 = "), "");
    assert_eq!(script.say(1..3, "2\\n\"\n#^done\n"), "[1-2] $1 = 2\n(gdb 1-2) ");
    assert!(script.type_in("ranks 2-9").starts_with("3 is not among"));
}

#[test]
fn a_script_waits_for_the_first_stop_and_then_for_the_timeout() {
    let mut script = Script::launched(false);
    script.type_in("run");
    assert_eq!(script.say(0..3, "~\"Continuing.\\n\"\n#^running\n") + &script.pass(999), "");
    assert_eq!(script.say(1..2, "~\"Breakpoint 1\\n\"\n*stopped\n") + &script.pass(9), "");
    assert_eq!(script.pass(1), "[1] Breakpoint 1\n[0,2] still running\n(gdb 0-2) ");
    assert_eq!(script.type_in("bt"), "input for 1\n");
}

#[test]
fn a_person_gets_the_prompt_while_ranks_run_and_sees_their_stops_later() {
    let mut script = Script::launched(true);
    script.type_in("continue");
    assert_eq!(
        script.say(0..3, "#^running\n") + &script.pass(1),
        "[0-2] still running; Ctrl-C or interrupt stops it\n(gdb 0-2) "
    );
    assert_eq!(script.say(0..2, "~\"i=1\\n\"\n") + &script.pass(1), "");
    assert_eq!(script.pass(1), "[0-1] i=1\n");
    assert_eq!(script.say(0..2, "~\"here\\n\"\n*stopped\n") + &script.pass(1), "[0-1] here\n");
    assert!(script.type_in("run").starts_with("a rank cannot be started again"));
}

#[test]
fn an_interrupt_waits_until_the_rank_runs_and_then_shows_where_it_is() {
    let mut script = Script::launched(false);
    script.type_in("ranks 0");
    script.type_in("continue");
    script.session.handle_interrupt(script.now);
    assert_eq!(script.actions(), "");
    assert_eq!(script.say(0..1, "#^running\n*running,thread-id=\"all\"\n"), "Interrupt for 0\n");
    let stop = "~\"\\nProgram received signal SIGINT\\nin poll\\n\"\n\
                *stopped,reason=\"signal-received\",signal-name=\"SIGINT\"\n";
    assert_eq!(script.say(0..1, stop), "input for 0\n");
    let frames = "#^done,stack=[frame={func=\"poll\"},frame={func=\"PMPI_Recv\"}]\n";
    assert_eq!(script.say(0..1, frames), "[0] stopped in MPI_Recv\n(gdb 0) ");
}

#[test]
fn run_starts_those_of_the_selected_ranks_that_have_not_run() {
    let mut script = Script::launched(false);
    script.type_in("ranks 0");
    script.type_in("run &");
    script.say(0..1, "#^running\n");
    script.type_in("ranks all");
    assert_eq!(script.type_in("run &"), "[0] has started already\ninput for 1-2\n");
}

#[test]
fn the_session_ends_with_its_last_rank() {
    let mut script = Script::launched(false);
    script.type_in("run");
    let exit = "#^running\n=thread-group-exited\n*stopped,reason=\"exited\",exit-code=\"012\"\n";
    let end = script.say(0..3, exit);
    assert!(end.ends_with("Stop for 2\n[0-2] ended with status 10\nNoRankLeft"), "{end}");
}

#[test]
fn the_end_of_the_job_keeps_what_gdb_has_printed() {
    let mut script = Script::launched(false);
    script.type_in("run");
    assert_eq!(script.say(0..3, "#^running\n~\"last\\n\"\n"), "");
    script.session.handle_closed(script.now);
    assert_eq!(script.actions(), "[0-2] last\n[0-2] ended\nNoRankLeft");
}

#[test]
fn a_problem_is_named_before_the_other_ranks_are_attached() {
    let mut script = Script::new(true, true);
    script.event(0..2, GdbEvent::Started { pid: 7, is_shell: false });
    let end = script.event(2..3, GdbEvent::Ended(Err(GdbProblem::Refused(Some(2)))));
    assert_eq!(end, "NotAttached({Refused(Some(2)): {Rank(2)}})");
}

#[test]
fn leaving_a_running_job_waits_until_each_gdb_has_detached() {
    let mut script = Script::new(false, true);
    script.event(0..3, GdbEvent::Started { pid: 7, is_shell: false });
    script.session.quit();
    assert_eq!(script.event(0..2, GdbEvent::Ended(Ok(()))), "Stop for 0-2\n");
    assert_eq!(script.event(2..3, GdbEvent::Ended(Ok(()))), "Quit");
}
