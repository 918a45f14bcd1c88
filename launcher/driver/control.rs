//! Taking requests from `prun-ctl`.

use std::io;

use protocol::link;
use tokio::sync::oneshot;
use tokio::task::spawn_local;

use super::{Events, Work};
use crate::control::socket::{self, Address};

pub async fn serve(address: Address, events: Events) -> io::Result<()> {
    let listener = address.listen()?;
    loop {
        let (mut stream, events) = (socket::accept(&listener).await, events.clone());
        spawn_local(async move {
            let (sender, answer) = oneshot::channel();
            events.push(Work::Control(link::receive_one(&mut stream).await.ok()??, sender));
            link::send_one(&mut stream, &answer.await.ok()?).await.ok()
        });
    }
}
