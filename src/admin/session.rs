//! One connection: its requests in turn, each from its first byte to the last of its response.

use std::collections::VecDeque;
use std::mem;
use std::net::SocketAddr;

use bytes::{Buf, Bytes, BytesMut};

use super::context::Context;
use super::group::Group;
use super::guard::{Caller, Guard, is_logged_out};
use super::job::{Job, Step};
use super::request::{HEAD_LEN_MAX, Request};
use super::response::{Head, JSON, Problem, ResponseMode, Status, TEXT};
use super::route::{Route, Target};
use crate::broker::{Broker, PeerId};
use crate::command::Millis;
use crate::store::Mark;

/// The time allowed for a whole request, counted from its first byte or from the start of the connection.
pub const REQUEST_MILLIS_MAX: Millis = 10_000;
pub const IDLE_MILLIS_MAX: Millis = 60_000;
/// The time allowed for the peer to take one part of a response.
pub const WRITE_MILLIS_MAX: Millis = 30_000;
/// The pause between retries of a rate-limited login, and between checks on an unfinished sync.
const RETRY_MILLIS: Millis = 5;
/// A response that grows beyond this is sent in parts.
const PART_LEN: usize = 64 * 1024;

/// What the caller is to do with a peer's connection.
#[derive(Debug, PartialEq)]
pub enum Output {
    Bytes(Bytes),
    /// [`Admin::wants_input`](super::Admin::wants_input) has turned true again.
    Resume,
    /// Write what is pending, then close. The admin port has dropped the session.
    Close,
    /// Close at once. The admin port has dropped the session.
    Abort,
}

/// What a session needs in order to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Turn,
    Event {
        until: Millis,
    },
    /// The store must be durable up to this mark.
    Sync(Mark),
    Close,
    Abort,
}

enum Phase {
    /// Between requests.
    Idle,
    Head,
    Login(Request, Target),
    Body {
        request: Request,
        target: Target,
        caller: Caller,
        body: Vec<u8>,
    },
    Working(Work),
    /// A change is made, and its confirmation waits for the disk.
    Confirming {
        head: Head,
        body: Vec<u8>,
        mark: Mark,
    },
    Finished,
}

struct Work {
    job: Job,
    content_type: &'static str,
    changes: bool,
    body: Vec<u8>,
    has_begun_response: bool,
    has_waited: bool,
}

pub struct Session {
    pub is_ready: bool,
    pub timer: Millis,
    peer: PeerId,
    peer_address: SocketAddr,
    phase: Phase,
    /// When the present wait for the peer began.
    since: Millis,
    mode: ResponseMode,
    input: BytesMut,
    has_input_ended: bool,
    unsent: Vec<u8>,
    is_writing: bool,
    is_peer_gone: bool,
}

impl Session {
    pub fn new(peer: PeerId, peer_address: SocketAddr, now: Millis) -> Self {
        Self {
            is_ready: false,
            timer: now,
            peer,
            peer_address,
            phase: Phase::Head,
            since: now,
            mode: ResponseMode::default(),
            input: BytesMut::new(),
            has_input_ended: false,
            unsent: Vec::new(),
            is_writing: false,
            is_peer_gone: false,
        }
    }

    pub fn wants_input(&self) -> bool {
        let body_len_max =
            if let Phase::Body { target, .. } = &self.phase { target.body_len_max() } else { 0 };
        !self.has_input_ended && self.input.len() < HEAD_LEN_MAX + body_len_max
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.input.extend_from_slice(bytes);
    }

    pub fn end_of_input(&mut self) {
        self.has_input_ended = true;
    }

    pub fn drained(&mut self) {
        self.is_writing = false;
    }

    /// Notes that the peer is gone, and returns whether a change is under way that has to be finished.
    pub fn outlives_peer(&mut self) -> bool {
        self.is_peer_gone = true;
        matches!(self.phase, Phase::Working(Work { changes: true, .. }))
    }

    /// If the session is waiting for a request, returns when that wait began.
    pub fn waits_since(&self) -> Option<Millis> {
        matches!(self.phase, Phase::Idle | Phase::Head).then_some(self.since)
    }

    /// Runs the session until it has to wait, or has done one slice of a job.
    pub fn advance(
        &mut self,
        now: Millis,
        context: &mut Context,
        mut broker: Result<&mut Broker, &str>,
        output: &mut VecDeque<(PeerId, Output)>,
    ) -> Need {
        if self.is_writing {
            let until = self.since + WRITE_MILLIS_MAX;
            return if now < until { Need::Event { until } } else { Need::Abort };
        }
        let need = loop {
            match self.step(now, context, broker.as_deref_mut().map_err(|reason| *reason)) {
                Ok(None) => {}
                Ok(Some(need)) => break need,
                Err(problem) => {
                    let (head, body) = problem.to_response(self.mode.wants_page);
                    break self.respond(now, &head, body.as_bytes());
                }
            }
        };
        if self.is_peer_gone {
            return if self.outlives_peer() { need } else { Need::Abort };
        }
        if !self.unsent.is_empty() {
            self.is_writing = true;
            output.push_back((self.peer, Output::Bytes(mem::take(&mut self.unsent).into())));
        }
        need
    }

