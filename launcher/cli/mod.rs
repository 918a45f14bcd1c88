//! The command line, in the dialects of Open MPI 4 and 5, Hydra, Intel MPI and torchrun.
//!
//! 1. [`Line`] splits the arguments into options, values and commands.
//! 2. `detect` decides which launcher the line was written for.
//! 3. `reader` applies each option's row of the `table` to [`Options`].
//! 4. `variables` and `parameters` apply the other launchers' settings that stand for options.
//! 5. `torchrun` turns that launcher's options into prun's.

mod binding;
mod debugging;
mod detect;
pub mod dialect;
mod error;
mod farm;
mod help;
mod hosts;
mod joining;
mod launcher;
mod line;
pub mod manual;
mod options;
mod parameter_names;
pub mod parameters;
mod platform;
mod reader;
mod setters;
mod shipping;
mod table;
mod torchrun;
mod torchrun_options;
mod values;
mod variables;
mod wrappers;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use mca::pinstalldirs::Directories;
use mca::{Environment, Settings};

pub use self::error::{Error, Ignored};
pub use self::joining::Surroundings;
use self::line::Line;
pub use self::line::early_timeout;
pub use self::options::{Counts, Edit, NodeCount, Options, Program};
use self::table::Effect;
pub use self::values::seconds;
use crate::request::Readers;

/// The user's settings from the command line, from variables and from parameter files.
pub struct Parsed {
    pub options: Options,
    pub settings: Settings,
    pub installed: Directories,
}

/// `called_as` is the name under which prun was started.
pub fn parse(
    called_as: &OsStr,
    arguments: Vec<OsString>,
    environment: &Environment,
) -> Result<Parsed, Error> {
    let line = Line::read(arguments, detect::is_torchrun(called_as))?;
    interpret(called_as, line, environment, Options::read_programs)
}

/// Parses the options of a DVM (daemons that stay up for many jobs). Only options for finding hosts and
/// starting daemons are accepted, because the DVM's jobs would not inherit any others.
pub fn parse_for_dvm(arguments: &[OsString], environment: &Environment) -> Result<Parsed, Error> {
    let line = Line::read(arguments.to_vec(), false)?;
    for given in line.options() {
        if !table::FOR_DVMS.contains(&given.row.names[0]) {
            return Err(Error::ForJobs(given.option.clone()));
        }
        if let (Effect::AnyParameter, Some(name)) = (&given.row.effect, given.values.first())
            && !table::PARAMETERS_FOR_DVMS
                .iter()
                .any(|it| name.as_bytes().starts_with(it.as_bytes()))
        {
            return Err(Error::ForJobs(format!("{} {}", given.option, name.display())));
        }
    }
    if let Some(word) = line.all_parts().flat_map(|part| &part.command).next() {
        return Err(Error::ForJobs(word.display().to_string()));
    }
    interpret("prun".as_ref(), line, environment, Options::read_hosts_only)
}

fn interpret(
    called_as: &OsStr,
    mut line: Line,
    environment: &Environment,
    read: fn(&mut Options, &Line) -> Result<(), Error>,
) -> Result<Parsed, Error> {
    let gathered = line.parameters().and_then(|given| gather(environment, given));
    if line.asks_for_version() {
        let settings = gathered.map(|(settings, _)| settings).unwrap_or_default();
        let choice = detect::choose(called_as, &line, &settings, environment)?;
        return Err(Error::Answer(help::version(&choice)));
    }
    let (mut settings, installed) = gathered?;
    let choice = detect::choose(called_as, &line, &settings, environment)?;
    if let (Some(appfile), dialect::Dialect::Intel) = (&mut line.appfile, choice.rules()) {
        appfile.split(true)?;
    }

    let mut options = Options::new(choice.clone());
    if !line.options().any(|given| given.name == "noconf") {
        options.read_default_files(environment)?;
    }
    if choice.is_torchrun() {
        options.read_torchrun_variables(&line, environment)?;
    }
    read(&mut options, &line)?;
    if choice.is_torchrun() {
        torchrun::resolve(&mut options, &line, environment)?;
    }
    variables::apply(&mut options, environment);
    binding::resolve(&mut options);
    launcher::resolve(&mut options, environment);
    settings.set_options(std::mem::take(&mut options.parameters))?;
    settings.tune(&options.tune)?;
    parameters::apply(&mut options, &settings)?;
    settings.add_weak([choice.default_parameters(), std::mem::take(&mut options.derived)].concat());
    variables::use_hostfile(&mut options, &settings)?;
    hosts::interpret(&mut options);
    if options.farm.source.is_some() && options.max_restarts > 0 {
        return Err(Error::RestartsInFarm);
    }
    options.farm.check(&[
        ("--spare-nodes", options.spare_nodes > 0),
        ("--dvm", options.dvm.is_some()),
        ("--dry-run", options.views.dry_run),
        ("--hang-timeout", options.hang_timeout.is_some() && options.farm.has_lines()),
        ("--fold-output", options.style.folds),
        ("XML output", options.style.xml.is_some()),
        ("--report-uri", options.uri_file.is_some()),
        ("--stdin", options.stdin.as_ref().is_some_and(|it| *it != Readers::None)),
    ])?;
    options.farm.check(&options.debugging.given())?;
    options.debugging.check(options.stdin.as_ref(), options.max_restarts > 0)?;
    Ok(Parsed { options, settings, installed })
}

/// Collects the parameters in effect. If prun was started by a rank, the variables that the outer
/// launcher set for that rank are left out.
pub fn gather(
    environment: &Environment,
    given: Vec<mca::Entry>,
) -> Result<(Settings, Directories), mca::Error> {
    let mut own = environment.clone();
    own.retain(|name, _| pmdl::scope(name) != pmdl::Scope::OuterLaunch);
    Settings::gather(&own, given)
}
