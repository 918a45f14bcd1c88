//! Networks: what each node is connected to.

mod links;
pub mod pif;

pub use links::{LinkPolicy, NoInterface};
