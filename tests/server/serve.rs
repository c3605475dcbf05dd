use std::fs;
use std::io::{self, Read, Write};
use std::net::TcpListener;

use rustix::process::Signal;
use tempfile::TempDir;
use wireloop::client::Connection;
use wireloop::{Destination, Message, Settings, TestBroker};

use crate::process::{Process, dial, http_get};
use crate::stomp::Stomp;
use crate::wait_for;

const STOMP: &str = "--listen=stomp://127.0.0.1:0";

#[test]
fn both_stop_signals_end_it_cleanly_and_a_restart_has_the_messages() {
    let data = TempDir::new().unwrap();
    let arguments = [STOMP, "--data", data.path().to_str().unwrap()];
    for (signal, queue) in [(Signal::INT, "a"), (Signal::TERM, "b")] {
        let mut broker = Process::start(&arguments);
        let mut client = Stomp::connect(broker.address("stomp"));
        client.send(queue, queue);
        broker.signal(signal);
        assert!(broker.exit_status().success());
        assert_eq!(client.next_frame().unwrap(), "");
    }
    let broker = Process::start(&arguments);
    let mut client = Stomp::connect(broker.address("stomp"));
    client.assert_receives("a", "a");
    client.assert_receives("b", "b");
}

#[test]
fn a_failed_start_is_one_sentence_and_a_status() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap().to_string();
    let cases: [(&[&str], &str); 6] = [
        (&["--memory", "--listen", &format!("tcp://{taken}")], "the port is in use"),
        (&["--memory", STOMP, "--admin", &taken], "the port is in use"),
        (&["--memory", "--listen", "tcp://127.0.0.1:0?maximumConections=5"], "maximumConnections"),
        (&[STOMP, "--data", "/dev/null/data"], "/dev/null/data"),
        (&[STOMP, "--config", "missing.toml"], "missing.toml"),
        (&["--memory", "--listen", "tcp://192.0.2.1:0"], "--allow-anonymous"),
    ];
    for (arguments, cause) in cases {
        let mut broker = Process::spawn(arguments);
        assert_eq!(broker.exit_status().code(), Some(1));
        let log = broker.log();
        assert!(log.lines().count() == 1 && log.contains(cause), "{log}");
    }
}

#[test]
fn sighup_reloads_users_and_keeps_them_if_the_file_is_faulty() {
    let directory = TempDir::new().unwrap();
    let config = directory.path().join("wireloop.toml");
    let user = |password| format!("[[user]]\nname = 'ada'\npassword = '{password}'\n");
    fs::write(&config, user("first-secret")).unwrap();
    let broker = Process::start(&["--memory", STOMP, "--config", config.to_str().unwrap()]);
    let lets_in = |password| Stomp::log_in(broker.address("stomp"), "ada", password).starts_with("CONNECTED");

    fs::write(&config, user("second-secret").replace("t'", "t")).unwrap();
    broker.signal(Signal::HUP);
    broker.line_with("kept the old");
    assert_eq!(["first-secret", "second-secret"].map(lets_in), [true, false]);

    fs::write(&config, "").unwrap();
    broker.signal(Signal::HUP);
    broker.line_with("no users");
    assert_eq!(["first-secret", "second-secret"].map(lets_in), [true, false]);

    fs::write(&config, user("second-secret")).unwrap();
    broker.signal(Signal::HUP);
    broker.line_with("reloaded");
    assert_eq!(["first-secret", "second-secret"].map(lets_in), [false, true]);
    assert!(!broker.log().contains("-secret"));
}

#[test]
fn trace_logs_commands_without_passwords_or_bodies() {
    let prelude = "export ACTIVEMQ_CONNECTION_USER=ada ACTIVEMQ_CONNECTION_PASSWORD=hunter2";
    let broker = Process::spawn_after(prelude, &["--memory", &format!("{STOMP}?trace=true")]).started();
    let mut client = Stomp(io::BufReader::new(dial(broker.address("stomp"))));
    client.ask("CONNECT\nlogin:ada\npasscode:hunter2\n\n\0").unwrap();
    client.send("orders", "confidential");
    client.assert_receives("orders", "confidential");
    assert!(broker.line_with("received ConnectionInfo").contains("ada"));
    assert!(broker.line_with("received Message ").contains("orders"));
    assert!(broker.line_with("sent to ").contains("orders"));
    assert!(!broker.log().contains("hunter2") && !broker.log().contains("confidential"));
}

