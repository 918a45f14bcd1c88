//! Asking a running prun command, over its socket.

use std::io;
use std::time::Duration;

use protocol::link;

use crate::head::control::{Opening, Overview, Request};
use crate::socket::Address;

/// Without a `timeout`, it waits until the run answers or ends.
pub fn ask(job: &Address, request: Request, timeout: Option<Duration>) -> io::Result<Overview> {
    let mut stream = job.connect()?;
    stream.set_read_timeout(timeout)?;
    link::send_blocking(&mut stream, &Opening::Request(request))?;
    link::receive_blocking(&mut stream)
}
