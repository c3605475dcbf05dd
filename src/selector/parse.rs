//! Compiles a selector, by precedence climbing.

use std::collections::BTreeMap;
use std::{fmt, mem};

use super::expression::{Expression, Program, Sort, Step};
use super::header::Header;
use super::like::Pattern;
use super::token::{self, Keyword, Token};
use super::value::{Comparison, Operator, Value};
use super::{DEPTH_MAX, SelectorError};

const CONVERSION_PREFIX: &str = "convert_string_expressions:";

type Parsed<T = Expression> = Result<T, SelectorError>;

/// How tightly an operator binds. As in ActiveMQ, `NOT` is a prefix, and so binds tighter than `=`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    None,
    Or,
    And,
    Equality,
    Order,
    Sum,
    Product,
}

impl Precedence {
    fn of(token: &Token) -> Self {
        match token {
            Token::Keyword(Keyword::Or) => Self::Or,
            Token::Keyword(Keyword::And) => Self::And,
            Token::Comparison(Comparison::Equal | Comparison::Unequal) | Token::Keyword(Keyword::Is) => {
                Self::Equality
            }
            Token::Comparison(_)
            | Token::Keyword(Keyword::Not | Keyword::Between | Keyword::Like | Keyword::In) => Self::Order,
            Token::Operator(Operator::Add | Operator::Subtract) => Self::Sum,
            Token::Operator(_) => Self::Product,
            _ => Self::None,
        }
    }
}

pub fn program(text: &str) -> Parsed<Program> {
    let converting = text.trim_start().strip_prefix(CONVERSION_PREFIX);
    let rest = converting.unwrap_or(text);
    let mut parser = Parser { text, here: rest, token: Token::End, rest, depth: 0, slots: BTreeMap::new() };
    parser.advance()?;
    let root = match parser.token {
        Token::End => Expression::Literal(Value::Bool(true)),
        _ => parser.expression(Precedence::None)?,
    };
    parser.expect(&Token::End, "an operator")?;
    Ok(Program { root: parser.condition(root)?, slots: parser.slots, converts_strings: converting.is_some() })
}

struct Parser<'a> {
    text: &'a str,
    /// The text from `token` on.
    here: &'a str,
    token: Token<'a>,
    /// The text after `token`.
    rest: &'a str,
    depth: usize,
    slots: BTreeMap<Box<[u8]>, usize>,
}

impl<'a> Parser<'a> {
    /// Parses an operand, and all following operators that bind tighter than `floor`.
    fn expression(&mut self, floor: Precedence) -> Parsed {
        if self.depth > DEPTH_MAX {
            return Err(self.error(format_args!("it nests deeper than {DEPTH_MAX} levels")));
        }
        self.depth += 1;
        let mut left = self.operand()?;
        while Precedence::of(&self.token) > floor {
            left = self.operation(left)?;
        }
        self.depth -= 1;
        Ok(left)
    }

    fn operation(&mut self, left: Expression) -> Parsed {
        let precedence = Precedence::of(&self.token);
        match self.advance()? {
            Token::Keyword(keyword @ (Keyword::And | Keyword::Or)) => {
                let right = self.expression(precedence)?;
                self.connective(keyword, left, right)
            }
            Token::Operator(operator) => Ok(left.then(Step::Compute(operator, self.expression(precedence)?))),
            Token::Comparison(comparison) => {
                let right = self.expression(precedence)?;
                self.check_comparable(precedence, &[&left, &right])?;
                Ok(left.then(Step::Compare(comparison, right)))
            }
            Token::Keyword(Keyword::Not) => {
                let predicate = self.advance()?;
                self.predicate(left, &predicate, true)
            }
            predicate => self.predicate(left, &predicate, false),
        }
    }

    fn connective(&self, keyword: Keyword, left: Expression, right: Expression) -> Parsed {
        let mut terms = match (keyword, self.condition(left)?) {
            (Keyword::And, Expression::All(terms)) | (Keyword::Or, Expression::Any(terms)) => terms,
            (_, left) => vec![left],
        };
        terms.push(self.condition(right)?);
        Ok(if keyword == Keyword::And { Expression::All(terms) } else { Expression::Any(terms) })
    }

    fn predicate(&mut self, left: Expression, keyword: &Token, mut is_negated: bool) -> Parsed {
        let step = match keyword {
            Token::Keyword(Keyword::Between) => return self.between(left, is_negated),
            Token::Keyword(Keyword::Like) => self.like()?,
            Token::Keyword(Keyword::In) if left.sort() == Sort::Any => self.list()?,
            Token::Keyword(Keyword::In) => return Err(self.error("IN needs an identifier before it")),
            Token::Keyword(Keyword::Is) if !is_negated => {
                is_negated = self.accept(&Token::Keyword(Keyword::Not))?;
                self.expect(&Token::Keyword(Keyword::Null), "NULL")?;
                Step::IsNull
            }
            _ => return Err(self.error("expected BETWEEN, IN or LIKE after NOT")),
        };
        Ok(if is_negated { left.then(step).then(Step::Not) } else { left.then(step) })
    }

    fn between(&mut self, left: Expression, is_negated: bool) -> Parsed {
        let low = self.expression(Precedence::Order)?;
        self.expect(&Token::Keyword(Keyword::And), "AND")?;
        let high = self.expression(Precedence::Order)?;
        self.check_comparable(Precedence::Order, &[&left, &low, &high])?;
        Ok(left.then(if is_negated { Step::Outside(low, high) } else { Step::Between(low, high) }))
    }

