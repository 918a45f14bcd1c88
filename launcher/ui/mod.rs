//! Everything that the user reads: the ranks' output, prun's messages, placement diagrams, logs and
//! reports.

pub mod console;
pub mod display;
pub mod message;
pub mod plog;
pub mod report;
