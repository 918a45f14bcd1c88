//! Deciding who gets each setting: prun, the ranks' MPI library, or their libpmix.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::{Audience, Entry, Error, Listing, Settings, Source, name_matches};

/// The prefixes of Open MPI's launcher parameters, in addition to the names of prun's frameworks.
const LAUNCHER: [&str; 9] =
    ["ras", "plm", "rmaps", "oob", "hwloc_base", "hwloc_default", "hwloc_use", "orte", "prte"];

/// Parameters that have a launcher prefix, but that Open MPI's ranks read themselves.
#[rustfmt::skip]
const READ_BY_MPI: &[&str] = &[
    "orte_base_help_aggregate", "orte_create_session_dirs", "orte_debug", "orte_debug_verbose",
    "orte_execute_quiet", "orte_keep_fqdn_hostnames", "orte_precondition_transports",
    "orte_hostname_cutoff", "hwloc_base_mem_*", "hwloc_base_verbose",
];

/// The parameters that libpmix reads in a framework that prun has too. The framework's name is left
/// off the front.
#[rustfmt::skip]
const READ_BY_PMIX: &[&str] = &[
    "base_verbose", "base_max_*", "base_connection_*", "base_handshake_*", "base_if_*",
    "base_disable_*", "base_ipv*", "base_print_*", "base_remote_*", "base_report_uri",
    "base_default_type", "base_initial_size", "base_threshold_size", "base_limit",
    "base_silence_warning", "base_order", "tcp_*", "usock_*", "ds12_*", "ds21_*", "shmem*", "munge_*",
];

/// A library in the ranks that takes parameters from variables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Library {
    Mpi,
    Pmix,
}

impl Library {
    fn variable(self, name: &str) -> OsString {
        format!("{}_MCA_{name}", if self == Self::Mpi { "OMPI" } else { "PMIX" }).into()
    }
}

/// A setting that will not do what its author expects.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Doubt {
    #[error("prun has no parameter {name}, so it has no effect")]
    Unknown { name: String, place: Source, nearest: Option<&'static str> },
    #[error("the site overrides {name}, so your value has no effect")]
    Overridden { name: String, place: Source },
}

#[derive(Debug, Default)]
pub struct Routes {
    /// Variables for the ranks that come from files and the environment. `-x` overrides them.
    pub weak: Vec<(OsString, OsString)>,
    /// Variables for the ranks that come from the command line and the override file.
    pub strong: Vec<(OsString, OsString)>,
    /// The source of each variable.
    pub sources: HashMap<OsString, Source>,
    pub doubts: Vec<Doubt>,
}

/// Checks all of prun's parameters, even those that this run does not use. Returns the settings
/// that go to the ranks.
pub fn route(settings: &Settings, frameworks: &[Listing]) -> Result<Routes, Error> {
    let declarations = || frameworks.iter().flat_map(Listing::declarations);
    if let Some(bad) = declarations().find(|it| !(it.accepts)(&settings.text(it).value)) {
        return Err(settings.bad_value(bad));
    }
    let mut routes = Routes::default();
    let (mut passed, mut judged) = (HashSet::new(), HashSet::new());
    let mut overrides = Vec::<(&str, &Entry)>::new();
    for entry in settings.entries.iter().rev() {
        let Entry { name, setting, .. } = entry;
        let declared = declarations().find(|it| entry.sets(it));
        let own_name = declared.map_or(name.as_str(), |it| it.name);
        let is_strongest = judged.insert((own_name, entry.audience));
        let (libraries, is_unknown) = match declared {
            Some(_) if is_strongest => (list_for_libpmix(own_name, settings, frameworks)?, false),
            Some(_) => (&[][..], false),
            None => readers(entry, frameworks),
        };
        for &library in libraries.iter().filter(|&&library| passed.insert((library, name))) {
            let is_strong = matches!(setting.source, Source::Option(_) | Source::Override { .. });
            let variables = if is_strong { &mut routes.strong } else { &mut routes.weak };
            variables.push((library.variable(name), library_value(name, &setting.value)));
            routes.sources.insert(library.variable(name), setting.source.clone());
        }
        if is_unknown && is_strongest {
            let names = declarations().flat_map(|it| it.names());
            let distance = |it: &&str| strsim::damerau_levenshtein(it, name);
            let nearest =
                names.min_by_key(distance).filter(|it| distance(it) <= name.len().div_ceil(4));
            let (name, place) = (name.clone(), setting.source.clone());
            routes.doubts.push(Doubt::Unknown { name, place, nearest });
        }
        match (&setting.source, overrides.iter().find(|(it, _)| *it == own_name)) {
            (Source::Override { .. }, _) => overrides.push((own_name, entry)),
            (Source::Option(_) | Source::Variable(_), Some((_, site)))
                if site.setting.value != setting.value =>
            {
                let place = site.setting.source.clone();
                routes.doubts.push(Doubt::Overridden { name: name.clone(), place });
            }
            _ => {}
        }
    }
    routes.doubts.reverse();
    Ok(routes)
}

