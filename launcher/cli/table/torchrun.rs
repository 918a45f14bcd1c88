//! The options of PyTorch's torchrun, up to release 2.14, and those for nodes that join, which
//! work in every dialect.

use std::ffi::OsStr;

use pfexec::Signal;
use rmaps::RangeSet;

use super::Effect::*;
use super::{Section, rare};
use crate::cli::Options;
use crate::cli::dialect::Dialects;
use crate::cli::values::{ParseResult, count, items, parsed, seconds};

/// The options of torchrun that prun has in every dialect.
pub const COMMON_WITH_TORCHRUN: &[&str] =
    &["nnodes", "max-restarts", "node-rank", "rdzv-endpoint", "rdzv-id"];

#[rustfmt::skip]
pub static SECTIONS: &[Section] = &[Section { title: "Nodes that join", dialects: Dialects::ALL, rows: &[
    rare(&["node-rank"], "N", "The command runs on each of --nnodes nodes, and this is node N [default: from the platform]",
        Checked(|o, v| count(v).map(|it| o.torchrun.node_rank = Some(it.unwrap_or(0))))),
    rare(&["rdzv-endpoint"], "HOST:PORT", "Where node 0 waits for the others. Without --node-rank, that host is node 0",
        Text(|o, v| o.torchrun.endpoint = Some(v.display().to_string()).filter(|it| !it.is_empty()))),
    rare(&["rdzv-id"], "ID", "Only nodes with this id join. Under torchrun it is also TORCHELASTIC_RUN_ID [default: the platform's, or the command]",
        Text(|o, v| o.torchrun.id = Some(v))),
    rare(&["rdzv-secret-file"], "FILE", "The secret that all nodes have [default: PRUN_SECRET, or ~/.prun/secret]",
        Text(|o, v| o.torchrun.secret_file = Some(v.into()))),
]}, Section { title: "From torchrun", dialects: Dialects::TORCHRUN, rows: &[
    rare(&["nproc-per-node"], "N", "The ranks on each node: a number, or one for each gpu or cpu, or auto [default: 1]",
        Checked(ranks_per_node)),
    rare(&["standalone"], "", "Stay on one node", Flag(|o| o.torchrun.is_standalone = true)),
    rare(&["module", "m"], "", "The program is a Python module", Flag(|o| o.torchrun.is_module = true)),
    rare(&["no-python"], "", "Run the program as it is, even a .py file", Flag(|o| o.torchrun.has_no_python = true)),
    rare(&["run-path"], "", "The program is a Python script, whatever its name", Flag(|o| o.torchrun.is_script = true)),
    rare(&["master-addr"], "HOST", "MASTER_ADDR, which must be the node of rank 0. Nodes that join meet there [default: found by prun]",
        Text(|o, v| o.torchrun.master_address = Some(v.display().to_string()))),
    rare(&["master-port"], "PORT", "MASTER_PORT, unless nodes that join meet there [default: a free port for each try]", Checked(master_port)),
    rare(&["role"], "NAME", "ROLE_NAME [default: default]", Text(|o, v| o.torchrun.role = Some(v.display().to_string()))),
    rare(&["virtual-local-rank"], "", "Each rank sees only its own GPU, and its LOCAL_RANK is 0",
        Flag(|o| { o.set("rmaps_base_gpus_per_rank", "1"); o.set("pmdl_torch_virtual_local_rank", "true") })),
    rare(&["shutdown-timeout"], "SECONDS", "As --grace [default: 30]", Checked(|o, v| seconds(v).map(|it| o.grace = Some(it)))),
    rare(&["signals-to-handle"], "SIGNALS", "Accepted for the signals that prun passes on anyway", Text(|o, v| signals(o, &v))),
    rare(&["log-dir"], "DIR", "Copy output to DIR/JOB/RANK/stdout.log and stderr.log",
        Text(|o, v| o.torchrun.log_directory = Some(v))),
    rare(&["redirects", "r"], "STREAMS", "Write these only to the log files: 1 for output, 2 for errors, 3 for both",
        Checked(|o, v| streams(o, v).map(|it| o.torchrun.redirected = it))),
    rare(&["tee", "t"], "STREAMS", "Write these to the log files, and show them with a prefix",
        Checked(|o, v| streams(o, v).map(|it| o.torchrun.teed = it))),
    rare(&["log-line-prefix-template"], "TEXT", "That prefix, with ${rank}, ${local_rank}, ${role_name} and ${hostname}",
        Text(|o, v| o.torchrun.prefix = Some(v.display().to_string()))),
    rare(&["local-ranks-filter"], "RANKS", "Show only these local ranks' output, as in 0,1", Checked(local_ranks)),
    rare(&["rdzv-backend", "rdzv-conf", "monitor-interval", "start-method"], "VALUE", "Accepted: they are about torchrun's own workings", Nothing),
    rare(&["local-addr"], "HOST", "prun finds an address that all nodes reach, or takes it from --master-addr", Ignored),
    rare(&["numa-binding"], "MODE", "use --bind-to numa, or --map-by device=gpu with --virtual-local-rank", Ignored),
    rare(&["event-log-handler", "logs-specs"], "NAME", "prun loads no Python plug-ins; --report FILE has the job's record", Ignored),
    rare(&["duplicate-stdout-filters", "duplicate-stderr-filters"], "WORDS", "search the files of --log-dir instead", Ignored),
    rare(&["print-completion"], "SHELL", "prun's completions are installed with it", Refused),
]}];

fn ranks_per_node(options: &mut Options, value: &OsStr) -> ParseResult {
    options.torchrun.counted_device = match value.to_str() {
        Some("gpu" | "xpu") => Some("gpu"),
        Some("cpu") => Some("cpu"),
        Some("auto") => Some("auto"),
        _ => None,
    };
    options.program.ranks_per_node = match options.torchrun.counted_device {
        Some(_) => None,
        None => Some(count(value).ok().flatten().ok_or("a number from 1, gpu, cpu or auto")?),
    };
    Ok(())
}

/// With port 0, prun chooses one.
fn master_port(options: &mut Options, value: &OsStr) -> ParseResult {
    let port: u16 = parsed(value, |text| text.parse().ok(), "a port number")?;
    options.torchrun.master_port = Some(port);
    Ok(())
}

fn signals(options: &mut Options, list: &OsStr) {
    let is_handled = |name: &OsStr| {
        let signal = name.to_str().and_then(|name| Signal::named(name.trim()));
        signal.is_some_and(Signal::is_passed_on)
    };
    if !items(list).all(is_handled) {
        options.ignore(
            "prun passes on INT, TERM, HUP, QUIT, USR1, USR2, ALRM, XCPU and the real-time signals",
        );
    }
}

/// Returns whether the value names standard output, and whether it names standard error.
fn streams(options: &mut Options, value: &OsStr) -> ParseResult<[bool; 2]> {
    if value.as_encoded_bytes().contains(&b':') {
        options.ignore(
            "give one value for all ranks; --local-ranks-filter chooses those that are shown",
        );
        return Ok([false; 2]);
    }
    let bits = parsed(value, |text| text.parse::<u8>().ok().filter(|&it| it < 4), "0, 1, 2 or 3")?;
    Ok([bits & 1 != 0, bits & 2 != 0])
}

fn local_ranks(options: &mut Options, value: &OsStr) -> ParseResult {
    let parse = || parsed(value, RangeSet::parse, "local ranks, as in 0,1");
    options.style.local_ranks = (!value.is_empty()).then(parse).transpose()?;
    Ok(())
}
