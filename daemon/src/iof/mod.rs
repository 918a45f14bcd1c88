//! Input and output forwarding between ranks and the head.
//!
//! Both directions move on credit. So memory stays flat, and a blocked reader holds up only its
//! own stream and not the link.

pub mod input;
mod lines;
pub mod output;