    fn like(&mut self) -> Parsed<Step> {
        let pattern = self.string()?;
        let escape = match self.accept(&Token::Keyword(Keyword::Escape))? {
            true => {
                Some(self.string()?.parse().map_err(|_| self.error("ESCAPE needs exactly one character"))?)
            }
            false => None,
        };
        Pattern::new(&pattern, escape).map(Step::Like).map_err(|problem| self.error(problem))
    }

    fn list(&mut self) -> Parsed<Step> {
        self.expect(&Token::Open, "(")?;
        let mut strings: Vec<Box<str>> = vec![self.string()?.into()];
        while self.accept(&Token::Comma)? {
            strings.push(self.string()?.into());
        }
        self.expect(&Token::Close, ", or )")?;
        strings.sort_unstable();
        Ok(Step::In(strings))
    }

    fn operand(&mut self) -> Parsed {
        let is_prefix = matches!(
            self.token,
            Token::Open | Token::Keyword(Keyword::Not) | Token::Operator(Operator::Add | Operator::Subtract)
        );
        if !is_prefix {
            return self.leaf(1);
        }
        match self.advance()? {
            Token::Open => {
                let inner = self.expression(Precedence::None)?;
                self.expect(&Token::Close, ")").map(|()| inner)
            }
            Token::Operator(Operator::Subtract) if matches!(self.token, Token::Integer { .. }) => {
                self.leaf(-1)
            }
            prefix => {
                let operand = self.expression(Precedence::Product)?;
                Ok(match prefix {
                    Token::Operator(Operator::Add) => operand,
                    Token::Operator(_) => Expression::Negative(Box::new(operand)),
                    _ => Expression::Not(Box::new(self.condition(operand)?)),
                })
            }
        }
    }

    /// Parses an identifier or a literal. `sign` applies to an integer literal.
    fn leaf(&mut self, sign: i128) -> Parsed {
        let start = self.here;
        Ok(Expression::Literal(match self.advance()? {
            Token::Identifier(name) if self.token == Token::Open => {
                let problem = format_args!("wireloop does not support functions, and {name:.40} is called");
                return Err(SelectorError::at(self.text, start, problem));
            }
            Token::Identifier(name) => return Ok(self.identifier(name)),
            Token::Keyword(Keyword::Null) => Value::Null,
            Token::Keyword(Keyword::True) => Value::Bool(true),
            Token::Keyword(Keyword::False) => Value::Bool(false),
            Token::String(string) => Value::String(string.into()),
            Token::Real(real) => Value::Double(real),
            Token::Integer { magnitude, is_long } => {
                let integer = sign * i128::from(magnitude);
                match (integer.try_into(), integer.try_into()) {
                    (Ok(int), _) if !is_long => Value::Int(int),
                    (_, Ok(long)) => Value::Long(long),
                    _ => Value::Double(integer as f64),
                }
            }
            _ => return Err(SelectorError::at(self.text, start, "expected a value")),
        }))
    }

    fn identifier(&mut self, name: &str) -> Expression {
        if let Some(header) = Header::named(name) {
            return Expression::Header(header);
        }
        let free_slot = self.slots.len();
        let slot = *self.slots.entry(name.as_bytes().into()).or_insert(free_slot);
        if name == "JMSXUserID" { Expression::UserId { slot } } else { Expression::Property { slot } }
    }

    fn string(&mut self) -> Parsed<String> {
        let start = self.here;
        match self.advance()? {
            Token::String(string) => Ok(string),
            _ => Err(SelectorError::at(self.text, start, "expected a string in single quotes")),
        }
    }

    fn condition(&self, expression: Expression) -> Parsed {
        match expression.sort() {
            Sort::Any | Sort::Null | Sort::Condition => Ok(expression),
            Sort::String | Sort::Computed => {
                Err(self.error("expected a condition, but a number or string ends"))
            }
        }
    }

    fn check_comparable(&self, precedence: Precedence, operands: &[&Expression]) -> Parsed<()> {
        operands.iter().try_for_each(|operand| match operand.sort() {
            Sort::Null => Err(self.error("write IS NULL instead of the comparison with NULL that ends")),
            Sort::String | Sort::Condition if precedence == Precedence::Order => {
                Err(self.error("only numbers can be ordered, in the comparison that ends"))
            }
            _ => Ok(()),
        })
    }

    /// Moves to the next token, and returns the previous one.
    fn advance(&mut self) -> Parsed<Token<'a>> {
        self.here = token::skip_blanks(self.rest);
        let (token, rest) = token::next(self.here).map_err(|problem| self.error(problem))?;
        self.rest = rest;
        Ok(mem::replace(&mut self.token, token))
    }

    fn accept(&mut self, token: &Token) -> Parsed<bool> {
        if self.token == *token { self.advance().map(|_| true) } else { Ok(false) }
    }

    fn expect(&mut self, token: &Token, what: &str) -> Parsed<()> {
        if self.accept(token)? { Ok(()) } else { Err(self.error(format_args!("expected {what}"))) }
    }

    fn error(&self, problem: impl fmt::Display) -> SelectorError {
        SelectorError::at(self.text, self.here, problem)
    }
}
