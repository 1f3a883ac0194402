//! What many rows have in common: the disk, the thread and its process.

use std::sync::Arc;

use crate::data::SpanContext;

/// A disk that takes requests.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Device {
    /// Distinguishes disks within this process: a cheap key.
    pub index: u32,
    /// The name users know, which for a hidden multipath disk is that of its head.
    pub name: String,
    /// None for a disk that is not NVMe.
    pub nvme: Option<NvmeNamespace>,
    /// In bytes, on a zoned disk.
    pub zone_size: Option<u64>,
}

/// What sysfs says about an NVMe disk.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct NvmeNamespace {
    /// Such as `nvme0`.
    pub controller: String,
    /// Its number on the controller, the NSID.
    pub namespace_id: u32,
    /// `pcie`, `tcp`, `rdma`, `fc` or `loop`.
    pub transport: String,
    /// Under native multipath, the hidden disk that took the request, such as `nvme0c1n1`.
    pub path: Option<String>,
    /// None for a drive on PCIe.
    pub fabric: Option<Fabric>,
}

/// The far end of an NVMe-oF controller.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Fabric {
    /// As sysfs has it: `traddr=10.0.0.1,trsvcid=4420,...`.
    pub address: String,
    /// The NVMe qualified name of the target's subsystem.
    pub subsystem_nqn: String,
}

impl Fabric {
    /// One part of the address, such as `traddr`.
    pub fn address_part(&self, name: &str) -> Option<&str> {
        self.address.split(',').find_map(|part| part.strip_prefix(name)?.strip_prefix('='))
    }
}

/// A process that did I/O, with each of the ids by which its spans may name it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Process {
    /// In deepspan's PID namespace.
    pub pid: u32,
    /// What the process sees from `getpid`.
    pub inner_pid: u32,
    /// The inode number of its innermost PID namespace.
    pub pid_namespace: u64,
    /// Boot time at which it started, which tells apart the holders of a reused pid.
    pub start_boot_ns: u64,
    /// From the name of its cgroup. None outside a container.
    pub container_id: Option<String>,
}

/// A kernel thread of execution.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Task {
    /// The process that it is a thread of.
    pub process: Arc<Process>,
    /// In deepspan's PID namespace.
    pub tid: u32,
    /// What the thread sees from `gettid`.
    pub inner_tid: u32,
    /// The thread pointer, which on x86-64 is its `pthread_t`. Zero if unknown.
    pub thread_pointer: u64,
    /// The kernel's name for the thread, at most 15 bytes.
    pub comm: String,
    /// True for one of the kernel's own, such as a `kworker`, which has no spans.
    pub is_kernel_thread: bool,
}

/// Where an I/O went and who caused it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct IoSource {
    /// The disk that took it.
    pub device: Arc<Device>,
    /// None if the submission was not seen.
    pub task: Option<Arc<Task>>,
    /// The span that the thread published as active at submission. Empty ids mean that the thread
    /// publishes its context and was outside any span.
    pub context: Option<SpanContext>,
    /// Kept here, and not in each row, so that a row fits a cache line.
    pub detail: Option<Box<IoDetail>>,
}

/// What only a few rows carry.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct IoDetail {
    /// Further attributes, written with [`put_on_span`](crate::data::attributes::put_on_span).
    pub span_fields: Vec<u8>,
}
