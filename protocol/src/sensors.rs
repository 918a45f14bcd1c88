//! The sensors that the user sets, and what they report.

use std::time::Duration;

use pmix::{Monitor, Watch};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SensorConfig {
    /// The names of the components that ranks may ask for.
    pub selected: Vec<String>,
    /// The sensors that every rank gets.
    pub watches: Vec<Watch>,
    /// For `--hang-timeout`: a rank is quiet while all of these have run out.
    pub progress: Vec<Monitor>,
}

/// What a sensor saw a rank do. In a message, its text follows "rank 3 on n1".
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Trip {
    #[error("gave no sign of life for {} s", .0.as_secs_f64())]
    Silent(Duration),
    #[error("left {} unchanged for {} s", .0, .1.as_secs_f64())]
    Stale(String, Duration),
    #[error("went past the memory limit of {} MiB", *.0 as f64 / 1_048_576.0)]
    TooLarge(u64),
    #[error("ran out of memory, and the kernel sent SIGKILL")]
    OutOfMemory,
}
