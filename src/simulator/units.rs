//! Sends, acknowledgements, moves and transactions are *units*: each takes effect whole or not at all.
//!
//! A crash leaves units in doubt, and later deliveries decide them. Evidence for both outcomes is a failure.

use std::fmt::Arguments;

pub type UnitId = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// The unit is a transaction whose commit has not been asked for.
    Open,
    InDoubt,
    Done,
    Undone,
}

struct Unit {
    outcome: Outcome,
    /// The turn in which the broker took a plain acknowledgement. It is `None` once a crash may have lost it.
    taken_in: Option<u64>,
    /// The turn in which the unit, or its commit, was first asked for.
    asked_in: u64,
}

#[derive(Default)]
pub struct Units {
    pub turn: u64,
    units: Vec<Unit>,
}

impl Units {
    pub fn begin(&mut self, outcome: Outcome) -> UnitId {
        self.units.push(Unit { outcome, taken_in: None, asked_in: self.turn });
        self.units.len() - 1
    }

    /// Begins a unit that the broker must write in this turn, though it need not sync it.
    pub fn begin_written(&mut self) -> UnitId {
        self.units.push(Unit { outcome: Outcome::InDoubt, taken_in: Some(self.turn), asked_in: self.turn });
        self.units.len() - 1
    }

    pub fn decide(&mut self, unit: UnitId, outcome: Outcome, evidence: Arguments<'_>) {
        let known = &mut self.units[unit].outcome;
        let is_possible = match *known {
            Outcome::Open => outcome != Outcome::Done,
            Outcome::InDoubt => true,
            Outcome::Done | Outcome::Undone => outcome == *known,
        };
        assert!(is_possible, "unit {unit} is {known:?}, but also {outcome:?}, because {evidence}");
        *known = outcome;
    }

    /// Notes that a client has asked for a commit, perhaps not for the first time.
    pub fn doubt(&mut self, unit: UnitId) {
        if self.units[unit].outcome == Outcome::Open {
            self.units[unit].outcome = Outcome::InDoubt;
            self.units[unit].asked_in = self.turn;
        }
    }

    pub fn is_open(&self, unit: UnitId) -> bool {
        self.units[unit].outcome == Outcome::Open
    }

    /// Whether the broker has committed its store, or has restarted, since the unit was asked for.
    pub fn may_be_synced(&self, unit: UnitId) -> bool {
        self.units[unit].asked_in < self.turn
    }

    pub fn may_be_lost(&self, unit: UnitId) -> bool {
        self.units[unit].taken_in.is_none()
    }

    /// A kill loses only the writes of the current turn. A power loss may take earlier ones too.
    pub fn note_crash(&mut self, is_power_lost: bool) {
        for unit in &mut self.units {
            unit.taken_in.take_if(|turn| is_power_lost || *turn == self.turn);
        }
        self.turn += 1;
    }
}
