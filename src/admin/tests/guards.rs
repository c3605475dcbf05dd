use super::*;
use crate::config::Right;

const CREATE: &str = "PUT /api/destinations/q";

fn with_users() -> Settings {
    Settings::default().user("ada", "se:cré t", ["admins"]).user("bob", "pw", ["sellers"])
}

#[test]
fn with_users_all_but_health_needs_a_login_and_changes_need_an_admin() {
    let mut rig = Rig::with(&with_users(), "127.0.0.1:8161");
    for path in ["/", "/metrics", "/api/broker", "/api/jolokia/version"] {
        let line = format!("GET {path}");
        let reply = rig.ask(&line, &[], "");
        assert!(reply.status == 401 && reply.head.contains("WWW-Authenticate: Basic"), "{path}");
        assert_eq!(rig.ask(&line, &[&login("bob:wrong")], "").status, 401);
        assert_eq!(rig.ask(&line, &[&login("bob:pw")], "").status, 200);
    }
    assert_eq!(rig.ask("GET /health/ready", &["Host: 10.0.0.7:8161"], "").status, 200);
    assert_eq!(rig.ask(CREATE, &[&login("bob:pw")], "").status, 403);
    assert_eq!(rig.ask(CREATE, &[&login("ada:se:cré t")], "").status, 200);
}

#[test]
fn a_reload_that_adds_users_holds_at_once() {
    let (mut rig, settings) = (Rig::new(), with_users());
    rig.broker.set_access(settings.access.clone());
    rig.admin.reload(&settings);
    assert_eq!(rig.ask(CREATE, &[], "").status, 401);
    assert_eq!(rig.ask(CREATE, &[&login("ada:se:cré t")], "").status, 200);
}

#[test]
fn beyond_loopback_nothing_changes_without_a_login() {
    let mut rig = Rig::with(&Settings::default(), "0.0.0.0:8161");
    assert_eq!(rig.ask("GET /api/broker", &["Host: broker.example"], "").json()["may_change"], false);
    let refusal = rig.ask(CREATE, &["Host: localhost"], "");
    assert!(refusal.status == 403 && refusal.body.contains("ACTIVEMQ_WEB_USER"));
}

#[test]
fn loopback_answers_only_to_its_own_names() {
    let mut rig = Rig::new();
    let mut status = |host: &str| rig.ask("GET /api/broker", &[&format!("Host: {host}")], "").status;
    assert_eq!(["localhost:8161", "LOCALHOST", "127.0.0.1:1", "[::1]:8161"].map(&mut status), [200; 4]);
    assert_eq!(
        ["other.example:8161", "localhost.example", "127.0.0.1.example", ""].map(&mut status),
        [403; 4]
    );
}

#[test]
fn a_page_of_another_origin_changes_nothing() {
    let mut rig = Rig::new();
    let mut status = |line: &str, header: &str| rig.ask(line, &["Host: localhost:8161", header], "").status;
    for foreign in [
        "Origin: http://other.example",
        "Origin: http://localhost:3000",
        "Origin: null",
        "Sec-Fetch-Site: same-site",
    ] {
        assert_eq!(status(CREATE, foreign), 403, "{foreign}");
    }
    assert_eq!(status("GET /api/destinations/q", "Origin: http://other.example"), 404);
    assert_eq!(status(CREATE, "Origin: http://localhost:8161"), 200);
    assert_eq!(status("POST /api/jolokia", "Origin: http://keda"), 200, "a read, though by POST");
}

#[test]
fn browsing_needs_the_right_to_read_the_queue() {
    let settings = with_users().permit("queue://orders", [Right::Read], "sellers").unwrap();
    let mut rig = Rig::with(&settings, "127.0.0.1:8161");
    rig.fill("orders", 1);
    rig.fill("salaries", 1);
    let mut status =
        |who: &str, path: &str| rig.ask(&format!("GET /api/destinations/{path}"), &[&login(who)], "").status;
    assert_eq!(
        ["orders/messages", "salaries/messages", "salaries/messages/1"].map(|path| status("bob:pw", path)),
        [200, 403, 403]
    );
    assert_eq!(status("ada:se:cré t", "salaries/messages"), 200);
}

#[test]
fn a_scraper_gets_only_the_figures_and_only_an_admin_gets_the_store_and_the_settings() {
    let mut rig = Rig::from_toml(USERS);
    let cases = [
        ("GET /metrics", [200, 200, 200]),
        ("GET /api/jolokia/version", [200, 200, 200]),
        ("GET /admin/xml/queues.jsp", [200, 200, 200]),
        ("GET /", [403, 200, 200]),
        ("GET /api/connections", [403, 200, 200]),
        ("POST /api/message/orders?type=queue", [403, 200, 200]),
        ("GET /api/settings", [403, 403, 200]),
        ("GET /api/backup", [403, 403, 409]),
        ("POST /api/reload", [403, 403, 409]),
    ];
    for (line, statuses) in cases {
        let ask = |user| rig.ask(line, &[&login(&format!("{user}:pw"))], "").status;
        assert_eq!(["prometheus", "shop", "ada"].map(ask), statuses, "{line}");
    }
    assert!(!rig.ask("GET /api/settings", &[&login("ada:pw")], "").body.contains("pw"));
}

#[test]
fn a_wrong_password_is_counted_and_a_log_out_is_not() {
    let mut rig = Rig::from_toml(USERS);
    let [wrong, logged_out, right] = ["ada:guess", "logged-out:logged-out", "ada:pw"].map(login);
    assert_eq!([&right, &logged_out].map(|it| rig.ask("GET /logout", &[it], "").status), [401, 200]);
    assert_eq!([&wrong, &logged_out].map(|it| rig.ask("GET /", &[it], "").status), [401, 401]);
    rig.absence = Some("standing by");
    assert!(rig.ask("GET /metrics", &[&right], "").body.contains("\nwireloop_login_failures_total 1\n"));
}
