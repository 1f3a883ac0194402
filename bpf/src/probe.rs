//! The running probe.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use libbpf_rs::{Link, MapCore, MapFlags, MapHandle, MapType, Object, libbpf_sys as sys};
use rustix::event::{Timespec, epoll};

use crate::btf::Types;
use crate::context::PoolPrograms;
use crate::context_map::{ContextMap, SharedControl};
use crate::diagnosis;
use crate::disks::Mode;
use crate::loader::{self, LoadError, ProbeOptions, Refusals, THROTTLE_PROGRAM};
use crate::records::{
    DiskRecord, FileRecord, IoRecord, Losses, Operations, Plain, SyncRecord, ThreadRecord, Totals,
    TotalsKey, plain,
};
use crate::ring::Ring;
use crate::waits::{Hook, WaitLosses, WaitRecord};

/// Attached in this order, so that a request whose start is seen is also seen to end.
const REQUIRED_PROGRAMS: [&str; 5] =
    ["request_completed", "bio_split", "bio_remapped", "bio_queued", "request_issued"];

/// As in `c/slots.h` and `c/hung.h`.
const SLOTS: u64 = 1 << 16;
const SLOTS_PER_SCAN: usize = 1024;

/// Where OpenTelemetry eBPF Instrumentation pins its map of active spans.
const OBI_MAP: &str = "/sys/fs/bpf/otel/traces_ctx_v1";

plain! {
    struct DiskState: 16 {
        /// Tells apart the disks that have held this queue id.
        sequence: u64,
        first_queue: u32,
        queue_count: u16,
        mode: u8,
        is_nvme: u8,
    }

    struct UnclaimedThread: 8 {
        thread: u32,
        /// A request that takes this long is still reported.
        below_ns: u32,
    }
}

