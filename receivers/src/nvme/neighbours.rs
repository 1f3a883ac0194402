//! What else was on a disk while a slow I/O waited.
//!
//! Every request leaves a note in its disk's history. A slow row is held for a moment, so that its
//! neighbours can complete, and then the history is searched.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::hash::Hash;
use std::ops::Range;

use deepspan_bpf::fabric::Watch;
use deepspan_bpf::records::IoRecord;
use deepspan_core::data::attributes::put_on_span as put;
use deepspan_core::data::fields::array_value;
use deepspan_core::data::io::{IoFlags, IoRow, keys};
use deepspan_core::data::wire::Put;
use deepspan_core::data::{TraceId, Value};
use deepspan_core::telemetry::Counter;
use foldhash::HashMap;

use super::disks::Disks;
use super::threads::Threads;

/// Slow by any standard, even where steady interference has made it normal.
pub(super) const ALWAYS_SLOW_NS: u64 = 10_000_000;
pub(super) const HOLD_NS: u64 = 40_000_000;
const MAX_HELD: usize = 8192;
const HISTORY: usize = 32_768;
const TOP: usize = 5;
/// Notes that may be searched in a second, which bounds the cost when everything is slow.
const SEARCH_RATE: u64 = 500_000;
const SEARCH_BURST: u64 = 2 * SEARCH_RATE;
/// Writing the result, in notes searched.
const FIXED_COST: u64 = 250;

struct Note {
    submit_ns: u64,
    complete_ns: u64,
    /// The latest completion up to this note. CPUs report in turns, so completions are not in order.
    horizon_ns: u64,
    trace_id: TraceId,
    thread: u32,
    size: u32,
    queue: u16,
    /// More than one for a tally.
    requests: u16,
}

#[derive(Default)]
pub(super) struct History {
    notes: VecDeque<Note>,
    horizon_ns: u64,
    /// Requests that completed up to this time may have been forgotten.
    forgotten_ns: u64,
}

impl History {
    #[inline]
    pub fn note(&mut self, row: &IoRow, thread: u32) {
        self.push(Note {
            submit_ns: row.submit_ns,
            complete_ns: row.complete_ns(),
            horizon_ns: 0,
            trace_id: row.source.context.map(|context| context.trace_id).unwrap_or_default(),
            thread,
            size: row.size,
            queue: row.hardware_queue,
            requests: 1,
        });
    }

    /// Notes requests that stayed in the kernel. `during` is their time by the wall clock.
    pub fn note_tally(&mut self, tally: &IoRecord, during: Range<u64>) {
        self.push(Note {
            submit_ns: during.start,
            complete_ns: during.end,
            horizon_ns: 0,
            trace_id: TraceId::default(),
            thread: tally.thread,
            size: tally.size,
            queue: tally.queue,
            requests: tally.depth,
        });
    }

    #[inline]
    fn push(&mut self, note: Note) {
        if self.notes.len() == HISTORY {
            self.forgotten_ns = self.notes.pop_front().map_or(0, |note| note.horizon_ns);
        }
        self.horizon_ns = self.horizon_ns.max(note.complete_ns);
        self.notes.push_back(Note { horizon_ns: self.horizon_ns, ..note });
    }

    /// Frees the memory of a quiet disk, and starts again if the clock has stepped back.
    pub fn trim(&mut self, now_ns: u64) {
        const MINUTE_NS: u64 = 60_000_000_000;
        if self.horizon_ns > now_ns + HOLD_NS {
            *self = Self::default();
        }
        while let Some(note) = self.notes.pop_front_if(|note| note.horizon_ns + MINUTE_NS < now_ns)
        {
            self.forgotten_ns = note.horizon_ns;
        }
        self.notes.shrink_to(2 * self.notes.len());
    }

    /// The notes that may overlap `row`.
    fn since(&self, row: &IoRow) -> impl ExactSizeIterator<Item = &Note> {
        self.notes.range(self.notes.partition_point(|note| note.horizon_ns <= row.submit_ns)..)
    }
}

