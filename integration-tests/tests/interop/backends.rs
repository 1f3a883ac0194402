//! A real Jaeger and a real Prometheus behind deepspan.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use deepspan_bpf::scratch::{AlignedBlock, ScratchDisk};
use deepspan_core::data::{Signal, SpanId, TraceId, json};
use deepspan_core::engine::Now;
use deepspan_core::testing::{TestSpan, spans_of};
use deepspan_integration_tests::reference;
use deepspan_integration_tests::rig::{cached, has_program, is_root, run};
use deepspan_integration_tests::{Collector, Process, free_port, http, require, wait_for};
use serde_json::Value;

fn get_json(port: u16, path: &str) -> Option<Value> {
    let answer = http::get(port, path).ok().filter(|answer| answer.status() == 200)?;
    serde_json::from_slice(&answer.body).ok()
}

fn start_jaeger(otlp_port: u16, query_port: u16) -> Collector {
    let config = format!(
        "
receivers:
  otlp: {{protocols: {{grpc: {{endpoint: '127.0.0.1:{otlp_port}'}}}}}}
exporters:
  jaeger_storage_exporter: {{trace_storage: memory}}
extensions:
  jaeger_storage: {{backends: {{memory: {{memory: {{max_traces: 100}}}}}}}}
  jaeger_query:
    storage: {{traces: memory}}
    http: {{endpoint: '127.0.0.1:{query_port}'}}
    grpc: {{endpoint: '127.0.0.1:{}'}}
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces: {{receivers: [otlp], exporters: [jaeger_storage_exporter]}}
",
        free_port()
    );
    Collector::start_with(Command::new(reference::jaeger()), &config)
}

#[test]
fn jaeger_shows_a_stalled_write_under_the_span_that_waited_for_it() {
    require!(is_root() && has_program("go"), "root and Go");
    let [http_port, otlp_port, query_port] = [(); 3].map(|()| free_port());
    let _jaeger = start_jaeger(otlp_port, query_port);
    let disk = ScratchDisk::create(1 << 20).unwrap();
    let mut collector = Collector::start(&format!(
        "
receivers:
  otlp: {{protocols: {{http: {{endpoint: '127.0.0.1:{http_port}'}}}}}}
  nvme: {{devices: [{}]}}
processors:
  io_join:
  tail_sampling:
    policies: [{{name: slow-io, type: io_latency, io_latency: {{threshold: 100ms}}}}]
exporters:
  otlp_grpc: {{endpoint: '127.0.0.1:{otlp_port}', tls: {{insecure: true}}, timeout: 60s}}
service:
  pipelines:
    traces: {{receivers: [otlp, nvme], processors: [io_join, tail_sampling], exporters: [otlp_grpc]}}
",
        disk.name()
    ));

    let device = disk.open_direct().unwrap();
    let stall = disk.stall_next_write(Duration::from_millis(150)).unwrap();
    let start_ns = Now::read().wall_ns;
    device.write_all_at(&AlignedBlock::default().0, 8192).unwrap();
    let thread_id = rustix::thread::gettid().as_raw_nonzero().get();
    let span = TestSpan::new(u128::MAX, 7)
        .times(start_ns, Now::read().wall_ns)
        .attribute("thread.id", thread_id);
    stall.join().unwrap();
    let resource = [("service.name", "shop".into()), ("process.pid", std::process::id().into())];
    http::send_spans(http_port, spans_of(&resource, [span]));
    collector.stop();

    let trace = wait_for("Jaeger to return both spans", || {
        let found = get_json(query_port, &format!("/api/traces/{}", TraceId::from(u128::MAX)))?;
        Some(found["data"][0].clone()).filter(|trace| trace["spans"][1].is_object())
    });
    let spans = trace["spans"].as_array().unwrap();
    let write = spans.iter().find(|span| span["operationName"] == "block write").unwrap();
    assert_eq!(write["references"][0]["refType"], "CHILD_OF");
    assert_eq!(write["references"][0]["spanID"], SpanId::from(7).to_string());
    assert_eq!(trace["processes"][write["processID"].as_str().unwrap()]["serviceName"], "shop");
    assert!(write["duration"].as_u64().unwrap() >= 150_000);
    let tags = write["tags"].as_array().unwrap();
    assert!(tags.iter().any(|tag| tag["key"] == "block.offset" && tag["value"] == 8192));
}

/// Unpacked and not installed, since installing the package starts a service.
fn prometheus() -> PathBuf {
    let unpacked = cached("prometheus", &[], |directory| {
        let script = "apt-get download prometheus && dpkg -x prometheus_*.deb .";
        run(Command::new("sh").args(["-c", script]).current_dir(directory));
    });
    unpacked.join("usr/bin/prometheus")
}

#[test]
fn prometheus_scrapes_the_exporter_and_the_self_metrics() {
    require!(has_program("apt-get"), "Debian or Ubuntu");
    let [http_port, exporter_port, query_port] = [(); 3].map(|()| free_port());
    let collector = Collector::start(&format!(
        "
receivers:
  otlp: {{protocols: {{http: {{endpoint: '127.0.0.1:{http_port}'}}}}}}
exporters:
  prometheus: {{endpoint: '127.0.0.1:{exporter_port}', enable_open_metrics: true}}
service:
  pipelines:
    metrics: {{receivers: [otlp], exporters: [prometheus]}}
"
    ));
    let metrics =
        json::decode(Signal::Metrics, include_bytes!("../../fixtures/prometheus/metrics.json"))
            .unwrap();
    http::send(http_port, &metrics);

    let targets = format!("['127.0.0.1:{exporter_port}', '127.0.0.1:{}']", collector.metrics_port);
    let job = format!(
        "{{job_name: deepspan, scrape_interval: 2s, static_configs: [targets: {targets}]}}"
    );
    fs::write(collector.path("prometheus.yaml"), format!("scrape_configs: [{job}]")).unwrap();
    let _prometheus =
        Process::spawn(Command::new(prometheus()).current_dir(collector.path("")).args([
            "--config.file=prometheus.yaml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address=127.0.0.1:{query_port}"),
        ]));

    let value = |query: &str| {
        wait_for(query, || {
            let answer = get_json(query_port, &format!("/api/v1/query?query={query}"))?;
            answer["data"]["result"][0]["value"][1].as_str()?.parse::<f64>().ok()
        })
    };
    assert_eq!(value("requests_total"), 5.0);
    assert_eq!(value("max(latency_milliseconds_bucket)"), 2_000_006.0);
    assert_eq!(value("otelcol_exporter_sent_metric_points"), metrics.items() as f64);
    assert_eq!(value("sum(max_over_time(up%5B1h%5D))"), 2.0);
}
