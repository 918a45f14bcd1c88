//! Man pages and shell completions, made from the options that the programs really take.

use std::path::Path;
use std::{fs, io};

use clap::CommandFactory;
use clap_complete::Shell;

/// Where each is looked for below `share`.
const SHELLS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/vendor-completions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

pub fn write(share: &Path) -> io::Result<()> {
    let made = |below: &str| fs::create_dir_all(share.join(below)).map(|()| share.join(below));
    for mut command in
        [crate::cli::command(), super::Options::command(), crate::ctl::Options::command()]
    {
        let name = command.get_name().to_owned();
        clap_mangen::generate_to(command.clone(), made("man/man1")?)?;
        for (shell, below) in SHELLS {
            clap_complete::generate_to(shell, &mut command, &name, made(below)?)?;
        }
    }
    Ok(())
}
