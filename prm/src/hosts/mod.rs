//! Lists of hosts: from `-H`, a hostfile or a scheduler.

mod allocation;
pub(crate) mod entry;
mod error;
mod file;
mod host;
mod origin;
mod ranges;
mod set;

pub use allocation::{Allocation, Mention};
pub(crate) use entry::expand_names;
pub use entry::{of_names, parse_list};
pub(crate) use error::MAX_HOSTS;
pub use error::{Error, Mistake};
pub use file::{Hostfile, read_hostfile};
pub(crate) use host::this_host;
pub use host::{Host, Slots};
pub use origin::Origin;
pub use ranges::fold;
pub use set::HostSet;
