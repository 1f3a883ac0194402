//! Scoring the join against applications that say which I/O is whose.
//!
//! An application does one direct I/O in a span and puts its offset in the span's attribute
//! `truth.offset`, or else serves the `url.path` `/write/OFFSET`. No two spans use the same offset,
//! and I/O at any other belongs to no span.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::io::Write;
use std::process::Command;

use deepspan_bpf::scratch::ScratchDisk;
use deepspan_core::data::io::keys;
use deepspan_core::data::{SpanContext, SpanRef, Spans};

use crate::process::read_spans;
use crate::{Collector, free_port, rig};

pub const TRUTH_OFFSET: &str = "truth.offset";
pub const KEEP_ALL: &str = "{name: all, type: always_sample}";
const DISK_BYTES: u64 = 1 << 30;

/// A scratch disk, and a deepspan that joins its I/O and writes the result to a file. Needs root.
pub struct Stage {
    pub collector: Collector,
    pub disk: ScratchDisk,
    pub http_port: u16,
    pub grpc_port: u16,
}

impl Stage {
    /// Keeps every trace.
    pub fn start() -> Self {
        Self::start_with("127.0.0.1", KEEP_ALL)
    }

    /// Listens on `address`, and keeps the traces that the tail sampling `policy` wants.
    pub fn start_with(address: &str, policy: &str) -> Self {
        Self::start_as(Command::new(rig::deepspan_binary()), address, policy)
    }

    /// Like [`start_with`](Self::start_with), with deepspan run by `command`. It also serves gRPC
    /// on the unix socket `otlp.sock` in its directory.
    pub fn start_as(command: Command, address: &str, policy: &str) -> Self {
        let disk = ScratchDisk::create(DISK_BYTES).expect("a scratch disk");
        let (http_port, grpc_port, name) = (free_port(), free_port(), disk.name());
        let collector = Collector::start_with(
            command,
            &format!(
                "
receivers:
  otlp:
    protocols:
      http: {{endpoint: '{address}:{http_port}'}}
      grpc: {{endpoint: '{address}:{grpc_port}'}}
  otlp/unix:
    protocols:
      grpc: {{endpoint: otlp.sock, transport: unix}}
  nvme: {{devices: [{name}]}}
processors:
  io_join:
  tail_sampling: {{decision_wait: 10s, policies: [{policy}]}}
exporters:
  file: {{path: traces.json}}
service:
  pipelines:
    traces:
      receivers: [otlp, otlp/unix, nvme]
      processors: [io_join, tail_sampling]
      exporters: [file]
"
            ),
        );
        Self { collector, disk, http_port, grpc_port }
    }

    /// Points a stock SDK at the OTLP/HTTP port, as the service `service`.
    pub fn configure<'a>(&self, command: &'a mut Command, service: &str) -> &'a mut Command {
        command
            .env("OTEL_SERVICE_NAME", service)
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://127.0.0.1:{}", self.http_port))
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
            .env("OTEL_EXPORTER_OTLP_TIMEOUT", "100000")
            .env("OTEL_BSP_MAX_QUEUE_SIZE", "100000")
            .env("OTEL_METRICS_EXPORTER", "none")
            .env("OTEL_LOGS_EXPORTER", "none")
            .env("no_proxy", "*")
    }

    /// The Python service of `apps/python`, started through `wrapper`, such as `unshare --pid`.
    pub fn python_service(&self, wrapper: &[&str], arguments: &str) -> Command {
        let mut command = Command::new("env");
        command.args(wrapper).arg(rig::python());
        command.arg(rig::repository("integration-tests/apps/python/service.py"));
        command.arg(self.disk.path()).args(arguments.split_whitespace());
        self.configure(&mut command, "python");
        command
    }

    /// Stops deepspan, which decides all that it holds, and returns what it exported.
    pub fn finish(&mut self) -> Spans {
        self.collector.stop();
        read_spans(&self.collector.path("traces.json"))
    }
}

/// The integer attribute `key` of `span`.
pub fn number(span: SpanRef<'_>, key: &str) -> Option<u64> {
    span.attributes().get(key)?.to_string().parse().ok()
}

