use super::*;
use crate::admin::session::{IDLE_MILLIS_MAX, REQUEST_MILLIS_MAX, WRITE_MILLIS_MAX};
use crate::admin::{CONNECTIONS_KEPT, Request};

const CHUNKED_SEND: &str = "POST /api/destinations/q/messages HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n\
    8;note\r\n{\"text\":\r\n5\r\n\"hi\"}\r\n0\r\nTrailer: x\r\n\r\n";

fn exchange(rig: &mut Rig, request: &str) -> (String, Option<Output>) {
    let peer = rig.open();
    rig.admin.receive(peer, request.as_bytes());
    rig.settle()
}

#[test]
fn a_standby_is_live_and_says_why_it_is_not_ready() {
    let mut rig = Rig::new();
    assert_eq!(rig.ask("GET /health/ready", &[], "").status, 200);
    rig.absence = Some("standby: waiting for the lock");
    assert_eq!(rig.ask("GET /health/live", &[], "").status, 200);
    for line in ["GET /health/ready", "GET /api/broker"] {
        let reply = rig.ask(line, &[], "");
        assert!(reply.status == 503 && reply.body.contains("waiting for the lock"), "{reply:?}");
    }
    assert!(rig.ask("GET /metrics", &[], "").body.contains("\nwireloop_standby 1\n"));
}

#[test]
fn requests_cut_anywhere_get_the_same_answers_in_order() {
    let requests = format!("{CHUNKED_SEND}GET /health/live HTTP/1.1\r\nConnection: close\r\n\r\n");
    let mut rig = Rig::new();
    for cut in 0..requests.len() {
        let peer = rig.open();
        rig.admin.receive(peer, &requests.as_bytes()[..cut]);
        let (early, _) = rig.settle();
        rig.admin.receive(peer, &requests.as_bytes()[cut..]);
        let (late, end) = rig.settle();
        assert_eq!((early.clone() + &late).matches("HTTP/1.1 200").count(), 2, "cut at {cut}: {early}{late}");
        assert!(late.ends_with("live\n") && end == Some(Output::Close));
    }
    assert_eq!(rig.depth("q"), requests.len() as u64);
}

#[test]
fn damaged_requests_end_in_a_close_and_never_in_a_panic() {
    let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
    let samples = [
        CHUNKED_SEND,
        "GET /api/destinations?sort=-depth&limit=1&after=e30&search=%C3%A9 HTTP/1.1\r\nHost: [::1]:1\r\n\r\n",
        "GET /api/jolokia/read/*:type=Broker,*/Queues,Name/!/ HTTP/1.0\r\n\r\n",
    ];
    for round in 0..1500 {
        let mut bytes = samples[round % samples.len()].as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = if random.bool() { random.u8(..) } else { random.choice(*b"%/!,*0f\r\n").unwrap() };
        }
        let _ = Request::parse(&bytes[..random.usize(..bytes.len())]);
        let peer = rig.open();
        rig.admin.receive(peer, &bytes);
        rig.admin.end_of_input(peer);
        assert_eq!(rig.settle().1, Some(Output::Close), "{}", bytes.escape_ascii());
    }
}

#[test]
fn oversized_and_ambiguous_requests_are_refused_from_their_heads() {
    let send = "POST /api/destinations/q/messages HTTP/1.1\r\n";
    for (request, status) in [
        (format!("GET /{}", "a".repeat(20_000)), 431),
        (format!("{send}Expect: 100-continue\r\nContent-Length: 99999999999999999999999\r\n\r\n"), 413),
        (format!("{send}Transfer-Encoding: chunked\r\n\r\nffffffffffffffff\r\n"), 413),
        (format!("{send}Transfer-Encoding: chunked\r\nContent-Length: 2\r\n\r\n"), 400),
        (format!("{send}Content-Length: 2\r\nContent-Length: 3\r\n\r\n"), 400),
        (format!("{send}Content-Length: -2\r\n\r\n"), 400),
    ] {
        let (written, end) = exchange(&mut Rig::new(), &request);
        assert_eq!((Reply::parse(&written).status, end), (status, Some(Output::Close)), "{request:.80}");
    }
}

#[test]
fn a_client_that_expects_continue_is_told_to() {
    let request =
        "POST /api/destinations/q/messages HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n";
    assert_eq!(exchange(&mut Rig::new(), request), ("HTTP/1.1 100 Continue\r\n\r\n".into(), None));
}

#[test]
fn a_trickling_request_and_an_idle_connection_time_out() {
    let mut rig = Rig::new();
    let peer = rig.open();
    for (wait, bytes) in [(0, b"GE"), (REQUEST_MILLIS_MAX - 1, b"T ")] {
        rig.now += wait;
        rig.admin.receive(peer, bytes);
        assert_eq!(rig.settle(), (String::new(), None));
    }
    rig.now += 1;
    assert_eq!(Reply::parse(&rig.settle().0).status, 408);

    assert_eq!(exchange(&mut rig, "GET /health/live HTTP/1.1\r\n\r\n").1, None);
    rig.now += IDLE_MILLIS_MAX;
    assert_eq!(rig.settle(), (String::new(), Some(Output::Close)));
}

#[test]
fn a_peer_that_does_not_read_gets_one_part_and_is_then_dropped() {
    let mut rig = Rig::new();
    (0..1000).for_each(|n| rig.send(&format!("q{n}"), crate::Message::text("")));
    let peer = rig.begin("GET /metrics", &[], "");
    (0..100).for_each(|_| rig.turn());
    assert!(matches!(rig.admin.poll_output(), Some((_, Output::Bytes(part))) if part.len() < 256 << 10));
    assert_eq!(rig.admin.poll_output(), None);
    rig.admin.receive(peer, &[b'x'; 64 << 10]);
    assert!(!rig.admin.wants_input(peer));
    rig.now += WRITE_MILLIS_MAX;
    assert_eq!(rig.settle().1, Some(Output::Abort));
}

#[test]
fn idle_connections_make_room_for_new_ones() {
    let mut rig = Rig::new();
    let peers: Vec<_> = (0..=CONNECTIONS_KEPT).map(|_| rig.open()).collect();
    assert_eq!(rig.admin.poll_output(), Some((peers[0], Output::Abort)));
}

#[test]
fn head_gets_no_body_and_a_wrong_method_learns_the_right_ones() {
    let mut rig = Rig::new();
    let page = rig.ask("HEAD /", &[], "");
    assert!(page.status == 200 && page.body.is_empty() && page.head.contains("default-src 'none'"));
    let wrong = rig.ask("GET /api/destinations/q/purge", &[], "");
    assert!(wrong.status == 405 && wrong.head.contains("Allow: POST"));
    assert_eq!(rig.ask("GET /console/../Cargo.toml", &[], "").status, 404);
}

#[test]
fn every_file_of_the_console_is_served() {
    let mut rig = Rig::new();
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/admin/console")).unwrap() {
        let name = file.unwrap().file_name();
        assert_eq!(rig.ask(&format!("GET /console/{}", name.display()), &[], "").status, 200, "{name:?}");
    }
}
