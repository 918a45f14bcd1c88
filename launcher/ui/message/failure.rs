//! The messages that explain why a run failed.

use std::env;
use std::path::Path;

use indicatif::HumanBytes;
use pfexec::{Exit, Signal};
use prm::plm::{Kind, Way};
use protocol::{Problem, Stream, Trip};
use rmaps::JobId;

use super::placement::placement;
use super::{Message, crash, folded, hang, shorten, who};
use crate::head::{Cause, Exception, Failure, MAX_WAITING};
use crate::request::Need;

/// What to check when a host cannot be reached.
#[derive(Clone, Copy, Debug)]
pub enum Advice {
    Login,
    SamePath,
    Dvm,
    /// The job is an inner launch of a farm.
    Farm,
    /// The nodes join by themselves.
    Join,
}

impl Advice {
    pub fn new(way: &Way) -> Self {
        if matches!(way, Way::Shells(_)) { Self::Login } else { Self::SamePath }
    }

    fn about(self, host: &str) -> String {
        match self {
            Self::Login if Path::new(host).is_file() => {
                format!("for a file of hosts, write --hostfile {host}")
            }
            Self::Login => format!(
                "check that `echo hostname | ssh {host} sh`, with the same user, port or agent, prints a name without a prompt"
            ),
            Self::Dvm => "prun-ctl dvm list shows which hosts the DVM still has".into(),
            Self::Farm => String::new(),
            Self::Join => "run the command there too, with the same --nnodes, numbers of ranks and secret (PRUN_SECRET or --rdzv-secret-file)".into(),
            Self::SamePath => {
                let path = env::current_exe().unwrap_or_default();
                format!("each node needs prun at {}, and a TCP route to this host", path.display())
            }
        }
    }
}

impl Message {
    pub fn failure(failure: &Failure, advice: Advice) -> Self {
        let mut message = Self::of_cause(failure, advice);
        if let Cause::Ended(exit) = failure.cause {
            message = crash::explain(message, failure, exit);
        }
        if let Some(Exception { proc, host, text, .. }) = failure.exception.as_deref() {
            let label = match failure.ranks.len() == 1 && failure.ranks.contains(&proc.rank) {
                true => "exception".into(),
                false => {
                    format!("first exception, in {}", who(proc.job, &[proc.rank].into(), host))
                }
            };
            message.lines.insert(0, format!("  {label}: {text}"));
        }
        message
    }

