use std::time::Duration;

use super::client_url::Failover;
use super::value::{duration as parse_duration, size as parse_size};
use super::*;
use crate::command::Destination;

fn listener(uri: &str) -> ListenerUri {
    uri.parse().unwrap_or_else(|error| panic!("{error}"))
}

fn refusal<T: std::str::FromStr<Err = SettingsError> + std::fmt::Debug>(text: &str) -> String {
    text.parse::<T>().expect_err(text).to_string()
}

#[test]
fn sizes_are_binary_in_any_spelling() {
    for text in ["64 MiB", "64mb", " 64 M ", "65536 kB", "0.0625 GiB", "67108864", "67_108_864 bytes"] {
        assert_eq!(parse_size(text), Ok(64 << 20), "{text}");
    }
    for text in ["", "MiB", "-1", "1.5", "1,5 GiB", "64 MiB 1", "64 mbit", "1e3", "9999999999 TiB"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}

#[test]
fn durations_have_units_or_are_milliseconds() {
    for text in ["90s", "90000", "1m 30s", "1m30s", "1.5 minutes", "90 SEC", "90000ms"] {
        assert_eq!(parse_duration(text), Ok(Duration::from_secs(90)), "{text}");
    }
    for text in ["", "s", "-5s", "1.5", "1m 30", "1M", "3 fortnights", "1,5s"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
}

#[test]
fn a_connector_can_be_pasted_from_activemq_xml() {
    let uri = listener(
        "NIO+SSL://[::]:61617?maximumConnections=1000&amp;wireFormat.maxFrameSize=1024&transport.needClientAuth=true",
    );
    assert_eq!((uri.protocol, uri.tls, uri.client_auth), (Protocol::OpenWire, true, ClientAuth::Needed));
    assert_eq!((uri.maximum_connections, uri.max_frame_size), (Some(1000), 1024));
    assert_eq!(uri.to_string(), "nio+ssl://[::]:61617");
}

#[test]
fn misspelt_options_of_activemq_are_also_known_by_their_right_names() {
    assert_eq!(
        listener("tcp://a:1?minmumWireFormatVersion=9&wireFormat.maxInactivityDurationInitalDelay=5"),
        listener("tcp://a:1?minimumWireFormatVersion=9&wireFormat.maxInactivityDurationInitialDelay=5")
    );
    assert_eq!(listener("tcp://a:1?minmumWireFormatVersion=9").version_min, 9);
}

#[test]
fn stomp_tls_and_discovery_options_are_read() {
    let uri = listener(
        "wss://a:1/stomp?transport.defaultHeartBeat=5000,0&transport.enabledProtocols=TLSv1,TLSv1.3\
         &allowedOrigins=HTTPS://Shop.example/&discoveryUri=multicast://default?group=a%26timeToLive=2&enableStatusMonitor=true",
    );
    assert_eq!(uri.default_heart_beat, (Duration::from_secs(5), Duration::ZERO));
    assert_eq!((uri.tls12, uri.tls13, uri.warnings.len()), (false, true, 1));
    assert_eq!(uri.allowed_origins, ["https://shop.example"]);
    assert_eq!(uri.write_timeout(), Some(Duration::from_secs(10)));
    let discovery = uri.discovery.unwrap();
    assert_eq!(
        (discovery.address.to_string(), discovery.group, discovery.time_to_live),
        ("239.255.2.3:6155".into(), "a".into(), 2)
    );
}

#[test]
fn a_meaningless_option_warns_and_an_unknown_one_names_the_nearest() {
    let settings = Settings::default().listen("tcp://localhost:1?transport.useQueueForAccept=false").unwrap();
    assert_eq!(
        settings.warnings(),
        ["tcp://localhost:1: the option transport.useQueueForAccept has no effect in wireloop"]
    );
    assert_eq!(
        refusal::<ListenerUri>("tcp://a:1?maxConnections=5"),
        "bad listener `tcp://a:1`: unknown option `maxConnections`; did you mean `maximumConnections`?"
    );
}

#[test]
fn a_bad_listener_is_refused_with_its_cause() {
    for (uri, cause) in [
        ("127.0.0.1:61616", "expected a scheme"),
        ("stmop://a:1", "did you mean `stomp`"),
        ("udp://a:1", "no udp listener"),
        ("tcp://a", "HOST:PORT"),
        ("tcp://a:65536", "HOST:PORT"),
        ("tcp://::1:5", "[::1]"),
        ("tcp://a:1?trace=maybe", "trace: expected true or false"),
        ("tcp://a:1?needClientAuth=true", "TLS scheme"),
        ("ssl://a:1?enabledProtocols=TLSv1.1", "TLSv1.2, TLSv1.3 or both"),
        ("tcp://a:1?discoveryUri=multicast://10.0.0.1:1", "multicast address"),
    ] {
        assert!(refusal::<ListenerUri>(uri).contains(cause), "{}", refusal::<ListenerUri>(uri));
    }
}

#[test]
fn a_failover_url_has_endpoints_and_options() {
    let url: ClientUrl = "failover:(tcp://a?connectionTimeout=500, ssl://b:2)?randomize=false&maxReconnectAttempts=-1\
        &startupMaxReconnectAttempts=3&jms.prefetchPolicy.all=5&nested.wireFormat.cacheEnabled=false&backup=true"
        .parse()
        .unwrap();
    assert_eq!(url.to_string(), "failover:(tcp://a:61616,ssl://b:2)");
    assert_eq!(url.connection_timeout, Some(Duration::from_millis(500)));
    assert_eq!((url.topic_prefetch, url.cache_enabled, url.warnings.len()), (5, false, 1));
    let expected =
        Failover { randomize: false, startup_max_reconnect_attempts: Some(3), ..Failover::default() };
    assert_eq!(url.failover, Some(expected));
    for text in
        ["failover:tcp://a:1,tcp://b:2", "failover://(tcp://a:1,tcp://b:2)", "failover:a:1,b:2?timeout=5"]
    {
        assert_eq!(text.parse::<ClientUrl>().unwrap().to_string(), "failover:(tcp://a:1,tcp://b:2)");
    }
}

#[test]
fn a_bad_url_is_refused_without_its_password() {
    for text in [
        "tcp://me:hunter2@a:1",
        "tcp://me:hunter2?/@a:1",
        "tcp://a:1?jms.password=hunter2&timeout=1",
        "tcp://a:1&jms.password=hunter2",
        "tcp://a:1?jms.password=a&hunter2",
        "failover:(tcp://a:1?jms.password=hunter2",
        "failover:()?jms.password=hunter2",
        "stomp://a:1?jms.password=hunter2",
    ] {
        assert!(!refusal::<ClientUrl>(text).contains("hunter2"), "{text}");
    }
}

#[test]
fn no_uri_causes_a_panic() {
    let pieces = [
        "tcp",
        "failover:",
        "://",
        "(",
        ")",
        "[",
        "]",
        ":",
        "1",
        "?",
        "&",
        "=",
        "%",
        "é",
        ",",
        "trace",
        "socket.",
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let mut accepted = 0;
    for _ in 0..3000 {
        let tail: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let text =
            ["", "tcp://a:1", "tcp://a:1?discoveryUri=", "failover:("][random.usize(..4)].to_owned() + &tail;
        accepted += usize::from(text.parse::<ListenerUri>().is_ok() | text.parse::<ClientUrl>().is_ok());
    }
    assert!(accepted > 100);
}

#[test]
fn each_key_comes_from_the_most_specific_entry_that_sets_it() {
    let mut settings = Settings::default().policy(">", "lazy_dispatch", true).unwrap();
    for (pattern, size) in [("a.b", 1), ("a.b.>", 2), (">", 6), ("a.>", 4), ("*.b.c", 5), ("a.*", 3)] {
        settings = settings.policy(pattern, "max_page_size", size).unwrap();
    }
    let policy = |name: &str| settings.policies.resolve(&Destination::queue(name));
    for (name, size) in [("a.b", 1), ("a.b.c", 2), ("a.x", 3), ("a", 4), ("x.b.c", 5), ("x", 6)] {
        assert_eq!((policy(name).max_page_size, policy(name).lazy_dispatch), (size, true), "{name}");
    }
    assert!(std::sync::Arc::ptr_eq(&policy("x"), &policy("y")));
    assert_eq!(*settings.policies.resolve(&Destination::topic("a.b")), Policy::default());
}

#[test]
fn grants_add_up_and_cover_wildcards_and_composites_whole() {
    let settings = Settings::default().user("shop", "secret", ["sellers"]);
    let shop = settings.access.user("shop").unwrap().clone();
    assert!(settings.access.allows(&shop, Right::Admin, &Destination::queue("any")));

    let settings = settings
        .permit("orders.*", [Right::Read], "sellers")
        .unwrap()
        .permit("news", [Right::Read], "*")
        .unwrap();
    let access = settings.permit(">", [Right::Read], "admins").unwrap().access;
    let reads = |name: &str| access.allows(&shop, Right::Read, &Destination::queue(name));
    assert!(reads("orders.a") && reads("orders.*") && reads("news") && reads("news,orders.a"));
    assert!(!reads("orders.>") && !reads("*.a") && !reads("news,other") && !reads("news,topic://news"));
    assert!(!access.allows(&shop, Right::Write, &Destination::queue("news")));
    assert_eq!(access.warnings(), ["the group `admins` has permissions but no users"]);
}

#[test]
fn only_the_whole_password_is_accepted() {
    let password = Password::clear("abab");
    assert!(password.verify(b"abab") && !password.is_costly());
    assert!(["", "ab", "abababab", "abaB"].iter().all(|attempt| !password.verify(attempt.as_bytes())));
    assert!(!format!("{:?}", Settings::default().user("a", "hunter2", [])).contains("hunter2"));
}

#[test]
fn a_port_beyond_loopback_needs_users_or_consent() {
    let listening = |uri| Settings::default().listen(uri).unwrap();
    for uri in ["tcp://127.0.0.2:1", "tcp://LOCALHOST:1", "tcp://[::1]:1"] {
        assert_eq!(listening(uri).validate(), Ok(()));
    }
    let admin = Settings::default().admin("0.0.0.0:1").unwrap();
    for settings in [
        listening("tcp://0.0.0.0:1"),
        listening("ws://[::]:1"),
        listening("tcp://localhost.example:1"),
        admin,
    ] {
        assert!(settings.validate().unwrap_err().to_string().contains("--allow-anonymous"));
        assert_eq!(settings.clone().allow_anonymous(true).validate(), Ok(()));
        assert_eq!(settings.user("a", "b", []).validate(), Ok(()));
    }
}

#[test]
fn a_limit_in_the_wrong_unit_is_refused() {
    assert!(Settings::default().memory_limit(64).validate().is_err());
    assert!(Settings::default().disk_limit(100).validate().is_err());
}

#[test]
fn tls_listeners_need_their_files() {
    let settings = Settings::default().listen("ssl://localhost:1?wantClientAuth=true").unwrap();
    assert!(settings.validate().unwrap_err().to_string().contains("`certificate` and `key`"));
    let settings = settings.tls("a.pem", "b.pem");
    assert!(settings.validate().unwrap_err().to_string().contains("`client_ca`"));
    assert_eq!(settings.tls_client_ca("c.pem").unwrap().validate(), Ok(()));
}

#[cfg(feature = "cli")]
#[test]
fn the_environment_defines_users_as_in_activemqs_container() {
    let load = |variables: &[(&str, &str)]| {
        Settings::load(None, &|name| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into()))
    };
    let access =
        load(&[("ACTIVEMQ_CONNECTION_USER", "app"), ("ACTIVEMQ_CONNECTION_PASSWORD", "a")]).unwrap().access;
    assert!(access.user("app").unwrap().password.verify(b"a") && access.anonymous().is_none());
    assert!(!access.console_user("app").unwrap().is_admin());

    let access = load(&[("ACTIVEMQ_WEB_USER", "op"), ("ACTIVEMQ_WEB_PASSWORD", "b")]).unwrap().access;
    assert!(
        access.is_open() && access.console_needs_login() && access.console_user("op").unwrap().is_admin()
    );

    assert!(load(&[("WIRELOOP_ALLOW_ANONYMOUS", "TRUE")]).unwrap().access.allow_anonymous);
    assert!(load(&[("WIRELOOP_ALLOW_ANONYMOUS", "perhaps")]).is_err());
    assert!(load(&[("ACTIVEMQ_CONNECTION_USER", "app")]).is_err());
}
