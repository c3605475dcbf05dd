//! Large messages to consumers that read slowly or never.

use tempfile::TempDir;

use super::*;
use crate::config::Storage;

const MIB: usize = 1 << 20;
const LEN: usize = 3 * MIB / 2;

/// The budget holds two messages for idle consumers, and one that is sent ahead.
fn on_disk() -> (Rig, TempDir) {
    let directory = TempDir::new().unwrap();
    let mut settings =
        Settings::default().memory_limit(4 << 20).listen("tcp://127.0.0.1:0?socketBufferSize=65536").unwrap();
    settings.storage = Storage::Directory(directory.path().into());
    (Rig { server: Server::new(settings).unwrap() }, directory)
}

fn fill(rig: &mut Rig, to: &Destination, count: usize) {
    let mut producer = rig.log_in_unwatched();
    for _ in 0..count {
        let message = producer.message(to, vec![7; LEN]);
        rig.request(&mut producer, Message { persistent: true, ..message });
    }
}

/// Subscribes, and reads nothing.
fn consumer(rig: &mut Rig, from: &Destination, prefetch_size: i32) -> Wire {
    let mut wire = rig.log_in_unwatched();
    let (consumer_id, destination) = (Some(wire.id.consumer(-1, 1)), Some(from.clone()));
    wire.put(ConsumerInfo { consumer_id, destination, prefetch_size, ..Default::default() });
    wire.flush();
    (0..3).for_each(|_| rig.server.turn(Some(Duration::from_millis(1))).unwrap());
    wire
}

/// Reads the next message, and returns its ack.
fn take(rig: &mut Rig, wire: &mut Wire) -> MessageAck {
    rig.expect(wire, |command| {
        let Command::MessageDispatch(dispatch) = command else { return None };
        let (consumer_id, last_message_id) = (dispatch.consumer_id, dispatch.message?.message_id);
        let ack_type = MessageAck::INDIVIDUAL;
        Some(MessageAck { consumer_id, last_message_id, ack_type, message_count: 1, ..Default::default() })
    })
}

/// Lets six new workers each take a message, work on it without reading, and acknowledge it. Counts those closed.
fn work(rig: &mut Rig, queue: &Destination, time: Tick) -> usize {
    let mut workers: Vec<_> = (0..6).map(|_| consumer(rig, queue, 2)).collect();
    let acks: Vec<_> = workers.iter_mut().map(|worker| take(rig, worker)).collect();
    let open = rig.open_count();
    rig.pass(time);
    assert!(rig.server.peers.cx.large.held() < 2 * MIB);
    let closed = open - rig.open_count();
    if closed == 0 {
        workers.iter_mut().zip(acks).for_each(|(worker, ack)| rig.request(worker, ack));
    }
    drop(workers);
    rig.until(|rig| (rig.open_count() == 0).then_some(()));
    closed
}

#[test]
fn slow_workers_are_not_sent_ahead_what_the_budget_cannot_hold_and_stay_open() {
    let ((mut rig, _directory), queue) = (on_disk(), Destination::queue("q"));
    fill(&mut rig, &queue, 14);
    assert_eq!(work(&mut rig, &queue, 20_000), 0);
    assert_eq!(rig.server.peers.cx.large.held(), 0);
}

#[test]
fn workers_that_outlast_the_stall_timeout_are_not_closed_a_second_time() {
    let ((mut rig, _directory), queue) = (on_disk(), Destination::queue("q"));
    fill(&mut rig, &queue, 14);
    assert_eq!([(); 2].map(|()| work(&mut rig, &queue, MINUTE)), [1, 0]);
}

#[test]
fn a_worker_that_acknowledges_gets_its_next_message_although_another_holds_the_room_ahead() {
    let ((mut rig, _directory), queue) = (on_disk(), Destination::queue("q"));
    fill(&mut rig, &queue, 6);
    let mut slow = consumer(&mut rig, &queue, 2);
    take(&mut rig, &mut slow);
    let mut worker = consumer(&mut rig, &queue, 2);
    for _ in 0..4 {
        let ack = take(&mut rig, &mut worker);
        worker.put(ack);
    }
    assert_eq!(rig.open_count(), 2);
}

