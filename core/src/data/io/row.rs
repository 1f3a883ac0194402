//! One block request.

use std::sync::Arc;

use super::{Device, IoSource, Task};
use crate::data::Interval;

macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// Every value, in the order of their declaration.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The attribute value.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            /// The value that has this [`name`](Self::name), if any has.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name() == name)
            }
        }
    };
}

named_enum! {
    /// `block.operation`.
    Operation {
        /// Fetches data from the disk.
        Read = "read",
        /// Sends data to the disk, perhaps only as far as its cache.
        Write = "write",
        /// Makes what is in the disk's write cache durable.
        Flush = "flush",
        /// Tells the disk that a range is no longer needed: a trim.
        Discard = "discard",
        /// Erases a range so that it cannot be recovered.
        SecureErase = "secure_erase",
        /// Zeroes a range without sending the data.
        WriteZeroes = "write_zeroes",
        /// Writes at a zone's write pointer, wherever that is.
        ZoneAppend = "zone_append",
        /// Readies a zone for writing.
        ZoneOpen = "zone_open",
        /// Releases an open zone's resources, keeping its write pointer.
        ZoneClose = "zone_close",
        /// Marks a zone as full.
        ZoneFinish = "zone_finish",
        /// Empties a zone, so that it can be written again.
        ZoneReset = "zone_reset",
        /// Empties every zone of the disk.
        ZoneResetAll = "zone_reset_all",
        /// A command for the driver that is none of the others.
        Passthrough = "passthrough",
        /// One that this release does not know.
        Other = "other",
    }
}

named_enum! {
    /// `block.origin`.
    Origin {
        /// The thread's own request.
        Direct = "direct",
        /// A batch of read-ahead, which may hold the page that was asked for.
        Readahead = "readahead",
        /// A thread touched a mapped page that was not in memory.
        PageFault = "page_fault",
        /// A write to a filesystem's journal or log.
        Journal = "journal",
        /// The kernel wrote out pages that had been dirtied earlier.
        Writeback = "writeback",
        /// Memory was moved to or from swap.
        Swap = "swap",
    }
}

named_enum! {
    /// `block.join.method`, best evidence first.
    JoinMethod {
        /// The thread published the span as its active one.
        Context = "context",
        /// The span named the thread, or the connection that it was serving.
        Thread = "thread",
        /// Only the process and the times match.
        Process = "process",
    }
}

bitflags::bitflags! {
    /// Which of a row's fields are known, and what is special about it.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub struct IoFlags: u16 {
        /// It was seen to reach the driver, so `hardware_queue` and `queue_depth` are known.
        const ISSUED = 1 << 0;
        /// `nvme_command_id` and `nvme_opcode` are known.
        const NVME_COMMAND = 1 << 1;
        /// `nvme_status` and `retries` are known.
        const NVME_RESULT = 1 << 2;
        /// Slow for its device, operation and size.
        const OUTLIER = 1 << 3;
        /// Several spans waited for it, and each has a copy.
        const SHARED = 1 << 4;
        /// Its completion was polled for, so device time includes the wait for the poller.
        const POLLED = 1 << 5;
        /// A failed attempt that was repeated on another path.
        const FAILED_OVER = 1 << 6;
        /// A command that the application built itself.
        const PASSTHROUGH = 1 << 7;
        /// Not a request: the kernel paused a writer because too many pages were dirty. The pause
        /// is the row's queue time.
        const THROTTLE = 1 << 8;
        /// Its span was told by the connection that its thread was serving, which is one way of
        /// [`JoinMethod::Thread`].
        const BY_CONNECTION = 1 << 9;
        /// It took long enough for waits to be followed to it, so they may carry copies.
        const AWAITABLE = 1 << 10;
        /// It was still in flight when this row was made, and another follows when it ends.
        const UNFINISHED = 1 << 11;
        /// The join has exported it as a trace of its own, and keeps it in case a span claims it.
        const REPORTED = 1 << 12;
    }
}

/// One block request, from submission to completion.
#[derive(Debug, Clone, PartialEq)]
pub struct IoRow {
    /// Wall time.
    pub submit_ns: u64,
    /// Submission to issue.
    pub queue_ns: u64,
    /// Issue to completion.
    pub device_ns: u64,
    /// In bytes, on the whole device.
    pub offset: u64,
    /// Its disk, thread and active span, which many rows share.
    pub source: Arc<IoSource>,
    /// In bytes.
    pub size: u32,
    /// Counted from zero. The NVMe queue id is one more.
    pub hardware_queue: u16,
    /// The requests in flight on its hardware queue at issue, itself included.
    pub queue_depth: u16,
    /// The id that the driver gave the command. Valid with [`IoFlags::NVME_COMMAND`].
    pub nvme_command_id: u16,
    /// The status code with its type, zero for success. Valid with [`IoFlags::NVME_RESULT`].
    pub nvme_status: u16,
    /// Which fields are known, and what is special about this request.
    pub flags: IoFlags,
    /// Valid with [`IoFlags::NVME_COMMAND`].
    pub nvme_opcode: u8,
    /// The NVMe driver's earlier attempts. Valid with [`IoFlags::NVME_RESULT`].
    pub retries: u8,
    /// The errno that it failed with, or zero.
    pub errno: u8,
    /// What the disk was asked to do.
    pub operation: Operation,
    /// Why the kernel made the request.
    pub origin: Origin,
    /// Set by the join.
    pub join_method: Option<JoinMethod>,
}

