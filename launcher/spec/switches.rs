//! Open MPI's parameters for what prun has as options.

use mca::{Declaration, Param, Settings};

use crate::cli::Options;
use crate::console::Pattern;

pub static PARAMS: &[&Declaration] = &[&TAGS.declaration, &BINDINGS.declaration, &MAP.declaration];

static TAGS: Param<bool> =
    Param::new("plog_base_tag_output", "false", "As --tag-output").also(&["orte_tag_output"]);
static BINDINGS: Param<bool> =
    Param::new("plog_base_report_bindings", "false", "As --report-bindings")
        .also(&["hwloc_base_report_bindings"]);
static MAP: Param<bool> = Param::new("plog_base_display_map", "false", "As --display map")
    .also(&["rmaps_base_display_map"]);

pub(super) fn apply(settings: &Settings, options: &mut Options) -> Result<(), mca::Error> {
    options.views.bindings |= settings.get(&BINDINGS)?.value;
    options.views.map |= settings.get(&MAP)?.value;
    if settings.get(&TAGS)?.value {
        options.style.tag.get_or_insert(Pattern::of(Pattern::TAG));
    }
    Ok(())
}
