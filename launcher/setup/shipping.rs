//! Turning the options that ship files into the list of what is sent.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use mca::{Environment, Settings};
use nix::errno::Errno;
use protocol::{App, Directory, Problem};
use ring::rand::{SystemRandom, generate};
use ship::{Error::Unreadable, Relocation, Shipment, Source, Storage, WORK, mirrored};

use super::mistakes::Error;
use super::programs::{current_directory, value};
use crate::cli::Options;

/// Also changes each program's path and directory to the original of the one in the copy. The nodes
/// replace those by their own.
pub(super) fn select(
    all_options: &Options,
    settings: &Settings,
    environment: &Environment,
    apps: &mut [App],
) -> Result<Option<Shipment>, Error> {
    let options = &all_options.shipping;
    let starts_in_copy = options.folder.is_some() || !options.files.is_empty();
    if options.destination.is_some() && !starts_in_copy {
        return Err(ship::Error::NothingToCollect.into());
    }
    if !starts_in_copy && !options.sends_programs {
        return Ok(None);
    }
    ship::FRAMEWORK.best(settings)?;
    let name = generate::<[u8; 5]>(&SystemRandom::new()).expect("the kernel has random numbers");
    let mut draft = Draft {
        here: current_directory(environment),
        sources: Vec::new(),
        relocation: Relocation {
            name: hex::encode(name.expose()),
            starts_in_copy,
            ..Default::default()
        },
    };
    options.folder.iter().try_for_each(|folder| draft.add_folder(folder))?;
    options.files.iter().try_for_each(|file| draft.add_file(file))?;
    let system_folders = settings.get(&ship::SYSTEM_DIRS)?.value.0;
    for app in apps {
        if starts_in_copy && !matches!(app.directory, Directory::Required(_)) {
            draft.start_in_copy(app);
        }
        if options.sends_programs {
            draft.add_program(app, environment, &system_folders)?;
        }
    }
    Ok(Some(Shipment {
        destination: options.destination.as_ref().map(|path| draft.here.join(path)),
        secrets: all_options.secret_files(environment),
        sources: draft.sources,
        relocation: draft.relocation.into(),
        storage: Storage {
            places: settings.get(&ship::DIRS)?.value.0,
            cache_size: settings.get(&ship::CACHE_SIZE)?.value,
        },
    }))
}

struct Draft {
    here: PathBuf,
    sources: Vec<Source>,
    relocation: Relocation,
}

impl Draft {
    fn add_folder(&mut self, folder: &Path) -> Result<(), ship::Error> {
        let unreadable = ship::Error::at(Unreadable, folder);
        let real = fs::canonicalize(folder).map_err(&unreadable)?;
        if !real.is_dir() {
            return Err(unreadable(io::Error::other("--ship takes a folder; use --preload-files")));
        }
        let written = PathBuf::from_iter(self.here.join(folder).components());
        self.relocation.origins = vec![written.into(), real.clone().into()];
        self.sources.push(Source { from: real, to: WORK.into() });
        Ok(())
    }

    /// A file keeps its relative path, unless that leads out of the working directory.
    fn add_file(&mut self, file: &Path) -> Result<(), ship::Error> {
        let unreadable = ship::Error::at(Unreadable, file);
        let found = fs::metadata(file).map_err(&unreadable)?;
        if !found.is_file() && !found.is_dir() {
            return Err(unreadable(io::Error::other("it is neither a regular file nor a folder")));
        }
        let name = file.file_name().ok_or(io::Error::other("it has no name; use --ship"));
        let name = name.map_err(&unreadable)?;
        let parts = file.components().filter(|part| *part != Component::CurDir);
        let is_below = parts.clone().all(|part| matches!(part, Component::Normal(_)));
        let relative = if is_below { parts.collect() } else { PathBuf::from(name) };
        let to = Path::new(WORK).join(&relative);
        if self.original(&to).is_some() || self.sources.iter().any(|it| it.to.starts_with(&to)) {
            return Err(ship::Error::SameName(relative.display().to_string()));
        }
        self.sources.push(Source { from: self.here.join(file), to });
        Ok(())
    }

