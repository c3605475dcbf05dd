//! The sizes that the journal works with, all scaled to its capacity.

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// A segment is sealed after the batch that takes it to this length.
    pub segment: u64,
    /// The lesser of the limit and the device's size.
    pub capacity: u64,
}

impl Sizes {
    /// A restart replays one segment, which takes some ten milliseconds at this size.
    pub const SEGMENT_MAX: u64 = 32 << 20;
    pub const SEGMENT_MIN: u64 = 4096;
    /// The smallest reserve has a page for each file that maintenance may write before it frees one.
    const RESERVE_MIN: u64 = 64 * 1024;
    const MOVE_ROOM_MIN: u64 = 16 * 1024;
    const MOVE_ROOM_MAX: u64 = 1 << 30;
    /// Bounds the replay of small messages, and the index in memory.
    pub const SEGMENT_MESSAGES_MAX: usize = 1 << 17;

    /// Space is freed a segment at a time, so a small disk gets small segments.
    pub fn new(capacity: u64, segment_max: u64) -> Self {
        Self { segment: (capacity / 16).max(Self::SEGMENT_MIN).min(segment_max), capacity }
    }

    /// A batch that grows beyond this is written in parts.
    pub fn buffer(self) -> u64 {
        self.segment / 64
    }

    /// The work of one slice of maintenance, in bytes copied: about a millisecond's worth.
    pub fn slice(self) -> u64 {
        self.segment / 32
    }

    /// The least length at which a segment may be sealed early.
    pub fn early_seal(self) -> u64 {
        self.segment / 32
    }

    /// A segment below this size is merged with neighbours that are as small.
    pub fn tiny(self) -> u64 {
        self.segment / 128
    }

    /// The most that is allocated ahead, or freed, at a time.
    pub fn step(self) -> u64 {
        self.segment / 8
    }

    /// The number of bytes that are zeroed ahead at a time.
    pub fn zeroes(self) -> u64 {
        self.segment / 128
    }

    /// The space to reserve for writes that cannot be refused, not counting a checkpoint, in a store that
    /// holds `used` bytes.
    pub fn reserve(self, used: u64) -> u64 {
        used.max(self.segment / 32).max(Self::RESERVE_MIN).next_power_of_two().min(self.reserve_max())
    }

    /// The largest reserve: one segment for compaction, and two for moves.
    fn reserve_max(self) -> u64 {
        Self::RESERVE_MIN.max(3 * self.segment)
    }

    /// The part of the reserve that moves must leave. In a full reserve, that is over a segment and a quarter.
    pub fn kept_from_moves(self, used: u64) -> u64 {
        self.reserve(used) / 16 * 7
    }

    /// The part of the reserve that compaction must leave, so that acknowledgements can always be written.
    pub fn kept_for_releases(self, used: u64) -> u64 {
        (self.reserve(used) / 16).max(Self::RESERVE_MIN / 8)
    }

    /// The part of the limit that only maintenance may use: the copy of one segment, what is allocated ahead, and the
    /// last of the reserve.
    pub fn maintenance_room(self) -> u64 {
        self.segment.max(Self::SEGMENT_MIN) + 2 * self.step() + Self::RESERVE_MIN / 4
    }

    /// The part of the limit for moves. It is also the most that one transaction can replace in a full store.
    pub fn move_room(self) -> u64 {
        (self.capacity / 8).clamp(Self::MOVE_ROOM_MIN, Self::MOVE_ROOM_MAX)
    }

    /// The part of the limit that sends may not use.
    pub fn headroom(self) -> u64 {
        self.move_room() + self.maintenance_room()
    }
}
