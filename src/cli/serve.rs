//! `wireloop serve`.

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use mio::Interest;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_mio::v1_0::Signals;

use super::control::ControlSocket;
use super::logging;
use super::reload::report;
use crate::admin::Reloaded;
use crate::config::{Environment, Settings, Storage};
use crate::server::Server;

const EXAMPLES: &str = "\
Without --listen or a `listen` setting: OpenWire on 127.0.0.1:61616, STOMP on 127.0.0.1:61613, admin on 127.0.0.1:8161.
Otherwise only what is named is opened. Port 0 picks a free port. The host [::] serves IPv4 and IPv6, 0.0.0.0 only IPv4.

SIGINT and SIGTERM stop the broker. SIGHUP or `wireloop reload` makes it read its settings again.
WIRELOOP_LOG sets the level of the log: error, warn, info (the default) or debug.

Examples:
  wireloop serve --memory
  wireloop serve --data /var/lib/wireloop --config wireloop.toml
  wireloop serve --store postgres://mq@db.example.com/mq --data /var/cache/wireloop
  wireloop serve --listen tcp://127.0.0.1:61616 --listen ws://127.0.0.1:61614 --admin 127.0.0.1:8161
  wireloop serve --listen 'tcp://0.0.0.0:61616?maximumConnections=1000' --allow-anonymous";

/// The limit to ask for where the hard limit is higher or absent. Every system accepts this value.
const OPEN_FILES_MAX: u64 = 1 << 20;

/// The container image opens these unless it has a settings file.
const IMAGE_LISTENERS: [&str; 5] =
    ["tcp://[::]:61616", "stomp://[::]:61613", "ws://[::]:61614", "mqtt://[::]:1883", "amqp://[::]:5672"];
const IMAGE_ADMIN: &str = "[::]:8161";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Serves clients at this tcp://, stomp://, mqtt://, amqp://, auto:// or ws:// URI, or with TLS at ssl://, wss://
    /// or SCHEME+ssl://; may be repeated
    #[arg(long, value_name = "URI")]
    listen: Vec<String>,
    /// Serves the console, the metrics and the API at this address
    #[arg(long, value_name = "HOST:PORT")]
    admin: Option<String>,
    /// Keeps messages in this directory [default: ./wireloop-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Keeps messages in this PostgreSQL database, for fail-over; the directory is then a cache [password: PGPASSWORD]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// Uses no disk, so that nothing survives a restart
    #[arg(long, conflicts_with_all = ["data", "store"])]
    memory: bool,
    /// Reads settings from this TOML file; flags override it
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Lets clients in without a login, also from other machines [env: WIRELOOP_ALLOW_ANONYMOUS=true]
    #[arg(long)]
    allow_anonymous: bool,
    /// Opens a Unix socket at this path for `wireloop reload`
    #[arg(long, value_name = "PATH")]
    control_socket: Option<PathBuf>,
    /// Writes the log in this form
    #[arg(
        long,
        value_name = "FORMAT",
        env = "WIRELOOP_LOG_FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: logging::Format,
    /// Serves as the container image does: without --config it reads this file, and if that is missing too it opens
    /// the image's ports to everyone
    #[arg(long, value_name = "FILE", hide = true)]
    image_config: Option<PathBuf>,
}

impl Args {
    /// Chooses between a settings file and the image's defaults. The choice is made once, so that a reload after the
    /// file has gone does not let everyone in.
    fn resolve_image(mut self) -> Self {
        let Some(mounted) = self.image_config.clone().filter(|_| self.config.is_none()) else { return self };
        // A file that cannot be looked at is an error later, and no reason to open the ports.
        if mounted.try_exists().unwrap_or(true) {
            self.config = Some(mounted);
        } else {
            self.listen.splice(..0, IMAGE_LISTENERS.map(String::from));
            self.admin.get_or_insert_with(|| IMAGE_ADMIN.into());
        }
        self
    }

