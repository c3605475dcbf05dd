//! The operations of the JSON API. `route` parses a request into one, and `api` performs it.

use super::job::Job;
use super::request::Request;
use super::response::Problem;
use crate::command::Destination;
use crate::store::Seq;

pub enum Read {
    Broker,
    Listing(fn(&Request) -> Result<Job, Problem>),
    Jobs,
    /// A scheduled message, by the key that its job has in the listing.
    Job(String),
    Destination(Destination),
    Policy(Destination),
    Count(Destination),
    /// Without a queue, the parameters name a durable subscription.
    Messages(Option<Destination>),
    Message(Option<Destination>, Seq),
    Search,
    Settings,
}

pub enum Change {
    Create(Destination),
    Remove(Destination),
    Send(Destination),
    Purge(Destination),
    Delete(Destination),
    Move(Destination),
    Retry(Destination),
    SetPaused(Destination, bool),
    CloseConnection(String),
    RemoveSubscription,
    #[cfg(feature = "mqtt")]
    EndSession(String),
    RemoveJob(String),
    Reload,
}
