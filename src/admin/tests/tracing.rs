//! Where a message has gone: traces, searches, senders and scheduled messages.

use serde_json::json;

use super::*;

fn trace(rig: &mut Rig, query: &str, headers: &[&str]) -> PeerId {
    let peer = rig.begin(&format!("GET /api/trace?{query}"), headers, "");
    assert!(rig.settle().0.contains(r#""event":"started""#));
    peer
}

fn events(rig: &mut Rig) -> Vec<Value> {
    rig.wait(20)
        .lines()
        .filter(|line| line.starts_with('{'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn field(events: &[Value], name: &str) -> Value {
    events.iter().map(|event| event[name].clone()).collect()
}

#[test]
fn a_trace_follows_one_message_from_its_sender_to_its_acknowledgement() {
    let mut rig = Rig::new();
    let peer = trace(&mut rig, "destination=q&selector=n=0", &[]);
    rig.consume("q", prefetch(1));
    rig.fill("q", 2);
    rig.fill("other", 1);
    rig.acknowledge(MessageAck::STANDARD);
    let events = events(&mut rig);
    assert_eq!(
        field(&events, "event"),
        json!(["accepted", "routed", "stored", "dispatched", "acknowledged"])
    );
    assert_eq!(field(&events, "client_id"), json!(["worker", null, null, "worker", "worker"]));
    rig.admin.disconnect(peer);
    rig.settle();
    assert!(!rig.broker.tracer().is_on());
}

#[test]
fn a_trace_shows_only_what_its_user_may_read_and_ends_with_that_user() {
    let mut rig = Rig::from_toml(USERS);
    let shop = login("shop:pw");
    assert_eq!(rig.ask("GET /api/trace?destination=secret", &[&shop], "").status, 403);
    trace(&mut rig, "", &[&shop]);
    rig.fill("secret", 1);
    rig.fill("orders", 1);
    assert_eq!(field(&events(&mut rig), "destination"), json!(vec!["queue://orders"; 3]));
    rig.broker.set_access(Settings::default().user("ada", "pw", ["admins"]).access);
    assert_eq!(field(&events(&mut rig), "event"), json!(["ended"]));
}

#[test]
fn a_trace_that_falls_behind_says_how_much_it_has_skipped_and_traces_are_limited() {
    let mut rig = Rig::new();
    trace(&mut rig, "", &[]);
    rig.fill("q", 2000);
    let events = events(&mut rig);
    assert_eq!((events.len(), &events[4096]["count"]), (4097, &json!(6000 - 4096)));
    (1..8).for_each(|_| _ = trace(&mut rig, "", &[]));
    assert_eq!(rig.ask("GET /api/trace", &[], "").status, 409);
}

#[test]
fn a_search_finds_an_id_wherever_its_user_may_read() {
    let mut rig = Rig::from_toml(USERS);
    rig.consume("topic://t", ConsumerInfo { subscription_name: Some("s".into()), ..prefetch(0) });
    for to in ["orders", "secret", "topic://t"] {
        rig.fill(to, 300);
        rig.send(to, crate::Message::text("").with_correlation_id("it's"));
    }
    let mut search = |user: &str, query: &str| {
        rig.ask(&format!("GET /api/messages?{query}"), &[&login(&format!("{user}:pw"))], "").json()
    };
    let found = search("ada", "correlation_id=it's");
    assert_eq!(column(&found, "destination"), json!(["queue://orders", "queue://secret", "topic://t"]));
    assert_eq!(found["items"][2]["subscription"], json!({ "client_id": "worker", "name": "s" }));
    let by_id = search("ada", &format!("id={}", found["items"][1]["id"].as_str().unwrap()));
    assert_eq!(column(&by_id, "destination"), json!(["queue://secret"]));
    assert_eq!(search("ada", "id=it's&limit=2")["truncated"], true);
    let found = search("shop", "id=it's");
    assert_eq!((column(&found, "destination"), &found["forbidden"]), (json!(["queue://orders"]), &json!(2)));
}

#[test]
fn a_sender_is_shown_with_its_rate_until_five_minutes_after_its_last_message() {
    let mut rig = Rig::new();
    for _ in 0..20 {
        rig.fill("q", 50);
        rig.wait(1000);
    }
    rig.fill("other", 1);
    let senders = rig.get("senders?destination=q");
    assert_eq!(
        ["client_id", "sent", "per_minute"].map(|it| column(&senders, it)),
        [json!(["worker"]), json!([1000]), json!([3000])]
    );
    rig.wait(60_000);
    assert_eq!(column(&rig.get("senders?destination=q"), "per_minute"), json!([0]));
    rig.wait(240_000);
    assert_eq!(rig.get("senders")["total"], 0);
}

#[test]
fn a_scheduled_message_is_searched_and_opened_only_by_those_who_may_read_it() {
    let mut rig = Rig::from_toml(USERS);
    for to in ["orders", "secret"] {
        rig.send(to, crate::Message::text("Reminder").with_property("AMQ_SCHEDULED_DELAY", 60_000));
    }
    let mut ask = |user: &str, path: &str| {
        rig.ask(&format!("GET /api/jobs{path}"), &[&login(&format!("{user}:pw"))], "")
    };
    assert_eq!(column(&ask("shop", "").json(), "preview"), json!(["Reminder", null]));
    assert_eq!(column(&ask("shop", "?search=remind").json(), "destination"), json!(["queue://orders"]));
    let path =
        format!("/{}/message", ask("ada", "?destination=secret").json()["items"][0]["key"].as_str().unwrap());
    assert_eq!(
        (ask("shop", &path).status, ask("ada", &path).json()["body"]["text"].take()),
        (403, json!("Reminder"))
    );
}
