//! `prun-info`: shows prun's components and parameters, and where each value was set.

mod extras;
mod formats;
mod survey;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Parser;
use mca::{Entry, Settings};

use self::survey::Survey;
use crate::setup::{self, Parameters};
use crate::status;
use crate::ui::message::Message;

const EXAMPLES: &str = "\
Examples:
  prun-info                      the installation and its components
  prun-info --param plm ssh      the parameters of one component
  prun-info --param all all      every parameter";

/// Shows prun's components, and the parameters in force
#[derive(Parser)]
#[command(name = "prun-info", version, after_help = EXAMPLES)]
pub struct Options {
    /// Show parameters. Either name may be "all"
    #[arg(long, visible_alias = "params", num_args = 1..=2, value_names = ["FRAMEWORK", "COMPONENT"])]
    param: Vec<String>,
    /// The same as --param all all
    #[arg(short, long)]
    all: bool,
    /// Print lines for scripts, as ompi_info does
    #[arg(long, visible_alias = "parseable", group = "format")]
    parsable: bool,
    /// Print JSON
    #[arg(long, group = "format")]
    json: bool,
    /// Print the manual's table of parameters
    #[arg(long, group = "format", hide = true)]
    markdown: bool,
    /// Write the man pages and the shell completions of all three programs into this directory
    #[arg(long, value_name = "DIR")]
    write_extras: Option<PathBuf>,
    /// Show the built-in state, without files and variables
    #[arg(long, conflicts_with_all = ["mca", "tune"])]
    ignore_config: bool,
    /// Set a parameter, as for prun
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    mca: Vec<OsString>,
    /// Read parameters from these files, as for prun
    #[arg(long, value_name = "FILES", value_delimiter = ',')]
    tune: Vec<PathBuf>,
    /// Accepted: all levels are shown
    #[arg(short, long, value_name = "N")]
    level: Option<u8>,
}

pub fn main() {
    let options = Options::parse();
    if let Some(directory) = &options.write_extras {
        return extras::write(directory).unwrap_or_else(|error| {
            Message::error(format!("cannot write to {}: {error}", directory.display()))
                .exit(status::SYSTEM)
        });
    }
    let mut survey = survey(&options)
        .unwrap_or_else(|error| Message::from(&setup::Error::from(error)).exit(status::USAGE));
    let name =
        |index: usize| options.param.get(index).map(String::as_str).filter(|&name| name != "all");
    if let Err(unknown) = survey.narrow(name(0), name(1)) {
        Message::error(&unknown)
            .hint(format!("prun has {}; ompi_info shows Open MPI's", unknown.known.join(", ")))
            .exit(status::USAGE);
    }

    let wants_parameters = options.all || !options.param.is_empty();
    let mut out = io::BufWriter::new(io::stdout().lock());
    let written = match options {
        Options { json: true, .. } => serde_json::to_writer_pretty(&mut out, &survey)
            .map_err(io::Error::from)
            .and_then(|()| writeln!(out)),
        Options { markdown: true, .. } => formats::markdown(&survey, &mut out),
        Options { parsable: true, .. } => formats::parsable(&survey, wants_parameters, &mut out),
        _ if wants_parameters => formats::parameters(&survey, &mut out),
        _ => formats::overview(&survey, &mut out),
    };
    match written.and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Message::error(error).exit(status::SYSTEM)
        }
        _ => {}
    }
}

fn survey(options: &Options) -> Result<Survey, mca::Error> {
    let environment = env::vars_os().collect();
    if options.ignore_config || options.markdown {
        let settings = Settings::default();
        let installed = mca::pinstalldirs::Directories::find(&settings, &environment)?;
        let built_in = Parameters { settings, installed, routes: mca::Routes::default() };
        return Survey::new(&built_in, Vec::new());
    }
    let given = options
        .mca
        .chunks_exact(2)
        .map(|pair| Entry::from_option("--mca", &pair[0].to_string_lossy(), &pair[1]));
    let parameters =
        Parameters::gather(&environment, &options.tune, given.collect::<Result<_, _>>()?)?;
    for doubt in parameters.routes.doubts.iter().cloned() {
        Message::from(&setup::Note::Parameter(doubt)).print();
    }
    let mut files = mca::parameter_files(&parameters.installed, &environment);
    files.retain(|file| file.exists());
    Survey::new(&parameters, files)
}
