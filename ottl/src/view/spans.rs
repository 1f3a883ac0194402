//! Visiting the spans of a request by its index, which is quicker than [`rewrite`](super::rewrite).

use deepspan_core::data::wire::WireError;
use deepspan_core::data::{Spans, SpansRewriter};

use super::walk::MAX_GROWTH;
use super::{Item, Level, Verdict};
use crate::{Error, Result};

/// What came of [`rewrite_spans`].
#[derive(Debug)]
pub enum Rewritten {
    /// No span was changed or dropped.
    Unchanged,
    /// The new request.
    Changed(Spans),
    /// The request holds more than spans, or a visit changed a resource or a scope. Start again
    /// with [`rewrite`](super::rewrite).
    NeedsWalk,
}

/// Calls `visit` on each span. A resource or scope whose last span is dropped goes with it.
pub fn rewrite_spans<'a>(
    item: &mut Item<'a>,
    spans: &'a Spans,
    mut visit: impl FnMut(&mut Item<'a>) -> Result<Verdict>,
) -> Result<Rewritten> {
    if !spans.holds_only_spans() {
        return Ok(Rewritten::NeedsWalk);
    }
    let invalid = |error: WireError| Error::from(format!("the edits made invalid OTLP: {error}"));
    let (mut rewriter, mut encoded) = (None, Vec::new());
    let (mut scope, mut scope_start) = (None, 0);
    for (position, span) in spans.iter().enumerate() {
        if scope.replace(span.scope_index()) != Some(span.scope_index()) {
            item.enter(Level::ResourceGroup, span.resource().header().into());
            item.enter(Level::ScopeGroup, span.scope.header().into());
            scope_start = position;
        }
        item.position = position - scope_start;
        item.enter(Level::Record, span.bytes.into());
        let verdict = visit(item)?;
        let above = [Level::ResourceGroup, Level::Resource, Level::ScopeGroup, Level::Scope];
        if above.into_iter().any(|level| item[level].is_changed()) {
            return Ok(Rewritten::NeedsWalk);
        }
        let is_changed = item[Level::Record].is_changed();
        if rewriter.is_none() && (is_changed || verdict == Verdict::Drop) {
            let rewriter = rewriter.insert(SpansRewriter::new(spans));
            spans.iter().take(position).for_each(|earlier| rewriter.keep(earlier));
        }
        let Some(rewriter) = rewriter.as_mut().filter(|_| verdict == Verdict::Keep) else {
            continue;
        };
        if is_changed {
            encoded.clear();
            item[Level::Record].encode(&mut encoded);
            rewriter.replace(span, &encoded).map_err(invalid)?;
        } else {
            rewriter.keep(span);
        }
        if rewriter.byte_count() > spans.bytes().len() + MAX_GROWTH {
            return Err(Error::TOO_LARGE);
        }
    }
    let changed = rewriter.map(SpansRewriter::finish).transpose().map_err(invalid)?;
    Ok(changed.map_or(Rewritten::Unchanged, Rewritten::Changed))
}

#[cfg(test)]
mod tests {
    use deepspan_core::data::Signal;
    use deepspan_core::testing::Random;

    use super::*;
    use crate::view::rewrite;
    use crate::{Context, Value};

    /// Drops, grows, shrinks or leaves each span, by a sequence that `seed` fixes.
    fn edit<'a>(seed: u64) -> impl FnMut(&mut Item<'a>) -> Result<Verdict> {
        let mut random = fastrand::Rng::with_seed(seed);
        move |item| {
            let position = Value::Int(item.position as i64);
            match random.u8(..6) {
                0 => return Ok(Verdict::Drop),
                1 => item[Level::Record].attributes_mut().insert(&b"position"[..], position),
                2 => item[Level::Record].attributes_mut().retain(|_| random.bool()),
                3 => item[Level::Record].set_text(5, &vec![b'n'; random.usize(..20_000)]),
                _ => {}
            }
            Ok(Verdict::Keep)
        }
    }

    #[test]
    fn gives_what_the_walk_gives_with_the_index_that_parsing_gives() {
        let mut compared = 0;
        for seed in 0..300 {
            let spans = Random::new(seed).spans();
            let item = || Item::new(Signal::Traces, None);
            let walked =
                rewrite(&mut item(), spans.bytes(), Context::Span, &mut edit(seed)).unwrap();
            match rewrite_spans(&mut item(), &spans, edit(seed)).unwrap() {
                Rewritten::NeedsWalk => assert!(!spans.holds_only_spans()),
                Rewritten::Unchanged => assert!(walked.is_none()),
                Rewritten::Changed(changed) => {
                    let walked = Spans::parse(walked.unwrap().into()).unwrap();
                    let shown = |spans: &Spans| format!("{:?}", spans.decode());
                    assert_eq!(shown(&changed), shown(&walked), "seed {seed}");
                    let parsed = Spans::parse(changed.bytes().clone()).unwrap();
                    assert_eq!(
                        format!("{:?}", changed.entries()),
                        format!("{:?}", parsed.entries())
                    );
                    assert_eq!(changed.scopes(), parsed.scopes());
                    compared += 1;
                }
            }
        }
        assert!(compared >= 20, "{compared}");
    }
}
