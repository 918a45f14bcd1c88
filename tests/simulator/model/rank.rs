//! Simulated ranks. They follow a script, and speak real PMI-1 or PMIx to the real server.

use std::time::Duration;

use bytes::Bytes;
use pmix::Client;
use rmaps::{JobId, Proc, Rank};

const NAMESPACE: &str = "prun-abcdef@1";
/// How many bytes each rank posts. That is about the size of a TCP or InfiniBand address.
pub const POSTED_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub enum Step {
    /// Send the first bytes, and wait for a reply that contains the second bytes.
    Ask(Client, Bytes, Bytes),
    /// A line of PMI.
    Tell(&'static str),
    Print(String),
    /// The rank knows how to reach both its neighbours.
    Wired,
    Work(Duration),
    Exit(u8),
    /// Exit with the code in this many tries, and go on in later ones.
    ExitInFirstTries(u32, u8),
    Hang,
}

#[derive(Clone, Debug)]
pub struct Script {
    pub steps: Vec<Step>,
    pub ignores_signals: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Startup {
    /// Post, then a fence that collects.
    Fence,
    /// Post, then fetch what is needed.
    OnDemand,
    /// Post, then fetch only the data of rank 0.
    FromRankZero,
    InstantOn,
}

pub enum Scripts {
    Listed(Vec<Script>),
    /// A PMIx ring with this number of ranks. Its steps are generated when they are needed.
    Ring(Startup, u32),
    /// Each rank works for this time, and exits with this code.
    Work(Duration, u8),
}

impl Scripts {
    /// The ranks of a spawned job only print a line.
    pub(super) fn step(&self, Proc { job, rank: Rank(rank) }: Proc, index: usize) -> Step {
        if job > JobId::FIRST {
            return if index == 0 { Step::Print("spawned\n".into()) } else { Step::Exit(0) };
        }
        let (startup, size) = match *self {
            Self::Listed(ref scripts) => return scripts[rank as usize].steps[index].clone(),
            Self::Work(duration, _) if index == 0 => return Step::Work(duration),
            Self::Work(_, code) => return Step::Exit(code),
            Self::Ring(startup, size) => (startup, size),
        };
        let ask = |request: Vec<u8>, reply: &'static [u8]| {
            Step::Ask(Client::Pmix(rank.into()), request.into(), reply.into())
        };
        let key = if startup == Startup::InstantOn { "pmix.fab.endpt" } else { "address" };
        let get = |peer: u32| {
            ask(
                request(
                    4,
                    &[&[2], &text(NAMESPACE), &[2], &number(peer.into()), &[2, 0, 2], &text(key)],
                ),
                key.as_bytes(),
            )
        };
        let skipped = match startup {
            Startup::Fence => 0,
            Startup::OnDemand | Startup::FromRankZero => 1,
            Startup::InstantOn => 2,
        };
        match if index < 4 - skipped { index } else { index + skipped } {
            0 => ask(hello(rank), &[0; 8]),
            1 => ask(request(0, &[]), NAMESPACE.as_bytes()),
            2 => {
                let mut rng = fastrand::Rng::with_seed(rank.into());
                let pair = [
                    &[2],
                    &text(key)[..],
                    &[27, POSTED_BYTES as u8],
                    &[(); POSTED_BYTES].map(|()| rng.u8(..)),
                ]
                .concat();
                let buffer = [&[2, 1], &number(pair.len() as u64)[..], &pair].concat();
                ask(request(2, &[&[2, 1], &buffer, &[2, 2], &buffer]), SUCCESS)
            }
            3 => ask(
                request(
                    3,
                    &[
                        &[2, 1, 2],
                        &text(NAMESPACE),
                        &number(u64::from(u32::MAX - 1)),
                        &[2, 1, 2],
                        &text("pmix.collect"),
                        &[0, 1, 1],
                    ],
                ),
                SUCCESS,
            ),
            4 | 5 if startup == Startup::FromRankZero => get(0),
            4 => get((rank + 1) % size),
            5 => get((rank + size - 1) % size),
            6 => Step::Wired,
            7 => ask(request(5, &[]), SUCCESS),
            8 if rank == 0 => Step::Print(format!("wired: ranks={size}\n")),
            _ => Step::Exit(0),
        }
    }

    pub(super) fn ignores_signals(&self, rank: Rank) -> bool {
        matches!(self, Self::Listed(scripts) if scripts.get(rank.index()).is_some_and(|it| it.ignores_signals))
    }
}

/// The end of a reply's header, then a status of 0. Each item starts with its count, which is the byte 2.
const SUCCESS: &[u8] = &[2, 0, 0, 0, 0, 2, 0];

fn number(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 128 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    [bytes, vec![value as u8]].concat()
}

fn text(text: &str) -> Vec<u8> {
    [&number(2 * (text.len() as u64 + 1)), text.as_bytes(), &[0]].concat()
}

fn request(command: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = [&[2, command], &parts.concat()[..]].concat();
    [[0, 100, body.len() as u32, 0].map(u32::to_be_bytes).as_flattened(), &body].concat()
}

fn hello(rank: u32) -> Vec<u8> {
    let body = [
        b"native\0\0\0\0\0\0",
        NAMESPACE.as_bytes(),
        &[0],
        &rank.to_be_bytes(),
        b"4.2.2\0v41\0\x01hash\0",
    ]
    .concat();
    [[0, 0, body.len() as u32, 0].map(u32::to_ne_bytes).as_flattened(), &body].concat()
}

/// A request to spawn this number of ranks. The rank continues even if the spawn fails.
pub fn pmi_spawn(ranks: u32) -> Step {
    let request = format!(
        "mcmd=spawn\nnprocs={ranks}\nexecname=child\ntotspawns=1\nspawnssofar=1\nargcnt=0\npreput_num=0\ninfo_num=0\nendcmd\n"
    );
    Step::Ask(
        Client::Pmi(Proc { job: JobId::FIRST, rank: Rank(0) }),
        request.into(),
        "spawn_result".into(),
    )
}

/// The start-up of an MPICH program, done twice: each rank posts a value and reads its neighbour's.
pub fn pmi_ring(rank: u32, size: u32) -> Vec<Step> {
    let (next, client) =
        ((rank + 1) % size, Client::Pmi(Proc { job: JobId::FIRST, rank: Rank(rank) }));
    let ask = |line: &str, reply: &str| {
        Step::Ask(client, format!("{line}\n").into(), reply.to_owned().into())
    };
    let mut steps = vec![ask("cmd=init pmi_version=1 pmi_subversion=1", "rc=0")];
    for round in 0..2 {
        steps.extend([
            ask(&format!("cmd=put kvsname=x key=k{round}.{rank} value=v{round}.{rank}"), "rc=0"),
            ask("cmd=barrier_in", "barrier_out rc=0"),
            ask(
                &format!("cmd=get kvsname=x key=k{round}.{next}"),
                &format!("value=v{round}.{next}\n"),
            ),
            Step::Print(format!("{rank} in round {round}\n")),
        ]);
    }
    steps.extend([ask("cmd=finalize", "finalize_ack"), Step::Exit(0)]);
    steps
}
