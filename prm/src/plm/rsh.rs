//! A remote shell program: the system's `ssh`, or any other that takes a host and a command.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use nix::errno::Errno;
use pfexec::{Children, Helper, StartError};

use super::channel::Channel;
use super::shell::{RemoteShell, Request};
use super::{Kind, LinkError, Method, Pending};
use crate::hosts::Host;

pub(crate) static COMPONENT: mca::Component<Method> =
    mca::Component::new("rsh", "The system's ssh, or another remote shell", Method::Shell(set_up))
        .with(&[&AGENT.declaration, &ARGUMENTS.declaration]);

static AGENT: mca::Param<Agent> = mca::Param::new(
    "plm_rsh_agent",
    "ssh",
    "The remote shell, with its options. Of several joined by \" : \", the first that exists is used",
).also(&["plm_ssh_agent", "orte_rsh_agent", "pls_rsh_agent"]);

static ARGUMENTS: mca::Param<Vec<OsString>> =
    mca::Param::new("plm_rsh_args", "", "More options for the remote shell")
        .also(&["plm_ssh_args"]);

pub(super) fn set_up(settings: &mca::Settings) -> Result<Option<Box<dyn RemoteShell>>, mca::Error> {
    let (mut agent, arguments) = (settings.get(&AGENT)?.value, settings.get(&ARGUMENTS)?.value);
    agent.0.iter_mut().for_each(|command| command.extend_from_slice(&arguments));
    Ok(Some(Box::new(agent)))
}

/// ssh must not prompt, because the terminal belongs to the job. An existing ControlMaster is used,
/// but no new one is started: it would end with the job, while other ssh sessions may still use it.
const SSH_OPTIONS: [&str; 4] =
    ["-xT", "-oBatchMode=yes", "-oControlMaster=no", "-oClearAllForwardings=yes"];
/// ssh's options that disconnect the remote command from prun: `-f`, `-n` and `-N`.
const DETACHING_FLAGS: &[u8] = b"fnN";
/// ssh's options that take a value.
const VALUE_FLAGS: &[u8] = b"BbcDEeFIiJLlmOoPpQRSWw";
/// The kernel reads this much of a script's first line.
const MAX_FIRST_LINE: u64 = 256;

/// Commands to choose from. There is at least one, and none is empty.
struct Agent(Vec<Vec<OsString>>);

impl mca::Value for Agent {
    const EXPECTED: &'static str = "a command";

    fn parse(text: &OsStr) -> Option<Self> {
        let mut words = Vec::<OsString>::parse(text)?;
        // Job scripts for one machine set an empty value, so that Open MPI does not require ssh.
        if words.is_empty() {
            words.push(AGENT.declaration.default.into());
        }
        // Open MPI also takes `ssh:rsh`. Among a command's options, a colon may mean something else.
        if let [only] = &words[..] {
            let names = only.as_bytes().split(|&byte| byte == b':').filter(|name| !name.is_empty());
            words = Vec::from_iter(names.map(|name| vec![OsStr::from_bytes(name).into()]))
                .join(&OsString::from(":"));
        }
        let commands: Vec<_> = words.split(|word| word == ":").map(<[_]>::to_vec).collect();
        commands.iter().all(|command| !command.is_empty()).then_some(Self(commands))
    }
}

impl Agent {
    /// The first command whose program exists. If none exists, the first command.
    fn chosen(&self) -> &[OsString] {
        self.0.iter().find(|command| locate(&command[0]).is_ok()).unwrap_or(&self.0[0])
    }

    fn command(&self, host: &Host, remote: &[String]) -> Vec<OsString> {
        let mut command = self.chosen().to_vec();
        if Path::new(&command[0]).ends_with("ssh") {
            command = without_detaching_flags(command);
            command.extend(SSH_OPTIONS.map(OsString::from));
        }
        for (option, value) in
            [("-l", host.user.clone()), ("-p", host.port.map(|port| port.to_string()))]
        {
            command.extend(value.into_iter().flat_map(|value| [option.into(), value.into()]));
        }
        command.extend([&host.name].into_iter().chain(remote).map(OsString::from));
        command
    }
}

impl RemoteShell for Agent {
    fn is_installed(&self) -> bool {
        locate(&self.chosen()[0]).is_ok()
    }

