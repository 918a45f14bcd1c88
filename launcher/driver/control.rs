//! Serving `prun-ctl`. A connection carries one request and one answer, or else a session with gdb.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use protocol::{GdbCommand, GdbEvent, GdbOrder, SessionId, link};
use rmaps::{RangeSet, Rank};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::{oneshot, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::head::ClientEvent;
use crate::head::control::{Opening, Overview};
use crate::socket::{self, Address};

/// How long the end of a run waits for a prompt that does not read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// The connections that wait for the head, by their numbers.
#[derive(Clone, Default)]
pub struct Requests {
    unanswered: Rc<RefCell<HashMap<u64, oneshot::Sender<Overview>>>>,
    /// Each gdb has at most one piece of output in these queues, and one more when it ends.
    sessions: Rc<RefCell<HashMap<SessionId, GdbEvents>>>,
    /// The task of each session holds a receiver.
    session_tasks: watch::Sender<()>,
}

type GdbEvents = UnboundedSender<(Rank, GdbEvent)>;

impl Requests {
    pub async fn serve(
        self,
        address: Address,
        send: impl Fn(ClientEvent) + Clone + 'static,
    ) -> io::Result<()> {
        let listener = address.listen()?;
        for number in 0.. {
            let stream = socket::accept(&listener).await;
            spawn_local(self.clone().serve_one(stream, number, send.clone()));
        }
        Ok(())
    }

    async fn serve_one(
        self,
        mut stream: UnixStream,
        number: u64,
        send: impl Fn(ClientEvent),
    ) -> Option<()> {
        match link::receive_one(&mut stream).await.ok()?? {
            Opening::Request(request) => {
                let (sender, answer) = oneshot::channel();
                self.unanswered.borrow_mut().insert(number, sender);
                send(ClientEvent::Control(number, request));
                link::send_one(&mut stream, &answer.await.ok()?).await.ok()
            }
            Opening::Gdb(ranks, command) => {
                self.serve_session(stream, SessionId(number), (ranks, command), send).await;
                Some(())
            }
        }
    }

    async fn serve_session(
        &self,
        stream: UnixStream,
        session: SessionId,
        (ranks, command): (RangeSet, Arc<GdbCommand>),
        send: impl Fn(ClientEvent),
    ) {
        let order = |ranks, order| send(ClientEvent::Gdb(session, ranks, order));
        let ((reader, mut writer), (sender, mut events)) =
            (stream.into_split(), mpsc::unbounded_channel());
        let _counts_as_open = self.session_tasks.subscribe();
        self.sessions.borrow_mut().insert(session, sender);
        order(ranks.clone(), GdbOrder::Start(command));
        let forward_events = async {
            while let Some(event) = events.recv().await
                && link::send_one(&mut writer, &event).await.is_ok()
            {
                if let (Rank(rank), GdbEvent::Output(_)) = event {
                    order((rank..rank + 1).into(), GdbOrder::Credit);
                }
            }
        };
        tokio::select! {
            () = forward_events => {}
            _ = link::receive(reader, |(ranks, next)| order(ranks, next)) => {}
        }
        self.sessions.borrow_mut().remove(&session);
        order(ranks, GdbOrder::Stop);
    }

    pub fn answer(&self, number: u64, overview: Overview) {
        if let Some(sender) = self.unanswered.borrow_mut().remove(&number) {
            _ = sender.send(overview);
        }
    }

    pub fn pass_on(&self, session: SessionId, rank: Rank, event: GdbEvent) {
        _ = self.sessions.borrow().get(&session).map(|events| events.send((rank, event)));
    }

    /// Ends the sessions, and calls `done` once their last events have been written.
    pub fn finish(self, done: impl FnOnce() + 'static) {
        self.sessions.borrow_mut().clear();
        if self.session_tasks.is_closed() {
            return done();
        }
        spawn_local(async move {
            _ = timeout(FLUSH_TIMEOUT, self.session_tasks.closed()).await;
            done()
        });
    }
}
