//! The protobuf messages of `deepspan.replies.v1`. They hold no clock times: a time is the number
//! of nanoseconds before the outermost reply was sent.

use bytes::Bytes;
use prost::Message;

/// The number of [`Entries::entries`], for counting them before they are decoded.
pub const ENTRIES: u32 = 1;

/// The request of `Put`, and the response of `Get`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Entries {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Entry>,
    /// In a response: the directory has everything that it was given this long ago or since.
    #[prost(uint64, tag = "2")]
    pub memory_ms: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Entry {
    #[prost(bytes = "bytes", tag = "1")]
    pub id: Bytes,
    /// An encoded [`Report`].
    #[prost(bytes = "bytes", tag = "2")]
    pub report: Bytes,
}

/// The request of `Get`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Ids {
    /// One after another.
    #[prost(bytes = "bytes", tag = "1")]
    pub ids: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Report {
    /// The reply that was asked for, then the one that it waited for, and so on.
    #[prost(message, repeated, tag = "1")]
    pub replies: Vec<Reply>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Period {
    #[prost(uint64, tag = "1")]
    pub from_ns_before: u64,
    #[prost(uint64, tag = "2")]
    pub until_ns_before: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Reply {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(string, tag = "3")]
    pub host: String,
    #[prost(string, optional, tag = "4")]
    pub container_id: Option<String>,
    #[prost(message, required, tag = "5")]
    pub during: Period,
    #[prost(message, repeated, tag = "6")]
    pub stalls: Vec<Stall>,
    /// The call that this server waited for.
    #[prost(message, optional, tag = "7")]
    pub upstream: Option<Period>,
    #[prost(bytes = "vec", optional, tag = "8")]
    pub upstream_id: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Stall {
    #[prost(uint32, tag = "1")]
    pub via: u32,
    #[prost(uint64, tag = "2")]
    pub submit_ns_before: u64,
    #[prost(uint64, tag = "3")]
    pub queue_ns: u64,
    #[prost(uint64, tag = "4")]
    pub device_ns: u64,
    #[prost(uint64, tag = "5")]
    pub offset: u64,
    #[prost(uint32, tag = "6")]
    pub size: u32,
    #[prost(uint32, tag = "7")]
    pub hardware_queue: u32,
    #[prost(uint32, tag = "8")]
    pub queue_depth: u32,
    #[prost(uint32, tag = "9")]
    pub nvme_command_id: u32,
    #[prost(uint32, tag = "10")]
    pub nvme_status: u32,
    #[prost(uint32, tag = "11")]
    pub flags: u32,
    #[prost(uint32, tag = "12")]
    pub nvme_opcode: u32,
    #[prost(uint32, tag = "13")]
    pub retries: u32,
    #[prost(uint32, tag = "14")]
    pub errno: u32,
    #[prost(string, tag = "15")]
    pub operation: String,
    #[prost(string, tag = "16")]
    pub origin: String,
    #[prost(message, required, tag = "17")]
    pub device: Device,
    #[prost(message, optional, tag = "18")]
    pub submitter: Option<Submitter>,
    /// Further attributes, encoded as fields of a span.
    #[prost(bytes = "vec", tag = "19")]
    pub attributes: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Device {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, optional, tag = "2")]
    pub zone_size: Option<u64>,
    #[prost(message, optional, tag = "3")]
    pub nvme: Option<Nvme>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Nvme {
    #[prost(string, tag = "1")]
    pub controller: String,
    #[prost(uint32, tag = "2")]
    pub namespace_id: u32,
    #[prost(string, tag = "3")]
    pub transport: String,
    #[prost(string, optional, tag = "4")]
    pub path: Option<String>,
    #[prost(string, optional, tag = "5")]
    pub fabric_address: Option<String>,
    #[prost(string, tag = "6")]
    pub subsystem_nqn: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Submitter {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(string, tag = "3")]
    pub comm: String,
    #[prost(string, optional, tag = "4")]
    pub container_id: Option<String>,
    #[prost(bool, tag = "5")]
    pub is_kernel_thread: bool,
}
