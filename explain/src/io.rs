//! What an I/O span says about its request.

use deepspan_core::data::io::keys;
use deepspan_core::data::{SpanRef, Value};

use crate::units;

/// One block request, borrowed from its span.
#[derive(Debug, Clone, Default)]
pub struct Io<'a> {
    /// The disk's name, such as `nvme0n1`.
    pub device: &'a str,
    /// Such as `read`, `write` or `flush`.
    pub operation: &'a str,
    /// Why it was made, such as `direct` or `journal`.
    pub origin: &'a str,
    /// Since the Unix epoch.
    pub start_ns: u64,
    /// From submission to completion.
    pub total_ns: u64,
    /// The part of that before it was issued to the device.
    pub queue_ns: Option<u64>,
    /// The part after it.
    pub device_ns: Option<u64>,
    /// In bytes.
    pub size: u64,
    /// In bytes from the start of the disk.
    pub offset: Option<u64>,
    /// It was still in flight when it was reported.
    pub is_unfinished: bool,
    /// The NVMe queue id, or on other disks the hardware queue.
    pub queue: Option<u64>,
    /// Requests in flight on that queue when it was issued.
    pub queue_depth: Option<u64>,
    /// The process that submitted it.
    pub pid: Option<u64>,
    /// Of an NVMe drive, such as `pcie` or `tcp`.
    pub transport: &'a str,
    /// The request served other threads or spans too.
    pub shared: bool,
    /// The server through which a call waited for it.
    pub server: Option<&'a str>,
    /// That server's host, if it is not the caller's.
    pub server_host: Option<&'a str>,
    /// The waiter was woken by a thread that had waited for it.
    pub is_inferred: bool,
}

impl<'a> Io<'a> {
    /// None for an application's span.
    pub fn read(span: SpanRef<'a>) -> Option<Self> {
        let mut io =
            Self { start_ns: span.start_ns, total_ns: span.duration_ns(), ..Self::default() };
        let mut attributes = span.attributes();
        while let Some((key, value)) = attributes.next_encoded() {
            let text = || Value::parse(value).as_str().unwrap_or_default();
            let number = || number(Value::parse(value));
            match str::from_utf8(key).unwrap_or_default() {
                keys::DEVICE => io.device = text(),
                keys::OPERATION => io.operation = text(),
                keys::ORIGIN => io.origin = text(),
                keys::QUEUE_TIME_NS => io.queue_ns = number(),
                keys::DEVICE_TIME_NS => io.device_ns = number(),
                keys::SIZE => io.size = number().unwrap_or(0),
                keys::OFFSET => io.offset = number(),
                keys::UNFINISHED => io.is_unfinished = Value::parse(value).to_string() == "true",
                keys::NVME_QUEUE_ID => io.queue = number(),
                keys::HARDWARE_QUEUE => io.queue = io.queue.or(number()),
                keys::QUEUE_DEPTH => io.queue_depth = number(),
                keys::PID => io.pid = number(),
                keys::NVME_TRANSPORT => io.transport = text(),
                keys::SHARED => io.shared = Value::parse(value) == Value::Bool(true),
                keys::JOIN_VIA => io.read_via(&Value::parse(value).to_string(), span),
                _ => {}
            }
        }
        // Attributes decide too, as a pipeline may have renamed the scope.
        let is_io = span.scope.is_hardware() || !io.operation.is_empty() || io.device_ns.is_some();
        is_io.then_some(io)
    }

    /// `via` is the array as text, which is how Parquet keeps it.
    fn read_via(&mut self, via: &str, span: SpanRef<'a>) {
        let resource = span.resource();
        self.server = via.contains("socket").then(|| resource.service_name());
        let host = || resource.attributes().get("host.name")?.as_str();
        self.server_host = via.contains("remote").then(host).flatten();
        self.is_inferred = via.contains("wake");
    }

    /// Not a request, but a pause of a writer that had dirtied too many pages.
    pub fn is_throttle(&self) -> bool {
        self.operation == "throttle"
    }

    /// Such as `journal write`.
    pub fn kind(&self) -> String {
        match self.origin {
            _ if self.is_throttle() => "pause for dirty pages".into(),
            "" | "direct" => self.operation.into(),
            origin => format!("{} {}", origin.replace('_', " "), self.operation),
        }
    }

    /// Whether the drive is across a network.
    pub fn is_remote(&self) -> bool {
        matches!(self.transport, "tcp" | "rdma" | "fc")
    }

    /// Such as `nvme0n1 queue 3`.
    pub fn place(&self) -> String {
        let device = if self.device.is_empty() { "an unknown device" } else { self.device };
        self.queue.map_or_else(|| device.into(), |queue| format!("{device} queue {queue}"))
    }

    /// Such as `4 KiB read on nvme0n1 queue 3`.
    pub fn describe(&self) -> String {
        let size = if self.size > 0 { units::bytes(self.size) + " " } else { String::new() };
        format!("{size}{} on {}", self.kind(), self.place())
    }
}

/// A count. Parquet keeps attributes that have no column of their own as text.
pub(crate) fn number(value: Value<'_>) -> Option<u64> {
    match value {
        Value::Int(number) => number.try_into().ok(),
        _ => value.as_str()?.parse().ok(),
    }
}
