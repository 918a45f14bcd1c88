//! All that reads bytes from another process, behind one entry for the fuzzer and for a seeded test.

use std::time::Instant;

use pmix::{Client, JobInfo, Server};
use rmaps::{AppId, DaemonId, JobId, Layout, NodeId, Proc, Rank};

use daemon::tree::callback::{Answer, Caller};
use daemon::tree::{ListenOptions, Ticket};
use protocol::{Ascending, Descending, link};

/// The first byte chooses the reader. It must neither panic nor take much more memory than the input.
pub fn read(input: &[u8]) {
    let Some((choice, bytes)) = input.split_first() else { return };
    let frame = |words: [[u8; 4]; 4], body: &[u8]| [words.as_flattened(), body].concat();
    let hello = |format: &str| {
        let body = format!("native\0\0\0\0\0\0job\0\0\0\0\x005.0.8\0{format}\0\x01hash\0");
        frame([0, 0, body.len() as u32, 0].map(u32::to_ne_bytes), body.as_bytes())
    };
    // A rare pair of bytes parts one request from the next.
    let requests = || {
        let ends = memchr::memmem::find_iter(bytes, b"\xfe\xfd").chain([bytes.len()]);
        let bodies = ends.scan(0, |start, end| bytes.get(std::mem::replace(start, end + 2)..end));
        Vec::from_iter(
            bodies
                .flat_map(|body| frame([0, 100, body.len() as u32, 0].map(u32::to_be_bytes), body)),
        )
    };
    let pmi = Client::Pmi(Proc { job: JobId::FIRST, rank: Rank(0) });
    let tool = || {
        let body = b"native\0\0\0\0\0\x03\0\0\0\0\0\0\0\x005.0.8\0v41\0\x01hash\0";
        frame([0, 0, body.len() as u32, 0].map(u32::to_ne_bytes), body)
    };
    let (client, said) = match choice % 7 {
        1 if *choice >= 128 => (Client::Pmix(0), [tool(), requests()].concat()),
        0 => (Client::Pmix(0), frame([0, 0, bytes.len() as u32, 0].map(u32::to_ne_bytes), bytes)),
        1 => (Client::Pmix(0), [hello("v41"), requests()].concat()),
        2 => (Client::Pmix(0), [hello("v3"), requests()].concat()),
        3 => (pmi, bytes.into()),
        4 => (
            pmi,
            [
                b"cmd=init pmi_version=2 pmi_subversion=0\n",
                format!("{:<6}", bytes.len()).as_bytes(),
                bytes,
            ]
            .concat(),
        ),
        5 => return drop((link::decode::<Ascending>(bytes), link::decode::<Descending>(bytes))),
        _ => {
            return drop((
                link::decode::<Caller>(bytes),
                link::decode::<Answer>(bytes),
                Ticket::from_text(&String::from_utf8_lossy(bytes)),
                Ticket::from_text(&as_word(bytes)),
                ListenOptions::from_word(&as_word(bytes)),
                link::receive_blocking::<Caller>(&mut &*bytes),
            ));
        }
    };
    let mut server = Server::default();
    server.add_job(job());
    server.handle_bytes(client, &said, Instant::now());
    // What goes to other nodes comes back, so that their readers see it too.
    while let Some(action) = server.poll_action() {
        match action {
            pmix::Action::Report(pmix::Report::Notify(event)) => {
                server.handle_order(pmix::Order::Event(event), Instant::now())
            }
            pmix::Action::Report(pmix::Report::Enter(fence, contribution)) => server.handle_order(
                pmix::Order::Release(
                    fence,
                    Ok(pmix::Release {
                        serial: 1,
                        contributions: contribution.into_iter().collect(),
                    }),
                ),
                Instant::now(),
            ),
            _ => {}
        }
    }
}

/// With the right build and in hex, so that the bytes get past those checks and reach the decoder.
fn as_word(bytes: &[u8]) -> String {
    prm::plm::build::tag(&String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))))
}

/// One rank here, and one elsewhere.
fn job() -> JobInfo {
    let mut layout = Layout::default();
    (0..2).for_each(|node| layout.push(AppId(0), NodeId(node), 1));
    JobInfo {
        id: JobId::FIRST,
        config: pmix::Config::select(&Default::default()).expect("the defaults are valid"),
        namespace: "job".into(),
        layout: layout.into(),
        node_ranks: Default::default(),
        universe: 2,
        hosts: ["a".into(), "b".into()].into(),
        daemons: [DaemonId(0), DaemonId(2)].into(),
        apps: vec![pmix::App {
            command: vec!["app".into()],
            directory: "/".into(),
            process_set: None,
        }],
        origin: None,
        here: (DaemonId(0), Some(NodeId(0))),
        session: "/session".into(),
        localities: Vec::new(),
        own_hostname: None,
        endpoints: None,
        is_tuned: true,
        is_crowded: false,
        sensors: ["heartbeat", "file", "memory"].map(String::from).into(),
        hold: Some(pmix::Hold::App(None)),
    }
}
