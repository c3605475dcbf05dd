use super::*;
use crate::server::budget::{ALLOWANCE, WATERMARK};

const MIB: usize = 1 << 20;

fn with_budget(options: &str) -> Rig {
    Rig::with(Settings::default().memory_limit(4 << 20), options)
}

#[test]
fn frames_are_small_until_the_login() {
    let (mut rig, queue) = (Rig::new(""), Destination::queue("q"));
    let mut anonymous = rig.greet(Offer::default());
    anonymous.output.put(&(65_u32 << 10).to_be_bytes());
    assert!(rig.close_reason(&mut anonymous).contains("limit of 65536 before login"));

    let mut eager = rig.greet(Offer::default());
    let (login, message) = (eager.login(), eager.message(&queue, vec![7; MIB]));
    eager.put(login);
    eager.put(message);
    rig.subscribe(&mut eager, &queue);
    assert_eq!(rig.next_body(&mut eager).len(), MIB, "it need not wait for the answer to its login");
}

#[test]
fn frames_of_any_size_and_cut_anywhere_arrive_intact() {
    let (mut rig, queue, mut random) = (Rig::new(""), Destination::queue("q"), fastrand::Rng::with_seed(3));
    let (mut producer, mut consumer) = (rig.log_in(), rig.log_in());
    rig.subscribe(&mut consumer, &queue);
    let noise: Vec<u8> = (0..MIB).map(|_| random.u8(..)).collect();
    let bodies: Vec<&[u8]> = (0..300)
        .map(|_| {
            let len =
                random.choice([50, 4_000, 32_600, 65_400, 65_400, 300_000]).unwrap() + random.usize(..300);
            &noise[random.usize(..MIB / 2)..][..len]
        })
        .collect();
    for body in &bodies {
        let message = producer.message(&queue, body.to_vec());
        producer.put(message);
    }
    let stream = std::mem::take(&mut producer.output).chunks().collect::<Vec<_>>().concat();
    let mut rest = &stream[..];
    while !rest.is_empty() {
        let len = random.choice([3, 300, 70_000, 400_000]).unwrap();
        producer.output.put(rest.split_off(..random.usize(1..=len).min(rest.len())).unwrap());
        rig.until(|_| producer.flush().then_some(()));
        rig.server.turn(Some(Duration::ZERO)).unwrap();
    }
    assert!(bodies.iter().all(|body| rig.next_body(&mut consumer) == body));
}

#[test]
fn an_idle_connection_is_small_and_holds_no_buffer() {
    assert!(size_of::<Connection>() <= 512, "{}", size_of::<Connection>());
    let (mut rig, queue) = (Rig::new(""), Destination::queue("q"));
    let mut wire = rig.log_in();
    rig.subscribe(&mut wire, &queue);
    let message = wire.message(&queue, vec![0; MIB]);
    wire.put(message);
    rig.next_body(&mut wire);
    assert_eq!(rig.server.peers.cx.input.held(), 0);
    assert_eq!(rig.survey(|connection| connection.transport.output.bytes.capacity()), [0]);
}

#[test]
fn memory_follows_the_bytes_that_arrive_and_not_those_announced() {
    let mut rig = Rig::new("");
    let mut wires: Vec<_> = (0..200).map(|_| rig.log_in()).collect();
    for piece in [&(99_u32 << 20).to_be_bytes()[..], &[28; 100]] {
        for wire in &mut wires {
            wire.output.put(piece);
            wire.flush();
        }
        rig.assert_serves();
    }
    assert!((200 * 104..5 * MIB).contains(&rig.server.peers.cx.input.held()));
}

#[test]
fn large_frames_beyond_the_budget_all_finish_within_it() {
    let (mut rig, topic) = (with_budget(""), Destination::topic("nobody.listens"));
    let mut wires: Vec<_> = (0..16).map(|_| rig.log_in()).collect();
    for wire in &mut wires {
        let message = wire.message(&topic, vec![0; 3 * MIB]);
        wire.put_request(message);
    }
    let mut peak = 0;
    rig.until(|rig| {
        peak = peak.max(rig.server.peers.cx.input.held());
        wires.iter_mut().for_each(Wire::exchange);
        wires.iter().all(|wire| !wire.inbox.is_empty()).then_some(())
    });
    assert!(wires.iter().all(|wire| matches!(wire.inbox[0], Command::Response(_))));
    assert!((4 * MIB..10 * MIB).contains(&peak), "{peak}");
}

#[test]
fn peers_that_stall_in_large_frames_stop_no_small_one_and_are_closed() {
    let (mut rig, topic) = (with_budget(""), Destination::topic("nobody.listens"));
    let mut stallers: Vec<_> = (0..4).map(|_| rig.log_in_unwatched()).collect();
    for staller in &mut stallers {
        staller.output.put(&(50_u32 << 20).to_be_bytes());
        staller.output.put(&vec![28; 5 * MIB]);
    }
    rig.until(|rig| {
        stallers.iter_mut().for_each(Wire::exchange);
        let budget = &rig.server.peers.cx.input;
        (budget.is_spent() && budget.held() > 9 * MIB).then_some(())
    });
    rig.assert_serves();

    let mut honest = rig.log_in_unwatched();
    let message = honest.message(&topic, vec![0; MIB]);
    honest.put_request(message);
    rig.until(|rig| {
        stallers.iter_mut().for_each(Wire::exchange);
        honest.exchange();
        rig.pass(100);
        honest.inbox.pop_front()
    });
    assert!(!honest.is_closed);
    assert!(rig.open_count() < 5, "a staller has made room");
}

