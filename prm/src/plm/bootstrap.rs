//! Turning a remote shell into a running daemon.
//!
//! The shell reads scripts from its standard input. The first script only asks whether the shell is
//! ready. The second runs our own binary if the host has the same file, as on a shared file system.
//! Otherwise `install.sh` runs a cached copy, or asks for one. Each script is one `{ }` block or
//! one line, and is sent only when the shell waits for input. So the shell never reads the data
//! that follows a script.
//!
//! With a [`Container`], the prun that starts this way is not the daemon. It is sent the container,
//! starts the daemon inside it, and then greets a second time.

use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{env, fs, future, io};

use pfexec::{Exit, Places};
use ring::digest::{SHA256, digest};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

use super::channel::{Channel, StderrTail};
use super::container::{self, Container};
use super::{Kind, LinkError, build, loader};

/// Makes `prun` a daemon whose link is its standard input and output. Its [`Places`] follow.
pub const DAEMON_ARGUMENT: &str = "--daemon";
/// Starts a daemon's first line. Its build follows.
const GREETING: &str = "prun:daemon ";
const ABSENT: &str = "prun:absent\n";
const SEND: &str = "prun:send\n";

/// Makes `prun` a daemon that waits for a TCP connection. The next argument holds its options.
pub const LISTEN_ARGUMENT: &str = "--daemon-listen";
/// Starts the line in which such a daemon says how to connect to it.
pub const LISTENING: &str = "prun:listening ";

/// The first line is empty, in case a `read` in a start-up file consumes it. Each answer starts
/// with a newline, because a start-up file may have printed an unfinished line.
const ASK_IF_READY: &str = "\nif [ -t 0 ] || [ -t 1 ]; then printf '\\nprun:%s\\n' terminal; exit; fi; \
                            printf '\\nprun:%s\\n' ready\n";
const READY: &str = "prun:ready\n";
const TERMINAL: &str = "prun:terminal";
/// The question is repeated, since a wrapper or a start-up file may have read it.
const ASK_INTERVAL: Duration = Duration::from_secs(1);

/// The running binary. This path works even after an upgrade has replaced the file.
pub const OWN_BINARY: &str = "/proc/self/exe";
/// Start-up files may print any amount of text without a newline. Such text is skipped in pieces of
/// this size.
const MAX_LINE: u64 = 64 << 10;

/// prun's own binary, and the scripts that run it on a host. Each is prepared when the first host
/// needs it.
#[derive(Default)]
pub(super) struct Binary {
    /// The daemon's arguments, quoted for the shell.
    arguments: String,
    /// Shell commands that run first.
    preamble: Vec<u8>,
    /// The path under which the shell may have inherited the binary as an open file.
    inherited: Option<&'static str>,
    container: Option<Container>,
    probe: OnceCell<Vec<u8>>,
    copy: tokio::sync::OnceCell<Copy>,
}

struct Copy {
    script: String,
    bytes: Vec<u8>,
}

impl Binary {
    /// For a remote shell.
    pub fn new(places: &Places, container: Option<Container>) -> Self {
        let mode = if container.is_some() { container::ARGUMENT } else { DAEMON_ARGUMENT };
        Self { container, ..Self::with_arguments([mode].into_iter().chain(places.words())) }
    }

    /// For a container's shell, which may have the binary open as `path`.
    pub fn inherited(arguments: &[&str], preamble: Vec<u8>, path: &'static str) -> Self {
        Self { preamble, inherited: Some(path), ..Self::with_arguments(arguments.iter().copied()) }
    }