    fn of_cause(failure: &Failure, advice: Advice) -> Self {
        let hosts = folded(&failure.hosts);
        let who = who(failure.job.unwrap_or(JobId::FIRST), &failure.ranks, &hosts);
        let was = if failure.ranks.len() == 1 { "was" } else { "were" };
        let host = failure.hosts.first().map_or("", |it| it);
        let hint_for = |kind| launch_hint(kind, host).unwrap_or_else(|| advice.about(host));
        let message = match &failure.cause {
            Cause::Placement(error, _) if failure.job.is_some() => {
                let lacks_slots = matches!(error, rmaps::Error::TooFewSlots { .. });
                let hint = "its parent's ranks count too; give prun more slots, or --oversubscribe";
                Self::error(format!("cannot spawn a job: {error}")).hint(if lacks_slots {
                    hint
                } else {
                    ""
                })
            }
            Cause::Placement(error, nodes) => placement(error, nodes),
            Cause::NoSuchRank { option, rank, size } => {
                Self::error(format!("{option} {rank} is not a rank of this job"))
                    .hint(format!("its ranks are 0 to {}", size - 1))
            }
            Cause::BadSpawn(reason) => Self::error(format!("cannot spawn a job: {reason}")),
            Cause::Problem(problem) => {
                Self::error(problem).detail("on", &hosts).hint(problem_hint(problem))
            }
            Cause::Ended(Exit::Code(code)) => {
                Self::error(format!("{who} exited with status {code}"))
            }
            Cause::Ended(Exit::Killed(signal)) => Self::error(format!(
                "{who} {was} killed by {signal}"
            ))
            .hint(match *signal == Signal::KILL {
                true if failure.was_debugged => "gdb was attached, and its kill command sends that",
                true => "prun did not send it; dmesg shows whether memory ran out",
                false => "",
            }),
            Cause::Aborted { code, message } => {
                // Open MPI sends "N/A" when there is no message.
                let message = if message == "N/A" { "" } else { message };
                Self::error(format!("{who} aborted the job with code {code}"))
                    .detail("message", shorten(message.to_owned()))
            }
            Cause::Unfinalized => Self::error(format!("{who} exited without finalizing"))
                .hint("a rank that calls MPI_Init must call MPI_Finalize before it exits"),
            Cause::Awaited => Self::error(format!("{who} ended while other ranks wait for it"))
                .hint("if one rank calls MPI_Init, all must"),
            Cause::UnservedProtocol(what) => {
                Self::error(format!("{who} asked for {what}, which prun does not serve"))
                    .hint("use PMIx 3 or later, and not a debug build")
            }
            Cause::Unreachable(reason) => Self::error(format!("cannot start a daemon on {hosts}"))
                .detail("reason", reason.about(&hosts))
                .hint(hint_for(reason.kind)),
            Cause::Silent { waited, refusal } => {
                let hint = hint_for(refusal.as_ref().map_or(Kind::Other, |it| it.kind));
                Self::error(format!("{hosts} did not answer within {} s", waited.as_secs_f64()))
                    .detail(
                        "last try",
                        refusal.as_ref().map(|it| it.about(&hosts)).unwrap_or_default(),
                    )
                    .hint(format!("{hint}; --launch-timeout gives a slow start more time"))
            }
            Cause::Lost(reason) => Self::error(format!("lost the daemon on {hosts}"))
                .detail("reason", reason.about(&hosts))
                .detail("cut off with it", folded(&failure.cut_off))
                .hint("the host or its network may have failed, or it ran out of memory"),
            Cause::KilledAfterGrace(grace) => Self::error(format!(
                "{who} did not end within {} s of the signal to end, and {was} killed",
                grace.as_secs_f64()
            ))
            .hint("--grace SECONDS gives ranks more time, for example to write a checkpoint"),
            Cause::Unkillable(waited) => Self::error(format!(
                "ranks on {hosts} did not end within {} s of SIGKILL",
                waited.as_secs()
            ))
            .hint(
                "they may be stuck in the kernel, as on a hung file system, \
                 or their daemon is stopped",
            ),
            Cause::DvmLost(reason) if matches!(advice, Advice::Farm) => Self::error(format!("lost the farm: {reason}")),
            Cause::DvmLost(reason) => Self::error(format!("lost the DVM: {reason}")),
            Cause::DaemonSignalled(signal) => {
                Self::error(format!("the daemon on {hosts} was sent {signal}"))
            }
            Cause::Interrupted(signal) => Self::error(format!("ended by {signal}")),
            Cause::TimedOut { limit, is_run_time, queued } => {
                let since = if *is_run_time { " of its start" } else { "" };
                let queued = queued.map(|it| format!("for {:.1} s before it started", it.as_secs_f64()));
                let message = Self::error(format!("the job did not end within {} s{since}", limit.as_secs_f64()))
                    .detail("queued", queued.unwrap_or_default());
                hang::explain(message, &failure.states)
            }
            Cause::Hung(limit) => hang::hung(*limit, &failure.states),
            Cause::Tripped(trip @ Trip::OutOfMemory) => Self::error(format!("{who} {trip}"))
                .hint("put fewer ranks on each host, or ask the scheduler for more memory"),
            Cause::Tripped(trip) => Self::error(format!("{who} {trip}")).hint(
                "a sensor was set to end the job then; \
                 prun-info --param psensor all shows its parameters",
            ),
            Cause::NeverStarted { limit, queued } => {
                Self::error(format!("the job got no slots within {} s", limit.as_secs_f64()))
                    .detail("queued", format!("for {:.1} s", queued.as_secs_f64()))
                    .hint("--run-timeout does not count the wait; prun-ctl dvm list shows how many jobs run and wait")
            }
            Cause::QueueFull => Self::error(format!("{MAX_WAITING} jobs wait for slots already"))
                .hint("start fewer at a time, for example with xargs -P"),
            Cause::TooLittleMemory { ranks, each, room } => Self::error(format!(
                "{ranks} ranks with {} each do not fit in the hosts' memory, which holds {room}",
                HumanBytes(*each)
            ))
            .hint("lower --memory-per-rank, or use more hosts"),
            Cause::Tasks(status) => Self::error(format!("not all tasks have succeeded, so the status is {status}")),
            Cause::BadTasks(reason) => Self::error(reason),
            Cause::NeverFits { need, room, slots } => never_fits(need, *room, *slots),
            Cause::ParentLost(reason) => Self::error(format!("lost the parent process of the task: {reason}")),
            Cause::TaskIsOver => Self::error("the task that started this prun has ended")
                .hint("a line that starts prun in the background must wait for it"),
            Cause::Unlogged(reason) => Self::error(format!("cannot write the task log {reason}"))
                .hint("once it can be written, --resume runs the tasks that it lacks"),
            Cause::Unreported(reason) => Self::error(format!("cannot write the report {reason}")),
            Cause::Unwritable(stream, reason) => {
                let stream = if *stream == Stream::Stdout { "output" } else { "error" };
                Self::error(format!("cannot write the ranks' standard {stream}, so some is lost"))
                    .detail("reason", reason)
            }
        };
        message.detail(
            "the kernel killed a process for lack of memory, perhaps a rank's child, on",
            folded(&failure.memory_kills),
        )
    }
}

