//! A message's *original*: what another protocol needs to give its own consumers the very bytes that were sent.
//!
//! It follows the property map, where no JMS client looks, but where stores and bridges carry it along. After it come its
//! length and a stamp of the message's id. So it no longer counts once a client has sent the message on as its own.

use super::{Message, MessageId};

const LEN_LEN: usize = size_of::<u32>();
const STAMP_LEN: usize = size_of::<u64>();

#[inline]
fn stamp(id: &MessageId) -> [u8; STAMP_LEN] {
    let origin =
        id.producer_id.as_ref().map_or(0, |producer| crc32c::crc32c(producer.connection().as_bytes()));
    (u64::from(origin) << 32 ^ id.producer_sequence_id as u64).to_be_bytes()
}

impl Message {
    /// Appends an original to an encoded property map.
    #[inline]
    pub fn put_original(properties: &mut Vec<u8>, parts: &[&[u8]], id: &MessageId) {
        let start = properties.len();
        parts.iter().for_each(|part| properties.extend_from_slice(part));
        properties.extend_from_slice(&((properties.len() - start) as u32).to_be_bytes());
        properties.extend_from_slice(&stamp(id));
    }

    #[inline]
    pub fn original(&self) -> Option<&[u8]> {
        let (rest, found) = self.marshalled_properties.as_deref()?.split_last_chunk()?;
        let (rest, len) = rest
            .split_last_chunk::<LEN_LEN>()
            .filter(|_| Some(*found) == self.message_id.as_ref().map(stamp))?;
        rest.get(rest.len().checked_sub(u32::from_be_bytes(*len) as usize)?..)
    }

    pub fn forget_original(&mut self) {
        if let (Some(len), Some(properties)) =
            (self.original().map(<[u8]>::len), &mut self.marshalled_properties)
        {
            properties.truncate(properties.len() - len - LEN_LEN - STAMP_LEN);
        }
    }

    /// Gives the message another id, for which its original holds too.
    pub fn identify_anew(&mut self, id: Option<MessageId>) {
        if let (Some(_), Some(properties), Some(id)) = (self.original(), &self.marshalled_properties, &id) {
            self.marshalled_properties =
                Some([&properties[..properties.len() - STAMP_LEN], &stamp(id)].concat().into());
        }
        self.message_id = id;
    }
}