    /// Runs the current phase. Returns `None` if the next phase can begin at once.
    fn step(
        &mut self,
        now: Millis,
        context: &mut Context,
        broker: Result<&mut Broker, &str>,
    ) -> Result<Option<Need>, Problem> {
        let group = context.group.as_ref();
        let absence = broker.as_ref().err().map(|reason| group.map_or(reason.to_string(), Group::to_string));
        let (phase, need) = match (mem::replace(&mut self.phase, Phase::Finished), broker) {
            (Phase::Finished, _) => (Phase::Finished, Some(Need::Close)),
            (Phase::Idle, _) if self.input.is_empty() => {
                let until = self.since + IDLE_MILLIS_MAX;
                (
                    Phase::Idle,
                    Some(if self.has_input_ended || now >= until {
                        Need::Close
                    } else {
                        Need::Event { until }
                    }),
                )
            }
            (Phase::Idle, _) => {
                (self.since, self.mode) = (now, ResponseMode::default());
                (Phase::Head, None)
            }
            (Phase::Head, _) => return self.read_head(now, absence, group),
            (Phase::Working(Work { has_begun_response: true, .. }), Err(_)) => {
                (Phase::Finished, Some(Need::Abort))
            }
            (Phase::Login(request, target), broker) if broker.is_ok() || target.needs_no_broker() => {
                self.log_in(now, request, target, &mut context.guard, broker.ok())?
            }
            (Phase::Body { request, target, .. }, Err(_))
                if target.needs_no_broker() && !request.has_body() =>
            {
                let body = target.answer_without_broker(context);
                return Ok(Some(self.respond(now, &Status::Ok.with(target.content_type()), &body)));
            }
            (_, Err(_)) | (Phase::Login(..), _) => {
                return Err(Status::Unavailable.because(absence.unwrap_or_default()));
            }
            (Phase::Body { mut request, target, caller, mut body }, Ok(broker)) => {
                if request.framing.take(&mut self.input, &mut body, target.body_len_max())? {
                    self.mode.keeps_alive = request.keeps_alive();
                    let job = target.start(&request, &body, &caller, context, broker)?;
                    if target.is_logged() {
                        let (user, path) = (caller.name(), request.path.escape_debug());
                        log::info!("admin: {} {path} by {user:?} from {}", request.method, self.peer_address);
                    }
                    let (content_type, changes) = (target.content_type(), target.changes());
                    (
                        Phase::Working(Work {
                            job,
                            content_type,
                            changes,
                            body: Vec::new(),
                            has_begun_response: false,
                            has_waited: false,
                        }),
                        None,
                    )
                } else {
                    (Phase::Body { request, target, caller, body }, Some(self.await_input(now)?))
                }
            }
            (Phase::Working(work), Ok(broker)) => return self.work(now, work, broker).map(Some),
            (Phase::Confirming { head, body, mark }, Ok(broker)) if broker.is_durable(mark) => {
                return Ok(Some(self.respond(now, &head, &body)));
            }
            (confirming @ Phase::Confirming { mark, .. }, Ok(_)) => (confirming, Some(Need::Sync(mark))),
        };
        self.phase = phase;
        Ok(need)
    }

    fn read_head(
        &mut self,
        now: Millis,
        absence: Option<String>,
        group: Option<&Group>,
    ) -> Result<Option<Need>, Problem> {
        let Some((request, len)) = Request::parse(&self.input)? else {
            self.phase = Phase::Head;
            // A peer that has said nothing, such as a probe of the port, is owed no answer.
            return match self.await_input(now) {
                Err(_) if self.input.is_empty() => Ok(Some(Need::Close)),
                need => need.map(Some),
            };
        };
        self.input.advance(len);
        self.mode = ResponseMode {
            // Close after a request whose body may stay unread, or the body would be taken for the next
            // request.
            keeps_alive: request.keeps_alive() && !request.has_body(),
            supports_chunks: !request.is_http_1_0,
            omits_body: request.method == "HEAD",
            wants_page: request
                .header("accept")
                .is_some_and(|types| types.starts_with("text/html,application/xhtml")),
        };
        let (status, words) = match (Route::of(&request)?, absence) {
            (Route::Live, _) => (Status::Ok, "live".to_owned()),
            (Route::Ready, None) => {
                (Status::Ok, group.map_or("ready".into(), |group| format!("ready\n{group}")))
            }
            (Route::Ready, Some(reason)) => (Status::Unavailable, reason),
            (Route::LogOut, _) if is_logged_out(&request) => (Status::Ok, "logged out".into()),
            (Route::LogOut, _) => (Status::Unauthorized, "logging out".into()),
            (Route::Guarded(target), _) => {
                self.phase = Phase::Login(request, target);
                return Ok(None);
            }
        };
        Ok(Some(self.respond(now, &status.with(TEXT), format!("{words}\n").as_bytes())))
    }

