//! Turning a command line in torchrun's dialect into prun's own options.
//!
//! torchrun runs once on each node. prun can do that too, or run once and start all nodes. `joining`
//! decides which of the two a line means.

use std::env;
use std::ffi::{OsStr, OsString};
use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use mca::{Entry, Environment, Setting, Source};

use super::error::{Error, Ignored};
use super::line::Line;
use super::options::{NodeCount, Options};
use super::parameter_names::{BIND_TO, MAP_BY, PERSONALITY};
use super::platform::{srun_tasks, variable};
use super::torchrun_options::unbracketed;
use super::values::{fill, seconds};
use crate::join::Point;
use crate::ui::console::Pattern;

/// torchrun's defaults.
const GRACE: Duration = Duration::from_secs(30);
const PREFIX: &str = "[${role_name}${local_rank}]:";

const MASTER_ADDR: &str = "MASTER_ADDR";
const MASTER_PORT: &str = "MASTER_PORT";

pub fn resolve(options: &mut Options, line: &Line, environment: &Environment) -> Result<(), Error> {
    options.source = Source::Option("torchrun's dialect".into());
    options.torchrun.is_for_one_node = choose_nodes(options, environment)?;
    place_ranks(options);
    add_python(options, environment)?;
    direct_output(options, environment);

    let asked = line.options().filter(|given| given.name == "personality").last();
    let models = asked.into_iter().flat_map(|given| given.values.clone()).chain(["torch".into()]);
    options.set_from(PERSONALITY, options.setting(Vec::from_iter(models).join(OsStr::new(","))));
    options
        .exports
        .extend(options.torchrun.role.as_ref().map(|it| format!("ROLE_NAME={it}").into()));
    options
        .exports
        .extend(options.torchrun.id.as_ref().map(|it| fill("TORCHELASTIC_RUN_ID={}", it)));
    let of_variable = variable(environment, "TORCH_ELASTIC_SHUTDOWN_TIMEOUT");
    let of_variable = of_variable.and_then(|value| seconds(value.as_ref()).ok());
    options.grace.get_or_insert(of_variable.unwrap_or(GRACE));
    Ok(())
}

/// A job uses all of its hosts, unless the line was written for one node. Returns whether it was.
fn choose_nodes(options: &mut Options, environment: &Environment) -> Result<bool, Error> {
    let most_nodes = options.nodes.map(|count| match count {
        NodeCount::Exactly(max) | NodeCount::AtMost(max) | NodeCount::Between { max, .. } => max,
    });
    let wants_several = most_nodes > Some(1);
    let (torchrun, first) = (&mut options.torchrun, &mut options.programs[0]);
    let names_hosts = !first.hosts.is_empty() || first.hostfile.is_some();
    if torchrun.is_standalone && wants_several {
        return Err(Error::Contradiction("--standalone", "--nnodes"));
    }
    let meets_locally =
        torchrun.meeting_host().or(variable(environment, MASTER_ADDR)).is_some_and(is_loopback);
    let suggests_one_node =
        meets_locally || torchrun.node_rank.is_some() || srun_tasks(environment) == Some(1);
    let is_for_one_node = torchrun.is_standalone
        || most_nodes == Some(1)
        || (!wants_several && !names_hosts && suggests_one_node);

    if options.farm.source.is_some() {
        // The hosts are the farm's, and each task's ranks are on one of them anyway.
        if torchrun.counted_device.is_some() {
            return Err(Error::NotForFarm("--nproc-per-node without a number"));
        }
    } else if is_for_one_node {
        // A command on a compute node stays there, unless it needs the other nodes as spares. A DVM and
        // a farm choose the node themselves.
        let is_placed =
            options.dvm.is_some() || variable(environment, protocol::FARM_VARIABLE).is_some();
        let stays = !names_hosts && !is_placed && options.spare_nodes == 0;
        first
            .hosts
            .extend(variable(environment, "SLURMD_NODENAME").filter(|_| stays).map(Into::into));
        options.nodes.get_or_insert(NodeCount::AtMost(1));
    }
    Ok(is_for_one_node)
}

