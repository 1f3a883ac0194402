//! The `debug` exporter: telemetry as text, in the Collector's layouts.

mod detailed;
mod normal;
mod text;

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use async_trait::async_trait;
use bytes::Bytes;
use deepspan_core::config::{Node, Section};
use deepspan_core::data::fields::{request, resource_metrics, scope_metrics};
use deepspan_core::data::{Payload, Sender, Signal, wire};
use deepspan_core::engine::{
    Context, Delivery, ExportError, Exporter, ExporterConfig, ExporterFactory,
};
use parking_lot::Mutex;
use serde::Deserialize;

pub const FACTORY: ExporterFactory =
    ExporterFactory { name: "debug", aliases: &["logging"], signals: Signal::ALL, read };

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verbosity {
    #[serde(alias = "Basic")]
    Basic,
    #[serde(alias = "Normal")]
    Normal,
    #[serde(alias = "Detailed")]
    Detailed,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default)]
struct Settings {
    verbosity: Verbosity,
    sampling_initial: u64,
    sampling_thereafter: u64,
    use_internal_logger: bool,
    output_paths: Option<Vec<String>>,
    #[serde(skip)]
    delivery: Delivery,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            verbosity: Verbosity::Basic,
            sampling_initial: 2,
            sampling_thereafter: 1,
            use_internal_logger: true,
            output_paths: None,
            delivery: Delivery::default(),
        }
    }
}

fn read(section: &mut Section<'_>) -> Box<dyn ExporterConfig> {
    let mut settings: Settings = section.read();
    settings.delivery = Delivery::default().read(section);
    if let Some(level) = section.raw("loglevel").and_then(Node::to_text) {
        let (verbosity, name) = match level.to_ascii_lowercase().as_str() {
            "debug" => (Verbosity::Detailed, "detailed"),
            "info" => (Verbosity::Normal, "normal"),
            "warn" | "error" | "dpanic" | "panic" | "fatal" => (Verbosity::Basic, "basic"),
            _ => {
                section.error("loglevel", "must be debug, info, warn or error");
                (settings.verbosity, "basic")
            }
        };
        settings.verbosity = verbosity;
        section.check(!section.has("verbosity"), "loglevel", "cannot be used with `verbosity`");
        section.warn("loglevel", format_args!("is now written `verbosity: {name}`"));
    }
    if let Some(paths) = &settings.output_paths {
        let message = "needs `use_internal_logger: false`";
        section.check(!settings.use_internal_logger, "output_paths", message);
        section.check(!paths.is_empty(), "output_paths", "must not be empty");
    }
    Box::new(settings)
}

impl ExporterConfig for Settings {
    fn takes_profiles(&self) -> bool {
        true
    }

    fn build(&self, context: &Context) -> Result<Arc<dyn Exporter>> {
        Ok(Arc::new(DebugExporter(Arc::new(Printer {
            id: context.id.to_string(),
            settings: self.clone(),
            windows: Mutex::default(),
            outputs: Mutex::default(),
        }))))
    }

    fn delivery(&self) -> Delivery {
        self.delivery.clone()
    }
}

/// The requests of one signal in the current second.
#[derive(Default)]
struct Window {
    start: Option<Instant>,
    count: u64,
}

impl Window {
    fn admit(&mut self, now: Instant, settings: &Settings) -> bool {
        if self.start.is_none_or(|start| now - start >= Duration::from_secs(1)) {
            *self = Self { start: Some(now), count: 0 };
        }
        self.count += 1;
        // Only zero is a multiple of zero, so that setting admits no more.
        let beyond = self.count.saturating_sub(settings.sampling_initial);
        beyond.is_multiple_of(settings.sampling_thereafter)
    }
}

struct DebugExporter(Arc<Printer>);

struct Printer {
    id: String,
    settings: Settings,
    /// By signal.
    windows: Mutex<[Window; 3]>,
    outputs: Mutex<Vec<Box<dyn Write + Send>>>,
}

impl Printer {
    fn print(&self, payload: &Payload) -> io::Result<()> {
        let body = match self.settings.verbosity {
            Verbosity::Basic => None,
            Verbosity::Normal => Some(normal::render(payload)),
            Verbosity::Detailed => Some(detailed::render(payload)),
        };
        let summary = summary(payload);
        if self.settings.use_internal_logger {
            for message in [summary].into_iter().chain(body) {
                tracing::info!(target: crate::DEBUG_LOG_TARGET, exporter = %self.id, "{message}");
            }
            return Ok(());
        }
        let text =
            body.map_or_else(|| format!("{summary}\n"), |body| format!("{summary}\n{body}\n"));
        self.outputs.lock().iter_mut().try_for_each(|output| output.write_all(text.as_bytes()))
    }
}

