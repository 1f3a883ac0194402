//! The `file_storage` extension: a checksummed log on disk for each sending queue.

mod format;
mod log;
mod quarantine;
#[cfg(test)]
mod tests;

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use deepspan_core::config::{GoDuration, Section};
use deepspan_core::data::Signal;
use deepspan_core::engine::export::{Recovered, Storage};
use deepspan_core::engine::{
    Capabilities, ComponentId, Context, Extension, ExtensionConfig, ExtensionFactory,
};
use serde::Deserialize;

pub use self::format::{Header, Piece, scan};
use self::log::{Log, LogSettings};
use self::quarantine::Quarantine;

/// Registers the extension as `file_storage`.
pub const FACTORY: ExtensionFactory =
    ExtensionFactory { name: "file_storage", aliases: &[], signals: &[], read };

#[derive(Clone, Deserialize)]
#[serde(default)]
struct Settings {
    directory: PathBuf,
    create_directory: bool,
    directory_permissions: String,
    timeout: GoDuration,
    fsync: bool,
    max_size: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            directory: "/var/lib/otelcol/file_storage".into(),
            create_directory: false,
            directory_permissions: "0750".into(),
            timeout: GoDuration::from_secs(1),
            fsync: false,
            max_size: 0,
        }
    }
}

impl Settings {
    fn directory_mode(&self) -> Option<u32> {
        u32::from_str_radix(&self.directory_permissions, 8).ok().filter(|mode| *mode <= 0o777)
    }
}

fn read(section: &mut Section<'_>) -> Box<dyn ExtensionConfig> {
    let settings: Settings = section.read();
    section.check(
        settings.directory_mode().is_some(),
        "directory_permissions",
        "must be octal, such as \"0750\"",
    );
    section.ignore(&["compaction"], "files are deleted as their requests are sent");
    section.ignore(&["recreate"], "damage is always set aside, and the rest kept");
    Box::new(settings)
}

impl ExtensionConfig for Settings {
    fn build(&self, context: &Context) -> Result<Arc<dyn Extension>> {
        Ok(Arc::new(FileStorage { settings: self.clone(), context: context.clone() }))
    }
}

struct FileStorage {
    settings: Settings,
    context: Context,
}

#[async_trait]
impl Extension for FileStorage {
    async fn start(&self) -> Result<()> {
        let directory = &self.settings.directory;
        if self.settings.create_directory {
            let mode = self.settings.directory_mode().unwrap_or(0o700);
            let created = DirBuilder::new().recursive(true).mode(mode).create(directory);
            created.with_context(|| format!("cannot create {}", directory.display()))?;
        }
        ensure!(
            directory.is_dir(),
            "{} is not a directory; make it, or set `create_directory: true`",
            directory.display()
        );
        Ok(())
    }

    fn offer(self: Arc<Self>, capabilities: &mut Capabilities) {
        capabilities.add::<dyn Storage>(self);
    }
}

impl Storage for FileStorage {
    fn open(&self, exporter: &ComponentId, signal: Signal) -> io::Result<Recovered> {
        let Settings { directory, timeout, fsync, max_size, .. } = &self.settings;
        let (kind, name) = exporter.as_str().split_once('/').unwrap_or((exporter.as_str(), ""));
        let collectors_file = directory.join(format!("exporter_{kind}_{}_{signal}", escape(name)));
        if collectors_file.is_file() {
            let file = collectors_file.display();
            tracing::warn!(%file, "this is a Go Collector's queue, which is not read: drain it with that Collector");
        }
        let directory = directory.join(format!("{}.{signal}.queue", escape(exporter.as_str())));
        let settings = LogSettings { lock_timeout: timeout.0, fsync: *fsync, max_bytes: *max_size };
        let quarantine = Quarantine::new(&directory, &self.context);
        let opened = Log::open(directory.clone(), settings, quarantine);
        opened.map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", directory.display()))
        })
    }
}

/// Makes any id one distinct file name.
fn escape(id: &str) -> String {
    let escape_byte = |byte: u8| match byte {
        b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'-' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    id.bytes().map(escape_byte).collect()
}
