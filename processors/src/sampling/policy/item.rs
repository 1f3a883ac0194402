//! One view of spans and I/O rows, so that a policy treats an I/O alike in either form.

use std::hash::{BuildHasher, Hash};

use deepspan_core::data::fields::span;
use deepspan_core::data::io::{Fabric, IoFlags, IoRow, Operation, keys, nvme_status};
use deepspan_core::data::{Attributes, SpanRef, StatusCode, Value};
use foldhash::quality::FixedState;
use serde::Deserialize;

/// Which part of an I/O's time is meant.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    #[default]
    Total,
    Queue,
    Device,
}

#[derive(Clone, Copy)]
pub enum Item<'a> {
    Span(SpanRef<'a>),
    Row(&'a IoRow),
}

#[inline]
pub fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

impl<'a> Item<'a> {
    #[inline]
    pub fn status(self) -> StatusCode {
        match self {
            Self::Span(span) => span.status,
            Self::Row(row) if row.failed() => StatusCode::Error,
            Self::Row(_) => StatusCode::Unset,
        }
    }

    #[inline]
    pub fn duration_ns(self) -> u64 {
        match self {
            Self::Span(span) => span.duration_ns(),
            Self::Row(row) => row.total_ns(),
        }
    }

    #[inline]
    pub fn is_io(self) -> bool {
        match self {
            Self::Span(span) => span.scope.is_hardware(),
            Self::Row(_) => true,
        }
    }

    /// Failed, or an I/O that the probe found slow.
    #[inline]
    pub fn is_notable(self) -> bool {
        match self {
            Self::Row(row) => row.is_notable(),
            Self::Span(span) => {
                span.status == StatusCode::Error
                    || self.is_io()
                        && span.attributes().get(keys::OUTLIER) == Some(Value::Bool(true))
            }
        }
    }

    /// The time that an I/O spent in `phase`. None for an application span.
    #[inline]
    pub fn io_ns(self, phase: Phase) -> Option<u64> {
        match (self, phase) {
            _ if !self.is_io() => None,
            (_, Phase::Total) => Some(self.duration_ns()),
            (Self::Row(row), Phase::Queue) => Some(row.queue_ns),
            (Self::Row(row), Phase::Device) => Some(row.device_ns),
            (Self::Span(span), Phase::Queue) => number(span, keys::QUEUE_TIME_NS),
            (Self::Span(span), Phase::Device) => number(span, keys::DEVICE_TIME_NS),
        }
    }

    /// Equal for I/O of one device, operation and power of two in size.
    #[inline]
    pub fn io_class(self) -> u64 {
        match self {
            Self::Row(row) => {
                hash((row.device().index, row.operation, size_class(row.size.into())))
            }
            Self::Span(span) => {
                let size = size_class(number(span, keys::SIZE).unwrap_or(0));
                hash((device_of(span), span.name(), size))
            }
        }
    }

    #[inline]
    pub fn attribute(self, key: &AttributeKey) -> Option<Value<'a>> {
        match (self, key.of_row) {
            (Self::Span(span), _) => span.attributes().get(&key.name),
            (Self::Row(row), Some(read)) => read(row),
            (Self::Row(row), None) => {
                Attributes::new(row.span_fields(), span::ATTRIBUTES).get(&key.name)
            }
        }
    }
}

#[inline]
fn size_class(size: u64) -> u32 {
    size.saturating_sub(1).leading_zeros()
}

pub fn number(span: SpanRef<'_>, key: &str) -> Option<u64> {
    span.attributes().get(key)?.as_int()?.try_into().ok()
}

/// Tells apart the disks of different hosts, as a gateway must.
pub fn device_of(span: SpanRef<'_>) -> u64 {
    let resource = span.resource().attributes();
    let host = ["k8s.node.name", "host.id", "host.name"].iter().find_map(|key| resource.get(key));
    let device = span.attributes().get(keys::DEVICE);
    hash((host.and_then(|host| host.as_str()), device.and_then(|device| device.as_str())))
}

type RowReader = for<'a> fn(&'a IoRow) -> Option<Value<'a>>;

/// An attribute name, with the way to read it from a row worked out in advance.
pub struct AttributeKey {
    pub name: String,
    of_row: Option<RowReader>,
}

impl AttributeKey {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), of_row: row_reader(name) }
    }

    /// True for an I/O attribute that only the row's span is sure to show.
    pub fn needs_span(&self) -> bool {
        let starts_with = |prefixes: [&str; 2]| prefixes.iter().any(|it| self.name.starts_with(it));
        self.of_row.is_none()
            && starts_with(["block.", "nvme."])
            && !starts_with(["block.io.", "block.neighbours."])
    }
}

