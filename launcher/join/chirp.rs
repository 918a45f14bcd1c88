//! HTCondor gives no host names. Its nodes meet through a file on the submit host, which they reach with
//! `condor_chirp`.

use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::net::SocketAddr;

use pfexec::{Children, Exit, Helper};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Identity;

/// `condor_chirp` is usually not on `PATH`.
const SCRIPT: &str = r#"PATH=$PATH:$(condor_config_val libexec 2>/dev/null || echo /usr/libexec/condor)
exec condor_chirp "$@""#;
const MAX_OUTPUT: u64 = 64 << 10;

/// What node 0 publishes.
#[derive(Serialize, Deserialize)]
pub struct Contact {
    pub addresses: Vec<SocketAddr>,
    /// Only if the user gave none.
    pub secret: Option<String>,
}

pub struct ContactFile {
    path: String,
    children: Children,
}

impl ContactFile {
    /// Each prun command of the HTCondor job has its own file.
    pub fn new(directory: &str, job: &Identity, children: &Children) -> Self {
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(job);
        Self { path: format!("{directory}/prun-{digest:016x}"), children: children.clone() }
    }

    pub async fn write(&self, contact: &Contact) -> io::Result<()> {
        let arguments = ["put", "-mode", "cwt", "-perm", "600", "-", &self.path];
        self.chirp(&arguments, &serde_json::to_vec(contact)?).await.map(drop)
    }

    pub async fn read(&self) -> io::Result<Contact> {
        let bytes = self.chirp(&["fetch", &self.path, "-"], &[]).await?;
        // The parser's message could quote the secret.
        serde_json::from_slice(&bytes)
            .map_err(|_| io::Error::other(format!("{} is not complete", self.path)))
    }

    pub async fn remove(&self) {
        _ = self.chirp(&["remove", &self.path], &[]).await;
    }

    async fn chirp(&self, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        let words = ["sh", "-c", SCRIPT, "sh"].into_iter().chain(arguments.iter().copied());
        let Helper { mut child, mut stdin, stdout, stderr } =
            (self.children).start_helper(&Vec::from_iter(words.map(OsString::from)), |_| true)?;
        // If the command does not read its input, its status tells more than this error.
        _ = stdin.write_all(input).await;
        drop(stdin);
        let (mut stdout, mut stderr) = (stdout.take(MAX_OUTPUT), stderr.take(MAX_OUTPUT));
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        tokio::try_join!(stdout.read_to_end(&mut output), stderr.read_to_end(&mut errors))?;
        if child.exit().await.0 == Exit::Code(0) {
            return Ok(output);
        }
        let errors = String::from_utf8_lossy(&errors);
        let reason = errors.lines().last().map(|it| format!(": {it}")).unwrap_or_default();
        Err(io::Error::other(format!("condor_chirp cannot {} {}{reason}", arguments[0], self.path)))
    }
}
