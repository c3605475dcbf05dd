use super::*;

/// The example of RFC 6455, whose key is answered with `s3pPLMBiTxaQ9kYGzzhZRbK+xOo=`.
const REQUEST: &str = "GET /stomp HTTP/1.1\r\nHost: mq.example.com:61614\r\nUpgrade: WebSocket\r\n\
    Connection: keep-alive, Upgrade\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n";

fn response_to(extra: &str, origins: Origins) -> String {
    let (mut websocket, mut out) = (WebSocket::new(origins.into()), Outbound::default());
    websocket.unwrap(&mut format!("{REQUEST}{extra}\r\n").into_bytes(), &mut out);
    let response = String::from_utf8(out.bytes).unwrap();
    assert_eq!(websocket.has_ended(), !response.starts_with("HTTP/1.1 101"));
    response
}

fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let mask = [0x37, 0xFA, 0x21, 0x3D];
    let len = match payload.len() {
        len @ ..126 => vec![0x80 | len as u8],
        len @ 126..65536 => [&[0x80 | 126][..], &(len as u16).to_be_bytes()].concat(),
        len => [&[0x80 | 127][..], &(len as u64).to_be_bytes()].concat(),
    };
    let masked = payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask);
    [first].into_iter().chain(len).chain(mask).chain(masked).collect()
}

fn opened() -> Box<WebSocket> {
    let mut websocket = WebSocket::new(Arc::default());
    websocket.state = State::Header;
    websocket
}

#[test]
fn the_handshake_picks_the_newest_stomp_and_refuses_other_subprotocols() {
    let response = response_to("Sec-WebSocket-Protocol: v10.stomp, v12.stomp\r\n", Origins::default());
    assert!(
        response.contains("Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n")
            && response.contains("Protocol: v12.stomp\r\n")
    );
    assert!(!response_to("", Origins::default()).contains("Sec-WebSocket-Protocol"));
    assert!(response_to("Sec-WebSocket-Protocol: wamp\r\n", Origins::default()).starts_with("HTTP/1.1 400"));
    assert!(
        response_to("Sec-WebSocket-Protocol: mqtt\r\n", Origins::default()).contains("Protocol: mqtt\r\n")
    );
    let long = format!("Cookie: {}\r\n", "x".repeat(REQUEST_LEN_MAX));
    assert!(response_to(&long, Origins::default()).contains("is over 32768 bytes"));
}

#[test]
fn only_local_pages_the_brokers_own_host_or_listed_origins_may_connect() {
    let allows = |origin: &str, allowed: &[&str], is_listener_loopback| {
        let origins =
            Origins { allowed: allowed.iter().map(|it| it.to_string()).collect(), is_listener_loopback };
        response_to(&format!("Origin: {origin}\r\n"), origins).starts_with("HTTP/1.1 101")
    };
    assert!(allows("http://localhost:3000", &[], true) && allows("http://[::1]:3000", &[], true));
    assert!(allows("https://MQ.example.com", &[], false));
    assert!(!allows("https://mq.example.com", &[], true), "that name was pointed at loopback");
    for foreign in ["https://example.org", "null", "http://localhost.example.org", "file://"] {
        assert!(!allows(foreign, &[], false), "{foreign}");
    }
    assert!(allows("https://shop.example", &["https://shop.example"], true) && allows("null", &["*"], true));
    assert!(!allows("http://localhost", &["https://shop.example"], true));
}

#[test]
fn a_stream_cut_anywhere_gives_the_same_payload_and_answers() {
    let long: Vec<u8> = (0..70_000_u32).map(|number| number as u8).collect();
    let stream = [
        format!("{REQUEST}\r\n").into_bytes(),
        frame(0x01, b"SEND\n"),
        frame(0x89, b"ping"),
        frame(0x00, b""),
        frame(0x80, &long[..301]),
        frame(0x82, &long),
        frame(0x88, &[3, 232]),
        frame(0x81, b"after the close"),
    ]
    .concat();
    for piece_len in [1, 2, 3, 5, 13, 14, 15, 200, 4096, stream.len()] {
        let (mut websocket, mut out, mut payload) =
            (WebSocket::new(Arc::default()), Outbound::default(), Vec::new());
        for piece in stream.clone().chunks_mut(piece_len) {
            let len = websocket.unwrap(piece, &mut out);
            payload.extend_from_slice(&piece[..len]);
        }
        assert!(payload == [b"SEND\n", &long[..301], &long].concat(), "{piece_len}");
        assert!(out.bytes.ends_with(b"\r\n\r\n\x8A\x04ping"));
        assert!(matches!(websocket.take_close_reason(), Some(CloseReason::Finished)));
    }
}

#[test]
fn frames_that_break_the_protocol_end_it_with_code_1002() {
    let unmasked = vec![0x81, 1, b'x'];
    let interleaved = [frame(0x01, b"a"), frame(0x81, b"b")].concat();
    let bad =
        [frame(0xC1, b"x"), frame(0x83, b"x"), frame(0x80, b"x"), frame(0x09, b""), frame(0x89, &[0; 126])];
    for mut bytes in bad.into_iter().chain([unmasked, interleaved]) {
        let (mut websocket, mut out) = (opened(), Outbound::default());
        websocket.unwrap(&mut bytes, &mut out);
        assert!(matches!(websocket.take_close_reason(), Some(CloseReason::Fault(_))));
        websocket.close(&mut out);
        assert_eq!(out.bytes, [0x88, 2, 0x03, 0xEA]);
    }
}

#[test]
fn a_frame_goes_out_as_text_unless_it_is_no_utf8() {
    for (byte, first) in [(b'a', 0x81), (0xFF, 0x82)] {
        let (mut frame, mut out) = (Outbound::default(), Outbound::default());
        frame.put(b"<");
        frame.put_body(&vec![byte; 5000].into());
        frame.put(b">");
        opened().wrap(&frame, &mut out);
        let expected = [&[first, 126, 0x13, 0x8A, b'<'][..], &[byte; 5000], b">"].concat();
        assert!(out.chunks().collect::<Vec<_>>().concat() == expected);
    }
}

#[test]
fn noise_neither_panics_nor_piles_up() {
    let mut random = fastrand::Rng::with_seed(11);
    let valid = [
        format!("{REQUEST}\r\n").into_bytes(),
        [frame(0x01, b"abc"), frame(0x89, b"p"), frame(0x80, &[7; 200])].concat(),
    ];
    for _ in 0..3000 {
        let mut data = valid[random.usize(..2)].repeat(2);
        for _ in 0..random.usize(..6) {
            let place = random.usize(..data.len());
            data[place] = random.u8(..);
        }
        fuzz_websocket(&data);
    }
}