fn summary(payload: &Payload) -> String {
    let resources = wire::repeated(payload.bytes(), request::RESOURCES);
    let (count, items) = (resources.clone().count(), payload.items());
    match payload.signal() {
        Signal::Traces => format!("Traces\t{{\"resource spans\": {count}, \"spans\": {items}}}"),
        Signal::Logs => format!("Logs\t{{\"resource logs\": {count}, \"log records\": {items}}}"),
        Signal::Metrics => {
            let scopes = resources
                .flat_map(|resource| wire::repeated(resource, resource_metrics::SCOPE_METRICS));
            let metrics =
                scopes.flat_map(|scope| wire::repeated(scope, scope_metrics::METRICS)).count();
            format!(
                "Metrics\t{{\"resource metrics\": {count}, \"metrics\": {metrics}, \"data points\": {items}}}"
            )
        }
    }
}

fn open(path: &str) -> Result<Box<dyn Write + Send>> {
    Ok(match path {
        "stdout" => Box::new(io::stdout()),
        "stderr" => Box::new(io::stderr()),
        _ => {
            let path = path.strip_prefix("file://").unwrap_or(path);
            let file = File::options().create(true).append(true).open(path);
            Box::new(file.with_context(|| format!("cannot open {path}"))?)
        }
    })
}

#[async_trait]
impl Exporter for DebugExporter {
    async fn export_profiles(&self, request: &Bytes, _: &Sender) -> Result<(), ExportError> {
        tracing::info!(exporter = %self.0.id, bytes = request.len(), "Profiles");
        Ok(())
    }

    async fn start(&self) -> Result<()> {
        *self.0.outputs.lock() = match &self.0.settings.output_paths {
            Some(paths) => paths.iter().map(|path| open(path)).collect::<Result<_>>()?,
            None => vec![open("stdout")?],
        };
        Ok(())
    }

    async fn export(&self, payload: &Payload, _: &Sender) -> Result<(), ExportError> {
        let (printer, payload) = (self.0.clone(), payload.clone());
        let signal = payload.signal() as usize;
        if !printer.windows.lock()[signal].admit(Instant::now(), &printer.settings) {
            return Ok(());
        }
        // A terminal or a pipe may be slow to take the text.
        let printed = tokio::task::spawn_blocking(move || printer.print(&payload)).await;
        printed.map_err(ExportError::permanent)?.map_err(ExportError::permanent)
    }

    fn is_incidental(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use deepspan_core::engine::Kind;
    use deepspan_core::testing::{Random, TestSpan, context, read_settings, spans};

    use super::*;

    #[tokio::test]
    async fn text_from_senders_cannot_forge_lines_or_drive_a_terminal() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let yaml = format!(
            "{{verbosity: normal, use_internal_logger: false, output_paths: [{:?}]}}",
            file.path()
        );
        let exporter = read_settings(&FACTORY, &yaml).0.build(&context(Kind::Exporter, "debug"));
        let exporter = exporter.unwrap();
        exporter.start().await.unwrap();
        let span = TestSpan::new(1, 2).name("a\nb").attribute("c", "\x1b[2J");
        exporter.export(&Payload::Traces(spans([span])), &Sender::default()).await.unwrap();
        assert_eq!(
            std::fs::read_to_string(file.path()).unwrap(),
            "Traces\t{\"resource spans\": 1, \"spans\": 1}\n\
             ResourceTraces #0 service.name=test\n\
             ScopeTraces #0 test\n\
             a\\nb 00000000000000000000000000000001 0000000000000002 c=\\u{1b}[2J\n\n"
        );
    }

    #[test]
    fn every_item_of_a_random_request_is_shown() {
        for (seed, &signal) in (0..30).zip(Signal::ALL.iter().cycle()) {
            let payload = Random::new(seed).payload(signal);
            let is_item = |line: &&str| !line.starts_with("Resource") && !line.starts_with("Scope");
            assert_eq!(normal::render(&payload).lines().filter(is_item).count(), payload.items());
            let detailed = detailed::render(&payload);
            let headings = ["\nSpan #", "\nLogRecord #", "DataPoints #"];
            let count = headings.map(|heading| detailed.matches(heading).count());
            assert_eq!(count.iter().sum::<usize>(), payload.items());
        }
    }

    #[test]
    fn sampling_starts_again_each_second() {
        let start = Instant::now();
        for (sampling_thereafter, expected) in
            [(3, vec![0, 1, 4, 7, 10, 11]), (0, vec![0, 1, 10, 11])]
        {
            let settings = Settings { sampling_thereafter, ..Settings::default() };
            let mut window = Window::default();
            let admit =
                |step: &u64| window.admit(start + Duration::from_millis(step * 100), &settings);
            assert_eq!((0..13).filter(admit).collect::<Vec<_>>(), expected);
        }
    }
}
