//! The launcher: from a command line to a finished job.
//!
//! `cli` reads the options, and [`setup`] turns them into a [`request`]. The [`head`] decides how to
//! run the request, the `driver` carries out those decisions, and `ui` shows the results. This library
//! exists for prun's own binaries and tests, and has no stable interface.

#![doc(hidden)]

mod cli;
mod debugger;
mod driver;
mod dvm;
pub mod head;
mod join;
mod kept_copies;
pub mod request;
pub mod setup;
mod socket;
mod status;
pub mod tasks;
pub mod tools;
mod ui;

use std::env;
use std::io::{self, Write};

use crate::driver::{container_mode, daemon_mode};
use crate::join::Secret;
use crate::setup::timer;
use crate::ui::message::Message;

/// A hash of prun's source. Only processes with the same one talk to each other.
pub const BUILD: &str = env!("PRUN_BUILD");

pub fn main() -> ! {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    pfexec::use_built_in_name_services();
    prm::plm::build::set(BUILD);
    // No helper may inherit the secret, and no rank may read it in its parent's environment.
    let secret = pfexec::take_variable(Secret::VARIABLE)
        .unwrap_or_else(|error| Message::error(error).exit(status::SYSTEM));
    let mut words = env::args_os();
    let (called_as, arguments) = (words.next().unwrap_or_default(), Vec::from_iter(words));
    match arguments.split_first() {
        Some((mode, rest)) if mode == prm::plm::DAEMON_ARGUMENT => {
            daemon_mode::serve_on_stdio(rest)
        }
        Some((mode, rest)) if mode == prm::plm::starter::CALL_ARGUMENT => {
            daemon_mode::call_back(rest)
        }
        Some((mode, rest)) if mode == prm::plm::container::ARGUMENT => {
            container_mode::serve_on_stdio(rest)
        }
        Some((mode, [options])) if mode == prm::plm::LISTEN_ARGUMENT => {
            daemon_mode::listen(options)
        }
        Some((mode, [name, places @ ..])) if mode == kept_copies::ARGUMENT => {
            let served = kept_copies::serve(name, places);
            std::process::exit(
                served.map_err(|error| Message::error(error).print()).is_err().into(),
            )
        }
        Some((mode, _)) if mode == pfexec::STEP_ARGUMENT => pfexec::serve_as_step_process(),
        Some((mode, _)) if mode == rmaps::hwloc::ARGUMENT => {
            std::process::exit(rmaps::hwloc::print_xml().is_err().into())
        }
        Some((option, [job])) if option == "-gdba" || option == "--gdba" => {
            if let Some(job) = job.to_str().and_then(|it| it.parse().ok()) {
                tools::ctl::debug_all_ranks(job)
            }
        }
        _ => {}
    }
    if let Some(status) = prm::serve_as_helper(&arguments) {
        std::process::exit(status.into());
    }
    let launch = match &arguments[..] {
        [mode, name, options @ ..] if mode == dvm::ARGUMENT => {
            pfexec::detach();
            setup::Launch::of_dvm(name, options, env::vars_os().collect())
        }
        _ => {
            timer::start(cli::early_timeout(&arguments));
            let secret = secret.map(|value| (Secret::VARIABLE.into(), value));
            setup::Launch::new(&called_as, arguments, env::vars_os().chain(secret).collect())
        }
    };
    match launch {
        Ok(launch) => driver::launch(debugger::launch::split_off_prompt(launch)),
        Err(setup::Error::Usage(cli::Error::Answer(text))) => {
            std::process::exit(io::stdout().write_all(text.as_bytes()).is_err().into())
        }
        Err(error) => Message::from(&error).exit(error.status()),
    }
}
