//! The id under which the store has a page of the audit: the producer's id, with the destination's hash appended to the
//! name of its connection.

use crate::command::{ConnectionId, Destination, ProducerId, Text};

/// No string in UTF-8 has this byte, so it tells these ids from plain ones.
const MARK: u8 = 0xFF;

/// Hashes the kind and the name with 64-bit FNV-1a. The store has the hash, so it must never change.
pub fn destination_hash(destination: &Destination) -> u64 {
    hash_on(hash_on(0xCBF2_9CE4_8422_2325, &[destination.kind() as u8]), destination.name().as_bytes())
}

pub fn hash_on(hash: u64, bytes: &[u8]) -> u64 {
    bytes.iter().fold(hash, |hash, byte| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01B3))
}

pub fn fold(producer: &ProducerId, destination: u64) -> ProducerId {
    renamed(producer, &[producer.connection().as_bytes(), &[MARK], &destination.to_be_bytes()].concat())
}

/// Returns `None` for a plain id.
pub fn unfold(stored: &ProducerId) -> Option<(ProducerId, u64)> {
    let (rest, destination) = stored.connection().as_bytes().split_last_chunk()?;
    Some((renamed(stored, rest.strip_suffix(&[MARK])?), u64::from_be_bytes(*destination)))
}

fn renamed(producer: &ProducerId, connection: &[u8]) -> ProducerId {
    ConnectionId::new(Text::from_wire(connection)).producer(producer.session(), producer.value())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_never_changes() {
        let (producer, hash) =
            (ConnectionId::new("ID:c").producer(2, 3), destination_hash(&Destination::queue("q")));
        let stored = fold(&producer, hash);
        assert_eq!(
            stored.connection().as_bytes(),
            [&b"ID:c\xFF"[..], &0x0832_5707_B4EB_1CAA_u64.to_be_bytes()].concat()
        );
        assert_eq!((unfold(&stored), unfold(&producer)), (Some((producer, hash)), None));
    }
}
