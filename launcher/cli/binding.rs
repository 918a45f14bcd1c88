//! Hydra's and Intel MPI's options for binding ranks to CPUs, memory and GPUs.

use std::ffi::OsStr;

use mca::Source;
use pfexec::MemoryPolicy;
use rmaps::{Domain, Pinning, RangeSet};

use super::options::Options;
use super::parameter_names::BIND_TO;
use super::values::{ParseResult, parsed};

/// The keys of Intel MPI's `-binding`, each with the variable that has the same meaning.
const KEYS: [(&str, &str); 5] = [
    ("pin", "I_MPI_PIN"),
    ("cell", "I_MPI_PIN_CELL"),
    ("domain", "I_MPI_PIN_DOMAIN"),
    ("order", "I_MPI_PIN_ORDER"),
    ("map", "I_MPI_PIN_PROCESSOR_LIST"),
];

/// Handles `-bind-to`. A value that Hydra does not have is read as Open MPI's.
pub fn bind_to(options: &mut Options, value: &OsStr) -> ParseResult {
    let binding = &mut options.binding;
    binding.bind_to = value.display().to_string();
    binding.requested = Pinning::hydra(&binding.bind_to, binding.map_by);
    if binding.requested.is_none() {
        options.set(BIND_TO, value);
    }
    Ok(())
}

pub fn map_by(options: &mut Options, value: &OsStr) -> ParseResult {
    let binding = &mut options.binding;
    binding.map_by = value.to_str().and_then(Domain::parse);
    binding.requested =
        Pinning::hydra(&binding.bind_to, binding.map_by).or(binding.requested.take());
    // Horovod passes `slot`. It needs no warning, since ranks fill the hosts slot by slot anyway.
    if binding.map_by.is_none() && value != "slot" {
        options.ignore(
            "Hydra and Intel MPI map only within a host, as by socket or core:2; \
            use -ppn for the hosts, or --mca dialect ompi for Open MPI's meaning",
        );
    }
    Ok(())
}

/// Gives `-bind-to` Open MPI's meaning if another option names or counts CPUs. Hydra's binding would
/// override that option.
pub fn resolve(options: &mut Options) {
    let names = ["rmaps_base_cpus_per_rank", "rmaps_base_cpu_list", "rmaps_rank_file_path"];
    if names.iter().any(|name| options.is_set(name)) && !options.binding.bind_to.is_empty() {
        options.binding.requested = None;
        options.source = Source::Option("-bind-to".into());
        options.set(BIND_TO, options.binding.bind_to.clone());
    }
}

pub fn binding(options: &mut Options, value: &OsStr) -> ParseResult {
    let export = |item: &str| {
        let (key, value) = item.trim().split_once('=')?;
        let (_, variable) = KEYS.into_iter().find(|(known, _)| *known == key)?;
        let is_order = key == "map" && value.chars().all(char::is_alphabetic);
        Some(format!("{variable}={}{value}", if is_order { "allcores:map=" } else { "" }).into())
    };
    if !value.as_encoded_bytes().contains(&b'=') {
        return bind_to(options, value);
    }
    let exports = |text: &str| text.split_terminator(';').map(export).collect::<Option<Vec<_>>>();
    let expected = "a list of pin=, cell=, domain=, order= and map=, joined by semicolons";
    parsed(value, exports, expected).map(|it| options.exports.extend(it))
}

pub fn cpu_bind(options: &mut Options, value: &OsStr) -> ParseResult {
    match value.to_string_lossy().strip_prefix("list:") {
        Some(sets) => {
            let pinning = Pinning::listed(sets.split(':'));
            options.binding.requested =
                Some(pinning.ok_or("CPUs for each rank, as in list:0-5,7:20-30")?);
        }
        None => options.exports.push([OsStr::new("I_MPI_PIN_DOMAIN"), value].join(OsStr::new("="))),
    }
    Ok(())
}

pub fn memory(options: &mut Options, value: &OsStr) -> ParseResult {
    let policy = |text: &str| {
        let nodes = |list| RangeSet::parse(list).and_then(|it| MemoryPolicy::nodes(it.iter()));
        Some(match text.split_once(':').unwrap_or((text, "")) {
            // This is Linux's default policy.
            ("none" | "firsttouch" | "localalloc", "") => None,
            ("bind", list) => Some(MemoryPolicy::Bind(nodes(list)?)),
            ("interleave", list) => Some(MemoryPolicy::Interleave(nodes(list)?)),
            _ => return None,
        })
    };
    let expected = "none, firsttouch, bind:NODES or interleave:NODES";
    parsed(value, policy, expected).map(|it| options.binding.memory = it)
}

pub fn gpus(options: &mut Options, value: &OsStr) -> ParseResult {
    match value.to_str() {
        Some("auto" | "AUTO") => {}
        Some("0") => options.exports.push("CUDA_VISIBLE_DEVICES=".into()),
        _ => options.set("rmaps_base_gpus_per_rank", value),
    }
    Ok(())
}
