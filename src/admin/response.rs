//! Encodes HTTP responses.

use std::fmt;

use crate::command::{Failure, FailureKind};

pub const JSON: &str = "application/json";
pub const HTML: &str = "text/html; charset=utf-8";
pub const TEXT: &str = "text/plain; charset=utf-8";

/// These headers go on every response: nothing is cached, sniffed, framed, or loaded from elsewhere, and no
/// string becomes markup.
const SECURITY_HEADERS: &str = "Cache-Control: no-store\r\n\
    X-Content-Type-Options: nosniff\r\n\
    Referrer-Policy: same-origin\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'\r\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    NoContent,
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    /// The route does not take this method. The text lists the methods that it does take.
    WrongMethod(&'static str),
    TimedOut,
    Conflict,
    TooLarge,
    HeadTooLarge,
    Unavailable,
    NoSpace,
}

impl Status {
    pub fn because(self, reason: impl fmt::Display) -> Problem {
        Problem { status: self, reason: reason.to_string() }
    }

    pub fn with(self, content_type: &'static str) -> Head {
        Head { status: self, content_type, headers: String::new() }
    }

    fn line(self) -> &'static str {
        match self {
            Self::Ok => "200 OK",
            Self::NoContent => "204 No Content",
            Self::BadRequest => "400 Bad Request",
            Self::Unauthorized => "401 Unauthorized",
            Self::Forbidden => "403 Forbidden",
            Self::NotFound => "404 Not Found",
            Self::WrongMethod(_) => "405 Method Not Allowed",
            Self::TimedOut => "408 Request Timeout",
            Self::Conflict => "409 Conflict",
            Self::TooLarge => "413 Content Too Large",
            Self::HeadTooLarge => "431 Request Header Fields Too Large",
            Self::Unavailable => "503 Service Unavailable",
            Self::NoSpace => "507 Insufficient Storage",
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Head {
    pub status: Status,
    pub content_type: &'static str,
    /// Further headers, each with its line end.
    pub headers: String,
}

/// Why a request was refused.
#[derive(Debug, PartialEq)]
pub struct Problem {
    pub status: Status,
    pub reason: String,
}

impl Problem {
    /// Names the field or parameter that is refused.
    pub fn about(self, name: &str) -> Self {
        self.status.because(format!("{name}: {}", self.reason))
    }

    /// A person with a browser gets a page, and a program gets JSON.
    pub fn to_response(&self, wants_page: bool) -> (Head, String) {
        if !wants_page {
            return (self.status.with(JSON), format!("{}\n", serde_json::json!({ "error": self.reason })));
        }
        let (title, link) = match self.status {
            Status::Unauthorized => ("You are not logged in", r#"<p><a href="">Log in</a>"#),
            status => (status.line(), ""),
        };
        let page = format!(
            "<!doctype html><html lang=\"en\"><meta name=\"viewport\" content=\"width=device-width\">\
             <title>wireloop</title><h1>{title}</h1><p>The broker says: {}.{link}\n",
            quick_xml::escape::escape(self.reason.trim_end_matches('.'))
        );
        (self.status.with(HTML), page)
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Self {
        let status = match failure.kind {
            FailureKind::NoSuchDestination | FailureKind::IllegalState => Status::NotFound,
            FailureKind::InvalidDestination | FailureKind::InvalidSelector | FailureKind::MessageFormat => {
                Status::BadRequest
            }
            FailureKind::ResourceAllocation => Status::NoSpace,
            FailureKind::Security => Status::Forbidden,
            _ => Status::Conflict,
        };
        status.because(failure)
    }
}

/// The properties of a request that shape its response.
#[derive(Clone, Copy, Default)]
pub struct ResponseMode {
    pub keeps_alive: bool,
    pub supports_chunks: bool,
    /// True for a `HEAD` request.
    pub omits_body: bool,
    pub wants_page: bool,
}

impl ResponseMode {
    pub fn whole(self, head: &Head, body: &[u8]) -> Vec<u8> {
        let length = format!("Content-Length: {}\r\n", body.len());
        let head = self.head(head, if head.status == Status::NoContent { "" } else { &length });
        [&head[..], if self.omits_body { &[] } else { body }].concat()
    }

    /// Encodes the head of a response whose length is not known yet. Without chunks, closing the connection
    /// ends the response.
    pub fn opening(self, content_type: &'static str) -> Vec<u8> {
        self.head(
            &Status::Ok.with(content_type),
            if self.supports_chunks { "Transfer-Encoding: chunked\r\n" } else { "" },
        )
    }

    /// Encodes one part of a streamed response. An empty part ends the response.
    pub fn part(self, part: &[u8]) -> Vec<u8> {
        match self {
            Self { omits_body: true, .. } => Vec::new(),
            Self { supports_chunks: true, .. } => {
                [format!("{:x}\r\n", part.len()).as_bytes(), part, b"\r\n"].concat()
            }
            _ => part.to_vec(),
        }
    }

    fn head(self, Head { status, content_type, headers }: &Head, framing: &str) -> Vec<u8> {
        let advice = match status {
            Status::Unauthorized => "WWW-Authenticate: Basic realm=\"wireloop\", charset=\"UTF-8\"\r\n",
            Status::WrongMethod(methods) => &format!("Allow: {methods}\r\n"),
            _ => "",
        };
        let closing = if self.keeps_alive { "" } else { "Connection: close\r\n" };
        let line = status.line();
        format!(
            "HTTP/1.1 {line}\r\nContent-Type: {content_type}\r\n{framing}{advice}{closing}{headers}{SECURITY_HEADERS}\r\n"
        )
        .into_bytes()
    }
}
