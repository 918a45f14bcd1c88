//! Listing and removing the shipped copies that nodes have kept because ranks wrote in them.
//!
//! It starts a job with one rank on each host. The rank is the daemon's own binary, so a host needs
//! nothing else, not even room on its disk.

use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::{env, io};

use clap::Subcommand;
use clap::builder::NonEmptyStringValueParser;
use indicatif::HumanBytes;

use super::Outcome;
use super::table::table;
use crate::kept_copies::{ARGUMENT, EVERY_COPY, KeptCopy};
use crate::ui::message::Message;
use crate::{cli, setup, status};

const HOSTS_HINT: &str = "name the hosts as for prun, as in prun-ctl copies list -H n1,n2";

#[derive(Subcommand)]
pub enum CopiesCommand {
    /// List the kept copies
    List {
        /// prun's options for hosts, such as -H n1,n2
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<OsString>,
    },
    /// Remove a kept copy, with the results in it
    Remove {
        /// Its name as the list shows it, or the word all
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// prun's options for hosts, such as -H n1,n2
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        options: Vec<OsString>,
    },
}

pub fn run(command: CopiesCommand) -> Outcome {
    let (to_remove, options) = match command {
        CopiesCommand::List { options } => (None, options),
        CopiesCommand::Remove { name, options } => (Some(name), options),
    };
    let hint = if options.is_empty() { HOSTS_HINT } else { "" };
    let title = if to_remove.is_some() { "removed:\n" } else { "" };
    let mut copies = ask_hosts(to_remove.as_deref().unwrap_or_default(), options)?;
    if let Some(name) = to_remove.filter(|name| copies.is_empty() && name != EVERY_COPY) {
        let message = Message::error(format!("none of the hosts has a kept copy named {name}"))
            .hint(HOSTS_HINT);
        return Err((message, status::USAGE));
    }
    if copies.is_empty() {
        Message::note("found no kept copy").hint(hint).print();
        return Ok(String::new());
    }
    copies.sort();
    let row = |KeptCopy { name, host, files, bytes, path }| {
        [name, host, files.to_string(), HumanBytes(bytes).to_string(), path]
    };
    let lines = table(["NAME", "HOST", ">RESULTS", ">SIZE", "PATH"], copies.into_iter().map(row));
    Ok(format!("{title}{}\n", lines.join("\n")))
}

/// Returns all kept copies if `to_remove` is empty, and otherwise those that were removed.
fn ask_hosts(to_remove: &str, options: Vec<OsString>) -> Outcome<Vec<KeptCopy>> {
    let own =
        ["-N", "1", "--wdir", "/", "--stdin", "none", prm::plm::OWN_BINARY, ARGUMENT, to_remove];
    let arguments = [options, own.map(Into::into).into()].concat();
    let explain = |error: setup::Error| (Message::from(&error), error.status());
    let cli::Parsed { options, settings, .. } =
        cli::parse("prun".as_ref(), arguments.clone(), &env::vars_os().collect())
            .map_err(|error| explain(error.into()))?;
    let mut programs = options.programs.iter().filter_map(|it| it.command.first());
    if let Some(word) = programs.find(|word| *word != prm::plm::OWN_BINARY) {
        let message = Message::error(format!("{} is not an option", word.display()));
        return Err((message.hint(HOSTS_HINT), status::USAGE));
    }
    let places = settings.get(&ship::DIRS).map_err(|error| explain(error.into()))?.value.0;
    let ask = || -> io::Result<_> {
        let mut command = Command::new(env::current_exe()?.with_file_name("prun"));
        command.args(&arguments).args(&places).stderr(Stdio::inherit()).output()
    };
    let output = ask()
        .map_err(|error| (Message::error(format!("cannot run prun: {error}")), status::SYSTEM))?;
    if !output.status.success() {
        std::process::exit(output.status.code().unwrap_or(status::SYSTEM.into()));
    }
    let copies = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    copies.collect::<Result<_, _>>().map_err(|error| {
        let message = Message::error(format!("cannot read the hosts' answers: {error}"));
        (message.hint("give only options that choose hosts"), status::USAGE)
    })
}