#[test]
fn a_peer_that_never_reads_its_answers_is_left_unread_and_is_not_inactive() {
    let mut rig = Rig::new("socketBufferSize=8192");
    let mut wire = rig.log_in();
    // The refusal quotes the name, which makes the answers large.
    let name = Some("x".repeat(4000).into());
    let request = RemoveSubscriptionInfo {
        connection_id: Some(wire.id.clone()),
        client_id: Some(wire.id.name().clone()),
        subscription_name: name,
        ..Default::default()
    };
    (0..4000).for_each(|_| wire.put_request(request.clone()));
    rig.until(|rig| {
        wire.flush();
        (rig.server.peers.cx.output.pending() > 2 * WATERMARK
            && rig.server.next_timeout() != Some(Duration::ZERO))
        .then_some(())
    });
    for _ in 0..10 {
        wire.flush();
        rig.pass(MINUTE);
    }
    assert!(rig.server.peers.cx.output.pending() < 4 * WATERMARK);
    rig.assert_serves();
    let mut answers = 0;
    rig.expect(&mut wire, |command| {
        answers += usize::from(matches!(command, Command::ExceptionResponse(_)));
        (answers == 4000).then_some(())
    });
}

#[test]
fn a_consumer_that_stops_reading_holds_up_nobody_and_is_still_read() {
    let (mut rig, queue) = (Rig::new("socketBufferSize=8192"), Destination::queue("q"));
    let (mut producer, mut stuck, mut brisk) = (rig.log_in(), rig.log_in(), rig.log_in());
    rig.subscribe(&mut stuck, &queue);
    for _ in 0..400 {
        let message = producer.message(&queue, vec![0; 20_000]);
        rig.request(&mut producer, message);
    }
    assert!((WATERMARK / 2..WATERMARK + 30_000).contains(&rig.server.peers.cx.output.pending()));

    let last = stuck.message(&queue, b"from the stuck one".to_vec());
    stuck.put(last);
    stuck.flush();
    rig.subscribe(&mut brisk, &queue);
    while rig.next_body(&mut brisk) != "from the stuck one" {}
}

#[test]
fn pending_output_is_bounded_across_connections() {
    let (mut rig, topic) = (with_budget("socketBufferSize=4096"), Destination::topic("t"));
    let mut producer = rig.log_in();
    let mut stuck: Vec<_> = (0..40).map(|_| rig.log_in()).collect();
    stuck.iter_mut().for_each(|wire| rig.subscribe(wire, &topic));
    for _ in 0..100 {
        let message = producer.message(&topic, vec![0; 10_000]);
        rig.request(&mut producer, message);
    }
    let pending = rig.server.peers.cx.output.pending();
    assert!((3 * MIB..4 * MIB + 40 * (ALLOWANCE + 11_000)).contains(&pending), "{pending}");
    assert!((0..100).all(|_| rig.next_body(&mut stuck[0]).len() == 10_000));
}

#[test]
fn a_dispatch_over_the_frame_size_fits_after_a_reconnection() {
    let (mut rig, queue) = (Rig::new("wireFormat.maxFrameSize=100000"), Destination::queue("q".repeat(200)));
    let plain = Offer {
        format: Format { tight: false, cache_slots: 0, ..Offer::default().format },
        ..Offer::default()
    };
    let mut wire = rig.log_in_with(plain.clone());
    let empty = wire.message(&queue, Vec::new());
    wire.put(empty);
    let envelope_size = std::mem::take(&mut wire.output).len() - 4;
    let largest = wire.message(&queue, vec![0; 100_000 - envelope_size]);
    rig.request(&mut wire, largest);
    rig.subscribe(&mut wire, &queue);
    rig.next_body(&mut wire);
    drop(wire);

    let mut again = rig.log_in_with(plain);
    assert!(again.agreed.as_ref().unwrap().max_frame_size > 100_400);
    again.output.put(&100_001_i32.to_be_bytes());
    assert!(rig.close_reason(&mut again).contains("limit of 100000"), "what clients may send is unchanged");
}

#[test]
fn a_consumer_that_sits_on_large_output_is_dropped_while_memory_is_short() {
    let mut rig = with_budget("socketBufferSize=8192");
    let (topic, mut producer) = (Destination::topic("t"), rig.log_in_unwatched());
    let mut stuck: Vec<_> = (0..3).map(|_| rig.log_in_unwatched()).collect();
    for wire in &mut stuck {
        let (consumer_id, destination) = (Some(wire.id.consumer(-1, 1)), Some(topic.clone()));
        rig.request(wire, ConsumerInfo { consumer_id, destination, prefetch_size: 10, ..Default::default() });
    }
    let message = producer.message(&topic, vec![0; 3 * MIB]);
    rig.request(&mut producer, message);
    assert!(rig.server.peers.cx.output.is_spent());
    rig.pass(MINUTE);
    assert!(!rig.server.peers.cx.output.is_spent() && rig.open_count() < 4);
    let another = producer.message(&topic, Vec::new());
    rig.request(&mut producer, another);
}
