//! Spans and the I/O rows that travel with them.

use foldhash::HashMap;

use super::io::{IoGroup, IoRow, IoSpanWriter};
use super::{Spans, SpansBuilder};

/// What a traces pipeline carries. Only the join and the samplers look at rows; every other
/// component calls [`into_spans`](Self::into_spans).
#[derive(Debug, Clone, Default)]
pub struct Traces {
    /// What is already OTLP, such as the spans that applications sent.
    pub spans: Spans,
    /// I/O that no join has looked at.
    pub rows: Vec<IoRow>,
    /// From the probe: every I/O that completed before this wall time has been sent.
    pub rows_complete_until_ns: Option<u64>,
    /// I/O that has its place in a trace. A group with totals travels with its parent span.
    pub joined: Vec<IoGroup>,
}

impl Traces {
    /// The number of spans once rows have become spans.
    pub fn len(&self) -> usize {
        let joined: usize = self.joined.iter().map(|group| group.rows.len()).sum();
        self.spans.len() + self.rows.len() + joined
    }

    /// True if there are no spans, no rows and no watermark.
    pub fn is_empty(&self) -> bool {
        self.spans.is_empty() && !self.has_io()
    }

    /// True if there is anything here but plain spans.
    pub fn has_io(&self) -> bool {
        !self.rows.is_empty() || !self.joined.is_empty() || self.rows_complete_until_ns.is_some()
    }

    /// Turns rows into spans and writes totals onto their parents. A row that was never joined
    /// becomes a trace of its own.
    pub fn into_spans(self) -> Spans {
        if self.rows.is_empty() && self.joined.is_empty() {
            return self.spans;
        }
        let totals: HashMap<_, _> = self
            .joined
            .iter()
            .filter_map(|group| Some((group.parent_context()?, group.totals?)))
            .collect();
        let mut builder = SpansBuilder::default();
        for span in self.spans.iter() {
            match totals.get(&span.context()) {
                Some(totals) => builder.push_with(span.scope, |out| totals.write_parent(span, out)),
                None => builder.push(span),
            }
        }
        let mut writer = IoSpanWriter::default();
        self.joined.iter().for_each(|group| writer.write(group, &mut builder));
        self.rows.into_iter().for_each(|row| writer.write(&IoGroup::unparented(row), &mut builder));
        builder.finish()
    }
}

impl From<Spans> for Traces {
    fn from(spans: Spans) -> Self {
        Self { spans, ..Self::default() }
    }
}
