//! Settings that give Open MPI facts that only the launcher knows. They never override a choice of
//! the user or the site.
//!
//! A variable has priority over the library's parameter files, so those files are read first. prun
//! may add to an exclusion list that they set. It does not change anything else that they set, or
//! anything that was given through prun.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use mca::Environment;

use super::installation::{self, FILE};
use crate::{Context, Variables, text};

const PREFIX: &str = "OMPI_MCA_";
/// The components that take a long time to search for hardware, by framework.
const PROBES: [(&str, &[&str]); 5] = [
    ("OMPI_MCA_pml", &["cm", "ucx"]),
    ("OMPI_MCA_btl", &["ofi", "openib", "uct", "usnic", "smcuda"]),
    ("OMPI_MCA_osc", &["ucx"]),
    ("OMPI_MCA_coll", &["hcoll", "ucc"]),
    ("OMPI_MCA_accelerator", &["cuda", "rocm"]),
];
/// A user who sets one of these variables wants such a component, even without the hardware.
const SIGNS_OF_INTENT: [&str; 7] = [
    "UCX_",
    "FI_",
    "PSM",
    "OMPI_MCA_pml_ucx",
    "OMPI_MCA_mtl_",
    "OMPI_MCA_opal_common_",
    "OMPI_MCA_btl_ofi",
];
const WITHOUT_EXCHANGE: [(&str, u8); 3] = [
    ("OMPI_MCA_pmix_base_async_modex", 1),
    ("OMPI_MCA_pmix_base_collect_data", 0),
    ("OMPI_MCA_async_mpi_init", 1),
];
const EXCLUDED_INTERFACES: &str = "OMPI_MCA_btl_tcp_if_exclude";

pub fn variables(context: &Context<'_>, environment: &Environment) -> Variables {
    let found = context
        .is_tuned
        .then(|| installation::configuration(context.libraries, environment))
        .flatten();
    let is_misled = context.is_tuned && !context.misleading.is_empty();
    if found.is_none() && !is_misled && !context.is_instant_on {
        return Vec::new();
    }
    let directory = found.as_deref().unwrap_or(installation::SYSTEM.as_ref());
    let Some(choices) = Choices::read(directory, environment) else { return Vec::new() };

    let mut variables = Variables::new();
    if context.is_instant_on {
        let open = WITHOUT_EXCHANGE.into_iter().filter(|(name, _)| choices.get(name).is_none());
        variables.extend(open.map(|(name, value)| (name, text(value))));
    }
    if is_misled
        && [EXCLUDED_INTERFACES, "OMPI_MCA_btl_tcp_if_include"]
            .iter()
            .all(|it| choices.get(it).is_none())
    {
        // The first two are the library's own default.
        variables.push((
            EXCLUDED_INTERFACES,
            format!("127.0.0.1/8,sppp,{}", context.misleading.join(",")).into(),
        ));
    }
    if found.is_some() && !context.has_hardware && !choices.want_a_probe() {
        variables.extend(
            PROBES
                .into_iter()
                .filter_map(|(name, probes)| Some((name, choices.excluding(name, probes)?.into()))),
        );
    }
    variables
}

/// What the user and the site have set, by variable name.
struct Choices {
    /// The values from the environment, or from the site's override file.
    firm: HashMap<String, String>,
    filed: HashMap<String, String>,
}

impl Choices {
    fn read(directory: &Path, environment: &Environment) -> Option<Self> {
        let read = |path: PathBuf| {
            Some(
                mca::read_library_file(&path)?
                    .into_iter()
                    .map(|(name, value)| (format!("{PREFIX}{name}"), value)),
            )
        };
        let home = Path::new(environment.get(OsStr::new("HOME")).map_or(OsStr::new("/"), |it| it));
        let given = environment
            .iter()
            .map(|(name, value)| (name.display().to_string(), value.display().to_string()));
        let choices = Self {
            firm: given.chain(read(directory.join("openmpi-mca-params-override.conf"))?).collect(),
            filed: read(directory.join(FILE))?
                .chain(read(home.join(".openmpi/mca-params.conf"))?)
                .collect(),
        };
        // These parameters make Open MPI read other files.
        let redirects = |name: &String| name.starts_with("OMPI_MCA_mca_") && name.contains("_file");
        let is_complete = !choices.names().any(redirects);
        is_complete.then_some(choices)
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.firm.keys().chain(self.filed.keys())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.firm.get(name).or(self.filed.get(name)).map(String::as_str)
    }

    fn want_a_probe(&self) -> bool {
        let included =
            |name| self.get(name).filter(|list| !list.is_empty() && !list.starts_with('^'));
        let is_named = |(name, probes): (_, &[&str])| {
            included(name).is_some_and(|list| list.split(',').any(|it| probes.contains(&it.trim())))
        };
        let shuns_ob1 = self
            .get("OMPI_MCA_pml")
            .is_some_and(|list| list.starts_with('^') && list.contains("ob1"));
        PROBES.into_iter().any(is_named)
            || included("OMPI_MCA_mtl").is_some()
            || shuns_ob1
            || self.names().any(|name| SIGNS_OF_INTENT.iter().any(|it| name.starts_with(it)))
    }

    /// The framework's selection, with `probes` excluded too. `None` if prun must not change it.
    fn excluding(&self, framework: &str, probes: &[&str]) -> Option<String> {
        let filed = match self.filed.get(framework) {
            _ if self.firm.contains_key(framework) => return None,
            Some(list) if !list.is_empty() => list.strip_prefix('^')?,
            _ => "",
        };
        let mut names = Vec::from_iter(filed.split_terminator(',').map(str::trim));
        names.extend(Vec::from_iter(probes.iter().filter(|it| !names.contains(it))));
        Some(format!("^{}", names.join(",")))
    }
}
