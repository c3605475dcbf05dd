//! Jobs, and their management topic.

use super::rig::*;

const MANAGEMENT: &str = "topic://ActiveMQ.Scheduler.Management";

fn delayed(body: impl ToString, delay: i64) -> Message {
    with(text("q", body), &[("AMQ_SCHEDULED_DELAY", Primitive::Long(delay))])
}

fn action(name: &str) -> Message {
    let request = with(text(MANAGEMENT, ""), &[("AMQ_SCHEDULER_ACTION", Primitive::String(name.as_bytes()))]);
    Message { reply_to: Some(destination("replies")), ..request }
}

#[test]
fn waiting_jobs_keep_no_bodies_in_memory_and_fire_in_order_after_a_restart() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send_all(client, (0..3000).rev().map(|n| delayed(n, 1000 + n)));
    assert_eq!(rig.broker.memory.used(), 0);
    let mut rig = rig.restart();
    assert_eq!(rig.traffic().read, 0);
    rig.now += 10_000;
    assert_eq!(bodies(&rig.empty("q")), numbers(0..3000));
    assert_eq!(rig.broker.store.usage().used_bytes, 0);
}

#[test]
fn a_cron_job_fires_each_time_and_may_start_a_series_each_time() {
    for (repeat, expected) in [(0, 3), (1, 6)] {
        let mut rig = Rig::new("");
        let client = rig.client();
        let timing = [
            ("AMQ_SCHEDULED_CRON", Primitive::String(b"* * * * *")),
            ("AMQ_SCHEDULED_PERIOD", Primitive::Long(100)),
            ("AMQ_SCHEDULED_REPEAT", Primitive::Int(repeat)),
        ];
        rig.send(client, with(text("q", "tick"), &timing));
        rig.advance(180_000);
        let ticks = rig.empty("q");
        let ids: std::collections::HashSet<_> =
            ticks.iter().map(|tick| tick.message_id.as_ref().unwrap().key()).collect();
        assert_eq!((ticks.len(), ids.len()), (expected, expected));
        assert!(ticks.iter().all(|tick| tick.property(b"AMQ_SCHEDULED_CRON").is_none()));
    }
}

#[test]
fn a_bad_schedule_fails_that_send_alone() {
    let mut rig = Rig::new("");
    let client = rig.client();
    for (name, value) in [("AMQ_SCHEDULED_CRON", "every day"), ("AMQ_SCHEDULED_DELAY", "soon")] {
        let refusal = rig
            .try_send(client, with(text("q", "x"), &[(name, Primitive::String(value.as_bytes()))]))
            .unwrap_err();
        assert!(refusal.kind == FailureKind::MessageFormat && refusal.message.contains(name), "{refusal}");
    }
    rig.send(client, text("q", "fine"));
    assert_eq!(bodies(&rig.empty("q")), ["fine"]);
}

#[test]
fn an_endless_job_waits_while_its_queue_is_full() {
    let mut rig = Rig::with_policy("max_messages = 5");
    let client = rig.client();
    let timing = [("AMQ_SCHEDULED_PERIOD", Primitive::Long(1)), ("AMQ_SCHEDULED_REPEAT", Primitive::Int(-1))];
    rig.send(client, with(text("q", "tick"), &timing));
    rig.advance(10_000);
    assert_eq!(rig.depth("q"), 5);
    // The firing that has waited goes ahead as soon as there is room.
    assert_eq!(rig.empty("q").len(), 6);
}

#[test]
fn a_job_that_lacks_room_holds_up_only_its_own_destination() {
    let mut rig = Rig::new("[[policy]]\nqueue = 'q'\nmax_messages = 2");
    let client = rig.client();
    rig.send_all(client, (0..5).map(|n| delayed(n, 100 + n)));
    rig.send(client, Message { destination: Some(destination("other")), ..delayed("free", 200) });
    rig.advance(1000);
    assert_eq!((rig.depth("q"), rig.depth("other")), (2, 1));
    rig.send(client, action("BROWSE"));
    assert_eq!(bodies(&rig.empty("replies")), numbers(2..5));
    assert_eq!(bodies(&rig.empty("q")), numbers(0..5));
}

#[test]
fn any_negative_repeat_count_means_for_ever() {
    for repeat in [-1, -2, i64::from(i32::MIN) - 1, i64::MIN] {
        let mut rig = Rig::new("");
        let client = rig.client();
        let timing = [
            ("AMQ_SCHEDULED_PERIOD", Primitive::Long(10)),
            ("AMQ_SCHEDULED_REPEAT", Primitive::Long(repeat)),
        ];
        rig.send(client, with(text("q", "tick"), &timing));
        rig.advance(200);
        assert_eq!(rig.depth("q"), 20, "{repeat}");
    }
}

#[test]
fn jobs_are_browsed_and_removed_through_the_management_topic() {
    let mut rig = Rig::new("");
    let client = rig.client();
    rig.send_all(client, (0..600).map(|n| delayed(n, 1000 + n)));
    rig.send(client, action("BROWSE"));
    let jobs = rig.empty("replies");
    assert_eq!(bodies(&jobs), numbers(0..600));

    rig.send(
        client,
        with(action("REMOVE"), &[("scheduledJobId", jobs[0].property(b"scheduledJobId").unwrap())]),
    );
    let from = (rig.now + 1003).to_string();
    rig.send(client, with(action("REMOVEALL"), &[("ACTION_START_TIME", Primitive::String(from.as_bytes()))]));
    rig.advance(5000);
    assert_eq!(bodies(&rig.empty("q")), ["1", "2"]);
}
