//! Where settings come from, and the priority of each source.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::pinstalldirs::Directories;
use crate::{Audience, Entry, Environment, Error, Settings, Source, file, text};

/// The site's defaults, in prun's configuration directory.
pub const SITE_FILE: &str = "prun-mca-params.conf";
const OVERRIDE_FILE: &str = "prun-mca-params-override.conf";

/// Open MPI's parameter that lists parameter files, strongest first.
const FILE_LIST: &str = "mca_base_param_files";
/// Open MPI's parameter for `--tune`.
const TUNE_LIST: &str = "mca_base_envar_file_prefix";

/// Weakest first.
const USER_FILES: [&str; 2] = [".openmpi/mca-params.conf", ".prun/mca-params.conf"];
const PREFIXES: [(&str, Audience); 4] = [
    ("PMIX_MCA_", Audience::Pmix),
    ("PRTE_MCA_", Audience::Launcher),
    ("OMPI_MCA_", Audience::Anyone),
    ("PRUN_MCA_", Audience::Anyone),
];

/// The files that are read if they exist, weakest first. The last is the site's override file.
pub fn parameter_files(directories: &Directories, environment: &Environment) -> Vec<PathBuf> {
    let home = environment.get(OsStr::new("HOME")).filter(|home| !home.is_empty());
    let of_user = home.into_iter().flat_map(|home| USER_FILES.map(|it| Path::new(home).join(it)));
    let [site, overrides] = [SITE_FILE, OVERRIDE_FILE].map(|it| directories.sysconfdir.join(it));
    [site].into_iter().chain(of_user).chain([overrides]).collect()
}

impl Settings {
    /// Merges all sources except the tune files. Also returns where prun is installed.
    pub fn gather(
        environment: &Environment,
        options: Vec<Entry>,
    ) -> Result<(Self, Directories), Error> {
        // The locations of the files must be known first, so no file can change them.
        let mut settings = Self { entries: variables(environment), exports: Vec::new() };
        settings.set_options(options)?;
        let directories = Directories::find(&settings, environment)?;
        let mut files = parameter_files(&directories, environment);
        let overrides = files.pop();

        files.extend(settings.listed_files(FILE_LIST).into_iter().rev());
        for path in files.iter().filter(|path| path.exists()) {
            settings.read(path, |path, line| Source::File { path, line })?;
        }
        if let Some(path) = overrides.filter(|path| path.exists()) {
            settings.read(&path, |path, line| Source::Override { path, line })?;
        }
        Ok((settings, directories))
    }

    /// Replaces all values from the command line.
    pub fn set_options(&mut self, options: Vec<Entry>) -> Result<(), Error> {
        check_conflicts(&options)?;
        self.entries.retain(|entry| !matches!(entry.setting.source, Source::Option(_)));
        self.entries.extend(options);
        self.sort();
        Ok(())
    }

    pub fn add_option(&mut self, option: Entry) {
        self.entries.push(option);
        self.sort();
    }

    /// Reads the files that Open MPI's parameter for `--tune` lists, and then the `files` of `--tune`.
    pub fn tune(&mut self, files: &[PathBuf]) -> Result<(), Error> {
        let listed = self.listed_files(TUNE_LIST);
        let mut files = listed.iter().filter(|path| path.exists()).chain(files);
        files.try_for_each(|path| self.read(path, |path, line| Source::File { path, line }))
    }

    /// Adds values that lose against any other value from a source of the same strength.
    pub fn add_weak(&mut self, entries: Vec<Entry>) {
        self.entries.splice(..0, entries);
        self.sort();
    }

    fn listed_files(&self, name: &str) -> Vec<PathBuf> {
        let list = self.undeclared(name).map(|it| it.to_text().value).unwrap_or_default();
        list.split([':', ',']).filter(|path| !path.is_empty()).map(PathBuf::from).collect()
    }

    fn sort(&mut self) {
        self.entries.sort_by_key(|entry| entry.setting.source.strength());
    }

