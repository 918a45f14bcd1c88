//! GPUs: which a node may use, which CPUs are nearest to each, and how a rank is given one.
//!
//! All information comes from sysfs and procfs, so no vendor's library is loaded. Nothing is read
//! unless a job asks for GPUs.

mod amd;
mod intel;
mod nvidia;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use mca::{Environment, Framework, Param, Settings};
use serde::{Deserialize, Serialize};

use crate::RangeSet;

type Find = fn(&Machine<'_>) -> Vec<Gpu>;

pub static FRAMEWORK: Framework<Find> = Framework::new(
    "pgpu",
    "Finding GPUs",
    &[&nvidia::COMPONENT, &amd::COMPONENT, &intel::COMPONENT],
)
.with(&[&ROOT.declaration]);

static ROOT: Param<OsString> =
    Param::new("pgpu_base_root", "/", "The directory that has sys, proc and dev");

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    /// The variables that make only this GPU visible to a rank. The first is the vendor's
    /// visibility variable.
    pub variables: Vec<(String, String)>,
    /// The kernel's numbers of the nearest CPUs. Empty if they are not known.
    pub(crate) near: RangeSet,
}

impl Gpu {
    /// The value of the vendor's visibility variable. For joined GPUs it is a list with commas.
    pub fn name(&self) -> &str {
        &self.variables[0].1
    }

    /// Combines `gpus` so that one rank sees them all. There must be at least one, and all must be
    /// of one vendor.
    pub fn joined(gpus: &[std::sync::Arc<Self>]) -> Self {
        let mut joined = Self::clone(&gpus[0]);
        let list = |ids: &mut dyn Iterator<Item = String>| Vec::from_iter(ids).join(",");
        joined.variables[0].1 = list(&mut gpus.iter().map(|gpu| gpu.variables[0].1.clone()));
        // HIP's variables hold indexes into the GPUs that the visibility variable leaves visible.
        for (_, value) in joined.variables[1..].iter_mut().filter(|(_, value)| value == "0") {
            *value = list(&mut (0..gpus.len()).map(|index| index.to_string()));
        }
        joined
    }
}

/// The launcher's request to a node to look for its GPUs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Search {
    vendors: Vec<String>,
    root: OsString,
    /// The variables from `-x`. They override the node's own.
    exported: Vec<(OsString, OsString)>,
}

impl Search {
    pub fn select(
        settings: &Settings,
        exported: Vec<(OsString, OsString)>,
    ) -> Result<Self, mca::Error> {
        let vendors = FRAMEWORK.select(settings)?.iter().map(|it| it.name.to_owned()).collect();
        // Ranks on all nodes get the launcher's value, which a remote daemon does not have.
        let hierarchy = env::var_os(intel::HIERARCHY).map(|it| (intel::HIERARCHY.into(), it));
        let exported = hierarchy.into_iter().chain(exported).collect();
        Ok(Self { vendors, root: settings.get(&ROOT)?.value, exported })
    }

    /// The GPUs of the first vendor that has any.
    pub fn run(&self, mut environment: Environment) -> Vec<Gpu> {
        environment.extend(self.exported.iter().cloned());
        let machine = Machine { root: self.root.as_ref(), environment: &environment };
        let vendors = self.vendors.iter().filter_map(|name| FRAMEWORK.component(name));
        vendors
            .map(|it| (it.implementation)(&machine))
            .find(|gpus| !gpus.is_empty())
            .unwrap_or_default()
    }
}

pub struct Machine<'a> {
    root: &'a Path,
    environment: &'a Environment,
}

/// A GPU as its vendor's runtime counts it.
#[derive(Clone)]
struct Card {
    /// As in `0000:3b:00.0`.
    address: String,
    uuid: Option<String>,
}

impl Machine<'_> {
    const DEVICES: &'static str = "sys/bus/pci/devices";

    fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_default()
    }

    /// The names in a directory, sorted.
    fn list(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.root.join(directory)).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            entries.map(|entry| entry.file_name().display().to_string()).collect();
        names.sort();
        names
    }

    /// The addresses of a vendor's display controllers, in PCI order.
    fn controllers(&self, vendor: &str) -> Vec<String> {
        let field =
            |address: &str, name| self.read(PathBuf::from_iter([Self::DEVICES, address, name]));
        let mut addresses = self.list(Self::DEVICES);
        addresses.retain(|it| {
            field(it, "vendor").trim() == vendor && field(it, "class").starts_with("0x03")
        });
        addresses
    }

    /// A container or a scheduler's cgroup hides a GPU by denying its device file, while sysfs
    /// still shows the GPU. The vendors' runtimes do not count a hidden GPU.
    fn may_open(&self, device: String) -> bool {
        fs::File::open(self.root.join("dev").join(device)).is_ok()
    }

    fn variable(&self, name: &str) -> Option<String> {
        self.environment.get(OsStr::new(name)).map(|value| value.display().to_string())
    }

    fn near(&self, card: &Card) -> RangeSet {
        let list = self.read(format!("{}/{}/local_cpulist", Self::DEVICES, card.address));
        RangeSet::parse(&list).unwrap_or_default()
    }

    /// The `cards` that the variable `name` allows. Each keeps the index or UUID that the variable
    /// uses for it.
    fn visible(&self, cards: &[Card], name: &str) -> Vec<Gpu> {
        let all = || Vec::from_iter((0..cards.len()).map(|number| number.to_string())).join(",");
        let gpu = |id: &str| {
            // `0.1` is a part of card 0.
            let card = match id.split('.').next()?.parse::<usize>() {
                Ok(number) => Some(cards.get(number)?),
                // The card behind a MIG instance cannot be told without NVIDIA's library.
                Err(_) if id.starts_with("MIG-") => None,
                Err(_) => Some(cards.iter().find(|it| {
                    !id.is_empty() && it.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(id))
                })?),
            };
            let near = card.map(|it| self.near(it)).unwrap_or_default();
            Some(Gpu { variables: vec![(name.into(), id.into())], near })
        };
        // As in the vendors' runtimes, an entry that names no card ends the list.
        self.variable(name).unwrap_or_else(all).split(',').map(str::trim).map_while(gpu).collect()
    }
}

/// The value in a file of `NAME VALUE` lines.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([' ', '\t'])).map(str::trim)
}

fn with_variable(mut gpus: Vec<Gpu>, name: &str, value: &str) -> Vec<Gpu> {
    gpus.iter_mut().for_each(|gpu| gpu.variables.push((name.into(), value.into())));
    gpus
}
