//! Messages as one short line each, for the debug log.
//!
//! A summary has names of variants, numbers and statuses. It never has text or bytes from a message,
//! since those may be secret: variables, arguments, input, output and PMIx data.

use std::fmt::{self, Write};

use rmaps::Proc;

use crate::messages::{Down, RunDown, RunUp, Up};

/// The name of an enum's variant. Its fields are never formatted.
pub fn variant_name(value: &impl fmt::Debug) -> String {
    struct Name(String);

    impl Write for Name {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            let end = piece.find(|it: char| !it.is_alphanumeric());
            self.0 += &piece[..end.unwrap_or(piece.len())];
            end.map_or(Ok(()), |_| Err(fmt::Error))
        }
    }

    let mut name = Name(String::new());
    // `Name` returns an error on purpose, to stop the formatting after the name.
    _ = write!(name, "{value:?}");
    name.0
}

impl Down {
    pub fn summary(&self) -> String {
        match self {
            Self::Welcome(daemon, _) => format!("Welcome as daemon {daemon}"),
            Self::Run(run, message) => format!("run {run}: {}", message.summary()),
            _ => variant_name(self),
        }
    }
}

impl RunDown {
    pub fn summary(&self) -> String {
        let details = match self {
            Self::Prepare(plan) => format!("job {}, {} ranks", plan.job, plan.layout.size()),
            Self::Start(job, _) | Self::Finish(job) | Self::Input(job, None) => {
                format!("job {job}")
            }
            Self::StartTask(job, start) => format!("job {job}, task {}", start.task.number),
            Self::Input(job, Some(piece)) => format!("job {job}, {} bytes", piece.len()),
            Self::Signal(job, signal) => format!("job {job}, {signal}"),
            Self::SignalSome(job, ranks, signal) => format!("job {job} ranks {ranks}, {signal}"),
            Self::Ship(message) => variant_name(message),
            Self::Server(order) => variant_name(order),
            Self::Credit(stream, cost) => format!("{}, {cost} bytes", stream.name()),
            _ => return variant_name(self),
        };
        format!("{} {details}", variant_name(self))
    }
}

impl Up {
    pub fn summary(&self) -> String {
        match self {
            Self::Run(run, message) => format!("run {run}: {}", message.summary()),
            Self::Signalled(signal) | Self::Warned(signal) => {
                format!("{} {signal}", variant_name(self))
            }
            _ => variant_name(self),
        }
    }
}

impl RunUp {
    pub fn summary(&self) -> String {
        let who = |proc: &Proc| format!("job {} rank {}", proc.job, proc.rank);
        let details = match self {
            Self::Prepared(job, Err(problem)) => {
                format!("job {job}, failed: {}", variant_name(problem))
            }
            Self::Prepared(job, Ok(_))
            | Self::InputDelivered { job, .. }
            | Self::StepLost(job, _)
            | Self::Finished(job) => format!("job {job}"),
            Self::NotStarted(proc, problem) => format!("{}, {}", who(proc), variant_name(problem)),
            Self::Exited(proc, exit, stage) => format!("{}, {exit}, {stage:?}", who(proc)),
            Self::ExitedCleanly(job, ranks, stage) => format!("job {job} ranks {ranks}, {stage:?}"),
            Self::TaskEnded(job, end) => format!("job {job}, {}", variant_name(end)),
            Self::Used(proc, _) => who(proc),
            Self::Tripped { proc, trip, .. } => format!("{}, {}", who(proc), variant_name(trip)),
            Self::Warning(warning) => variant_name(warning),
            Self::Server(pmix::Report::Ask(_, proc, question)) => {
                format!("{} by {}", variant_name(question), who(proc))
            }
            Self::Ship(report) => variant_name(report),
            Self::Server(report) => variant_name(report),
            Self::Output(it) => {
                format!("{}, {}, {} bytes", who(&it.proc), it.stream.name(), it.bytes.len())
            }
            _ => return variant_name(self),
        };
        format!("{} {details}", variant_name(self))
    }
}