    fn with_arguments<'a>(words: impl Iterator<Item = &'a str>) -> Self {
        // Only a NUL byte cannot be quoted, and a parameter's value has none.
        Self { arguments: shlex::try_join(words).unwrap_or_default(), ..Self::default() }
    }

    pub fn has_container(&self) -> bool {
        self.container.is_some()
    }

    /// Turns a shell that is ready into the daemon.
    pub async fn start_daemon(&self, mut channel: Channel) -> Result<Channel, LinkError> {
        let mut message = self.probe.get_or_init(|| self.probe()).as_slice();
        let frame = self.container.as_ref().map(Container::to_frame).transpose();
        let frame = frame.map_err(LinkError::other)?;
        let mut unsent_frame = frame.as_deref();
        let copy = || {
            self.copy
                .get_or_try_init(async || Copy::read(&self.arguments).map_err(own_binary_error))
        };
        let recognize = |line: &str| match line.rfind(GREETING) {
            Some(start) => Some(line[start..].to_owned()),
            None => [ABSENT, SEND].into_iter().find(|it| line.ends_with(it)).map(str::to_owned),
        };
        loop {
            let sending = send(&mut channel.writer, message);
            message = match read_while(sending, &mut channel.reader, recognize).await {
                Ok(line) if line == ABSENT => copy().await?.script.as_bytes(),
                Ok(line) if line == SEND => &copy().await?.bytes,
                Ok(line) if line == greeting() => match unsent_frame.take() {
                    Some(frame) => frame,
                    None => return Ok(channel),
                },
                Ok(_) => return Err(LinkError::other_build()),
                Err(stdout) => return Err(start_error(&Ended::wait(channel, stdout).await.output)),
            };
        }
    }

    /// The script that runs our binary if the host has it, and else says that it is absent.
    fn probe(&self) -> Vec<u8> {
        let Self { arguments, preamble, inherited, .. } = self;
        let check = loader::check(OWN_BINARY).unwrap_or_default();
        let run_inherited = inherited
            .map(|path| format!("[ -f {path} ] && [ -x {path} ] && exec {path} {arguments}; "))
            .unwrap_or_default();
        let run_same = run_if_same_file(arguments).unwrap_or_default();
        let (check, run_inherited) = (check.as_bytes(), run_inherited.as_bytes());
        [b"{ ", check, preamble, run_inherited, &run_same, b" echo ", ABSENT.as_bytes(), b"}\n"]
            .concat()
    }
}

/// The first line of a daemon whose link is its standard input and output.
pub fn greeting() -> String {
    format!("{GREETING}{}\n", build::own())
}

pub(super) fn own_binary_error(error: io::Error) -> LinkError {
    LinkError::new(Kind::Explained, format!("cannot read prun's own binary: {error}"))
}

/// The error for a daemon that did not start. The login has worked, so the usual hint about logins
/// would mislead.
fn start_error(output: &str) -> LinkError {
    match LinkError::from_start(output) {
        error if error.text.is_empty() => LinkError::other("the shell ended before prun started"),
        LinkError { kind: Kind::Other, text } => LinkError::new(Kind::Explained, text),
        error => error,
    }
}

/// A remote command that ended without the answer that we waited for.
pub(super) struct Ended {
    /// The end of its standard error, or else of its standard output.
    pub output: String,
    pub exit: Option<Exit>,
    pub has_terminal: bool,
}

impl Ended {
    async fn wait(channel: Channel, stdout: Vec<u8>) -> Self {
        drop(channel.writer);
        let (stderr, exit) = StderrTail::wait(channel.stderr_tail, StderrTail::LOGIN_TIMEOUT).await;
        // With a terminal, ssh sends both streams to standard output. Standard error then has only
        // ssh's own last line, "Connection ... closed."
        let stderr = String::from_utf8_lossy(&stderr).into_owned();
        let is_noise = |line: &str| line.trim().is_empty() || line.trim().ends_with(" closed.");
        let output = match stderr.lines().all(is_noise) {
            true => String::from_utf8_lossy(&stdout).into_owned(),
            false => stderr,
        };
        Self { output, exit, has_terminal: false }
    }
}

/// Waits until the shell behind `channel` reads commands.
pub(super) async fn await_shell(mut channel: Channel) -> Result<Channel, Ended> {
    let asking = async {
        while send(&mut channel.writer, ASK_IF_READY.as_bytes()).await.is_ok() {
            sleep(ASK_INTERVAL).await;
        }
    };
    let recognize = |line: &str| match line {
        READY => Some(READY),
        _ => (line.trim() == TERMINAL).then_some(TERMINAL),
    };
    match read_while(asking, &mut channel.reader, recognize).await {
        Ok(READY) => Ok(channel),
        Ok(_) => Err(Ended { has_terminal: true, ..Ended::wait(channel, Vec::new()).await }),
        Err(stdout) => Err(Ended::wait(channel, stdout).await),
    }
}

