//! The commands of an operator: trace, find, backup, reload and settings.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use wireloop::client::Connection;
use wireloop::{Destination, Message};

use crate::process::{Process, dial, run};
use crate::stomp::Stomp;
use crate::{PATIENCE, wait_for};

struct Broker {
    process: Process,
    home: TempDir,
}

impl Broker {
    fn start(settings: &str) -> Self {
        let home = TempDir::new().unwrap();
        fs::write(home.path().join("a.toml"), settings).unwrap();
        let flags =
            "--config a.toml --listen tcp://127.0.0.1:0 --listen stomp://127.0.0.1:0 --admin 127.0.0.1:0";
        let prelude = format!("cd '{}'", home.path().display());
        Self {
            process: Process::spawn_after(&prelude, &flags.split(' ').collect::<Vec<_>>()).started(),
            home,
        }
    }

    fn path(&self, name: &str) -> String {
        self.home.path().join(name).display().to_string()
    }

    fn run(&self, arguments: &[&str]) -> (i32, String, String) {
        run(arguments, &[("WIRELOOP_ADMIN", &self.process.address("http").to_string())])
    }
}

fn connect(process: &Process) -> Connection {
    Connection::open(&format!("tcp://{}", process.address("tcp"))).unwrap()
}

#[test]
fn a_trace_alone_tells_why_each_of_five_messages_never_arrived() {
    let broker = Broker::start("[[policy]]\ntopic = 'ticks'\npending_message_limit = 1");
    let mut trace = Command::new(env!("CARGO_BIN_EXE_wireloop"))
        .args(["trace", "--json", "--selector", "JMSCorrelationID IS NOT NULL", "--admin"])
        .arg(broker.process.address("http").to_string())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut notes = BufReader::new(trace.stderr.take().unwrap()).lines();
    assert!(notes.next().unwrap().unwrap().starts_with("tracing"));

    let mut stomp = Stomp::connect(broker.process.address("stomp"));
    let mut write = |frame: &str| write!(stomp.0.get_mut(), "{frame}\n\n\0").unwrap();
    write("SEND\ndestination:/topic/news\ncorrelation-id:1");
    write("SEND\ndestination:/topic/VirtualTopic.orders\ncorrelation-id:2");
    write("SEND\ndestination:/queue/offers\npersistent:true\nexpires:1\ncorrelation-id:3");
    write("SUBSCRIBE\nid:t\ndestination:/topic/ticks\nack:client\nactivemq.prefetchSize:1");
    for header in ["a:b", "correlation-id:4", "a:b", "a:b", "a:b"] {
        write(&format!("SEND\ndestination:/topic/ticks\n{header}"));
    }
    write("SEND\ndestination:/queue/invoices\npersistent:true\ncorrelation-id:5");
    let mut worker = Stomp::connect(broker.process.address("stomp"));
    let message =
        worker.ask("SUBSCRIBE\nid:1\ndestination:/queue/invoices\nack:client-individual\n\n\0").unwrap();
    let id = message.lines().find_map(|line| line.strip_prefix("ack:")).unwrap();
    worker.ask(&format!("NACK\nid:{id}\nreceipt:1\n\n\0")).unwrap();

    let (sender, lines) = std::sync::mpsc::channel();
    let output = BufReader::new(trace.stdout.take().unwrap());
    std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));
    let mut fates = BTreeMap::new();
    while fates.len() < 5 {
        let event: Value =
            serde_json::from_str(&lines.recv_timeout(PATIENCE).expect("the trace has fallen silent"))
                .unwrap();
        if let [Some(id), Some(what), Some(cause)] =
            ["correlation_id", "event", "cause"].map(|key| event[key].as_str())
        {
            fates.insert(id.to_owned(), format!("{what} {cause}"));
        }
    }
    let expected = [
        "dropped no_subscriber",
        "dropped no_consumer_queue",
        "dead_lettered expired",
        "dropped pending_limit",
        "dead_lettered poison",
    ];
    assert_eq!(fates.into_values().collect::<Vec<_>>(), expected);
    let (status, found, _) = broker.run(&["find", "5"]);
    assert!(
        status == 0
            && found.contains("ActiveMQ.DLQ, as a dead letter from queue://invoices. A consumer gave up"),
        "{found}"
    );
    assert_eq!(broker.run(&["find", "1"]).0, 1);
    drop(broker);
    assert!(!trace.wait().unwrap().success());
}

