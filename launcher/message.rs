//! Errors and warnings in words: what failed, where and why, then what to try.

use std::collections::BTreeSet;
use std::error::Error as _;
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write as _};
use std::{env, process};

use daemon::protocol::{Problem, Stream, Warning};
use pfexec::{Exit, Signal};
use prm::Origin;
use prm::hosts::{self, fold};
use prm::plm::Way;
use rmaps::{JobId, Object, RangeSet, Rank};

use crate::head::{Cause, Failure, Room};
use crate::{cli, spec};

/// A list that is longer than this ends in "...".
const MAX_LIST_LENGTH: usize = 200;

#[derive(Debug)]
pub struct Message {
    lines: Vec<String>,
}

impl Message {
    pub fn error(title: impl Display) -> Self {
        Self { lines: vec![format!("prun: error: {title}")] }
    }

    pub fn warning(title: impl Display) -> Self {
        Self { lines: vec![format!("prun: warning: {title}")] }
    }

    fn detail(mut self, label: &str, text: impl Display) -> Self {
        let text = text.to_string();
        self.lines.extend((!text.is_empty()).then(|| format!("  {label}: {text}")));
        self
    }

    pub fn hint(self, text: impl Display) -> Self {
        self.detail("hint", text)
    }

    pub fn about_hosts(warning: &Warning, hosts: &[String]) -> Self {
        Self::warning(warning).detail("on", shorten(fold(hosts.iter().map(String::as_str))))
    }

    /// For when no rank's output is on its way to the same stream.
    pub fn print(&self) {
        _ = io::stderr().write_all(self.to_string().as_bytes());
    }

    pub fn exit(&self, status: u8) -> ! {
        self.print();
        process::exit(status.into())
    }
}

impl Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{}", Inert(line)))
    }
}

/// Names and other programs' words, which can neither start a line nor steer the terminal.
pub struct Inert<'a>(pub &'a str);

impl Display for Inert<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|it| {
            if it.is_control() { it.escape_default().fmt(f) } else { f.write_char(it) }
        })
    }
}

impl From<&spec::Error> for Message {
    fn from(error: &spec::Error) -> Self {
        let message = Self::error(error);
        match error {
            spec::Error::Usage(error) => message.hint(usage(error)),
            spec::Error::Rankfile(rmaps::FileError::Unreadable(..)) => message,
            spec::Error::Rankfile(_) => {
                message.hint("write a line for each rank from 0 on, as in \"rank 0=n1 slot=0-3\"")
            }
            spec::Error::NoRankfile => message.hint("write --map-by rankfile:file=FILE"),
            spec::Error::Unlisted(..) => {
                message.hint("add it to -H or the hostfile, or give neither")
            }
            spec::Error::TopologyForReal => message.hint("add --dry-run"),
            spec::Error::Parameter(mca::Error::BadValue { declaration, given, .. }) => {
                message.detail("from", &given.source).detail("meaning", declaration.help)
            }
            spec::Error::Parameter(
                mca::Error::UnknownComponent { known, given, .. }
                | mca::Error::NothingSelected { known, given, .. },
            ) => message
                .detail("from", &given.source)
                .hint(format!("its components are {}", known.join(", "))),
            spec::Error::Parameter(mca::Error::Line(..)) => {
                message.hint("write NAME = VALUE, --mca NAME VALUE or -x NAME=VALUE")
            }
            spec::Error::Parameter(mca::Error::Unreadable(..)) => message,
            spec::Error::Parameter(_) => message.hint("write --mca NAME VALUE, once for each name"),
            spec::Error::Hosts(hosts::Error::List(_)) => {
                message.hint("write hosts as in -H a:2,b or -H 'n[1-4]:8'")
            }
            spec::Error::Hosts(hosts::Error::Line { .. }) => {
                message.hint("write one host a line, as \"name slots=4\" or \"name:4\"")
            }
            spec::Error::Hosts(hosts::Error::Outside { .. } | hosts::Error::MoreSlots { .. }) => {
                message.hint(
                    "-H and --hostfile can only choose among the hosts and slots that are given",
                )
            }
            spec::Error::Hosts(error) => message
                .detail("reason", error.source().map(|it| it.to_string()).unwrap_or_default()),
            spec::Error::Scheduler(_) => message.hint("--mca prm local ignores the scheduler"),
            spec::Error::NoClock => message.hint("it works inside a Slurm allocation"),
            spec::Error::Export(_) => message.hint("write -x NAME=VALUE, -x NAME or -x 'PREFIX*'"),
        }
    }
}

impl From<&spec::Note> for Message {
    fn from(note: &spec::Note) -> Self {
        let message = Self::warning(note);
        match note {
            spec::Note::Parameter(mca::Doubt::Unknown { place, nearest, .. }) => {
                message.detail("from", place).hint(format!(
                    "the nearest name is {nearest}; prun-info --param all all lists them"
                ))
            }
            spec::Note::Parameter(mca::Doubt::Overridden { place, .. }) => {
                message.detail("in", place)
            }
            _ => message,
        }
    }
}

