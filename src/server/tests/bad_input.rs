use std::net::Shutdown;

use super::*;

#[test]
fn a_bad_frame_closes_its_connection_alone_and_is_told_why() {
    let mut rig = Rig::new("wireFormat.maxFrameSize=100000");
    let _bystander = rig.log_in();
    let cases: [(&[u8], &str); 6] = [
        (&100_001_i32.to_be_bytes(), "over the limit of 100000"),
        (&(-5_i32).to_be_bytes(), "size of -5"),
        (&[0, 0, 0, 0], "size of 0"),
        (&[0, 0, 0, 1, 250], "250"),
        (&[0, 0, 0, 3, 3, 1, 0], "malformed"),
        (&[0, 0, 0, 9, 3], "in the middle of a frame"),
    ];
    for (bytes, reason) in cases {
        let mut wire = rig.log_in();
        wire.output.put(bytes);
        wire.flush();
        wire.stream.shutdown(Shutdown::Write).unwrap();
        let told = rig.close_reason(&mut wire);
        assert!(told.contains(reason), "{told:?} should name {reason:?}");
        assert_eq!(rig.open_count(), 1);
    }
    rig.assert_serves();
}

#[test]
fn a_foreign_protocol_is_closed_at_its_first_bytes() {
    let mut rig = Rig::new("");
    let openings: [&[u8]; 5] =
        [b"GET / HTTP/1.1\r\n", b"CONNECT\n", b"AMQP\0\x01\0\0", b"\x16\x03\x01", b"\0\0\0\x40\x01NotMQ"];
    for opening in openings {
        let mut wire = rig.dial();
        wire.output.put(opening);
        rig.close_reason(&mut wire);
        assert_eq!(rig.open_count(), 0);
    }
}

#[test]
fn what_came_before_a_bad_frame_or_the_end_is_still_answered() {
    for tail in [&[][..], &[0xFF; 4]] {
        let mut rig = Rig::new("");
        let mut wire = rig.log_in();
        let message = wire.message(&Destination::queue("q"), b"kept".to_vec());
        wire.put_request(message);
        wire.output.put(tail);
        wire.flush();
        wire.stream.shutdown(Shutdown::Write).unwrap();
        rig.close_reason(&mut wire);
        assert!(matches!(wire.inbox[0], Command::Response(_)), "{:?}", wire.inbox);
    }
}

#[test]
fn the_reason_reaches_a_peer_that_is_still_sending() {
    let mut rig = Rig::new("wireFormat.maxFrameSize=100000");
    let mut wire = rig.log_in();
    let message = wire.message(&Destination::queue("q"), vec![0; 16 << 20]);
    wire.put(message);
    rig.until(|_| wire.flush().then_some(()));
    assert!(rig.close_reason(&mut wire).contains("wireFormat.maxFrameSize"));
}

#[test]
fn sends_of_a_peer_that_resets_its_connection_are_still_taken() {
    let (mut rig, queue) = (Rig::new(""), Destination::queue("q"));
    let mut producer = rig.log_in();
    let message = producer.message(&queue, b"last".to_vec());
    producer.put_request(message);
    producer.flush();
    socket2::SockRef::from(&producer.stream).set_linger(Some(Duration::ZERO)).unwrap();
    drop(producer);
    let mut consumer = rig.log_in();
    rig.subscribe(&mut consumer, &queue);
    assert_eq!(rig.next_body(&mut consumer), "last");
    rig.until(|rig| (rig.server.peers.len() == 1).then_some(()));
}

#[test]
fn noise_leaves_nothing_behind() {
    let (mut rig, mut random) = (Rig::new(""), fastrand::Rng::with_seed(7));
    for _ in 0..200 {
        let mut wire = if random.bool() { rig.dial() } else { rig.log_in() };
        for _ in 0..random.usize(1..4) {
            let frame: Vec<u8> = (0..random.usize(..60)).map(|_| random.u8(..32)).collect();
            wire.output.put(&(frame.len() as u32 + u32::from(random.u8(..8) == 0)).to_be_bytes());
            wire.output.put(&frame);
        }
        wire.flush();
    }
    rig.assert_serves();
    rig.until(|rig| (rig.server.peers.len() == 0).then_some(()));
    let cx = &rig.server.peers.cx;
    assert_eq!((cx.input.held(), cx.output.pending(), rig.open_count()), (0, 0, 0));
}
