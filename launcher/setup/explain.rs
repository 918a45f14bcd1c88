//! The messages and hints for errors in a command line, its files and its environment.

use prm::hosts;

use super::mistakes::{Error, Note};
use crate::cli;
use crate::dvm;
use crate::head::Failure;
use crate::ui::message::{Advice, Message, shorten};

impl From<&Error> for Message {
    fn from(error: &Error) -> Self {
        let message = Self::error(error);
        match error {
            Error::Usage(error) => message.hint(usage_hint(error)),
            Error::Rankfile(rmaps::FileError::Unreadable(..)) => message,
            Error::Rankfile(_) => {
                message.hint("write a line for each rank from 0 on, as in \"rank 0=n1 slot=0-3\"")
            }
            Error::Dvm(error) => message.hint(dvm_hint(error)),
            Error::Joining(error) => error.message(),
            Error::Tasks(error) => message.hint(error.hint()),
            Error::Shipping(error) => message.hint(error.hint()),
            Error::Preload(_) => {
                message.hint("--preload-binary sends a program that is on this machine")
            }
            Error::NoFarm(_) => message
                .hint("use the farm's own prun; with PRUN_FARM unset, prun starts its own daemons"),
            Error::Refused(cause) => Self::failure(&Failure::of(*cause.clone()), Advice::Farm),
            Error::NoRankfile => message.hint("write --map-by rankfile:file=FILE"),
            Error::Unlisted(..) => message.hint("add it to -H or the hostfile, or give neither"),
            Error::TopologyForReal => message.hint("add --dry-run"),
            Error::Parameter(mca::Error::BadValue { name, .. }) if name.starts_with('-') => message,
            Error::Parameter(mca::Error::BadValue { declaration, given, .. }) => {
                message.detail("from", &given.source).detail("meaning", declaration.help)
            }
            Error::Parameter(
                mca::Error::UnknownComponent { known, given, .. }
                | mca::Error::NothingSelected { known, given, .. },
            ) => message
                .detail("from", &given.source)
                .hint(format!("its components are {}", known.join(", "))),
            Error::Parameter(mca::Error::LeftOut { given, .. }) => {
                message.detail("from", &given.source)
            }
            Error::Parameter(mca::Error::Line(..)) => {
                message.hint("write NAME = VALUE, --mca NAME VALUE or -x NAME=VALUE")
            }
            Error::Parameter(mca::Error::Unreadable(..)) => message,
            Error::Parameter(_) => message.hint("write --mca NAME VALUE, once for each name"),
            Error::Hosts(hosts::Error::List(_)) => message
                .hint("write hosts as in a:2,b or 'n[1-4]:8', and give a file with -hostfile"),
            Error::Hosts(hosts::Error::Line { .. }) => {
                message.hint("write one host a line, as \"name slots=4\" or \"name:4\"")
            }
            Error::Hosts(hosts::Error::Outside { has, within, .. }) => message
                .detail("those are", format!("{}, from {within}", shorten(has.clone())))
                .hint("a list or a file of hosts can only choose among them"),
            Error::Hosts(_) => message,
            Error::Scheduler(_) => message.hint("--mca prm local ignores the scheduler"),
            Error::TooFewHosts { origin: prm::Origin::ThisMachine, .. } => message.hint(
                "name hosts with -H, or run the command on each node with --rdzv-endpoint HOST:PORT",
            ),
            Error::TooFewHosts { .. } | Error::OnlySpares { .. } | Error::TooFewEmptyHosts(..) => {
                message.hint("name more hosts, or ask the scheduler for more")
            }
            Error::Placement(_) => message.hint("ask for fewer ranks"),
            Error::NoDisplay => {
                message.hint("log in with ssh -X, or use --pty RANK, which needs none")
            }
            Error::HoldInFarm => message.hint("debug one task by itself, as a plain launch"),
            Error::ContainerForDvm => message.hint("give it to prun-ctl dvm start"),
            Error::NoClock => message.hint("it works inside a Slurm allocation"),
            Error::Export(_) => {
                message.hint("write -x NAME=VALUE, -x NAME, -x 'PREFIX*' or -genv NAME VALUE")
            }
        }
    }
}

fn dvm_hint(error: &dvm::Error) -> &'static str {
    match error {
        dvm::Error::None | dvm::Error::NoneNamed(_) => {
            "prun-ctl dvm start starts one, and prun-ctl dvm list shows those of all allocations"
        }
        dvm::Error::Several(_) => {
            "choose one, as in prun --dvm-name NAME or prun-ctl dvm stop --name NAME"
        }
        dvm::Error::OtherBuild(_) => "use the prun that started it, or end it with kill",
        dvm::Error::Taken(_) => "choose another name, or end that one with prun-ctl dvm stop",
        dvm::Error::Lost(_) => "",
    }
}

impl From<&Note> for Message {
    fn from(note: &Note) -> Self {
        let message = Self::warning(note);
        match note {
            Note::Parameter(mca::Doubt::Unknown { place, nearest, .. }) => {
                let nearest =
                    nearest.map(|it| format!("the nearest name is {it}; ")).unwrap_or_default();
                message
                    .detail("from", place)
                    .hint(format!("{nearest}prun-info --param all all lists them"))
            }
            Note::Parameter(mca::Doubt::Overridden { place, .. }) => message.detail("in", place),
            Note::Unserved(ignored) => message.hint(&ignored.hint),
            Note::Binding(..) => message.hint("write it as for -bind-to, as in binding=user:0,1"),
            Note::Distance => message.hint("--map-by numa or --cpu-set chooses the CPUs"),
            _ => message,
        }
    }
}

fn usage_hint(error: &cli::Error) -> String {
    match error {
        cli::Error::Line(_, _, error) => usage_hint(error),
        cli::Error::ForJobs(_) => "give it to prun --dvm".into(),
        cli::Error::NeedsFarm(_) => "give --tasks, --array or --each too".into(),
        cli::Error::RestartsInFarm => "--retries N tries a failed task again".into(),
        cli::Error::NotForFarm(_) => "leave it out, or give it to a prun inside the lines of --tasks".into(),
        cli::Error::SeveralSources => "for all pairs of two lists, write the lines with a loop and pipe them to --tasks -".into(),
        cli::Error::NothingToResume => "add --task-log FILE".into(),
        cli::Error::ProgramBesideLines(_) => "to run a program for each line of a file, use --each FILE".into(),
        cli::Error::NeedsTorchrun(_) => "add --nproc-per-node N, or --standalone".into(),
        cli::Error::Contradiction(..) => "leave one of them out".into(),
        cli::Error::JobWide(_) => {
            "give it once; to place or bind programs differently, use a rankfile".into()
        }
        cli::Error::LongDash(_) => "text that was copied often has those; type - or -- again".into(),
        cli::Error::Refused { instead, .. } => (*instead).into(),
        cli::Error::Unknown { nearest: Some(name), .. } => {
            format!("did you mean {name}? prun --help-all lists the options")
        }
        cli::Error::Unknown { .. } | cli::Error::Values { .. } | cli::Error::BadValue { .. } => {
            "prun --help-all lists the options".into()
        }
        cli::Error::NoProgram(Some(option)) => {
            format!("`{option}` is one option; check that none of its values is missing")
        }
        cli::Error::NothingAfterColon => {
            "a lone : starts another program; to pass it as an argument, write -- before the program".into()
        }
        _ => "prun --help shows how to call it".into(),
    }
}