fn true_offset(span: SpanRef<'_>) -> Option<u64> {
    let in_path =
        || span.attributes().get("url.path")?.as_str()?.strip_prefix("/write/")?.parse().ok();
    number(span, TRUTH_OFFSET).or_else(in_path)
}

#[derive(Debug, Default)]
pub struct Score {
    /// The I/O that was done inside spans.
    pub expected: usize,
    /// I/O spans under exactly the span that did the I/O, and under any other.
    pub right: usize,
    pub wrong: usize,
    /// Parented I/O spans by `block.join.method`.
    pub methods: BTreeMap<String, usize>,
}

impl Score {
    #[track_caller]
    pub fn of(spans: &Spans) -> Self {
        Self::among(spans.iter())
    }

    /// Like [`of`](Self::of), for some of the spans.
    #[track_caller]
    pub fn among<'a>(spans: impl Iterator<Item = SpanRef<'a>> + Clone) -> Self {
        let claim = |span| Some((true_offset(span)?, span.context()));
        let truth: HashMap<u64, SpanContext> = spans.clone().filter_map(claim).collect();
        let mut score = Self { expected: truth.len(), ..Self::default() };
        let mut seen = HashSet::new();
        for io in spans.filter(|span| span.scope.is_hardware()) {
            let Some(offset) = number(io, keys::OFFSET) else { continue };
            let owner = truth.get(&offset);
            // A slow one also leaves by itself, if its process has yet to send a span.
            if io.parent_span_id.is_empty() {
                continue;
            }
            assert!(owner.is_none() || seen.insert(offset), "the I/O at {offset} came twice");
            let parent = SpanContext { trace_id: io.trace_id, span_id: io.parent_span_id };
            *if owner == Some(&parent) { &mut score.right } else { &mut score.wrong } += 1;
            let method = io.attributes().get(keys::JOIN_METHOD).expect("a join method");
            if owner != Some(&parent) {
                // Shown if the test fails.
                println!("by {method}, the I/O at {offset} of {owner:?} is under {parent:?}");
            }
            *score.methods.entry(method.to_string()).or_default() += 1;
        }
        score
    }

    /// The share of parented I/O whose parent is right. With none parented it is not a number,
    /// which reaches no floor.
    pub fn precision(&self) -> f64 {
        self.right as f64 / (self.right + self.wrong) as f64
    }

    /// The share of the I/O done inside spans that is under the right one.
    pub fn recall(&self) -> f64 {
        self.right as f64 / self.expected as f64
    }

    /// Prints a row of the table in docs/join.md, and fails unless `expected` spans did I/O and
    /// the `precision` and `recall` were reached.
    #[track_caller]
    pub fn require(&self, case: &str, expected: usize, precision: f64, recall: f64) {
        assert!(precision > 0.0 && recall > 0.0, "{case}: a floor of zero cannot fail");
        self.report(case, expected);
        assert!(self.precision() >= precision && self.recall() >= recall, "{case}: {self:?}");
    }

    /// For a service that gives the join too little to go on: fails if more than one I/O in 200
    /// was given to the wrong span. The caller checks that the join saw the I/O at all.
    #[track_caller]
    pub fn require_no_guessing(&self, case: &str, expected: usize) {
        self.report(case, expected);
        assert!(self.wrong * 200 <= expected, "{case}: {self:?}");
    }

    #[track_caller]
    fn report(&self, case: &str, expected: usize) {
        print_row(format_args!("{case} | {self}"));
        assert_eq!(self.expected, expected, "{case}: spans that did I/O");
    }
}

/// Prints a row of a table in the docs, directly, as the harness hides what a passing test prints.
pub fn print_row(cells: fmt::Arguments<'_>) {
    let _ = std::io::stderr().write_all(format!("\n| {cells} |\n").as_bytes());
}

impl fmt::Display for Score {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let methods = self.methods.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let (precision, recall) = (self.precision() * 100.0, self.recall() * 100.0);
        if precision.is_nan() {
            return write!(f, "none | {} | no parents | 0%", self.expected);
        }
        write!(f, "{methods} | {} | {precision:.2}% | {recall:.2}%", self.expected)
    }
}
