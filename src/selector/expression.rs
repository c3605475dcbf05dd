//! A compiled selector.

use std::collections::BTreeMap;

use super::header::Header;
use super::like::Pattern;
use super::value::{Comparison, Operator, Value};

#[derive(Debug)]
pub struct Program {
    pub root: Expression,
    /// The slot of each property that is named.
    pub slots: BTreeMap<Box<[u8]>, usize>,
    /// If true, a string that is compared with a number or a boolean is converted to one.
    pub converts_strings: bool,
}

#[derive(Debug)]
pub enum Expression {
    Literal(Value<'static>),
    Property {
        slot: usize,
    },
    Header(Header),
    /// `JMSXUserID`, for which a property stands in if the broker has set none.
    UserId {
        slot: usize,
    },
    Not(Box<Self>),
    Negative(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    /// A value, and the steps that are applied to it from left to right.
    Chain(Box<Self>, Vec<Step>),
}

#[derive(Debug)]
pub enum Step {
    Compute(Operator, Expression),
    Compare(Comparison, Expression),
    Between(Expression, Expression),
    /// `NOT BETWEEN`. This is not the negation of `Between`: for a string, both are false.
    Outside(Expression, Expression),
    Like(Pattern),
    /// The strings of an `IN` list, sorted.
    In(Vec<Box<str>>),
    IsNull,
    Not,
}

/// What is known of an expression's type before any message is seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    /// A property or header.
    Any,
    Null,
    Condition,
    String,
    /// A number, or the result of an operator.
    Computed,
}

impl Expression {
    pub fn then(self, step: Step) -> Self {
        match self {
            Self::Chain(first, mut steps) => {
                steps.push(step);
                Self::Chain(first, steps)
            }
            first => Self::Chain(Box::new(first), vec![step]),
        }
    }

    pub fn sort(&self) -> Sort {
        match self {
            Self::Property { .. } | Self::Header(_) | Self::UserId { .. } => Sort::Any,
            Self::Literal(Value::Null) => Sort::Null,
            Self::Literal(Value::String(_)) => Sort::String,
            Self::Chain(_, steps) if matches!(steps.last(), Some(Step::Compute(..))) => Sort::Computed,
            Self::Literal(Value::Bool(_)) | Self::Not(_) | Self::All(_) | Self::Any(_) | Self::Chain(..) => {
                Sort::Condition
            }
            Self::Literal(_) | Self::Negative(_) => Sort::Computed,
        }
    }

    pub fn required_correlation_id(&self) -> Option<&str> {
        let (first, steps) = match self {
            Self::All(terms) => return terms.iter().find_map(Self::required_correlation_id),
            Self::Chain(first, steps) => (&**first, &steps[..]),
            _ => return None,
        };
        match (first, steps) {
            (
                Self::Header(Header::CorrelationId),
                [Step::Compare(Comparison::Equal, Self::Literal(Value::String(id)))],
            )
            | (
                Self::Literal(Value::String(id)),
                [Step::Compare(Comparison::Equal, Self::Header(Header::CorrelationId))],
            ) => Some(id),
            (Self::Header(Header::CorrelationId), [Step::In(ids)]) if ids.len() == 1 => Some(&ids[0]),
            _ => None,
        }
    }
}
