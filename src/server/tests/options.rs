use socket2::SockRef;

use super::*;

fn keep_alives(wire: &mut Wire) -> usize {
    wire.exchange();
    wire.inbox.iter().filter(|command| matches!(command, Command::KeepAliveInfo(_))).count()
}

#[test]
fn maximum_connections_refuses_one_more_until_one_leaves() {
    let mut rig = Rig::new("maximumConnections=2");
    let (first, _second) = (rig.log_in(), rig.log_in());
    let mut third = rig.dial();
    rig.close_reason(&mut third);
    assert!(third.agreed.is_none());
    drop(first);
    rig.until(|rig| (rig.open_count() == 1).then_some(()));
    rig.assert_serves();
}

#[test]
fn the_offer_is_activemqs_by_default_and_follows_the_options() {
    let generous = Offer {
        max_frame_size: usize::MAX,
        max_inactivity: Duration::from_secs(999),
        inactivity_initial_delay: Duration::from_secs(999),
        ..Offer::default()
    };
    assert_eq!(Rig::new("").greet(generous.clone()).agreed, Some(Offer::default()));

    let mut rig = Rig::new(
        "wireFormat.maxFrameSize=5000&wireFormat.maxInactivityDuration=70000&wireFormat.cacheEnabled=false\
         &wireFormat.maxInactivityDurationInitalDelay=2000&wireFormat.tightEncodingEnabled=false",
    );
    let expected = Offer {
        format: Format { tight: false, cache_slots: 0, ..generous.format },
        max_frame_size: 5000,
        max_inactivity: Duration::from_secs(70),
        inactivity_initial_delay: Duration::from_secs(2),
        ..Offer::default()
    };
    assert_eq!(rig.greet(generous).agreed, Some(expected));
    rig.assert_serves();
}

#[test]
fn a_version_below_the_minimum_is_closed() {
    let mut rig = Rig::new("transport.minmumWireFormatVersion=10");
    let offer = |version| Offer { format: Format { version, ..Offer::default().format }, ..Offer::default() };
    let mut old = rig.dial();
    old.put(offer(9).to_info());
    rig.close_reason(&mut old);
    assert!(old.inbox.is_empty());
    assert_eq!(rig.log_in_with(offer(10)).agreed.unwrap().format.version, 10);
}

#[test]
fn an_idle_client_gets_keep_alives_and_stays_while_it_sends_its_own() {
    let mut rig = Rig::new("");
    let mut wire = rig.log_in();
    for _ in 0..12 {
        rig.pass(10_000);
        wire.put(KeepAliveInfo::default());
        wire.flush();
    }
    rig.until(|_| (keep_alives(&mut wire) >= 12).then_some(()));
    assert_eq!(rig.open_count(), 1);
}

#[test]
fn a_silent_client_is_closed_after_the_agreed_time_and_not_before() {
    let mut rig = Rig::new("");
    let mut wire = rig.log_in();
    rig.pass(10_000 + 30_000);
    assert_eq!(rig.open_count(), 1);
    rig.pass(30_000);
    assert!(rig.close_reason(&mut wire).contains("silent"));
}

#[test]
fn a_stall_of_the_loop_is_no_silence_of_the_client() {
    let mut rig = Rig::new("");
    let (_logged_in, _in_handshake) = (rig.log_in(), rig.dial());
    rig.until(|rig| (rig.open_count() == 2).then_some(()));
    rig.server.peers.cx.clock.skip(10 * MINUTE);
    rig.pass(1_000);
    assert_eq!(rig.open_count(), 2);
    rig.pass(2 * MINUTE);
    assert_eq!(rig.open_count(), 0);
}

#[test]
fn without_the_monitor_nobody_expects_keep_alives_and_so_timeout_closes_nothing() {
    let mut rig = Rig::new("transport.useInactivityMonitor=false&soTimeout=1000");
    let mut wire = rig.log_in();
    rig.pass(60 * MINUTE);
    assert_eq!(wire.agreed.as_ref().unwrap().max_inactivity, Duration::ZERO);
    assert_eq!((rig.open_count(), keep_alives(&mut wire)), (1, 0));
    assert_eq!(rig.server.next_timeout(), None, "an idle server needs no wake-up");
    let is_probed =
        |connection: &Connection| SockRef::from(&connection.transport.socket.stream).keepalive().unwrap();
    assert_eq!(rig.survey(is_probed), [true], "TCP is left to find a peer that has vanished");
}