fn usage(error: &cli::Error) -> String {
    match error {
        cli::Error::Line(_, _, error) => usage(error),
        cli::Error::Refused { instead, .. } => (*instead).into(),
        cli::Error::Unknown { nearest: Some(name), .. } => {
            format!("did you mean --{name}? prun --help-all lists the options")
        }
        cli::Error::Unknown { .. } => "prun --help-all lists the options".into(),
        _ => "prun --help shows how to call it".into(),
    }
}

/// What to check when a host cannot be reached.
#[derive(Clone, Copy, Debug)]
pub enum Advice {
    Login,
    SamePath,
}

impl Advice {
    pub fn new(way: &Way) -> Self {
        if matches!(way, Way::Shells(_)) { Self::Login } else { Self::SamePath }
    }

    fn about(self, host: &str) -> String {
        match self {
            Self::Login => format!(
                "check that `ssh {host} true`, with the same user, port or agent, works without a prompt"
            ),
            Self::SamePath => {
                let path = env::current_exe().unwrap_or_default();
                format!("each node needs prun at {}, and a TCP route to this host", path.display())
            }
        }
    }
}

impl Message {
    pub fn failure(failure: &Failure, advice: Advice) -> Self {
        let hosts = shorten(fold(failure.hosts.iter().map(String::as_str)));
        let job = failure
            .job
            .filter(|&it| it != JobId::FIRST)
            .map(|job| format!(" of spawned job {job}"));
        let who = format!("{}{} on {hosts}", ranks(&failure.ranks), job.unwrap_or_default());
        let was = if failure.ranks.len() == 1 { "was" } else { "were" };
        let check = || advice.about(failure.hosts.first().map_or("", |it| it));
        match &failure.cause {
            Cause::Placement(error, rooms) => placement(error, rooms),
            Cause::NoSuchReader { rank, size } => {
                Self::error(format!("--stdin {rank} is not a rank of this job"))
                    .hint(format!("its ranks are 0 to {}", size - 1))
            }
            Cause::BadSpawn(reason) => Self::error(format!("cannot spawn a job: {reason}")),
            Cause::Problem(problem) => {
                Self::error(problem).detail("on", &hosts).hint(remedy(problem))
            }
            Cause::Ended(Exit::Code(code)) => {
                Self::error(format!("{who} exited with status {code}"))
            }
            Cause::Ended(Exit::Killed(signal)) => Self::error(format!(
                "{who} {was} killed by {signal}"
            ))
            .hint(if *signal == Signal::KILL {
                "prun did not send it; dmesg shows whether memory ran out"
            } else {
                ""
            }),
            Cause::Aborted { code, message } => {
                // Open MPI's word for no message.
                let message = if message == "N/A" { "" } else { message };
                Self::error(format!("{who} aborted the job with code {code}"))
                    .detail("message", shorten(message.to_owned()))
            }
            Cause::Unfinalized => Self::error(format!("{who} exited without finalizing"))
                .hint("a rank that calls MPI_Init must call MPI_Finalize before it exits"),
            Cause::Awaited => Self::error(format!("{who} ended while other ranks wait for it"))
                .hint("if one rank calls MPI_Init, all must"),
            Cause::TurnedAway(what) => {
                Self::error(format!("{who} asked for {what}, which prun does not serve"))
                    .hint("use PMIx 3 or later, and not a debug build")
            }
            Cause::Unreachable(reason) => Self::error(format!("cannot start a daemon on {hosts}"))
                .detail("reason", reason.about(&hosts))
                .hint(check()),
            Cause::Silent { waited, refusal } => {
                Self::error(format!("{hosts} did not answer within {} s", waited.as_secs_f64()))
                    .detail(
                        "last try",
                        refusal.as_ref().map(|it| it.about(&hosts)).unwrap_or_default(),
                    )
                    .hint(format!("{}; --launch-timeout gives a slow start more time", check()))
            }
            Cause::Lost(reason) => Self::error(format!("lost the daemon on {hosts}"))
                .detail("its last words", reason.about(&hosts))
                .hint("the host may have failed or run out of memory"),
            Cause::DaemonSignalled(signal) => {
                Self::error(format!("the daemon on {hosts} was sent {signal}"))
            }
            Cause::Interrupted(signal) => Self::error(format!("ended by {signal}")),
            Cause::TimedOut(limit) => {
                Self::error(format!("the job did not end within {} s", limit.as_secs_f64()))
            }
            Cause::Unwritable(stream, reason) => {
                let stream = if *stream == Stream::Stdout { "output" } else { "error" };
                Self::error(format!("cannot write to standard {stream}, so output is lost"))
                    .detail("reason", reason)
            }
        }
    }
}

