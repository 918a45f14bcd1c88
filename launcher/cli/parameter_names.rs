//! The names of the parameters of prun that several options and variables set.

pub const MAP_BY: &str = "rmaps_base_mapping_policy";
pub const BIND_TO: &str = "rmaps_base_binding_policy";
pub const FORWARD: &str = "pmdl_base_forward";
pub const AGENT: &str = "plm_rsh_agent";
pub const PERSONALITY: &str = "pmdl_base_personality";
