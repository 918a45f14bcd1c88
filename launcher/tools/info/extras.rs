//! Man pages and shell completions, generated from the programs' option tables.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::roff::{Roff, bold, roman};

use crate::cli::manual;

/// Each shell, and the directory below `share` in which it looks for completions.
const SHELLS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/vendor-completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

pub fn write(share: &Path) -> io::Result<()> {
    let create_dir = |subdirectory: &str| {
        fs::create_dir_all(share.join(subdirectory)).map(|()| share.join(subdirectory))
    };
    let pages = create_dir("man/man1")?;
    for mut command in
        [manual::command(), super::Options::command(), crate::tools::ctl::Options::command()]
    {
        let name = command.get_name().to_owned();
        clap_mangen::generate_to(command.clone(), &pages)?;
        for (shell, subdirectory) in SHELLS {
            let path =
                clap_complete::generate_to(shell, &mut command, &name, create_dir(subdirectory)?)?;
            if shell == Shell::Bash {
                // In parts of the script, clap_complete 4.6 treats `prun-ctl` as a subcommand of `prun`.
                fs::write(&path, fs::read_to_string(&path)?.replace("prun__subcmd__", "prun__"))?;
            }
        }
    }
    appendices().to_writer(&mut File::options().append(true).open(pages.join("prun.1"))?)
}

fn appendices() -> Roff {
    let mut page = Roff::new();
    for (title, entries) in manual::APPENDICES {
        page.control("SH", [title]);
        for &(term, meaning) in entries {
            page.control("TP", []).text([bold(term)]).text([roman(meaning)]);
        }
    }
    page
}
