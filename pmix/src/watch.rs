//! What a sensor is to look for in a rank.

use std::ffi::OsString;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    pub monitor: Monitor,
    /// The name that the rank gave to the sensor.
    pub id: Option<Bytes>,
    /// The code of the event that it raises.
    pub alert: i32,
    /// Whether the rank counts as failed when the sensor trips. If not, the job gets only the event.
    pub is_fatal: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Monitor {
    Heartbeat {
        timeout: Duration,
        counts_output: bool,
    },
    /// The `signs` of life are changes in its size, in the time of writing and in that of reading.
    File {
        path: OsString,
        timeout: Duration,
        signs: [bool; 3],
    },
    /// The limit on resident memory, in bytes.
    Memory(u64),
}

impl Monitor {
    /// The name of the component.
    pub fn sensor(&self) -> &'static str {
        match self {
            Self::Heartbeat { .. } => "heartbeat",
            Self::File { .. } => "file",
            Self::Memory(_) => "memory",
        }
    }

    /// PMIx's event code for this kind of sensor.
    pub fn alert(&self) -> i32 {
        match self {
            Self::Heartbeat { .. } => -109,
            Self::File { .. } => -110,
            Self::Memory(_) => -29,
        }
    }
}
