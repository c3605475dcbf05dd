use std::io::Write;

use super::*;

#[test]
fn the_admin_port_answers_during_a_recovery() {
    let data = tempfile::TempDir::new().unwrap();
    let settings = Settings::default().data_directory(data.path());
    let mut first = Server::new(settings.clone()).unwrap();
    first.send(&crate::message::Destination::queue("q"), crate::message::Message::text("x")).unwrap();
    let mut second = Server::standby(settings.admin("127.0.0.1:0").unwrap()).unwrap();
    first.stop().unwrap();

    let mut probe = TcpStream::connect(second.admin_address().unwrap()).unwrap();
    probe.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    probe.write_all(b"GET /health/ready HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
    second.try_to_take_over().unwrap();
    let response = std::io::read_to_string(probe).unwrap();
    assert!(response.starts_with("HTTP/1.1 503") && response.contains("recovering"), "{response}");
}
