//! prun as the daemon on another host. Its standard input and output are the link to the head.

use daemon::driver::Driver;
use daemon::link;
use daemon::mailbox::Mailbox;
use daemon::node::Event;
use daemon::protocol::{CheckIn, Up};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use crate::head::status;
use crate::worker;

pub fn serve() -> ! {
    worker::run(false, async |worker, mut signals| {
        let (reader, mut writer) = pfexec::stdio::own_streams()?;
        writer.write_all(prm::plm::GREETING.as_bytes()).await?;
        let (events, inbox) = Mailbox::new();
        let (up, outgoing) = mpsc::unbounded_channel();
        let node = Driver::new(worker, CheckIn::gather(), None, events.clone());
        spawn_local(node.run(inbox, move |message| _ = up.send(message)));

        let pass_signals = async {
            while let Ok(signal) = signals.next().await {
                if signal.asks_to_end() {
                    events.push(Event::Report(Up::Signalled(signal)));
                }
            }
        };
        // Sending ends once the node has. Without the head or the guard there is only cleaning up.
        tokio::select! {
            sent = link::send(writer, outgoing) => Ok(sent.map_or(status::SYSTEM, |()| 0)),
            received = link::receive(BufReader::new(reader), |message| events.push(Event::Head(message))) => {
                received.map(|()| status::SYSTEM)
            }
            () = pass_signals => Ok(status::SYSTEM),
        }
    })
}