/// A short cut to what the row's span would hold under `key`.
fn row_reader(key: &str) -> Option<RowReader> {
    use Operation::*;
    fn when<'a>(row: &IoRow, flag: IoFlags, value: impl Into<Value<'a>>) -> Option<Value<'a>> {
        row.flags.contains(flag).then(|| value.into())
    }
    fn nvme<'a>(row: &IoRow, flag: IoFlags, value: impl Into<Value<'a>>) -> Option<Value<'a>> {
        row.device().nvme.as_ref().and(when(row, flag, value))
    }
    fn fabric(row: &IoRow) -> Option<&Fabric> {
        row.device().nvme.as_ref()?.fabric.as_ref()
    }
    Some(match key {
        keys::DEVICE => |row| Some(row.device().name.as_str().into()),
        keys::OPERATION => |row| Some(row.operation_name().into()),
        keys::DIRECTION => |row| match row.operation {
            Read => Some("read".into()),
            Write | WriteZeroes | ZoneAppend => Some("write".into()),
            _ => None,
        },
        keys::OFFSET => |row| Some(row.place()?.into()),
        keys::ZONE => |row| Some(row.place()?.checked_div(row.device().zone_size?)?.into()),
        keys::HARDWARE_QUEUE => |row| when(row, IoFlags::ISSUED, row.hardware_queue),
        keys::POLLED => |row| when(row, IoFlags::POLLED, true),
        keys::NVME_FAILED_OVER => |row| when(row, IoFlags::FAILED_OVER, true),
        keys::SIZE => |row| Some(row.size.into()),
        keys::QUEUE_TIME_NS => |row| Some(row.queue_ns.into()),
        keys::DEVICE_TIME_NS => |row| Some(row.device_ns.into()),
        keys::QUEUE_DEPTH => |row| when(row, IoFlags::ISSUED, row.queue_depth),
        keys::ORIGIN => |row| Some(row.origin.name().into()),
        keys::SHARED => |row| when(row, IoFlags::SHARED, true),
        keys::OUTLIER => |row| when(row, IoFlags::OUTLIER, true),
        keys::PID => |row| Some(row.task()?.process.pid.into()),
        keys::TID => |row| Some(row.task()?.tid.into()),
        keys::COMM => |row| Some(row.task()?.comm.as_str().into()),
        keys::CONTAINER_ID => |row| Some(row.task()?.process.container_id.as_deref()?.into()),
        keys::JOIN_METHOD => |row| Some(row.join_method_name()?.into()),
        keys::NVME_CONTROLLER => |row| Some(row.device().nvme.as_ref()?.controller.as_str().into()),
        keys::NVME_NAMESPACE_ID => |row| Some(row.device().nvme.as_ref()?.namespace_id.into()),
        keys::NVME_TRANSPORT => |row| Some(row.device().nvme.as_ref()?.transport.as_str().into()),
        keys::NVME_QUEUE_ID => |row| nvme(row, IoFlags::ISSUED, u32::from(row.hardware_queue) + 1),
        keys::NVME_COMMAND_ID => |row| nvme(row, IoFlags::NVME_COMMAND, row.nvme_command_id),
        keys::NVME_OPCODE => |row| nvme(row, IoFlags::NVME_COMMAND, row.nvme_opcode),
        keys::NVME_STATUS => |row| nvme(row, IoFlags::NVME_RESULT, row.nvme_status),
        keys::NVME_RETRIES => |row| nvme(row, IoFlags::NVME_RESULT, row.retries),
        keys::NVME_STATUS_NAME => {
            |row| nvme(row, IoFlags::NVME_RESULT, nvme_status::name(row.nvme_status)?)
        }
        keys::NVME_PATH => |row| Some(row.device().nvme.as_ref()?.path.as_deref()?.into()),
        keys::NVME_SUBSYSTEM_NQN => |row| Some(fabric(row)?.subsystem_nqn.as_str().into()),
        keys::NVME_TARGET_ADDRESS => |row| Some(fabric(row)?.address_part("traddr")?.into()),
        keys::NVME_TARGET_PORT => {
            |row| Some(fabric(row)?.address_part("trsvcid")?.parse::<u16>().ok()?.into())
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use deepspan_core::data::Traces;
    use deepspan_core::data::io::{Device, IoSource, JoinMethod, NvmeNamespace};
    use deepspan_core::testing::io_source;

    use super::*;

    #[test]
    fn a_row_has_the_attributes_of_its_span() {
        let mut rng = fastrand::Rng::with_seed(5);
        let fabric =
            Fabric { address: "traddr=10.0.0.1,trsvcid=4420".into(), subsystem_nqn: "nqn".into() };
        let nvme = Some(NvmeNamespace {
            controller: "nvme0".into(),
            path: Some("nvme0c1n1".into()),
            fabric: Some(fabric),
            ..Default::default()
        });
        let device = Arc::new(Device { nvme, zone_size: Some(1 << 30), ..Device::default() });
        let sources = [io_source(7, 8), Arc::new(IoSource { device, ..IoSource::default() })];
        let row = |_| IoRow {
            queue_ns: rng.u64(..999),
            device_ns: rng.u64(..999),
            offset: rng.u64(..),
            size: rng.u32(..),
            hardware_queue: rng.u16(..),
            queue_depth: rng.u16(..),
            nvme_command_id: rng.u16(..),
            nvme_status: rng.u16(..2),
            nvme_opcode: rng.u8(..),
            retries: rng.u8(..),
            flags: IoFlags::from_bits_truncate(rng.u16(..)),
            join_method: rng.bool().then_some(JoinMethod::Thread),
            ..IoRow::new(
                rng.choice(&sources).unwrap().clone(),
                *rng.choice(Operation::ALL).unwrap(),
                1,
            )
        };
        let rows: Vec<IoRow> = (0..300).map(row).collect();
        let spans = Traces { rows: rows.clone(), ..Traces::default() }.into_spans();
        let names: BTreeSet<_> =
            spans.iter().flat_map(|span| span.attributes()).map(|(name, _)| name).collect();
        assert!(names.len() > 20);
        for (row, span) in rows.iter().map(Item::Row).zip(spans.iter().map(Item::Span)) {
            for name in &names {
                let key = AttributeKey::new(str::from_utf8(name).unwrap());
                if !key.needs_span() {
                    assert_eq!(row.attribute(&key), span.attribute(&key), "{}", key.name);
                }
            }
            assert_eq!(row.status(), span.status());
            for phase in [Phase::Total, Phase::Queue, Phase::Device] {
                assert_eq!(row.io_ns(phase), span.io_ns(phase));
            }
        }
    }
}
