use wireloop::client::{Connection, ErrorKind, Options};
use wireloop::{Destination, Message, Right, Settings, TestBroker};

use crate::support::*;

fn guarded(listener: &str) -> Settings {
    let settings =
        Settings::default().in_memory().listen(listener).unwrap().user("shop", "secret", ["sellers"]);
    settings.permit("queue://orders", [Right::Read, Right::Write, Right::Admin], "sellers").unwrap()
}

fn shop() -> Options {
    Options::new().credentials("shop", "secret")
}

#[test]
fn a_wrong_password_or_a_missing_right_is_not_authorized_even_with_failover() {
    let broker = TestBroker::with_settings(guarded("tcp://127.0.0.1:0")).unwrap();
    for url in [broker.url().to_owned(), format!("failover:({})", broker.url())] {
        let options = Options::new().credentials("shop", "guess");
        assert!(!format!("{options:?}").contains("guess"));
        let error = Connection::open_with(&url, options).unwrap_err();
        assert!(error.kind() == ErrorKind::NotAuthorized && !error.to_string().contains("guess"), "{error}");

        let connection = Connection::open_with(&url, shop()).unwrap();
        assert_eq!(
            connection.send(&new_queue(), Message::text("")).unwrap_err().kind(),
            ErrorKind::NotAuthorized
        );
        connection.send(&Destination::queue("orders"), Message::text("")).unwrap();
    }
    Connection::open(&format!("{}?jms.userName=shop&jms.password=secret", broker.url())).unwrap();
}

#[cfg(feature = "tls")]
mod tls {
    use std::fs;
    use std::path::PathBuf;

    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use tempfile::TempDir;

    use super::*;

    /// An authority, and the files of what it has signed.
    struct Authority {
        issuer: CertifiedIssuer<'static, KeyPair>,
        directory: TempDir,
    }

    impl Authority {
        fn new() -> Self {
            Self::named(CertificateParams::new(["127.0.0.1".into()]).unwrap())
        }

        fn named(mut params: CertificateParams) -> Self {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.distinguished_name.push(DnType::CommonName, new_name());
            let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
            Self { issuer, directory: tempfile::tempdir().unwrap() }
        }

        fn file(&self, pem: String) -> PathBuf {
            let path = self.directory.path().join(new_name());
            fs::write(&path, pem).unwrap();
            path
        }

        fn own_files(&self) -> (PathBuf, PathBuf) {
            (self.file(self.issuer.pem()), self.file(self.issuer.key().serialize_pem()))
        }

        fn issue(&self, name: &str) -> (PathBuf, PathBuf) {
            let key = KeyPair::generate().unwrap();
            let certificate =
                CertificateParams::new([name.into()]).unwrap().signed_by(&key, &self.issuer).unwrap();
            (self.file(certificate.pem()), self.file(key.serialize_pem()))
        }

        fn trusted(&self) -> Options {
            shop().ca_file(self.own_files().0)
        }
    }

    fn serve((certificate, key): (PathBuf, PathBuf)) -> TestBroker {
        TestBroker::with_settings(guarded("ssl://127.0.0.1:0").tls(certificate, key)).unwrap()
    }

    #[track_caller]
    fn assert_refused(url: &str, options: Options, advice: &str) {
        let error = Connection::open_with(url, options).unwrap_err();
        assert!(error.kind() == ErrorKind::Tls && error.to_string().contains(advice), "{error:?}");
    }

    #[test]
    fn large_messages_pass_in_both_directions() {
        let authority = Authority::new();
        let (broker, orders) = (serve(authority.issue("127.0.0.1")), Destination::queue("orders"));
        let connection = Connection::open_with(broker.url(), authority.trusted()).unwrap();
        let mut consumer = connection.consumer(&orders).unwrap();
        (0..8).for_each(|fill| {
            connection.send_pipelined(&orders, Message::bytes(vec![fill; 900_000])).unwrap()
        });
        (0..8).for_each(|fill| assert!(next(&mut consumer).as_bytes().unwrap() == vec![fill; 900_000]));
        connection.close().unwrap();
    }

