//! The options for debugging, in every dialect.

use protocol::Hold;
use rmaps::Rank;

use super::Effect::*;
use super::{Section, rare, row};
use crate::cli::dialect::Dialects;
use crate::cli::values::parsed;

#[rustfmt::skip]
pub static SECTIONS: &[Section] = &[Section { title: "Debugging", dialects: Dialects::ALL, rows: &[
    row(&["gdb"], "", "Run each rank under gdb on its node, behind one prompt", Flag(|o| o.debugging.use_gdb())),
    rare(&["pty"], "RANK", "Give this rank prun's terminal, for pdb, IPython or gdb. Ctrl-C goes to it, and Ctrl-\\ ends the job",
        Checked(|o, v| parsed(v, |it| it.parse().ok(), "one rank").map(|it| o.debugging.pty = Some(Rank(it))))),
    rare(&["xterm"], "RANKS", "Give each of these ranks a window, or all; with ! after them, the windows stay",
        Checked(|o, v| o.debugging.set_xterm(v))),
    rare(&["stop-on-exec"], "", "Hold all ranks before their first instruction, until prun-ctl release",
        Flag(|o| o.debugging.hold = Some(Hold::Exec))),
    rare(&["stop-in-init"], "", "Hold them in MPI_Init, PMIx_Init or PMI_Init", Flag(|o| o.debugging.hold = Some(Hold::Init))),
    rare(&["stop-in-app"], "[=POINT]", "Hold them where the program or its MPI library asks for a debugger",
        Optional(|_| false, |o, v| { o.debugging.hold_in_program(v); Ok(()) })),
    rare(&["output-proctable"], "[=FILE]", "Write each rank's host, program and process id, to + for stderr [default: - for stdout]",
        Optional(|word| ["-", "+"].contains(&word), |o, v| { o.debugging.set_table_file(v); Ok(()) })),
]}];
