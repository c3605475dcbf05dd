//! The requests for statistics that take more than one turn.

use std::collections::VecDeque;

use super::load::Census;
use crate::broker::peer::PeerId;
use crate::command::{Destination, Text};

#[derive(Default)]
pub struct StatisticsRequests {
    pub(super) waiting: VecDeque<StatisticsRequest>,
}

impl StatisticsRequests {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}

pub struct StatisticsRequest {
    pub(super) requester: Requester,
    pub(super) subject: Subject,
}

pub struct Requester {
    pub(super) peer: PeerId,
    pub(super) reply_to: Destination,
    pub(super) correlation_id: Option<Text>,
}

pub enum Subject {
    Broker(Box<Census>),
    Destinations { members: Vec<Destination>, from: usize, marks_end: bool, with_first_timestamp: bool },
    Subscriptions { from: usize },
}