    #[test]
    fn an_unknown_issuer_or_another_name_is_refused() {
        let (authority, stranger) = (Authority::new(), Authority::new());
        let broker = serve(authority.issue("elsewhere.example"));
        assert_refused(broker.url(), stranger.trusted(), "CA file");
        assert_refused(&format!("failover:({})", broker.url()), authority.trusted(), "alternative names");
        let any_name = format!("{}?verifyHostName=false", broker.url());
        assert_refused(&any_name, stranger.trusted(), "CA file");
        Connection::open_with(&any_name, authority.trusted()).unwrap();
    }

    #[test]
    fn a_self_signed_certificate_serves_if_it_is_trusted_current_and_rightly_named() {
        let good = Authority::new();
        let broker = serve(good.own_files());
        Connection::open_with(broker.url(), good.trusted()).unwrap();
        assert_refused(broker.url(), Authority::new().trusted(), "CA file");

        let misnamed = Authority::named(CertificateParams::new(["elsewhere.example".into()]).unwrap());
        assert_refused(serve(misnamed.own_files()).url(), misnamed.trusted(), "alternative names");

        let mut params = CertificateParams::new(["127.0.0.1".into()]).unwrap();
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        let expired = Authority::named(params);
        assert_refused(serve(expired.own_files()).url(), expired.trusted(), "expired");
    }

    #[test]
    fn a_client_certificate_is_shown_to_a_broker_that_needs_one() {
        let authority = Authority::new();
        let (certificate, key) = authority.issue("127.0.0.1");
        let settings = guarded("ssl://127.0.0.1:0?needClientAuth=true").tls(certificate, key);
        let broker =
            TestBroker::with_settings(settings.tls_client_ca(authority.own_files().0).unwrap()).unwrap();
        assert_refused(broker.url(), authority.trusted(), "client certificate");
        let (certificate, key) = authority.issue("shop");
        Connection::open_with(broker.url(), authority.trusted().client_certificate(certificate, key))
            .unwrap();
    }

    #[test]
    fn a_scheme_or_a_file_that_does_not_fit_is_named() {
        let (authority, plain) = (Authority::new(), TestBroker::start().unwrap());
        let as_tls = plain.url().replace("tcp", "ssl");
        let failure = |url, options| Connection::open_with(url, options).unwrap_err().to_string();
        assert!(failure(&as_tls, authority.trusted()).contains("tcp"));
        assert!(failure(plain.url(), authority.trusted()).contains("write ssl://"));
        assert!(
            failure(&as_tls, Options::new().ca_file(authority.file("no PEM".into()))).contains("keytool")
        );
    }

    #[cfg(feature = "cli")]
    #[test]
    fn the_commands_take_credentials_from_the_environment_and_verify_the_broker() {
        let authority = Authority::new();
        let broker = serve(authority.issue("127.0.0.1"));
        let run = |arguments: &[&str], trusted: &Authority| {
            let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_wireloop"));
            command.args(arguments).args(["--url", broker.url(), "--ca-file"]).arg(trusted.own_files().0);
            command.env("WIRELOOP_USER", "shop").env("WIRELOOP_PASSWORD", "secret").output().unwrap()
        };
        assert!(!run(&["send", "orders", "no"], &Authority::new()).status.success());
        assert!(run(&["send", "orders", "yes"], &authority).status.success());
        assert_eq!(run(&["receive", "orders", "-n", "1"], &authority).stdout, b"yes\n");
        let unguarded = Settings::default().in_memory().listen("ssl://127.0.0.1:0").unwrap();
        let (certificate, key) = authority.issue("127.0.0.1");
        let target = TestBroker::with_settings(unguarded.tls(certificate, key)).unwrap();
        for size in ["100", "300KiB"] {
            let mut bench = std::process::Command::new(env!("CARGO_BIN_EXE_wireloop"));
            bench.args(["bench", "--count", "200", "--size", size, "--url", target.url(), "--ca-file"]);
            let output = bench.arg(authority.own_files().0).output().unwrap();
            assert!(output.status.success(), "{output:?}");
        }
        assert!(
            !String::from_utf8(run(&["send", "--help"], &authority).stdout).unwrap().contains("=secret]")
        );
    }
}
