//! Telling the probe where processes publish their active span.

use std::io;
use std::sync::{Arc, Mutex};

use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::context::{GoLayout, PoolPrograms};
use crate::records::{Plain, plain};

plain! {
    pub(crate) struct Control: 16 {
        /// A change makes threads introduce themselves again.
        pub thread_epoch: u32,
        /// A change makes threads look up their context location again.
        pub context_epoch: u32,
        pub nvme_retries_offset: u16,
        pub nvme_status_offset: u16,
        /// Of `m_super` in `struct xfs_mount`.
        pub xfs_super_offset: u16,
        pub has_obi: u16,
    }

    struct ProcessKey: 16 {
        pid: u64,
        /// As in /proc/PID/stat, so that a reused pid does not match.
        start_ticks: u64,
    }

    /// Where the threads of a process keep `otel_thread_ctx_v1`. For goroutines, the three offsets
    /// are those that `read_goroutine_context` needs.
    struct RawLocation: 32 {
        model: u32,
        /// A thread that has never published works for others, and cannot say for whom.
        has_pool: u32,
        /// From the thread pointer, or in the module's block.
        offset: i64,
        /// From the thread pointer.
        dtv_pointer: i64,
        /// From the start of the DTV.
        dtv_entry: i64,
    }
}

/// The settings that can change while the probe runs.
pub(crate) struct SharedControl {
    map: MapHandle,
    value: Mutex<Control>,
}

impl SharedControl {
    pub fn new(map: MapHandle) -> libbpf_rs::Result<Self> {
        let value = Control {
            thread_epoch: 1,
            context_epoch: 1,
            nvme_retries_offset: 17,
            nvme_status_offset: 20,
            ..Control::default()
        };
        map.update(&[0; 4], value.bytes(), MapFlags::ANY)?;
        Ok(Self { map, value: value.into() })
    }

    pub fn change(&self, change: impl FnOnce(&mut Control)) {
        let Ok(mut value) = self.value.lock() else { return };
        change(&mut value);
        // The same update succeeded in `new`.
        let _ = self.map.update(&[0; 4], value.bytes(), MapFlags::ANY);
    }
}

/// Where each thread of a process has its `otel_thread_ctx_v1` pointer. `tp` is the thread pointer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ContextLocation {
    /// At `tp + offset`.
    Static {
        /// In bytes, and negative on x86-64.
        offset: i64,
    },
    /// At `*(*(tp + dtv_pointer) + dtv_entry) + offset`, all in bytes. With glibc, the vector of
    /// a thread that has not used the library `may_be_short` of that entry.
    Dynamic {
        /// From the thread pointer to the address of the thread's vector of blocks.
        dtv_pointer: i64,
        /// From the start of that vector to the library's entry.
        dtv_entry: i64,
        /// From the start of the library's block to the pointer.
        offset: i64,
        /// The vector's length must be checked before the entry is read.
        may_be_short: bool,
    },
}

/// Where a process has the span of each of its threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// With `has_pool`, a thread that has never published says nothing about its span.
    Threads {
        location: ContextLocation,
        has_pool: bool,
    },
    Goroutines(GoLayout),
}

/// The probe's table of up to 8,192 locations. A process is its pid in our PID namespace and its
/// start time in ticks of 10 ms, as field 22 of `/proc/PID/stat` has it.
#[derive(Clone)]
pub struct ContextMap {
    map: Arc<MapHandle>,
    control: Arc<SharedControl>,
    pub(crate) pool_programs: Option<Arc<PoolPrograms>>,
}

impl ContextMap {
    pub(crate) fn new(
        map: MapHandle,
        control: Arc<SharedControl>,
        pool_programs: Option<PoolPrograms>,
    ) -> Self {
        Self { map: Arc::new(map), control, pool_programs: pool_programs.map(Arc::new) }
    }

    /// Takes effect with the next I/O of each thread.
    pub fn set(&self, pid: u32, start_ticks: u64, location: ContextLocation) -> io::Result<()> {
        self.set_place(pid, start_ticks, Place::Threads { location, has_pool: false })
    }

    pub(crate) fn set_place(&self, pid: u32, start_ticks: u64, place: Place) -> io::Result<()> {
        let (model, offset, dtv_pointer, dtv_entry) = match place {
            Place::Threads { location: ContextLocation::Static { offset }, .. } => {
                (1, offset, 0, 0)
            }
            Place::Threads {
                location: ContextLocation::Dynamic { dtv_pointer, dtv_entry, offset, may_be_short },
                ..
            } => (2 + u32::from(may_be_short), offset, dtv_pointer, dtv_entry),
            Place::Goroutines(layout) => (4, layout.local, layout.running, layout.labels),
        };
        let has_pool = matches!(place, Place::Threads { has_pool: true, .. }).into();
        let raw = RawLocation { model, has_pool, offset, dtv_pointer, dtv_entry };
        let key = ProcessKey { pid: pid.into(), start_ticks };
        self.map.update(key.bytes(), raw.bytes(), MapFlags::ANY).map_err(io::Error::other)?;
        self.announce();
        Ok(())
    }

    /// Stops the probe from reading that process's spans. Does nothing if it is not in the table.
    pub fn remove(&self, pid: u32, start_ticks: u64) {
        if self.map.delete(ProcessKey { pid: pid.into(), start_ticks }.bytes()).is_ok() {
            self.announce();
        }
    }

    fn announce(&self) {
        self.control
            .change(|control| control.context_epoch = control.context_epoch.wrapping_add(1).max(1));
    }
}
