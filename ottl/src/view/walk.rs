//! Visiting every item of a request, and writing out only what changed.

use std::borrow::Cow;
use std::collections::VecDeque;

use deepspan_core::data::Signal;
use deepspan_core::data::fields::{
    metric_data, request, resource_group, scope_group, scope_metrics, span,
};
use deepspan_core::data::wire::{self, Put};

use super::item::EXEMPLARS_FIELD;
use super::{Context, Item, Level, Message};
use crate::{Error, Result, Text};

/// The most that the edits of one pass may add to a list of spans, metrics or records.
pub(super) const MAX_GROWTH: usize = 256 << 20;
/// New metrics are visited too, so an unconditional `copy_metric` would never end.
const MAX_NEW_METRICS_EACH: usize = 64;

/// What becomes of an item that [`rewrite`] has visited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It stays, with any changes made to it.
    Keep,
    /// It is removed, with all that it holds.
    Drop,
}

/// Calls `visit` on each item of `context` in a validated request. Returns the new request, or None
/// if nothing changed. A resource, scope or metric whose last item is dropped goes with it.
pub fn rewrite<'a>(
    item: &mut Item<'a>,
    request: &'a [u8],
    context: Context,
    visit: &mut dyn FnMut(&mut Item<'a>) -> Result<Verdict>,
) -> Result<Option<Vec<u8>>> {
    let last = match context.level() {
        Level::Resource => Level::ResourceGroup,
        Level::Scope => Level::ScopeGroup,
        level => level,
    };
    item[Level::Request] = Message::new(request, 0);
    let mut walk = Walk { item, last, visit };
    let Some(mut out) = walk.children(Level::Request, request::RESOURCES, Level::ResourceGroup)?
    else {
        return Ok(None);
    };
    for unknown in wire::fields(request).filter(|field| field.number != request::RESOURCES) {
        out.extend_from_slice(unknown.raw);
    }
    Ok(Some(out))
}

struct Walk<'w, 'a> {
    item: &'w mut Item<'a>,
    last: Level,
    visit: &'w mut dyn FnMut(&mut Item<'a>) -> Result<Verdict>,
}

impl<'a> Walk<'_, 'a> {
    /// Visits the messages in field `number` of `parent`. Returns them encoded, if any changed.
    fn children(&mut self, parent: Level, number: u32, level: Level) -> Result<Option<Vec<u8>>> {
        let source = self.item[parent].shared_source(number);
        let mut out: Option<Vec<u8>> = None;
        let mut count = 0;
        let mut each = |child: Text<'a>, original: &[u8]| {
            self.item.position = count;
            let verdict = self.descend(level, child)?;
            let is_changed = self.item[level].is_changed();
            if out.is_none() && (is_changed || verdict == Verdict::Drop) {
                let earlier = out.insert(Vec::with_capacity(source.len() + source.len() / 8 + 64));
                let unchanged = wire::repeated(&source, number).take(count);
                unchanged.for_each(|child| earlier.put_bytes_field(number, child));
            }
            count += 1;
            match &mut out {
                Some(out) if out.len() > source.len() + MAX_GROWTH => return Err(Error::TOO_LARGE),
                Some(_) if verdict == Verdict::Drop => {}
                Some(out) if is_changed => self.write(number, level, out),
                Some(out) => out.put_bytes_field(number, original),
                None => {}
            }
            Ok(())
        };
        match source {
            Cow::Borrowed(fields) => {
                wire::repeated(fields, number).try_for_each(|child| each(child.into(), child))?;
            }
            Cow::Owned(ref fields) => wire::repeated(fields, number)
                .try_for_each(|child| each(child.to_vec().into(), child))?,
        }
        if level == Level::Record && !self.item.new_metrics.is_empty() {
            let out = out.get_or_insert_with(|| {
                let unchanged = wire::fields(&source).filter(|field| field.number == number);
                unchanged.flat_map(|field| field.raw).copied().collect()
            });
            self.add_new_metrics(count * MAX_NEW_METRICS_EACH, out)?;
        }
        Ok(out)
    }

    fn add_new_metrics(&mut self, limit: usize, out: &mut Vec<u8>) -> Result<()> {
        let mut waiting = VecDeque::new();
        for _ in 0..=limit {
            waiting.extend(self.item.new_metrics.drain(..));
            let Some(metric) = waiting.pop_front() else { return Ok(()) };
            if self.descend(Level::Record, metric.into())? == Verdict::Keep {
                self.write(scope_metrics::METRICS, Level::Record, out);
            }
        }
        Err("statements add metrics without end: give them a `where` clause".into())
    }

    #[inline]
    fn write(&self, number: u32, level: Level, out: &mut Vec<u8>) {
        let message = &self.item[level];
        wire::put_message_of_about(out, number, message.original_length(), |out| {
            message.encode(out)
        });
    }

    fn descend(&mut self, level: Level, bytes: Text<'a>) -> Result<Verdict> {
        self.item.enter(level, bytes);
        let verdict =
            if level == self.last { (self.visit)(self.item)? } else { self.below(level)? };
        self.item.leave(level);
        Ok(verdict)
    }

    fn below(&mut self, level: Level) -> Result<Verdict> {
        let (parent, number, child, needs_children) = match (level, self.item.signal) {
            (Level::ResourceGroup, _) => (level, resource_group::SCOPES, Level::ScopeGroup, true),
            (Level::ScopeGroup, _) => (level, scope_group::RECORDS, Level::Record, true),
            (Level::Record, Signal::Traces) => (level, span::EVENTS, Level::Point, false),
            (Level::Record, _) => (Level::Data, metric_data::DATA_POINTS, Level::Point, true),
            _ => (level, self.item.field(EXEMPLARS_FIELD), Level::Exemplar, false),
        };
        match self.children(parent, number, child)? {
            Some(children) if children.is_empty() && needs_children => return Ok(Verdict::Drop),
            Some(children) => self.item[parent].replace(number, children),
            None => {}
        }
        Ok(Verdict::Keep)
    }
}
