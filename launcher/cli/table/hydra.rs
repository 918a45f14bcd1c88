//! The options of Hydra, MPICH's `mpiexec`. Intel MPI's launcher is derived from it, and has most of them.

use super::Effect::*;
use super::{Section, rare};
use crate::cli::dialect::Dialects;
use crate::cli::values::count;
use crate::cli::{binding, launcher, setters};

#[rustfmt::skip]
pub static SECTIONS: &[Section] = &[
    Section { title: "From Hydra and Intel MPI", dialects: Dialects::HYDRA_AND_INTEL, rows: &[
        rare(&["machines", "machinelist"], "LIST", "As -hosts", Text(setters::hydra_hosts)),
        rare(&["bind-to"], "WHAT", "none, rr, user:0+1,2, or objects as in core:2. Ranks share CPUs when there are too few",
            Checked(binding::bind_to)),
        rare(&["map-by"], "WHAT", "Assign ranks round-robin to these objects, as in socket or core:2",
            Checked(binding::map_by)),
        rare(&["binding"], "WHAT", "As -bind-to, or Intel's list such as 'domain=socket;order=scatter'",
            Checked(binding::binding)),
        rare(&["membind"], "POLICY", "Where ranks get memory: firsttouch, bind:NODES or interleave:NODES",
            Checked(binding::memory)),
        rare(&["rmk"], "NAME", "Where the hosts come from: user, slurm, pbs, lsf or sge", Checked(launcher::resource_manager)),
        rare(&["bootstrap-exec-args", "launcher-exec-args"], "OPTIONS", "More options for the remote shell, or for srun",
            Text(|o, v| o.launcher.arguments = Some(o.setting(v)))),
        rare(&["enable-x"], "", "Have ssh forward X11", Flag(|o| o.launcher.forwards_x11 = true)),
        rare(&["disable-x"], "", "Undo -enable-x", Flag(|o| o.launcher.forwards_x11 = false)),
        rare(&["iface"], "INTERFACE", "The network for prun's own links, and for MPICH's TCP", Text(|o, v| launcher::interface(o, &v))),
        rare(&["usize"], "SIZE", "MPI_UNIVERSE_SIZE: a number; SYSTEM and INFINITE mean the number of slots", Checked(setters::universe)),
        rare(&["outfile"], "PATTERN", "As -outfile-pattern", Checked(|o, v| setters::file_pattern(o, v, 0))),
        rare(&["errfile"], "PATTERN", "As -errfile-pattern", Checked(|o, v| setters::file_pattern(o, v, 1))),
        rare(&["print-all-exitcodes"], "", "At the end, show the status of each rank", Flag(|o| o.views.statuses = true)),
        rare(&["dac"], "", "As --keep-going", Flag(|o| o.keep_going = true)),
        rare(&["enable-auto-cleanup"], "", "Undo --keep-going", Flag(|o| o.keep_going = false)),
        rare(&["debug"], "", "As --verbose", Flag(setters::verbose)),
        rare(&["info"], "", "As --version", Version),
        rare(&["localhost"], "NAME", "Accepted: daemons try all of the launcher's addresses", Nothing),
        rare(&["demux", "topolib"], "NAME", "Accepted: they are about Hydra's own workings", Nothing),
        rare(&["disable-hostname-propagation", "enable-hostname-propagation", "profile"], "", "Accepted, and not needed", Nothing),
        rare(&["nameserver"], "HOST:PORT", "names are shared within one run, so start the programs together, joined by :", Refused),
    ]},
    Section { title: "From Hydra", dialects: Dialects::HYDRA, rows: &[
        rare(&["N"], "N", "As -n", Checked(|o, v| count(v).map(|it| o.program.ranks = it))),
        rare(&["machine"], "LIST", "As -hosts", Text(setters::hydra_hosts)),
        rare(&["order-nodes"], "ORDER", "Use the hosts by ascending or descending slots", Checked(setters::host_order)),
        rare(&["gpus-per-proc", "g"], "N", "As --gpus-per-rank. With 0, ranks see no GPU", Checked(binding::gpus)),
        rare(&["output-from"], "RANK", "As --output-ranks", Checked(setters::output_ranks)),
        rare(&["hybrid-hosts"], "", "Accepted: each host looks for the program itself", Nothing),
        rare(&["memory-alloc-kinds"], "KINDS", "MPICH supports its default kinds; MPI_Session_init can ask for others", Ignored),
        rare(&["pmi-port"], "", "ranks reach prun through the descriptor PMI_FD, so a wrapper must keep that open", Ignored),
        rare(&["gpu-subdevs-per-proc"], "N", "list the tiles in ZE_AFFINITY_MASK, and use -gpus-per-proc", Refused),
        rare(&["pmi_args"], "", "MPICH uses it to start its own mpiexec; start the program with prun -n 1", Refused),
    ]},
];