#[test]
fn without_keep_alives_silence_is_still_watched() {
    let mut rig = Rig::new("transport.useKeepAlive=false");
    let mut wire = rig.log_in();
    rig.pass(2 * MINUTE);
    assert!(rig.close_reason(&mut wire).contains("silent"));
    assert_eq!(keep_alives(&mut wire), 0);
}

#[test]
fn connection_timeout_ends_a_handshake_that_trickles() {
    let mut rig = Rig::new("connectionTimeout=600000");
    let mut wire = rig.dial();
    rig.until(|rig| (rig.open_count() == 1).then_some(()));
    for byte in [0, 0, 1] {
        wire.output.put(&[byte]);
        wire.flush();
        rig.pass(3 * MINUTE);
    }
    assert_eq!(rig.open_count(), 1);
    rig.pass(2 * MINUTE);
    assert_eq!(rig.open_count(), 0);
}

#[test]
fn a_login_may_come_late_and_only_has_a_deadline_if_it_is_needed() {
    let offer = Offer { max_inactivity: Duration::ZERO, ..Offer::default() };
    let mut open = Rig::new("");
    let mut lazy = open.greet(offer.clone());
    open.pass(60 * MINUTE);
    let login = lazy.login();
    open.request(&mut lazy, login);

    let mut secured = Rig::with(Settings::default().user("ada", "secret", ["staff"]), "");
    let mut anonymous = secured.greet(offer);
    secured.pass(4 * MINUTE);
    assert_eq!(secured.open_count(), 1);
    secured.pass(2 * MINUTE);
    assert!(secured.close_reason(&mut anonymous).contains("no login"));
}

#[test]
fn writes_that_stay_blocked_close_the_connection_only_if_asked_to() {
    for (option, survivors) in
        [("soWriteTimeout=30000", 1), ("enableStatusMonitor=true", 1), ("trace=false", 2)]
    {
        let mut rig = Rig::new(&format!("socketBufferSize=8192&{option}"));
        let (mut producer, mut stuck) = (rig.log_in_unwatched(), rig.log_in_unwatched());
        let queue = Destination::queue("q");
        rig.subscribe(&mut stuck, &queue);
        let message = producer.message(&queue, vec![0; 8 << 20]);
        rig.request(&mut producer, message);
        rig.until(|rig| rig.survey(|it| it.transport.socket.is_blocked()).contains(&true).then_some(()));
        // The kernel may take a little more before it is full for good.
        (0..10).for_each(|_| rig.pass(MINUTE));
        assert_eq!(rig.open_count(), survivors, "{option}");
    }
}

#[test]
fn accepted_sockets_have_the_listeners_options() {
    let options_of = |options| {
        let mut rig = Rig::new(options);
        let _wire = rig.log_in();
        let mut found = rig.survey(|connection| {
            let socket = SockRef::from(&connection.transport.socket.stream);
            let sizes = [socket.recv_buffer_size().unwrap(), socket.send_buffer_size().unwrap()];
            // Linux doubles the sizes.
            let is_sized = sizes.iter().all(|size| [20_000, 40_000].contains(size));
            (socket.tcp_nodelay().unwrap(), socket.keepalive().unwrap(), socket.linger().unwrap(), is_sized)
        });
        found.remove(0)
    };
    assert_eq!(options_of("keepAlive=false&soLinger=5"), (true, false, None, false));
    assert_eq!(
        options_of("tcpNoDelay=false&keepAlive=true&soLinger=0&socketBufferSize=20000"),
        (false, true, Some(Duration::ZERO), true)
    );
}

#[test]
fn so_linger_bounds_the_wait_for_a_peer_that_does_not_close() {
    let mut rig = Rig::new("soLinger=600");
    let mut wire = rig.log_in();
    wire.put(ShutdownInfo::default());
    rig.close_reason(&mut wire);
    rig.pass(5 * MINUTE);
    assert_eq!(rig.server.peers.len(), 1);
    rig.pass(6 * MINUTE);
    assert_eq!(rig.server.peers.len(), 0);
}

#[test]
fn backlog_bounds_the_connections_that_wait_to_be_accepted() {
    let address_of = |rig: &Rig| rig.server.addresses()[0];
    let (short, usual) = (Rig::new("backlog=2"), Rig::new(""));
    let dial = |_| TcpStream::connect_timeout(&address_of(&short), Duration::from_millis(100)).ok();
    assert!((0..20).map_while(dial).collect::<Vec<_>>().len() < 10);
    let waiting: Vec<_> = (0..20).flat_map(|_| TcpStream::connect(address_of(&usual))).collect();
    assert_eq!(waiting.len(), 20);
}
