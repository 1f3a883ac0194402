//! The attribute names of I/O spans and their parents.

/// The disk's name, such as `nvme0n1`.
pub const DEVICE: &str = "system.device";
/// `read` or `write`. Operations that are neither lack it.
pub const DIRECTION: &str = "disk.io.direction";
/// The process that caused the I/O, in deepspan's PID namespace.
pub const PID: &str = "process.pid";
/// The container of that process, if it is in one.
pub const CONTAINER_ID: &str = "container.id";
/// These three are on slow requests only.
pub const FILE_PATH: &str = "file.path";
/// Where the filesystem of a slow request is mounted.
pub const MOUNT_POINT: &str = "system.filesystem.mountpoint";
/// The partition, array or mapped device above the disk.
pub const VOLUME: &str = "block.volume";

/// The name of an [`Operation`](super::Operation), or `throttle` for a pause for dirty pages.
pub const OPERATION: &str = "block.operation";
/// In bytes, on the whole disk. Operations such as a flush have none.
pub const OFFSET: &str = "block.offset";
/// The request's length in bytes.
pub const SIZE: &str = "block.size";
/// From submission until the driver got the request.
pub const QUEUE_TIME_NS: &str = "block.queue_time_ns";
/// From issue to completion, as the host saw them.
pub const DEVICE_TIME_NS: &str = "block.device_time_ns";
/// The requests in flight on its hardware queue at issue, itself included.
pub const QUEUE_DEPTH: &str = "block.queue_depth";
/// Counted from zero.
pub const HARDWARE_QUEUE: &str = "block.hardware_queue";
/// The number of the zone that holds the offset, on a zoned disk.
pub const ZONE: &str = "block.zone";
/// True if its completion was polled for, and otherwise absent.
pub const POLLED: &str = "block.polled";
/// True if the application built the command itself, and otherwise absent.
pub const PASSTHROUGH: &str = "block.passthrough";
/// Why the kernel made the request: the name of an [`Origin`](super::Origin).
pub const ORIGIN: &str = "block.origin";
/// True if several threads or spans waited for the request, and each has a span of it.
pub const SHARED: &str = "block.shared";
/// True if it was slow for its disk, operation and size.
pub const OUTLIER: &str = "block.outlier";
/// True if the request was still in flight at the span's end.
pub const UNFINISHED: &str = "block.unfinished";
/// The thread that caused the I/O, in deepspan's PID namespace.
pub const TID: &str = "block.tid";
/// The kernel's name for that thread.
pub const COMM: &str = "block.comm";
/// How its parent was found: `context`, `thread`, `connection` or `process`.
pub const JOIN_METHOD: &str = "block.join.method";
/// An array of `socket`, `remote`, `wake` and `completion`.
pub const JOIN_VIA: &str = "block.join.via";

/// On a parent: the number of its I/Os, including those that got no span.
pub const IO_COUNT: &str = "block.io.count";
/// On a parent: the time with at least one of its I/Os in flight.
pub const IO_WAIT_NS: &str = "block.io.wait_ns";
/// On a parent: the length of its slowest I/O.
pub const IO_MAX_NS: &str = "block.io.max_ns";

/// The kernel's name for the controller, such as `nvme0`.
pub const NVME_CONTROLLER: &str = "nvme.controller";
/// The namespace's number on its controller, the NSID.
pub const NVME_NAMESPACE_ID: &str = "nvme.namespace_id";
/// One more than the hardware queue, as NVMe's queue 0 is for administration.
pub const NVME_QUEUE_ID: &str = "nvme.queue_id";
/// The id that the driver gave the command, which later commands reuse.
pub const NVME_COMMAND_ID: &str = "nvme.command_id";
/// The command's opcode, as a number.
pub const NVME_OPCODE: &str = "nvme.opcode";
/// The status code with its type. Zero is success.
pub const NVME_STATUS: &str = "nvme.status";
/// How many attempts came before the one that completed.
pub const NVME_RETRIES: &str = "nvme.retries";
/// `pcie`, `tcp`, `rdma`, `fc` or `loop`.
pub const NVME_TRANSPORT: &str = "nvme.transport";
/// The status in words, for an error that is known.
pub const NVME_STATUS_NAME: &str = "nvme.status_name";
/// Under native multipath, the hidden disk that took the request.
pub const NVME_PATH: &str = "nvme.path";
/// True on a failed attempt that was repeated on another path.
pub const NVME_FAILED_OVER: &str = "nvme.failed_over";
/// On a fabric, the controller's `traddr`.
pub const NVME_TARGET_ADDRESS: &str = "nvme.target.address";
/// On a fabric, the controller's `trsvcid`, if that is a port number.
pub const NVME_TARGET_PORT: &str = "nvme.target.port";
/// On a fabric, the qualified name of the target's subsystem.
pub const NVME_SUBSYSTEM_NQN: &str = "nvme.subsystem_nqn";

/// The other requests that were on the device while a slow I/O waited.
pub const NEIGHBOUR_REQUESTS: &str = "block.neighbours.requests";
/// The size of those requests together.
pub const NEIGHBOUR_BYTES: &str = "block.neighbours.bytes";
/// Those of them on its own hardware queue.
pub const NEIGHBOUR_QUEUE_REQUESTS: &str = "block.neighbours.queue_requests";
/// The size of those on its own hardware queue.
pub const NEIGHBOUR_QUEUE_BYTES: &str = "block.neighbours.queue_bytes";
/// The longest part of the wait in which the device completed nothing.
pub const NEIGHBOURS_STALLED_NS: &str = "block.neighbours.stalled_ns";
/// True if the counts cover only the later part of the wait.
pub const NEIGHBOURS_PARTIAL: &str = "block.neighbours.partial";
/// Each group is a set of parallel arrays, the one with the most bytes first.
pub const NEIGHBOUR_PROCESS_PID: &str = "block.neighbours.process.pid";
/// The kernel's name for each of those processes.
pub const NEIGHBOUR_PROCESS_COMM: &str = "block.neighbours.process.comm";
/// How many of the requests each process made.
pub const NEIGHBOUR_PROCESS_REQUESTS: &str = "block.neighbours.process.requests";
/// The size of each process's requests.
pub const NEIGHBOUR_PROCESS_BYTES: &str = "block.neighbours.process.bytes";
/// The containers that the other requests came from.
pub const NEIGHBOUR_CONTAINER_ID: &str = "block.neighbours.container.id";
/// How many of the requests each container made.
pub const NEIGHBOUR_CONTAINER_REQUESTS: &str = "block.neighbours.container.requests";
/// The size of each container's requests.
pub const NEIGHBOUR_CONTAINER_BYTES: &str = "block.neighbours.container.bytes";
/// The traces that the other requests were made for.
pub const NEIGHBOUR_TRACE_ID: &str = "block.neighbours.trace.id";
/// How many of the requests each trace made.
pub const NEIGHBOUR_TRACE_REQUESTS: &str = "block.neighbours.trace.requests";
/// The size of each trace's requests.
pub const NEIGHBOUR_TRACE_BYTES: &str = "block.neighbours.trace.bytes";
