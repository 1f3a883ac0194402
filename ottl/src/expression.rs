//! Compiled values and conditions.

use crate::functions::{Argument, Arguments, Converter};
use crate::path::{self, Path};
use crate::view::Item;
use crate::{Arithmetic, Comparison, Result, Value};

#[derive(Debug)]
pub enum Expression {
    Constant(Value<'static>),
    Path(Path),
    Call(Converter, Vec<Argument>),
    /// The result of a call, and the keys after it.
    Index(Box<Expression>, Vec<Expression>),
    List(Vec<Expression>),
    Map(Vec<(Expression, Expression)>),
    Negate(Box<Expression>),
    Math(Box<Expression>, Vec<(Arithmetic, Expression)>),
}

impl Expression {
    pub fn evaluate<'a>(&'a self, item: &Item<'a>) -> Result<Value<'a>> {
        match self {
            Self::Constant(value) => Ok(value.borrowed()),
            Self::Path(path) => path.get(item),
            Self::Call(convert, arguments) => convert(Arguments::new(arguments, item)),
            Self::Index(call, keys) => keys.iter().try_fold(call.evaluate(item)?, |value, key| {
                path::index(value, key.evaluate(item)?)?.ok_or("the map lacks the key".into())
            }),
            Self::List(elements) => {
                let values = elements.iter().map(|element| element.evaluate(item));
                values.collect::<Result<_>>().map(Value::List)
            }
            Self::Map(pairs) => {
                let entry = |(key, value): &'a (Self, Self)| {
                    Ok((key.evaluate(item)?.into_str()?, value.evaluate(item)?))
                };
                pairs.iter().map(entry).collect::<Result<_>>().map(Value::Map)
            }
            Self::Negate(operand) => match operand.evaluate(item)? {
                Value::Int(number) => Ok(Value::Int(number.wrapping_neg())),
                Value::Double(number) => Ok(Value::Double(-number)),
                other => Err(other.mismatch("a number")),
            },
            Self::Math(first, rest) => {
                rest.iter().try_fold(first.evaluate(item)?, |left, (operator, right)| {
                    operator.apply(&left, &right.evaluate(item)?)
                })
            }
        }
    }

    pub fn is_constant(&self) -> bool {
        matches!(self, Self::Constant(_))
    }

    /// Whether every operand is a constant. A call without arguments reads the clock or the item.
    pub fn has_constant_operands(&self) -> bool {
        match self {
            Self::Constant(_) | Self::Path(_) => false,
            Self::Call(_, arguments) => {
                !arguments.is_empty() && arguments.iter().all(Argument::is_constant)
            }
            Self::Index(call, keys) => call.is_constant() && keys.iter().all(Self::is_constant),
            Self::List(elements) => elements.iter().all(Self::is_constant),
            Self::Map(pairs) => {
                pairs.iter().all(|(key, value)| key.is_constant() && value.is_constant())
            }
            Self::Negate(operand) => operand.is_constant(),
            Self::Math(first, rest) => {
                first.is_constant() && rest.iter().all(|(_, operand)| operand.is_constant())
            }
        }
    }
}

#[derive(Debug)]
pub enum Condition {
    Value(Expression),
    Compare(Expression, Comparison, Expression),
    Not(Box<Condition>),
    And(Vec<Condition>),
    Or(Vec<Condition>),
}

impl Condition {
    pub fn holds<'a>(&'a self, item: &Item<'a>) -> Result<bool> {
        let any_is = |conditions: &'a [Self], wanted: bool| {
            for condition in conditions {
                if condition.holds(item)? == wanted {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        match self {
            Self::Value(value) => value.evaluate(item)?.into_bool(),
            // The usual condition, without the copies of values that evaluating its sides takes.
            Self::Compare(Expression::Path(path), comparison, Expression::Constant(constant))
                if let Some((level, key)) = path.as_attribute() =>
            {
                Ok(match &item[level].attribute(key) {
                    Some(value) => comparison.holds(value, constant),
                    None => comparison.holds(&Value::Nil, constant),
                })
            }
            Self::Compare(left, comparison, right) => {
                Ok(comparison.holds(&left.evaluate(item)?, &right.evaluate(item)?))
            }
            Self::Not(condition) => Ok(!condition.holds(item)?),
            Self::And(conditions) => any_is(conditions, false).map(|found| !found),
            Self::Or(conditions) => any_is(conditions, true),
        }
    }
}
