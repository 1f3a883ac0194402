//! The running totals of one series, and writing them as a data point.

use deepspan_core::data::SpanContext;
use deepspan_core::data::fields::{
    buckets, exemplar, exponential_point, histogram_point, metric, number_point, point,
};
use deepspan_core::data::wire::{self, Put};

use super::labels;

const FINEST_SCALE: u32 = 20;

/// What kind of metric a series belongs to.
pub enum Shape {
    Count,
    /// With its bounds.
    Explicit(Vec<f64>),
    /// With its most buckets.
    Exponential(usize),
}

impl Shape {
    /// The field of `Metric` that holds this kind of data.
    pub fn data_field(&self) -> u32 {
        match self {
            Self::Count => metric::SUM,
            Self::Explicit(_) => metric::HISTOGRAM,
            Self::Exponential(_) => metric::EXPONENTIAL_HISTOGRAM,
        }
    }

    pub fn most_buckets(&self) -> usize {
        match self {
            Self::Count => 0,
            Self::Explicit(bounds) => bounds.len() + 1,
            Self::Exponential(max_size) => *max_size,
        }
    }
}

#[derive(Default)]
pub struct Series {
    pub start_ns: u64,
    pub last_seen_ns: u64,
    pub is_reported: bool,
    pub exemplars: Vec<(SpanContext, f64)>,
    pub count: u64,
    sum: f64,
    buckets: Vec<u64>,
    // The rest is for exponential histograms.
    range: Option<(f64, f64)>,
    zero_count: u64,
    /// How far the scale is below the finest.
    shift: u32,
    offset: i64,
}

impl Series {
    pub fn starting(start_ns: u64) -> Self {
        Self { start_ns, ..Self::default() }
    }

    /// Counts a span that stands for `weight` spans.
    #[inline]
    pub fn record(&mut self, shape: &Shape, duration: f64, weight: u64) {
        self.count = self.count.wrapping_add(weight);
        self.sum += duration * weight as f64;
        let total = match shape {
            Shape::Count => return,
            Shape::Explicit(bounds) => {
                self.buckets.resize(bounds.len() + 1, 0);
                &mut self.buckets[bounds.partition_point(|bound| *bound < duration)]
            }
            Shape::Exponential(max_size) => {
                let (min, max) = self.range.unwrap_or((duration, duration));
                self.range = Some((min.min(duration), max.max(duration)));
                if duration == 0.0 {
                    &mut self.zero_count
                } else {
                    self.bucket(duration, *max_size)
                }
            }
        };
        *total = total.wrapping_add(weight);
    }

    /// The exponential bucket of `value`, after making the scale coarse enough to have it.
    fn bucket(&mut self, value: f64, max_size: usize) -> &mut u64 {
        let finest = (value.log2() * f64::from(1 << FINEST_SCALE)).ceil() as i64 - 1;
        let index = finest >> self.shift;
        if self.buckets.is_empty() {
            self.offset = index;
        }
        let end = self.offset + self.buckets.len() as i64;
        if !(self.offset..end).contains(&index) {
            let (low, high) = (self.offset.min(index), (end - 1).max(index));
            let fits = |more: &u32| (high >> more) - (low >> more) < max_size as i64;
            let more = (0..63).find(fits).unwrap_or(63);
            let mut buckets = vec![0_u64; ((high >> more) - (low >> more) + 1) as usize];
            for (index, count) in (self.offset..).zip(&self.buckets) {
                let merged = &mut buckets[((index >> more) - (low >> more)) as usize];
                *merged = merged.wrapping_add(*count);
            }
            (self.buckets, self.offset, self.shift) = (buckets, low >> more, self.shift + more);
        }
        &mut self.buckets[((finest >> self.shift) - self.offset) as usize]
    }

    /// Appends the fields of a data point. With `as_zero`, a count is reported as 0.
    pub fn write(&self, shape: &Shape, key: &[u8], now_ns: u64, as_zero: bool, out: &mut Vec<u8>) {
        out.put_fixed64_field(point::START_TIME_UNIX_NANO, self.start_ns);
        out.put_fixed64_field(point::TIME_UNIX_NANO, now_ns);
        if !matches!(shape, Shape::Count) {
            out.put_fixed64_field(point::COUNT, self.count);
            out.put_fixed64_field(point::SUM, self.sum.to_bits());
        }
        let (attribute_field, exemplar_field) = match shape {
            Shape::Count => {
                out.put_fixed64_field(number_point::AS_INT, if as_zero { 0 } else { self.count });
                (number_point::ATTRIBUTES, number_point::EXEMPLARS)
            }
            Shape::Explicit(bounds) => {
                out.put_message(histogram_point::BUCKET_COUNTS, |out| {
                    out.extend(self.buckets.iter().flat_map(|count| count.to_le_bytes()))
                });
                out.put_message(histogram_point::EXPLICIT_BOUNDS, |out| {
                    out.extend(bounds.iter().flat_map(|bound| bound.to_le_bytes()))
                });
                (histogram_point::ATTRIBUTES, histogram_point::EXEMPLARS)
            }
            Shape::Exponential(_) => {
                self.write_exponential(out);
                (exponential_point::ATTRIBUTES, exponential_point::EXEMPLARS)
            }
        };
        wire::repeated(key, labels::FIELD)
            .for_each(|pair| out.put_bytes_field(attribute_field, pair));
        for (span, duration) in &self.exemplars {
            out.put_message(exemplar_field, |out| {
                out.put_fixed64_field(exemplar::TIME_UNIX_NANO, now_ns);
                out.put_fixed64_field(exemplar::AS_DOUBLE, duration.to_bits());
                out.put_bytes_field(exemplar::SPAN_ID, &span.span_id.0);
                out.put_bytes_field(exemplar::TRACE_ID, &span.trace_id.0);
            });
        }
    }

    fn write_exponential(&self, out: &mut Vec<u8>) {
        let zigzag = |number: i64| ((number << 1) ^ (number >> 63)) as u64;
        if !self.buckets.is_empty() {
            out.put_varint_field(
                exponential_point::SCALE,
                zigzag(i64::from(FINEST_SCALE) - i64::from(self.shift)),
            );
            out.put_message(exponential_point::POSITIVE, |out| {
                out.put_varint_field(buckets::OFFSET, zigzag(self.offset));
                out.put_message(buckets::BUCKET_COUNTS, |out| {
                    self.buckets.iter().for_each(|count| out.put_varint(*count))
                });
            });
        }
        out.put_fixed64_field(exponential_point::ZERO_COUNT, self.zero_count);
        if let Some((min, max)) = self.range {
            out.put_fixed64_field(exponential_point::MIN, min.to_bits());
            out.put_fixed64_field(exponential_point::MAX, max.to_bits());
        }
    }
}
