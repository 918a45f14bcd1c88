//! Each program's command, directory and variables.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use mca::{Environment, Routes, Settings};
use protocol::{App, Directory, Variables};

use super::{Error, Note};
use crate::cli::{Edit, Options};

pub(super) fn apps(
    options: &Options,
    settings: &Settings,
    routes: &Routes,
    environment: &Environment,
    notes: &mut Vec<Note>,
) -> Result<Vec<App>, Error> {
    let here = current_directory(environment);
    let shared = exports(
        &[pmdl::listed_exports(settings)?, options.exports.clone()].concat(),
        environment,
        notes,
    )?;
    let of_prefix = Vec::from_iter(options.prefix.iter().flat_map(|prefix| {
        [("PATH", "bin"), ("LD_LIBRARY_PATH", "lib")]
            .map(|(name, below)| Edit::prepend(name, here.join(prefix).join(below)))
    }));
    let mut apps = Vec::new();
    for program in &options.programs {
        let directory = match program.wdir.as_ref().or(options.wdir.as_ref()) {
            _ if program.starts_in_session => Directory::Session,
            Some(wanted) => {
                Directory::Required(here.join(wanted).components().collect::<PathBuf>().into())
            }
            None => Directory::Inherited(here.clone().into()),
        };
        let own = exports(&program.exports, environment, notes)?;
        let variables = [&routes.weak[..], &shared, &own, &routes.strong].concat();
        let mut app = App {
            command: program.command.clone(),
            search: program.path.clone().or_else(|| options.path.clone()),
            directory,
            variables,
            removed: [&options.removed[..], &program.removed].concat(),
            process_set: program.process_set.clone(),
        };
        for edit in of_prefix.iter().chain(&options.edits).chain(&program.edits) {
            let mut parts = Vec::from_iter(value(&app, environment, &edit.name).cloned());
            parts.insert(if edit.goes_first { 0 } else { parts.len() }, edit.value.clone());
            app.variables.push((edit.name.clone(), parts.join(&edit.separator)));
        }
        apps.push(app);
    }
    Ok(apps)
}

/// The value that the program's ranks will see for the variable `name`. `None` if it is unset or empty.
pub(super) fn value<'a>(
    app: &'a App,
    environment: &'a Environment,
    name: &OsStr,
) -> Option<&'a OsString> {
    let exported = app.variables.iter().rfind(|(it, _)| it == name).map(|(_, value)| value);
    exported.or(environment.get(name)).filter(|value| !value.is_empty())
}

/// The number of threads of each rank. `OMP_NUM_THREADS` has a count for each level of nesting, so they
/// are multiplied.
pub(super) fn threads(app: &App, environment: &Environment) -> Option<u32> {
    let mut counts = value(app, environment, "OMP_NUM_THREADS".as_ref())?.to_str()?.split(',');
    counts.try_fold(1u32, |product, count| product.checked_mul(count.trim().parse().ok()?))
}

fn exports(
    requests: &[OsString],
    environment: &Environment,
    notes: &mut Vec<Note>,
) -> Result<Variables, Error> {
    let mut variables = Variables::new();
    for request in requests {
        let mut parts = request.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = parts
            .next()
            // A name with a slash is the program's path. The option took it because its own value was
            // missing.
            .filter(|name| !name.is_empty() && !name.as_bytes().contains(&b'/'))
            .ok_or_else(|| Error::Export(request.display().to_string()))?;
        match (
            parts.next().or(environment.get(name).map(|value| &**value)),
            name.as_bytes().strip_suffix(b"*"),
        ) {
            (Some(value), _) => variables.push((name.into(), value.into())),
            (None, Some(prefix)) => {
                let matching =
                    environment.iter().filter(|(name, _)| name.as_bytes().starts_with(prefix));
                variables.extend(matching.map(|(name, value)| (name.clone(), value.clone())));
            }
            (None, None) => notes.push(Note::Unset(name.display().to_string())),
        }
    }
    Ok(variables)
}

/// Prefers the shell's path for the directory, `PWD`. With an automounter's symbolic links, only that
/// path exists on other hosts.
pub(super) fn current_directory(environment: &Environment) -> PathBuf {
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let named =
        environment.get(OsStr::new("PWD")).map(PathBuf::from).filter(|path| path.is_absolute());
    match env::current_dir() {
        Ok(real) => named.filter(|named| identity(named) == identity(&real)).unwrap_or(real),
        Err(_) => named.unwrap_or_else(|| "/".into()),
    }
}
