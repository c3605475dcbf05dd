//! The broker's log, on standard error.

use std::env;
use std::io::Write;

use serde_json::json;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn start(format: Format) {
    let filter = ["WIRELOOP_LOG", "RUST_LOG"].into_iter().find_map(|name| env::var(name).ok());
    let mut builder = env_logger::Builder::new();
    builder.filter_level(log::LevelFilter::Info).parse_filters(filter.as_deref().unwrap_or_default().trim());
    match format {
        Format::Text => builder.format_timestamp_millis().format_target(false),
        Format::Json => builder.format(|out, record| {
            let (time, level) = (out.timestamp_millis().to_string(), record.level().as_str().to_lowercase());
            writeln!(out, "{}", json!({ "time": time, "level": level, "message": record.args().to_string() }))
        }),
    };
    builder.init();
}
