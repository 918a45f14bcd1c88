//! Serving `prun-ctl`. Each connection carries one request and one answer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use protocol::link;
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use crate::head::control::{Overview, Request};
use crate::socket::{self, Address};

/// The requests that the head has not answered yet, by their numbers.
#[derive(Clone, Default)]
pub struct Requests(Rc<RefCell<HashMap<u64, oneshot::Sender<Overview>>>>);

impl Requests {
    /// Calls `deliver` for each request, with a new number.
    pub async fn serve(
        self,
        address: Address,
        deliver: impl Fn(u64, Request) + Clone + 'static,
    ) -> io::Result<()> {
        let listener = address.listen()?;
        for number in 0.. {
            let mut stream = socket::accept(&listener).await;
            let (open, deliver) = (self.0.clone(), deliver.clone());
            spawn_local(async move {
                let request = link::receive_one(&mut stream).await.ok()??;
                let (sender, answer) = oneshot::channel();
                open.borrow_mut().insert(number, sender);
                deliver(number, request);
                link::send_one(&mut stream, &answer.await.ok()?).await.ok()
            });
        }
        Ok(())
    }

    pub fn answer(&self, number: u64, overview: Overview) {
        if let Some(sender) = self.0.borrow_mut().remove(&number) {
            _ = sender.send(overview);
        }
    }
}