const _: () = assert!(size_of::<IoRow>() <= 64, "rows are held by the million");

impl IoRow {
    /// A request that took no time, for callers to fill in.
    pub fn new(source: Arc<IoSource>, operation: Operation, submit_ns: u64) -> Self {
        Self {
            submit_ns,
            queue_ns: 0,
            device_ns: 0,
            offset: 0,
            source,
            size: 0,
            hardware_queue: 0,
            queue_depth: 0,
            nvme_command_id: 0,
            nvme_status: 0,
            flags: IoFlags::empty(),
            nvme_opcode: 0,
            retries: 0,
            errno: 0,
            operation,
            origin: Origin::Direct,
            join_method: None,
        }
    }

    /// From submission to completion.
    #[inline]
    pub fn total_ns(&self) -> u64 {
        self.queue_ns.saturating_add(self.device_ns)
    }

    /// Wall time of its completion.
    #[inline]
    pub fn complete_ns(&self) -> u64 {
        self.submit_ns.saturating_add(self.total_ns())
    }

    /// From submission to completion.
    #[inline]
    pub fn during(&self) -> Interval {
        Interval::new(self.submit_ns, self.complete_ns())
    }

    /// Cuts off what passed before `from_ns`, for the copy of a thread that began to wait then.
    pub fn clip(&mut self, from_ns: u64) {
        let missed = from_ns.saturating_sub(self.submit_ns).min(self.total_ns());
        self.submit_ns += missed;
        self.device_ns -= missed.saturating_sub(self.queue_ns);
        self.queue_ns = self.queue_ns.saturating_sub(missed);
    }

    /// The value of `block.offset`, for the operations that have one.
    #[inline]
    pub fn place(&self) -> Option<u64> {
        use Operation::*;
        let is_placeless = matches!(self.operation, Flush | Passthrough | ZoneResetAll)
            || self.flags.contains(IoFlags::THROTTLE);
        (!is_placeless).then_some(self.offset)
    }

    /// The value of `block.operation`.
    #[inline]
    pub fn operation_name(&self) -> &'static str {
        if self.flags.contains(IoFlags::THROTTLE) { "throttle" } else { self.operation.name() }
    }

    /// The value of `block.join.method`.
    #[inline]
    pub fn join_method_name(&self) -> Option<&'static str> {
        let by_connection = self.flags.contains(IoFlags::BY_CONNECTION);
        self.join_method.map(|method| if by_connection { "connection" } else { method.name() })
    }

    /// True if the block layer or the drive reported an error.
    #[inline]
    pub fn failed(&self) -> bool {
        self.errno != 0 || self.nvme_status != 0
    }

    /// Slow or failed: shed last, and worth a trace even without a parent.
    #[inline]
    pub fn is_notable(&self) -> bool {
        self.failed() || self.flags.contains(IoFlags::OUTLIER)
    }

    /// The disk that took it.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.source.device
    }

    /// The thread that caused it. None if the submission was not seen.
    #[inline]
    pub fn task(&self) -> Option<&Task> {
        self.source.task.as_deref()
    }

    /// Further attributes and links, as encoded fields of its span.
    #[inline]
    pub fn span_fields(&self) -> &[u8] {
        self.source.detail.as_ref().map_or(&[], |detail| &detail.span_fields)
    }

    /// Gives this row a source of its own, if it shares one.
    pub fn add_span_fields(&mut self, fields: &[u8]) {
        if !fields.is_empty() {
            let detail = Arc::make_mut(&mut self.source).detail.get_or_insert_default();
            detail.span_fields.extend_from_slice(fields);
        }
    }

    /// Identifies this request among all others. Copies of a shared request have the same value.
    pub fn fingerprint(&self) -> u64 {
        // Seeded per process, so that two hosts do not give their I/O the same ids.
        static SEED: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| fastrand::u64(..));
        let identity = (
            // A waiter's copy may start late, but ends with the request.
            self.complete_ns(),
            self.offset,
            self.device().index,
            self.nvme_command_id,
            self.operation,
        );
        std::hash::BuildHasher::hash_one(&foldhash::quality::FixedState::with_seed(*SEED), identity)
    }
}
