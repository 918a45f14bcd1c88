//! Applying the options of a command line, its appfile and the default files to [`Options`], in order.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use mca::{Environment, Source};

use super::dialect::{Dialect, Dialects};
use super::error::Error;
use super::line::{Appfile, GivenOption, Line, Part};
use super::options::{Options, Program};
use super::table::{self, Effect};
use super::values;

impl Options {
    /// Applies the files of default options that Hydra and Intel MPI read before the command line.
    pub(super) fn read_default_files(&mut self, environment: &Environment) -> Result<(), Error> {
        let path_in =
            |name: &str, file| Some(Path::new(environment.get(OsStr::new(name))?).join(file));
        let files = match self.dialect.rules() {
            Dialect::OpenMpi | Dialect::Torchrun => return Ok(()),
            Dialect::Hydra => {
                let named = environment.get(OsStr::new("HYDRA_CONFIG_FILE")).map(PathBuf::from);
                vec![named.or(path_in("HOME", ".mpiexec.hydra.conf"))]
            }
            Dialect::Intel => vec![
                path_in("I_MPI_ROOT", "etc/mpiexec.conf"),
                path_in("HOME", ".mpiexec.conf"),
                Some("mpiexec.conf".into()),
            ],
        };
        for path in files.into_iter().flatten().filter(|path| path.is_file()) {
            for part in Appfile::read_defaults(&path)? {
                self.read_options(&part)?;
                if !part.command.is_empty() {
                    return Err(with_location(&part, Error::ProgramAmongDefaults));
                }
            }
        }
        Ok(())
    }

    /// Applies torchrun's variables, such as `PET_NPROC_PER_NODE`, for the options that `line` lacks.
    pub(super) fn read_torchrun_variables(
        &mut self,
        line: &Line,
        environment: &Environment,
    ) -> Result<(), Error> {
        let rows = table::rows().filter(|(dialects, row)| {
            *dialects == Dialects::TORCHRUN || table::COMMON_WITH_TORCHRUN.contains(&row.names[0])
        });
        for (name, row) in rows.flat_map(|(_, row)| row.names.iter().map(move |&name| (name, row)))
        {
            let option = format!("PET_{}", name.to_ascii_uppercase().replace('-', "_"));
            let Some(value) = environment.get(OsStr::new(&option)) else { continue };
            let is_unset = value.is_empty() || (row.values.is_empty() && value == "0");
            if !is_unset && line.options().all(|given| !row.names.contains(&given.name)) {
                let values = vec![value.clone()];
                self.apply(&GivenOption { option, name, row, values, is_complete: true })?;
            }
        }
        Ok(())
    }

    pub(super) fn read_programs(&mut self, line: &Line) -> Result<(), Error> {
        let Some(appfile) = &line.appfile else {
            return line.parts.iter().try_for_each(|part| self.read_program(part));
        };
        // Each program starts with the options of the command line.
        self.read_options(&line.parts[0])?;
        let mut shared = std::mem::take(&mut self.program);
        let mut hosts = std::mem::take(&mut shared.hosts);
        for (index, part) in appfile.parts.iter().enumerate() {
            self.program = shared.clone();
            if index == 0 && part.command.is_empty() && appfile.parts.len() > 1 {
                // If the first line has no program, its options apply to all programs.
                self.read_options(part)?;
                shared = std::mem::take(&mut self.program);
                hosts.append(&mut shared.hosts);
            } else {
                self.read_program(part)?;
            }
        }
        for program in self.programs.iter_mut().filter(|it| it.hosts.is_empty()) {
            (program.hosts, program.shares_hosts) = (hosts.clone(), true);
        }
        if self.programs.is_empty() { Err(Error::NoProgram(None)) } else { Ok(()) }
    }

    /// Reads the options of a DVM. They are stored as one program with no command.
    pub(super) fn read_hosts_only(&mut self, line: &Line) -> Result<(), Error> {
        line.parts.iter().try_for_each(|part| self.read_options(part))?;
        self.programs.push(std::mem::take(&mut self.program));
        Ok(())
    }

    fn read_program(&mut self, part: &Part) -> Result<(), Error> {
        self.read_options(part)?;
        if let Some(program) = part.command.first().filter(|_| self.farm.has_lines()) {
            return Err(Error::ProgramBesideLines(program.display().to_string()));
        }
        if !part.command.is_empty() || (self.farm.has_lines() && self.programs.is_empty()) {
            let command = part.command.clone();
            self.programs.push(Program { command, ..std::mem::take(&mut self.program) });
            return Ok(());
        }
        let last = part.options.last().filter(|given| given.row.names[0] != "n");
        let last_option = last.filter(|given| !given.values.is_empty()).map(|given| {
            format!("{} {}", given.option, given.values.join(OsStr::new(" ")).display())
        });
        let follows_colon =
            !self.programs.is_empty() && part.location.is_none() && last_option.is_none();
        Err(with_location(
            part,
            if follows_colon { Error::NothingAfterColon } else { Error::NoProgram(last_option) },
        ))
    }

    fn read_options(&mut self, part: &Part) -> Result<(), Error> {
        part.options
            .iter()
            .try_for_each(|given| self.apply(given))
            .map_err(|error| with_location(part, error))
    }

    fn apply(&mut self, given: &GivenOption) -> Result<(), Error> {
        let (option, value) = (given.option.clone(), given.values.join(OsStr::new("=")));
        let row = match table::own_row(given.name, Dialect::Torchrun) {
            Some(row) if self.dialect.is_torchrun() => row,
            Some(row) if std::ptr::eq(row, given.row) => return Err(Error::NeedsTorchrun(option)),
            _ => table::own_row(given.name, self.dialect.rules()).unwrap_or(given.row),
        };
        self.source = Source::Option(option.clone());
        match row.effect {
            Effect::Refused => return Err(Error::Refused { option, instead: row.help }),
            _ if !given.is_complete => return Err(Error::Values { option, values: row.values }),
            Effect::Nothing | Effect::Help(_) | Effect::Version => {}
            Effect::Ignored => self.ignore(row.help),
            Effect::Flag(set) => set(self),
            Effect::Text(set) => set(self, value),
            Effect::Checked(set) | Effect::Optional(_, set) => {
                set(self, &value).map_err(|expected| Error::BadValue {
                    option,
                    value: value.display().to_string(),
                    expected,
                })?
            }
            Effect::AnyParameter => self.parameters.extend(given.parameter().transpose()?),
            Effect::Parameter(name, template) => self.set(name, values::fill(template, &value)),
            Effect::Export(template) => self.exports.push(values::fill(template, &value)),
        }
        self.conflict.take().map_or(Ok(()), |option| Err(Error::JobWide(option)))
    }
}

fn with_location(part: &Part, error: Error) -> Error {
    match &part.location {
        Some((path, line)) => Error::Line(path.clone(), *line, error.into()),
        None => error,
    }
}
