//! The two programs beside `prun`: `prun-ctl` and `prun-info`.

pub mod ctl;
pub mod info;
