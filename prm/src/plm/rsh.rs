//! A remote shell program: the system's `ssh`, or any other that takes a host and a command.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use pfexec::{Children, Helper};
use tokio::io::{AsyncReadExt, BufReader};

use super::shell::{Channel, Error, LastWords, RemoteShell, SHELL};
use super::{Method, Pending};
use crate::hosts::Host;

pub(super) static COMPONENT: mca::Component<Method> =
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

/// No prompt could be answered, since the terminal belongs to the job. An existing ControlMaster is
/// used, but a new one would be ended with the job under the feet of its other users.
const SSH_OPTIONS: [&str; 4] =
    ["-xT", "-oBatchMode=yes", "-oControlMaster=no", "-oClearAllForwardings=yes"];

/// Commands to choose from. There is at least one, and none is empty.
struct Agent(Vec<Vec<OsString>>);

impl mca::Value for Agent {
    const EXPECTED: &'static str = "a command";

    fn parse(text: &OsStr) -> Option<Self> {
        let mut words = Vec::<OsString>::parse(text)?;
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
    fn command(&self, host: &Host) -> Vec<OsString> {
        let search = env::var_os("PATH");
        let exists = |command: &&Vec<OsString>| {
            pfexec::locate(&command[0], search.as_deref(), Path::new(".")).is_ok()
        };
        let mut command = self.0.iter().find(exists).unwrap_or(&self.0[0]).clone();
        if Path::new(&command[0]).ends_with("ssh") {
            command.extend(SSH_OPTIONS.map(OsString::from));
        }
        for (option, value) in
            [("-l", host.user.clone()), ("-p", host.port.map(|port| port.to_string()))]
        {
            command.extend(value.into_iter().flat_map(|value| [option.into(), value.into()]));
        }
        command.extend([host.name.as_str(), SHELL].map(OsString::from));
        command
    }
}

impl RemoteShell for Agent {
    fn open<'a>(
        &'a self,
        host: &'a Host,
        children: &'a Children,
    ) -> Pending<'a, Result<Channel, Error>> {
        Box::pin(async {
            let command = self.command(host);
            let failed =
                |source| Error::Agent { program: command[0].display().to_string(), source };
            let Helper { stdin, stdout, mut stderr, .. } =
                children.start_helper(&command, |_| true).map_err(failed)?;
            let last_words = LastWords(tokio::task::spawn_local(async move {
                let (mut tail, mut piece) = (Vec::new(), [0; 512]);
                while let Ok(length @ 1..) = stderr.read(&mut piece).await {
                    LastWords::keep(&mut tail, &piece[..length]);
                }
                tail
            }));
            Ok(Channel {
                reader: Box::new(BufReader::new(stdout)),
                writer: Box::new(stdin),
                last_words: Some(last_words),
            })
        })
    }
}