fn placement(error: &rmaps::Error, rooms: &[Room]) -> Message {
    use rmaps::Error::*;
    let counts = |count: &dyn Fn(&Room) -> u32| {
        let kind = |rooms: &[Room]| {
            let (hosts, count) =
                (fold(rooms.iter().map(|room| room.host.as_str())), count(&rooms[0]));
            if rooms.len() == 1 {
                format!("{hosts} has {count}")
            } else {
                format!("{hosts} have {count} each")
            }
        };
        shorten(Vec::from_iter(rooms.chunk_by(|a, b| count(a) == count(b)).map(kind)).join(", "))
    };
    let origins: BTreeSet<_> = rooms.iter().map(|room| format!(", from {}", room.origin)).collect();
    let message = match *error {
        TooFewSlots { .. } | TooFewSlotsOnHost { .. } => Message::error(error)
            .detail("slots", counts(&|room| room.slots) + &String::from_iter(origins)),
        TooFewCpus { unit, .. } => Message::error(error)
            .detail(&format!("{unit}s"), counts(&|room| room.topology.count(unit))),
        _ => Message::error(error).detail("on", rooms.first().map_or("", |room| &room.host)),
    };
    message.hint(match error {
        TooFewSlots { slots: 0, .. } => "give the hosts slots".into(),
        TooFewSlots { slots, .. } if rooms[0].origin == Origin::HostOption => {
            format!(
                "use -n {slots}, give more slots as in -H {}:{}, or add --oversubscribe",
                rooms[0].host,
                rooms[0].slots + 1
            )
        }
        TooFewSlots { slots, .. } => format!("use -n {slots}, or add --oversubscribe"),
        TooFewSlotsOnHost { per_node, .. } => {
            format!("give each host {per_node} slots, or add --oversubscribe")
        }
        NoFreeSlot(_) => "give the hosts more slots, or each program its own -n".into(),
        TooFewCpus { .. } | SharedCpu { .. } => {
            "use --bind-to none, or let ranks share with --bind-to core:overload-allowed".into()
        }
        TooFewGpus { .. } => "use --map-by ppr:2:gpu, or add --oversubscribe".into(),
        NoSuchObject { object: Object::Gpu, .. } => {
            "the vendor's visibility variable, or the scheduler, may hide them".into()
        }
        NoSuchObject { .. } => "map and bind by package, numa or core".into(),
        NoSuchCpu { .. } => {
            "they are counted from 0, among those that taskset or the scheduler allows".into()
        }
        ListTooShort { listed, .. } => format!("use -n {listed}, or add lines"),
        BindingAboveMapping(..) => {
            "leave out --map-by, and ranks are mapped by what they are bound to".into()
        }
        SeveralCpusOf(_) | CpusWithoutBinding => "leave out --bind-to".into(),
        RankingNeedsObjects => "use --rank-by slot or node, or --map-by package".into(),
        CpuListWithMapping | ListSpansPackages => {
            "start prun under taskset instead, or use a rankfile".into()
        }
        OnlyLocal => "name other hosts with -H".into(),
        PastJobCap(_) => "ask for fewer ranks".into(),
        PastMaxSlots { .. } | TooFewNodes { .. } | PastNodeCap(_) => {
            "ask for fewer ranks, or add hosts".to_owned()
        }
    })
}

fn remedy(problem: &Problem) -> String {
    match problem {
        Problem::NoProgram(_) => {
            "the program must be on each host: at its path, on PATH or in the working directory"
                .into()
        }
        Problem::NoInterpreter(_) => {
            "check its #! line, which must not end in CRLF, or its dynamic loader".into()
        }
        Problem::NotExecutable(..) => {
            "a program needs chmod +x, and a script also a #! line".into()
        }
        Problem::OutputFile(_) => "the files are written where prun was started".into(),
        Problem::Directory(..) => "--wdir must exist on each host".into(),
        Problem::OpenFiles { needed, .. } => {
            format!("raise ulimit -Hn to {needed}, or put less on each host")
        }
        Problem::Resources(_) => {
            "check ulimit -u and the free memory, or put fewer ranks on each host".into()
        }
    }
}

/// "rank 3", or "ranks 0-2,7".
fn ranks(set: &BTreeSet<Rank>) -> String {
    let numbers = RangeSet::from_iter(set.iter().map(|rank| rank.0));
    format!("rank{} {}", if set.len() == 1 { "" } else { "s" }, shorten(numbers.to_string()))
}

pub fn shorten(list: String) -> String {
    match list.char_indices().nth(MAX_LIST_LENGTH) {
        Some((end, _)) => format!("{}...", &list[..end]),
        None => list,
    }
}
