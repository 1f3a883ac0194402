//! Telling the coordinator which traces an agent holds, in about three bytes each.

use deepspan_core::data::TraceId;
use deepspan_core::data::wire::{self, Put};

/// The most in one report.
pub const MAX_BREADCRUMBS: usize = 200_000;

/// A hash on which all agents agree.
#[inline]
pub fn trace_hash(id: TraceId) -> u64 {
    // The finaliser of SplitMix64, since trace ids need not be random.
    let mix = |mut bits: u64| {
        bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ (bits >> 31)
    };
    let id = u128::from_be_bytes(id.0);
    mix(mix((id >> 64) as u64) ^ id as u64)
}

/// 32 bits of a trace's hash. When two traces share them, an agent is asked for one that it lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Breadcrumb(u32);

/// Sorted, `count` values lie about 2^32 / `count` apart, so the low bits of a gap are sent as they
/// are and the rest in unary (Rice coding).
fn low_bits(count: usize) -> u32 {
    (u32::MAX / count as u32).ilog2()
}

impl Breadcrumb {
    /// The same on every agent that holds a part of the trace.
    #[inline]
    pub fn of(id: TraceId) -> Self {
        Self(trace_hash(id) as u32)
    }

    /// A count, then the gaps between the sorted values. At most [`MAX_BREADCRUMBS`].
    pub fn encode(crumbs: &mut [Self]) -> Vec<u8> {
        let mut out = Vec::new();
        if crumbs.is_empty() {
            return out;
        }
        crumbs.sort_unstable();
        out.put_varint(crumbs.len() as u64);
        let (low, mut previous) = (low_bits(crumbs.len()), 0);
        let mut position = out.len() * 8;
        for Self(value) in crumbs {
            let gap = u64::from(*value - std::mem::replace(&mut previous, *value));
            position += (gap >> low) as usize;
            let bits = ((gap & ((1 << low) - 1)) << 1 | 1) << (position % 8);
            out.resize(position / 8 + 8, 0);
            out[position / 8..]
                .iter_mut()
                .zip(bits.to_le_bytes())
                .for_each(|(out, byte)| *out |= byte);
            position += 1 + low as usize;
        }
        out.truncate(position.div_ceil(8));
        out
    }

    /// None if `bytes` is damaged.
    pub fn decode(mut bytes: &[u8]) -> Option<Vec<Self>> {
        if bytes.is_empty() {
            return Some(Vec::new());
        }
        let count = usize::try_from(wire::read_varint(&mut bytes).ok()?).ok()?;
        let low = low_bits(Some(count).filter(|count| (1..=MAX_BREADCRUMBS).contains(count))?);
        // At least 57 bits from `position` on.
        let peek = |position: usize| {
            let rest = bytes.get(position / 8..).filter(|rest| !rest.is_empty())?;
            let word = rest.iter().take(8).rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
            Some(word >> (position % 8))
        };
        let (mut position, mut value) = (0, 0u32);
        let mut next = || {
            let start = position;
            while peek(position)? == 0 {
                position += 56;
            }
            position += peek(position)?.trailing_zeros() as usize;
            let gap = ((position - start) as u64) << low | peek(position + 1)? & ((1 << low) - 1);
            position += 1 + low as usize;
            value = value.checked_add(gap.try_into().ok()?)?;
            (position <= bytes.len() * 8).then_some(Self(value))
        };
        (0..count).map(|_| next()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_set_survives_and_a_thousand_take_three_bytes_each() {
        let spread = |count: u128| Vec::from_iter((0..count).map(|id| Breadcrumb::of(id.into())));
        let extremes = [vec![Breadcrumb(u32::MAX); 500], vec![Breadcrumb(0), Breadcrumb(u32::MAX)]];
        for mut crumbs in [0, 1, 2, 3, 77, 1000, 20_000].map(spread).into_iter().chain(extremes) {
            let bytes = Breadcrumb::encode(&mut crumbs);
            assert!(crumbs.len() != 1000 || bytes.len() < 3000, "{}", bytes.len());
            assert_eq!(Breadcrumb::decode(&bytes), Some(crumbs));
        }
    }

    #[test]
    fn damage_is_refused_or_harmless() {
        let bytes = Breadcrumb::encode(&mut [1, 2, 3, 4, 5].map(|id| Breadcrumb::of(id.into())));
        assert!((1..bytes.len()).all(|length| Breadcrumb::decode(&bytes[..length]).is_none()));
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(Breadcrumb::decode(&damaged).is_none_or(|crumbs| crumbs.is_sorted()));
        }
        assert_eq!(Breadcrumb::decode(&[0xff, 0xff, 0xff, 0x7f, 1]), None);
    }
}
