//! The head's end of the connections from each prun inside a farm's tasks. The nodes relay their frames.
//!
//! Such a prun first asks for slots. Once it has them, it talks as a `prun --dvm` does.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use bytes::Bytes;
use protocol::{DaemonId, Down, RunDown, RunId, link};
use serde::Serialize;

use super::links::Links;
use crate::dvm::{Frame, Request, Submission};
use crate::head::{ClientAction, Event, OWNER};

/// A daemon, and its number for one of its connections.
type Connection = (DaemonId, u32);

#[derive(Default)]
pub struct InnerLaunches {
    /// Each connection's run, and whether that has been submitted.
    runs: HashMap<Connection, (RunId, bool)>,
    connections: HashMap<RunId, Connection>,
    count: u32,
}

impl InnerLaunches {
    /// Returns the event for the head, if there is one. There is no frame at the end of a connection.
    pub fn receive(
        &mut self,
        from: Connection,
        frame: Option<Bytes>,
        links: &mut Links,
    ) -> Option<Event> {
        match frame.map(|frame| self.decode(from, &frame, links)) {
            Some(Ok(event)) => event,
            _ => {
                let (run, _) = self.runs.remove(&from)?;
                self.connections.remove(&run);
                Some(Event::ClientGone(run))
            }
        }
    }

    fn decode(
        &mut self,
        from: Connection,
        frame: &[u8],
        links: &mut Links,
    ) -> io::Result<Option<Event>> {
        let Some((run, is_submitted)) = self.runs.get_mut(&from) else {
            let (task, need) = link::decode(frame)?;
            self.count += 1;
            let run = RunId(self.count);
            self.runs.insert(from, (run, false));
            self.connections.insert(run, from);
            return Ok(Some(Event::AskForSlots { run, task, need }));
        };
        let run = *run;
        if std::mem::replace(is_submitted, true) {
            return Ok(match link::decode(frame)? {
                Frame::Message(event) => Some(Event::Client(run, event)),
                Frame::Heartbeat => {
                    self.send(run, &Frame::<ClientAction>::Heartbeat, links);
                    None
                }
            });
        }
        let Request::Submit(submission) = link::decode(frame)? else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let Submission { name, request, age, .. } = *submission;
        let now = Instant::now();
        let began = now.checked_sub(age).unwrap_or(now);
        Ok(Some(Event::Submit { run, name, request: request.into(), began }))
    }

    pub fn send(&self, run: RunId, message: &impl Serialize, links: &mut Links) {
        if let (Some(&(daemon, number)), Ok(frame)) =
            (self.connections.get(&run), link::frame(message))
        {
            links.send(daemon, Down::Run(OWNER, RunDown::ToInnerLaunch(number, frame.into())));
        }
    }
}