fn never_fits(need: &Need, room: u32, slots: u64) -> Message {
    let each = [
        (need.cpus > 1).then(|| format!("{} cores", need.cpus)),
        (need.gpus > 0)
            .then(|| format!("{} GPU{}", need.gpus, if need.gpus == 1 { "" } else { "s" })),
        need.memory.map(|bytes| format!("{} of memory", HumanBytes(bytes))),
    ];
    let ranks = format!("{} rank{}", need.ranks, if need.ranks == 1 { "" } else { "s" });
    Message::error(format!(
        "{ranks} can never fit in the farm, whose {slots} slots have room for {room}"
    ))
    .detail("each rank needs", Vec::from_iter(each.into_iter().flatten()).join(", "))
    .detail(
        "on each host",
        need.ranks_per_node.map(|ranks| format!("{ranks} ranks")).unwrap_or_default(),
    )
    .hint("ask for less, or give the farm more hosts")
}

/// The hint for a daemon that did not start, unless the general [`Advice`] fits best.
fn launch_hint(kind: Kind, host: &str) -> Option<String> {
    let hint = match kind {
        Kind::Other | Kind::Silent | Kind::NeedsSystemSsh | Kind::RelayLost => return None,
        Kind::UnknownName if Path::new(host).is_file() => return None,
        Kind::Explained => "",
        Kind::UnknownName => "check the spelling of the name",
        Kind::Refused => "check that sshd runs there, on that port",
        Kind::Dropped | Kind::Closed => {
            "sshd closes connections when too many come at once, after failed logins, \
             and for an account that may not log in"
        }
        Kind::NoComponent => {
            "a scheduler's launcher, such as slurm, works only inside its allocation; \
             inside one, --mca prm local runs all ranks on this machine"
        }
        Kind::AgentNotFound => {
            "install it, or give its full path with --mca plm_rsh_agent or -launcher-exec"
        }
        Kind::AgentNotExecutable => "run chmod +x on it",
        Kind::BadSshOption => {
            "check the options in plm_rsh_args and plm_rsh_agent, or in your script"
        }
        Kind::AgentHasCrlf => "convert it with dos2unix",
        Kind::AgentIgnoredCommand => {
            "prun calls the remote shell as `AGENT OPTIONS HOST COMMAND`; it must run COMMAND on \
             HOST and pass on its output, as a script does with `exec ssh \"$@\"`"
        }
        Kind::AgentHasNoPipe => {
            "give ssh no -n or -t, and kubectl or docker exec -i but no -t; \
             or install prun at the same path on each host"
        }
        Kind::OldCLibrary => {
            "its C library is older than the one that prun was built with; build prun there, or statically"
        }
        Kind::NoCLibrary => "use a static build of prun, which needs no library",
        Kind::NoPlaceForCopy => {
            "install prun there at the launcher's path, or make one of these usable"
        }
        Kind::Container => {
            "prun runs `COMMAND /bin/sh` on each host; check that `echo hostname | COMMAND /bin/sh` works there"
        }
        Kind::OtherBuild => {
            "install the same prun on every host; if it was just replaced, start the job again"
        }
        Kind::WrongCpu => {
            "prun runs its own binary on every host, so all need the launcher's kind of CPU"
        }
    };
    Some(hint.into())
}

fn problem_hint(problem: &Problem) -> String {
    match problem {
        Problem::NoProgram(name) if name.parse::<u32>().is_ok() => {
            format!(
                "for that many ranks write -n {name}, and check that each option has all its values"
            )
        }
        Problem::NoProgram(name) if name.contains('=') => {
            format!("to set a variable, write -x {name}")
        }
        Problem::NoProgram(_) => {
            "each host needs the program at its path, on PATH or in the working directory; --preload-binary or --ship DIR sends it"
                .into()
        }
        Problem::NoLaterProgram(_) => {
            "a lone : starts another program; to pass it as an argument, write -- before the program"
                .into()
        }
        Problem::NoInterpreter(_) => {
            "check its #! line, which must not end in CRLF, or its dynamic loader".into()
        }
        Problem::NotExecutable(..) => {
            "a program needs chmod +x, and a script also a #! line".into()
        }
        Problem::Endpoints(_) => {
            "pnet_tcp_include, pnet_tcp_exclude and pnet_tcp_ports choose where ranks listen".into()
        }
        Problem::NoDvm(_) | Problem::RankSetup(_) => String::new(),
        Problem::NoWindow(..) => "--xterm needs xterm and a display here; --pty needs neither".into(),
        Problem::Shipping(error) => error.hint().into(),
        Problem::Input(_) => "if no rank reads it, add --stdin none".into(),
        Problem::SessionFile(..) => "set TMPDIR to a directory that has room".into(),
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
