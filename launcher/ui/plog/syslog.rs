//! The system log of the launcher's machine.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixDatagram;

use mca::{Component, Param};
use nix::libc::LOG_USER;
use pmix::Channel;

use super::{Select, Sink};
use crate::head::Record;

pub(super) static COMPONENT: Component<Select> =
    Component::<Select>::new("syslog", "The system log", |settings| {
        Ok(Some(Box::new(Syslog {
            socket: settings.get(&SOCKET)?.value,
            takes_alerts: settings.get(&ALERTS)?.value,
        })))
    })
    .with(&[&SOCKET.declaration, &ALERTS.declaration]);

static SOCKET: Param<OsString> = Param::new("plog_syslog_socket", "/dev/log", "Where it listens");
static ALERTS: Param<bool> = Param::new(
    "plog_syslog_alerts",
    "false",
    "Whether prun's own errors and warnings go there too",
);

/// The longest message that every syslog daemon accepts.
const MAX_DATAGRAM: usize = 1024;

struct Syslog {
    socket: OsString,
    takes_alerts: bool,
}

impl Sink for Syslog {
    fn takes(&self, record: &Record) -> bool {
        record.entry.channel == Channel::Syslog || (record.is_alert && self.takes_alerts)
    }

    fn write(&mut self, record: &Record) -> io::Result<()> {
        let (socket, priority) =
            (UnixDatagram::unbound()?, LOG_USER | i32::from(record.entry.priority));

        super::lines(record).try_for_each(|line| {
            let datagram = format!("<{priority}>prun: {line}");
            let end = datagram.floor_char_boundary(MAX_DATAGRAM);
            socket.send_to(&datagram.as_bytes()[..end], &self.socket).map(drop)
        })
    }
}
