//! Hydra's and Intel MPI's options and variables for finding hosts and starting daemons on them.

use std::ffi::{OsStr, OsString};

use mca::{Environment, Setting, Source, Value};

use super::dialect::Dialect;
use super::options::{LaunchMethod, Options};
use super::parameter_names::AGENT;
use super::values::{ParseResult, parsed};

/// Slurm 23.11 and later put this argument into Hydra's variables in every allocation. Only srun
/// understands it, and prun passes it to srun anyway.
const EXTERNAL_LAUNCHER_FLAG: &str = "--external-launcher";

pub fn choose(options: &mut Options, value: &OsStr) -> ParseResult {
    let method = match value.to_str().unwrap_or_default() {
        // Intel MPI forks only the ranks that are on this machine anyway.
        "fork" if options.dialect.rules() == Dialect::Intel => return Ok(()),
        "fork" => LaunchMethod::Fork,
        "ssh" | "pdsh" => LaunchMethod::Ssh,
        "rsh" => LaunchMethod::Rsh,
        "slurm" | "srun" => LaunchMethod::Scheduler("slurm"),
        "pbs" | "pbsdsh" => LaunchMethod::Scheduler("tm"),
        "lsf" | "blaunch" => LaunchMethod::Scheduler("lsf"),
        "sge" | "qrsh" => LaunchMethod::Scheduler("gridengine"),
        _ => return Err("ssh, rsh, fork, slurm, pbs, lsf or sge".into()),
    };
    options.launcher.method = Some((method, options.source.clone()));
    Ok(())
}

pub fn resolve(options: &mut Options, environment: &Environment) {
    options.launcher.is_in_slurm = environment.contains_key(OsStr::new("SLURM_JOB_NODELIST"));
    let method = options.launcher.method.clone();
    let is_srun = match method {
        Some((method, _)) => method == LaunchMethod::Scheduler("slurm"),
        None => options.launcher.is_in_slurm,
    };
    // Options for another scheduler's command, such as blaunch, are not for ssh.
    let uses_arguments = is_srun || !options.launcher.is_scheduler();
    let mut arguments = options.launcher.arguments.take().filter(|_| uses_arguments);
    if let Some(Setting { value, .. }) = &mut arguments {
        *value = value.to_string_lossy().replace(EXTERNAL_LAUNCHER_FLAG, "").trim().into();
    }
    if options.launcher.forwards_x11 && !is_srun {
        let source = Source::Option("-enable-x".into());
        arguments.get_or_insert(Setting { value: OsString::new(), source }).value.push(" -X");
    }
    if let Some(arguments) = arguments.filter(|it| !it.value.is_empty()) {
        options.set_from(if is_srun { "plm_slurm_args" } else { "plm_rsh_args" }, arguments);
    }

    let Some((method, source)) = method else { return };
    let components = match method {
        LaunchMethod::Ssh | LaunchMethod::Rsh => "ssh,rsh",
        LaunchMethod::Fork => "isolated",
        // A scheduler that a variable names is not forced. A site's environment module sets that
        // variable on login nodes too, where there is no allocation.
        LaunchMethod::Scheduler(_) if !matches!(source, Source::Option(_)) => return,
        LaunchMethod::Scheduler(name) => name,
    };
    if method == LaunchMethod::Rsh && !options.is_set(AGENT) {
        options.set_from(AGENT, Setting { value: "rsh".into(), source: source.clone() });
    }
    options.set_from("plm", Setting { value: components.into(), source });
}

pub fn resource_manager(options: &mut Options, value: &OsStr) -> ParseResult {
    let components = match value.to_str().unwrap_or_default() {
        "user" => "local",
        "slurm" => "slurm,local",
        "pbs" => "pbs,local",
        "lsf" => "lsf,local",
        "sge" => "gridengine,local",
        _ => {
            return Err(
                "user, slurm, pbs, lsf or sge (give another scheduler's hosts with -f)".into()
            );
        }
    };
    options.set("prm", components);
    Ok(())
}

pub fn interface(options: &mut Options, name: &OsStr) {
    options.set("pif_base_include", name);
    let variable = [OsStr::new("MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE"), name];
    options.exports.insert(0, variable.join(OsStr::new("=")));
}

/// To Intel MPI, 0 and -1 mean that there is no tree.
pub fn fanout(options: &mut Options, value: &OsStr) -> ParseResult {
    let width = parsed(value, |text| text.parse::<i32>().ok(), "a number")?;
    options.set("plm_base_fanout", if width > 0 { width } else { i32::MAX }.to_string());
    Ok(())
}

/// Handles a port range, which is `MIN:MAX`, or 0 for any port.
pub fn ports(options: &mut Options, value: &OsStr) -> ParseResult {
    let range = |text: &str| {
        let (low, high) = text.split_once([':', ',']).unwrap_or((text, text));
        Some((low.trim().parse::<u16>().ok()?, high.trim().parse::<u16>().ok()?))
            .filter(|(low, high)| low <= high)
    };
    let (low, high) = parsed(value, range, "ports, as in 10000:10100")?;
    if low > 0 && cfg!(feature = "static-ports") {
        options.set("pif_base_ports", format!("{low}-{high}"));
    }
    Ok(())
}

/// Handles the variable that names the remote shell. Some sites set it to a scheduler's command. Such a
/// value is ignored, since prun finds that command itself.
pub fn agent(options: &mut Options, value: &OsStr) -> ParseResult {
    let words =
        Vec::<OsString>::parse(value).filter(|words| !words.is_empty()).ok_or("a command")?;
    if !options.launcher.is_scheduler() && !std::path::Path::new(&words[0]).ends_with("srun") {
        options.set(AGENT, value);
    }
    Ok(())
}
