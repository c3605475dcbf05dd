use super::*;
use crate::command::{Message, RecentAtoms};
use crate::store::samples;

fn encoded(message: &Message) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_message(message, &mut bytes, &mut Splices::new());
    bytes
}

fn decoded(bytes: &[u8]) -> Result<Message, Malformed> {
    decode_message(Input(bytes), None, &mut RecentAtoms::default()).map(|message| *message)
}

#[test]
fn every_field_of_a_message_survives() {
    let nested =
        Message { data_structure: Some(Box::new(samples::full_message().into())), ..Message::default() };
    for message in [Message::default(), samples::full_message(), nested] {
        assert_eq!(decoded(&encoded(&message)), Ok(message));
    }
}

#[test]
fn a_plain_envelope_names_its_connection_once() {
    let (_, message) = samples::message(1, 1, 0);
    let names_len = "ID:host-40001-1700000000000-1:1".len() + "queue.1".len();
    assert!(encoded(&message).len() <= names_len + 30, "{} bytes", encoded(&message).len());
}

#[test]
fn every_kind_of_metadata_survives() {
    for metadata in samples::metadata() {
        let mut bytes = Vec::new();
        encode_metadata(&metadata, &mut bytes);
        assert_eq!(decode_metadata(&bytes, &mut RecentAtoms::default()), Ok(metadata));
        assert!(decode_metadata(&bytes[..bytes.len() - 1], &mut RecentAtoms::default()).is_err());
    }
}

#[test]
fn a_message_that_is_cut_short_is_refused() {
    let bytes = encoded(&samples::full_message());
    assert!((0..bytes.len()).all(|len| decoded(&bytes[..len]).is_err()));
}

#[test]
fn whatever_noise_decodes_to_survives_in_turn() {
    let (mut random, bytes) = (fastrand::Rng::with_seed(1), encoded(&samples::full_message()));
    for _ in 0..2000 {
        let mut noisy = bytes.clone();
        noisy[random.usize(..bytes.len())] = random.u8(..);
        if let Ok(message) = decoded(&noisy) {
            assert_eq!(decoded(&encoded(&message)), Ok(message));
        }
    }
}
