use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Output, Stdio};

use serde_json::json;
use wireloop::{Destination, Message, Value};

use crate::proxy::Proxy;
use crate::support::*;

fn wireloop(broker: &Broker, subcommand: &str, destination: &Destination) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wireloop"));
    command.args([subcommand, "--url", &broker.url, &destination.to_string()]).env_clear();
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn with_input(command: &mut Command, input: &[u8]) -> Output {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn lines_are_sent_and_received_until_the_count_or_a_silence() {
    let (broker, queue) = (Broker::start(), new_queue());
    let input = "\u{FEFF}one\r\n\r\ntwo é\r\nthree";
    assert!(with_input(&mut wireloop(&broker, "send", &queue), input.as_bytes()).status.success());
    assert_eq!(succeeds(wireloop(&broker, "receive", &queue).arg("--browse")), "one\n\ntwo é\nthree\n");
    assert_eq!(succeeds(wireloop(&broker, "receive", &queue).args(["--count", "3"])), "one\n\ntwo é\n");
    assert_eq!(broker.drain_texts(&queue), ["three"]);
    for timeout in ["0", "100ms"] {
        assert_eq!(succeeds(wireloop(&broker, "receive", &queue).args(["--timeout", timeout])), "");
    }
}

#[test]
fn flags_set_headers_and_properties_that_a_selector_and_json_show() {
    let (broker, queue) = (Broker::start(), new_queue());
    succeeds(wireloop(&broker, "send", &queue).args(["small", "-p", "size=1"]));
    let flags = "-p size=500 -p zip:string=123 --priority 9 --ttl 1h --correlation-id c --compress";
    succeeds(wireloop(&broker, "send", &queue).arg("two\nlines").args(flags.split(' ')));
    let line =
        succeeds(wireloop(&broker, "receive", &queue).args(["--json", "-n", "1", "--selector", "size > 9"]));
    let record: serde_json::Value = serde_json::from_str(&line).unwrap();
    assert_eq!(record["properties"], json!({"size": 500, "zip": "123"}));
    let fields = ["body", "priority", "persistent", "correlation_id"].map(|name| record[name].clone());
    assert_eq!(fields, [json!("two\nlines"), json!(9), json!(true), json!("c")]);
    assert_eq!(record["expiration"].as_u64(), record["timestamp"].as_u64().map(|sent| sent + 3_600_000));
    assert_eq!(broker.drain(&queue)[0].property("size"), Some(Value::Int(1)));
}

#[test]
fn a_map_is_printed_as_json_and_bytes_as_they_are() {
    let (broker, queue) = (Broker::start(), new_queue());
    broker.connect().send(&queue, Message::map([("a", 0.1_f32), ("b", f32::NAN)])).unwrap();
    with_input(wireloop(&broker, "send", &queue).args(["--bytes", "--file", "-"]), b"\xFF\r\n\0");
    let output = wireloop(&broker, "receive", &queue).args(["-n", "2"]).output().unwrap();
    assert_eq!(output.stdout, b"{\"a\":0.1,\"b\":\"NaN\"}\n\xFF\r\n\0\n");
}

#[test]
fn a_line_that_is_not_text_stops_the_send_and_is_named() {
    let (broker, queue) = (Broker::start(), new_queue());
    let output = with_input(&mut wireloop(&broker, "send", &queue), b"good\ncaf\xE9\nnever\n");
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && complaint.contains("after 1 confirmed message(s): line 2"),
        "{complaint}"
    );
    assert_eq!(broker.drain_texts(&queue), ["good"]);
}

#[test]
fn a_line_is_sent_without_waiting_for_the_next() {
    let (broker, queue) = (Broker::start(), new_queue());
    let mut sender = wireloop(&broker, "send", &queue).spawn().unwrap();
    sender.stdin.as_mut().unwrap().write_all(b"first\nsec").unwrap();
    assert_eq!(next_text(&mut broker.connect().consumer(&queue).unwrap()), "first");
    assert!(sender.wait().unwrap().success());
}

