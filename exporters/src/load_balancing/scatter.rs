//! Dividing a request among backends by copying byte ranges.

use std::collections::BTreeMap;

use deepspan_core::data::fields::{metric, metric_data, request, resource_group, scope_group};
use deepspan_core::data::wire::{self, Field, Put, Wire};
use deepspan_core::data::{Payload, Signal};

/// The levels of a request, as indices into a path from its root.
pub(super) const RESOURCE: usize = 0;
pub(super) const SCOPE: usize = 1;
/// A span, a log record or a metric.
pub(super) const ITEM: usize = 2;
/// Only metrics go deeper: to their gauge, sum or the like, and its points.
pub(super) const SERIES: usize = 3;
pub(super) const POINT: usize = 4;

/// A message with the number of the field that holds it.
pub(super) type Step<'a> = (u32, &'a [u8]);

/// The level of a span, a log record or a data point.
pub(super) fn deepest(signal: Signal) -> usize {
    if signal == Signal::Metrics { POINT } else { ITEM }
}

/// One request for each backend that `choose` names. It is shown the path to each message at `level`.
pub(super) fn scatter<'a>(
    payload: &'a Payload,
    level: usize,
    choose: &mut dyn FnMut(&[Step<'a>]) -> usize,
) -> BTreeMap<usize, Vec<u8>> {
    divide(payload.bytes(), &mut Vec::new(), level, choose)
}

/// The body of `field`, if it is a message of `level`.
fn child<'a>(field: &Field<'a>, level: usize) -> Option<&'a [u8]> {
    let is_child = match level {
        RESOURCE => field.number == request::RESOURCES,
        SCOPE => field.number == resource_group::SCOPES,
        SERIES => matches!(
            field.number,
            metric::GAUGE
                | metric::SUM
                | metric::HISTOGRAM
                | metric::EXPONENTIAL_HISTOGRAM
                | metric::SUMMARY
        ),
        POINT => field.number == metric_data::DATA_POINTS,
        _ => field.number == scope_group::RECORDS,
    };
    match field.value {
        Wire::Bytes(body) if is_child => Some(body),
        _ => None,
    }
}

/// Copies of `message`, each with all its own fields and one backend's share of its children.
fn divide<'a>(
    message: &'a [u8],
    path: &mut Vec<Step<'a>>,
    level: usize,
    choose: &mut dyn FnMut(&[Step<'a>]) -> usize,
) -> BTreeMap<usize, Vec<u8>> {
    let depth = path.len();
    let own_fields = wire::fields(message).filter(|field| child(field, depth).is_none());
    let header = own_fields.map(|field| field.raw).collect::<Vec<_>>().concat();
    let mut shares = BTreeMap::<usize, Vec<u8>>::new();
    let mut add = |backend, number, body: &[u8]| {
        shares.entry(backend).or_insert_with(|| header.clone()).put_bytes_field(number, body);
    };
    for field in wire::fields(message) {
        let Some(body) = child(&field, depth) else { continue };
        path.push((field.number, body));
        if depth == level {
            add(choose(path), field.number, body);
        } else {
            for (backend, share) in divide(body, path, level, choose) {
                add(backend, field.number, &share);
            }
        }
        path.pop();
    }
    shares
}