    fn read(&mut self, path: &Path, source: fn(String, usize) -> Source) -> Result<(), Error> {
        let name = path.display().to_string();
        let text = text::read(path).map_err(|error| Error::Unreadable(name.clone(), error))?;
        file::parse(&text, |line| source(name.clone(), line), self)?;
        self.sort();
        Ok(())
    }
}

fn variables(environment: &Environment) -> Vec<Entry> {
    let with_prefix = |(prefix, audience)| {
        environment.iter().filter_map(move |(variable, value)| {
            let variable = variable.to_str()?;
            let name = variable.strip_prefix(prefix)?;
            Entry::new(name, audience, value, Source::Variable(variable.to_owned()))
        })
    };
    PREFIXES.into_iter().flat_map(with_prefix).collect()
}

fn check_conflicts(options: &[Entry]) -> Result<(), Error> {
    let mut seen = HashMap::new();
    for Entry { name, setting, audience } in options {
        let first = *seen.entry((name, audience)).or_insert(setting);
        if first.value != setting.value {
            let [first, second] = [first, setting].map(|it| it.to_text().value);
            return Err(Error::Conflict { name: name.clone(), first, second });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::framework::tests::DEPTH;

    /// Gives the parameter the value N in the Nth source, for each N of `sources`.
    fn winner(sources: &[u32]) -> (u32, String) {
        let root = tempfile::tempdir().unwrap();
        let mut environment: Environment =
            ["HOME", "PRUN_PREFIX"].map(|name| (name.into(), root.path().into())).into();
        let (mut tune_files, mut options) = (Vec::new(), Vec::new());
        for &source in sources {
            let value = source.to_string();
            let name = if source % 2 == 0 { "toy_base_depth" } else { "orte_depth" };
            let write = |file: &str| {
                let path = root.path().join(file);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(&path, format!("\n{name} = {value}")).unwrap();
                path
            };
            match source {
                4 => _ = write("etc/prun-mca-params.conf"),
                5 => _ = write(".openmpi/mca-params.conf"),
                6 => _ = write(".prun/mca-params.conf"),
                7 | 8 => tune_files.push(write(&format!("tune{value}"))),
                9..=11 => {
                    let prefix = ["PRTE", "OMPI", "PRUN"][source as usize - 9];
                    environment.insert(format!("{prefix}_MCA_{name}").into(), value.into());
                }
                12 => options.push(Entry::from_option("--mca", name, value).unwrap()),
                13 => _ = write("etc/prun-mca-params-override.conf"),
                _ => {}
            }
        }
        let (mut settings, _) = Settings::gather(&environment, options).unwrap();
        settings.tune(&tune_files).unwrap();
        let depth = settings.get(&DEPTH).unwrap();
        (depth.value, depth.source.to_string().replace(root.path().to_str().unwrap(), ""))
    }

    #[test]
    fn each_source_beats_its_weaker_neighbour_and_is_remembered() {
        let sources = [
            "the built-in default",
            "/etc/prun-mca-params.conf:2",
            "/.openmpi/mca-params.conf:2",
            "/.prun/mca-params.conf:2",
            "/tune7:2",
            "/tune8:2",
            "the variable PRTE_MCA_orte_depth",
            "the variable OMPI_MCA_toy_base_depth",
            "the variable PRUN_MCA_orte_depth",
            "--mca",
            "/etc/prun-mca-params-override.conf:2",
        ];
        for (stronger, source) in (3..).zip(sources) {
            assert_eq!(winner(&[stronger - 1, stronger]), (stronger, source.to_owned()));
        }
    }

    #[test]
    fn one_name_takes_one_value_on_the_command_line() {
        let check =
            |second| check_conflicts(&Settings::given(&[("a", "1"), ("a", second)]).entries);
        assert!(check("1").is_ok());
        assert!(matches!(check("2"), Err(Error::Conflict { .. })));
    }
}
