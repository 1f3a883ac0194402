//! Histograms, the in-kernel threshold, a full ring, and neighbours.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use deepspan_bpf::scratch::AlignedBlock;
use deepspan_core::data::Signal;
use deepspan_core::data::proto::collector::metrics::v1::ExportMetricsServiceRequest;
use deepspan_core::data::proto::metrics::v1::{ExponentialHistogramDataPoint, metric::Data};
use deepspan_integration_tests::process::{UnixSignal, read_export, read_spans};
use deepspan_integration_tests::require;
use prost::Message;

use super::*;

fn with_metrics(disk: &ScratchDisk, settings: &str) -> Collector {
    let config = config(disk.name(), &format!("collection_interval: 1h, {settings}"));
    let config =
        config.replace("exporters:\n", "exporters:\n  file/metrics: {path: metrics.json}\n");
    Collector::start(&format!(
        "{config}    metrics: {{receivers: [nvme], exporters: [file/metrics]}}"
    ))
}

/// From the one collection, at shutdown.
pub(super) fn histogram(
    collector: &Collector,
    name: &str,
    operation: &str,
) -> ExponentialHistogramDataPoint {
    let payload = read_export(&collector.path("metrics.json"), Signal::Metrics);
    let request = ExportMetricsServiceRequest::decode(&payload.bytes()[..]).unwrap();
    let metrics = &request.resource_metrics[0].scope_metrics[0].metrics;
    let metric = metrics.iter().find(|metric| metric.name == name).unwrap();
    let Some(Data::ExponentialHistogram(histogram)) = &metric.data else { panic!("{metric:?}") };
    let mut points = histogram.data_points.iter();
    points
        .find(|point| format!("{:?}", point.attributes).contains(&format!("{operation:?}")))
        .unwrap()
        .clone()
}

/// Completed reads and writes.
fn diskstats(disk: &ScratchDisk) -> [u64; 2] {
    let stat = std::fs::read_to_string(format!("/sys/block/{}/stat", disk.name())).unwrap();
    [0, 4].map(|field| stat.split_whitespace().nth(field).unwrap().parse().unwrap())
}

#[test]
fn histograms_equal_diskstats_when_the_ring_overflows_and_every_loss_is_counted() {
    require!(rig::is_root() && rig::has_program("fio"), "root and fio");
    assert_counts_equal(overflow_the_ring);
}

fn overflow_the_ring() -> Vec<(String, u64, u64)> {
    let disk = ScratchDisk::create(256 << 20).unwrap();
    let mut collector = with_metrics(&disk, "buffer_size_mib: 1");
    let before = diskstats(&disk);
    collector.signal(UnixSignal::STOP);
    fio(
        disk.path(),
        "--ioengine=io_uring --direct=1 --rw=randrw --iodepth=32 --size=16m --loops=4",
    );
    collector.signal(UnixSignal::CONT);
    let lost = rig::wait_for("the losses", || {
        Some(collector.metric("deepspan_dropped_items", &[("reason", "ring_full")]) as u64)
            .filter(|lost| *lost > 0)
    });
    collector.stop();
    let after = diskstats(&disk);
    let requests = [after[0] - before[0], after[1] - before[1]];
    let spans = read_spans(&collector.path("spans.json")).len() as u64;
    let mut counts = vec![("spans and losses".to_owned(), spans + lost, requests[0] + requests[1])];
    for name in ["block.queue_time", "block.device_time"] {
        for (operation, expected) in ["read", "write"].into_iter().zip(requests) {
            let count = histogram(&collector, name, operation).count;
            counts.push((format!("{name} of {operation}"), count, expected));
        }
    }
    counts
}

#[test]
fn a_threshold_keeps_fast_requests_in_the_kernel_and_in_the_histogram() {
    require!(rig::is_root(), "root");
    assert_counts_equal(write_with_a_threshold);
}

fn write_with_a_threshold() -> Vec<(String, u64, u64)> {
    let disk = ScratchDisk::create(1 << 20).unwrap();
    let mut collector = with_metrics(&disk, "min_latency: 100ms");
    let (file, block) = (disk.open_direct().unwrap(), AlignedBlock::default());
    (0..500).for_each(|_| file.write_all_at(&block.0, 0).unwrap());
    let stall = disk.stall_next_write(Duration::from_millis(150)).unwrap();
    file.write_all_at(&block.0, 8192).unwrap();
    stall.join().unwrap();
    // Until it is exported, it is not an exemplar.
    let spans = rig::wait_for("the stalled write", || {
        let spans = read_io_spans(&collector.path("spans.json"));
        spans.iter().any(|span| span.has("block.offset", 8192)).then_some(spans)
    });
    collector.stop();
    assert!(spans.iter().all(|span| span.end_ns - span.start_ns >= 100_000_000), "{spans:#?}");

    let writes = histogram(&collector, "block.device_time", "write");
    let slowest = spans.iter().map(|span| span.number("block.device_time_ns")).max().unwrap();
    let buckets = writes.positive.unwrap();
    let highest = f64::from(buckets.offset) + buckets.bucket_counts.len() as f64 - 1.0;
    let position = (slowest as f64 / 1e9).log2() * f64::from(1 << writes.scale);
    assert!(
        highest - 0.001 < position && position < highest + 1.001,
        "{position} is not in bucket {highest}"
    );
    let exported = read_spans(&collector.path("spans.json"));
    assert!(exported.iter().any(|span| span.trace_id.0[..] == writes.exemplars[0].trace_id));
    vec![("writes".to_owned(), writes.count, 501)]
}

#[test]
fn a_slow_write_names_the_process_that_filled_the_queue() {
    require!(rig::is_root() && rig::has_program("fio"), "root and fio");
    let disk = ScratchDisk::create(64 << 20).unwrap();
    let collector = trace(&disk);
    let file = disk.open_direct().unwrap();
    let frozen = disk.freeze().unwrap();
    std::thread::scope(|scope| {
        let bulk = "--ioengine=libaio --direct=1 --rw=randwrite --bs=64k --iodepth=16 --number_ios=16 --offset=1m";
        scope.spawn(|| fio(disk.path(), bulk));
        rig::wait_until("fio's writes", || disk.in_flight().unwrap() == 16);
        scope.spawn(|| file.write_all_at(&AlignedBlock::default().0, 0).unwrap());
        rig::wait_until("our write", || disk.in_flight().unwrap() == 17);
        std::thread::sleep(Duration::from_millis(60));
        drop(frozen);
    });
    let spans = finish(collector);
    let victim = spans
        .iter()
        .find(|span| span.name == "block write" && span.has("block.offset", 0))
        .unwrap();
    assert_eq!(victim.number("block.queue_depth"), 17);
    assert_eq!(victim.number("block.neighbours.queue_requests"), 16);
    assert_eq!(victim.text("block.neighbours.process.comm"), r#"["fio"]"#);
    assert_eq!(victim.text("block.neighbours.process.bytes"), format!("[{}]", 16 << 16));
}