/// Without standard input nothing can be copied, so the host must have prun at our own path.
pub(super) fn listen_command(options: &str) -> io::Result<[String; 3]> {
    let path = env::current_exe()?.display().to_string();
    let program = shlex::try_quote(&path).map_err(io::Error::other)?;
    Ok([&program, LISTEN_ARGUMENT, options].map(str::to_owned))
}

/// Waits until a listening daemon has printed its address.
pub(super) async fn await_address(mut channel: Channel) -> Result<(String, Channel), Ended> {
    let recognize = |line: &str| Some(line.strip_prefix(LISTENING)?.trim().to_owned());
    match read_while(async {}, &mut channel.reader, recognize).await {
        Ok(address) => Ok((address, channel)),
        Err(stdout) => Err(Ended::wait(channel, stdout).await),
    }
}

async fn send(writer: &mut (impl AsyncWrite + Unpin), message: &[u8]) -> io::Result<()> {
    writer.write_all(message).await?;
    writer.flush().await
}

/// Reads lines until `recognize` accepts one. If the stream ends first, returns its last bytes.
///
/// `sending` runs meanwhile, since a write to a shell that has ended can block for ever.
async fn read_while<T>(
    sending: impl Future,
    reader: &mut (impl AsyncBufRead + Unpin),
    recognize: impl Fn(&str) -> Option<T>,
) -> Result<T, Vec<u8>> {
    let reading = async {
        let (mut tail, mut line) = (Vec::new(), Vec::new());
        while let Ok(1..) = (&mut *reader).take(MAX_LINE).read_until(b'\n', &mut line).await {
            match recognize(&String::from_utf8_lossy(&line)) {
                Some(answer) => return Ok(answer),
                None if line != READY.as_bytes() => StderrTail::append(&mut tail, &line),
                None => {}
            }
            line.clear();
        }
        Err(tail)
    };
    tokio::select! {
        biased;
        never = async { sending.await; future::pending().await } => never,
        answer = reading => answer,
    }
}

/// A script that runs our binary if the host has the same file. Hashing on every host would double
/// a launch's time. So the file counts as the same if its size and modification time agree, and if
/// it and each parent directory have the same owner and mode as here. Then only a user who could
/// replace the file here could have put it there.
fn run_if_same_file(arguments: &str) -> Option<Vec<u8>> {
    let quote = |text: &[u8]| Some(shlex::bytes::try_quote(text).ok()?.into_owned());
    let access = |found: &fs::Metadata| format!("{} {:o} ", found.uid(), found.mode() & 0o7777);
    let (path, file) = (fs::read_link(OWN_BINARY).ok()?, fs::metadata(OWN_BINARY).ok()?);
    let program = quote(path.as_os_str().as_bytes())?;

    let mut paths = program.clone();
    let mut pattern = format!("'{}{} {}'", access(&file), file.size(), file.mtime());
    for directory in path.ancestors().skip(1) {
        paths.push(b' ');
        paths.extend(quote(directory.as_os_str().as_bytes())?);
        pattern += &format!("'\n{}'*", access(&fs::metadata(directory).ok()?));
    }
    let script: [&[u8]; 11] = [
        b"case $(stat -c '%u %a %s %Y' ",
        &paths,
        b" 2>/dev/null) in ",
        pattern.as_bytes(),
        b") [ -x ",
        &program,
        b" ] && exec ",
        &program,
        b" ",
        arguments.as_bytes(),
        b";; esac;",
    ];
    Some(script.concat())
}

impl Copy {
    fn read(arguments: &str) -> io::Result<Self> {
        let bytes = fs::read(OWN_BINARY)?;
        let hash = hex::encode(digest(&SHA256, &bytes));
        let install = include_str!("install.sh");
        let script = format!("{{ set -- {hash} {} {arguments}\n{install}}}\n", bytes.len());
        Ok(Self { script, bytes })
    }
}
