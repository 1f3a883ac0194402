//! A reply as it travels, and back.

use std::sync::Arc;

use bytes::Bytes;
use deepspan_core::data::fields::span;
use deepspan_core::data::io::{
    Device, Fabric, IoFlags, IoRow, IoSource, NvmeNamespace, Operation, Origin, Process, Task,
};
use deepspan_core::data::wait::{
    Call, MAX_SERVERS, MAX_STALLS, Reply, ReplyId, Server, Stall, Via,
};
use deepspan_core::data::{Interval, SpanEntry, wire};
use prost::Message;

use super::{MAX_REPORT_BYTES, messages};

/// Why [`decode`] refused a report.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReportError {
    /// It has this many bytes, which is over [`MAX_REPORT_BYTES`].
    #[error("a report has {0} bytes, and at most {MAX_REPORT_BYTES} are allowed")]
    TooLarge(usize),
    /// It has no server, or too many servers or requests.
    #[error(
        "a report must have from 1 to {MAX_SERVERS} servers, each with at most {MAX_STALLS} requests"
    )]
    TooMany,
    /// It does not decode or makes no sense, for this reason.
    #[error("a report is malformed: {0}")]
    Malformed(String),
}

/// The result may be larger than a directory takes.
pub fn encode(reply: &Reply) -> Bytes {
    let end_ns = reply.during.end_ns;
    let period = |during: Interval| messages::Period {
        from_ns_before: end_ns.saturating_sub(during.start_ns),
        until_ns_before: end_ns.saturating_sub(during.end_ns),
    };
    let replies = std::iter::successors(Some(reply), |it| it.upstream.as_ref()?.reply.as_ref());
    let replies = replies.map(|reply| messages::Reply {
        name: reply.server.name.clone(),
        pid: reply.server.pid,
        host: reply.server.host.clone(),
        container_id: reply.server.container_id.clone(),
        during: period(reply.during),
        stalls: reply.stalls.iter().map(|stall| encode_stall(stall, end_ns)).collect(),
        upstream: reply.upstream.as_ref().map(|call| period(call.during)),
        upstream_id: reply.upstream.as_ref().and_then(|call| Some(call.id?.0.to_vec())),
    });
    let mut report = messages::Report { replies: replies.collect() };
    if report.encoded_len() > MAX_REPORT_BYTES {
        // The requests matter more than their neighbours.
        let stalls = report.replies.iter_mut().flat_map(|reply| &mut reply.stalls);
        stalls.for_each(|stall| stall.attributes.clear());
    }
    report.encode_to_vec().into()
}

fn encode_stall(Stall { row, via }: &Stall, end_ns: u64) -> messages::Stall {
    let device = row.device();
    messages::Stall {
        via: via.bits().into(),
        submit_ns_before: end_ns.saturating_sub(row.submit_ns),
        queue_ns: row.queue_ns,
        device_ns: row.device_ns,
        offset: row.offset,
        size: row.size,
        hardware_queue: row.hardware_queue.into(),
        queue_depth: row.queue_depth.into(),
        nvme_command_id: row.nvme_command_id.into(),
        nvme_status: row.nvme_status.into(),
        flags: row.flags.bits().into(),
        nvme_opcode: row.nvme_opcode.into(),
        retries: row.retries.into(),
        errno: row.errno.into(),
        operation: row.operation.name().into(),
        origin: row.origin.name().into(),
        device: messages::Device {
            name: device.name.clone(),
            zone_size: device.zone_size,
            nvme: device.nvme.clone().map(|nvme| {
                let (address, nqn) = nvme.fabric.map(|it| (it.address, it.subsystem_nqn)).unzip();
                messages::Nvme {
                    controller: nvme.controller,
                    namespace_id: nvme.namespace_id,
                    transport: nvme.transport,
                    path: nvme.path,
                    fabric_address: address,
                    subsystem_nqn: nqn.unwrap_or_default(),
                }
            }),
        },
        submitter: row.task().map(|task| messages::Submitter {
            pid: task.process.pid,
            tid: task.tid,
            comm: task.comm.clone(),
            container_id: task.process.container_id.clone(),
            is_kernel_thread: task.is_kernel_thread,
        }),
        attributes: row.span_fields().to_vec(),
    }
}

