//! Compressed bodies, in zlib's format.

use super::MessageError;

/// The output is limited, because a few kilobytes can inflate to gigabytes.
#[cfg(feature = "compression")]
pub const INFLATED_LEN_MAX: usize = 256 << 20;

/// Inflates a body. `stated_len` is the length prefix of a bytes message, which is needed because Java pads
/// its stream.
#[cfg(feature = "compression")]
pub fn inflate(deflated: &[u8], stated_len: Option<usize>) -> Result<Vec<u8>, MessageError> {
    use std::io::Read;

    let too_large = || {
        MessageError::Unreadable(format!("it inflates beyond the limit of {} MiB", INFLATED_LEN_MAX >> 20))
    };
    if stated_len.is_some_and(|len| len > INFLATED_LEN_MAX) {
        return Err(too_large());
    }
    let mut inflated = Vec::new();
    flate2::bufread::ZlibDecoder::new(deflated)
        .take(stated_len.unwrap_or(INFLATED_LEN_MAX + 1) as u64)
        .read_to_end(&mut inflated)
        .map_err(|cause| MessageError::Unreadable(cause.to_string()))?;
    match stated_len {
        Some(len) if inflated.len() < len => Err(crate::command::Malformed::CutShort.into()),
        None if inflated.len() > INFLATED_LEN_MAX => Err(too_large()),
        _ => Ok(inflated),
    }
}

#[cfg(not(feature = "compression"))]
pub fn inflate(_: &[u8], _: Option<usize>) -> Result<Vec<u8>, MessageError> {
    Err(MessageError::Unreadable("it is compressed; turn on wireloop's feature `compression`".into()))
}

/// Appends the compressed form of `plain` to `prefix`.
#[cfg(feature = "compression")]
pub fn deflate(prefix: Vec<u8>, plain: &[u8]) -> Vec<u8> {
    use std::io::Write;

    let mut encoder = flate2::write::ZlibEncoder::new(prefix, flate2::Compression::default());
    encoder.write_all(plain).and_then(|()| encoder.finish()).expect("writing to a Vec cannot fail")
}