/// A framework's selection also goes to libpmix if it names one of that library's components.
fn list_for_libpmix(
    name: &str,
    settings: &Settings,
    frameworks: &[Listing],
) -> Result<&'static [Library], Error> {
    let Some(framework) = frameworks.iter().find(|it| it.name() == name) else { return Ok(&[]) };
    let (_, names) = framework.list(settings)?;
    let is_theirs = names.iter().any(|it| framework.in_libpmix.contains(&it.as_str()));
    Ok(if is_theirs { &[Library::Pmix] } else { &[] })
}

/// For a name that prun does not declare: the libraries that get it, and whether it looks like a
/// parameter that was meant for prun.
fn readers(entry: &Entry, frameworks: &[Listing]) -> (&'static [Library], bool) {
    let name = entry.name.as_str();
    let after = |word: &str| name.strip_prefix(word)?.strip_prefix('_');
    let is_among =
        |patterns: &[&str], name: &str| patterns.iter().any(|it| name_matches(it, name.as_bytes()));
    let is_in = |word: &str| name == word || after(word).is_some();
    match (entry.audience, frameworks.iter().find(|it| is_in(it.name()))) {
        (Audience::Mpi, _) => (&[Library::Mpi], false),
        (Audience::Pmix, _) => (&[Library::Pmix], false),
        (Audience::Launcher, _) => (&[], true),
        (_, Some(shared)) if !shared.in_libpmix.is_empty() => (
            &[Library::Pmix],
            !after(shared.name()).is_some_and(|rest| is_among(READ_BY_PMIX, rest)),
        ),
        (_, ours) if ours.is_some() || LAUNCHER.into_iter().any(is_in) => {
            (&[Library::Mpi], !is_among(READ_BY_MPI, name))
        }
        // Both libraries have parameters with these prefixes.
        _ if after("pmix").or(after("mca_base")).is_some() => {
            (&[Library::Mpi, Library::Pmix], false)
        }
        _ => (&[Library::Mpi], false),
    }
}

/// Replaces a leading `!` with `^` in a selection of components, because the libraries accept only
/// `^`. A parameter is such a selection if its name has no `_`.
fn library_value(name: &str, value: &OsStr) -> OsString {
    match value.as_bytes() {
        [b'!', list @ ..] if !name.contains('_') => {
            OsStr::from_bytes(&[b"^", list].concat()).into()
        }
        _ => value.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::framework::tests::TOY;

    fn routed(name: &str, value: &str) -> String {
        let routes = match route(&Settings::given(&[(name, value)]), &[TOY.listing()]) {
            Ok(routes) => routes,
            Err(error) => return error.to_string(),
        };
        let variables = routes
            .strong
            .iter()
            .map(|(name, value)| format!("{}={}", name.display(), value.display()));
        let doubts = routes.doubts.iter().map(|doubt| match doubt {
            Doubt::Unknown { nearest, .. } => format!("{}?", nearest.unwrap_or_default()),
            Doubt::Overridden { .. } => doubt.to_string(),
        });
        variables.chain(doubts).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_name_decides_who_gets_a_value() {
        assert_eq!(routed("orte_depth", "1k"), "");
        assert_eq!(routed("toy", "b,a"), "");
        assert_eq!(routed("toy", "!theirs"), "PMIX_MCA_toy=^theirs");
        assert_eq!(routed("toy_base_verbose", "5"), "PMIX_MCA_toy_base_verbose=5");
        assert_eq!(routed("btl", "!tcp,b"), "OMPI_MCA_btl=^tcp,b");
        assert_eq!(routed("btl_x_text", "!a"), "OMPI_MCA_btl_x_text=!a");
        assert_eq!(routed("orte_base_help_aggregate", "0"), "OMPI_MCA_orte_base_help_aggregate=0");
        assert_eq!(
            routed("mca_base_verbose", "1"),
            "OMPI_MCA_mca_base_verbose=1 PMIX_MCA_mca_base_verbose=1"
        );
    }

    #[test]
    fn an_option_can_decide_instead() {
        assert_eq!(routed("--omca toy", "z"), "OMPI_MCA_toy=z");
        assert_eq!(routed("--pmixmca btl", "z"), "PMIX_MCA_btl=z");
        assert_eq!(routed("--prtemca tox", "z"), "toy?");
    }

    #[test]
    fn a_mistake_in_one_of_ours_does_not_pass_in_silence() {
        assert_eq!(routed("orte_dpeth", "1"), "OMPI_MCA_orte_dpeth=1 orte_depth?");
        assert_eq!(routed("toy_base_dept", "1"), "PMIX_MCA_toy_base_dept=1 toy_base_depth?");
        assert_eq!(routed("orte_depth", "x"), r#"orte_depth must be a whole number, not "x""#);
    }
}
