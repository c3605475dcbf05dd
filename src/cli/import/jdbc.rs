//! A JDBC store on PostgreSQL, with its locker.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::xml::Element;
use crate::config::{is_among, parse_duration};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The driver's options that libpq has too, each with libpq's name.
const OPTIONS: [(&str, &str); 8] = [
    ("sslmode", "sslmode"),
    ("sslrootcert", "sslrootcert"),
    ("sslcert", "sslcert"),
    ("sslkey", "sslkey"),
    ("currentSchema", "schema"),
    ("connectTimeout", "connect_timeout"),
    ("ApplicationName", "application_name"),
    ("options", "options"),
];

/// Returns the URL for `store`, or stops the import.
pub fn store_url(root: Element, adapter: Element) -> Option<String> {
    let source = data_source(root, adapter);
    let url = source.and_then(|source| translate(source, adapter));
    if url.is_none() {
        adapter.block(
            "this JDBC store's data source is not found to be PostgreSQL, and wireloop takes no other",
        );
    }
    source.into_iter().chain([adapter]).for_each(Element::mark_whole);
    url
}

fn data_source<'a>(root: Element<'a>, adapter: Element<'a>) -> Option<Element<'a>> {
    let Some(reference) = adapter.attribute("dataSource") else { return adapter.first("dataSource") };
    let id = reference.trim_start_matches('#');
    root.descendants()
        .find(|bean| bean.is("bean") && [bean.peek("id"), bean.peek("name")].contains(&Some(id)))
}

/// Reads a bean's property, which may be an element or an attribute.
fn property(source: Element, names: &str) -> Option<String> {
    let of = |element: Element| match element.peek("name").filter(|_| element.is("property")) {
        Some(name) if is_among(name, names) => element.attribute("value").or_else(|| {
            element.elements().find(|value| value.is("value")).map(|value| value.text().trim().to_owned())
        }),
        _ if element.is("bean") => element.attribute(names),
        _ => None,
    };
    source.descendants().find_map(of)
}

fn translate(source: Element, adapter: Element) -> Option<String> {
    let escape = |text: &str| utf8_percent_encode(text, ESCAPED).to_string();
    let jdbc = property(source, "url jdbcUrl").unwrap_or_default();
    let (location, query) = jdbc.split_once('?').unwrap_or((&jdbc, ""));
    let option = |names: &str| {
        let mut pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let found = pairs.find(|(name, _)| is_among(name, names));
        found
            .map(|(_, value)| percent_decode_str(value).decode_utf8_lossy().into())
            .or_else(|| property(source, names))
    };
    let is_postgres =
        |bean: Element| bean.peek("class").is_some_and(|class| class.starts_with("org.postgresql."));
    let location = match location.strip_prefix("jdbc:postgresql:") {
        Some(rest) => rest.strip_prefix("//").map_or(format!("localhost/{rest}"), String::from),
        None if jdbc.is_empty() && source.descendants().any(is_postgres) => format!(
            "{}:{}/{}",
            option("serverName serverNames").unwrap_or("localhost".into()),
            option("portNumber portNumbers").filter(|port| port != "0").unwrap_or("5432".into()),
            escape(&option("databaseName").unwrap_or_default())
        ),
        None => return None,
    };
    let mut options: Vec<(&str, String)> =
        OPTIONS.into_iter().filter_map(|(name, own)| Some((own, option(name)?))).collect();
    // For the driver, `ssl=true` verifies the certificate and its name.
    if option("sslmode").is_none() && option("ssl").is_some_and(|ssl| !ssl.eq_ignore_ascii_case("false")) {
        let is_verified = option("sslfactory").is_none_or(|class| !class.ends_with("NonValidatingFactory"));
        options.push(("sslmode", if is_verified { "verify-full" } else { "require" }.into()));
    }
    let prefix = adapter.descendants().find_map(|element| element.attribute("tablePrefix"));
    let group = prefix.map(|prefix| prefix.trim_matches(['_', '.']).replace('.', "_"));
    options.extend(group.filter(|group| !group.is_empty()).map(|group| ("group", group)));
    // In ActiveMQ, this interval is also the length of the lease.
    let locker = adapter.first("locker/lease-database-locker");
    let lease = locker.and_then(|locker| locker.read("lockAcquireSleepInterval", parse_duration));
    options.extend(lease.map(|lease| ("lease", format!("{}ms", lease.as_millis().clamp(1000, 600_000)))));

    if query.contains("password=") || source.descendants().any(has_password) {
        source
            .source
            .action(source.line(), "the database's password is left out; set PGPASSWORD for the broker");
    }
    adapter.source.action(
        adapter.line(),
        "wireloop makes tables of its own, and shares neither messages nor the lock with ActiveMQ's",
    );
    let user = option("user username").map_or(String::new(), |user| escape(&user) + "@");
    let options: Vec<_> = options
        .into_iter()
        .map(|(name, value)| format!("{name}={}", escape(&value).replace("%2F", "/")))
        .collect();
    let mark = if options.is_empty() { "" } else { "?" };
    Some(format!("postgres://{user}{location}{mark}{}", options.join("&")))
}

/// The password itself is never read, so it may be encrypted or a placeholder without a value.
fn has_password(element: Element) -> bool {
    element.peek("password").is_some() || element.peek("name") == Some("password")
}
