//! From the probe's events to rows.

use deepspan_bpf::Event;
use deepspan_bpf::disks::Selection;
use deepspan_bpf::records::{IoRecord, Operations, RecordFlags, SyncRecord};
use deepspan_core::data::io::{IoFlags, IoRow, Operation, Origin};

use super::Config;
use super::clock::Clock;
use super::disks::Disks;
use super::hung::Hung;
use super::journal::{JournalWaits, Step};
use super::places::{Files, NAMED_FROM_NS, Volumes};
use super::tallies::Tallies;
use super::threads::Threads;
use super::waits::SlowRequests;

pub(super) struct RowBuilder {
    pub clock: Clock,
    pub disks: Disks,
    pub threads: Threads,
    pub journal: JournalWaits,
    pub slow_requests: SlowRequests,
    pub hung: Hung,
    pub volumes: Volumes,
    /// Finished rows, for the caller to take.
    pub rows: Vec<IoRow>,
    /// How many requests stayed in the kernel, for the caller to take.
    pub tallied: usize,
    pub tallies: Tallies,
    operations: Operations,
    min_latency_ns: u64,
    outlier_floor_ns: u64,
    wait_threshold_ns: u64,
}

impl RowBuilder {
    pub fn new(
        config: &Config,
        wait_threshold_ns: Option<u64>,
        selection: Selection,
        operations: Operations,
    ) -> Self {
        Self {
            clock: Clock::new(),
            disks: Disks::new(selection),
            threads: Threads::default(),
            journal: JournalWaits::default(),
            slow_requests: SlowRequests::default(),
            hung: Hung::default(),
            volumes: Volumes::default(),
            rows: Vec::new(),
            tallied: 0,
            tallies: Tallies::default(),
            operations,
            min_latency_ns: config.min_latency.ns(),
            outlier_floor_ns: config.outlier_floor.ns(),
            wait_threshold_ns: wait_threshold_ns.unwrap_or(u64::MAX),
        }
    }

    #[inline]
    pub fn take(&mut self, event: Event<'_>, files: &Files) {
        match event {
            Event::Io(tally) if tally.flags.contains(RecordFlags::TALLY) => {
                if !self.tallies.was_fetched(tally) {
                    self.take_tally(tally)
                }
            }
            Event::Io(record) => self.take_io(record, files),
            Event::Thread(record) => self.threads.meet(record),
            Event::Disk(record) => self.disks.meet(record),
            Event::Sync(record) => self.take_sync(record),
        }
    }

