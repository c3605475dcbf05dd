use serde_json::json;

use super::*;

const FORM: &str = "Content-Type: application/x-www-form-urlencoded";

fn receive(rig: &mut Rig, target: &str, headers: &[&str]) -> Reply {
    let peer = rig.begin(&format!("GET /api/message{target}"), headers, "");
    let written = rig.wait(1) + &rig.wait(20_000);
    rig.admin.disconnect(peer);
    Reply::parse(&written)
}

#[test]
fn a_form_or_a_raw_body_is_sent_and_received_in_order_with_its_properties() {
    let mut rig = Rig::new();
    let sent = rig.ask(
        "POST /api/message/shop/orders?type=queue&region=eu",
        &[FORM],
        "body=a+%26+b&JMSCorrelationID=7",
    );
    assert!(sent.body == "Message sent" && sent.head.contains("\r\nmessageID: ID:"), "{sent:?}");
    rig.ask("POST /api/message?destination=queue://shop.orders", &[FORM], r#"{"n": "1+1"}"#);
    let first = receive(&mut rig, "/shop.orders?type=queue", &[]);
    assert_eq!((first.body.as_str(), rig.depth("shop.orders")), ("a & b", 1));
    assert!(
        ["destination: queue://shop.orders", "region: eu", "JMSCorrelationID: 7"]
            .iter()
            .all(|it| first.head.contains(it))
    );
    assert_eq!(receive(&mut rig, "/shop.orders?type=queue", &["selector: region = 'eu'"]).status, 204);
    assert_eq!(receive(&mut rig, "?destination=queue://shop.orders&json=true", &[]).body, r#"{"n": "1+1"}"#);
    assert_eq!(column(&rig.get("connections"), "client_id"), json!(["worker"]));
}

#[test]
fn a_plain_name_is_a_topic_whose_next_message_a_request_waits_for() {
    let mut rig = Rig::new();
    rig.begin("GET /api/message/news", &[], "");
    assert_eq!(rig.wait(5000), "");
    rig.fill("topic://news", 2);
    assert_eq!(Reply::parse(&rig.wait(50)).body, "0");
}

#[test]
fn a_request_whose_peer_has_hung_up_takes_no_message() {
    let mut rig = Rig::new();
    let peer = rig.begin("GET /api/message/q?type=queue", &[], "");
    rig.wait(1000);
    rig.admin.end_of_input(peer);
    rig.send("q", crate::Message::text("precious"));
    assert_eq!(rig.settle(), (String::new(), Some(Output::Abort)));
    rig.broker.disconnect(peer);
    assert_eq!(receive(&mut rig, "/q?type=queue", &[]).body, "precious");
}

#[test]
fn a_property_cannot_forge_a_header_and_a_body_that_cannot_be_shown_stays() {
    let mut rig = Rig::new();
    let properties = [("note", "a\r\nX-Evil: 1"), ("Set-Cookie", "x"), ("Refresh", "0"), ("a\r\nb", "x")];
    rig.send(
        "q",
        properties
            .into_iter()
            .fold(crate::Message::text("<b>"), |it, (name, value)| it.with_property(name, value)),
    );
    rig.send("q", crate::Message::map([("n", 1)]));
    let Reply { head, .. } = receive(&mut rig, "/q?type=queue", &[]);
    assert!(head.contains("note: a%0D%0AX-Evil: 1\r\n") && head.contains("text/plain"), "{head}");
    assert!(!head.contains("Cookie") && !head.contains("Refresh") && !head.contains("\nb: x"), "{head}");
    assert_eq!((receive(&mut rig, "/q?type=queue", &[]).status, rig.depth("q")), (409, 1));
}

#[test]
fn permissions_and_guards_hold_for_sends_and_receives() {
    let mut rig = Rig::from_toml(USERS);
    let shop = login("shop:pw");
    rig.fill("secret", 1);
    for (queue, status) in [("orders", 200), ("secret", 403)] {
        assert_eq!(rig.ask(&format!("POST /api/message/{queue}?type=queue"), &[&shop], "x").status, status);
        assert_eq!(receive(&mut rig, &format!("/{queue}?type=queue"), &[&shop]).status, status);
    }
    let ada = login("ada:pw");
    assert_eq!(receive(&mut rig, "/secret?type=queue", &[&ada, "Sec-Fetch-Site: cross-site"]).status, 403);
    assert_eq!(rig.ask("HEAD /api/message/secret?type=queue", &[&ada], "").status, 405);
    assert_eq!(receive(&mut rig, "/secret?type=queue", &[&ada]).body, "0");
}

#[test]
fn a_send_to_a_full_queue_is_refused_and_does_not_arrive_later() {
    let mut rig = Rig::from_toml("[[policy]]\nqueue = 'q'\nmax_messages = 1");
    assert_eq!(
        ["a", "b"].map(|body| rig.ask("POST /api/message/q?type=queue", &[], body).status),
        [200, 507]
    );
    assert_eq!((receive(&mut rig, "/q?type=queue", &[]).body.as_str(), rig.depth("q")), ("a", 0));
}
