//! OTLP/HTTP, as protobuf or JSON.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use deepspan_core::config::Section;
use deepspan_core::data::{Payload, Sender, Signal, SplitLimits, json};
use deepspan_core::engine::{
    Context, Delivery, ExportError, Exporter, ExporterConfig, ExporterFactory,
};
use deepspan_transport::otlp::{Encoding, PROFILES_HTTP_PATH};
use deepspan_transport::{ClientError, Compression, HttpClient, HttpClientSettings, RpcStatus};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri};
use jiff::Timestamp;
use jiff::fmt::rfc2822::DateTimeParser;
use prost::Message;
use serde::Deserialize;
use serde_json::Value;

pub const FACTORY: ExporterFactory =
    ExporterFactory { name: "otlp_http", aliases: &["otlphttp"], signals: Signal::ALL, read };

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    traces_endpoint: String,
    metrics_endpoint: String,
    logs_endpoint: String,
    profiles_endpoint: String,
    encoding: Encoding,
    retry_statuses: Vec<u16>,
    forward_metadata: bool,
}

struct Settings {
    client: HttpClientSettings,
    urls: Vec<(Signal, Uri)>,
    profiles_url: Option<Uri>,
    encoding: Encoding,
    retry_statuses: Vec<u16>,
    forward_metadata: bool,
    delivery: Delivery,
}

fn read(section: &mut Section<'_>) -> Box<dyn ExporterConfig> {
    let client = HttpClientSettings::read_compressed(section, Compression::Gzip);
    let keys: Keys = section.read();
    let are_errors = keys.retry_statuses.iter().all(|status| (400..600).contains(status));
    section.check(are_errors, "retry_statuses", "must be HTTP statuses from 400 to 599");
    let own = [&keys.traces_endpoint, &keys.metrics_endpoint, &keys.logs_endpoint];
    let base = Some(client.endpoint.as_str()).filter(|base| !base.is_empty());
    if base.is_none() && own.iter().all(|url| url.is_empty()) && keys.profiles_endpoint.is_empty() {
        section.error("endpoint", "is required");
    } else if let Some(Err(problem)) = base.map(HttpClient::url) {
        section.error("endpoint", problem);
    }
    let mut url = |name: &str, own: &str, path: &str| match own {
        "" => HttpClient::url(&format!("{}{path}", base?.trim_end_matches('/'))).ok(),
        _ => HttpClient::url(own).map_err(|it| section.error(&format!("{name}_endpoint"), it)).ok(),
    };
    let profiles_url = url("profiles", &keys.profiles_endpoint, PROFILES_HTTP_PATH);
    let of_signal = |(&signal, own): (&Signal, &String)| {
        Some((signal, url(signal.name(), own, &format!("/v1/{signal}"))?))
    };
    let urls = Signal::ALL.iter().zip(own).filter_map(of_signal).collect();
    let delivery = Delivery::queued(Duration::from_secs(30)).read(section);
    Box::new(Settings {
        client,
        urls,
        profiles_url,
        encoding: keys.encoding,
        retry_statuses: keys.retry_statuses,
        forward_metadata: keys.forward_metadata,
        delivery,
    })
}

impl ExporterConfig for Settings {
    fn takes_profiles(&self) -> bool {
        self.profiles_url.is_some()
    }

    fn build(&self, context: &Context) -> Result<Arc<dyn Exporter>> {
        let client = self.client.build(context)?;
        Ok(Arc::new(OtlpHttp {
            client,
            urls: self.urls.clone(),
            profiles_url: self.profiles_url.clone(),
            encoding: self.encoding,
            retry_statuses: self.retry_statuses.clone(),
            forward_metadata: self.forward_metadata,
        }))
    }

    fn check_signal(&self, signal: Signal) -> Result<()> {
        Ok(url_of(&self.urls, signal).map(drop)?)
    }

    fn delivery(&self) -> Delivery {
        self.delivery.clone()
    }
}

fn url_of(urls: &[(Signal, Uri)], signal: Signal) -> Result<&Uri, ExportError> {
    urls.iter().find(|(own, _)| *own == signal).map(|(_, url)| url).ok_or_else(|| {
        ExportError::permanent(format_args!("neither `endpoint` nor `{signal}_endpoint` is set"))
    })
}

struct OtlpHttp {
    client: HttpClient,
    urls: Vec<(Signal, Uri)>,
    profiles_url: Option<Uri>,
    encoding: Encoding,
    retry_statuses: Vec<u16>,
    forward_metadata: bool,
}

impl OtlpHttp {
    fn classify(&self, status: StatusCode, cause: &str, after: Option<Duration>) -> ExportError {
        let mut message = format!("HTTP {status}");
        if !cause.is_empty() {
            message = format!("{message}: {}", super::quote(cause));
        }
        if matches!(status.as_u16(), 429 | 502..=504)
            || self.retry_statuses.contains(&status.as_u16())
        {
            return ExportError::Retryable { message, after, remaining: None };
        }
        ExportError::Permanent(message)
    }