    fn settings(&self, environment: Environment) -> anyhow::Result<Settings> {
        let mut settings = Settings::load(self.config.as_deref(), environment)?;
        // Like ActiveMQ's image, this one lets everyone in until it is given a user or settings.
        let is_unset = |name| environment(name).is_none_or(|value| value.is_empty());
        settings.access.allow_anonymous |= self.image_config.is_some()
            && self.config.is_none()
            && ["ACTIVEMQ_CONNECTION_USER", "WIRELOOP_ALLOW_ANONYMOUS"].into_iter().all(is_unset);
        if !self.listen.is_empty() {
            settings.listen = self.listen.iter().map(|uri| uri.parse()).collect::<Result<_, _>>()?;
        }
        if let Some(address) = &self.admin {
            settings = settings.admin(address)?;
        }
        if let Some(directory) = &self.data {
            settings.storage = Storage::Directory(directory.clone());
        }
        if let Some(url) = &self.store {
            settings = settings.store(url, environment)?;
        }
        if self.memory {
            (settings.storage, settings.store) = (Storage::Memory, None);
        }
        settings.access.allow_anonymous |= self.allow_anonymous;
        settings.fill_default_endpoints();
        Ok(settings)
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let format = args.log_format;
    logging::start(format);
    match serve(args) {
        // A reader of JSON must not miss the line that says why the broker has stopped.
        Err(error) if format == logging::Format::Json => {
            log::error!("{error:#}");
            Ok(ExitCode::FAILURE)
        }
        outcome => outcome.map(|()| ExitCode::SUCCESS),
    }
}

fn serve(args: Args) -> anyhow::Result<()> {
    raise_open_files_limit();
    let (args, environment) = (args.resolve_image(), |name: &str| env::var(name).ok());
    let settings = args.settings(&environment)?;
    let storage = match &settings.storage {
        Storage::Directory(cache) if let Some(url) = &settings.store => {
            format!("data in {url}, cache in {}", cache.display())
        }
        Storage::Directory(directory) => format!("data in {}", directory.display()),
        Storage::Memory => "in memory only".to_owned(),
    };
    let summary =
        format!("wireloop {}, broker {}, {storage}", env!("CARGO_PKG_VERSION"), settings.broker_name);

    // Install the handlers before the ports open, so that a signal that follows a first connection is
    // handled.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).context("cannot handle signals")?;
    let mut control = args.control_socket.as_deref().map(ControlSocket::bind).transpose()?;
    let mut server = Server::standby(settings)?;
    let (registry, token) = server.interrupter();
    registry.register(&mut signals, token, Interest::READABLE).context("cannot handle signals")?;
    if let Some(control) = &mut control {
        registry
            .register(&mut control.listener, token, Interest::READABLE)
            .context("cannot watch the control socket")?;
    }
    log::info!("{summary}");

    let mut has_started = false;
    loop {
        if !has_started && !server.is_standby() {
            has_started = true;
            // Testcontainers waits for a line like ActiveMQ's.
            log::info!("wireloop (Apache ActiveMQ compatible) started");
        }
        if let Some(answer) = server.take_reload_request() {
            answer.get_or_init(|| reload(&mut server, &args, &environment));
        }
        server.turn(None)?;
        if !server.take_interrupt() {
            continue;
        }
        for signal in signals.pending() {
            if signal != SIGHUP {
                server.stop()?;
                log::info!("stopped");
                return Ok(());
            }
            // A signal has nobody to answer.
            let _ = reload(&mut server, &args, &environment);
        }
        if let Some(control) = &control {
            control.serve(|| reload(&mut server, &args, &environment).map(|outcome| report(&outcome)));
        }
    }
}

/// Reads the settings again, and logs the outcome.
fn reload(server: &mut Server, args: &Args, environment: Environment) -> Result<Reloaded, String> {
    let outcome = args.settings(environment).and_then(|settings| {
        // An editor empties a file before it writes it, and every limit and policy would be gone.
        ensure!(
            !settings.is_file_empty || server.settings().is_file_empty,
            "the settings file is empty, so it has no users, no limits and no policies"
        );
        let applied = server.settings().live_changes(&settings).into_iter().map(String::from).collect();
        Ok(Reloaded { applied, need_restart: server.reconfigure(&settings)?, warnings: settings.warnings() })
    });
    let outcome = outcome
        .map_err(|error| {
            format!("kept the old users, permissions and certificates, and all other settings: {error:#}")
        })
        .inspect_err(|line| log::error!("{line}"))?;
    // The server has logged the warnings.
    let lines = report(&Reloaded { warnings: Vec::new(), ..outcome.clone() });
    lines
        .lines()
        .zip([log::Level::Info, log::Level::Warn])
        .for_each(|(line, level)| log::log!(level, "{line}"));
    Ok(outcome)
}

/// Raises the soft limit on open files, which is often 1,024 for the sake of programs that still use
/// `select`.
fn raise_open_files_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(OPEN_FILES_MAX, |maximum| maximum.min(OPEN_FILES_MAX));
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        log::warn!("cannot raise the limit on open files, which bounds the connections: {error}");
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use clap::Parser;

    use super::*;

    fn in_image(mounted: &Path, flags: &[&str]) -> Args {
        let start = ["wireloop", "--image-config", mounted.to_str().unwrap()];
        crate::cli::Cli::parse_from(start.iter().chain(flags)).serve.resolve_image()
    }

    /// Returns the count of listeners, and whether anonymous clients are allowed.
    fn outcome(args: &Args, variables: &[(&str, &str)]) -> (usize, bool) {
        let environment = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let settings = args.settings(&environment).unwrap();
        (settings.listen.len(), settings.access.allow_anonymous)
    }

    #[test]
    fn the_image_without_settings_lets_everyone_in_until_a_variable_says_otherwise() {
        const ALL: usize = IMAGE_LISTENERS.len();
        let missing = tempfile::tempdir().unwrap().path().join("missing.toml");
        let args = in_image(&missing, &[]);
        assert_eq!((outcome(&args, &[]), args.admin.as_deref()), ((ALL, true), Some(IMAGE_ADMIN)));
        assert_eq!(outcome(&args, &[("WIRELOOP_ALLOW_ANONYMOUS", "false")]), (ALL, false));
        let user = [("ACTIVEMQ_CONNECTION_USER", "app"), ("ACTIVEMQ_CONNECTION_PASSWORD", "secret")];
        assert_eq!(outcome(&args, &user), (ALL, false));
        assert_eq!(outcome(&in_image(&missing, &["--listen", "tcp://127.0.0.1:0"]), &[]), (ALL + 1, true));
    }

    #[test]
    fn a_flag_wins_over_the_mounted_file_and_a_file_that_goes_opens_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let [mounted, named] = ["mounted.toml", "named.toml"].map(|name| directory.path().join(name));
        fs::write(&mounted, "listen = ['tcp://127.0.0.1:1']").unwrap();
        fs::write(&named, "listen = ['tcp://127.0.0.1:1', 'tcp://127.0.0.1:2']").unwrap();
        assert_eq!(outcome(&in_image(&mounted, &["-c", named.to_str().unwrap()]), &[]), (2, false));
        let args = in_image(&mounted, &[]);
        assert_eq!(outcome(&args, &[]), (1, false));
        fs::remove_file(mounted).unwrap();
        assert!(args.settings(&|_| None).is_err());
    }
}
