//! The server against bytes that no real client sends. Real clients judge the rest, in `tests/`.

use proptest::prelude::*;
use rmaps::{AppId, DaemonId, Layout, NodeId};

use super::*;
use crate::{App, Config};

const CLIENT: Client = Client::Pmix(0);
const FIRST: Proc = Proc { job: JobId(1), rank: Rank(0) };

/// The first of two nodes with two ranks each.
fn server() -> Server {
    let mut layout = Layout::default();
    (0..2).for_each(|node| layout.push(AppId(0), NodeId(node), 2));
    let mut server = Server::default();
    let info = JobInfo {
        id: FIRST.job,
        universe: 4,
        daemons: [DaemonId(1), DaemonId(2)].into(),
        origin: None,
        config: Config::select(&mca::Settings::default()).unwrap(),
        namespace: "job".into(),
        layout: layout.into(),
        node_ranks: Default::default(),
        hosts: ["a".into(), "b".into()].into(),
        apps: vec![App { command: vec!["app".into()], directory: "/".into(), process_set: None }],
        localities: Vec::new(),
        own_hostname: None,
        endpoints: None,
        is_tuned: true,
        is_crowded: true,
        sensors: Vec::new(),
        hold: None,
        here: (DaemonId(1), Some(NodeId(0))),
        session: "/session".into(),
    };
    server.add_job(info);
    server
}

fn hello(namespace: &str, rank: u8, format: &str) -> Vec<u8> {
    let body = [
        b"native\0\0\0\0\0\0",
        namespace.as_bytes(),
        &[0, 0, 0, 0, rank],
        b"4\0",
        format.as_bytes(),
        b"\0\x01hash\0",
    ];
    let body = body.concat();
    [[0, 0, body.len() as u32, 0].map(u32::to_ne_bytes).as_flattened(), &body].concat()
}

fn request(body: &[u8]) -> Vec<u8> {
    [[0, 100, body.len() as u32, 0].map(u32::to_be_bytes).as_flattened(), body].concat()
}

fn answer(server: &mut Server, client: Client, bytes: &[u8]) -> Vec<Action> {
    server.handle_bytes(client, bytes, Instant::now());
    std::iter::from_fn(|| server.poll_action()).filter(|it| *it != Action::Read(client)).collect()
}

#[test]
fn only_a_rank_of_this_node_is_admitted() {
    for (hello, status) in
        [(hello("other", 0, "v41"), Status::NotFound), (hello("job", 2, "v41"), Status::NotFound)]
    {
        let refusal = [Action::Reply(CLIENT, ptl::hello_reply(status)), Action::Drop(CLIENT)];
        assert_eq!(answer(&mut server(), CLIENT, &hello), refusal);
    }
}

#[test]
fn an_unknown_format_is_refused_by_name() {
    let refusal = Action::Report(Report::UnservedProtocol(FIRST, "the format v12".into()));
    assert_eq!(answer(&mut server(), CLIENT, &hello("job", 0, "v12"))[0], refusal);
}

#[test]
fn a_hello_may_come_byte_by_byte() {
    let mut server = server();
    let actions: Vec<_> = hello("job", 1, "v41")
        .iter()
        .flat_map(|&byte| answer(&mut server, CLIENT, &[byte]))
        .collect();
    assert_eq!(actions, [Action::Reply(CLIENT, ptl::hello_reply(Status::Success))]);
}

#[test]
fn an_oversized_message_is_refused_before_its_end() {
    assert_eq!(answer(&mut server(), CLIENT, &[0xff; 16]), [Action::Drop(CLIENT)]);
    let client = Client::Pmi(FIRST);
    assert_eq!(answer(&mut server(), client, &[b'x'; 70_000]), [Action::Drop(client)]);
}

#[test]
fn a_barrier_that_needs_an_ended_rank_is_reported_whichever_comes_first() {
    let second = Proc { rank: Rank(1), ..FIRST };
    let mut early = server();
    early.handle_exit(second);
    assert_eq!(
        answer(&mut early, Client::Pmi(FIRST), b"cmd=barrier_in\n"),
        [Action::Report(Report::Awaited(second))]
    );

    let mut late = server();
    assert_eq!(answer(&mut late, Client::Pmi(FIRST), b"cmd=barrier_in\n"), []);
    late.handle_exit(second);
    assert_eq!(late.poll_action(), Some(Action::Report(Report::Awaited(second))));
}

#[test]
fn a_client_with_too_many_open_requests_is_not_read_until_one_is_answered() {
    let (mut server, client) = (server(), Client::Pmi(FIRST));
    let is_read = |server: &mut Server| {
        Vec::from_iter(std::iter::from_fn(|| server.poll_action())).contains(&Action::Read(client))
    };
    for open in 1..=64 {
        server.handle_bytes(client, b"cmd=lookup_name service=a\n", Instant::now());
        assert_eq!(is_read(&mut server), open < 64);
    }
    server.handle_order(
        Order::Answer(crate::RequestId(1), crate::Answer::Plain(Status::NotFound)),
        Instant::now(),
    );
    assert!(is_read(&mut server));
}

proptest! {
    #[test]
    fn a_garbled_request_leaves_the_connection_working(command in 0..40u8, rest in prop::collection::vec(0..6u8, 0..40)) {
        let mut server = server();
        answer(&mut server, CLIENT, &hello("job", 0, "v41"));
        let actions = answer(&mut server, CLIENT, &request(&[&[2, command], rest.as_slice()].concat()));
        let replies = actions.iter().filter(|action| matches!(action, Action::Reply(..))).count();
        prop_assert!(replies <= 1);
        prop_assert!(server.knows(CLIENT));
    }

    #[test]
    fn a_strangers_bytes_never_pass_for_a_rank(bytes: Vec<u8>) {
        let mut server = server();
        answer(&mut server, CLIENT, &[[0, 0, bytes.len() as u32, 0].map(u32::to_ne_bytes).as_flattened(), &bytes].concat());
        prop_assert!(!server.knows(CLIENT));
    }
}
