//! `wireloop reload` and the control socket.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{Process, run};
use crate::stomp::Stomp;

const STOMP: &str = "--listen=stomp://127.0.0.1:0";

/// Returns the arguments of one of the systemd unit's commands, with its paths moved into `directory`.
fn unit_command(key: &str, directory: &TempDir) -> Vec<String> {
    let unit = include_str!("../../scripts/wireloop.service");
    let lines: Vec<_> = unit.lines().filter_map(|line| line.strip_prefix(key)).collect();
    let [line] = lines[..] else { panic!("expected one {key}") };
    let moved = |word: &str| match word.rsplit_once('/') {
        Some((_, name)) => directory.path().join(name).display().to_string(),
        None => word.to_owned(),
    };
    line.split(' ').skip(1).map(moved).collect()
}

#[test]
fn the_units_reload_fails_with_the_reason_if_the_broker_keeps_its_settings() {
    let directory = TempDir::new().unwrap();
    let write = |settings: &str| fs::write(directory.path().join("wireloop.toml"), settings).unwrap();
    let [start, reload] = ["ExecStart=", "ExecReload="].map(|key| unit_command(key, &directory));
    let [start, reload] = [&start, &reload].map(|words| words.iter().map(String::as_str).collect::<Vec<_>>());
    write("[[user]]\nname = 'ada'\npassword = 'first'");
    let broker = Process::start(&[&start[1..], &["--memory", STOMP]].concat());
    let lets_in = |password| Stomp::log_in(broker.address("stomp"), "ada", password).starts_with("CONNECTED");

    // The command has the new variable, as it would under systemd, but the broker does not.
    let faults = [("[[user]]\nname = 'ada'\npassword_env = 'NEW'", "wireloop.toml:3"), ("", "no users")];
    for (settings, reason) in faults {
        write(settings);
        let (status, _, errors) = run(&reload, &[("NEW", "second")]);
        assert!(status == 1 && errors.contains("kept the old") && errors.contains(reason), "{errors}");
        assert_eq!(["first", "second"].map(lets_in), [true, false]);
    }
    write("[[user]]\nname = 'ada'\npassword = 'second'");
    let (status, output, _) = run(&reload, &[]);
    assert!(status == 0 && output.starts_with("reloaded"), "{output}");
    assert_eq!(["first", "second"].map(lets_in), [false, true]);
}

#[test]
fn the_socket_is_private_and_replaces_only_that_of_a_dead_broker() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("control");
    let flag = format!("--control-socket={}", path.display());
    let arguments = ["--memory", STOMP, &flag];
    let assert_refused = || {
        let mut broker = Process::spawn(&arguments);
        assert_eq!(broker.exit_status().code(), Some(1));
        broker.line_with("has that name");
    };
    let reload = || run(&["reload", &flag], &[]);

    fs::write(&path, "precious").unwrap();
    assert_refused();
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    fs::remove_file(&path).unwrap();

    let first = Process::spawn_after("umask 0", &arguments).started();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_refused();
    assert_eq!((reload().0, first.log().matches("reloaded").count()), (0, 1));
    drop(first);
    assert!(matches!(reload(), (1, _, errors) if errors.contains("cannot reach")));

    let mut second = Process::start(&arguments);
    assert_eq!(reload().0, 0);
    second.signal(Signal::TERM);
    assert!(second.exit_status().success() && !path.exists());
}

#[test]
fn a_reload_tells_of_warnings_and_of_the_changes_that_need_a_restart() {
    let directory = TempDir::new().unwrap();
    let [file, socket] = ["a.toml", "control"].map(|name| directory.path().join(name));
    let write = |more: &str| {
        let same = "[[user]]\nname = 'ada'\npassword = 'secret'\n[[policy]]\nqueue = '>'\nmax_messages = 5\n\
            [[composite]]\nqueue = 'a'\nforward_to = [{ queue = 'b', selector = 'x > 1 AND y > z' }]";
        fs::write(&file, format!("{same}\n{more}")).unwrap();
    };
    write("");
    let flag = format!("--control-socket={}", socket.display());
    let broker = Process::start(&["--memory", STOMP, &flag, "--config", file.to_str().unwrap()]);
    assert!(matches!(run(&["reload", &flag], &[]), (0, _, errors) if errors.is_empty()));

    write(
        "[limits]\ndestinations = 9\n[[policy]]\nqueue = 'q'\nmax_messages = 1\n[[permission]]\nqueue = '>'\nread = 'x'",
    );
    fs::write(&file, format!("broker_name = 'other'\n{}", fs::read_to_string(&file).unwrap())).unwrap();
    let warnings = ["the group `x` has permissions but no users", "need a restart: broker_name\n"];
    for end in ["certificates, and the changes to limits, policy\n", "certificates\n"] {
        let (status, output, errors) = run(&["reload", &flag], &[]);
        assert!(status == 0 && output.ends_with(end), "{output}");
        assert!(warnings.iter().all(|it| errors.contains(it) && broker.log().contains(it)), "{errors}");
    }
}
