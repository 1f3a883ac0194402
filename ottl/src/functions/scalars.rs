//! Converters between types, and tests of them.

use std::net::IpAddr;

use deepspan_core::data::fields::span;

use super::{Argument, Arguments, Function, converter};
use crate::expression::Expression;
use crate::view::Level;
use crate::{Context, Result, Value};

pub const FUNCTIONS: &[Function] = &[
    converter("Bool", "target:any", |args| {
        Ok(args.any(0)?.like_bool()?.map_or(Value::Nil, Value::Bool))
    }),
    converter("Int", "target:any", |args| {
        Ok(args.any(0)?.like_int()?.map_or(Value::Nil, Value::Int))
    }),
    converter("Double", "target:any", |args| {
        Ok(args.any(0)?.like_double()?.map_or(Value::Nil, Value::Double))
    }),
    converter("String", "target:any", |args| {
        Ok(args.any(0)?.like_string()?.map_or(Value::Nil, Value::Str))
    }),
    converter("Hex", "target:any", |args| Ok(hex::encode(args.any(0)?.like_bytes()?).into())),
    converter("TraceID", "target:any", |args| id(args, 16)),
    converter("SpanID", "target:any", |args| id(args, 8)),
    converter("Log", "target:any", |args| match args.any(0)?.like_double()? {
        Some(number) if number > 0.0 || number.is_nan() => Ok(Value::Double(number.ln())),
        _ => Err("expected a number above zero".into()),
    }),
    converter("Coalesce", "values:list", coalesce),
    converter("IsBool", "target:any", |args| {
        Ok(Value::Bool(matches!(args.any(0)?, Value::Bool(_))))
    }),
    converter("IsInt", "target:any", |args| Ok(Value::Bool(matches!(args.any(0)?, Value::Int(_))))),
    converter("IsDouble", "target:any", |args| {
        Ok(Value::Bool(matches!(args.any(0)?, Value::Double(_))))
    }),
    converter("IsString", "target:any", |args| {
        Ok(Value::Bool(matches!(args.any(0)?, Value::Str(_))))
    }),
    converter("IsMap", "target:any", |args| Ok(Value::Bool(matches!(args.any(0)?, Value::Map(_))))),
    converter("IsList", "target:any", |args| {
        Ok(Value::Bool(matches!(args.any(0)?, Value::List(_) | Value::Messages(_))))
    }),
    converter("IsEmpty", "target:any", |args| Ok(Value::Bool(is_empty(args.any(0)?)))),
    converter("IsInCIDR", "target:str networks:list", is_in_cidr),
    converter("IsValidLuhn", "target:any", is_valid_luhn),
    converter("IsRootSpan", "", |args| {
        Ok(Value::Bool(
            args.item[Level::Record].text(span::PARENT_SPAN_ID).iter().all(|byte| *byte == 0),
        ))
    })
    .only_in(Context::Span),
];

fn id<'a>(args: Arguments<'_, 'a>, length: usize) -> Result<Value<'a>> {
    match args.any(0)?.like_bytes()? {
        bytes if bytes.len() == length => Ok(Value::Id(bytes)),
        text => match hex::decode(text) {
            Ok(bytes) if bytes.len() == length => Ok(Value::Id(bytes.into())),
            _ => Err(format!("expected {length} bytes, or twice as many hex digits").into()),
        },
    }
}

/// Values after the first that is not nil are not evaluated, so they cannot fail.
fn coalesce<'a>(args: Arguments<'_, 'a>) -> Result<Value<'a>> {
    let is_nil = |value: &Value<'_>| matches!(value, Value::Nil);
    let Argument::Value(Expression::List(elements)) = &args.list[0] else {
        return Ok(args.list(0)?.into_iter().find(|value| !is_nil(value)).unwrap_or_default());
    };
    let mut values = elements.iter().map(|element| element.evaluate(args.item));
    values.find(|value| !value.as_ref().is_ok_and(is_nil)).unwrap_or(Ok(Value::Nil))
}

fn is_empty(value: Value<'_>) -> bool {
    match value {
        Value::Nil => true,
        Value::Bool(flag) => !flag,
        Value::Int(number) | Value::Duration(number) => number == 0,
        Value::Double(number) => number == 0.0,
        Value::Str(bytes) | Value::Bytes(bytes) => bytes.is_empty(),
        Value::List(list) => list.is_empty(),
        Value::Map(map) => map.is_empty(),
        Value::Id(id) => id.iter().all(|byte| *byte == 0),
        Value::Time(..) | Value::Messages(_) => false,
    }
}

/// An address at the top of 128 bits, and its width.
fn address_bits(text: &str) -> Option<(u128, u32)> {
    match text.parse::<IpAddr>().ok()?.to_canonical() {
        IpAddr::V4(address) => Some((u128::from(address.to_bits()) << 96, 32)),
        IpAddr::V6(address) => Some((address.to_bits(), 128)),
    }
}

fn is_in_cidr<'a>(args: Arguments<'_, 'a>) -> Result<Value<'a>> {
    let Some((address, width)) = address_bits(&args.string(0)?) else {
        return Ok(Value::Bool(false));
    };
    for network in args.strings(1)? {
        let parsed = String::from_utf8_lossy(&network)
            .split_once('/')
            .and_then(|(base, length)| Some((address_bits(base)?, length.parse::<u32>().ok()?)));
        let ((base, base_width), length) = parsed
            .filter(|((_, width), length)| length <= width)
            .ok_or("expected a network such as 10.0.0.0/8")?;
        if width == base_width && (address ^ base).leading_zeros() >= length {
            return Ok(Value::Bool(true));
        }
    }
    Ok(Value::Bool(false))
}

fn is_valid_luhn<'a>(args: Arguments<'_, 'a>) -> Result<Value<'a>> {
    let text = args.any(0)?.like_string()?.ok_or("expected digits, found nil")?;
    let (mut sum, mut count) = (0, 0);
    for byte in text.iter().rev().filter(|byte| **byte != b' ') {
        let digit = char::from(*byte).to_digit(10).ok_or("expected digits")? << (count % 2);
        sum = (sum + digit / 10 + digit % 10) % 10;
        count += 1;
    }
    Ok(Value::Bool(count > 0 && sum == 0))
}
