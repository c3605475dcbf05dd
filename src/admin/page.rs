//! Pages of items that the broker yields in order.

use serde_json::{Value, json};

use super::job::{Budget, Job, Step, put_json};
use super::response::Problem;
use crate::broker::Broker;

/// Returns a job that writes one page of items that are already ordered. `next` fetches some more items, or
/// `None` at the end, and `describe` gives an item's cursor and JSON.
pub fn page<T: Send + 'static>(
    limit: usize,
    mut next: impl FnMut(&mut Broker, usize) -> Result<Option<Vec<T>>, Problem> + Send + 'static,
    describe: fn(&T) -> (Value, Value),
) -> Job {
    let (mut count, mut last) = (0, Value::Null);
    let mut found = Vec::new().into_iter();
    Box::new(move |broker, out| {
        let mut is_at_end = false;
        if found.len() == 0 {
            // Fetch one more item than fits, to learn whether there is another page.
            let items = next(broker, limit + 1 - count)?;
            is_at_end = items.is_none();
            found = items.unwrap_or_default().into_iter();
        }
        let mut budget = Budget::new();
        while budget.is_left()
            && count < limit
            && let Some(item) = found.next()
        {
            out.extend_from_slice(if count == 0 { b"{\"items\":[" } else { b"," });
            let ((cursor, json), before) = (describe(&item), out.len());
            put_json(out, &json);
            budget.spend(8 * (out.len() - before));
            (count, last) = (count + 1, cursor);
        }
        let has_more = count == limit && found.len() > 0;
        if !is_at_end && !has_more {
            return Ok(Step::More);
        }
        let opening = if count == 0 { "{\"items\":[" } else { "" };
        out.extend(format!("{opening}],\"next\":{}}}", json!(has_more.then_some(&last))).bytes());
        Ok(Step::Done)
    })
}
