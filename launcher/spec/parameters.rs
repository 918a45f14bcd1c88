//! From the options and the environment to the parameters in force.

use mca::pinstalldirs::Directories;
use mca::{Entry, Environment, Routes, Settings};

use crate::catalog;

pub struct Parameters {
    pub settings: Settings,
    pub installed: Directories,
    pub routes: Routes,
}

impl Parameters {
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
