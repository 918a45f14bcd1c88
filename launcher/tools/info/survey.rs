//! The data that `prun-info` shows. These structures also define its JSON output.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use mca::pinstalldirs::Directories;
use mca::{Declaration, Listing, Settings, Source};
use serde::Serialize;

use crate::setup::Parameters;
use crate::setup::catalog;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The name of the pseudo-component that holds a framework's own parameters.
pub const BASE: &str = "base";

#[derive(Serialize)]
pub struct Survey {
    pub version: &'static str,
    /// The platform file that this prun was built from.
    pub platform: Option<&'static str>,
    pub prefix: String,
    pub sysconfdir: String,
    pub libdir: String,
    /// The default parameter files that were read, lowest priority first.
    pub files: Vec<String>,
    pub frameworks: Vec<Framework>,
    /// The environment variables that pass settings on to the ranks' libraries.
    pub passed_on: Vec<Passed>,
}

#[derive(Serialize)]
pub struct Passed {
    pub variable: String,
    pub value: String,
    pub source: String,
}

#[derive(Serialize)]
pub struct Framework {
    pub name: &'static str,
    pub help: &'static str,
    pub components: Vec<Component>,
}

#[derive(Serialize)]
pub struct Component {
    pub name: String,
    pub help: String,
    /// `None` for a plug-in, since `prun-info` does not load it.
    pub version: Option<&'static str>,
    /// If the component is turned off, the setting that does so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inactive: Option<String>,
    pub parameters: Vec<Parameter>,
}

#[derive(Serialize)]
pub struct Parameter {
    pub name: &'static str,
    pub value: String,
    pub default: &'static str,
    #[serde(rename = "type")]
    pub kind: &'static str,
    #[serde(serialize_with = "as_text")]
    pub source: Source,
    pub synonyms: &'static [&'static str],
    pub help: &'static str,
}

fn as_text<S: serde::Serializer>(source: &Source, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(source)
}

#[derive(Debug, thiserror::Error)]
#[error("there is no {kind} {name:?}")]
pub struct Unknown {
    kind: &'static str,
    name: String,
    pub known: Vec<String>,
}

impl Survey {
    pub fn new(
        Parameters { settings, installed, routes }: &Parameters,
        files: Vec<PathBuf>,
    ) -> Result<Self, mca::Error> {
        let passed = |(variable, value): &(OsString, OsString)| Passed {
            source: routes.sources[variable].to_string(),
            variable: variable.display().to_string(),
            value: value.display().to_string(),
        };
        let text = |path: &Path| path.display().to_string();
        let frameworks =
            catalog::frameworks().into_iter().map(|it| Framework::new(&it, settings, installed));
        Ok(Self {
            version: VERSION,
            platform: option_env!("PRUN_PLATFORM"),
            prefix: text(&installed.prefix),
            sysconfdir: text(&installed.sysconfdir),
            libdir: text(&installed.libdir),
            files: files.iter().map(|file| text(file)).collect(),
            frameworks: frameworks.collect::<Result<_, _>>()?,
            passed_on: routes.weak.iter().chain(&routes.strong).map(passed).collect(),
        })
    }

    /// Keeps only this framework and this component. `None` keeps all.
    pub fn narrow(
        &mut self,
        framework: Option<&str>,
        component: Option<&str>,
    ) -> Result<(), Unknown> {
        self.passed_on.retain(|_| framework.is_none());
        let check = |kind, name: Option<&str>, known: Vec<String>| match name {
            Some(name) if known.iter().all(|it| it != name) => {
                Err(Unknown { kind, name: name.into(), known })
            }
            _ => Ok(()),
        };
        check("framework", framework, self.frameworks.iter().map(|it| it.name.into()).collect())?;
        self.frameworks.retain(|it| framework.is_none_or(|name| it.name == name));
        check("component", component, self.components().map(|(_, it)| it.name.clone()).collect())?;
        for framework in &mut self.frameworks {
            framework.components.retain(|it| component.is_none_or(|name| it.name == name));
        }
        Ok(())
    }

    /// All components, each with the name of its framework.
    pub fn components(&self) -> impl Iterator<Item = (&str, &Component)> {
        self.frameworks
            .iter()
            .flat_map(|it| it.components.iter().map(|component| (it.name, component)))
    }
}

impl Framework {
    fn new(
        listing: &Listing,
        settings: &Settings,
        installed: &Directories,
    ) -> Result<Self, mca::Error> {
        let (name, selection) = (listing.name(), &listing.selection.declaration);
        // A `prm` plug-in also starts the daemons, so it is listed under `plm` too.
        let plugins =
            mca::pdl::find(if name == "plm" { "prm" } else { name }, settings, installed)?;
        let selected =
            listing.select(settings, &Vec::from_iter(plugins.keys().map(String::as_str)))?;
        let given = settings.text(selection).to_text();
        let component =
            |component: &str, help: String, version, declarations: &[&Declaration]| Component {
                name: component.to_owned(),
                help,
                version,
                inactive: (component != BASE && !selected.contains(&component))
                    .then(|| format!("{name}={}, from {}", given.value, given.source)),
                parameters: declarations.iter().map(|it| Parameter::new(it, settings)).collect(),
            };

        let mut components = vec![component(
            BASE,
            selection.help.into(),
            Some(VERSION),
            &[&[selection], listing.params].concat(),
        )];
        components.extend(plugins.iter().map(|(name, path)| {
            component(name, format!("The plug-in {}", path.display()), None, &[])
        }));
        components.extend(
            listing
                .components
                .iter()
                .map(|it| component(it.name, it.help.into(), Some(VERSION), it.params)),
        );
        Ok(Self { name, help: selection.help, components })
    }
}

impl Parameter {
    fn new(declaration: &Declaration, settings: &Settings) -> Self {
        let &Declaration { name, synonyms, help, default, kind, .. } = declaration;
        let mca::Setting { value, source } = settings.text(declaration).to_text();
        Self { name, value, default, kind, source, synonyms, help }
    }
}
