//! Why a daemon could not be started, or why its link ended.
//!
//! ssh, shells and schedulers report their errors only as text. That text is classified here, once.
//! All other code matches on the [`Kind`].

use serde::{Deserialize, Serialize};

/// A daemon that another build started prints this text when it ends. Its launcher looks for it.
const OTHER_BUILD: &str = "a different build";
/// More phrases that prun prints on one host, and looks for on another.
pub(super) const NO_LOADER: &str = "there is no glibc";
pub(super) const OTHER_CPU: &str = "prun is built for";
pub(super) const CONTAINER_FAILED: &str = "the container's command failed";
pub(super) const IN_CONTAINER: &str = "in the container";
/// How many of another program's last lines are shown to the user.
const SHOWN_LINES: usize = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{text}")]
pub struct LinkError {
    pub kind: Kind,
    /// Empty if nothing is known.
    pub text: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    #[default]
    Other,
    /// The text explains the error fully, so no hint is needed.
    Explained,
    /// The host's name does not resolve. The name of a new machine may resolve later.
    UnknownName,
    /// Nothing listens on the port. The host may still be booting.
    Refused,
    /// sshd closed the connection before the key exchange, as it does under load.
    Dropped,
    /// sshd closed the connection, and ssh does not say whether a login had been tried.
    Closed,
    /// The built-in ssh client cannot log in, but the system's ssh may.
    NeedsSystemSsh,
    NoComponent,
    AgentNotFound,
    AgentNotExecutable,
    /// The remote shell is a script with Windows line endings.
    AgentHasCrlf,
    /// ssh rejected one of its options.
    BadSshOption,
    /// The remote shell ended without running its command.
    AgentIgnoredCommand,
    /// The remote shell has no standard input, or has a terminal. Then prun cannot copy itself.
    AgentHasNoPipe,
    OldCLibrary,
    /// The host has no glibc, or lacks another library that prun is linked with.
    NoCLibrary,
    WrongCpu,
    /// The host has no directory from which a copy of prun can run.
    NoPlaceForCopy,
    /// The command of `--container` did not give a shell.
    Container,
    /// The host's prun was built from other source.
    OtherBuild,
    /// The daemon could only be reached through a relay daemon, which was lost.
    RelayLost,
    /// The link fell silent before it ended, so the daemon may not know of its end.
    Silent,
}

/// Phrases of OpenSSH 7 to 10, and of `docker exec`. The first row that matches counts.
const LOGIN_PHRASES: [(&[&str], Kind); 9] = [
    // A jump host or PAM prints these when it refuses a login, and then "Connection closed".
    (
        &["Permission denied", "Access denied", "Host key verification failed", "Too many auth"],
        Kind::Other,
    ),
    (
        &["Could not resolve hostname", "Name or service not known", "failure in name resolution"],
        Kind::UnknownName,
    ),
    (&["Connection refused"], Kind::Refused),
    // Any other reason for which ssh or a jump host cannot connect.
    (&["ssh: connect to host", "stdio forwarding failed"], Kind::Other),
    // Since OpenSSH 9.5, the first phrase is printed only for a reset connection. "UNKNOWN" stands
    // for a jump host.
    (&["_exchange_identification", "Connection closed by UNKNOWN"], Kind::Dropped),
    (&["Connection closed by", "Connection reset by"], Kind::Closed),
    (&["unknown option", "option requires", "Bad port", "command-line"], Kind::BadSshOption),
    (&["usage: ssh"], Kind::AgentIgnoredCommand),
    (&["is not a TTY"], Kind::AgentHasNoPipe),
];

/// Phrases of the dynamic loader, of shells, of schedulers and of prun. The first row that matches counts.
const START_PHRASES: [(&[&str], Kind); 8] = [
    // The other phrases come from older builds.
    (&[OTHER_BUILD, "another build", "another version of prun"], Kind::OtherBuild),
    (&[CONTAINER_FAILED], Kind::Container),
    (&["version `GLIBC_"], Kind::OldCLibrary),
    // The last two phrases come from musl's loader, where it stands in for glibc's.
    (
        &[NO_LOADER, "while loading shared libraries", "Error relocating", "Error loading shared"],
        Kind::NoCLibrary,
    ),
    (&["executable copy of prun"], Kind::NoPlaceForCopy),
    (
        &[OTHER_CPU, "Exec format error", "cannot execute binary file", "Syntax error"],
        Kind::WrongCpu,
    ),
    // That node does not have prun at the launcher's path.
    (&["execute", "execve"], Kind::Other),
    // Flux has no service on a node where the job's tasks have ended.
    (&["srun: ", "No service matching", IN_CONTAINER], Kind::Explained),
];

impl LinkError {
    pub fn new(kind: Kind, text: impl ToString) -> Self {
        Self { kind, text: text.to_string() }
    }

    pub fn other(text: impl ToString) -> Self {
        Self::new(Kind::Other, text)
    }

    pub(super) fn other_build() -> Self {
        Self::new(Kind::OtherBuild, format!("its prun is {OTHER_BUILD} from the launcher's"))
    }

    /// From the output of a command that was to execute prun's binary.
    pub fn from_start(output: &str) -> Self {
        match classify(&START_PHRASES, output).unwrap_or_default() {
            Kind::OtherBuild => Self::other_build(),
            kind => Self::new(kind, last_lines(output)),
        }
    }

    /// From the output of a remote shell that ended before its command had answered.
    pub(super) fn from_login(output: &str) -> Self {
        // After the line that matters, ssh may print all its options, or that its jump host has gone.
        let endings = ["usage: ssh", "kex_exchange_identification", "Connection closed by UNKNOWN"];
        let end = endings.iter().filter_map(|it| output.find(it)).min().unwrap_or(output.len());
        let cause = last_lines(&output[..end]);
        match classify(&LOGIN_PHRASES, output) {
            Some(kind @ Kind::AgentIgnoredCommand) => {
                Self::new(kind, "ssh was called without a host")
            }
            Some(kind) if kind == Kind::Dropped || cause.is_empty() => {
                Self::new(kind, last_lines(output))
            }
            Some(kind) => Self::new(kind, cause),
            // The syntax error is in the user's own script, since prun has not been run yet.
            None if output.contains("Syntax error") => Self::other(last_lines(output)),
            None => Self::from_start(output),
        }
    }
}

fn classify(table: &[(&[&str], Kind)], output: &str) -> Option<Kind> {
    let matches = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
    table.iter().find(|(phrases, _)| matches(phrases)).map(|&(_, kind)| kind)
}

pub(super) fn last_lines(output: &str) -> String {
    let lines = output.lines().map(|line| line.trim().trim_start_matches("prun: error: "));
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    lines[lines.len().saturating_sub(SHOWN_LINES)..].join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A retry after a failed login would add to sshd's penalty for this machine.
    #[test]
    fn a_denied_login_is_not_taken_for_a_dropped_connection() {
        let behind_jump = "kex_exchange_identification: Connection closed by remote host\n\
                           Connection closed by UNKNOWN port 65535\n";
        for (output, kind) in [
            (behind_jump.into(), Kind::Dropped),
            (format!("me@gate: Permission denied (publickey).\n{behind_jump}"), Kind::Other),
            (format!("ssh: connect to host gate port 22: No route\n{behind_jump}"), Kind::Other),
            (
                "Access denied by pam_slurm_adopt\nConnection closed by n1 port 22".into(),
                Kind::Other,
            ),
            ("Connection closed by 10.0.0.1 port 22".into(), Kind::Closed),
        ] {
            assert_eq!(LinkError::from_login(&output).kind, kind, "{output}");
        }
    }
}
