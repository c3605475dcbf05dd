//! Finds the end of a frame by its size prefix.

use std::fmt;

use crate::command::Malformed;

pub const SIZE_PREFIX_LEN: usize = 4;

/// Why a peer's bytes end its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WireError {
    FrameTooLarge { size: usize, size_max: usize },
    BadSize(i32),
    NotOpenWire,
    VersionTooOld { version: i32, version_min: u8 },
    Malformed(Malformed),
}

impl From<Malformed> for WireError {
    fn from(cause: Malformed) -> Self {
        Self::Malformed(cause)
    }
}

impl fmt::Display for WireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FrameTooLarge { size, size_max } => {
                write!(f, "a frame of {size} bytes is over the limit of {size_max} (wireFormat.maxFrameSize)")
            }
            Self::BadSize(size) => write!(f, "a frame claims a size of {size} bytes"),
            Self::NotOpenWire => f.write_str("the peer does not speak OpenWire"),
            Self::VersionTooOld { version, version_min } => {
                write!(f, "OpenWire version {version} is below the minimum of {version_min}")
            }
            Self::Malformed(cause) => write!(f, "malformed frame: {cause}"),
        }
    }
}

impl std::error::Error for WireError {}

/// Returns the length of the first frame, including its prefix, as soon as the prefix has arrived. The rest
/// of the frame may not have.
#[inline]
pub fn frame_len(input: &[u8], size_max: usize) -> Result<Option<usize>, WireError> {
    let Some(prefix) = input.first_chunk() else { return Ok(None) };
    match i32::from_be_bytes(*prefix) {
        size @ ..=0 => Err(WireError::BadSize(size)),
        size if size as usize > size_max => Err(WireError::FrameTooLarge { size: size as usize, size_max }),
        size => Ok(Some(SIZE_PREFIX_LEN + size as usize)),
    }
}