#[derive(Clone, Copy, Default)]
struct Load {
    requests: u64,
    bytes: u64,
}

impl Load {
    fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.bytes += other.bytes;
    }
}

pub(super) struct Neighbours {
    held: Vec<IoRow>,
    /// The probe leaves some requests out, under a threshold or in a sidecar.
    always_partial: bool,
    /// For rows, and for the copies that waits carry.
    budgets: [u64; 2],
    refilled_ns: u64,
    skipped: Counter,
    network: Watch,
}

impl Neighbours {
    pub fn new(always_partial: bool, skipped: Counter) -> Self {
        Self {
            held: Vec::new(),
            always_partial,
            budgets: [SEARCH_BURST; 2],
            refilled_ns: 0,
            skipped,
            network: Watch::start(),
        }
    }

    /// Takes the slow rows out of `rows`.
    pub fn hold(&mut self, rows: &mut Vec<IoRow>) {
        let is_slow =
            |row: &IoRow| row.flags.contains(IoFlags::OUTLIER) || row.total_ns() >= ALWAYS_SLOW_NS;
        let slow = rows.iter().filter(|row| is_slow(row)).count();
        let taken = slow.min(MAX_HELD - self.held.len());
        if slow > 0 {
            self.held.extend(rows.extract_if(.., |row| is_slow(row)).take(taken));
            self.skipped.add(slow - taken);
        }
    }

    /// Passes on the rows that have been held long enough, or with `all` every one. Returns the
    /// time before which none is still held.
    pub fn release(
        &mut self,
        now_ns: u64,
        all: bool,
        disks: &Disks,
        threads: &Threads,
        out: &mut Vec<IoRow>,
    ) -> u64 {
        let elapsed_ms = now_ns.abs_diff(self.refilled_ns) / 1_000_000;
        if elapsed_ms > 0 {
            self.budgets = self
                .budgets
                .map(|left| (left + elapsed_ms * (SEARCH_RATE / 1000)).min(SEARCH_BURST));
            self.refilled_ns = now_ns;
        }
        let is_due = |row: &mut IoRow| all || row.complete_ns().abs_diff(now_ns) >= HOLD_NS;
        let mut due: Vec<_> = self.held.extract_if(.., is_due).collect();
        // If the budget runs out, the victims come before the bulk I/O that delayed them.
        due.sort_by_key(|row| {
            (!row.flags.contains(IoFlags::OUTLIER), row.size, Reverse(row.total_ns()))
        });
        due.iter_mut().for_each(|row| self.annotate(row, 0, disks, threads));
        out.append(&mut due);
        self.held.iter().map(IoRow::complete_ns).fold(now_ns, u64::min)
    }

    /// Adds its neighbours to a request that completed [`HOLD_NS`] ago or more.
    pub fn annotate_awaited(&mut self, row: &mut IoRow, disks: &Disks, threads: &Threads) {
        self.annotate(row, 1, disks, threads);
    }

    fn annotate(&mut self, row: &mut IoRow, budget: usize, disks: &Disks, threads: &Threads) {
        let Some(disk) = disks.all().find(|disk| disk.device.index == row.device().index) else {
            return;
        };
        let mut span_fields = Vec::new();
        if let Some(nvme) = row.device().nvme.as_ref().filter(|nvme| nvme.fabric.is_some()) {
            let (from, to) = (row.submit_ns, row.complete_ns());
            self.network.annotate(&nvme.controller, from, to, &mut span_fields);
        }
        match self.budgets[budget].checked_sub(disk.history.since(row).len() as u64 + FIXED_COST) {
            Some(left) => {
                self.budgets[budget] = left;
                describe(row, &disk.history, threads, &mut span_fields);
                if self.always_partial || disk.history.forgotten_ns > row.submit_ns {
                    put(&mut span_fields, keys::NEIGHBOURS_PARTIAL, true);
                }
            }
            None => self.skipped.add(1),
        }
        row.add_span_fields(&span_fields);
    }
}