#[test]
fn peers_that_never_read_hold_bounded_output_and_block_large_messages_only_for_a_while() {
    let ((mut rig, _directory), queue) = (on_disk(), Destination::queue("q"));
    fill(&mut rig, &queue, 8);
    let _stuck: Vec<_> = (0..6).map(|_| consumer(&mut rig, &queue, 1)).collect();
    let mut honest = consumer(&mut rig, &queue, 1);
    assert!((2 * MIB..4 * MIB).contains(&rig.server.peers.cx.output.pending()));
    rig.assert_serves();
    rig.until(|rig| {
        rig.pass(1000);
        (!rig.server.peers.cx.large.is_contended()).then_some(())
    });
    assert_eq!(rig.next_body(&mut honest).len(), LEN);
}

#[test]
fn all_subscribers_refer_to_one_copy_of_a_stored_message_which_counts_once() {
    let ((mut rig, _directory), topic) = (on_disk(), Destination::topic("t"));
    let subscription = |wire: &Wire| ConsumerInfo {
        consumer_id: Some(wire.id.consumer(-1, 1)),
        destination: Some(topic.clone()),
        subscription_name: Some("s".into()),
        prefetch_size: 1,
        ..Default::default()
    };
    let mut wires: Vec<_> = (0..8).map(|_| rig.log_in_unwatched()).collect();
    for wire in &mut wires {
        let info = subscription(wire);
        let object_id = info.consumer_id.as_ref().map(Cacheable::to_object);
        rig.request(wire, info);
        rig.request(wire, RemoveInfo { object_id, ..Default::default() });
    }
    fill(&mut rig, &topic, 1);
    for wire in &mut wires {
        wire.put(subscription(wire));
        wire.flush();
    }
    assert_share_one_body(&mut rig, 8);
    assert!(wires.iter_mut().all(|wire| rig.next_body(wire).len() == LEN));
}

#[test]
fn stomp_subscribers_refer_to_one_copy_of_a_stored_text() {
    let directory = TempDir::new().unwrap();
    let mut settings = Settings::default().listen("stomp://127.0.0.1:0?socketBufferSize=65536").unwrap();
    settings.storage = Storage::Directory(directory.path().into());
    let mut rig = Rig { server: Server::new(settings).unwrap() };
    let visit = |rig: &mut Rig, name: usize, frames: &str| {
        let mut wire = rig.dial();
        wire.output.put(format!("CONNECT\nclient-id:{name}\n\n\0{frames}").as_bytes());
        rig.until(|_| wire.flush().then_some(()));
        wire
    };
    let leave = |rig: &mut Rig, name: usize, frames: &str| {
        let mut wire = visit(rig, name, &format!("{frames}DISCONNECT\nreceipt:1\n\n\0"));
        rig.until(|_| wire.stream.read_to_end(&mut wire.input).ok());
    };
    let subscribe = "SUBSCRIBE\nid:1\ndestination:/topic/t\nactivemq.subscriptionName:s\n\n\0";
    (0..8).for_each(|name| leave(&mut rig, name, subscribe));
    leave(&mut rig, 8, &format!("SEND\ndestination:/topic/t\npersistent:true\n\n{}\0", "x".repeat(LEN)));
    let _wires: Vec<_> = (0..8).map(|name| visit(&mut rig, name, subscribe)).collect();
    assert_share_one_body(&mut rig, 8);
}

/// Waits until that many connections have a body in their output.
fn assert_share_one_body(rig: &mut Rig, connections: usize) {
    let ends = rig.until(|rig| {
        let ends =
            rig.survey(|it| it.transport.output.bodies.back().map(|(_, body)| body.as_ptr_range().end));
        Some(ends.into_iter().flatten().collect::<Vec<_>>()).filter(|ends| ends.len() == connections)
    });
    assert!(ends.iter().all(|end| *end == ends[0]));
    assert!(rig.server.peers.cx.large.held() < 2 * MIB);
}
