//! The files of a task farm: where its tasks come from, and the log of their tries.

mod array;
mod error;
mod lines;
mod log;
mod reader;
mod record;
mod resume;
mod source;

pub use self::array::Array;
pub use self::error::Error;
pub use self::log::TaskLog;
pub use self::reader::reader;
pub use self::record::format_record;
pub use self::resume::Succeeded;
pub use self::source::Source;