fn describe(row: &IoRow, history: &History, threads: &Threads, out: &mut Vec<u8>) {
    let (mut device, mut queue) = (Load::default(), Load::default());
    let mut by_thread = HashMap::<u32, Load>::default();
    let mut by_trace = HashMap::<TraceId, Load>::default();
    let complete_ns = row.complete_ns();
    // The parts and copies of one request have the same completion time.
    let overlaps = |note: &&Note| {
        note.submit_ns < complete_ns
            && note.complete_ns > row.submit_ns
            && note.complete_ns != complete_ns
    };
    let mut progress_ns = vec![row.submit_ns, complete_ns];
    for note in history.since(row).filter(overlaps) {
        progress_ns.push(note.complete_ns.min(complete_ns));
        let load = Load { requests: note.requests.into(), bytes: note.size.into() };
        device.add(load);
        if note.queue == row.hardware_queue {
            queue.add(load);
        }
        by_thread.entry(note.thread).or_default().add(load);
        if !note.trace_id.is_empty() {
            by_trace.entry(note.trace_id).or_default().add(load);
        }
    }
    progress_ns.sort_unstable();
    let stalled_ns = progress_ns.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
    put(out, keys::NEIGHBOURS_STALLED_NS, stalled_ns);
    put(out, keys::NEIGHBOUR_REQUESTS, device.requests);
    put(out, keys::NEIGHBOUR_BYTES, device.bytes);
    put(out, keys::NEIGHBOUR_QUEUE_REQUESTS, queue.requests);
    put(out, keys::NEIGHBOUR_QUEUE_BYTES, queue.bytes);

    let mut by_process = HashMap::<u32, Load>::default();
    let mut by_container = HashMap::<&str, Load>::default();
    // A process goes by the name of its busiest thread.
    let mut names = HashMap::<u32, &str>::default();
    for (thread, load) in busiest(by_thread, usize::MAX) {
        let Some(task) = threads.task(thread) else { continue };
        by_process.entry(task.process.pid).or_default().add(load);
        names.entry(task.process.pid).or_insert(&task.comm);
        if let Some(id) = &task.process.container_id {
            by_container.entry(id).or_default().add(load);
        }
    }
    let processes = busiest(by_process, TOP);
    put_array(out, keys::NEIGHBOUR_PROCESS_PID, processes.iter().map(|(pid, _)| *pid));
    put_array(out, keys::NEIGHBOUR_PROCESS_COMM, processes.iter().map(|(pid, _)| names[pid]));
    put_loads(out, keys::NEIGHBOUR_PROCESS_REQUESTS, keys::NEIGHBOUR_PROCESS_BYTES, &processes);
    let containers = busiest(by_container, TOP);
    put_array(out, keys::NEIGHBOUR_CONTAINER_ID, containers.iter().map(|(id, _)| *id));
    put_loads(
        out,
        keys::NEIGHBOUR_CONTAINER_REQUESTS,
        keys::NEIGHBOUR_CONTAINER_BYTES,
        &containers,
    );
    let traces = busiest(by_trace, TOP);
    let ids: Vec<_> = traces.iter().map(|(id, _)| hex::encode(id.0)).collect();
    put_array(out, keys::NEIGHBOUR_TRACE_ID, ids.iter().map(String::as_str));
    put_loads(out, keys::NEIGHBOUR_TRACE_REQUESTS, keys::NEIGHBOUR_TRACE_BYTES, &traces);
}

fn busiest<K: Hash>(loads: HashMap<K, Load>, count: usize) -> Vec<(K, Load)> {
    let mut loads: Vec<_> = loads.into_iter().collect();
    loads.sort_unstable_by_key(|(_, load)| Reverse((load.bytes, load.requests)));
    loads.truncate(count);
    loads
}

