use std::fs;
use std::io::{BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{CertificateParams, CertifiedKey, DistinguishedName, DnType, KeyPair};
use rustix::process::Signal;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, ClientConnection, ProtocolVersion, RootCertStore, StreamOwned};
use tempfile::TempDir;
use wireloop::{Server, ServerErrorKind, Settings, TestBroker};

use crate::process::{Process, dial, http_get};
use crate::stomp::Stomp;

/// A self-signed certificate for `localhost`, and its files.
pub struct Identity {
    pair: CertifiedKey<KeyPair>,
    directory: TempDir,
}

impl Identity {
    pub fn new() -> Self {
        Self::named("localhost")
    }

    /// The subject is `CN=NAME, O="Acme, Inc."`.
    fn named(name: &str) -> Self {
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Acme, Inc.");
        params.distinguished_name.push(DnType::CommonName, name);
        let signing_key = KeyPair::generate().unwrap();
        let pair = CertifiedKey { cert: params.self_signed(&signing_key).unwrap(), signing_key };
        let identity = Self { pair, directory: TempDir::new().unwrap() };
        fs::write(identity.path("cert.pem"), identity.pair.cert.pem()).unwrap();
        fs::write(identity.path("key.pem"), identity.pair.signing_key.serialize_pem()).unwrap();
        identity
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn settings(&self, uri: &str) -> Settings {
        Settings::default().in_memory().tls(self.path("cert.pem"), self.path("key.pem")).listen(uri).unwrap()
    }

    /// Connects to a server that must show this certificate.
    fn dial(
        &self,
        address: SocketAddr,
        client: Option<&Identity>,
    ) -> StreamOwned<ClientConnection, TcpStream> {
        let mut roots = RootCertStore::empty();
        roots.add(self.pair.cert.der().clone()).unwrap();
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match client {
            Some(Identity { pair, .. }) => {
                let key = PrivateKeyDer::Pkcs8(pair.signing_key.serialize_der().into());
                builder.with_client_auth_cert(vec![pair.cert.der().clone()], key).unwrap()
            }
            None => builder.with_no_client_auth(),
        };
        StreamOwned::new(
            ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap(),
            dial(address),
        )
    }
}

#[test]
fn stomp_websocket_and_the_admin_port_all_run_over_tls() {
    let identity = Identity::new();
    let settings = identity.settings("stomp+ssl://127.0.0.1:0").listen("wss://127.0.0.1:0").unwrap();
    let broker = TestBroker::with_settings(settings.admin("https://127.0.0.1:0").unwrap()).unwrap();

    let mut client = Stomp::over(identity.dial(broker.address(), None)).unwrap();
    for (queue, len) in [("small", 5), ("large", 9 << 20)] {
        client.send(queue, &"x".repeat(len));
        client.assert_receives(queue, &"x".repeat(len));
    }
    crate::websocket::assert_round_trip(identity.dial(broker.addresses()[1], None));
    let health = http_get(identity.dial(broker.admin_address().unwrap(), None), "/health/ready");
    assert!(health.starts_with("HTTP/1.1 200"), "{health}");
}

#[test]
fn client_certificates_are_needed_or_wanted_and_always_checked() {
    let (server, known, unknown) = (Identity::new(), Identity::new(), Identity::new());
    for (option, expected) in
        [("needClientAuth", [true, false, false]), ("wantClientAuth", [true, false, true])]
    {
        let settings = server.settings(&format!("stomp+ssl://127.0.0.1:0?{option}=true"));
        let broker =
            TestBroker::with_settings(settings.tls_client_ca(known.path("cert.pem")).unwrap()).unwrap();
        let is_served = |client| Stomp::over(server.dial(broker.address(), client)).is_ok();
        assert_eq!([Some(&known), Some(&unknown), None].map(is_served), expected, "{option}");
    }
}

#[test]
fn a_verified_certificate_logs_its_user_in() {
    let [server, till, stranger, forger] = ["localhost", "Zoë", "other", "Zoë"].map(Identity::named);
    fs::write(server.path("clients.pem"), till.pair.cert.pem() + &stranger.pair.cert.pem()).unwrap();
    let text = r#"
        listen = ["stomp+ssl://127.0.0.1:0?wantClientAuth=true", "stomp+ssl://127.0.0.1:0"]
        tls = { certificate = "cert.pem", key = "key.pem", client_ca = "clients.pem" }
        user = [
            { name = "till", certificate_subject = 'CN=Zoë, O="Acme, Inc."' },
            { name = "shop", password = "secret" },
        ]"#;
    fs::write(server.path("wireloop.toml"), text).unwrap();
    let settings = Settings::from_file(server.path("wireloop.toml"), |_| None).unwrap();
    let broker = TestBroker::with_settings(settings.in_memory()).unwrap();
    let user_of = |listener: usize, identity, name: &str, password: &str| {
        let mut client = Stomp(BufReader::new(server.dial(broker.addresses()[listener], identity)));
        let answer =
            client.ask(&format!("CONNECT\naccept-version:1.2\nlogin:{name}\npasscode:{password}\n\n\0"));
        answer.ok().filter(|answer| answer.starts_with("CONNECTED"))?;
        let frames = "SUBSCRIBE\nid:1\ndestination:/topic/who\n\n\0SEND\ndestination:/topic/who\n\n\0";
        client
            .ask(frames)
            .unwrap()
            .lines()
            .find_map(|line| line.strip_prefix("JMSXUserID:").map(String::from))
    };
    assert_eq!(user_of(0, Some(&till), "", "").as_deref(), Some("till"));
    assert_eq!(user_of(0, Some(&till), "shop", "wrong").as_deref(), Some("till"));
    assert_eq!(user_of(0, Some(&stranger), "shop", "secret").as_deref(), Some("shop"));
    for (listener, identity) in [(0, Some(&stranger)), (0, Some(&forger)), (0, None), (1, Some(&till))] {
        assert_eq!(user_of(listener, identity, "till", ""), None);
    }
}

#[test]
fn the_log_names_a_subject_that_is_no_users() {
    let [server, stranger] = ["localhost", "other"].map(Identity::named);
    fs::write(server.path("clients.pem"), stranger.pair.cert.pem()).unwrap();
    let text = r#"
        listen = ["stomp+ssl://127.0.0.1:0?needClientAuth=true"]
        tls = { certificate = "cert.pem", key = "key.pem", client_ca = "clients.pem" }
        user = [{ name = "till", certificate_subject = "CN=till" }]"#;
    fs::write(server.path("wireloop.toml"), text).unwrap();
    let broker = Process::start(&["--memory", "--config", server.path("wireloop.toml").to_str().unwrap()]);
    let address = broker.line_with(" on stomp+ssl://");
    let address = address.rsplit("://").next().unwrap().split('?').next().unwrap().trim().parse().unwrap();
    let mut client = Stomp(BufReader::new(server.dial(address, Some(&stranger))));
    assert!(client.ask("CONNECT\naccept-version:1.2\n\n\0").unwrap().starts_with("ERROR"));
    let line = broker.line_with("is denied");
    assert!(!broker.log().contains("has no effect"));
    assert!(line.trim_end().ends_with(r"certificate_subject CN=other,O=Acme\, Inc."), "{line}");
}

#[test]
fn protocols_and_cipher_suites_can_be_restricted() {
    let identity = Identity::new();
    let suite = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256";
    let uri = format!(
        "stomp+ssl://127.0.0.1:0?enabledProtocols=TLSv1.2&enabledCipherSuites=SSL_RSA_WITH_RC4_128_SHA,{suite}"
    );
    let broker = TestBroker::with_settings(identity.settings(&uri)).unwrap();
    let session = Stomp::over(identity.dial(broker.address(), None)).unwrap().0.into_inner().conn;
    assert_eq!(session.protocol_version(), Some(ProtocolVersion::TLSv1_2));
    assert_eq!(session.negotiated_cipher_suite().unwrap().suite().as_str(), Some(suite));

    let error =
        Server::new(identity.settings("ssl://127.0.0.1:0?enabledCipherSuites=SSL_RSA_WITH_RC4_128_SHA"));
    assert!(error.unwrap_err().to_string().contains("TLS_AES_128_GCM_SHA256"));
}

#[test]
fn a_stalled_or_foreign_handshake_is_closed() {
    let identity = Identity::new();
    let settings = identity
        .settings("ssl://127.0.0.1:0?connectionTimeout=50")
        .listen("ssl://127.0.0.1:0?connectionTimeout=0");
    let broker = TestBroker::with_settings(settings.unwrap()).unwrap();
    for (address, opening) in broker.addresses().iter().zip([&b"\x16\x03\x01"[..], b"\0\0\0\xF0\x01ActiveMQ"])
    {
        let (mut stream, mut answer) = (dial(*address), Vec::new());
        stream.write_all(opening).unwrap();
        stream.read_to_end(&mut answer).unwrap();
        assert!(answer.len() < 20, "at most an alert, and not the broker's offer: {answer:?}");
    }
}

#[test]
fn files_that_are_not_pem_are_named_with_the_way_to_convert_them() {
    let (identity, other) = (Identity::new(), Identity::new());
    let cases: [(&[u8], &str); 6] = [
        (b"\xFE\xED\xFE\xED\0\0\0\x02", "keytool -importkeystore"),
        (b"\x30\x82\x0A\x00\x02\x01\x03\x30", "openssl pkcs12"),
        (identity.pair.cert.der(), "-inform der"),
        (b"-----BEGIN ENCRYPTED PRIVATE KEY-----\n", "has a passphrase"),
        (b"", "no complete BEGIN PRIVATE KEY"),
        (&fs::read(other.path("key.pem")).unwrap(), "does not belong to"),
    ];
    for (content, advice) in cases {
        fs::write(identity.path("key.pem"), content).unwrap();
        let error = Server::new(identity.settings("ssl://127.0.0.1:0")).unwrap_err();
        assert_eq!(error.kind(), ServerErrorKind::Settings);
        assert!(error.to_string().contains(advice) && error.to_string().contains("key.pem"), "{error}");
    }
}

#[test]
fn pem_is_read_as_editors_save_it() {
    let identity = Identity::new();
    let both = identity.pair.signing_key.serialize_pem() + &identity.pair.cert.pem();
    let windows = format!("\u{FEFF}{}", both.replace('\n', " \r\n  "));
    for content in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        fs::write(identity.path("key.pem"), &content).unwrap();
        fs::write(identity.path("cert.pem"), &content).unwrap();
        let broker = TestBroker::with_settings(identity.settings("stomp+ssl://127.0.0.1:0")).unwrap();
        Stomp::over(identity.dial(broker.address(), None)).unwrap();
    }
}

#[test]
fn sighup_takes_a_new_certificate_and_keeps_the_old_one_over_a_faulty_one() {
    let (old, new) = (Identity::new(), Identity::new());
    let config = old.path("wireloop.toml");
    fs::write(
        &config,
        "listen = ['stomp+ssl://127.0.0.1:0']\n[tls]\ncertificate = 'cert.pem'\nkey = 'key.pem'",
    )
    .unwrap();
    let broker = Process::start(&["--memory", "--config", config.to_str().unwrap()]);
    let address = broker.address("stomp+ssl");

    fs::copy(new.path("cert.pem"), old.path("cert.pem")).unwrap();
    broker.signal(Signal::HUP);
    broker.line_with("kept the old");
    let mut client = Stomp::over(old.dial(address, None)).unwrap();

    fs::copy(new.path("key.pem"), old.path("key.pem")).unwrap();
    broker.signal(Signal::HUP);
    broker.line_with("reloaded");
    Stomp::over(new.dial(address, None)).unwrap();
    client.send("q", "open connections go on");
}
