//! Parses HTTP requests.

use bytes::{Buf, BytesMut};
use percent_encoding::percent_decode_str;

use super::response::{Problem, Status};

pub const HEAD_LEN_MAX: usize = 16 * 1024;
const HEADERS_MAX: usize = 100;
const CHUNK_LINE_LEN_MAX: usize = 1024;

/// A request's head.
#[derive(Debug, PartialEq)]
pub struct Request {
    pub method: String,
    /// The path, still percent-encoded.
    pub path: String,
    pub query: Vec<(String, String)>,
    /// True for HTTP/1.0, which has no chunked encoding and serves one request per connection.
    pub is_http_1_0: bool,
    pub framing: Framing,
    /// The headers, with their names in lower case.
    headers: Vec<(String, String)>,
}

/// What is still to come of a body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(usize),
    Chunks,
    Trailers,
}

impl Request {
    /// Parses the head at the start of `input`. Returns it with its length, or `None` until it is complete.
    pub fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, Problem> {
        let too_large = || {
            Status::HeadTooLarge
                .because(format!("a request's head may have {HEAD_LEN_MAX} bytes and {HEADERS_MAX} headers"))
        };
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut head = httparse::Request::new(&mut headers);
        let len = match head.parse(&input[..input.len().min(HEAD_LEN_MAX)]) {
            Ok(httparse::Status::Complete(len)) => len,
            Ok(httparse::Status::Partial) if input.len() < HEAD_LEN_MAX => return Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => return Err(too_large()),
            Err(cause) => {
                return Err(Status::BadRequest.because(format!("this port speaks HTTP/1.1: {cause}")));
            }
        };
        let target = head.path.unwrap_or_default();
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let header = |header: &httparse::Header<'_>| {
            (header.name.to_ascii_lowercase(), String::from_utf8_lossy(header.value).trim().to_owned())
        };
        let mut request = Self {
            method: head.method.unwrap_or_default().to_owned(),
            path: path.to_owned(),
            query: parse_query(query)?,
            is_http_1_0: head.version == Some(0),
            framing: Framing::Length(0),
            headers: head.headers.iter().map(header).collect(),
        };
        request.framing = request.declared_framing()?;
        Ok(Some((request, len)))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn keeps_alive(&self) -> bool {
        let mut options = self.header("connection").unwrap_or_default().split(',');
        !self.is_http_1_0 && !options.any(|option| option.trim().eq_ignore_ascii_case("close"))
    }

    pub fn has_body(&self) -> bool {
        self.framing != Framing::Length(0)
    }

    pub fn expects_continue(&self) -> bool {
        !self.is_http_1_0
            && self.header("expect").is_some_and(|value| value.eq_ignore_ascii_case("100-continue"))
    }

    /// Finds how the body is framed, and refuses whatever a proxy in front might read in another way.
    fn declared_framing(&self) -> Result<Framing, Problem> {
        let bad = |why: &str| Status::BadRequest.because(why);
        for name in ["host", "origin", "content-length", "transfer-encoding"] {
            if self.headers.iter().filter(|(known, _)| known == name).count() > 1 {
                return Err(bad(&format!("the header {name} is repeated")));
            }
        }
        match (self.header("content-length"), self.header("transfer-encoding")) {
            (None, None) => Ok(Framing::Length(0)),
            (Some(len), None) if !len.is_empty() && len.bytes().all(|byte| byte.is_ascii_digit()) => {
                Ok(Framing::Length(len.parse().unwrap_or(usize::MAX)))
            }
            (Some(_), None) => Err(bad("Content-Length is not a number")),
            (None, Some(coding)) if coding.eq_ignore_ascii_case("chunked") => Ok(Framing::Chunks),
            (_, Some(_)) => Err(bad("a body needs either Content-Length or Transfer-Encoding: chunked")),
        }
    }
}

impl Framing {
    /// Returns false if the head already shows that the body is longer than `len_max`.
    pub fn fits(self, len_max: usize) -> bool {
        !matches!(self, Self::Length(len) if len > len_max)
    }

