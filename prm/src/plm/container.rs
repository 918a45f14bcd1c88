//! Starting a daemon inside a container, for `--container`.
//!
//! The user's command runs `/bin/sh`, and `bootstrap` turns that shell into the daemon, as it does a
//! remote shell. prun's binary comes in as an open file, so no directory has to be mounted for it.
//! If the command closes that file, the binary is copied through standard input.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{io, process};

use mca::{Environment, Param};
use pfexec::{Children, Exit, Session};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::bootstrap::{self, Binary, Ended};
use super::channel::Channel;
use super::link_error::{CONTAINER_FAILED, IN_CONTAINER, last_lines};
use super::{Kind, LinkError};
use crate::baseline;

pub static COMMAND: Param<Vec<OsString>> = Param::new(
    "plm_base_container",
    "",
    "A command inside which each node's daemon and ranks run, as for --container",
);

/// Makes `prun` read a [`Container`] from its standard input, and start a daemon inside it. The
/// daemon's [`pfexec::Places`] follow.
pub const ARGUMENT: &str = "--daemon-container";

/// Holds the [`baseline`] of the container's command.
const BASELINE: &str = "PRUN_CONTAINER_VARIABLES";
/// Far above the kernel's limit on a program's arguments and environment.
const MAX_SIZE: u32 = 64 << 20;

/// A script for the host's shell. Its arguments are prun's binary, a directory and the command.
/// Slurm sends a job's warning signals to every process, and they must not end the container.
const ENTER: &str =
    r#"trap '' USR1 USR2; exec 3<"$1"; cd "$2" 2>/dev/null || cd; shift 2; exec "$@" /bin/sh"#;
/// The file that [`ENTER`] opens.
const INHERITED_BINARY: &str = "/proc/self/fd/3";

/// The user's command, with all that it needs to mean the same on every host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Container {
    pub command: Vec<OsString>,
    /// The launcher's working directory.
    pub directory: PathBuf,
    /// The launcher's variables that are valid on any host.
    pub environment: Environment,
}

/// A daemon that runs in its container.
pub struct Started {
    pub channel: Channel,
    /// The process group of the container's command.
    pub group: u32,
}

impl Container {
    /// What a prun that was started with [`ARGUMENT`] reads.
    pub(super) fn to_frame(&self) -> io::Result<Vec<u8>> {
        let bytes = postcard::to_stdvec(self).map_err(io::Error::other)?;
        Ok([&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat())
    }

    pub async fn read(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<Self> {
        let (size, mut bytes) = (reader.read_u32().await?, Vec::new());
        reader.take(size.min(MAX_SIZE).into()).read_to_end(&mut bytes).await?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }

    /// Starts prun with `arguments` inside the container, and waits for its greeting. The command gets
    /// the job's `variables`, and those `of_host`, which describe this host. The daemon gets the
    /// latter even if the command drops them.
    pub async fn start(
        &self,
        arguments: &[&str],
        (mut variables, mut of_host): (Environment, Environment),
        (children, session): (&Children, &Session),
    ) -> Result<Started, LinkError> {
        // If the container can see our session, the daemon's is made inside it and removed with it.
        of_host.insert(Session::VARIABLE.into(), session.path().into());
        let own_binary = format!("/proc/{}/exe", process::id());
        let shell = ["/bin/sh", "-c", ENTER, "sh", &own_binary].map(OsString::from);
        let command = [&shell[..], &[self.directory.clone().into()], &self.command].concat();
        variables.extend(of_host.clone());
        let helper = children
            .start_helper_with(&command, variables)
            .map_err(|error| command_error(&error.to_string()))?;
        let group = helper.child.pid();
        let channel = bootstrap::await_shell(helper.into()).await.map_err(no_shell_error)?;
        let binary = Binary::inherited(arguments, self.preamble(&of_host), INHERITED_BINARY);
        match binary.start_daemon(channel).await {
            Ok(channel) => Ok(Started { channel, group }),
            Err(error) => Err(LinkError::new(error.kind, format!("{IN_CONTAINER}: {error}"))),
        }
    }

    /// The commands that prepare the daemon's environment, in the container's shell.
    fn preamble(&self, of_host: &Environment) -> Vec<u8> {
        // dash drops the other variables, such as bash's functions. That is not the container's doing.
        let baseline = baseline::of(self.environment.iter().filter(|it| is_shell_name(it.0)));
        let mut script = format!("export {BASELINE}={baseline}; ").into_bytes();
        for (name, value) in of_host.iter().filter(|it| is_shell_name(it.0)) {
            // Only a NUL byte cannot be quoted, and a variable's value has none.
            let value = shlex::bytes::try_quote(value.as_bytes()).unwrap_or_default();
            let start = format!("[ \"${{{0}+set}}\" ] || export {0}=", name.display());
            script.extend([start.as_bytes(), &value, b"; "].concat());
        }
        script.extend(b"[ -d \"$TMPDIR\" ] || unset TMPDIR; ");
        script
    }
}

fn is_shell_name(name: &OsStr) -> bool {
    let is_allowed = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    name.as_bytes().first().is_some_and(|first| !first.is_ascii_digit())
        && name.as_bytes().iter().all(is_allowed)
}

fn command_error(reason: &str) -> LinkError {
    LinkError::new(Kind::Container, format!("{CONTAINER_FAILED}: {reason}"))
}

fn no_shell_error(Ended { output, exit, has_terminal }: Ended) -> LinkError {
    command_error(&match (last_lines(&output), exit) {
        _ if has_terminal => "it opens a terminal".into(),
        // A shell that has no input exits with 0.
        (_, Some(Exit::Code(0))) => "it ran no shell, or gave it no standard input".into(),
        (text, _) if !text.is_empty() => text,
        (_, Some(exit)) => format!("it {exit} and printed nothing"),
        (_, None) => "it ended and printed nothing".into(),
    })
}

/// Whether this daemon was started by [`Container::start`].
pub fn is_inside() -> bool {
    std::env::var_os(BASELINE).is_some()
}

/// Applies to `ranks` the changes that the image and the container's command made to the daemon's
/// environment, for the variables that `is_wanted` accepts. Nothing changes outside a container.
pub fn apply_changes(
    ranks: &mut Environment,
    daemon: &Environment,
    is_wanted: impl Fn(&OsStr) -> bool,
) {
    baseline::apply_changes(BASELINE, ranks, daemon, is_wanted);
}
