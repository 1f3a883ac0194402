//! Requests that send a resource or a scope in several copies. Protobuf merges those, and no SDK
//! writes them, so they are merged once here and every later reader finds one.

use super::Payload;
use super::fields::request::RESOURCES;
use super::fields::resource_group::{RESOURCE, SCOPES};
use super::fields::scope_group::SCOPE;
use super::wire::{self, Put, rewrite_each};

/// The request with one copy of each, if it has more of any.
pub(super) fn merge(payload: &Payload) -> Option<Vec<u8>> {
    has_copies(payload).then(|| {
        let mut out = Vec::with_capacity(payload.bytes().len());
        rewrite_each(payload.bytes(), RESOURCES, &mut out, |resource_group, out| {
            rewrite_each(&merged(resource_group, RESOURCE), SCOPES, out, |scope_group, out| {
                out.extend(merged(scope_group, SCOPE));
            });
        });
        out
    })
}

fn has_copies(payload: &Payload) -> bool {
    let repeats = |message: &[u8], number| wire::repeated(message, number).nth(1).is_some();
    let mut groups = wire::repeated(payload.bytes(), RESOURCES);
    match payload {
        // The index spares a walk over every span.
        Payload::Traces(spans) => {
            groups.any(|group| repeats(group, RESOURCE))
                || spans.scopes().iter().any(|scope| repeats(scope.header(), SCOPE))
        }
        _ => groups.any(|group| {
            repeats(group, RESOURCE) || wire::repeated(group, SCOPES).any(|it| repeats(it, SCOPE))
        }),
    }
}

/// `message` with the copies of the field `number` end to end, which is how they merge.
fn merged(message: &[u8], number: u32) -> Vec<u8> {
    let (mut out, copies) = (Vec::new(), wire::repeated(message, number));
    if copies.clone().next().is_some() {
        out.put_message(number, |out| copies.for_each(|copy| out.extend_from_slice(copy)));
    }
    let others = wire::fields(message).filter(|field| field.number != number);
    others.for_each(|field| out.extend_from_slice(field.raw));
    out
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::data::Signal;
    use crate::testing::{Random, assert_equivalent};

    /// `message` with each field of its message `number` in a copy of its own.
    fn scattered(message: &[u8], number: u32) -> Vec<u8> {
        let mut out = Vec::new();
        wire::fields(message).filter(|it| it.number != number).for_each(|it| out.extend(it.raw));
        let inner = wire::repeated(message, number).flat_map(wire::fields);
        inner.for_each(|field| out.put_bytes_field(number, field.raw));
        out
    }

    #[test]
    fn readers_find_one_whole_resource_and_scope_in_every_signal() {
        let (mut random, mut with_copies) = (Random::new(17), 0);
        for (case, &signal) in Signal::ALL.iter().cycle().take(60).enumerate() {
            let (payload, mut sent) = (random.payload(signal), Vec::new());
            rewrite_each(payload.bytes(), RESOURCES, &mut sent, |group, out| match case % 2 {
                0 => out.extend(scattered(group, RESOURCE)),
                _ => rewrite_each(group, SCOPES, out, |it, out| out.extend(scattered(it, SCOPE))),
            });
            let read = Payload::parse(signal, sent.clone().into()).unwrap();
            with_copies += usize::from(read.bytes() != &sent);
            let headers = |payload: &Payload| -> Vec<Vec<u8>> {
                let of_group = |group| {
                    let scopes = wire::repeated(group, SCOPES);
                    let scopes = scopes.map(|it| wire::bytes_field(it, SCOPE));
                    scopes.chain([wire::bytes_field(group, RESOURCE)]).map(<[u8]>::to_vec)
                };
                wire::repeated(payload.bytes(), RESOURCES).flat_map(of_group).collect()
            };
            assert_eq!(headers(&read), headers(&payload));
            assert_equivalent(&[read], &[payload]);
        }
        assert!(with_copies > 30, "{with_copies}");
    }
}