/// Passes on the user's address and port of rank 0, unless the ranks could not meet there. There is a
/// `point` if nodes join.
pub(super) fn choose_address(
    options: &mut Options,
    point: Option<&Point>,
    environment: &Environment,
) {
    // If node 0 listens on the port, torch's store needs another.
    let is_free =
        |port: u16| !matches!(point, Some(Point::Address { port: taken, .. }) if port == *taken);
    if variable(environment, MASTER_PORT)
        .and_then(|it| it.parse().ok())
        .is_some_and(|it| !is_free(it))
    {
        options.removed.push(MASTER_PORT.into());
    }
    if !options.dialect.is_torchrun() {
        return;
    }
    let port = options.torchrun.master_port.filter(|&port| port > 0 && is_free(port));
    options.exports.splice(..0, port.map(|port| format!("{MASTER_PORT}={port}").into()));
    if let Some(point) = point {
        // An address from elsewhere may not be that of node 0. prun then finds the right one.
        let host = options.torchrun.master_address.as_deref().map(unbracketed);
        let is_node_0 = |it: &&str| matches!(point, Point::Address { host, .. } if host == it);
        options
            .exports
            .splice(..0, host.filter(is_node_0).map(|it| format!("{MASTER_ADDR}={it}").into()));
        return options.removed.push(MASTER_ADDR.into());
    }
    if options.torchrun.endpoint.as_ref().is_some_and(|it| !it.ends_with(":0")) {
        let hint = "this command starts all nodes; --master-port chooses the port of rank 0";
        warn(options, "--rdzv-endpoint", hint);
    }
    let is_for_one_node = options.torchrun.is_for_one_node;
    // torchrun never reads the variable, so a script may export a value that does not fit this job.
    let is_unusable = match is_for_one_node {
        true => srun_tasks(environment).is_some(),
        false => variable(environment, MASTER_ADDR).is_some_and(is_loopback),
    };
    if is_unusable || options.torchrun.master_address.is_some() {
        options.removed.push(MASTER_ADDR.into());
    }
    match options.torchrun.master_address.take() {
        Some(host) if is_loopback(&host) && !is_for_one_node => {
            warn(options, "--master-addr", "other nodes cannot reach it, so prun finds an address")
        }
        Some(host) if !is_loopback(&host) && options.torchrun.is_standalone => {
            warn(options, "--master-addr", "with --standalone the ranks meet at localhost")
        }
        Some(host) => options.exports.push(format!("{MASTER_ADDR}={}", unbracketed(&host)).into()),
        None => {}
    }
}

fn place_ranks(options: &mut Options) {
    let has_mapping = options.is_set(MAP_BY) || options.is_set("rmaps_rank_file_path");
    match options.torchrun.counted_device {
        Some(device) => options.set("rmaps_base_rank_per", device),
        None if has_mapping => {}
        None => {
            for program in options.programs.iter_mut().filter(|it| it.ranks.is_none()) {
                program.ranks_per_node.get_or_insert(1);
            }
        }
    }
    // A rank's data loaders share its CPUs. So only the command line can bind ranks, and not a site's
    // parameters for MPI jobs or the default of a DVM.
    let names_cpus =
        options.is_set("rmaps_base_cpus_per_rank") || options.is_set("rmaps_base_cpu_list");
    if !has_mapping && !names_cpus {
        let unbound = Setting { value: "none".into(), source: options.source.clone() };
        options.derived.push(Entry::derived(BIND_TO, unbound));
    }
}

fn add_python(options: &mut Options, environment: &Environment) -> Result<(), Error> {
    let torchrun = &options.torchrun;
    if torchrun.is_module && torchrun.has_no_python {
        return Err(Error::Contradiction("-m", "--no-python"));
    }
    for command in options.programs.iter_mut().map(|it| &mut it.command) {
        let Some(program) = command.first() else { continue };
        let is_script = !torchrun.has_no_python && program.as_encoded_bytes().ends_with(b".py");
        if is_script || torchrun.is_script || torchrun.is_module {
            let module = torchrun.is_module.then(|| "-m".into());
            command.splice(..0, [python(environment), "-u".into()].into_iter().chain(module));
        }
    }
    Ok(())
}

/// The name of the first Python on `PATH`. Each node looks that name up for itself.
fn python(environment: &Environment) -> OsString {
    let on_path = || {
        env::split_paths(environment.get(OsStr::new("PATH"))?).find_map(|directory| {
            let is_there = |name: &&str| {
                pfexec::locate(name.as_ref(), Some(directory.as_ref()), Path::new(".")).is_ok()
            };
            ["python", "python3"].into_iter().find(is_there)
        })
    };
    variable(environment, "PYTHON_EXEC").or_else(on_path).unwrap_or("python3").into()
}

fn direct_output(options: &mut Options, environment: &Environment) {
    let (torchrun, style) = (&options.torchrun, &mut options.style);
    let (redirected, teed) = (torchrun.redirected, torchrun.teed);
    if teed.contains(&true) {
        let of_variable = variable(environment, "TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE");
        let template = torchrun.prefix.as_deref().or(of_variable).unwrap_or(PREFIX);
        let tag = tag_pattern(template, torchrun.role.as_deref().unwrap_or("default"));
        style.tag = style.tag.take().or(Pattern::for_tags(tag.as_ref()).ok());
    }
    let logged = [0, 1].map(|stream| redirected[stream] || teed[stream]);
    match &torchrun.log_directory {
        Some(directory) => {
            for stream in (0..2).filter(|&stream| logged[stream] || logged == [false; 2]) {
                // The job's name differs for each run and each try, so no log is overwritten.
                style.files[stream] = Some(Pattern::of("/%n/%r/%s.log").after(directory));
                style.hides[stream] = redirected[stream] && !teed[stream];
            }
        }
        None if logged != teed => warn(options, "--redirects", "add --log-dir DIR"),
        None => {}
    }
}

/// Translates the template of a line's prefix into the text of a [`Pattern`].
fn tag_pattern(template: &str, role: &str) -> String {
    let role = role.replace('%', "%%");
    let macros = [("rank", "%r"), ("local_rank", "%l"), ("hostname", "%h"), ("role_name", &role)];
    macros.into_iter().fold(template.replace('%', "%%"), |text, (name, value)| {
        text.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value)
    })
}

fn warn(options: &mut Options, option: &str, hint: &str) {
    options.ignored.push(Ignored { what: option.into(), hint: hint.into() });
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost" || unbracketed(host).parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
}
