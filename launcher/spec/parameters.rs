//! From the options and the environment to the parameters in force.

use mca::pinstalldirs::Directories;
use mca::{Entry, Environment, Routes, Settings};

use crate::catalog;
use crate::cli::Options;

pub struct Parameters {
    pub settings: Settings,
    pub installed: Directories,
    pub routes: Routes,
}

impl Parameters {
    pub fn gather(programs: &[Options], environment: &Environment) -> Result<Self, mca::Error> {
        let mut entries = Vec::new();
        for program in programs {
            let pairs = [
                ("--mca", &program.mca),
                ("--prtemca", &program.prtemca),
                ("--pmixmca", &program.pmixmca),
                ("--omca", &program.omca),
            ];
            for (option, words) in pairs {
                for pair in words.chunks_exact(2) {
                    entries.push(Entry::from_option(option, &pair[0].to_string_lossy(), &pair[1])?);
                }
            }
            if let Some(models) = &program.personality {
                entries.push(Entry::from_option("--personality", "pmdl_base_personality", models)?);
            }
        }
        let files: Vec<_> = programs.iter().flat_map(|it| it.tune.clone()).collect();
        Self::new(environment, &files, entries)
    }

    pub fn new(
        environment: &Environment,
        files: &[std::path::PathBuf],
        options: Vec<Entry>,
    ) -> Result<Self, mca::Error> {
        let mut own = environment.clone();
        own.retain(|name, _| pmdl::scope(name) != pmdl::Scope::OuterLaunch);
        let (settings, installed) = Settings::gather(&own, files, options)?;
        Ok(Self { routes: mca::route(&settings, &catalog::frameworks())?, settings, installed })
    }
}
