//! Networks: what each node is connected to.

pub mod pif;