/// One record from the probe's rings.
#[derive(Debug, Clone, Copy)]
pub enum Event<'a> {
    /// A request has completed, or was found hung.
    Io(&'a IoRecord),
    /// Says which thread a number in later records stands for.
    Thread(&'a ThreadRecord),
    /// Says which disk a number in later records stands for.
    Disk(&'a DiskRecord),
    /// A step in a thread's wait for a journal.
    Sync(&'a SyncRecord),
}

/// Over all programs. The first two advance only while `kernel.bpf_stats_enabled` is set.
#[derive(Debug, Clone, Copy, Default)]
pub struct ProgramStats {
    /// The time that they have run for, on all CPUs together.
    pub run_time_ns: u64,
    /// How many times they have run.
    pub runs: u64,
    /// Runs that the kernel skipped, on any disk, because the program had interrupted itself.
    pub recursion_misses: u64,
}

/// Traces block I/O from when it is loaded until it is dropped.
pub struct Probe {
    links: Vec<(String, Link)>,
    object: Object,
    operations: Operations,
    control: Arc<SharedControl>,
    contexts: ContextMap,
    ordered_ring: Ring,
    cpu_rings: Vec<Ring>,
    wait_ring: Option<Ring>,
    wait_hooks: Vec<Hook>,
    pub(crate) refusals: Refusals,
    wake_ups: OwnedFd,
    obi_map_id: Option<u32>,
    has_warned_of_obi: bool,
    sidecar: bool,
}

impl Probe {
    /// Loads and attaches the probe, without following waits.
    pub fn load(options: &ProbeOptions) -> Result<Self, LoadError> {
        Self::load_following(options, Duration::ZERO)
    }

    /// Also follows waits of at least `threshold`, as far as this kernel allows. Zero follows none.
    pub fn load_following(options: &ProbeOptions, threshold: Duration) -> Result<Self, LoadError> {
        let loaded = loader::load(options, threshold)?;
        Self::start(loaded).map_err(|error| diagnosis::refused(&error, ""))
    }

    fn start(loaded: loader::Loaded) -> libbpf_rs::Result<Self> {
        let object = loaded.object;
        let ordered_ring = Ring::new(map(&object, "ordered_ring")?)?;
        let wait_ring = match loaded.wait_programs[..] {
            [] => None,
            _ => Some(Ring::new(map(&object, "wait_ring")?)?),
        };
        let ring_table = map(&object, "cpu_rings")?;
        let create = sys::bpf_map_create_opts {
            sz: size_of::<sys::bpf_map_create_opts>() as _,
            ..Default::default()
        };
        let mut cpu_rings = Vec::new();
        for index in 0..loaded.ring_count {
            let name = Some("cpu_ring");
            let ring = MapHandle::create(MapType::RingBuf, name, 0, 0, loaded.ring_bytes, &create)?;
            cpu_rings.push((index, ring));
        }
        // In one call, because the kernel waits for a grace period after each.
        let keys: Vec<u8> = cpu_rings.iter().flat_map(|(index, _)| index.to_ne_bytes()).collect();
        let descriptors: Vec<u8> =
            cpu_rings.iter().flat_map(|(_, ring)| ring.as_fd().as_raw_fd().to_ne_bytes()).collect();
        let any = MapFlags::ANY;
        if ring_table.update_batch(&keys, &descriptors, loaded.ring_count, any, any).is_err() {
            for (key, descriptor) in keys.chunks(4).zip(descriptors.chunks(4)) {
                ring_table.update(key, descriptor, any)?;
            }
        }
        let cpu_rings: Vec<Ring> =
            cpu_rings.into_iter().map(|(_, ring)| Ring::new(ring)).collect::<Result<_, _>>()?;

        let wake_ups = epoll::create(epoll::CreateFlags::CLOEXEC).map_err(std::io::Error::from)?;
        for ring in cpu_rings.iter().chain([&ordered_ring]).chain(&wait_ring) {
            // Edge-triggered: a ring that merely has records is no reason to wake.
            let interest = epoll::EventFlags::IN | epoll::EventFlags::ET;
            epoll::add(&wake_ups, ring, epoll::EventData::new_u64(0), interest)
                .map_err(std::io::Error::from)?;
        }
        let control = Arc::new(SharedControl::new(map(&object, ".data.control")?)?);
        let mut probe = Self {
            links: Vec::new(),
            contexts: ContextMap::new(
                map(&object, "context_places")?,
                control.clone(),
                pool_programs(&object),
            ),
            object,
            operations: loaded.operations,
            control,
            ordered_ring,
            cpu_rings,
            wait_ring,
            wait_hooks: Vec::new(),
            refusals: loaded.refusals,
            wake_ups,
            obi_map_id: None,
            has_warned_of_obi: false,
            sidecar: loaded.sidecar,
        };
        REQUIRED_PROGRAMS.iter().try_for_each(|name| probe.attach(name))?;
        let _ = probe.attach(THROTTLE_PROGRAM);
        let _ = probe.attach("uring_work_queued");
        for (hook, programs) in loaded.wait_programs {
            if !programs.is_empty() && programs.iter().all(|name| probe.attach(name).is_ok()) {
                probe.wait_hooks.push(hook);
            }
        }
        probe.catch_up();
        Ok(probe)
    }

    fn attach(&mut self, name: &str) -> libbpf_rs::Result<()> {
        let program =
            self.object.progs_mut().find(|found| found.name() == name && found.autoload());
        let link = program.ok_or_else(|| missing(name))?.attach()?;
        self.links.push((name.to_owned(), link));
        Ok(())
    }

    pub(crate) fn is_attached(&self, name: &str) -> bool {
        self.links.iter().any(|(attached, _)| attached == name)
    }

    /// Hooks into what has appeared since loading: the nvme, ext4 and xfs modules, and OBI's map.
    pub fn catch_up(&mut self) {
        // Within a group, a wait must be able to end before one can begin.
        let groups: [&[&str]; 4] = [
            &["page_flush_ended", "page_flush_started", "page_dirtied"],
            &["nvme_completed"],
            &["ext4_sync_left", "ext4_sync_entered"],
            &["xfs_log_written", "xfs_log_awaited", "xfs_log_searched", "xfs_log_forced"],
        ];
        for group in groups {
            for &name in group {
                if self.is_attached(name) {
                    continue;
                }
                if self.attach(name).is_err() {
                    break;
                }
                match name {
                    "nvme_completed" => self.locate_nvme_fields(),
                    "xfs_log_forced" => self.locate_xfs_fields(),
                    _ => {}
                }
            }
        }
        if let Err(error) = self.adopt_obi_map()
            && !std::mem::replace(&mut self.has_warned_of_obi, true)
        {
            tracing::warn!("cannot use {OBI_MAP}: {error}");
        }
    }

    /// Without the module's BTF, the layout that the driver has had since Linux 5.14 stays in use.
    fn locate_nvme_fields(&self) {
        if let Some([retries, status]) =
            offsets(c"nvme_core", "nvme_request", ["retries", "status"])
        {
            self.control.change(|control| {
                control.nvme_retries_offset = retries;
                control.nvme_status_offset = status;
            });
        }
    }

    fn locate_xfs_fields(&self) {
        match offsets(c"xfs", "xfs_mount", ["m_super"]) {
            Some([offset]) => self.control.change(|control| control.xfs_super_offset = offset),
            None => {
                tracing::warn!("the xfs module has no BTF, so waits for its log are not followed")
            }
        }
    }

    fn adopt_obi_map(&mut self) -> libbpf_rs::Result<()> {
        if !std::path::Path::new(OBI_MAP).exists() {
            return Ok(());
        }
        let pinned = MapHandle::from_pinned_path_with_file_flags(OBI_MAP, sys::BPF_F_RDONLY)?;
        let id = Some(pinned.info()?.info.id);
        if std::mem::replace(&mut self.obi_map_id, id) != id {
            let descriptor = pinned.as_fd().as_raw_fd().to_ne_bytes();
            map(&self.object, "obi_contexts")?.update(&[0; 4], &descriptor, MapFlags::ANY)?;
            self.control.change(|control| control.has_obi = 1);
        }
        Ok(())
    }

    /// Stops tracing. What is in the rings can still be drained.
    pub fn detach(&mut self) {
        // Starts first, so that fewer requests are left half seen.
        while self.links.pop().is_some() {}
    }

    /// Translates [`IoRecord::operation`], whose numbers differ between kernels.
    pub fn operations(&self) -> &Operations {
        &self.operations
    }

    /// In a PID namespace, only the I/O of tasks that are visible there is reported.
    pub fn is_sidecar(&self) -> bool {
        self.sidecar
    }

    /// A handle on the table of where processes publish their active spans.
    pub fn contexts(&self) -> ContextMap {
        self.contexts.clone()
    }

    /// Sleeps until a ring is filling up or a new disk appears, or for `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let mut events = [std::mem::MaybeUninit::<epoll::Event>::uninit(); 8];
        let timeout = Timespec::try_from(timeout).unwrap_or_default();
        let _ = epoll::wait(&self.wake_ups, &mut events, Some(&timeout));
    }

    /// Hands over the events so far. A thread or disk comes before its I/O, and journal I/O is in
    /// order with the waits for it. Returns false if some must be left for the next call.
    #[inline]
    pub fn drain(&mut self, take: impl FnMut(Event<'_>)) -> bool {
        self.drain_with_files(take, |_| {})
    }

    /// As [`drain`](Self::drain), with each file before its I/O.
    #[inline]
    pub fn drain_with_files(
        &mut self,
        mut take: impl FnMut(Event<'_>),
        mut take_file: impl FnMut(&FileRecord),
    ) -> bool {
        let ends: Vec<u64> = self.cpu_rings.iter().map(Ring::end).collect();
        let mut complete =
            self.ordered_ring.read_until(self.ordered_ring.end(), |bytes| match bytes.first() {
                Some(0) => take(Event::Io(&IoRecord::read(bytes))),
                Some(1) => take(Event::Thread(&ThreadRecord::read(bytes))),
                Some(2) => take(Event::Disk(&DiskRecord::read(bytes))),
                Some(4) => take_file(&FileRecord::read(bytes)),
                _ => take(Event::Sync(&SyncRecord::read(bytes))),
            });
        if complete {
            for (ring, end) in self.cpu_rings.iter_mut().zip(ends) {
                complete &= ring.read_until(end, |bytes| take(Event::Io(&IoRecord::read(bytes))));
            }
        }
        complete
    }

    /// Hands over the waits so far. Their threads and requests come with the next [`drain`](Self::drain).
    /// Returns false if some must be left for the next call.
    pub fn drain_waits(&mut self, mut take: impl FnMut(WaitRecord)) -> bool {
        let Some(ring) = &mut self.wait_ring else { return true };
        ring.read_until(ring.end(), |bytes| take(WaitRecord::read(bytes)))
    }

    /// Has the next [`drain`](Self::drain) report the requests that the driver still holds, and that
    /// were submitted by `cutoff_ns` in the kernel's time. Beyond about a thousand, some are left out.
    pub fn report_hung(&self, cutoff_ns: u64) {
        let Some(program) = self.object.progs().find(|found| found.name() == "find_hung") else {
            return;
        };
        let mut found = 0;
        for first in (0..SLOTS).step_by(SLOTS_PER_SCAN) {
            let arguments = [first, cutoff_ns];
            let mut options = sys::bpf_test_run_opts {
                sz: size_of::<sys::bpf_test_run_opts>() as _,
                ctx_in: arguments.as_ptr().cast(),
                ctx_size_in: size_of_val(&arguments) as u32,
                ..Default::default()
            };
            // SAFETY: `options` and the arguments that it points to outlive the call.
            unsafe { sys::bpf_prog_test_run_opts(program.as_fd().as_raw_fd(), &mut options) };
            found += options.retval as usize;
            if found >= SLOTS_PER_SCAN {
                return;
            }
        }
    }

    /// The hooks for waits that are not attached.
    pub fn missing_hooks(&self) -> impl Iterator<Item = Hook> {
        Hook::ALL.into_iter().filter(|hook| !self.wait_hooks.contains(hook))
    }

    /// Replaces the probe's first guess about a disk.
    pub fn set_mode(&self, disk: &DiskRecord, mode: Mode) {
        let Ok(disks) = map(&self.object, "disks") else { return };
        let key = u32::from(disk.disk).to_ne_bytes();
        let Ok(Some(state)) = disks.lookup(&key, MapFlags::ANY) else { return };
        let state = DiskState::read(&state);
        if state.sequence == disk.sequence && state.mode != mode as u8 {
            let state = DiskState { mode: mode as u8, ..state };
            let _ = disks.update(&key, state.bytes(), MapFlags::ANY);
        }
    }

    /// Has the requests of `thread` that succeed in less than `below` reported only as
    /// [tallies](crate::records::RecordFlags::TALLY), but for a sample. Zero ends that.
    pub fn leave_in_kernel(&self, thread: u32, below: Duration) {
        let Ok(threads) = map(&self.object, "unclaimed") else { return };
        let key = (thread / 2 % threads.max_entries()).to_ne_bytes();
        let Ok(Some(holder)) = threads.lookup(&key, MapFlags::ANY) else { return };
        let entry = match below.as_nanos().try_into().unwrap_or(u32::MAX) {
            0 if UnclaimedThread::read(&holder).thread != thread => return,
            0 => UnclaimedThread::default(),
            below_ns => UnclaimedThread { thread, below_ns },
        };
        let _ = threads.update(&key, entry.bytes(), MapFlags::ANY);
    }

    /// The tallies that the probe has begun and not sent. It sends each when it begins the next.
    pub fn unsent_tallies(&self) -> Vec<IoRecord> {
        let Ok(tallies) = map(&self.object, "tallies") else { return Vec::new() };
        let of_cpus =
            |index: u32| tallies.lookup_percpu(&index.to_ne_bytes(), MapFlags::ANY).ok()?;
        let all = (0..tallies.max_entries()).filter_map(of_cpus).flatten();
        all.map(|tally| IoRecord::read(&tally)).filter(|tally| tally.thread != 0).collect()
    }

    /// Makes every thread send a [`ThreadRecord`] before its next I/O.
    pub fn reintroduce_threads(&self) {
        self.control
            .change(|control| control.thread_epoch = control.thread_epoch.wrapping_add(1).max(1));
    }

    /// What the probe has lost of I/O since it was loaded, over all CPUs.
    pub fn losses(&self) -> Losses {
        let [ring_full, completion_missed, owner, histogram] = self.lost([0, 1, 2, 3]);
        Losses { ring_full, completion_missed, owner, histogram }
    }

    /// What the probe has shed of waits since it was loaded, over all CPUs.
    pub fn wait_losses(&self) -> WaitLosses {
        WaitLosses(self.lost([4, 5, 6, 7, 8]))
    }

    /// `kinds` are values of the probe's `enum loss`.
    fn lost<const N: usize>(&self, kinds: [u32; N]) -> [u64; N] {
        let losses = map(&self.object, "losses").ok();
        let total = |kind: u32| {
            let per_cpu =
                losses.as_ref()?.lookup_percpu(&kind.to_ne_bytes(), MapFlags::ANY).ok()??;
            let counts = per_cpu.iter().filter_map(|count| count.first_chunk().copied());
            Some(counts.map(u64::from_ne_bytes).sum())
        };
        kinds.map(|kind| total(kind).unwrap_or(0))
    }

    /// Visits each CPU's totals, and forgets those for which `visit` returns false.
    pub fn retain_totals(&self, mut visit: impl FnMut(&TotalsKey, &Totals) -> bool) {
        let Ok(totals) = map(&self.object, "totals") else { return };
        for key in totals.keys().collect::<Vec<_>>() {
            if let Ok(Some(value)) = totals.lookup(&key, MapFlags::ANY)
                && !visit(&TotalsKey::read(&key), &Totals::read(&value))
            {
                let _ = totals.delete(&key);
            }
        }
    }

    /// Asks the kernel what the probe's programs have cost so far.
    pub fn stats(&self) -> ProgramStats {
        let mut stats = ProgramStats::default();
        for program in self.object.progs().filter(|program| program.autoload()) {
            let mut info = sys::bpf_prog_info::default();
            let mut length = size_of_val(&info) as u32;
            // SAFETY: `info` has room for `length` bytes, and stays zero on failure.
            unsafe {
                sys::bpf_prog_get_info_by_fd(program.as_fd().as_raw_fd(), &mut info, &mut length)
            };
            stats.run_time_ns += info.run_time_ns;
            stats.runs += info.run_cnt;
            stats.recursion_misses += info.recursion_misses;
        }
        stats
    }
}

/// Makes the kernel time all BPF programs, at a small cost, until the result is dropped.
pub fn time_programs() -> std::io::Result<OwnedFd> {
    // SAFETY: takes a plain number.
    match unsafe { sys::bpf_enable_stats(sys::BPF_STATS_RUN_TIME) } {
        error @ ..0 => Err(std::io::Error::from_raw_os_error(-error)),
        // SAFETY: the descriptor is new, so it is ours.
        descriptor => Ok(unsafe { OwnedFd::from_raw_fd(descriptor) }),
    }
}

fn pool_programs(object: &Object) -> Option<PoolPrograms> {
    let find = |name: &str| {
        let program = object.progs().find(|found| found.name() == name && found.autoload())?;
        program.as_fd().try_clone_to_owned().ok()
    };
    Some(PoolPrograms {
        submitted: find("pool_work_submitted")?,
        started: find("pool_work_started")?,
    })
}

/// Of fields in a struct of `module`, which may be built in.
fn offsets<const N: usize>(module: &CStr, structure: &str, fields: [&str; N]) -> Option<[u16; N]> {
    let kernel = Types::of_kernel().ok()?;
    let module = kernel.of_module(module);
    let types = module.as_ref().unwrap_or(&kernel);
    let offsets = fields.iter().map(|field| u16::try_from(types.offset(structure, field)?).ok());
    offsets.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn map(object: &Object, name: &str) -> libbpf_rs::Result<MapHandle> {
    MapHandle::try_from(&object.maps().find(|map| map.name() == name).ok_or_else(|| missing(name))?)
}

fn missing(name: &str) -> libbpf_rs::Error {
    std::io::Error::new(std::io::ErrorKind::NotFound, format!("the probe has no {name}")).into()
}
