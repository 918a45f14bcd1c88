//! How much of the launcher's environment goes to the ranks.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use mca::{Environment, Param, Settings};

use crate::{FRAMEWORK, Model, Models, Prun, Scope, scope};

pub(crate) static FORWARD: Param<Forward> = Param::new(
    "pmdl_base_forward",
    "all",
    "Which variables ranks get: all, or those selected by the components and by -x",
);
pub(crate) static EXPORTS: Param<OsString> =
    Param::new("pmdl_base_env_list", "", "Variables as for -x, joined by semicolons")
        .also(&["mca_base_env_list"]);

#[derive(PartialEq, Eq)]
pub(crate) enum Forward {
    All,
    Selected,
}

impl mca::Value for Forward {
    const EXPECTED: &'static str = "all or selected";

    fn parse(text: &OsStr) -> Option<Self> {
        match text.to_str()? {
            "all" => Some(Self::All),
            "selected" => Some(Self::Selected),
            _ => None,
        }
    }
}

/// The launcher's variables that ranks get on any host.
pub fn forwarded(
    environment: Environment,
    settings: &Settings,
) -> Result<Vec<(OsString, OsString)>, mca::Error> {
    let takes_all = settings.get(&FORWARD)?.value == Forward::All;
    let selected = FRAMEWORK.select(settings)?;
    let patterns =
        || selected.iter().flat_map(|it| it.implementation.forwards()).chain(Prun.forwards());
    let is_wanted =
        |name: &OsStr| takes_all || patterns().any(|it| mca::name_matches(it, name.as_bytes()));
    let of_outer_job = Models::select(settings)?.of_outer_job(&environment);
    Ok(environment
        .into_iter()
        .filter(|(name, _)| of_outer_job.iter().all(|it| name != it))
        .filter(|(name, _)| scope(name) == Scope::Job && is_wanted(name))
        .collect())
}

/// The variables that parameters and parameter files export, in the form of `-x` arguments.
pub fn listed_exports(settings: &Settings) -> Result<Vec<OsString>, mca::Error> {
    let list = settings.get(&EXPORTS)?.value;
    let delimiter = settings.undeclared("mca_base_env_list_delimiter");
    let delimiter = delimiter.and_then(|it| it.value.as_bytes().first().copied()).unwrap_or(b';');
    let listed = list.as_bytes().split(|&byte| byte == delimiter).filter(|item| !item.is_empty());
    Ok(listed
        .map(|item| OsStr::from_bytes(item).into())
        .chain(settings.exports.iter().cloned())
        .collect())
}
