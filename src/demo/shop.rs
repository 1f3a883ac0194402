//! The demo's application: a separate process that knows nothing of deepspan but its OTLP port.
//!
//! It takes one request a line on standard input, answers with the nanoseconds that it took, and
//! ends with its input, so it cannot outlive the demo.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use deepspan_bpf::scratch::AlignedBlock;
use deepspan_core::data::attributes::put_on_span;
use deepspan_core::data::fields::span;
use deepspan_core::data::wire::Put;
use deepspan_core::data::{Resource, Scope, SpanId, SpansBuilder, TraceId};
use deepspan_core::engine::Now;
use deepspan_core::host;

use super::postgres::Connection;

pub const DISK_BYTES: u64 = 32 << 20;
pub const CHECKOUT: &str = "POST /checkout";
pub const VIEW_CART: &str = "GET /cart";
pub const CUSTOMER_KEY: &str = "customer.id";

const SPANS_PER_EXPORT: usize = 512;
const KIND_INTERNAL: u64 = 1;
const KIND_SERVER: u64 = 2;

#[derive(clap::Args)]
pub struct Options {
    /// The demo's scratch disk, which is overwritten
    disk: PathBuf,
    /// An OTLP/HTTP receiver
    endpoint: SocketAddr,
    /// The socket of the demo's PostgreSQL, for the orders
    database: Option<PathBuf>,
}

pub fn serve(options: &Options) -> Result<()> {
    let mut shop = Shop::open(options)?;
    for line in io::stdin().lines() {
        let line = line?;
        let (customer, route) = line.split_once(' ').context("expected a customer and a route")?;
        let began = Instant::now();
        shop.handle(customer, route)?;
        writeln!(io::stdout(), "{}", began.elapsed().as_nanos())?;
        if shop.finished.len() >= SPANS_PER_EXPORT {
            shop.export()?;
        }
    }
    shop.export()
}

struct Shop {
    disk: File,
    database: Option<Connection>,
    block: Box<AlignedBlock>,
    endpoint: SocketAddr,
    scope: Arc<Scope>,
    trace_id: TraceId,
    open_span: Option<SpanId>,
    finished: SpansBuilder,
}

impl Shop {
    fn open(options: &Options) -> Result<Self> {
        let direct = rustix::fs::OFlags::DIRECT.bits() as i32;
        let disk =
            OpenOptions::new().read(true).write(true).custom_flags(direct).open(&options.disk);
        let disk = disk.with_context(|| format!("cannot open {}", options.disk.display()))?;
        ensure!(is_scratch(&disk), "{} is not the demo's scratch disk", options.disk.display());
        let resource = Resource::with_attributes([
            ("service.name", "shop".into()),
            ("host.name", host::name().into()),
            ("process.pid", std::process::id().into()),
        ]);
        Ok(Self {
            disk,
            database: options.database.as_deref().map(Connection::open).transpose()?,
            block: Box::default(),
            endpoint: options.endpoint,
            scope: Scope::named(resource, "shop"),
            trace_id: TraceId::default(),
            open_span: None,
            finished: SpansBuilder::default(),
        })
    }

    fn handle(&mut self, customer: &str, route: &str) -> io::Result<()> {
        self.trace_id = TraceId::from(fastrand::u128(1..));
        self.span(route, Some(customer), |shop| {
            shop.span("load cart", None, Self::read_block)?;
            if route == CHECKOUT {
                shop.span("charge card", None, |_| {
                    std::thread::sleep(Duration::from_micros(fastrand::u64(400..900)));
                    Ok(())
                })?;
                shop.span("save order", None, Self::save_order)?;
            }
            Ok(())
        })
    }

    fn read_block(&mut self) -> io::Result<()> {
        self.disk.read_exact_at(&mut self.block.0, random_offset())
    }

    fn save_order(&mut self) -> io::Result<()> {
        match &mut self.database {
            Some(database) => database.execute("INSERT INTO orders VALUES (now())"),
            None => self.disk.write_all_at(&self.block.0, random_offset()),
        }
    }

    /// Runs `work` inside a span, as an SDK would.
    fn span(
        &mut self,
        name: &str,
        customer: Option<&str>,
        work: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        let span_id = SpanId::from(fastrand::u64(1..));
        let parent = self.open_span.replace(span_id);
        let start_ns = Now::read().wall_ns;
        let outcome = work(self);
        let end_ns = Now::read().wall_ns;
        self.open_span = parent;
        self.finished.push_with(&self.scope, |out| {
            out.put_bytes_field(span::TRACE_ID, &self.trace_id.0);
            out.put_bytes_field(span::SPAN_ID, &span_id.0);
            parent
                .into_iter()
                .for_each(|parent| out.put_bytes_field(span::PARENT_SPAN_ID, &parent.0));
            out.put_bytes_field(span::NAME, name.as_bytes());
            out.put_varint_field(
                span::KIND,
                if parent.is_some() { KIND_INTERNAL } else { KIND_SERVER },
            );
            out.put_fixed64_field(span::START_TIME_UNIX_NANO, start_ns);
            out.put_fixed64_field(span::END_TIME_UNIX_NANO, end_ns);
            put_on_span(out, "thread.id", rustix::thread::gettid().as_raw_pid());
            customer.into_iter().for_each(|customer| put_on_span(out, CUSTOMER_KEY, customer));
        });
        outcome
    }

    fn export(&mut self) -> Result<()> {
        let spans = std::mem::take(&mut self.finished).finish();
        let head = format!(
            "POST /v1/traces HTTP/1.1\r\nHost: {}\r\nContent-Type: application/x-protobuf\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n",
            self.endpoint,
            spans.bytes().len()
        );
        let mut stream = TcpStream::connect(self.endpoint).context("cannot reach the pipeline")?;
        stream.write_all(&[head.as_bytes(), spans.bytes()].concat())?;
        let mut status = String::new();
        BufReader::new(stream).read_line(&mut status)?;
        ensure!(status.starts_with("HTTP/1.1 200"), "the pipeline answered {}", status.trim());
        Ok(())
    }
}

/// A loop device of the demo's size, backed as scratch disks are. Nothing else may be overwritten.
fn is_scratch(disk: &File) -> bool {
    let number = disk.metadata().map_or(0, |metadata| metadata.rdev());
    let (major, minor) = (rustix::fs::major(number), rustix::fs::minor(number));
    let holds = |name: &str, expected: &str| {
        std::fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/{name}"))
            .is_ok_and(|value| value.trim() == expected)
    };
    holds("size", &(DISK_BYTES / 512).to_string()) && holds("loop/backing_file", "/disk")
}

fn random_offset() -> u64 {
    fastrand::u64(..DISK_BYTES / 4096) * 4096
}
