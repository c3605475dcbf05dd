//! `wireloop serve`.

use std::env;
use std::path::PathBuf;

use anyhow::Context;
use mio::Interest;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook_mio::v1_0::Signals;

use crate::config::{Settings, Storage};
use crate::server::Server;

const EXAMPLES: &str = "\
Without --listen or a `listen` setting: OpenWire on 127.0.0.1:61616, STOMP on 127.0.0.1:61613, admin on 127.0.0.1:8161.
Otherwise only what is named is opened. Port 0 picks a free port.

SIGINT and SIGTERM stop the broker. SIGHUP reloads users, permissions and certificates.
WIRELOOP_LOG sets the level of the log: error, warn, info (the default) or debug.

Examples:
  wireloop serve --memory
  wireloop serve --data /var/lib/wireloop --config wireloop.toml
  wireloop serve --listen tcp://127.0.0.1:61616 --listen ws://127.0.0.1:61614 --admin 127.0.0.1:8161
  wireloop serve --listen 'tcp://0.0.0.0:61616?maximumConnections=1000' --allow-anonymous";

/// The limit to ask for where the hard limit is higher or absent. Every system accepts this value.
const OPEN_FILES_MAX: u64 = 1 << 20;

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Serves clients at this tcp://, ssl://, stomp://, stomp+ssl://, ws:// or wss:// URI; may be repeated
    #[arg(long, value_name = "URI")]
    listen: Vec<String>,
    /// Serves the console, the metrics and the API at this address
    #[arg(long, value_name = "HOST:PORT")]
    admin: Option<String>,
    /// Keeps messages in this directory [default: ./wireloop-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Uses no disk, so that nothing survives a restart
    #[arg(long, conflicts_with = "data")]
    memory: bool,
    /// Reads settings from this TOML file; flags override it
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Lets clients in without a login, also from other machines [env: WIRELOOP_ALLOW_ANONYMOUS=true]
    #[arg(long)]
    allow_anonymous: bool,
}

impl Args {
    fn settings(&self) -> anyhow::Result<Settings> {
        let mut settings = Settings::load(self.config.as_deref(), &|name| env::var(name).ok())?;
        if !self.listen.is_empty() {
            settings.listen = self.listen.iter().map(|uri| uri.parse()).collect::<Result<_, _>>()?;
        }
        if let Some(address) = &self.admin {
            settings = settings.admin(address)?;
        }
        if let Some(directory) = &self.data {
            settings.storage = Storage::Directory(directory.clone());
        }
        if self.memory {
            settings.storage = Storage::Memory;
        }
        settings.access.allow_anonymous |= self.allow_anonymous;
        settings.fill_default_endpoints();
        Ok(settings)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    start_logging();
    raise_open_files_limit();
    let settings = args.settings()?;
    let storage = match &settings.storage {
        Storage::Directory(directory) => format!("data in {}", directory.display()),
        Storage::Memory => "in memory only".to_owned(),
    };
    let summary =
        format!("wireloop {}, broker {}, {storage}", env!("CARGO_PKG_VERSION"), settings.broker_name);

    // Install the handlers before the ports open, so that a signal that follows a first connection is
    // handled.
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP]).context("cannot handle signals")?;
    let mut server = Server::standby(settings)?;
    let (registry, token) = server.interrupter();
    registry.register(&mut signals, token, Interest::READABLE).context("cannot handle signals")?;
    log::info!("{summary}");

    let mut has_started = false;
    loop {
        if !has_started && !server.is_standby() {
            has_started = true;
            // Testcontainers waits for a line like ActiveMQ's.
            log::info!("wireloop (Apache ActiveMQ compatible) started");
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
            match args.settings().and_then(|settings| Ok(server.reload(&settings)?)) {
                Ok(()) => log::info!("reloaded users, permissions and certificates"),
                Err(error) => log::error!("kept the old users, permissions and certificates: {error:#}"),
            }
        }
    }
}

fn start_logging() {
    let filter = ["WIRELOOP_LOG", "RUST_LOG"].into_iter().find_map(|name| env::var(name).ok());
    env_logger::Builder::new()
        .filter_level(log::LevelFilter::Info)
        .parse_filters(filter.as_deref().unwrap_or_default().trim())
        .format_timestamp_millis()
        .format_target(false)
        .init();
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
