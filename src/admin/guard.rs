//! Access control for the admin port: who may read, and who may make changes.

use std::net::IpAddr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::request::Request;
use super::response::{Problem, Status};
use crate::broker::{Broker, DenialLog, Login, Logins};
use crate::command::{Destination, Millis};
use crate::config::{Access, Right, Settings, User};

pub struct Guard {
    pub access: Access,
    /// These two stand in for the broker's own on a standby.
    logins: Logins,
    pub denials: DenialLog,
    has_receive_filter: bool,
    is_loopback: bool,
    allowed_hosts: Vec<String>,
}

#[derive(Clone)]
pub struct Caller {
    /// The user is `None` where no login is needed.
    pub user: Option<Arc<User>>,
    pub may_change: bool,
}

impl Guard {
    pub fn new(settings: &Settings, is_loopback: bool) -> Self {
        let allowed_hosts = settings.admin.iter().flat_map(|admin| admin.allowed_hosts.clone()).collect();
        let has_receive_filter = settings.hooks.receive_filter.is_some();
        let (logins, denials) = Default::default();
        Self {
            access: settings.access.clone(),
            logins,
            denials,
            has_receive_filter,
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
        changes: bool,
        broker: Option<&mut Broker>,
        now: Millis,
    ) -> Result<Option<Caller>, Problem> {
        self.check_host(request)?;
        if changes {
            check_origin(request)?;
        }
        let caller = if self.access.console_needs_login() {
            let (name, password) =
                credentials(request).ok_or_else(|| Status::Unauthorized.because("this needs a login"))?;
            let login = match broker {
                Some(broker) => broker.check_login(&name, &password),
                None => self.logins.check(self.access.console_user(&name), &password, now),
            };
            match login {
                Login::Accepted(user) => Caller { may_change: user.is_admin(), user: Some(user) },
                Login::Refused => return Err(Status::Unauthorized.because("wrong user name or password")),
                Login::Busy => return Ok(None),
            }
        } else {
            Caller { user: None, may_change: self.is_loopback }
        };
        match caller {
            Caller { may_change: false, user: Some(_) } if changes => {
                Err(Status::Forbidden.because("changes need a user of the group admins"))
            }
            Caller { may_change: false, user: None } if changes => Err(Status::Forbidden.because(
                "beyond loopback, changes need a login: define a user of the group admins, \
                 or set ACTIVEMQ_WEB_USER and ACTIVEMQ_WEB_PASSWORD",
            )),
            _ => Ok(Some(caller)),
        }
    }

    /// Checks the right to read a queue, so that the admin port is no way around the permissions on its
    /// messages.
    pub fn check_browsing(&self, caller: &Caller, queue: &Destination) -> Result<(), Problem> {
        match caller.user.as_ref().or(self.access.anonymous()) {
            _ if caller.may_change => Ok(()),
            _ if self.has_receive_filter => {
                Err(Status::Forbidden.because("under a receive filter, browsing needs the group admins"))
            }
            Some(user) if !queue.is_temporary() && self.access.allows(user, Right::Read, queue) => Ok(()),
            _ => Err(Status::Forbidden
                .because(format!("browsing {queue} needs the right to read it, or the group admins"))),
        }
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

pub fn credentials(request: &Request) -> Option<(String, Vec<u8>)> {
    let (scheme, encoded) = request.header("authorization")?.split_once(' ')?;
    let mut name = STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let password = name.split_off(name.iter().position(|&byte| byte == b':')? + 1);
    name.pop();
    Some((String::from_utf8(name).ok()?, password))
}
