//! What the probe and user space exchange.

use deepspan_core::data::io::{Operation, Origin};
use deepspan_core::data::{SpanContext, SpanId, TraceId};

/// A `repr(C)` struct of integers with no padding.
///
/// # Safety
/// Every bit pattern must be a valid value.
pub(crate) unsafe trait Plain: Sized {
    /// Missing bytes at the end read as zero.
    #[inline]
    fn read(bytes: &[u8]) -> Self {
        let mut value = std::mem::MaybeUninit::<Self>::zeroed();
        let length = bytes.len().min(size_of::<Self>());
        // SAFETY: `length` fits both sides, and any bytes make a valid `Self`.
        unsafe {
            std::ptr::copy_nonoverlapping(bytes.as_ptr(), value.as_mut_ptr().cast(), length);
            value.assume_init()
        }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: without padding, every byte is initialised.
        unsafe { std::slice::from_raw_parts((&raw const *self).cast(), size_of::<Self>()) }
    }
}

/// Declares structs that the probe shares, each with its size. `build/c_layouts.rs` writes them as C,
/// and a test for each checks what the C compiler made of that.
macro_rules! plain {
    ($($(#[$meta:meta])* $visibility:vis struct $name:ident: $size:literal {
        $($(#[$field_meta:meta])* $field_visibility:vis $field:ident: $type:ty,)*
    })*) => {$(
        $(#[$meta])*
        #[derive(Debug, Clone, Copy)]
        #[repr(C)]
        $visibility struct $name {
            $($(#[$field_meta])* $field_visibility $field: $type,)*
        }

        const _: () = assert!(size_of::<$name>() == $size && 0 $(+ size_of::<$type>())* == $size);

        #[test]
        #[allow(non_snake_case)]
        fn $name() {
            let fields = [$((stringify!($field), std::mem::offset_of!($name, $field))),*];
            $crate::layouts::assert_same_in_c(stringify!($name), $size, &fields);
        }

        // SAFETY: the fields are integers, and the assertion rules out padding.
        unsafe impl $crate::records::Plain for $name {}

        impl Default for $name {
            fn default() -> Self {
                $crate::records::Plain::read(&[])
            }
        }
    )*};
}
pub(crate) use plain;

bitflags::bitflags! {
    /// Which parts of a record are known, and what is special about its request.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct RecordFlags: u16 {
        /// The record ends with the span that its thread published.
        const CONTEXT = 1 << 0;
        /// The owner is outside our PID namespace.
        const HIDDEN = 1 << 1;
        /// Submitted from inside fsync.
        const IN_SYNC = 1 << 2;
        /// The NVMe fields are known.
        const NVME = 1 << 3;
        /// The request served several owners.
        const SHARED = 1 << 4;
        /// Its completion was polled for.
        const POLLED = 1 << 5;
        /// Under a threshold: picked regardless of its latency.
        const SAMPLED = 1 << 6;
        /// An attempt that another path repeats.
        const FAILED_OVER = 1 << 7;
        /// Still in flight at `complete_ns`. See [`Probe::report_hung`](crate::Probe::report_hung).
        const UNFINISHED = 1 << 8;
        /// Most I/O of its thread stays in the kernel. See [`Probe::leave_in_kernel`](crate::Probe::leave_in_kernel).
        const UNCLAIMED = 1 << 9;
        /// Not a request, but the sum of `depth` requests that stayed there.
        const TALLY = 1 << 10;
    }
}

plain! {
    /// A span's ids, as a thread published them.
    pub struct RawContext: 24 {
        /// In the byte order of OTLP.
        pub trace_id: [u8; 16], // u64 in C
        /// All zero if the thread was outside any span.
        pub span_id: [u8; 8], // u64 in C
    }

    /// A completed request, or one owner's part of a merged request. Times are monotonic.
    pub struct IoRecord: 88 {
        kind: u8,
        /// See [`Probe::operations`](crate::Probe::operations).
        pub operation: u8,
        origin: u8,
        status: u8,
        /// The number in a [`ThreadRecord`], or zero.
        pub thread: u32,
        /// When it entered the block layer.
        pub submit_ns: u64,
        /// Zero if it was not seen to reach the driver.
        pub issue_ns: u64,
        /// When it completed, or when it was found to be unfinished.
        pub complete_ns: u64,
        /// Where it starts on the whole disk, in units of 512 bytes.
        pub sector: u64,
        /// In bytes.
        pub size: u32,
        /// The device number that it was first submitted to.
        pub volume: u32,
        /// The number in a [`DiskRecord`].
        pub disk: u16,
        /// Its hardware queue, counted from zero.
        pub queue: u16,
        /// The requests in flight on that queue at issue, itself included.
        pub depth: u16,
        /// Which fields are known, and what is special about it.
        pub flags: RecordFlags, // u16 in C
        /// The id that the driver gave the command. Valid with [`RecordFlags::NVME`].
        pub nvme_command_id: u16,
        /// Zero for success. Valid with [`RecordFlags::NVME`].
        pub nvme_status: u16,
        /// Valid with [`RecordFlags::NVME`].
        pub nvme_opcode: u8,
        /// Earlier attempts: the NVMe driver's retries, and failovers from other paths.
        pub retries: u8,
        /// Of a passthrough command, whose `sector` is its first logical block.
        pub nvme_zone_action: u16,
        context: RawContext,
    }

    /// Precedes the first I/O of a thread, and any I/O after these facts have changed.
    pub struct ThreadRecord: 320 {
        kind: u8,
        /// Not zero for one of the kernel's own threads.
        pub is_kernel_thread: u8,
        unused: u16,
        /// The number by which other records name this thread.
        pub thread: u32,
        /// Its process, in our PID namespace.
        pub pid: u32,
        /// In our PID namespace.
        pub tid: u32,
        /// What the process sees from `getpid`.
        pub inner_pid: u32,
        /// What the thread sees from `gettid`.
        pub inner_tid: u32,
        /// The inode number of its innermost PID namespace.
        pub pid_namespace: u64,
        /// When its process started, since boot, which tells apart the holders of a reused pid.
        pub start_boot_ns: u64,
        /// The base of its thread-local storage. Zero if unknown.
        pub thread_pointer: u64,
        /// The kernel's name for the thread. Read it with [`text`].
        pub comm: [u8; 16], // u64 in C
        /// The name of its nearest cgroup that holds a container id.
        pub cgroup: [u8; 256], // char in C
    }

    /// Precedes the first I/O of a disk. A later disk may take over its number.
    pub struct DiskRecord: 48 {
        kind: u8,
        /// Not zero if it has a request queue, unlike a volume that passes its I/O on.
        pub takes_requests: u8,
        /// The number by which other records name this disk.
        pub disk: u16,
        unused: u32,
        /// Unique since boot.
        pub sequence: u64,
        /// The kernel's name for it, such as `nvme0n1`. Read it with [`text`].
        pub name: [u8; 32], // char in C
    }

    /// Precedes the slow I/O of a file. A later file may take over its number.
    pub struct FileRecord: 264 {
        kind: u8,
        is_whole: u8,
        /// The number that [`IoRecord::file`] gives for this file.
        pub file: u16,
        unused: u32,
        /// Innermost first, each ended by a zero, and then an empty one.
        names: [u8; 256], // char in C
    }

    /// A step in a thread's wait for a journal.
    pub struct SyncRecord: 56 {
        kind: u8,
        step: u8,
        flags: RecordFlags, // u16 in C
        /// Who gets the credit.
        pub thread: u32,
        /// Who waits, which differs for an io_uring worker.
        pub sleeper: u32,
        unused: u32,
        /// When the step happened, in monotonic time.
        pub time_ns: u64,
        subject: u64,
        context: RawContext,
    }

    /// Says which disk, queue and operation one CPU's [`Totals`] are of.
    pub struct TotalsKey: 12 {
        /// The low bits of [`DiskRecord::sequence`].
        pub sequence: u32,
        /// The hardware queue, counted from zero.
        pub queue: u16,
        /// The kernel's number for it. See [`Operations`].
        pub operation: u16,
        cpu: u32,
    }

    /// Bucket 0 counts up to 2^-20 s, and bucket `n` up to 2^(n/4 - 20) s. The last has no limit.
    pub struct Histogram: 880 {
        /// All the counted times added up.
        pub sum_ns: u64,
        /// The requests in each bucket alone.
        pub buckets: [u64; 109],
    }

    /// All requests so far of one operation on one hardware queue.
    pub struct Totals: 1784 {
        /// Their sizes added up.
        pub bytes: u64,
        /// How many of them failed.
        pub errors: u64,
        /// Their queue depths at issue added up, for working out a mean.
        pub depth_sum: u64,
        /// Submission to issue.
        pub queue_time: Histogram,
        /// Issue to completion.
        pub device_time: Histogram,
    }

    /// Events that the probe has lost so far.
    pub struct Losses: 32 {
        /// Records for which a ring had no room.
        pub ring_full: u64,
        /// Requests whose completion was not seen.
        pub completion_missed: u64,
        /// Requests that were reported without their owner, and lost steps of journal waits.
        pub owner: u64,
        /// Requests that are missing from the [`Totals`].
        pub histogram: u64,
    }
}

/// What a [`SyncRecord`] says that its thread is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SyncStep {
    /// The thread waits until `Exit`.
    Enter {
        /// The device number of the filesystem whose journal it waits for.
        volume: u32,
    },
    /// The wait that `Enter` began is over.
    Exit,
    /// It may wait: later steps say for how long.
    Force {
        /// The device number of the filesystem whose log is forced.
        volume: u32,
    },
    /// It has waited until now.
    Alive,
    /// It waits until the `Wake` of this log buffer.
    Sleep {
        /// Names an XFS log buffer, for matching with a `Wake`.
        buffer: u64,
    },
    /// A log buffer has been written, which ends each `Sleep` on it.
    Wake {
        /// The same value as in those steps.
        buffer: u64,
    },
}

impl RawContext {
    #[inline]
    fn known(self, flags: RecordFlags) -> Option<SpanContext> {
        let context =
            SpanContext { trace_id: TraceId(self.trace_id), span_id: SpanId(self.span_id) };
        flags.contains(RecordFlags::CONTEXT).then_some(context)
    }
}

impl FileRecord {
    /// From the root of its filesystem. None if that is over 255 bytes or 23 names.
    pub fn path(&self) -> Option<String> {
        let names = self.names.split(|byte| *byte == 0).take_while(|name| !name.is_empty());
        let path = names.fold(String::new(), |inner, name| format!("/{}{inner}", text(name)));
        (self.is_whole != 0 && !path.is_empty()).then_some(path)
    }
}

impl IoRecord {
    /// The number in a [`FileRecord`], for a read or a write of 10 ms or more.
    pub fn file(&self) -> Option<u16> {
        // The field serves both, as a passthrough command has no file.
        Some(self.nvme_zone_action).filter(|file| *file != 0 && self.operation <= 1)
    }

    /// The span that was active at submission. None if the thread publishes none; empty outside a span.
    #[inline]
    pub fn context(&self) -> Option<SpanContext> {
        self.context.known(self.flags)
    }

    /// Why the kernel made the request. A value that is not known reads as `Direct`.
    #[inline]
    pub fn origin(&self) -> Origin {
        use Origin::*;
        let origins = [Direct, Readahead, PageFault, Journal, Writeback, Swap];
        origins.get(usize::from(self.origin)).copied().unwrap_or(Direct)
    }

    /// The block layer's status as an errno, or zero.
    #[inline]
    pub fn errno(&self) -> u8 {
        use libc::*;
        const ERRORS: [c_int; 13] = [
            0, EOPNOTSUPP, ETIMEDOUT, ENOSPC, ENOLINK, EREMOTEIO, EBADE, ENODATA, EILSEQ, ENOMEM,
            EIO, EREMCHG, EAGAIN,
        ];
        ERRORS.get(usize::from(self.status)).map_or(EIO, |errno| *errno) as u8
    }
}

impl Totals {
    /// Adds in `other`, such as the totals of another CPU.
    pub fn add(&mut self, other: &Self) {
        self.bytes += other.bytes;
        self.errors += other.errors;
        self.depth_sum += other.depth_sum;
        for (own, other) in
            [(&mut self.queue_time, &other.queue_time), (&mut self.device_time, &other.device_time)]
        {
            own.sum_ns += other.sum_ns;
            own.buckets.iter_mut().zip(other.buckets).for_each(|(own, other)| *own += other);
        }
    }
}

impl SyncRecord {
    /// The thread's active span. None if it publishes none; empty outside a span.
    pub fn context(&self) -> Option<SpanContext> {
        self.context.known(self.flags)
    }

    /// Which step this is, with the volume or buffer that it concerns.
    pub fn step(&self) -> SyncStep {
        let (volume, buffer) = (self.subject as u32, self.subject);
        match self.step {
            0 => SyncStep::Enter { volume },
            1 => SyncStep::Exit,
            2 => SyncStep::Force { volume },
            3 => SyncStep::Alive,
            4 => SyncStep::Sleep { buffer },
            _ => SyncStep::Wake { buffer },
        }
    }
}

/// This kernel's numbering of operations.
#[derive(Debug, Clone)]
pub struct Operations(pub(crate) [Operation; 256]);

impl Operations {
    /// The operation that the kernel calls `number`, or `Other` if it is not known.
    #[inline]
    pub fn get(&self, number: u8) -> Operation {
        self.0[usize::from(number)]
    }
}

/// The text in a C character array.
pub fn text(characters: &[u8]) -> String {
    let text = characters.split(|&character| character == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}
