//! Access control for the admin port: who may read, and who may make changes.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::request::Request;
use super::response::{Problem, Status};
use crate::broker::{Broker, DenialLog, Login, Logins, PeerId};
use crate::command::{Destination, Millis};
use crate::config::{Access, Right, Settings, User};

/// The console has the browser replace its login by this one, which is how a Basic login is ended.
const LOGGED_OUT: &str = "logged-out";

pub struct Guard {
    access: Access,
    /// These two stand in for the broker's own on a standby.
    logins: Logins,
    denials: DenialLog,
    pub login_failures: u64,
    is_loopback: bool,
    allowed_hosts: Vec<String>,
}

/// Whom a route is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    /// Every login, a scraper's too.
    Monitors,
    Users,
    /// Admins, and the users whom the permissions then judge as they do on a messaging port.
    Clients,
    Admins,
}

#[derive(Clone)]
pub struct Caller {
    pub peer: PeerId,
    pub address: SocketAddr,
    /// The user is `None` where no login is needed.
    pub user: Option<Arc<User>>,
    pub may_change: bool,
}

impl Guard {
    pub fn new(settings: &Settings, is_loopback: bool) -> Self {
        let allowed_hosts = settings.admin.iter().flat_map(|admin| admin.allowed_hosts.clone()).collect();
        let (logins, denials) = Default::default();
        Self {
            access: settings.access.clone(),
            logins,
            denials,
            login_failures: 0,
            is_loopback,
            allowed_hosts,
        }
    }

    pub fn set_access(&mut self, access: Access) {
        (self.access, self.logins) = (access, Logins::default());
    }

    /// Authenticates and authorises a request. Returns `None` if the caller should try again soon, because
    /// costly password checks are rate-limited.
    pub fn admit(
        &mut self,
        request: &Request,
        (peer, address): (PeerId, SocketAddr),
        (audience, changes): (Audience, bool),
        mut broker: Option<&mut Broker>,
        now: Millis,
    ) -> Result<Option<Caller>, Problem> {
        self.check_host(request)?;
        if changes {
            check_origin(request)?;
        }
        let mut caller = Caller { peer, address, user: None, may_change: self.is_loopback };
        if self.access.console_needs_login() {
            let (name, password) = (credentials(request).filter(|_| !is_logged_out(request)))
                .ok_or_else(|| Status::Unauthorized.because("this needs a login"))?;
            let login = match &mut broker {
                Some(broker) => broker.check_login(&name, &password),
                None => self.logins.check(self.access.console_user(&name), &password, now),
            };
            match login {
                Login::Accepted(user) => (caller.may_change, caller.user) = (user.is_admin(), Some(user)),
                Login::Refused => return Err(self.refuse_login(&name, address, broker, now)),
                Login::Busy => return Ok(None),
            }
        }
        self.check_audience(&caller, audience, changes).map(|()| Some(caller))
    }

    fn refuse_login(
        &mut self,
        name: &str,
        peer: SocketAddr,
        broker: Option<&mut Broker>,
        now: Millis,
    ) -> Problem {
        self.login_failures += 1;
        let name: String = name.chars().take(100).collect();
        let line = format_args!("admin: a login from {peer} was refused for the user {name:?}");
        match broker {
            Some(broker) => broker.log_denial(line),
            None => self.denials.log_line(line, now),
        }
        Status::Unauthorized.because("wrong user name or password")
    }

    fn check_audience(&self, caller: &Caller, audience: Audience, changes: bool) -> Result<(), Problem> {
        let subject = if changes { "changes need" } else { "this needs" };
        let reason = match (audience, &caller.user) {
            (Audience::Monitors, _) => return Ok(()),
            (_, Some(user)) if self.access.is_scraper(&user.name) => {
                "a scraper may read only the metrics".into()
            }
            _ if audience == Audience::Users || caller.may_change => return Ok(()),
            (Audience::Clients, Some(_)) if self.access.has_permissions() => return Ok(()),
            (Audience::Clients, Some(_)) => {
                "sending and receiving here need a permission, or the group admins".into()
            }
            (_, Some(_)) => format!("{subject} a user of the group admins"),
            (_, None) => format!(
                "beyond loopback, {subject} a login: define a user of the group admins, \
                 or set ACTIVEMQ_WEB_USER and ACTIVEMQ_WEB_PASSWORD"
            ),
        };
        Err(Status::Forbidden.because(reason))
    }