    /// Moves what has arrived of the body from `input` to `body`, and returns whether the body is complete.
    pub fn take(
        &mut self,
        input: &mut BytesMut,
        body: &mut Vec<u8>,
        len_max: usize,
    ) -> Result<bool, Problem> {
        let too_large = || Status::TooLarge.because(format!("this request's body may have {len_max} bytes"));
        let malformed = || Status::BadRequest.because("the body's chunks are malformed");
        loop {
            let line = &input[..input.len().min(CHUNK_LINE_LEN_MAX)];
            let unfinished_line =
                || if line.len() < CHUNK_LINE_LEN_MAX { Ok(false) } else { Err(malformed()) };
            match *self {
                _ if !self.fits(len_max) => return Err(too_large()),
                Self::Length(len) => {
                    let taken = len.min(input.len());
                    body.extend_from_slice(&input.split_to(taken));
                    *self = Self::Length(len - taken);
                    return Ok(taken == len);
                }
                Self::Chunks => match httparse::parse_chunk_size(line).map_err(|_| malformed())? {
                    httparse::Status::Partial => return unfinished_line(),
                    httparse::Status::Complete((_, len)) if len > (len_max - body.len()) as u64 => {
                        return Err(too_large());
                    }
                    httparse::Status::Complete((start, 0)) => {
                        input.advance(start);
                        *self = Self::Trailers;
                    }
                    httparse::Status::Complete((start, len)) => {
                        let Some(chunk) = input.get(start..start + len as usize + 2) else {
                            return Ok(false);
                        };
                        body.extend_from_slice(chunk.strip_suffix(b"\r\n").ok_or_else(malformed)?);
                        input.advance(start + len as usize + 2);
                    }
                },
                Self::Trailers => match line.windows(2).position(|pair| pair == b"\r\n") {
                    None => return unfinished_line(),
                    Some(len) => {
                        input.advance(len + 2);
                        if len == 0 {
                            *self = Self::Length(0);
                        }
                    }
                },
            }
        }
    }
}

pub fn parse_query(query: &str) -> Result<Vec<(String, String)>, Problem> {
    let decode = |text: &str| percent_decode(&text.replace('+', " "));
    (query.split('&').filter(|pair| !pair.is_empty()))
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .map(|(name, value)| Ok((decode(name)?, decode(value)?)))
        .collect()
}

/// A percent sign without two hex digits stands for itself, as in browsers.
pub fn percent_decode(text: &str) -> Result<String, Problem> {
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) => Ok(decoded.into_owned()),
        Err(_) => Err(Status::BadRequest.because("the URL is not percent-encoded UTF-8")),
    }
}

/// A query's parameters, checked against the names that the route knows. An empty one counts as absent.
pub struct Parameters<'a>(&'a [(String, String)]);

impl<'a> Parameters<'a> {
    /// Takes all names, for a route of ActiveMQ's on which any name is allowed.
    pub fn any(pairs: &'a [(String, String)]) -> Self {
        Self(pairs)
    }

    pub fn of(request: &'a Request, known: &[&str]) -> Result<Self, Problem> {
        match request.query.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            None => Ok(Self(&request.query)),
            Some((name, _)) if known.is_empty() => {
                Err(Status::BadRequest.because(format!("unknown parameter {name:?}: this route takes none")))
            }
            Some((name, _)) => {
                Err(Status::BadRequest
                    .because(format!("unknown parameter {name:?}: try {}", known.join(", "))))
            }
        }
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.0
            .iter()
            .rfind(|(known, value)| known == name && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }

    pub fn number(&self, name: &str) -> Result<Option<u64>, Problem> {
        self.parsed(name, "a whole number of 0 or more")
    }

    /// Reads a number that guards against a loss. An empty or repeated one is a script's mistake, and must not lift it.
    pub fn bound(&self, name: &str) -> Result<Option<u64>, Problem> {
        match self.0.iter().filter(|(known, _)| known == name).collect::<Vec<_>>()[..] {
            [(_, value)] if value.is_empty() => {
                Err(Status::BadRequest.because(format!("the parameter {name} is empty")))
            }
            [] | [_] => self.number(name),
            _ => Err(Status::BadRequest.because(format!("the parameter {name} is repeated"))),
        }
    }

    pub fn flag(&self, name: &str) -> Result<bool, Problem> {
        Ok(self.parsed(name, "true or false")?.unwrap_or(false))
    }

    /// Reads a parameter. `expected` says in words what it takes.
    pub fn parsed<T: std::str::FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>, Problem> {
        let refuse = |text| {
            Status::BadRequest.because(format!("the parameter {name} must be {expected}, not {text:?}"))
        };
        self.text(name).map(|text| text.trim().parse().map_err(|_| refuse(text))).transpose()
    }
}
