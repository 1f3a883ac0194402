//! Requests of SDKs from before OTLP 0.19, whose scopes may be under another field number.

use super::fields::request::RESOURCES;
use super::fields::resource_group::SCOPES;
use super::wire::{self, Put, Wire};

/// `instrumentation_library_spans`, and its like for metrics and logs. The message is the same.
const OLD_SCOPES: u32 = 1000;

/// A valid `request` with today's numbers, if it has any of the old. As in the Collector, a
/// resource that has both has sent everything twice.
pub(super) fn migrate(request: &[u8]) -> Option<Vec<u8>> {
    let has = |resource: &[u8], number| wire::repeated(resource, number).next().is_some();
    if !wire::repeated(request, RESOURCES).any(|resource| has(resource, OLD_SCOPES)) {
        return None;
    }
    let mut out = Vec::with_capacity(request.len());
    wire::rewrite_each(request, RESOURCES, &mut out, |resource, out| {
        let is_repeat = has(resource, SCOPES);
        for field in wire::fields(resource) {
            match (field.number, field.value) {
                (OLD_SCOPES, Wire::Bytes(_)) if is_repeat => {}
                (OLD_SCOPES, Wire::Bytes(scope)) => out.put_bytes_field(SCOPES, scope),
                _ => out.extend_from_slice(field.raw),
            }
        }
    });
    Some(out)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::{Payload, Signal};
    use crate::testing::{Random, assert_equivalent};

    /// With each scope under each of `numbers`.
    fn renumbered(payload: &Payload, numbers: &[u32]) -> Payload {
        let mut out = Vec::new();
        for resource in wire::repeated(payload.bytes(), RESOURCES) {
            out.put_message(RESOURCES, |out| {
                for field in wire::fields(resource) {
                    match (field.number, field.value) {
                        (SCOPES, Wire::Bytes(scope)) => {
                            numbers.iter().for_each(|it| out.put_bytes_field(*it, scope))
                        }
                        _ => out.extend_from_slice(field.raw),
                    }
                }
            });
        }
        Payload::parse(payload.signal(), out.into()).unwrap()
    }

    #[test]
    fn old_scopes_are_read_once_in_every_signal() {
        let mut random = Random::new(15);
        for &signal in Signal::ALL.iter().cycle().take(30) {
            let payload = random.payload(signal);
            for numbers in [&[OLD_SCOPES][..], &[SCOPES, OLD_SCOPES]] {
                let read = renumbered(&payload, numbers);
                assert_eq!(read.items(), payload.items());
                assert_equivalent(&[read], std::slice::from_ref(&payload));
            }
        }
    }
}