    fn explain(&self, error: LinkError) -> LinkError {
        let program = &self.chosen()[0];
        let is_unexplained = matches!(
            error.kind,
            Kind::Other | Kind::Explained | Kind::AgentIgnoredCommand | Kind::UnknownName
        );
        match is_unexplained && first_line(program).is_some_and(|line| line.ends_with('\r')) {
            true => LinkError::new(
                Kind::AgentHasCrlf,
                format!("the remote shell {} has Windows line endings (CRLF)", program.display()),
            ),
            false => error,
        }
    }

    fn run<'a>(&'a self, request: Request<'a>) -> Pending<'a, Result<Channel, LinkError>> {
        Box::pin(async move {
            let command = self.command(request.host, request.command);
            start(command, request.children).map(Channel::from)
        })
    }
}

fn locate(program: &OsStr) -> Result<PathBuf, Errno> {
    pfexec::locate(program, env::var_os("PATH").as_deref(), Path::new("."))
}

fn start(command: Vec<OsString>, children: &Children) -> Result<Helper, LinkError> {
    let failed = |kind, why: &str| {
        LinkError::new(kind, format!("cannot run the remote shell {}: {why}", command[0].display()))
    };
    let path = locate(&command[0]).map_err(|errno| match errno {
        Errno::ENOENT if command[0].as_bytes().contains(&b'/') => {
            failed(Kind::AgentNotFound, "there is no such file")
        }
        Errno::ENOENT => failed(Kind::AgentNotFound, "it is not on PATH"),
        Errno::EACCES => failed(Kind::AgentNotExecutable, "it is not executable"),
        errno => failed(Kind::AgentNotFound, errno.desc()),
    })?;
    let exec_errno = |error: &io::Error| match error.get_ref()?.downcast_ref()? {
        StartError::Exec(errno) => Some(*errno),
        _ => None,
    };
    children.start_helper(&command, |_| true).or_else(|error| {
        match (exec_errno(&error), first_line(&command[0])) {
            // A script without a #! line is a shell script, as it is to a shell and to Hydra.
            (Some(Errno::ENOEXEC), Some(_)) => {
                let command = [&["/bin/sh".into(), path.into()], &command[1..]].concat();
                children.start_helper(&command, |_| true).map_err(LinkError::other)
            }
            (Some(Errno::ENOENT), Some(line)) => {
                Err(failed(Kind::Explained, &format!("the interpreter in `{line}` is missing")))
            }
            _ => Err(failed(Kind::Explained, &error.to_string())),
        }
    })
}

/// The first line of a script. `None` for a binary, or for a file that cannot be read.
fn first_line(program: &OsStr) -> Option<String> {
    let mut start = Vec::new();
    let file = fs::File::open(locate(program).ok()?).ok()?;
    file.take(MAX_FIRST_LINE).read_to_end(&mut start).ok()?;
    let line = start.split(|&byte| byte == b'\n').next()?;
    (!line.contains(&0)).then(|| String::from_utf8_lossy(line).into_owned())
}

/// Removes [`DETACHING_FLAGS`] from an ssh command. Users have these flags in their settings,
/// because other launchers' daemons need no standard input.
fn without_detaching_flags(command: Vec<OsString>) -> Vec<OsString> {
    let mut is_value = false;
    let strip = |word: OsString| {
        let letters = match word.as_bytes() {
            _ if std::mem::take(&mut is_value) => return Some(word),
            [b'-', letters @ ..] if !letters.starts_with(b"-") => letters,
            _ => return Some(word),
        };
        let end = letters.iter().position(|it| VALUE_FLAGS.contains(it)).unwrap_or(letters.len());
        let (flags, with_value) = letters.split_at(end);
        is_value = with_value.len() == 1;
        let kept = flags.iter().filter(|it| !DETACHING_FLAGS.contains(it)).chain(with_value);
        let word = Vec::from_iter(b"-".iter().chain(kept).copied());
        (word.len() > 1).then(|| OsString::from_vec(word))
    };
    command.into_iter().filter_map(strip).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_flags_are_taken_out_and_no_values() {
        let words = |text: &str| Vec::from_iter(text.split(' ').map(OsString::from));
        assert_eq!(
            without_detaching_flags(words("ssh -n -qnx -fi -n -lnina -N")),
            words("ssh -qx -i -n -lnina")
        );
    }
}
