//! Trace and span ids.

use std::fmt;
use std::hash::{Hash, Hasher};

use super::fields::{link, span};
use super::wire::Put;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $length:literal, $integer:ty, $write:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub [u8; $length]);

        impl $name {
            /// Reads an id as OTLP carries it: its full length, or empty for none.
            #[inline]
            pub fn from_slice(bytes: &[u8]) -> Option<Self> {
                match bytes.try_into() {
                    Ok(id) => Some(Self(id)),
                    Err(_) => bytes.is_empty().then(Self::default),
                }
            }

            /// None unless `text` has exactly two hex digits for each byte of the id.
            pub fn from_hex(text: &str) -> Option<Self> {
                let mut id = [0; $length];
                hex::decode_to_slice(text, &mut id).ok().map(|()| Self(id))
            }

            /// True for the all-zero id, which means none.
            #[inline]
            pub fn is_empty(&self) -> bool {
                self.0 == [0; $length]
            }
        }

        impl From<$integer> for $name {
            #[inline]
            fn from(value: $integer) -> Self {
                Self(value.to_be_bytes())
            }
        }

        impl Hash for $name {
            #[inline]
            fn hash<H: Hasher>(&self, state: &mut H) {
                state.$write(<$integer>::from_ne_bytes(self.0));
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:0width$x}", <$integer>::from_be_bytes(self.0), width = $length * 2)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

id!(
    /// A W3C trace id.
    TraceId, 16, u128, write_u128
);
id!(
    /// A W3C span id.
    SpanId, 8, u64, write_u64
);

/// Names one span.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SpanContext {
    /// The trace that the span is in.
    pub trace_id: TraceId,
    /// Unique only within its trace.
    pub span_id: SpanId,
}

impl SpanContext {
    /// Appends a link to this span to the encoded fields of another.
    pub fn put_as_link(&self, span: &mut Vec<u8>) {
        span.put_message(span::LINKS, |link| {
            link.put_bytes_field(link::TRACE_ID, &self.trace_id.0);
            link.put_bytes_field(link::SPAN_ID, &self.span_id.0);
        });
    }
}
