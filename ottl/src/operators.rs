//! Comparison and arithmetic.

use std::cmp::Ordering;

use jiff::SignedDuration;

use crate::{Error, Result, Value};

/// An operator that compares two values. Unlike types are unequal, except for ints and doubles.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    /// `==`, which also compares lists and maps.
    Equal,
    /// `!=`, the only one that holds for unlike types or NaN.
    NotEqual,
    /// `<`. Strings and bytes are ordered byte by byte.
    Less,
    /// `<=`, which also holds for two nils.
    LessOrEqual,
    /// `>`. True is greater than false.
    Greater,
    /// `>=`, which also holds for two nils.
    GreaterOrEqual,
}

impl Comparison {
    pub(crate) const MARKS: &[(&str, Self)] = &[
        ("==", Self::Equal),
        ("!=", Self::NotEqual),
        ("<", Self::Less),
        ("<=", Self::LessOrEqual),
        (">", Self::Greater),
        (">=", Self::GreaterOrEqual),
    ];

    /// Values of different types are unequal, and neither is less.
    #[inline]
    pub(crate) fn holds<'a>(self, left: &Value<'a>, right: &Value<'a>) -> bool {
        use Value::*;
        let order = match (left, right) {
            (Str(a), Str(b)) | (Bytes(a), Bytes(b)) => Some(a.cmp(b)),
            (Int(a), Int(b)) | (Duration(a), Duration(b)) => Some(a.cmp(b)),
            (Int(a), Double(b)) => (*a as f64).partial_cmp(b),
            (Double(a), Int(b)) => a.partial_cmp(&(*b as f64)),
            (Double(a), Double(b)) => a.partial_cmp(b),
            (Bool(a), Bool(b)) => Some(a.cmp(b)),
            (Time(a, _), Time(b, _)) => Some(a.cmp(b)),
            (Nil, Nil) => Some(Ordering::Equal),
            _ if self == Self::Equal => return left == right,
            _ => return self == Self::NotEqual && left != right,
        };
        order.map_or(self == Self::NotEqual, |order| match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        })
    }
}

/// An operator on numbers, times and durations. An int with a double gives a double.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    /// `+`, also of two durations or of a time and a duration.
    Add,
    /// `-`. Two times give a duration.
    Subtract,
    /// `*`, of numbers only.
    Multiply,
    /// `/`. Ints round towards zero, and dividing by zero is an error.
    Divide,
}

impl Arithmetic {
    pub(crate) const SUMS: &[(&str, Self)] = &[("+", Self::Add), ("-", Self::Subtract)];
    pub(crate) const PRODUCTS: &[(&str, Self)] = &[("*", Self::Multiply), ("/", Self::Divide)];

    /// Integers wrap, as in Go.
    pub(crate) fn apply(self, left: &Value<'_>, right: &Value<'_>) -> Result<Value<'static>> {
        use {Arithmetic::*, Value::*};
        Ok(match (left, self, right) {
            (Int(_) | Double(_), Divide, Int(0) | Double(0.0)) => {
                return Err("division by zero".into());
            }
            (Int(a), Add, Int(b)) => Int(a.wrapping_add(*b)),
            (Int(a), Subtract, Int(b)) => Int(a.wrapping_sub(*b)),
            (Int(a), Multiply, Int(b)) => Int(a.wrapping_mul(*b)),
            (Int(a), Divide, Int(b)) => Int(a.wrapping_div(*b)),
            (Int(a), _, Double(b)) => Double(self.on_doubles(*a as f64, *b)),
            (Double(a), _, Int(b)) => Double(self.on_doubles(*a, *b as f64)),
            (Double(a), _, Double(b)) => Double(self.on_doubles(*a, *b)),
            (Duration(a), Add, Duration(b)) => Duration(a.wrapping_add(*b)),
            (Duration(a), Subtract, Duration(b)) => Duration(a.wrapping_sub(*b)),
            (Time(a, _), Subtract, Time(b, _)) => {
                let ns = a.as_nanosecond() - b.as_nanosecond();
                Duration(ns.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
            }
            (Time(time, offset), Add | Subtract, Duration(ns))
            | (Duration(ns), Add, Time(time, offset)) => {
                let ns = if self == Add { *ns } else { ns.wrapping_neg() };
                let moved = time.checked_add(SignedDuration::from_nanos(ns));
                Time(moved.or(Err("the time is out of range"))?, *offset)
            }
            _ => {
                let (left, right) = (left.type_name(), right.type_name());
                let verb = ["add", "subtract", "multiply", "divide"][self as usize];
                return Err(Error(format!("cannot {verb} {left} and {right}").into()));
            }
        })
    }

    fn on_doubles(self, left: f64, right: f64) -> f64 {
        match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
        }
    }
}
