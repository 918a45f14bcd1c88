//! From a remote shell to a running daemon.
//!
//! The shell reads scripts from its standard input. The first runs our own binary if the host has
//! that very file, as on a shared file system. Failing that, `install.sh` runs a cached copy or
//! asks for one. Each script is one block, sent only when the shell waits, so the shell never reads
//! ahead into what follows.

use std::cell::OnceCell;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use pfexec::Places;
use ring::digest::{SHA256, digest};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};

use super::shell::{Channel, Error, LastWords};

/// Makes `prun` a daemon whose link is its standard input and output. Its [`Places`] follow.
pub const DAEMON_ARGUMENT: &str = "--daemon";
/// A daemon's first line. The number is the version of the link's protocol.
pub const GREETING: &str = "prun:daemon 1\n";
const ABSENT: &str = "prun:absent\n";
const SEND: &str = "prun:send\n";

/// This still leads to the running binary after an upgrade has replaced its file.
pub const OWN_BINARY: &str = "/proc/self/exe";
/// Start-up files may print anything, and without a newline. It is skipped in pieces of this size.
const MAX_LINE: u64 = 64 << 10;

/// prun's own binary. Each part is worked out when the first host needs it.
pub(super) struct Binary {
    /// The daemon's arguments, quoted for the shell.
    arguments: String,
    probe: OnceCell<Vec<u8>>,
    copy: tokio::sync::OnceCell<Copy>,
}

struct Copy {
    script: String,
    bytes: Vec<u8>,
}

impl Binary {
    pub fn new(places: &Places) -> Self {
        let words = [DAEMON_ARGUMENT].into_iter().chain(places.words());
        // A parameter's value has no NUL, which is all that cannot be quoted.
        let arguments = shlex::try_join(words).unwrap_or_default();
        Self { arguments, probe: OnceCell::new(), copy: Default::default() }
    }

    pub async fn start_daemon(&self, mut channel: Channel) -> Result<Channel, Error> {
        let mut message = self.probe.get_or_init(|| probe(&self.arguments)).as_slice();
        let copy = || {
            self.copy
                .get_or_try_init(async || Copy::read(&self.arguments).map_err(Error::OwnBinary))
        };
        loop {
            message = match exchange(&mut channel, message).await {
                Ok(ABSENT) => copy().await?.script.as_bytes(),
                Ok(SEND) => &copy().await?.bytes,
                Ok(_) => return Ok(channel),
                Err(_) => {
                    drop(channel.writer);
                    return Err(Error::Ended(LastWords::read(channel.last_words).await));
                }
            };
        }
    }
}

/// Sends `message`, and waits for one of the lines that mean something.
async fn exchange(channel: &mut Channel, message: &[u8]) -> io::Result<&'static str> {
    channel.writer.write_all(message).await?;
    channel.writer.flush().await?;
    loop {
        let mut line = Vec::new();
        if (&mut channel.reader).take(MAX_LINE).read_until(b'\n', &mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(known) =
            [GREETING, ABSENT, SEND].into_iter().find(|it| line.ends_with(it.as_bytes()))
        {
            return Ok(known);
        }
    }
}

fn probe(arguments: &str) -> Vec<u8> {
    let run = run_if_same_file(arguments).unwrap_or_default();
    [b"{ ", run.as_slice(), b" echo ", ABSENT.as_bytes(), b"}\n"].concat()
}

/// Hashing on every host would double a launch's time. So the file counts as the same if its size
/// and time agree, and if it and each directory above have the owner and mode that they have here:
/// then only those who could replace it here could have put it there.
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
