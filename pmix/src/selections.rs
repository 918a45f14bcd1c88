//! The ranks' `PMIX_MCA_*` selections of libpmix components.
//!
//! Sites set these to suit another server, such as Slurm's: `PMIX_MCA_psec=munge` is common. With
//! one that leaves out what our server speaks, `PMIx_Init` fails and does not say why.

use std::ffi::OsStr;

use mca::Environment;

/// Each variable, with the components that libpmix 3 to 6 may need to talk to our server.
const NEEDED: [(&str, &[&str]); 6] = [
    ("PMIX_MCA_psec", &["native"]),
    ("PMIX_MCA_gds", &["hash"]),
    ("PMIX_MCA_ptl", &["tcp", "client", "tool"]),
    ("PMIX_MCA_bfrops", &["v3", "v41"]),
    ("PMIX_MCA_psquash", &["native", "flex128"]),
    ("PMIX_MCA_preg", &["native", "raw", "compress"]),
];

/// These are set if the rank has no value, since libpmix's parameter files may hold a selection too.
const DEFAULTS: [(&str, &str); 2] = [("PMIX_MCA_psec", "native"), ("PMIX_MCA_gds", "hash")];

/// Drops each selection that could leave out a needed component.
pub fn correct_selections(environment: &mut Environment) {
    for (name, needed) in NEEDED {
        let is_harmless = |value: &OsStr| {
            let excluded = value.to_str().and_then(|text| text.strip_prefix('^'));
            excluded.is_some_and(|list| list.split(',').all(|it| !needed.contains(&it.trim())))
        };
        if environment.get(OsStr::new(name)).is_some_and(|value| !is_harmless(value)) {
            environment.remove(OsStr::new(name));
        }
    }
    for (name, value) in DEFAULTS {
        environment.entry(name.into()).or_insert_with(|| value.into());
    }
}
