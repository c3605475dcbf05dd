//! `/api/backup`, the store's files as a tar archive. The reader sets the pace.

use super::job::{Fetch, Job, Step};
use super::request::{Parameters, Request};
use super::response::{Problem, Status};
use crate::broker::Broker;
use crate::store::StoreError;

pub const CONTENT_TYPE: &str = "application/x-tar";

const BLOCK_LEN: u64 = 512;

pub fn start(request: &Request, broker: &mut Broker) -> Result<Job, Problem> {
    Parameters::of(request, &[])?;
    let (mut backup, mut fetch) = (broker.begin_backup().map_err(refuse)?, Fetch::default());
    Ok(Box::new(move |broker, out| {
        let Some((name, len, offset)) = backup.position() else {
            out.extend([0; 2 * BLOCK_LEN as usize]);
            return Ok(Step::Done);
        };
        let now = broker.time();
        let Some(bytes) = broker.read_backup(&mut backup, fetch.may_block(now)).map_err(refuse)? else {
            return Ok(Step::Wait(1));
        };
        fetch = Fetch::default();
        if offset == 0 {
            out.extend_from_slice(header(&name, len, now as u64 / 1000).as_bytes());
        }
        out.extend_from_slice(&bytes);
        if offset + bytes.len() as u64 == len {
            out.resize(out.len() + (len.next_multiple_of(BLOCK_LEN) - len) as usize, 0);
        }
        Ok(Step::More)
    }))
}

fn header(name: &str, len: u64, seconds: u64) -> tar::Header {
    let mut header = tar::Header::new_ustar();
    header.set_path(name).expect("the store's files have short and plain names");
    header.set_size(len);
    header.set_mode(0o600);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(seconds);
    header.set_cksum();
    header
}

/// A stream that has begun can only be cut off, so the log has the reason too.
fn refuse(cause: StoreError) -> Problem {
    log::warn!("admin: {cause}");
    Status::Conflict.because(cause)
}