#[test]
fn a_bad_connection_is_one_line_with_peer_and_cause_and_a_flood_is_few() {
    let broker = Process::start(&["--memory", "--listen=tcp://127.0.0.1:0"]);
    let address = broker.address("tcp");
    let misbehave = || {
        let mut stream = dial(address);
        stream.write_all(b"CONNECT\n").unwrap();
        stream.read_to_end(&mut Vec::new()).unwrap();
        stream.local_addr().unwrap().to_string()
    };
    let peer = misbehave();
    assert!(
        broker.line_with(&format!("{peer} ")).contains("does not speak OpenWire; it seems to speak STOMP")
    );
    assert_eq!(broker.log().matches(&format!("{peer} ")).count(), 1);
    (0..500).for_each(|_| drop(misbehave()));
    broker.line_with("too many connections are failing");
    assert!(broker.log().lines().count() < 120);
}

#[test]
fn connections_stop_short_of_the_descriptor_limit_so_the_journal_and_the_admin_port_go_on() {
    let broker =
        Process::spawn_after("ulimit -S -n 64; ulimit -H -n 160", &[STOMP, "--admin=127.0.0.1:0"]).started();
    let address = broker.address("stomp");
    let mut clients: Vec<_> = (0..200).map_while(|_| Stomp::over(dial(address)).ok()).collect();
    assert_eq!(clients.len(), 160 - 48 - 16, "the soft limit was raised to the hard one");
    broker.line_with("ulimit -n");
    clients[0].send("q", "stored");
    assert!(http_get(dial(broker.address("http")), "/health/ready").starts_with("HTTP/1.1 200"));
    clients.pop();
    wait_for("the free place", || Stomp::over(dial(address)).ok());
}

#[cfg(target_os = "linux")]
mod on_linux {
    use std::time::Duration;

    use super::*;

    /// Passes at the first fifth of a second in which the broker has run for less than `budget` nanoseconds.
    fn wait_until_quiet(broker: &Process, budget: u64) {
        wait_for("the broker to rest", || {
            let before = (broker.cpu_time(), broker.status("voluntary_ctxt_switches"));
            std::thread::sleep(Duration::from_millis(200));
            // A loop that spins gets little time on a loaded machine too, but it never sleeps.
            let has_slept = budget == 0 || broker.status("voluntary_ctxt_switches") > before.1;
            (has_slept && broker.cpu_time() - before.0 <= budget).then_some(())
        });
    }

    #[test]
    fn it_has_one_thread_and_does_not_run_while_idle() {
        let broker = Process::start(&[STOMP, "--listen=tcp://localhost:0", "--admin=127.0.0.1:0"]);
        let mut clients: Vec<_> = (0..100).map(|_| Stomp::connect(broker.address("stomp"))).collect();
        clients[0].send("q", "hello");
        clients[1].assert_receives("q", "hello");
        http_get(dial(broker.address("http")), "/metrics");
        assert_eq!(broker.status("Threads"), 1);
        wait_until_quiet(&broker, 0);
    }

    #[test]
    fn running_out_of_descriptors_neither_spins_nor_stops_anything() {
        let broker = Process::start(&[STOMP]);
        let address = broker.address("stomp");
        let mut served = Stomp::connect(address);
        served.send("q", "before");
        broker.limit_open_files(3);
        let waiting = dial(address);
        broker.line_with("cannot accept");
        wait_until_quiet(&broker, 20_000_000);
        served.send("q", "meanwhile");
        broker.limit_open_files(100);
        Stomp::over(waiting).unwrap().assert_receives("q", "before");
    }
}

#[test]
fn a_message_beyond_the_whole_limit_is_refused_by_a_disk_and_taken_alone_by_memory() {
    let (data, queue) = (TempDir::new().unwrap(), Destination::queue("large"));
    let send = |settings: Settings| {
        let broker = TestBroker::with_settings(settings).unwrap();
        Connection::open(broker.url()).unwrap().send(&queue, Message::bytes(vec![0; 8 << 20]))
    };
    let refusal = send(Settings::default().data_directory(data.path()).disk_limit(8 << 20)).unwrap_err();
    assert!(refusal.to_string().contains("can never fit in limits.disk"), "{refusal}");
    send(Settings::default().in_memory().memory_limit(4 << 20)).unwrap();
}