    #[inline]
    fn take_io(&mut self, record: &IoRecord, files: &Files) {
        let Some(disk) = self.disks.traced(record.disk) else { return };
        let source = self.threads.source(record.thread, &disk.device, record.context());
        // Clocks of different CPUs can disagree slightly.
        let issue_ns = record.issue_ns.max(record.submit_ns);
        let mut row = IoRow {
            submit_ns: self.clock.wall(record.submit_ns),
            queue_ns: issue_ns - record.submit_ns,
            device_ns: record.complete_ns.saturating_sub(issue_ns),
            offset: record.sector << 9,
            source: source.unwrap_or_else(|| disk.ownerless.clone()),
            size: record.size,
            hardware_queue: record.queue,
            queue_depth: record.depth,
            nvme_command_id: record.nvme_command_id,
            nvme_status: record.nvme_status,
            flags: flags(record),
            nvme_opcode: record.nvme_opcode,
            retries: record.retries,
            errno: record.errno(),
            operation: self.operations.get(record.operation),
            origin: record.origin(),
            join_method: None,
        };
        if row.operation == Operation::Passthrough {
            row.flags |= IoFlags::PASSTHROUGH;
            if let Some(operation) =
                zone_command(record).filter(|_| disk.device.zone_size.is_some())
            {
                row.operation = operation;
                row.offset = record.sector.saturating_mul(disk.block_size);
            }
        }
        if row.total_ns() >= NAMED_FROM_NS {
            self.volumes.name(&mut row, record, files);
        }
        if record.flags.contains(RecordFlags::UNFINISHED) {
            let is_new = self.hung.note(record, disk.device.index);
            row.flags |= IoFlags::UNFINISHED | IoFlags::OUTLIER;
            return self
                .rows
                .extend((is_new && !record.flags.contains(RecordFlags::HIDDEN)).then_some(row));
        }
        let total_ns = row.total_ns();
        let baseline = disk.baselines.of(row.operation, row.size);
        if total_ns >= self.outlier_floor_ns && baseline.is_slow(total_ns) {
            row.flags |= IoFlags::OUTLIER;
        }
        let is_one_of_all =
            self.min_latency_ns == 0 && !record.flags.contains(RecordFlags::UNCLAIMED);
        if is_one_of_all || record.flags.contains(RecordFlags::SAMPLED) {
            baseline.learn(total_ns);
        }
        if record.flags.contains(RecordFlags::IN_SYNC) {
            self.journal.own_io(record.thread, &row);
        }
        if total_ns < self.min_latency_ns && !row.failed() {
            return;
        }
        if total_ns >= self.wait_threshold_ns {
            row.flags |= IoFlags::AWAITABLE;
            self.slow_requests.add(record.disk, record.complete_ns, row.clone());
        }
        disk.history.note(&row, record.thread);
        if row.origin == Origin::Journal {
            let hidden = record.flags.contains(RecordFlags::HIDDEN);
            self.journal.journal_io(row, record.thread, record.volume, hidden, &mut self.rows);
        } else {
            self.rows.push(row);
        }
    }

    pub fn take_tally(&mut self, tally: &IoRecord) {
        self.tallies.watch(tally.complete_ns);
        let Some(disk) = self.disks.traced(tally.disk) else { return };
        disk.history.note_tally(
            tally,
            self.clock.wall(tally.submit_ns)..self.clock.wall(tally.complete_ns),
        );
        self.threads.count_tallied(tally.thread, tally.depth.into());
        self.tallied += usize::from(tally.depth);
    }

    fn take_sync(&mut self, record: &SyncRecord) {
        let step = Step {
            step: record.step(),
            sleeper: record.sleeper,
            thread: record.thread,
            context: record.context(),
            time_ns: self.clock.wall(record.time_ns),
        };
        self.journal.step(step, &mut self.threads, &mut self.rows);
    }
}

#[inline]
fn flags(record: &IoRecord) -> IoFlags {
    let mut flags = IoFlags::empty();
    flags.set(IoFlags::ISSUED, record.issue_ns != 0);
    flags.set(
        IoFlags::NVME_COMMAND | IoFlags::NVME_RESULT,
        record.flags.contains(RecordFlags::NVME),
    );
    flags.set(IoFlags::SHARED, record.flags.contains(RecordFlags::SHARED));
    flags.set(IoFlags::POLLED, record.flags.contains(RecordFlags::POLLED));
    flags.set(IoFlags::FAILED_OVER, record.flags.contains(RecordFlags::FAILED_OVER));
    flags
}

/// Applications reach Zone Append only through passthrough, and often manage zones that way too.
fn zone_command(record: &IoRecord) -> Option<Operation> {
    const MANAGEMENT_SEND: u8 = 0x79;
    const APPEND: u8 = 0x7d;
    match (record.nvme_opcode, record.nvme_zone_action & 0x1ff) {
        (APPEND, _) => Some(Operation::ZoneAppend),
        (MANAGEMENT_SEND, 1) => Some(Operation::ZoneClose),
        (MANAGEMENT_SEND, 2) => Some(Operation::ZoneFinish),
        (MANAGEMENT_SEND, 3) => Some(Operation::ZoneOpen),
        (MANAGEMENT_SEND, 4) => Some(Operation::ZoneReset),
        (MANAGEMENT_SEND, 0x104) => Some(Operation::ZoneResetAll),
        _ => None,
    }
}
