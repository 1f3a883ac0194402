//! Fast I/O that no trace can claim stays in the kernel. This process is the busy one.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use deepspan_bpf::scratch::AlignedBlock;
use deepspan_core::data::io::keys;
use deepspan_core::engine::Now;
use deepspan_core::testing::{TestSpan, spans};
use deepspan_integration_tests::ground_truth::number;
use deepspan_integration_tests::process::read_spans;
use deepspan_integration_tests::{free_port, http, require};

use super::owners::WriteLimit;
use super::*;

const LEFT_IN_KERNEL: &str = "deepspan_nvme_unclaimed_requests";
/// A virtual machine's kernel skips the tracepoint of a few completions.
const MAY_BE_MISSING: u64 = 512;

fn start(disk: &ScratchDisk, port: u16, settings: &str, more_pipelines: &str) -> Collector {
    Collector::start(&format!(
        "
receivers:
  otlp: {{protocols: {{http: {{endpoint: '127.0.0.1:{port}'}}}}}}
  nvme: {{devices: [{}], collection_interval: 1h, {settings}}}
processors: {{io_join: }}
exporters: {{file: {{path: spans.json}}, file/metrics: {{path: metrics.json}}, nop: }}
service:
  pipelines:
    traces: {{receivers: [otlp, nvme], processors: [io_join], exporters: [file]}}
    metrics: {{receivers: [nvme], exporters: [file/metrics]}}
    {more_pipelines}",
        disk.name()
    ))
}

#[test]
fn a_busy_process_is_only_counted_until_it_sends_spans_but_its_slow_io_is_whole() {
    require!(rig::is_root(), "root");
    let (disk, port) = (ScratchDisk::create(1 << 20).unwrap(), free_port());
    let mut collector = start(&disk, port, "", "");
    let wanting_all = [
        start(&disk, free_port(), "skip_unclaimed: false", ""),
        start(&disk, free_port(), "", "traces/all: {receivers: [nvme], exporters: [nop]}"),
    ];
    let (file, mut block) = (disk.open_direct().unwrap(), AlignedBlock::default());
    let mut reads = 0;
    let mut read = |count: u64| {
        (0..count).for_each(|_| file.read_exact_at(&mut block.0, 0).unwrap());
        reads += count;
        reads
    };
    read(100_000);
    assert_eq!(collector.metric(LEFT_IN_KERNEL, &[]), 0.0, "within its allowance");
    rig::wait_until("reads to stay in the kernel", || {
        read(2000);
        collector.metric(LEFT_IN_KERNEL, &[]) > 10_000.0
    });
    let stall = disk.stall_next_write(Duration::from_millis(150)).unwrap();
    file.write_all_at(&AlignedBlock::default().0, 8192).unwrap();
    stall.join().unwrap();

    let export = |trace: u128, start_ns: u64| {
        let span = TestSpan::new(trace, 1).times(start_ns, Now::read().wall_ns);
        http::send_spans(port, spans([span.attribute("thread.os_id", own_tid() as i64)]));
    };
    export(1, Now::read().wall_ns);
    let mut left = 0.0;
    rig::wait_until("every read to be reported again", || {
        read(2000);
        std::thread::sleep(Duration::from_millis(200));
        let before = std::mem::replace(&mut left, collector.metric(LEFT_IN_KERNEL, &[]));
        left == before
    });
    let start_ns = Now::read().wall_ns;
    let reads = read(5000);
    export(2, start_ns);

    let is_nearly = |seen: u64, all: u64| (all - MAY_BE_MISSING..=all).contains(&seen);
    for collector in wanting_all.iter().chain([&collector]) {
        rig::wait_until("every request to be a row or in a tally", || {
            let count = |name| collector.metric(name, &[]) as u64;
            is_nearly(count("deepspan_io_join_received_rows") + count(LEFT_IN_KERNEL), reads + 1)
        });
    }
    wanting_all.iter().for_each(|it| assert_eq!(it.metric(LEFT_IN_KERNEL, &[]), 0.0));
    collector.stop();
    assert!(is_nearly(metrics::histogram(&collector, "block.device_time", "read").count, reads));
    let exported = read_spans(&collector.path("spans.json"));
    let stalled = exported.iter().find(|span| number(*span, keys::OFFSET) == Some(8192)).unwrap();
    assert_eq!(number(stalled, keys::TID), Some(own_tid()));
    assert!(number(stalled, keys::NEIGHBOURS_STALLED_NS).unwrap() >= 150_000_000);
    let mut parents = exported.iter().filter(|span| span.trace_id == 2.into());
    assert!(is_nearly(parents.find_map(|span| number(span, keys::IO_COUNT)).unwrap(), 5000));
}

/// A loop device has a worker for each cgroup, so reads stay fast while another cgroup's write stalls.
#[test]
fn a_slow_request_has_the_same_neighbours_when_their_io_stays_in_the_kernel() {
    require!(rig::is_root(), "root");
    let disk = ScratchDisk::create(1 << 20).unwrap();
    let limit = WriteLimit::create(&format!("deepspan-{}", disk.name()), &disk, u32::MAX);
    require!(limit.is_some(), "the cgroup I/O controller");
    let (file, mut block) = (disk.open_direct().unwrap(), AlignedBlock::default());
    let mut read = || (0..2000).for_each(|_| file.read_exact_at(&mut block.0, 65_536).unwrap());
    let tallying = start(&disk, free_port(), "", "");
    rig::wait_until("reads to stay in the kernel", || {
        (0..5).for_each(|_| read());
        tallying.metric(LEFT_IN_KERNEL, &[]) > 0.0
    });
    let reporting_all = start(&disk, free_port(), "skip_unclaimed: false", "");
    let left_before = tallying.metric(LEFT_IN_KERNEL, &[]);
    let stall = disk.stall_next_write(Duration::from_millis(150)).unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| limit.as_ref().unwrap().write(disk.path()));
        while !writer.is_finished() {
            read();
        }
    });
    stall.join().unwrap();
    assert!(tallying.metric(LEFT_IN_KERNEL, &[]) > left_before);

    let [tallied, exact] = [tallying, reporting_all].map(|mut collector| {
        collector.stop();
        let exported = read_spans(&collector.path("spans.json"));
        let writes = exported.iter().filter(|span| span.name() == b"block write");
        let stalled = writes.filter(|span| span.duration_ns() >= 150_000_000);
        let neighbours = stalled.map(|write| {
            let pids = write.attributes().get(keys::NEIGHBOUR_PROCESS_PID).unwrap();
            assert_eq!(pids.elements().next(), Some(std::process::id().into()));
            number(write, keys::NEIGHBOUR_REQUESTS).unwrap()
        });
        neighbours.sum::<u64>()
    });
    eprintln!("{tallied} neighbours from tallies, {exact} from rows");
    assert!(exact > 64 && tallied.abs_diff(exact) <= exact / 4);
}
