//! The `nvme` receiver on this machine's kernel, against scratch loop devices.

mod metrics;
mod owners;
mod requests;
mod unclaimed;

use std::process::Command;

use deepspan_bpf::scratch::ScratchDisk;
use deepspan_integration_tests::block_io::{IoSpan, read_io_spans};
use deepspan_integration_tests::{Collector, rig};

fn config(device: &str, settings: &str) -> String {
    format!(
        "
receivers:
  nvme: {{devices: ['{device}'], {settings}}}
exporters:
  file: {{path: spans.json}}
service:
  pipelines:
    traces: {{receivers: [nvme], exporters: [file]}}
"
    )
}

fn trace(disk: &ScratchDisk) -> Collector {
    Collector::start(&config(disk.name(), ""))
}

/// Stopping must drain the rings, so there is nothing to wait for.
fn finish(mut collector: Collector) -> Vec<IoSpan> {
    collector.stop();
    read_io_spans(&collector.path("spans.json"))
}

/// Runs one fio job on `target`, and returns its report.
fn fio(target: &std::path::Path, options: &str) -> serde_json::Value {
    let mut command = Command::new("fio");
    command.args(["--name=job", "--output-format=json", "--thread", "--group_reporting"]);
    let report = rig::run(command.arg("--filename").arg(target).args(options.split_whitespace()));
    let report = &report[report.find('{').expect("a JSON report")..];
    serde_json::from_str::<serde_json::Value>(report).unwrap()["jobs"][0].take()
}

/// Repeats a scenario that counts requests, until the counts that it returns are equal. Some
/// virtual machines' kernels now and then fire no tracepoint for a batch of completions, so a few
/// may be missing from a run. None may ever be extra.
#[track_caller]
fn assert_counts_equal(scenario: impl Fn() -> Vec<(String, u64, u64)>) {
    for _ in 0..8 {
        let mut counts = scenario();
        counts.retain(|(_, seen, expected)| seen != expected);
        if counts.is_empty() {
            return;
        }
        eprintln!("seen and expected differ: {counts:?}");
        assert!(counts.iter().all(|(_, seen, expected)| seen < expected && expected - seen <= 256));
    }
    panic!("the counts were never equal");
}

fn own_tid() -> u64 {
    rustix::thread::gettid().as_raw_pid() as u64
}

/// Returns the thread, with its id, once it is waiting for the disk.
fn spawn_until_blocked(work: impl FnOnce() + Send + 'static) -> (u64, std::thread::JoinHandle<()>) {
    let (tell, told) = std::sync::mpsc::channel();
    let thread = std::thread::spawn(move || {
        tell.send(own_tid()).unwrap();
        work();
    });
    let tid = told.recv().unwrap();
    rig::wait_until("the thread to block", || {
        std::fs::read_to_string(format!("/proc/self/task/{tid}/stat")).unwrap().contains(") D ")
    });
    (tid, thread)
}
