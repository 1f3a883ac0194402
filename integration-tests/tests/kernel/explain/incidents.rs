//! Real incidents on real disks, each of which must get its own verdict.

use std::fs::{File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::process::Command;
use std::time::Duration;

use deepspan_bpf::scratch::{AlignedBlock, Filesystem, ScratchDisk};
use deepspan_core::engine::Now;
use deepspan_core::testing::{TestSpan, spans_of};
use deepspan_integration_tests::rig::{has_program, is_root};
use deepspan_integration_tests::{
    Collector, Process, free_port, http, require, wait_for, wait_until,
};
use serde_json::{Value, json};

use super::{each, explain, report};

const STALL: Duration = Duration::from_millis(150);
/// The threshold in [`QUESTION`].
const SLOW: Duration = Duration::from_millis(50);
const QUESTION: &str = "--slower-than 50ms --group-by customer.id";

/// This thread as an instrumented service, and a deepspan that traces one disk.
pub struct Run {
    collector: Collector,
    port: u16,
    spans: Vec<TestSpan>,
}

impl Run {
    pub fn start(device: &str) -> Self {
        let port = free_port();
        let collector = Collector::start(&format!(
            "
receivers:
  otlp: {{protocols: {{http: {{endpoint: '127.0.0.1:{port}'}}}}}}
  nvme: {{devices: ['{device}']}}
processors: {{io_join: }}
exporters: {{parquet: {{directory: traces}}, file: {{path: traces.jsonl}}}}
service:
  pipelines:
    traces: {{receivers: [otlp, nvme], processors: [io_join], exporters: [parquet, file]}}"
        ));
        Self { collector, port, spans: Vec::new() }
    }

    /// Returns how long `work` took. Only the root span names the customer.
    pub fn request(&mut self, customer: &str, work: impl FnOnce()) -> Duration {
        let (trace, start) = (self.spans.len() as u128 + 1, Now::read().wall_ns);
        work();
        let end = Now::read().wall_ns;
        let tid = rustix::thread::gettid().as_raw_pid();
        let span = |id| TestSpan::new(trace, id).attribute("thread.id", tid);
        self.spans.push(span(2).parent(1).times(start, end));
        self.spans.push(span(1).times(start - 1, end + 1).attribute("customer.id", customer));
        Duration::from_nanos(end - start)
    }

    /// A request whose fsync of `file` waits for a journal write that stalls.
    pub fn stalled_commit(&mut self, disk: &ScratchDisk, file: &File, stall: Duration) {
        rustix::fs::syncfs(file).unwrap();
        let thawing = disk.stall_next_write(stall).unwrap();
        self.request("ada", || {
            // With no data to write, the commit is all that fsync waits for.
            file.set_permissions(Permissions::from_mode(0o600)).unwrap();
            file.sync_all().unwrap();
        });
        thawing.join().unwrap();
    }

    pub fn has_exported(&self) -> bool {
        self.collector.path("traces.jsonl").metadata().is_ok_and(|file| file.len() > 0)
    }

    fn export(&mut self) {
        let resource =
            [("service.name", "shop".into()), ("process.pid", std::process::id().into())];
        http::send_spans(self.port, spans_of(&resource, std::mem::take(&mut self.spans)));
    }

    /// The report, which must be the same from both exporters.
    pub fn finish(mut self, flags: &str) -> Value {
        self.export();
        self.collector.stop();
        println!("{}", explain(&self.collector.path("traces"), flags));
        let from_parquet = report(&self.collector.path("traces"), flags);
        let from_json = report(&self.collector.path("traces.jsonl"), flags);
        assert_eq!(from_parquet["groups"], from_json["groups"]);
        assert_eq!(each(&from_parquet["verdicts"], "cause"), each(&from_json["verdicts"], "cause"));
        from_parquet
    }
}

pub fn read_block(disk: &File, block: u64) {
    disk.read_exact_at(&mut AlignedBlock::default().0, block * 4096).unwrap();
}

pub fn write_block(disk: &File, block: u64) {
    disk.write_all_at(&AlignedBlock::default().0, block * 4096).unwrap();
}

#[test]
fn stalls_of_an_idle_disk_name_exactly_their_customers_and_blame_the_device() {
    require!(is_root(), "root");
    let disk = ScratchDisk::create(16 << 20).unwrap();
    let file = disk.open_direct().unwrap();
    let mut run = Run::start(disk.name());
    // The machine may add stalls of its own. The service's clock says which requests can have one.
    let mut delayed = [0; 10];
    for number in 0..100 {
        let stall = [17, 44, 87].contains(&number).then(|| disk.stall_next_write(STALL).unwrap());
        let took = run.request(&format!("c{}", number % 10), || write_block(&file, number));
        match stall {
            Some(thawing) => thawing.join().unwrap(),
            None => delayed[number as usize % 10] += u64::from(took >= SLOW),
        }
    }
    let report = run.finish(QUESTION);
    let traces = |customer: &str| {
        let mut groups = report["groups"].as_array().unwrap().iter();
        groups.find(|it| it["value"] == customer).map_or(0, |it| it["traces"].as_u64().unwrap())
    };
    for (number, staged) in [0, 0, 0, 0, 1, 0, 0, 2, 0, 0].into_iter().enumerate() {
        let allowed = staged..=staged + delayed[number];
        assert!(allowed.contains(&traces(&format!("c{number}"))), "c{number}: {report}");
    }
    assert!(each(&report["groups"], "value").iter().all(|it| it.starts_with('c')), "{report}");
    let causes = each(&report["verdicts"], "cause");
    assert!(causes == ["device"] || delayed != [0; 10] && causes.contains(&"device"), "{causes:?}");
}

#[test]
fn a_healthy_run_gets_no_verdict() {
    require!(is_root(), "root");
    let disk = ScratchDisk::create(16 << 20).unwrap();
    let file = disk.open_direct().unwrap();
    let mut run = Run::start(disk.name());
    let request = |block| {
        run.request("ada", || {
            write_block(&file, block);
            read_block(&file, block);
        })
    };
    // Healthy is whatever this machine took, by the service's own clock.
    let slow_ms = (0..50).map(request).fold(SLOW, Duration::max).as_millis() + 1;
    let report = run.finish(&format!("--slower-than {slow_ms}ms --group-by customer.id"));
    // Some kernels skip a tracepoint now and then, so a completion may be missing.
    assert!((90..=100).contains(&report["io"]["count"].as_u64().unwrap()));
    assert_eq!((&report["verdicts"], &report["groups"]), (&json!([]), &json!([])));
}

#[test]
fn an_fsync_that_waits_for_the_journal_blames_the_journal() {
    require!(is_root(), "root");
    let disk = ScratchDisk::create(64 << 20).unwrap();
    let mounted = disk.mount(Filesystem::Ext4).unwrap();
    let file = File::create(mounted.path().join("orders")).unwrap();
    let mut run = Run::start(disk.name());
    run.stalled_commit(&disk, &file, STALL);
    let report = run.finish(QUESTION);
    assert_eq!(report["verdicts"][0]["cause"], "flush_or_journal");
    assert!(report["verdicts"][0]["summary"].as_str().unwrap().contains("journal"));
    assert_eq!(each(&report["groups"], "value"), ["ada"]);
}

#[test]
fn a_bulk_reader_that_delays_small_reads_is_named_with_its_queue() {
    require!(is_root() && has_program("fio"), "root and fio");
    let disk = ScratchDisk::create(1 << 30).unwrap();
    let file = disk.open_direct().unwrap();
    let mut run = Run::start(disk.name());
    // The receiver learns what is normal for small reads.
    (0..1000).for_each(|block| read_block(&file, block));
    let job = "--name=bulk --thread --readonly --rw=read --direct=1 --ioengine=libaio --bs=1m --iodepth=100 \
               --time_based --runtime=120 --filename";
    let bulk = Process::spawn(Command::new("fio").args(job.split_whitespace()).arg(disk.path()));
    wait_until("the bulk reader", || disk.in_flight().unwrap() > 30);
    let mut delayed = 0;
    wait_until("delayed reads", || {
        let took = run.request("ada", || read_block(&file, delayed));
        delayed += u64::from(took > Duration::from_millis(3));
        delayed == 20
    });
    let pid = bulk.pid();
    drop(bulk);

    let report = run.finish("--slower-than 2ms --group-by customer.id");
    let verdict = &report["verdicts"][0];
    assert_eq!((&verdict["cause"], &verdict["queues"]), (&json!("neighbour"), &json!([0])));
    assert_eq!(verdict["summary"], format!("fio (pid {pid}) was filling {} queue 0.", disk.name()));
    assert_eq!(each(&report["groups"], "cause"), ["neighbour"]);
}

#[test]
fn doctor_reports_how_a_running_deepspan_joins_each_service() {
    require!(is_root(), "root");
    let disk = ScratchDisk::create(16 << 20).unwrap();
    let file = disk.open_direct().unwrap();
    let mut run = Run::start(disk.name());
    for block in 0..20 {
        run.request("ada", || read_block(&file, block));
    }
    run.export();
    let address = format!("127.0.0.1:{}", run.collector.metrics_port);
    let doctor = || {
        let mut command = Command::new(deepspan_integration_tests::rig::deepspan_binary());
        let output = command.args(["doctor", "--metrics", &address]).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        (output.status.success(), text.split_whitespace().collect::<Vec<_>>().join(" "))
    };
    let (succeeded, text) =
        wait_for("the join", || Some(doctor()).filter(|(_, text)| text.contains("% by thread")));
    let expected =
        "I/Os: 0% by context, 100% by thread, 0% by connection, 0% by process, 0% not joined";
    assert!(succeeded && text.contains("ok shop") && text.contains(expected), "{text}");

    run.collector.stop();
    let (succeeded, text) = doctor();
    assert!(!succeeded && text.contains("FAIL metrics cannot read"), "{text}");
}
