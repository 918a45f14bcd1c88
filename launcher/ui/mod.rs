//! All that a person reads: the ranks' output, prun's messages, pictures of a placement, logs and reports.

pub mod console;
pub mod display;
pub mod message;
pub mod plog;
pub mod report;
