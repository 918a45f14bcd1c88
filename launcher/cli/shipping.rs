//! The options that send files to the nodes, and bring results back.

use std::path::PathBuf;

#[derive(Debug, Default)]
pub struct ShipOptions {
    pub sends_programs: bool,
    pub files: Vec<PathBuf>,
    pub folder: Option<PathBuf>,
    /// Where `--collect` puts the results.
    pub destination: Option<PathBuf>,
}