#[test]
fn a_backup_under_load_and_compaction_restores_all_that_was_confirmed_before_it() {
    let broker = Broker::start("limits.disk = '64MiB'");
    let (confirmed, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let [kept, churn] = ["kept", "churn"].map(Destination::queue);
    let backups = std::thread::scope(|scope| {
        // Each kept message lies among large ones that are consumed at once, so no segment goes without compaction.
        scope.spawn(|| {
            let connection = connect(&broker.process);
            let mut consumer = connection.consumer(&churn).unwrap();
            while !is_over.load(SeqCst) && confirmed.load(SeqCst) < 20_000 {
                connection.send(&churn, Message::bytes(vec![7; 200_000])).unwrap();
                connection.send(&kept, Message::text(confirmed.load(SeqCst).to_string())).unwrap();
                confirmed.fetch_add(1, SeqCst);
                consumer.receive(PATIENCE).unwrap().unwrap();
            }
        });
        let backups = [400, 500, 600].map(|count| {
            let before = wait_for("more load than the store holds", || {
                Some(confirmed.load(SeqCst)).filter(|it| *it > count)
            });
            let path = broker.path(&format!("backups/{count}"));
            (broker.run(&["backup", &path]), path, before)
        });
        is_over.store(true, SeqCst);
        backups
    });
    for ((status, _, errors), path, before) in backups {
        assert_eq!((status, run(&["store", "check", &path], &[]).0), (0, 0), "{errors}");
        assert!(broker.run(&["backup", &path]).2.contains("is not empty"));
        let restored = Process::start(&["--data", &path, "--listen", "tcp://127.0.0.1:0"]);
        let mut consumer = connect(&restored).consumer(&kept).unwrap();
        for n in 0..before {
            assert_eq!(consumer.receive(PATIENCE).unwrap().unwrap().as_text().unwrap(), n.to_string());
        }
    }
}

#[test]
fn a_backup_that_is_cut_short_leaves_nothing_and_one_that_is_not_read_holds_up_nobody() {
    let broker = Broker::start("");
    let connection = connect(&broker.process);
    let fill = || {
        (0..30).for_each(|_| {
            connection.send(&Destination::queue("q"), Message::bytes(vec![7; 1 << 20])).unwrap()
        })
    };
    fill();
    let mut stalled = dial(broker.process.address("http"));
    stalled.write_all(b"GET /api/backup HTTP/1.0\r\n\r\n").unwrap();
    let mut beginning = vec![0; 1 << 20];
    stalled.read_exact(&mut beginning).unwrap();
    fill();

    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, path) = (proxy.local_addr().unwrap().to_string(), broker.path("cut"));
    std::thread::spawn(move || {
        let mut stream = proxy.accept().unwrap().0;
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        stream.write_all(&beginning)
    });
    let (status, _, errors) = run(&["backup", "--admin", &address, &path], &[]);
    assert!(status == 1 && errors.contains("cut the copy short") && !fs::exists(&path).unwrap(), "{errors}");
}

#[test]
fn a_reload_through_the_admin_port_changes_a_policy_and_opens_and_closes_a_bridge() {
    let [near, far] = ["near", "far"].map(|name| Broker::start(&format!("broker_name = '{name}'")));
    let reload = |settings: &str| {
        fs::write(near.path("a.toml"), format!("broker_name = 'near'\n{settings}")).unwrap();
        near.run(&["reload"])
    };
    let queue = Destination::queue("q");
    let mut consumer = connect(&far.process).consumer(&queue).unwrap();
    connect(&near.process).send(&queue, Message::text("across")).unwrap();
    let bridge = format!("[[network]]\nuri = 'static:(tcp://{})'\n", far.process.address("tcp"));
    let (status, output, _) = reload(&format!("{bridge}[[policy]]\nqueue = 'q'\nmax_messages = 7"));
    assert!(status == 0 && output.ends_with("the changes to policy, network\n"), "{output}");
    assert_eq!(consumer.receive(PATIENCE).unwrap().unwrap().as_text().unwrap(), "across");

    let (status, _, errors) = reload("[[policy]]\nqueue = 'q'\nmax_mesages = 8");
    assert!(status == 1 && errors.contains("a.toml:4"), "{errors}");
    assert!(near.run(&["settings", "q"]).1.contains("\"max_messages\": 7"));
    assert_eq!(reload("").0, 0);
    let bridges = || crate::process::http_get(dial(far.process.address("http")), "/api/bridges");
    wait_for("the bridge's end", || (!bridges().contains("\"up\"")).then_some(()));
    assert!(near.run(&["settings"]).1.contains("\"network\": []"));
}

#[test]
fn a_log_in_json_has_one_object_for_each_line_also_for_a_fatal_error() {
    let mut broker = Process::spawn(&["--log-format", "JSON", "--config", "a \"b\"\n.toml"]);
    assert_eq!(broker.exit_status().code(), Some(1));
    let line: Value = serde_json::from_str(&broker.log()).unwrap();
    assert!(line["level"] == "error" && line["message"].as_str().unwrap().contains("\"b\""), "{line}");
}
