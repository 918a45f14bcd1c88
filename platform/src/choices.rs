//! What the keys of Open MPI's `configure` mean for a build of prun.

use std::collections::BTreeSet;

use crate::file::Keys;

/// Each key, with the features that are left out if the key is set to "no".
const SWITCHES: [(&str, &[&str]); 8] = [
    ("with_slurm", &["prm-slurm", "plm-slurm"]),
    ("with_tm", &["prm-pbs", "plm-tm"]),
    ("with_lsf", &["prm-lsf", "plm-lsf"]),
    ("with_sge", &["prm-gridengine", "plm-gridengine"]),
    ("with_flux", &["prm-flux", "plm-flux"]),
    ("enable_dlopen", &["pdl-dlopen"]),
    ("enable_pty_support", &["pty"]),
    ("enable_orte_static_ports", &["static-ports"]),
];

#[derive(Debug, Default)]
pub struct Choices {
    pub features: BTreeSet<String>,
    pub debug: bool,
    /// The keys, and the entries of `enable_mca_no_build`, that have no meaning for prun.
    pub meaningless: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0} must be yes, no or a directory, not {1:?}")]
pub struct NotASwitch(String, String);

impl Choices {
    pub fn new(keys: &Keys, all: BTreeSet<String>) -> Result<Self, NotASwitch> {
        let mut choices = Self { features: all.clone(), ..Self::default() };
        for (key, value) in keys {
            let is_on = || match value.as_str() {
                "no" => Ok(false),
                "yes" => Ok(true),
                directory if directory.starts_with('/') => Ok(true),
                _ => Err(NotASwitch(key.clone(), value.clone())),
            };
            match (key.as_str(), SWITCHES.iter().find(|(name, _)| name == key)) {
                (_, Some(_)) if is_on()? => {}
                (_, Some((_, features))) => {
                    choices.features.retain(|it| !features.contains(&it.as_str()))
                }
                ("enable_debug", _) => choices.debug = is_on()?,
                ("enable_mca_no_build", _) => value
                    .split(',')
                    .filter(|it| !it.is_empty())
                    .for_each(|entry| choices.leave_out(entry, &all)),
                _ => choices.meaningless.push(key.clone()),
            }
        }
        Ok(choices)
    }

    /// An entry is `FRAMEWORK-COMPONENT`, or a whole framework.
    fn leave_out(&mut self, entry: &str, all: &BTreeSet<String>) {
        let ours = match entry.strip_prefix("ras") {
            Some("-tm") => "prm-pbs".into(),
            Some(component) => format!("prm{component}"),
            None => entry.to_owned(),
        };
        let is_meant = |feature: &String| {
            feature
                .split_once('-')
                .is_some_and(|(framework, _)| [framework, feature].contains(&&*ours))
        };
        self.features.retain(|feature| !is_meant(feature));
        self.meaningless.extend((!all.iter().any(is_meant)).then(|| entry.to_owned()));
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn choices(example: &str) -> Choices {
        let keys =
            crate::file::read(&Path::new(crate::ROOT).join("examples/platform").join(example))
                .unwrap();
        Choices::new(&keys, crate::default_features().unwrap()).unwrap()
    }

    #[test]
    fn each_example_leaves_out_what_it_says() {
        for (example, absent) in [
            ("infiniband", "plm-flux plm-gridengine plm-lsf prm-flux prm-gridengine prm-lsf"),
            (
                "omnipath",
                "plm-flux plm-gridengine plm-lsf plm-tm prm-flux prm-gridengine prm-lsf prm-pbs",
            ),
            ("ethernet", ""),
            (
                "cray-like",
                "pdl-dlopen plm-flux plm-gridengine plm-lsf plm-rsh plm-ssh plm-tm prm-flux prm-gridengine prm-lsf prm-pbs pty static-ports",
            ),
        ] {
            let missing = &crate::default_features().unwrap() - &choices(example).features;
            assert_eq!(Vec::from_iter(missing).join(" "), absent, "{example}");
        }
    }

    #[test]
    fn what_has_no_meaning_is_listed() {
        assert_eq!(choices("cray-like").meaningless, ["btl-tcp", "with_pmi"]);
    }
}