#[test]
fn what_a_closed_pipe_has_not_read_stays_in_the_queue() {
    let (broker, texts) = (Broker::start(), numbers(20));
    let queue = broker.queue_with(&strs(&texts));
    let mut receiver = wireloop(&broker, "receive", &queue).spawn().unwrap();
    let head = BufReader::new(receiver.stdout.take().unwrap());
    assert_eq!(head.lines().take(3).map(Result::unwrap).collect::<Vec<_>>(), texts[..3]);
    let mut complaint = String::new();
    receiver.stderr.take().unwrap().read_to_string(&mut complaint).unwrap();
    assert!(receiver.wait().unwrap().success() && complaint.is_empty(), "{complaint}");
    assert_eq!(broker.drain_texts(&queue), texts[3..]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_slow_reader_that_gives_up_loses_nothing() {
    let (broker, texts) = (Broker::start(), numbers(20));
    let queue = broker.queue_with(&strs(&texts));
    let mut receiver = wireloop(&broker, "receive", &queue).args(["--timeout", "200ms"]).spawn().unwrap();
    let mut worker = Command::new("sh");
    assert!(
        worker
            .args(["-c", "read job; sleep 3"])
            .stdin(receiver.stdout.take().unwrap())
            .status()
            .unwrap()
            .success()
    );
    drop(worker);
    assert!(receiver.wait().unwrap().success());
    assert_eq!(broker.drain_texts(&queue), texts[1..]);
}

#[test]
fn a_reader_that_first_waits_for_the_command_to_end_gets_everything() {
    let (broker, texts) = (Broker::start(), numbers(1500));
    let queue = broker.queue_with(&strs(&texts));
    let mut receiver = wireloop(&broker, "receive", &queue).args(["--count", "1499"]).spawn().unwrap();
    assert!(receiver.wait().unwrap().success());
    let lines = BufReader::new(receiver.stdout.take().unwrap()).lines();
    assert_eq!(lines.map(Result::unwrap).collect::<Vec<_>>(), texts[..1499]);
    assert_eq!(broker.drain_texts(&queue), texts[1499..]);
}

#[test]
fn receiving_goes_on_through_a_fail_over_and_succeeds() {
    let broker = Broker::start();
    let (proxy, queue) = (Proxy::to(&broker.url), broker.queue_with(&["before"]));
    let mut command = Command::new(env!("CARGO_BIN_EXE_wireloop"));
    command.args(["receive", &queue.to_string(), "--url", &proxy.failover_url(), "--timeout", "2s"]);
    let mut receiver = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(receiver.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "before");
    proxy.cut();
    broker.connect().send(&queue, Message::text("after")).unwrap();
    let printed = lines.filter(|line| line != "before").collect::<Vec<_>>();
    assert!(receiver.wait().unwrap().success());
    let left = broker.drain_texts(&queue).into_iter().filter(|text| text != "before");
    assert!(printed.into_iter().chain(left).any(|text| text == "after"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error_and_loses_nothing() {
    let broker = Broker::start();
    let queue = broker.queue_with(&["a", "b"]);
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert!(!wireloop(&broker, "receive", &queue).stdout(full).output().unwrap().status.success());
    assert_eq!(broker.drain_texts(&queue), ["a", "b"]);
}

#[test]
fn a_durable_subscription_collects_between_runs() {
    let (broker, topic, name) = (Broker::start(), new_topic(), new_name());
    succeeds(wireloop(&broker, "receive", &topic).args(["--durable", &name, "--count", "0"]));
    succeeds(wireloop(&broker, "send", &topic).arg("-5"));
    assert_eq!(
        succeeds(wireloop(&broker, "receive", &topic).args(["--durable", &name, "--count", "1"])),
        "-5\n"
    );
}
