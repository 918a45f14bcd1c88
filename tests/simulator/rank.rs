//! Simulated ranks. They follow a script, and speak real PMI-1 to the real server.

use std::collections::VecDeque;

#[derive(Clone, Debug)]
pub enum Step {
    /// Send this line, and wait for a reply that contains that text.
    Ask(String, String),
    Tell(String),
    Print(String),
    Exit(u8),
    Hang,
}

#[derive(Clone, Debug)]
pub struct Script {
    pub steps: VecDeque<Step>,
    pub ignores_signals: bool,
}

fn ask(line: impl Into<String>, expected: impl Into<String>) -> Step {
    Step::Ask(line.into(), expected.into())
}

/// An MPI program's start-up, twice over: each rank posts a value and reads its neighbour's.
pub fn ring(rank: u32, size: u32) -> VecDeque<Step> {
    let next = (rank + 1) % size;
    let mut steps = VecDeque::from([ask("cmd=init pmi_version=1 pmi_subversion=1", "rc=0")]);
    for round in 0..2 {
        steps.extend([
            ask(format!("cmd=put kvsname=x key=k{round}.{rank} value=v{round}.{rank}"), "rc=0"),
            ask("cmd=barrier_in", "barrier_out"),
            ask(
                format!("cmd=get kvsname=x key=k{round}.{next}"),
                format!("value=v{round}.{next}\n"),
            ),
            Step::Print(format!("{rank} in round {round}\n")),
        ]);
    }
    steps.extend([ask("cmd=finalize", "finalize_ack"), Step::Exit(0)]);
    steps
}
