//! The settings that the Kafka receiver and exporter share, as librdkafka properties.

use bytes::Bytes;
use deepspan_core::config::{GoDuration, Secret, Section};
use deepspan_core::data::{Payload, Signal, json};
use deepspan_core::engine::{ComponentId, Context};
use deepspan_core::telemetry::LogThrottle;
use deepspan_core::text::printable;
use serde::Deserialize;

/// librdkafka properties. Values may be secrets.
pub type Properties = Vec<(&'static str, String)>;

/// The Collector's topic for `signal`, where the config names none.
pub fn default_topic(signal: Signal) -> &'static str {
    match signal {
        Signal::Traces => "otlp_spans",
        Signal::Metrics => "otlp_metrics",
        Signal::Logs => "otlp_logs",
    }
}

/// A duration as librdkafka's `.ms` properties take it, rounded down.
pub fn milliseconds(duration: GoDuration) -> String {
    duration.0.as_millis().to_string()
}

/// Logs why brokers cannot be reached, which the errors of single messages do not say.
pub struct FaultLog {
    component: ComponentId,
    throttle: LogThrottle,
}

impl FaultLog {
    /// A log whose lines name the component of `context`.
    pub fn new(context: &Context) -> Self {
        Self { component: context.id.clone(), throttle: LogThrottle::default() }
    }

    /// Warns of a reason that librdkafka gave, at most once every ten seconds.
    pub fn log(&self, reason: &str) {
        // The client follows each cause with a summary that would use up the throttle.
        if !reason.contains("brokers are down") && self.throttle.allow() {
            tracing::warn!(component = %self.component, reason = %printable(reason), "Kafka cannot be reached");
        }
    }
}

/// How an export request is written in a Kafka message.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Encoding {
    /// Protobuf, as OTLP sends it.
    #[default]
    OtlpProto,
    /// OTLP/JSON.
    OtlpJson,
}

impl Encoding {
    /// The value of one message. For protobuf, nothing is copied.
    pub fn encode(self, payload: &Payload) -> Bytes {
        match self {
            Self::OtlpProto => payload.bytes().clone(),
            Self::OtlpJson => {
                let mut text = Vec::new();
                json::encode(payload, &mut text);
                text.into()
            }
        }
    }

    /// Reads and validates the value of one message.
    pub fn decode(self, signal: Signal, message: &[u8]) -> anyhow::Result<Payload> {
        Ok(match self {
            Self::OtlpProto => Payload::parse(signal, Bytes::copy_from_slice(message))?,
            Self::OtlpJson => json::decode(signal, message)?,
        })
    }
}

/// Which brokers to reach, and with what credentials.
#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct ClientSettings {
    brokers: Vec<String>,
    client_id: String,
    rack_id: String,
    conn_idle_timeout: GoDuration,
    dial_timeout: GoDuration,
    #[serde(skip)]
    security: Properties,
    #[serde(skip)]
    metadata: MetadataKeys,
}

impl Default for ClientSettings {
    fn default() -> Self {
        Self {
            brokers: vec!["localhost:9092".into()],
            client_id: "otel-collector".into(),
            rack_id: String::new(),
            conn_idle_timeout: GoDuration::from_secs(540),
            dial_timeout: GoDuration::from_secs(10),
            security: Properties::new(),
            metadata: MetadataKeys::default(),
        }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct MetadataKeys {
    refresh_interval: Option<GoDuration>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Sasl {
    mechanism: String,
    username: String,
    password: Secret,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tls {
    insecure: bool,
    insecure_skip_verify: bool,
    ca_file: String,
    ca_pem: String,
    cert_file: String,
    cert_pem: String,
    key_file: String,
    key_pem: Secret,
}

impl ClientSettings {
    /// Reads the keys that both components have, including `tls`, `auth` and `metadata`.
    pub fn read(section: &mut Section<'_>) -> Self {
        let mut settings: Self = section.read();
        section.check(!settings.brokers.is_empty(), "brokers", "at least one is needed");
        section
            .ignore(&["protocol_version", "use_leader_epoch"], "it is negotiated with the broker");
        section.ignore(&["profiles"], "deepspan has no profiles pipelines");
        let metadata = section.nested("metadata", |metadata| {
            metadata.ignore(
                &["full", "retry"],
                "metadata is fetched as needed, and retried without limit",
            );
            metadata.read()
        });
        settings.metadata = metadata.unwrap_or_default();
        let tls = section.nested("tls", read_tls).flatten();
        let sasl = section.nested("auth", |auth| {
            auth.reject(&["kerberos"], "use `sasl` or mutual TLS");
            auth.nested("sasl", read_sasl)
        });
        let protocol = match (&tls, sasl.as_ref().and_then(Option::as_ref)) {
            (None, None) => "plaintext",
            (Some(_), None) => "ssl",
            (None, Some(_)) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        settings.security = tls.into_iter().chain(sasl.flatten()).flatten().collect();
        settings.security.push(("security.protocol", protocol.into()));
        settings
    }

    /// What to configure the client with. Empty values are left out.
    pub fn properties(&self) -> Properties {
        let mut properties = vec![
            ("bootstrap.servers", self.brokers.join(",")),
            ("client.id", self.client_id.clone()),
            ("client.rack", self.rack_id.clone()),
            ("connections.max.idle.ms", milliseconds(self.conn_idle_timeout)),
            (
                "socket.connection.setup.timeout.ms",
                milliseconds(self.dial_timeout.max(GoDuration::from_secs(1))),
            ),
            ("socket.nagle.disable", "true".into()),
            ("enable.metrics.push", "false".into()),
        ];
        let refresh = self.metadata.refresh_interval.map(milliseconds);
        properties.extend(refresh.map(|interval| ("topic.metadata.refresh.interval.ms", interval)));
        properties.extend(self.security.iter().cloned());
        properties.retain(|(_, value)| !value.is_empty());
        properties
    }
}

fn read_sasl(section: &mut Section<'_>) -> Properties {
    let Sasl { mechanism, username, password } = section.read();
    section.reject(&["aws_msk", "oauthbearer_token_source"], "use PLAIN or SCRAM");
    let is_known = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"].contains(&mechanism.as_str());
    section.check(is_known, "mechanism", "must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512");
    section.check(
        !username.is_empty() && !password.is_empty(),
        "",
        "needs `username` and `password`",
    );
    vec![
        ("sasl.mechanism", mechanism),
        ("sasl.username", username),
        ("sasl.password", password.expose().into()),
    ]
}

/// None if the block switches TLS off.
fn read_tls(section: &mut Section<'_>) -> Option<Properties> {
    let tls: Tls = section.read();
    section.reject(
        &[
            "server_name_override",
            "include_system_ca_certs_pool",
            "min_version",
            "max_version",
            "cipher_suites",
            "curve_preferences",
            "reload_interval",
        ],
        "the Kafka client has no such setting",
    );
    let is_on = !tls.insecure || !tls.ca_file.is_empty() || !tls.ca_pem.is_empty();
    is_on.then(|| {
        vec![
            ("enable.ssl.certificate.verification", (!tls.insecure_skip_verify).to_string()),
            (
                "ssl.endpoint.identification.algorithm",
                if tls.insecure_skip_verify { "none" } else { "https" }.into(),
            ),
            ("ssl.ca.location", tls.ca_file),
            ("ssl.ca.pem", tls.ca_pem),
            ("ssl.certificate.location", tls.cert_file),
            ("ssl.certificate.pem", tls.cert_pem),
            ("ssl.key.location", tls.key_file),
            ("ssl.key.pem", tls.key_pem.expose().into()),
        ]
    })
}
