//! What is measured.

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http,
    Grpc,
}

impl Protocol {
    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Grpc => "grpc",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Forward,
    /// Keeps the 1% of traces that failed, deciding after this many seconds.
    Sample {
        window: u64,
    },
    /// `attributes`, `filter` and `transform` in a row.
    Edit,
}

impl Work {
    pub fn name(self) -> &'static str {
        match self {
            Self::Forward => "forward",
            Self::Sample { .. } => "sample",
            Self::Edit => "edit",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Case {
    pub work: Work,
    pub protocol: Protocol,
    /// Used in both directions.
    pub compression: &'static str,
    pub spans_per_request: usize,
    pub connections: usize,
    /// None leaves the number of threads to the subject.
    pub threads: Option<usize>,
    /// The sampler keeps its window on disk.
    pub is_stored: bool,
    /// Multiplies the rate of requests.
    pub speed: usize,
}

const BASE: Case = Case {
    work: Work::Forward,
    protocol: Protocol::Http,
    compression: "none",
    spans_per_request: 512,
    connections: 1,
    threads: None,
    is_stored: false,
    speed: 1,
};

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for protocol in [Protocol::Http, Protocol::Grpc] {
        let base = Case { protocol, ..BASE };
        cases.extend(["none", "gzip", "zstd"].map(|compression| Case { compression, ..base }));
        cases.extend([32, 1].map(|spans_per_request| Case { spans_per_request, ..base }));
        cases.extend([50, 500].map(|connections| Case { connections, ..base }));
    }
    cases.extend([1, 10].map(|window| Case { work: Work::Sample { window }, ..BASE }));
    cases.extend([1, 2, 10].map(|threads| Case {
        work: Work::Sample { window: 1 },
        threads: Some(threads),
        ..BASE
    }));
    cases.push(Case { work: Work::Sample { window: 10 }, is_stored: true, ..BASE });
    cases.push(Case { work: Work::Edit, ..BASE });
    cases
}

pub fn idle() -> Case {
    Case { work: Work::Sample { window: 10 }, ..BASE }
}

impl Case {
    pub fn name(&self) -> String {
        let work = match self.work {
            Work::Sample { window } if self.is_stored => format!("stored-{window}s"),
            Work::Sample { window } => format!("sample-{window}s"),
            work => work.name().to_owned(),
        };
        let Self { compression, spans_per_request, connections, .. } = self;
        let threads = self.threads.map(|threads| format!("/t{threads}")).unwrap_or_default();
        format!(
            "{work}/{}/{compression}/{spans_per_request}x{connections}{threads}",
            self.protocol.name()
        )
    }

    /// At speed 1, low enough for every subject to keep up on two cores.
    pub fn requests_per_second(&self) -> usize {
        (51_200 / self.spans_per_request).min(2000) * self.speed
    }

    /// These fill the window and use each connection, so that the steady state is measured.
    pub fn warm_up_requests(&self) -> usize {
        let seconds = if let Work::Sample { window } = self.work { window as usize + 2 } else { 1 };
        (seconds * self.requests_per_second()).max(self.connections)
    }

    /// A whole window at least, which takes in a garbage collector's cycle.
    pub fn measured_requests(&self) -> usize {
        let seconds = if let Work::Sample { window } = self.work { window as usize } else { 0 };
        seconds.max(4) * self.requests_per_second()
    }

    /// The same text serves deepspan and the Collector.
    pub fn config(&self, grpc_port: u16, http_port: u16, backend_port: u16) -> String {
        let (processors, order) = match self.work {
            Work::Forward => (String::new(), ""),
            Work::Sample { window } => (sampler(window), "tail_sampling, batch"),
            Work::Edit => (EDITORS.to_owned(), "attributes, filter, transform"),
        };
        let (protocol, compression) = (self.protocol.name(), self.compression);
        format!(
            "receivers:
  otlp:
    protocols:
      grpc: {{endpoint: '127.0.0.1:{grpc_port}'}}
      http: {{endpoint: '127.0.0.1:{http_port}'}}
processors:{processors}
exporters:
  otlp_{protocol}:
    endpoint: http://127.0.0.1:{backend_port}
    compression: {compression}
    tls: {{insecure: true}}
service:
  pipelines:
    traces: {{receivers: [otlp], processors: [{order}], exporters: [otlp_{protocol}]}}
"
        )
    }
}

fn sampler(window: u64) -> String {
    format!(
        "
  batch:
  tail_sampling:
    decision_wait: {window}s
    num_traces: 200000
    policies:
      - {{name: errors, type: status_code, status_code: {{status_codes: [ERROR]}}}}
      - {{name: slow, type: latency, latency: {{threshold_ms: 5000}}}}"
    )
}

const EDITORS: &str = r#"
  attributes:
    actions:
      - {key: deployment.tier, value: gold, action: upsert}
      - {key: client.address, action: delete}
  filter:
    traces:
      span: ['attributes["http.route"] == "/healthz"']
  transform:
    trace_statements:
      - set(span.attributes["failed"], true) where span.attributes["http.response.status_code"] >= 500
      - delete_key(span.attributes, "user_agent.original")"#;
