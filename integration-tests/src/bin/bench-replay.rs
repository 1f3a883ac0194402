//! Replays I/O rows through `io_join` and `tail_sampling`, and prints their cost.
//!
//! ```text
//! make bench-replay [BENCH=RECORDING]
//! ```
//!
//! RECORDING is what a `file` exporter wrote for an `nvme` receiver. Its operations, sizes, offsets
//! and latencies are repeated at a fixed rate. Without one, the rows are 4 KiB reads of about 0.1 ms.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use deepspan_core::data::io::{IoRow, IoSource, Operation, keys};
use deepspan_core::data::{Batch, Payload, Signal, SpanContext, Spans, Traces, json};
use deepspan_core::host;
use deepspan_core::testing::{ProcessorHarness, TestSpan, io_source, spans_of};
use rustix::time::{ClockId, clock_gettime};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Runs of each case; the median is reported.
const ROUNDS: usize = 3;
const STEP: Duration = Duration::from_millis(50);
const STEPS: u64 = 400;
/// 256,000 rows a second.
const ROWS_PER_STEP: u64 = 12_800;
const ROWS_PER_BATCH: usize = 1024;
const ROWS_PER_SPAN: u64 = 16;
const SPANS_PER_REQUEST: usize = 512;
/// Spans arrive 5 s late, as from a stock SDK.
const EXPORT_DELAY_STEPS: u64 = 100;
const PID: u32 = 4_000_000;
const JOIN: &str = "{window: 7s, max_memory_mib: 1024}";
const SAMPLER: &str =
    "{decision_wait: 2s, policies: [{name: slow, type: io_latency, io_latency: {threshold: 5ms}}]}";

#[derive(Debug, Clone, Copy, PartialEq)]
enum Case {
    /// No spans arrive, as under fio: every row waits out the window.
    Untraced,
    Thread,
    Context,
}

struct Load {
    case: Case,
    recording: Vec<IoRow>,
    threads: Vec<Arc<IoSource>>,
}

impl Load {
    /// Threads take turns, so each span has rows from a stretch of `ROWS_PER_SPAN` turns.
    fn span_of(&self, row: u64) -> u64 {
        let threads = self.threads.len() as u64;
        row / (threads * ROWS_PER_SPAN) * threads + row % threads
    }

    fn time_ns(row: u64) -> u64 {
        ProcessorHarness::START_NS + 1 + row * STEP.as_nanos() as u64 / ROWS_PER_STEP
    }

