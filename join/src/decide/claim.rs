//! What a span says about when and on which thread it ran.

use deepspan_core::data::io::{IoRow, Task};
use deepspan_core::data::{SpanContext, SpanId, SpanRef, Value};

use deepspan_core::data::Interval;

/// The kernel keeps this many bytes of a thread's name.
const COMM_BYTES: usize = 15;
/// The kernel's `PID_MAX_LIMIT`. A larger id is an address.
const MAX_TID: i64 = 1 << 22;
/// How far below the thread pointer a `pthread_t` may point.
pub const PTHREAD_DISTANCE: u64 = if cfg!(target_arch = "x86_64") { 0 } else { 4095 };

/// `telemetry.sdk.language`, as far as it changes the join.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// Its `thread.id` is the kernel's id or a `pthread_t`.
    Python,
    /// Its `thread.id` is the JVM's own, but the kernel knows its threads' names.
    Java,
    /// Its `thread.id` is not the kernel's, but the kernel knows its threads' names.
    Rust,
    /// Its spans start on whole milliseconds, and its requests share threads.
    Node,
    /// Its requests move between threads.
    Go,
    /// Its `thread.id` is taken to be the kernel's id or a `pthread_t`.
    Cpp,
    /// Any other, whose `thread.id` is not trusted.
    Other,
    /// The resource names none. Its `thread.id` is taken to be native.
    Unstated,
}

impl Language {
    /// From the value of `telemetry.sdk.language`, if the resource has one.
    pub fn from_name(name: Option<&str>) -> Self {
        match name {
            Some("python") => Self::Python,
            Some("java") => Self::Java,
            Some("rust") => Self::Rust,
            Some("nodejs") => Self::Node,
            Some("go") => Self::Go,
            Some("cpp") => Self::Cpp,
            Some(_) => Self::Other,
            None => Self::Unstated,
        }
    }

    /// Other runtimes number their threads themselves, with small integers that collide with the
    /// kernel's inside a container.
    fn has_native_thread_ids(self) -> bool {
        matches!(self, Self::Python | Self::Cpp | Self::Unstated)
    }

    /// Whether the runtime always tells the kernel the names of its threads.
    pub fn names_kernel_threads(self) -> bool {
        matches!(self, Self::Java | Self::Rust)
    }
}

/// A thread's name as the kernel keeps it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Comm([u8; COMM_BYTES]);

impl Comm {
    /// Keeps the first 15 bytes of `name`.
    pub fn new(name: &[u8]) -> Self {
        let mut comm = [0; COMM_BYTES];
        comm.iter_mut().zip(name).for_each(|(kept, byte)| *kept = *byte);
        Self(comm)
    }

    /// Whether `task` has this name. Other threads may have it too.
    pub fn is_of(&self, task: &Task) -> bool {
        *self == Self::new(task.comm.as_bytes())
    }

    /// True if it fills all 15 bytes, so that different names may have become this one.
    pub fn may_be_cut(&self) -> bool {
        self.0[COMM_BYTES - 1] != 0
    }
}

/// The threads that a span may have run on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    /// What the thread sees from `gettid`.
    Tid(u32),
    /// The address of the thread's `pthread_t`, at or just below its thread pointer.
    Pthread(u64),
    /// Any thread with this name.
    Name(Comm),
    /// A JVM thread id. Only a learned affinity ties it to a kernel thread.
    Managed(u64),
    /// The thread that the process began with.
    Main,
    /// The span says nothing of use about its thread.
    Any,
}

impl Lane {
    /// Whether this is the thread `task`. None if that cannot be told.
    pub fn is_of(self, task: &Task) -> Option<bool> {
        match self {
            Self::Tid(tid) => Some(tid == task.inner_tid),
            Self::Pthread(address) => Some(
                (address..=address.saturating_add(PTHREAD_DISTANCE)).contains(&task.thread_pointer),
            ),
            // A span that starts on these can go on elsewhere, and not every runtime names its threads.
            Self::Main => (task.inner_tid == task.process.inner_pid).then_some(true),
            Self::Name(name) => (name.is_of(task) && !name.may_be_cut()).then_some(true),
            Self::Managed(_) | Self::Any => None,
        }
    }

    /// From the best that `span` has of `thread.os_id`, `thread.id` and `thread.name`.
    pub fn of(span: SpanRef<'_>, language: Language) -> Self {
        let (mut id, mut name) = (None, None);
        let mut attributes = span.attributes();
        while let Some((key, value)) = attributes.next_encoded() {
            match key {
                b"thread.os_id" => match integer(Value::parse(value)) {
                    Some(tid @ 1..=MAX_TID) => return Self::Tid(tid as u32),
                    _ => continue,
                },
                b"thread.id" => id = integer(Value::parse(value)),
                b"thread.name" => name = Value::parse(value).as_str(),
                _ => {}
            }
        }
        match (id.filter(|_| language.has_native_thread_ids()), name, language) {
            (Some(tid @ 1..=MAX_TID), ..) => Self::Tid(tid as u32),
            (Some(address @ 1..), ..) => Self::Pthread(address as u64),
            (_, Some("main"), Language::Rust) => Self::Main,
            // The launcher starts a second thread for `main`, which keeps the launcher's name.
            (_, Some("main"), Language::Java) => Self::Name(Comm::new(b"java")),
            (_, Some(name), _) if !name.is_empty() => Self::Name(Comm::new(name.as_bytes())),
            _ => Self::Any,
        }
    }
}

/// The JVM's id of the thread that started `span`. Other runtimes move a span between threads.
pub fn managed_thread(span: SpanRef<'_>, language: Language) -> Option<u64> {
    let id = (language == Language::Java).then(|| span.attributes().get("thread.id"))??;
    integer(id)?.try_into().ok()
}

/// Ids set through environment variables arrive as text.
pub fn integer(value: Value<'_>) -> Option<i64> {
    value.as_int().or_else(|| value.as_str()?.parse().ok())
}

/// A held span, which lays claim to the I/O of its lane while it was open.
pub struct Claim {
    /// The span's own ids.
    pub context: SpanContext,
    /// Empty for a root span.
    pub parent: SpanId,
    /// When it may have been open, allowing for its clock.
    pub open: Interval,
    /// Its stated times, if they were rounded down to a millisecond.
    pub rounded: Option<Interval>,
    /// The threads that it may have run on.
    pub lane: Lane,
    /// The JVM's id of the thread that started it. None for other runtimes.
    pub managed_thread: Option<u64>,
    /// Which held batch it is in, and where.
    pub ticket: u64,
    /// Its index among the spans of that batch.
    pub position: usize,
    /// The I/O that has been given to it so far.
    pub rows: Vec<IoRow>,
}