    /// The file that will be at this place in the copy.
    fn original(&self, place: &Path) -> Option<PathBuf> {
        let original = |Source { from, to }: &Source| {
            Some(PathBuf::from_iter(from.join(place.strip_prefix(to).ok()?).components()))
        };
        self.sources.iter().filter_map(original).find(|path| path.symlink_metadata().is_ok())
    }

    /// A program with a relative path is looked for in the copy first, and then where prun was started.
    fn start_in_copy(&self, app: &mut App) {
        let folder = self.relocation.origins.first();
        app.directory = match folder {
            Some(folder) => Directory::Required(folder.clone()),
            None => Directory::Inherited(self.here.clone().into()),
        };
        let Some(program) = app.command.first_mut().filter(|it| it.as_bytes().contains(&b'/'))
        else {
            return;
        };
        let path = match self.original(&Path::new(WORK).join(&program)) {
            Some(original) if self.relocation.inside(&original).is_some() => original,
            Some(_) if Path::new(&program).iter().all(|part| part != "..") => return,
            _ => self.here.join(&program),
        };
        if path.exists() {
            *program = PathBuf::from_iter(path.components()).into();
        }
    }

    fn add_program(
        &mut self,
        app: &mut App,
        environment: &Environment,
        system_folders: &[String],
    ) -> Result<(), Error> {
        let found = self.find_program(app, environment)?;
        let unreadable = ship::Error::at(Unreadable, &found);
        let real = fs::canonicalize(&found).map_err(&unreadable)?;
        let search = value(app, environment, "LD_LIBRARY_PATH".as_ref());
        for library in ship::libraries(&real, search.map(|it| &**it)).map_err(&unreadable)? {
            let folder = OsString::from(library.parent().unwrap_or(&library));
            if system_folders.iter().any(|it| library.starts_with(it)) {
                continue;
            }
            if !self.relocation.library_folders.contains(&folder) {
                self.relocation.library_folders.push(folder);
            }
            if self.relocation.inside(&library).is_none() {
                self.mirror(&library, &library);
            }
        }
        app.command[0] = found.clone().into();
        if self.relocation.inside(&found).is_none() {
            // The folder is the real one, because `$ORIGIN` means that. The name is the one that was called.
            let path = real.with_file_name(found.file_name().unwrap_or_default());
            self.mirror(&real, &path);
            self.relocation.programs.push(path.clone().into());
            app.command[0] = path.into();
        }
        Ok(())
    }

    /// Searches as a node would.
    fn find_program(&self, app: &App, environment: &Environment) -> Result<PathBuf, Error> {
        let name = app.command.first().ok_or(ship::Error::NoProgram)?;
        let directory = match &app.directory {
            Directory::Session => &self.here,
            directory => directory.path(),
        };
        let path = value(app, environment, "PATH".as_ref()).map(|it| &**it);
        let searches = app.search.as_deref().map(Some).into_iter();
        let mut results = (searches.chain([path, Some(OsStr::new("."))]))
            .map(|search| pfexec::locate(name, search, directory));
        let found = results.find(|it| *it != Err(Errno::ENOENT)).unwrap_or(Err(Errno::ENOENT));
        let name = name.display().to_string();
        found.map(|path| path.components().collect()).map_err(|errno| {
            Error::Preload(match errno {
                Errno::ENOENT | Errno::ENOTDIR => Problem::NoProgram(name),
                _ => Problem::NotExecutable(name, protocol::OsError(errno as i32)),
            })
        })
    }

    /// Sends the file `from`, as if its path were `path`.
    fn mirror(&mut self, from: &Path, path: &Path) {
        let to = mirrored(path);
        if self.sources.iter().all(|source| source.to != to) {
            self.sources.push(Source { from: from.into(), to });
        }
    }
}
