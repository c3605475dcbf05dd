//! The console's files, built into the binary.

pub struct Asset {
    name: &'static str,
    pub content: &'static str,
}

macro_rules! assets {
    ($($name:literal)*) => {
        &[$(Asset { name: $name, content: include_str!(concat!("console/", $name)) }),*]
    };
}

const ASSETS: &[Asset] = assets!(
    "index.html" "icon.svg" "theme.css" "parts.css" "actions.js" "api.js" "chart.js" "destination.js" "dialog.js"
    "dom.js" "format.js" "keys.js" "listings.js" "main.js" "messages.js" "names.js" "settings.js" "sweep.js" "table.js"
    "trace.js" "viewer.js" "visit.js"
);

impl Asset {
    pub fn named(name: &str) -> Option<&'static Self> {
        ASSETS.iter().find(|asset| asset.name == name)
    }

    pub fn content_type(&self) -> &'static str {
        match self.name.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => super::response::HTML,
        }
    }
}