/// The reply in `bytes`, as if it had been sent at `end_ns`.
pub fn decode(bytes: &[u8], end_ns: u64) -> Result<Reply, ReportError> {
    if bytes.len() > MAX_REPORT_BYTES {
        return Err(ReportError::TooLarge(bytes.len()));
    }
    let report = messages::Report::decode(bytes).map_err(malformed)?;
    let too_many_stalls = report.replies.iter().any(|reply| reply.stalls.len() > MAX_STALLS);
    if too_many_stalls || report.replies.len() > MAX_SERVERS {
        return Err(ReportError::TooMany);
    }
    let mut further = None;
    for reply in report.replies.into_iter().rev() {
        let id = reply.upstream_id.map(|id| id.try_into().map(ReplyId)).transpose();
        let id = id.map_err(|_| malformed("an id does not have 16 bytes"))?;
        let upstream = reply.upstream.map(|period| interval(period, end_ns)).transpose()?;
        if upstream.is_none() && further.is_some() {
            return Err(malformed("a reply answers no call"));
        }
        let stalls = reply.stalls.into_iter().map(|stall| decode_stall(stall, end_ns));
        further = Some(Reply {
            server: Server {
                name: reply.name,
                pid: reply.pid,
                host: reply.host,
                container_id: reply.container_id,
            },
            during: interval(reply.during, end_ns)?,
            stalls: stalls.collect::<Result<_, _>>()?,
            upstream: upstream
                .map(|during| Box::new(Call { during, peer: None, id, reply: further })),
        });
    }
    further.ok_or(ReportError::TooMany)
}

fn malformed(cause: impl ToString) -> ReportError {
    ReportError::Malformed(cause.to_string())
}

fn interval(period: messages::Period, end_ns: u64) -> Result<Interval, ReportError> {
    if period.until_ns_before > period.from_ns_before {
        return Err(malformed("a period ends before it starts"));
    }
    let [start_ns, end_ns] =
        [period.from_ns_before, period.until_ns_before].map(|it| end_ns.saturating_sub(it));
    Ok(Interval::new(start_ns, end_ns))
}

fn narrow<T: TryFrom<u32>>(number: u32) -> Result<T, ReportError> {
    number
        .try_into()
        .map_err(|_| malformed(format!("the number {number} is too large for its field")))
}

fn decode_stall(stall: messages::Stall, end_ns: u64) -> Result<Stall, ReportError> {
    // They are copied into a span, whose ids and times they must not replace.
    SpanEntry::parse(&stall.attributes).map_err(malformed)?;
    if wire::fields(&stall.attributes).any(|field| field.number != span::ATTRIBUTES) {
        return Err(malformed("a request has span fields other than attributes"));
    }
    let task = stall.submitter.map(|it| Task {
        process: Arc::new(Process {
            pid: it.pid,
            container_id: it.container_id,
            ..Process::default()
        }),
        tid: it.tid,
        comm: it.comm,
        is_kernel_thread: it.is_kernel_thread,
        ..Task::default()
    });
    let source = IoSource {
        device: Arc::new(decode_device(stall.device)),
        task: task.map(Arc::new),
        ..IoSource::default()
    };
    // Nothing that a reply waited for ends after it.
    let before_ns = stall.submit_ns_before.min(end_ns);
    let queue_ns = stall.queue_ns.min(before_ns);
    let mut row = IoRow {
        submit_ns: end_ns - before_ns,
        queue_ns,
        device_ns: stall.device_ns.min(before_ns - queue_ns),
        offset: stall.offset,
        source: Arc::new(source),
        size: stall.size,
        hardware_queue: narrow(stall.hardware_queue)?,
        queue_depth: narrow(stall.queue_depth)?,
        nvme_command_id: narrow(stall.nvme_command_id)?,
        nvme_status: narrow(stall.nvme_status)?,
        flags: IoFlags::from_bits_truncate(stall.flags as u16),
        nvme_opcode: narrow(stall.nvme_opcode)?,
        retries: narrow(stall.retries)?,
        errno: narrow(stall.errno)?,
        // A later release may know more of these.
        operation: Operation::from_name(&stall.operation).unwrap_or(Operation::Other),
        origin: Origin::from_name(&stall.origin).unwrap_or(Origin::Direct),
        join_method: None,
    };
    row.add_span_fields(&stall.attributes);
    Ok(Stall { row, via: Via::from_bits_truncate(stall.via as u8) | Via::REMOTE })
}

fn decode_device(device: messages::Device) -> Device {
    let nvme = device.nvme.map(|nvme| NvmeNamespace {
        controller: nvme.controller,
        namespace_id: nvme.namespace_id,
        transport: nvme.transport,
        path: nvme.path,
        fabric: nvme
            .fabric_address
            .map(|address| Fabric { address, subsystem_nqn: nvme.subsystem_nqn }),
    });
    // Apart from the small indexes of this host's disks.
    let index = super::client::hash(device.name.as_bytes(), 0) as u32 | 1 << 31;
    Device { index, name: device.name, nvme, zone_size: device.zone_size }
}
