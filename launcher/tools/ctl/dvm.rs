//! Starting, listing and stopping DVMs.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use prm::Scheduler;

use super::Outcome;
use super::table::table;
use crate::dvm::{self, Dvm};
use crate::setup::{self, Parameters};
use crate::status;
use crate::ui::message::{Message, folded};

/// How long a DVM may take to end.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

fn explain(error: impl Into<setup::Error>) -> (Message, u8) {
    let error = error.into();
    (Message::from(&error), error.status())
}

/// Runs the `prun` in our own directory as the DVM, because that binary also runs on the nodes.
pub fn start(name: Option<String>, mut options: Vec<OsString>) -> Outcome {
    // clap stops parsing at the first of prun's options, so a later `--name` is found here.
    let is_name =
        |word: &OsString| word.as_bytes().split(|&it| it == b'=').next() == Some(b"--name");
    let late_name = options.iter().position(is_name).and_then(|at| {
        let word = options.remove(at).display().to_string();
        let attached = word.split_once('=').map(|(_, name)| name.to_owned());
        attached.or_else(|| (at < options.len()).then(|| options.remove(at).display().to_string()))
    });
    let name = late_name.or(name).unwrap_or_default();
    if Dvm::all().iter().any(|it| it.description.name == name) {
        return Err(explain(dvm::Error::Taken(name)));
    }
    let start = || {
        let (output, writer) = io::pipe()?;
        let mut command = Command::new(env::current_exe()?.with_file_name("prun"));
        command
            .args([dvm::ARGUMENT, &name])
            .args(&options)
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        let mut child = { command }.spawn()?;
        for line in BufReader::new(output).lines() {
            let line = line?;
            match line.strip_prefix(dvm::READY) {
                Some(name) => return Ok(format!("{name}\n")),
                None => writeln!(io::stderr(), "{line}")?,
            }
        }
        process::exit(child.wait()?.code().unwrap_or(status::SYSTEM.into()))
    };
    start().map_err(|error: io::Error| {
        (Message::error(format!("cannot start the prun beside prun-ctl: {error}")), status::SYSTEM)
    })
}

/// With a name, this also stops a DVM of another allocation.
pub fn stop(name: Option<&str>) -> Outcome {
    let named = Dvm::all().into_iter().find(|it| Some(it.description.name.as_str()) == name);
    let dvm = match named {
        Some(dvm) => dvm,
        None => Dvm::find(name, own_allocation().map_err(explain)?.as_deref()).map_err(explain)?,
    };
    dvm.stop().map_err(explain)?;
    // The DVM is not our child, so it may remain as a zombie. A zombie has no `exe` link.
    let began = Instant::now();
    while fs::read_link(format!("/proc/{}/exe", dvm.address.pid)).is_ok() {
        if began.elapsed() > STOP_TIMEOUT {
            return Err((Message::error("the DVM is still ending"), status::SYSTEM));
        }
        thread::sleep(POLL_INTERVAL);
    }
    Ok(String::new())
}

fn own_allocation() -> Result<Option<String>, setup::Error> {
    let environment = env::vars_os().collect();
    let Parameters { settings, installed, .. } = Parameters::gather(&environment, &[], Vec::new())?;
    Ok(Scheduler::detect(&settings, &installed, &environment, drop)?.and_then(|it| it.id))
}

pub fn list() -> String {
    let row = |Dvm { address, description: it, .. }: Dvm| {
        let hosts = Vec::from_iter(it.state.hosts.iter().map(|host| &host.name));
        let slots: u64 =
            it.state.hosts.iter().filter_map(|host| host.slots.stated()).map(u64::from).sum();
        [
            it.name.clone(),
            address.pid.to_string(),
            it.allocation.clone().unwrap_or("-".into()),
            slots.to_string(),
            it.state.running.to_string(),
            it.state.waiting.to_string(),
            folded(&hosts),
        ]
    };
    table(
        ["NAME", ">PID", "ALLOCATION", ">SLOTS", ">RUNNING", ">WAITING", "HOSTS"],
        Dvm::all().into_iter().map(row),
    )
    .join("\n")
        + "\n"
}