    /// Checks the login. This comes before the body is read, so that an unauthenticated peer cannot make the
    /// broker hold one.
    fn log_in(
        &mut self,
        now: Millis,
        request: Request,
        target: Target,
        guard: &mut Guard,
        broker: Option<&mut Broker>,
    ) -> Result<(Phase, Option<Need>), Problem> {
        let failures = guard.login_failures;
        let admitted = guard.admit(
            &request,
            (self.peer, self.peer_address),
            (target.audience(), target.changes()),
            broker,
            now,
        );
        self.mode.keeps_alive &= guard.login_failures == failures;
        Ok(match admitted? {
            None if now >= self.since + REQUEST_MILLIS_MAX => {
                return Err(Status::Unavailable.because("too many logins are waiting to be checked"));
            }
            None => (Phase::Login(request, target), Some(Need::Event { until: now + RETRY_MILLIS })),
            Some(caller) => {
                if request.expects_continue() && request.framing.fits(target.body_len_max()) {
                    self.unsent.extend_from_slice(b"HTTP/1.1 100 Continue\r\n\r\n");
                }
                (Phase::Body { request, target, caller, body: Vec::new() }, None)
            }
        })
    }

    fn work(&mut self, now: Millis, mut work: Work, broker: &mut Broker) -> Result<Need, Problem> {
        // A peer that has hung up must not be given a message.
        if work.has_waited && self.has_input_ended {
            return Ok(Need::Abort);
        }
        let (head, wait) = match (work.job)(broker, &mut work.body) {
            Ok(Step::More) => (None, None),
            Ok(Step::Wait(millis)) => (None, Some(millis)),
            Ok(Step::Done) => {
                work.body.extend((work.content_type == JSON).then_some(b'\n'));
                (Some(Status::Ok.with(work.content_type)), None)
            }
            Ok(Step::DoneWith(head)) => (Some(head), None),
            Err(_) if work.has_begun_response => return Ok(Need::Abort),
            Err(problem) => return Err(problem),
        };
        let is_done = head.is_some();
        match head {
            Some(head) if work.changes => {
                self.phase = Phase::Confirming { head, body: work.body, mark: broker.request_sync() };
                return Ok(Need::Turn);
            }
            Some(head) if !work.has_begun_response => return Ok(self.respond(now, &head, &work.body)),
            _ => {}
        }
        if work.body.len() >= PART_LEN || ((is_done || wait.is_some()) && !work.body.is_empty()) {
            if !mem::replace(&mut work.has_begun_response, true) {
                self.unsent.extend(self.mode.opening(work.content_type));
            }
            self.unsent.extend(self.mode.part(&mem::take(&mut work.body)));
            self.since = now;
        }
        if is_done {
            self.unsent.extend(self.mode.part(&[]));
            return Ok(self.finish(now));
        }
        work.has_waited |= wait.is_some();
        self.phase = Phase::Working(work);
        Ok(wait.map_or(Need::Turn, |millis| Need::Event { until: now + millis }))
    }

    fn await_input(&self, now: Millis) -> Result<Need, Problem> {
        match self.since + REQUEST_MILLIS_MAX {
            _ if self.has_input_ended => Err(Status::BadRequest.because("the request is cut short")),
            until if now < until => Ok(Need::Event { until }),
            _ => Err(Status::TimedOut.because(format!("a request may take {} s", REQUEST_MILLIS_MAX / 1000))),
        }
    }

    fn respond(&mut self, now: Millis, head: &Head, body: &[u8]) -> Need {
        self.unsent.extend(self.mode.whole(head, body));
        self.finish(now)
    }

    fn finish(&mut self, now: Millis) -> Need {
        self.since = now;
        self.phase = if self.mode.keeps_alive { Phase::Idle } else { Phase::Finished };
        if self.input.is_empty() {
            // Free the buffer, since it never shrinks by itself.
            self.input = BytesMut::new();
        }
        Need::Turn
    }
}
