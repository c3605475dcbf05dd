//! An operator who moves or purges the messages of a queue, and browses it to see which of them have gone.

use std::collections::BTreeMap;

use super::client::Scene;
use super::ledger::{CopyId, Inbox};
use super::names::Queue;
use super::units::{Outcome, UnitId};
use crate::broker::Broker;
use crate::broker::manage::{Browse, Choice, Fate, Found, Place, Sweep};
use crate::command::{Failure, FailureKind};
use crate::selector::Selector;
use crate::store::{Mark, Seq};

/// The operator's state lasts for one life of the broker.
#[derive(Default)]
pub struct Operator {
    /// The sweep under way, and whether it moves the messages that it takes.
    sweep: Option<(Sweep, bool)>,
    /// The moves and deletions that wait for a sync.
    unconfirmed: Vec<(Mark, UnitId)>,
}

impl Operator {
    /// Takes one step. After an error the operator cannot know what the step has done.
    pub fn act(&mut self, broker: &mut Broker, scene: &mut Scene<'_>) -> Result<(), Failure> {
        for (_, unit) in self.unconfirmed.extract_if(.., |(mark, _)| broker.is_durable(*mark)) {
            scene.ledger.units.decide(unit, Outcome::Done, format_args!("the operator has a receipt"));
        }
        if self.sweep.is_none() && scene.random.u8(..12) == 0 {
            self.begin(broker, scene)?;
        }
        let Some((mut sweep, is_move)) = self.sweep.take() else { return Ok(()) };
        let (mut taken, count_before) = (browse(broker)?, sweep.count);
        let outcome = sweep.step(broker);
        browse(broker)?.keys().for_each(|sequence| _ = taken.remove(sequence));
        assert_eq!(sweep.count - count_before, taken.len() as u64, "the sweep has miscounted");
        for Found { message, is_in_flight, .. } in taken.into_values() {
            let copy = scene.ledger.identify(Inbox::Queue(Queue::Work), &message);
            assert!(!is_in_flight, "the sweep took {copy:?} from its consumer");
            scene.ledger.note_taken_by_operator(copy);
            scene.ledger.observe(copy, &message, scene.now);
            let unit = scene.ledger.units.begin_written();
            scene.ledger.acknowledge(copy, unit);
            if is_move {
                scene.ledger.promise(CopyId::new(copy.number, Inbox::Queue(Queue::Moved)), unit);
            }
            if scene.random.bool() {
                self.unconfirmed.push((broker.request_sync(), unit));
            }
        }
        match outcome {
            Ok(is_done) => self.sweep = (!is_done).then_some((sweep, is_move)),
            Err(failure) if is_move && lacks_room(&failure, scene) => {}
            Err(failure) => return Err(failure),
        }
        Ok(())
    }

    fn begin(&mut self, broker: &mut Broker, scene: &mut Scene<'_>) -> Result<(), Failure> {
        let is_move = scene.random.u8(..3) > 0;
        let fate = if is_move { Fate::Move(Queue::Moved.destination()) } else { Fate::Delete };
        let choice = match scene.random.bool() {
            true => Choice::All,
            false => Choice::Matching(Selector::parse("JMSPriority < 5").unwrap()),
        };
        match Sweep::new(broker, &Queue::Work.destination(), choice, fate) {
            Ok(mut sweep) => {
                // A browse does not show the messages that wait for a sync.
                sweep.narrow(
                    0..Browse::new(broker, &Place::Queue(Queue::Work.destination()), Choice::All, 0)?.end(),
                    u64::MAX,
                );
                self.sweep = Some((sweep, is_move));
            }
            Err(failure) if is_move && lacks_room(&failure, scene) => {}
            Err(failure) => return Err(failure),
        }
        Ok(())
    }
}

fn lacks_room(failure: &Failure, scene: &Scene<'_>) -> bool {
    failure.kind == FailureKind::ResourceAllocation && scene.ledger.may_be_full
}

fn browse(broker: &mut Broker) -> Result<BTreeMap<Seq, Found>, Failure> {
    let mut browse = Browse::new(broker, &Place::Queue(Queue::Work.destination()), Choice::All, 0)?;
    let mut all = BTreeMap::new();
    while let Some(slice) = browse.step(broker, usize::MAX)? {
        all.extend(slice.into_iter().map(|found| (found.sequence, found)));
    }
    Ok(all)
}