    fn request(
        &self,
        url: &Uri,
        encoding: Encoding,
        body: Bytes,
        sender: &Sender,
    ) -> Request<Bytes> {
        let mut request = Request::new(body);
        *request.method_mut() = Method::POST;
        *request.uri_mut() = url.clone();
        let content_type = HeaderValue::from_static(encoding.content_type());
        request.headers_mut().insert(CONTENT_TYPE, content_type);
        for (name, value) in
            sender.metadata.iter().filter(|it| self.forward_metadata && outlasts_its_hop(it.0))
        {
            if let (Ok(name), Ok(mut value)) =
                (HeaderName::try_from(name), HeaderValue::try_from(value))
            {
                // It may be a credential, which must follow no redirect.
                value.set_sensitive(true);
                request.headers_mut().append(name, value);
            }
        }
        request
    }

    async fn send(&self, request: Request<Bytes>) -> Result<(), ExportError> {
        match self.client.send(request).await {
            Ok(response) if response.status().is_success() => read_success(&response),
            Ok(response) => Err(self.classify(
                response.status(),
                &error_message(&response),
                retry_after(&response),
            )),
            // The data has arrived, so this is only a warning.
            Err(error @ ClientError::BadBody { status, .. }) if status.is_success() => {
                Err(ExportError::Rejected { count: 0, message: error.to_string() })
            }
            Err(ClientError::BadBody { status, cause }) => {
                Err(self.classify(status, &cause.to_string(), None))
            }
            Err(error) => Err(ExportError::retryable(error)),
        }
    }
}

#[async_trait]
impl Exporter for OtlpHttp {
    async fn export_profiles(&self, request: &Bytes, sender: &Sender) -> Result<(), ExportError> {
        let url = self
            .profiles_url
            .as_ref()
            .ok_or_else(|| ExportError::permanent("it has no endpoint for profiles"))?;
        self.send(self.request(url, Encoding::Proto, request.clone(), sender)).await
    }

    fn gains_from_gathering(&self) -> bool {
        true
    }

    async fn export(&self, payload: &Payload, sender: &Sender) -> Result<(), ExportError> {
        let body = match self.encoding {
            Encoding::Proto => payload.bytes().clone(),
            Encoding::Json => {
                let mut text = Vec::with_capacity(payload.bytes().len() * 3);
                json::encode(payload, &mut text);
                text.into()
            }
        };
        self.send(self.request(url_of(&self.urls, payload.signal())?, self.encoding, body, sender))
            .await
    }

    /// Well under the 20 MiB that a stock server takes, since JSON is several times larger.
    fn request_limits(&self) -> SplitLimits {
        SplitLimits::GRPC
    }
}

fn outlasts_its_hop(header: &str) -> bool {
    let of_one_hop = ["accept", "connection", "expect", "keep-alive", "te", "trailer", "upgrade"];
    !of_one_hop.contains(&header)
        && !["accept-", "content-", "grpc-", "proxy-"].iter().any(|it| header.starts_with(it))
}

fn read_success(response: &Response<Bytes>) -> Result<(), ExportError> {
    match Encoding::of(response.headers()) {
        Some(Encoding::Proto) => super::read_response(response.body()),
        Some(Encoding::Json) => read_json_response(response.body()),
        None => Ok(()),
    }
}

fn read_json_response(body: &[u8]) -> Result<(), ExportError> {
    let response: Value = serde_json::from_slice(body).unwrap_or_default();
    let partial = response.get("partialSuccess").or(response.get("partial_success"));
    let (mut rejected, mut message) = (None, None);
    for (key, value) in partial.and_then(Value::as_object).into_iter().flatten() {
        if key.starts_with("rejected") {
            rejected = value.as_i64().or_else(|| value.as_str()?.parse().ok());
        } else if key == "errorMessage" || key == "error_message" {
            message = value.as_str();
        }
    }
    super::partial_success(rejected.unwrap_or(0), message.unwrap_or_default())
}

/// The message of the `google.rpc.Status` in an error's body, or else the body.
fn error_message(response: &Response<Bytes>) -> String {
    let body = &response.body()[..];
    let message = match Encoding::of(response.headers()) {
        Some(Encoding::Proto) => RpcStatus::decode(body).ok().map(|status| status.message),
        Some(Encoding::Json) => serde_json::from_slice(body)
            .ok()
            .and_then(|status: Value| Some(status.get("message")?.as_str()?.to_owned())),
        None => None,
    };
    message.unwrap_or_else(|| String::from_utf8_lossy(body).into_owned())
}

/// `Retry-After`, which is seconds or a date.
pub(crate) fn retry_after(response: &Response<Bytes>) -> Option<Duration> {
    let value = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || {
        let date = DateTimeParser::new().parse_timestamp(value).ok()?;
        Timestamp::now().duration_until(date).try_into().ok()
    };
    value.parse().ok().map(Duration::from_secs).or_else(until_date).filter(|it| !it.is_zero())
}
