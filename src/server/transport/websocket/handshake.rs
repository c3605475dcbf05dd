//! The HTTP request that opens a WebSocket, and who may make it.

use std::net::IpAddr;

const HEADERS_MAX: usize = 100;
/// The supported subprotocols, in order of preference.
const SUBPROTOCOLS: &[&str] = &[
    "v12.stomp",
    "v11.stomp",
    "v10.stomp",
    "stomp",
    #[cfg(feature = "mqtt")]
    "mqtt",
    #[cfg(feature = "mqtt")]
    "mqttv3.1",
    #[cfg(feature = "amqp")]
    "amqp",
    #[cfg(feature = "amqp")]
    "AMQPWSB10",
];

/// Which web pages may connect. A browser lets any page open a WebSocket to any address that it can reach.
#[derive(Debug, Default)]
pub struct Origins {
    /// The allowed origins, in lower case. If there are none, pages from this machine and from the broker's
    /// own host name are allowed.
    pub allowed: Vec<String>,
    pub is_listener_loopback: bool,
}

impl Origins {
    fn allow(&self, origin: &str, host: &str) -> bool {
        let origin = origin.to_ascii_lowercase();
        if !self.allowed.is_empty() {
            return self.allowed.iter().any(|allowed| allowed == "*" || *allowed == origin);
        }
        let Some((_, page)) = origin.split_once("://") else { return false };
        let page = without_port(page);
        // On loopback, a matching `Host` proves nothing: anyone can point a name of their own at 127.0.0.1.
        page == "localhost"
            || page.parse().is_ok_and(|address: IpAddr| address.is_loopback())
            || !self.is_listener_loopback && !page.is_empty() && page.eq_ignore_ascii_case(without_port(host))
    }
}

fn without_port(authority: &str) -> &str {
    match authority.strip_prefix('[') {
        Some(address) => address.split(']').next(),
        None => authority.split(':').next(),
    }
    .unwrap_or_default()
}

#[derive(Debug, PartialEq)]
pub struct Refusal {
    status: &'static str,
    pub reason: String,
}

impl Refusal {
    pub fn bad_request(reason: impl Into<String>) -> Self {
        Self { status: "400 Bad Request", reason: reason.into() }
    }

    pub fn to_response(&self) -> String {
        let Self { status, reason } = self;
        format!(
            "HTTP/1.1 {status}\r\nConnection: close\r\nSec-WebSocket-Version: 13\r\n\
             Content-Type: text/plain; charset=utf-8\r\nX-Content-Type-Options: nosniff\r\n\
             Content-Length: {}\r\n\r\n{reason}\n",
            reason.len() + 1
        )
    }
}

/// Once the request is complete, returns its length and the response that accepts it.
pub fn answer(head: &[u8], origins: &Origins) -> Result<Option<(usize, String)>, Refusal> {
    let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let mut request = httparse::Request::new(&mut headers);
    let len = match request.parse(head) {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(httparse::Status::Partial) => return Ok(None),
        Err(error) => return Err(Refusal::bad_request(format!("this is no WebSocket handshake: {error}"))),
    };
    let values = |name: &'static str| {
        let named = request.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| str::from_utf8(header.value).unwrap_or_default().trim())
    };
    let lists = |name, word: &str| {
        values(name).flat_map(|list| list.split(',')).any(|item| item.trim().eq_ignore_ascii_case(word))
    };

    let is_upgrade =
        request.method == Some("GET") && lists("Upgrade", "websocket") && lists("Connection", "upgrade");
    let key = values("Sec-WebSocket-Key").next();
    let Some(key) = key.filter(|_| is_upgrade && lists("Sec-WebSocket-Version", "13")) else {
        let reason = "this port serves messaging over WebSocket, version 13".into();
        return Err(Refusal { status: "426 Upgrade Required\r\nUpgrade: websocket", reason });
    };
    let host = values("Host").next().unwrap_or_default();
    if let Some(origin) = values("Origin").find(|origin| !origins.allow(origin, host)) {
        let origin: String = origin.chars().take(200).collect();
        let reason =
            format!("pages from {origin:?} may not connect; name them in the listener's allowedOrigins");
        return Err(Refusal { status: "403 Forbidden", reason });
    }
    let subprotocol = match SUBPROTOCOLS.iter().find(|name| lists("Sec-WebSocket-Protocol", name)) {
        Some(name) => format!("Sec-WebSocket-Protocol: {name}\r\n"),
        None if values("Sec-WebSocket-Protocol").all(str::is_empty) => String::new(),
        None => {
            return Err(Refusal::bad_request(format!("the subprotocols are {}", SUBPROTOCOLS.join(", "))));
        }
    };
    let accept = tungstenite::handshake::derive_accept_key(key.as_bytes());
    let response = format!(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {accept}\r\n{subprotocol}\r\n"
    );
    Ok(Some((len, response)))
}
