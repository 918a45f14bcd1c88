//! Open MPI's parameters that have the same effect as one of prun's options.

use std::ffi::OsStr;

use mca::Settings;

use self::Handling::*;
use super::dialect::Choice;
use super::parameter_names::{BIND_TO, MAP_BY};
use super::table::Setter;
use super::values::{self, count, seconds, switch};
use super::{Error, Ignored, NodeCount, Options, setters, wrappers};
use crate::ui::console::Pattern;
use crate::ui::plog::{BINDINGS, MAP, TAGS};

const DEFAULT_SLOTS: &str = "rmaps_base_default_slots";

enum Handling {
    /// Takes effect if the parameter is true.
    Switch(fn(&mut Options)),
    Value(Setter),
    /// Sets one of prun's parameters. `{}` stands for the value.
    Parameter(&'static str, &'static str),
    /// The parameter is accepted, but prun has nothing that it could change.
    Nothing,
}

/// A name that starts with `orte_` also stands for Open MPI 5's name with `prte_`. In the rows with
/// no effect, a final `*` matches any ending.
type Table = &'static [(&'static [&'static str], Handling)];

/// These parameters would move ranks to other hosts, so they are ignored under prun's own placement
/// rules.
#[rustfmt::skip]
static PLACEMENT_PARAMETERS: Table = &[
    (&["rmaps_base_bynode"], Switch(|o| o.set(MAP_BY, "node"))),
    (&["rmaps_base_byslot"], Switch(|o| o.set(MAP_BY, "slot"))),
    (&["rmaps_base_bycore"], Switch(|o| o.set(MAP_BY, "core"))),
    (&["rmaps_base_pernode", "rmaps_ppr_pernode"], Switch(|o| o.set(MAP_BY, "ppr:1:node"))),
    (&["rmaps_base_schedule_policy"], Parameter(MAP_BY, "{}")),
    (&["rmaps_base_n_pernode", "rmaps_ppr_n_pernode"], Parameter(MAP_BY, "ppr:{}:node")),
    (&["rmaps_base_n_persocket", "rmaps_ppr_n_persocket"], Parameter(MAP_BY, "ppr:{}:package")),
    (&["rmaps_base_pattern", "rmaps_ppr_pattern"], Parameter(MAP_BY, "ppr:{}")),
    (&["orte_default_dash_host"], Value(|o, v| { o.default_hosts = Some(v.display().to_string()); Ok(()) })),
    (&["orte_max_vm_size"], Value(|o, v| count(v).map(|it| o.nodes = o.nodes.or(it.map(NodeCount::AtMost))))),
    (&["orte_set_default_slots"], Parameter(DEFAULT_SLOTS, "{}")),
];

#[rustfmt::skip]
static OTHER_PARAMETERS: Table = &[
    (&["hwloc_base_bind_to_core"], Switch(|o| o.set(BIND_TO, "core"))),
    (&["hwloc_base_bind_to_socket"], Switch(|o| o.set(BIND_TO, "package"))),
    (&["orte_fork_agent", "orte_exec_agent", "odls_base_exec_agent"], Value(wrappers::agent)),
    (&["orte_launch_agent"], Value(setters::launch_agent)),
    (&["orte_local_tmpdir_base", "orte_remote_tmpdir_base"], Parameter("pfexec_base_tmpdir", "{}")),
    (&["orte_fwd_environment"], Value(setters::forward_all)),
    (&["orte_enable_recovery"], Switch(|o| o.keep_going = true)),
    (&["orte_enable_instant_on_support"], Switch(|o| o.set("pnet_base_instant_on", "true"))),
    (&["orte_startup_timeout"], Value(|o, v| seconds(v).map(|it| o.launch_timeout = o.launch_timeout.or((!it.is_zero()).then_some(it))))),
    (&["odls_base_sigkill_timeout"], Value(|o, v| seconds(v).map(|it| _ = o.grace.get_or_insert(it)))),
    (&["ess_base_forward_signals", "ess_hnp_forward_signals"], Value(setters::forwarded_signals)),
    (&["orte_do_not_launch"], Switch(|o| o.views.dry_run = true)),
    (&["orte_display_alloc", "orte_display_devel_alloc", "ras_base_display_alloc", "ras_base_display_devel_alloc"],
        Switch(|o| o.views.allocation = true)),
    (&["rmaps_base_display_devel_map", "rmaps_base_display_diffable_map", "rmaps_base_display_topo_with_map"],
        Switch(|o| o.views.map = true)),
    (&["orte_timestamp_output"], Switch(|o| o.style.timestamps = true)),
    (&["iof_base_redirect_app_stderr_to_stdout"], Switch(|o| o.style.merges = true)),
    (&["orte_xml_output"], Switch(|o| _ = o.style.xml.get_or_insert(None))),
    (&["orte_xml_file"], Value(|o, v| { o.style.xml = Some(Some(v.into())); Ok(()) })),
    (&[
        "orte_assume_same_shell", "orte_debug*", "orte_leave_session_attached", "orte_no_vm", "orte_hetero_nodes",
        "orte_fwd_mpirun_port", "orte_keep_fqdn_hostnames", "orte_retain_aliases", "orte_hostname_*", "orte_node_regex",
        "orte_show_resolved_nodenames", "orte_report_launch_progress", "orte_report_silent_errors", "orte_map_stddiag_*",
        "orte_base_help_aggregate", "orte_silence_shared_fs", "oob_tcp_keepalive_*", "oob_tcp_peer_*", "oob_tcp_rcvbuf",
        "oob_tcp_sndbuf", "oob_tcp_retry_delay", "oob_tcp_max_recon_attempts", "oob_tcp_listen_mode", "oob_tcp_disable_*",
        "oob", "oob_base_verbose", "plm_base_verbose", "ras_base_verbose", "rmaps_base_verbose", "rmaps_base_inherit",
        "rmaps_default_inherit", "rmaps_dist_device", "ras_gridengine_*", "plm_slurm_warning",
        "plm_rsh_assume_same_shell", "plm_rsh_pass_*", "plm_rsh_chdir", "plm_rsh_daemonize_*", "plm_rsh_disable_llspawn",
        "plm_ssh_assume_same_shell", "plm_ssh_pass_*", "plm_ssh_chdir", "plm_ssh_daemonize_*", "plm_ssh_disable_llspawn",
    ], Nothing),
];

pub(super) fn apply(options: &mut Options, settings: &Settings) -> Result<(), Error> {
    options.views.bindings |= settings.get(&BINDINGS)?.value;
    options.views.map |= settings.get(&MAP)?.value;
    if settings.get(&TAGS)?.value {
        options.style.tag.get_or_insert(Pattern::of(Pattern::TAG));
    }
    options.is_command_line_applied = true;
    for (name, setting) in settings.strongest_values() {
        let Some(handling) = handling(name).filter(|_| !setting.value.is_empty()) else { continue };
        let ignored = |hint| Ignored { what: format!("the parameter {name}"), hint };
        if options.dialect.uses_prun_defaults && find(PLACEMENT_PARAMETERS, name).is_some() {
            let ignored = ignored(Choice::how_to_follow("ompi"));
            match handling {
                Parameter(DEFAULT_SLOTS, _) => options.ignored_default_slots = Some(ignored),
                _ => options.ignored.push(ignored),
            }
            continue;
        }
        options.source = setting.source.clone();
        let value: &OsStr = &setting.value;
        let result = match handling {
            Switch(set) => switch(value).map(|is_on| is_on.then(|| set(options))).map(drop),
            Value(set) => set(options, value),
            Parameter(name, template) => {
                options.set(name, values::fill(template, value));
                Ok(())
            }
            Nothing => Ok(()),
        };
        if let Err(expected) = result {
            options.ignored.push(ignored(format!("it must be {expected}")));
        }
    }
    Ok(())
}

/// Whether this file handles the parameter, although no component declares it.
pub fn is_known(name: &str) -> bool {
    handling(name).is_some()
}

fn handling(name: &str) -> Option<&'static Handling> {
    find(PLACEMENT_PARAMETERS, name).or_else(|| find(OTHER_PARAMETERS, name))
}

fn find(table: Table, name: &str) -> Option<&'static Handling> {
    let name = name.strip_prefix("prte_").map_or(name.to_owned(), |rest| format!("orte_{rest}"));
    let has_name = |names: &[&str]| names.iter().any(|it| mca::name_matches(it, name.as_bytes()));
    table.iter().find(|(names, _)| has_name(names)).map(|(_, handling)| handling)
}
