//! The parameters in effect, and whether each is for prun or for the ranks.

use mca::pinstalldirs::Directories;
use mca::{Doubt, Entry, Environment, Routes, Settings};

use crate::cli;
use crate::setup::catalog;

pub struct Parameters {
    pub settings: Settings,
    pub installed: Directories,
    pub routes: Routes,
}

impl Parameters {
    /// Collects the parameters for a tool such as `prun-info`, which does not parse prun's command
    /// line.
    pub fn gather(
        environment: &Environment,
        tune_files: &[std::path::PathBuf],
        options: Vec<Entry>,
    ) -> Result<Self, mca::Error> {
        let (mut settings, installed) = cli::gather(environment, options)?;
        settings.tune(tune_files)?;
        Self::new(settings, installed)
    }

    pub fn new(settings: Settings, installed: Directories) -> Result<Self, mca::Error> {
        let mut routes = mca::route(&settings, &catalog::frameworks())?;
        routes.doubts.retain(
            |doubt| !matches!(doubt, Doubt::Unknown { name, .. } if cli::parameters::is_known(name)),
        );
        Ok(Self { settings, installed, routes })
    }
}