fn put_loads<K>(out: &mut Vec<u8>, requests: &str, bytes: &str, loads: &[(K, Load)]) {
    put_array(out, requests, loads.iter().map(|(_, load)| load.requests));
    put_array(out, bytes, loads.iter().map(|(_, load)| load.bytes));
}

/// An empty array is left out.
fn put_array<'a>(out: &mut Vec<u8>, key: &str, values: impl Iterator<Item = impl Into<Value<'a>>>) {
    let mut array = Vec::new();
    values.for_each(|value| {
        array.put_message(array_value::VALUES, |element| value.into().encode(element))
    });
    if !array.is_empty() {
        put(out, key, Value::Array(&array));
    }
}

#[cfg(test)]
mod tests {
    use deepspan_core::data::Attributes;
    use deepspan_core::data::SpanContext;
    use deepspan_core::data::io::{IoSource, Operation};

    use super::*;

    #[test]
    fn a_tally_counts_as_its_requests_and_names_their_process() {
        let (mut history, mut threads) = (History::default(), Threads::default());
        let mut thread = deepspan_bpf::records::ThreadRecord::default();
        (thread.thread, thread.pid) = (3, 77);
        threads.meet(&thread);
        let mut tally = IoRecord::default();
        (tally.thread, tally.depth, tally.size) = (3, 40, 40 * 4096);
        for during in [100..900, 1100..1500, 1500..1900, 5000..5400] {
            history.note_tally(&tally, during);
        }
        let row =
            IoRow { device_ns: 2000, ..IoRow::new(Default::default(), Operation::Read, 1000) };
        let mut span = Vec::new();
        describe(&row, &history, &threads, &mut span);
        let get = |key| Attributes::new(&span, 9).get(key).unwrap().to_string();
        assert_eq!(get(keys::NEIGHBOUR_PROCESS_PID), "[77]");
        assert_eq!(get(keys::NEIGHBOUR_PROCESS_REQUESTS), "[80]");
        assert_eq!(get(keys::NEIGHBOUR_BYTES), (80 * 4096).to_string());
    }

    #[test]
    fn counts_exactly_the_overlapping_requests_in_any_order_of_arrival() {
        let mut random = fastrand::Rng::with_seed(7);
        let context = Some(SpanContext { trace_id: TraceId::from(5), span_id: 1.into() });
        let source = std::sync::Arc::new(IoSource { context, ..IoSource::default() });
        let mut rows: Vec<_> = (0..500)
            .map(|index| {
                let (complete_ns, device_ns) = (1000 + index * 10, random.u64(1..500));
                let row = IoRow::new(source.clone(), Operation::Read, complete_ns - device_ns);
                IoRow { device_ns, size: 512, hardware_queue: random.u16(..3), ..row }
            })
            .collect();
        rows.chunks_mut(50).for_each(|turn| random.shuffle(turn));
        let mut history = History::default();
        rows.iter().for_each(|row| history.note(row, 0));
        for row in &rows {
            let others = rows.iter().filter(|other| {
                *other != row
                    && other.submit_ns < row.complete_ns()
                    && other.complete_ns() > row.submit_ns
            });
            let on_queue =
                others.clone().filter(|other| other.hardware_queue == row.hardware_queue);
            let mut span = Vec::new();
            describe(row, &history, &Threads::default(), &mut span);
            let get = |key| Attributes::new(&span, 9).get(key).map(|value| value.to_string());
            let count = others.count();
            assert_eq!(get(keys::NEIGHBOUR_REQUESTS), Some(count.to_string()));
            assert_eq!(
                get(keys::NEIGHBOUR_QUEUE_BYTES),
                Some((on_queue.count() * 512).to_string())
            );
            assert_eq!(
                get(keys::NEIGHBOUR_TRACE_REQUESTS),
                (count > 0).then(|| format!("[{count}]"))
            );
        }
    }
}