    /// Checks the `Host` header against DNS rebinding: a web page can point its own name at 127.0.0.1, and
    /// the browser then treats this port as that page's origin.
    fn check_host(&self, request: &Request) -> Result<(), Problem> {
        // Every browser sends the header, so a request without it is not from a web page.
        let Some(authority) = request.header("host") else { return Ok(()) };
        let host = match authority.strip_prefix('[') {
            Some(bracketed) => bracketed.split(']').next(),
            None => authority.split(':').next(),
        };
        let host = host.unwrap_or_default().trim_end_matches('.').to_ascii_lowercase();
        let is_checked = self.is_loopback || !self.allowed_hosts.is_empty();
        let is_own_address = |ip: IpAddr| !self.is_loopback || ip.to_canonical().is_loopback();
        if !is_checked
            || host == "localhost"
            || host.parse().is_ok_and(is_own_address)
            || self.allowed_hosts.contains(&host)
        {
            return Ok(());
        }
        Err(Status::Forbidden
            .because(format!("this port does not answer to the host {host:?}: add it to allowed_hosts")))
    }
}

impl Caller {
    pub fn name(&self) -> &str {
        self.user.as_ref().map_or("anonymous", |user| &user.name)
    }

    /// Returns the user whose rights bound the messages that the caller may see. An admin has no bound.
    pub fn reader<'a>(&'a self, settings: &'a Settings) -> Result<Option<&'a Arc<User>>, Problem> {
        match self.user.as_ref().or(settings.access.anonymous()) {
            _ if self.may_change => Ok(None),
            _ if settings.hooks.receive_filter.is_some() => {
                Err(Status::Forbidden.because("under a receive filter, browsing needs the group admins"))
            }
            None => Err(Status::Forbidden.because("browsing needs the right to read, or the group admins")),
            user => Ok(user),
        }
    }

    /// Checks the right to read a destination, so that the admin port is no way around the permissions on its
    /// messages.
    pub fn check_browsing(&self, broker: &Broker, from: &Destination) -> Result<(), Problem> {
        match self.reader(broker.settings())? {
            Some(user)
                if from.is_temporary() || !broker.settings().access.allows(user, Right::Read, from) =>
            {
                Err(Status::Forbidden
                    .because(format!("browsing {from} needs the right to read it, or the group admins")))
            }
            _ => Ok(()),
        }
    }
}

/// Refuses cross-origin requests. Browsers say where a request comes from; other programs need not.
fn check_origin(request: &Request) -> Result<(), Problem> {
    let is_own = match (request.header("sec-fetch-site"), request.header("origin")) {
        // The browser's own comparison also holds behind a proxy that rewrites the host.
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => {
            let authority = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
            authority
                .zip(request.header("host"))
                .is_some_and(|(theirs, ours)| theirs.eq_ignore_ascii_case(ours))
        }
        (None, None) => true,
    };
    if is_own {
        Ok(())
    } else {
        Err(Status::Forbidden.because("a page of another origin may change nothing"))
    }
}

pub fn is_logged_out(request: &Request) -> bool {
    credentials(request)
        .is_some_and(|(name, password)| name == LOGGED_OUT && password == LOGGED_OUT.as_bytes())
}

fn credentials(request: &Request) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = request.header("authorization")?.split_once(' ')?;
    let mut name = STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let password = name.split_off(name.iter().position(|&byte| byte == b':')? + 1);
    name.pop();
    Some((String::from_utf8(name).ok()?, password))
}
