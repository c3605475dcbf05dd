//! Authentication and authorization.

use super::destinations::patterns;
use super::jaas::{self, Logins};
use super::toml_text::{Table, quoted, strings};
use super::xml::Element;
use crate::config::{ADMINS, ANONYMOUS, ClientAuth, EVERYONE, ListenerUri};

const RIGHTS: [&str; 3] = ["read", "write", "admin"];

pub fn users_and_permissions(broker: Element, listeners: &[ListenerUri], top: &mut Table) -> Vec<Table> {
    let mut tables = Vec::new();
    let mut anonymous_group = None;
    let plugins = broker.all(&format!("plugins/simpleAuthenticationPlugin {}", jaas::PLUGINS));
    for &plugin in &plugins {
        anonymous_group = match plugin.is(jaas::PLUGINS) {
            true => jaas_users(plugin, listeners, &mut tables),
            false => simple_users(plugin, &mut tables),
        };
    }
    // If one of the plugins is refused already, removing it may be all that is needed.
    if let Some(second) = plugins.get(1).filter(|_| !broker.source.is_blocked()) {
        second.block("wireloop has one list of users; merge the authentication plugins into one");
    }
    if anonymous_group.is_some() {
        top.set("allow_anonymous", true);
    }
    if let Some(plugin) = plugins.first() {
        broker.skip("useAuthenticatedPrincipalForJMSXUserID");
        if broker.switch("populateJMSXUserID") != Some(true) {
            plugin.note(
                "",
                "each message now carries its sender's login as JMSXUserID, whatever the sender sets",
            );
        }
    }
    for (index, plugin) in broker.all("plugins/authorizationPlugin").into_iter().enumerate() {
        if index > 0 {
            plugin.block("the rights of several authorization plugins would add up; merge them into one");
        }
        tables.extend(permissions(plugin, anonymous_group.as_deref()));
    }
    tables
}

/// Adds the users to `tables`, and returns the group of the clients without a login if they are let in.
fn simple_users(plugin: Element, tables: &mut Vec<Table>) -> Option<String> {
    let users = plugin.all("users/authenticationUser");
    let group = plugin.attribute("anonymousGroup").unwrap_or(ANONYMOUS.into());
    if plugin.attribute("anonymousUser").is_some_and(|name| name != ANONYMOUS) {
        plugin.note("anonymousUser", format_args!("a client without a login is always called `{ANONYMOUS}`"));
    }
    let allows_anonymous = plugin.switch("anonymousAccessAllowed") == Some(true);
    if users.is_empty() && !allows_anonymous {
        plugin.block(
            "this plugin lists no <authenticationUser>, and without users wireloop would let everyone in",
        );
    }
    if users.iter().any(|user| groups(*user, "groups").iter().any(|group| group == ADMINS)) {
        report_admins(plugin);
    }
    tables.extend(users.into_iter().filter_map(user));
    allows_anonymous.then_some(group)
}

/// Like [`simple_users`], for a JAAS plugin.
fn jaas_users(plugin: Element, listeners: &[ListenerUri], tables: &mut Vec<Table>) -> Option<String> {
    let logins = Logins::read(plugin);
    if logins.has_certificates() && listeners.iter().all(|listener| listener.client_auth == ClientAuth::None)
    {
        let text = "no user can log in by certificate until a TLS listener has needClientAuth=true";
        plugin.source.action(plugin.line(), text);
    }
    if logins.has_member_of(ADMINS) {
        report_admins(plugin);
    }
    tables.extend(logins.tables());
    logins.guest_group
}

fn report_admins(plugin: Element) {
    plugin.note("", "users in the group `admins` can also purge and delete through the admin port, if the setting `admin` opens one");
}

fn user(element: Element) -> Option<Table> {
    let (name, password, groups) =
        (element.attribute("username"), element.exact_attribute("password"), groups(element, "groups"));
    let is_missing =
        |attribute, value: &Option<String>| element.peek(attribute).is_none() || value.as_deref() == Some("");
    if is_missing("username", &name) || is_missing("password", &password) {
        element.block("a user needs a name and a password");
    }
    let name = password.and(name)?;
    refuse_encrypted(element, &name);
    let mut table = Table::item("user", element);
    table.set("name", quoted(&name));
    if element.peek("password").is_some_and(|text| element.source.placeholders.variable(text).is_none()) {
        table.explain("`wireloop hash-password` makes a password_hash to put in its place.");
    }
    set_password(element, "password", &mut table);
    table.set("groups", strings(&groups));
    Some(table)
}

/// Sets `password`, or `password_env` if the attribute's value comes from the environment.
pub fn set_password(element: Element, attribute: &str, table: &mut Table) {
    let Some((written, password)) = element.peek(attribute).zip(element.exact_attribute(attribute)) else {
        return;
    };
    refuse_encrypted(element, &password);
    match element.source.placeholders.variable(written) {
        Some(variable) => table.set("password_env", quoted(variable)),
        None => table.set("password", quoted(&password)),
    }
}

fn refuse_encrypted(element: Element, value: &str) {
    if value.trim().starts_with("ENC(") {
        element.block(
            "an ENC(…) password cannot be decrypted; give it in clear, or for a ${placeholder} with --set",
        );
    }
}

/// `anonymous_group` is ActiveMQ's name for the clients without a login, if they are let in.
fn permissions(plugin: Element, anonymous_group: Option<&str>) -> Vec<Table> {
    let mut tables = Vec::new();
    for map in plugin.all("map/authorizationMap") {
        map.skip("groupClass");
        let entries = map.all("authorizationEntries/authorizationEntry");
        tables.extend(entries.into_iter().filter_map(|entry| permission(entry, anonymous_group)));
        for entry in map.all("tempDestinationAuthorizationEntry/tempDestinationAuthorizationEntry") {
            match RIGHTS.iter().all(|right| groups(entry, right).iter().any(|group| group == EVERYONE)) {
                true => entry.mark_whole(),
                false => entry.block(
                    "<tempDestinationAuthorizationEntry>: in wireloop, every user may create temporary \
                     destinations and send to them, and only the owner reads one; remove it if every user may \
                     create temporary destinations",
                ),
            }
        }
    }
    if tables.is_empty() {
        let table = tables.push_mut(Table::item("permission", plugin));
        table.explain("Nothing is granted. Without any [[permission]], everything would be.");
        table.set("queue", quoted(">"));
    }
    tables
}

fn permission(entry: Element, anonymous_group: Option<&str>) -> Option<Table> {
    entry.skip("groupClass");
    let patterns = patterns(entry);
    if patterns.is_empty() {
        entry.leave_out("an <authorizationEntry> that applies to no ordinary queue or topic is left out");
        return None;
    }
    let mut table = Table::item("permission", entry);
    table.set_destinations(&patterns);
    for right in RIGHTS {
        let mut groups = groups(entry, right);
        let has = |name: &str| groups.iter().any(|group| group == name);
        match anonymous_group.map(|theirs| (has(theirs), has(ANONYMOUS))) {
            Some((true, false)) => groups.push(ANONYMOUS.into()),
            Some((false, true)) => {
                entry.block("the group `anonymous` would now be the clients without a login; rename it")
            }
            _ => {}
        }
        if !groups.is_empty() {
            table.set(right, strings(&groups));
        }
    }
    Some(table)
}

fn groups(element: Element, attribute: &str) -> Vec<String> {
    let list = element.attribute(attribute).unwrap_or_default();
    list.split(',').map(str::trim).filter(|group| !group.is_empty()).map(String::from).collect()
}
