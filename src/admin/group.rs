//! A broker's place among those that share a database, as health, the metrics and the API show it.

use std::fmt;

use serde_json::{Value, json};

pub struct Group {
    /// `master`, `standby` or `suspended`.
    pub role: &'static str,
    pub epoch: u64,
    pub holder: Option<String>,
    pub lag_bytes: u64,
    /// Why the last request to the database has failed, until one succeeds.
    pub trouble: Option<String>,
    pub is_full: bool,
}

impl Group {
    pub fn to_json(&self) -> Value {
        json!({
            "role": self.role,
            "epoch": self.epoch,
            "master": self.holder,
            "lag": self.lag_bytes,
            "database_error": self.trouble,
            "database_full": self.is_full,
        })
    }
}

/// Health needs no login, so this form names no host and no user.
impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let database = match (self.is_full, &self.trouble) {
            (true, _) => ", the database is full",
            (_, Some(_)) => ", the database or the cache is failing",
            _ => "",
        };
        write!(f, "{}: epoch {}, lag {} bytes{database}", self.role, self.epoch, self.lag_bytes)
    }
}
