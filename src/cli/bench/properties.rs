//! The properties that a run's messages carry.

use super::plan::Plan;
use crate::command::primitive::{self, Primitive};

/// The property that selectors look at.
pub const SHARD: &str = "shard";

/// The property map for each value that [`SHARD`] takes.
pub fn property_maps(plan: &Plan) -> Vec<bytes::Bytes> {
    let names: Vec<_> = (0..plan.args.properties).map(|index| format!("property{index}")).collect();
    let values = [Primitive::String(b"a short text"), Primitive::Long(1 << 40), Primitive::Bool(true)];
    let map = |shard: u32| {
        let filler = names.iter().map(String::as_bytes).zip(values.into_iter().cycle());
        let shard = plan.args.selectors.then_some((SHARD.as_bytes(), Primitive::Int(shard as i32)));
        primitive::encode_map(filler.chain(shard)).into()
    };
    (0..if plan.args.selectors { plan.subscriber_count_of(0) } else { 1 }).map(map).collect()
}