    fn context(span: u64) -> (u128, u64) {
        let id = (span + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (u128::from(id) << 64 | u128::from(id.rotate_left(29)), id)
    }

    fn rows(&self, step: u64) -> Vec<Vec<IoRow>> {
        let mut sources = self.threads.clone();
        let mut row = |number: u64| {
            let source = &mut sources[number as usize % self.threads.len()];
            let (trace, span) = Self::context(self.span_of(number));
            let context = Some(SpanContext { trace_id: trace.into(), span_id: span.into() });
            if self.case == Case::Context && source.context != context {
                *source = Arc::new(IoSource { context, ..IoSource::clone(source) });
            }
            let recorded = self.recording[number as usize % self.recording.len()].clone();
            IoRow { source: source.clone(), submit_ns: Self::time_ns(number), ..recorded }
        };
        let numbers: Vec<u64> = (step * ROWS_PER_STEP..(step + 1) * ROWS_PER_STEP).collect();
        numbers
            .chunks(ROWS_PER_BATCH)
            .map(|batch| batch.iter().map(|it| row(*it)).collect())
            .collect()
    }

    fn spans(&self, step: u64) -> Vec<Spans> {
        let (threads, per_step) = (self.threads.len() as u64, ROWS_PER_STEP / ROWS_PER_SPAN);
        let span = |number: u64| {
            let first_row = number / threads * threads * ROWS_PER_SPAN + number % threads;
            let last_row = first_row + (ROWS_PER_SPAN - 1) * threads;
            let (trace, id) = Self::context(number);
            let span =
                TestSpan::new(trace, id).times(Self::time_ns(first_row), Self::time_ns(last_row));
            span.attribute("thread.id", number % threads + 1)
        };
        let spans: Vec<_> = (step * per_step..(step + 1) * per_step).map(span).collect();
        let resource = [("host.name", host::name().into()), (keys::PID, PID.into())];
        spans.chunks(SPANS_PER_REQUEST).map(|spans| spans_of(&resource, spans.to_vec())).collect()
    }
}

fn harness(name: &str, settings: &str) -> Result<ProcessorHarness> {
    let factories = deepspan_processors::factories();
    let factory =
        factories.iter().find(|factory| factory.name == name).context("no such processor")?;
    Ok(ProcessorHarness::new(factory, Signal::Traces, settings))
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Returns millions of rows a CPU-second, and the bytes held for each row.
fn replay(load: &Load) -> Result<(f64, f64)> {
    let (mut join, mut sampler) = (harness("io_join", JOIN)?, harness("tail_sampling", SAMPLER)?);
    let metrics = join.context.metrics.clone();
    let count = |name: &str, labels| metrics.total(&format!("deepspan_io_join_{name}"), labels);
    let (mut spent, mut bytes_per_row) = (0.0, 0.0);
    for step in 0..STEPS + EXPORT_DELAY_STEPS {
        let rows = if step < STEPS { load.rows(step) } else { vec![Vec::new()] };
        let exported = step.checked_sub(EXPORT_DELAY_STEPS).filter(|_| load.case != Case::Untraced);
        let spans = exported.map(|step| load.spans(step)).unwrap_or_default();

        let began = cpu_seconds();
        join.advance(STEP);
        let rows_complete_until_ns = Some(join.now.wall_ns);
        for rows in rows {
            join.send(Traces { rows, rows_complete_until_ns, ..Traces::default() });
        }
        spans.into_iter().for_each(|spans| join.send(spans));
        let is_last = step + 1 == STEPS + EXPORT_DELAY_STEPS;
        if is_last {
            join.flush();
        }
        join.sink.take().into_iter().try_for_each(|batch: Batch| sampler.process(batch))?;
        sampler.now = sampler.now.after(STEP);
        sampler.processor.tick(sampler.now, &sampler.next);
        if is_last {
            sampler.flush();
        }
        sampler.sink.take_payloads();
        spent += cpu_seconds() - began;

        if step + 1 == STEPS {
            let held = count("received_rows", &[]) - count("rows", &[]);
            bytes_per_row = join.context.budget.used() as f64 / held;
        }
    }
    let total = (STEPS * ROWS_PER_STEP) as f64;
    let joined = count("rows", &[("outcome", "joined")]);
    ensure!(count("rows", &[]) == total, "some rows have no fate");
    ensure!(joined == if load.case == Case::Untraced { 0.0 } else { total }, "{joined} joined");
    Ok((total / spent / 1e6, bytes_per_row))
}

fn read_recording(path: &str) -> Result<Vec<IoRow>> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let (mut rows, source) = (Vec::new(), io_source(PID, 1));
    for line in text.lines() {
        let Payload::Traces(spans) = json::decode(Signal::Traces, line.as_bytes())? else {
            continue;
        };
        for span in spans.iter().filter(|span| span.scope.is_hardware()) {
            let number =
                |key| span.attributes().get(key).and_then(|it| it.as_int()).unwrap_or(0) as u64;
            let operation = span
                .attributes()
                .get(keys::OPERATION)
                .and_then(|it| Operation::from_name(it.as_str()?));
            rows.push(IoRow {
                queue_ns: number(keys::QUEUE_TIME_NS),
                device_ns: number(keys::DEVICE_TIME_NS),
                offset: number(keys::OFFSET),
                size: number(keys::SIZE) as u32,
                ..IoRow::new(source.clone(), operation.unwrap_or(Operation::Other), 0)
            });
        }
    }
    ensure!(!rows.is_empty(), "{path} holds no I/O spans");
    Ok(rows)
}

/// One read in 10,000 is slow enough for its trace to be kept.
fn generate() -> Vec<IoRow> {
    let (mut random, source) = (fastrand::Rng::with_seed(1), io_source(PID, 1));
    let row = |number: u32| IoRow {
        device_ns: if number == 0 { 8_000_000 } else { random.u64(60_000..140_000) },
        offset: random.u64(..1 << 28) * 4096,
        size: 4096,
        ..IoRow::new(source.clone(), Operation::Read, 0)
    };
    (0..10_000).map(row).collect()
}

fn main() -> Result<()> {
    let recording =
        std::env::args().nth(1).map_or_else(|| Ok(generate()), |it| read_recording(&it))?;
    println!(
        "| Case | Threads | Million rows a CPU-second | Bytes held a row |\n|---|---|---|---|"
    );
    for case in [Case::Untraced, Case::Thread, Case::Context] {
        for threads in [8, 80] {
            let sources = (1..=threads).map(|tid| io_source(PID, tid)).collect();
            let load = Load { case, recording: recording.clone(), threads: sources };
            let mut runs = (0..ROUNDS).map(|_| replay(&load)).collect::<Result<Vec<_>>>()?;
            runs.sort_by(|a, b| a.0.total_cmp(&b.0));
            let (millions, bytes_per_row) = runs[ROUNDS / 2];
            println!("| {case:?} | {threads} | {millions:.1} | {bytes_per_row:.1} |");
        }
    }
    Ok(())
}
