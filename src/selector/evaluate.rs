//! Evaluates a compiled selector, with three-valued logic.

use super::expression::{Expression, Program, Step};
use super::header;
use super::value::{Comparison, Value};
use crate::command::Message;

/// A selector that names no more properties than this is evaluated without allocating.
const INLINE_SLOTS: usize = 8;

pub fn matches(program: &Program, message: &Message, redeliveries: i32) -> bool {
    let (mut inline, mut spilled);
    let properties: &mut [Value] = match program.slots.len() {
        0 => &mut [],
        1..=INLINE_SLOTS => {
            inline = [const { Value::Null }; INLINE_SLOTS];
            &mut inline
        }
        len => {
            spilled = vec![Value::Null; len];
            &mut spilled
        }
    };
    // Make one pass over the properties, however often each is named. If a name repeats, the last value
    // counts, as in Java.
    if !properties.is_empty() {
        for (name, value) in message.properties().map_while(Result::ok) {
            if let Some(&slot) = program.slots.get(name) {
                properties[slot] = value.into();
            }
        }
    }
    let scope = Scope { message, redeliveries, properties, converts_strings: program.converts_strings };
    scope.value(&program.root).truth() == Some(true)
}

struct Scope<'a> {
    message: &'a Message,
    redeliveries: i32,
    properties: &'a [Value<'a>],
    converts_strings: bool,
}

impl<'a> Scope<'a> {
    fn value(&self, expression: &'a Expression) -> Value<'a> {
        let truth = |term| self.value(term).truth();
        match expression {
            Expression::Literal(value) => value.borrowed(),
            Expression::Header(header) => header.read(self.message, self.redeliveries),
            Expression::UserId { .. } if self.message.user_id.is_some() => {
                header::text(self.message.user_id.as_ref())
            }
            Expression::Property { slot } | Expression::UserId { slot } => self.properties[*slot].borrowed(),
            Expression::Not(term) => truth(term).map(|truth| !truth).into(),
            Expression::Negative(term) => self.value(term).negative(),
            Expression::All(terms) => connect(terms.iter().map(truth), false).into(),
            Expression::Any(terms) => connect(terms.iter().map(truth), true).into(),
            Expression::Chain(first, steps) => {
                steps.iter().fold(self.value(first), |left, step| self.apply(left, step))
            }
        }
    }

    fn apply(&self, left: Value<'a>, step: &'a Step) -> Value<'a> {
        let is = |comparison, right| left.compare(comparison, &self.value(right), self.converts_strings);
        Value::from(match (step, &left) {
            (Step::Compute(operator, right), _) => return left.compute(*operator, &self.value(right)),
            (Step::IsNull, _) => Some(matches!(left, Value::Null)),
            (_, Value::Null) => None,
            (Step::Not, _) => left.truth().map(|truth| !truth),
            (Step::Compare(comparison, right), _) => is(*comparison, right),
            (Step::Between(low, high), _) => {
                connect([is(Comparison::AtLeast, low), is(Comparison::AtMost, high)], false)
            }
            (Step::Outside(low, high), _) => {
                connect([is(Comparison::Less, low), is(Comparison::Greater, high)], true)
            }
            (Step::Like(pattern), Value::String(text)) => Some(pattern.matches(text)),
            (Step::Like(_), _) => Some(false),
            (Step::In(strings), Value::String(text)) => {
                Some(strings.binary_search_by(|string| (**string).cmp(text)).is_ok())
            }
            (Step::In(_), _) => None,
        })
    }
}

/// Combines terms with `OR` if `decisive` is true, and else with `AND`. Stops at the first term that decides
/// the result.
fn connect(terms: impl IntoIterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut outcome = Some(!decisive);
    for term in terms {
        match term {
            Some(truth) if truth == decisive => return term,
            Some(_) => {}
            None => outcome = None,
        }
    }
    outcome
}
