//! Writing a row as an OTLP span.

use std::sync::Arc;

use super::{Exemplars, IoFlags, IoGroup, IoRow, Operation, keys, nvme_status};
use crate::data::attributes::put_on_span as put;
use crate::data::fields::{span, status};
use crate::data::wire::Put;
use crate::data::{Scope, SpansBuilder};

const KIND_CLIENT: u64 = 3;
const STATUS_ERROR: u64 = 2;

#[derive(Default)]
pub(in crate::data) struct IoSpanWriter {
    /// Neighbouring groups usually share a resource.
    scope: Option<Arc<Scope>>,
}

impl IoSpanWriter {
    pub fn write(&mut self, group: &IoGroup, builder: &mut SpansBuilder) {
        if group.rows.is_empty() {
            return;
        }
        self.scope.take_if(|scope| !Arc::ptr_eq(scope.resource(), &group.resource));
        let scope =
            self.scope.get_or_insert_with(|| Scope::named(group.resource.clone(), Scope::HARDWARE));
        Exemplars::note(group);
        for row in &group.rows {
            builder.push_with(scope, |out| write_span(group, row, out));
        }
    }
}

fn write_span(group: &IoGroup, row: &IoRow, out: &mut Vec<u8>) {
    out.put_bytes_field(span::TRACE_ID, &group.trace_id.0);
    out.put_bytes_field(span::SPAN_ID, &group.span_id(row).0);
    if let Some(parent) = group.parent {
        out.put_bytes_field(span::PARENT_SPAN_ID, &parent.0);
    }
    out.put_message(span::NAME, |name| {
        if row.flags.contains(IoFlags::THROTTLE) {
            return name.extend_from_slice(b"dirty page throttle");
        }
        let layer = if row.device().nvme.is_some() { "nvme " } else { "block " };
        name.extend_from_slice(layer.as_bytes());
        name.extend_from_slice(row.operation.name().as_bytes());
    });
    out.put_varint_field(span::KIND, KIND_CLIENT);
    out.put_fixed64_field(span::START_TIME_UNIX_NANO, row.submit_ns);
    out.put_fixed64_field(span::END_TIME_UNIX_NANO, row.complete_ns());
    write_request(row, out);
    write_owner(row, out);
    write_nvme(row, out);
    out.extend_from_slice(row.span_fields());
    group.candidates.iter().for_each(|candidate| candidate.put_as_link(out));
    if row.failed() {
        write_failure(row, out);
    }
}

fn write_request(row: &IoRow, out: &mut Vec<u8>) {
    use Operation::*;
    put(out, keys::DEVICE, row.device().name.as_str());
    put(out, keys::OPERATION, row.operation_name());
    match row.operation {
        Read => put(out, keys::DIRECTION, "read"),
        Write | WriteZeroes | ZoneAppend => put(out, keys::DIRECTION, "write"),
        _ => {}
    }
    if let Some(offset) = row.place() {
        put(out, keys::OFFSET, offset);
        if let Some(zone) = row.device().zone_size.and_then(|size| offset.checked_div(size)) {
            put(out, keys::ZONE, zone);
        }
    }
    put(out, keys::SIZE, row.size);
    put(out, keys::QUEUE_TIME_NS, row.queue_ns);
    put(out, keys::DEVICE_TIME_NS, row.device_ns);
    if row.flags.contains(IoFlags::ISSUED) {
        put(out, keys::QUEUE_DEPTH, row.queue_depth);
        put(out, keys::HARDWARE_QUEUE, row.hardware_queue);
    }
    put(out, keys::ORIGIN, row.origin.name());
    for (flag, key) in [
        (IoFlags::SHARED, keys::SHARED),
        (IoFlags::OUTLIER, keys::OUTLIER),
        (IoFlags::UNFINISHED, keys::UNFINISHED),
        (IoFlags::POLLED, keys::POLLED),
        (IoFlags::PASSTHROUGH, keys::PASSTHROUGH),
        (IoFlags::FAILED_OVER, keys::NVME_FAILED_OVER),
    ] {
        if row.flags.contains(flag) {
            put(out, key, true);
        }
    }
}

fn write_owner(row: &IoRow, out: &mut Vec<u8>) {
    if let Some(task) = row.task() {
        put(out, keys::PID, task.process.pid);
        put(out, keys::TID, task.tid);
        put(out, keys::COMM, task.comm.as_str());
        if let Some(container_id) = &task.process.container_id {
            put(out, keys::CONTAINER_ID, container_id.as_str());
        }
    }
    if let Some(method) = row.join_method_name() {
        put(out, keys::JOIN_METHOD, method);
    }
}

fn write_nvme(row: &IoRow, out: &mut Vec<u8>) {
    let Some(nvme) = &row.device().nvme else {
        return;
    };
    put(out, keys::NVME_CONTROLLER, nvme.controller.as_str());
    put(out, keys::NVME_NAMESPACE_ID, nvme.namespace_id);
    put(out, keys::NVME_TRANSPORT, nvme.transport.as_str());
    if let Some(path) = &nvme.path {
        put(out, keys::NVME_PATH, path.as_str());
    }
    if let Some(fabric) = &nvme.fabric {
        put(out, keys::NVME_SUBSYSTEM_NQN, fabric.subsystem_nqn.as_str());
        if let Some(address) = fabric.address_part("traddr") {
            put(out, keys::NVME_TARGET_ADDRESS, address);
        }
        if let Some(port) = fabric.address_part("trsvcid").and_then(|port| port.parse::<u16>().ok())
        {
            put(out, keys::NVME_TARGET_PORT, port);
        }
    }
    if row.flags.contains(IoFlags::ISSUED) {
        put(out, keys::NVME_QUEUE_ID, u32::from(row.hardware_queue) + 1);
    }
    if row.flags.contains(IoFlags::NVME_COMMAND) {
        put(out, keys::NVME_COMMAND_ID, row.nvme_command_id);
        put(out, keys::NVME_OPCODE, row.nvme_opcode);
    }
    if row.flags.contains(IoFlags::NVME_RESULT) {
        put(out, keys::NVME_STATUS, row.nvme_status);
        put(out, keys::NVME_RETRIES, row.retries);
        if let Some(name) = nvme_status::name(row.nvme_status) {
            put(out, keys::NVME_STATUS_NAME, name);
        }
    }
}

fn write_failure(row: &IoRow, out: &mut Vec<u8>) {
    let message = match row.nvme_status {
        0 => std::io::Error::from_raw_os_error(row.errno.into()).to_string(),
        status => {
            format!("{} (NVMe status {status:#x})", nvme_status::name(status).unwrap_or("Error"))
        }
    };
    out.put_message(span::STATUS, |status| {
        status.put_bytes_field(status::MESSAGE, message.as_bytes());
        status.put_varint_field(status::CODE, STATUS_ERROR);
    });
}
