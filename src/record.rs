//! `deepspan record`: a capture with no config, which ends with the report.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use deepspan_core::config::GoDuration;
use deepspan_core::engine::Factories;
use rustix::process::{Pid, Signal, kill_process};

use crate::embedded::{self, DiskFlags, quoted};
use crate::explain;

const STOP_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a command has to send its last spans once it is told to end.
const COMMAND_GRACE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    disks: DiskFlags,
    /// Stop after this long. The default is to stop when the command ends, or at Ctrl-C
    #[arg(long = "for", value_name = "DURATION")]
    length: Option<GoDuration>,
    /// Where to write the traces. It must not exist. The default is a name with the time in it
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// An I/O that took longer than this is slow
    #[arg(long, value_name = "DURATION", default_value = "10ms")]
    slower_than: GoDuration,
    /// The loopback port for OTLP over gRPC
    #[arg(long, value_name = "PORT", default_value_t = 4317)]
    grpc_port: u16,
    /// The loopback port for OTLP over HTTP
    #[arg(long, value_name = "PORT", default_value_t = 4318)]
    http_port: u16,
    /// A command to run meanwhile
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// Returns the command's exit status, if it ended by itself.
pub fn run(options: &Options, factories: &Factories) -> Result<ExitCode> {
    let disks = options.disks.resolve()?;
    let dated = || jiff::Zoned::now().strftime("deepspan-%Y%m%d-%H%M%S.jsonl").to_string().into();
    let path = options.output.clone().unwrap_or_else(dated);
    let Options { grpc_port, http_port, .. } = options;
    let config = format!(
        "
receivers:
  otlp: {{protocols: {{grpc: {{endpoint: 'localhost:{grpc_port}'}}, http: {{endpoint: 'localhost:{http_port}'}}}}}}
  nvme: {{devices: {}, skip_unclaimed: false}}
processors: {{io_join: {{slow_threshold: {}ns}}}}
exporters: {{file: {{path: {}}}, nop: }}
service:
  pipelines:
    traces: {{receivers: [otlp, nvme], processors: [io_join], exporters: [file]}}
    metrics: {{receivers: [otlp], exporters: [nop]}}
    logs: {{receivers: [otlp], exporters: [nop]}}",
        quoted(&disks)?,
        options.slower_than.ns(),
        quoted(&path)?,
    );
    std::fs::File::create_new(&path).with_context(|| format!("cannot make {}", path.display()))?;
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let (interruption, mut service) =
            (embedded::interruption()?, embedded::build(&config, factories)?);
        let outcome = async {
            service
                .start()
                .await
                .context("cannot start (`deepspan doctor` checks this machine)")?;
            let (disks, path) = (disks.join(", "), path.display());
            writeln!(
                io::stderr(),
                "Recording {disks}, and OTLP on ports {grpc_port} and {http_port}, to {path}."
            )?;
            wait(options, interruption).await
        };
        let outcome = outcome.await;
        service.stop(STOP_TIMEOUT).await;
        outcome
    });
    if path.metadata().is_ok_and(|file| file.len() == 0) {
        std::fs::remove_file(&path)?;
        let code = outcome?;
        writeln!(io::stdout(), "No span came, and no I/O was slow. Nothing was written.")?;
        return Ok(code);
    }
    let code = outcome?;
    explain::print_report(&path, options.slower_than)?;
    Ok(code)
}

async fn wait(options: &Options, interruption: impl Future<Output = ()>) -> Result<ExitCode> {
    let length = options.length.map_or(Duration::MAX, |length| length.0);
    let end = tokio::time::timeout(length, interruption);
    let Some((program, arguments)) = options.command.split_first() else {
        let _ = end.await;
        return Ok(ExitCode::SUCCESS);
    };
    let child = tokio::process::Command::new(program).args(arguments).kill_on_drop(true).spawn();
    let mut child = child.with_context(|| format!("cannot run {}", program.display()))?;
    tokio::select! {
        status = child.wait() => {
            let status = status?;
            return Ok(ExitCode::from(status.code().or(status.signal().map(|it| 128 + it)).unwrap_or(1) as u8));
        }
        _ = end => {}
    }
    if let Some(pid) = child.id().and_then(|pid| Pid::from_raw(pid as i32)) {
        let _ = kill_process(pid, Signal::TERM);
    }
    let _ = tokio::time::timeout(COMMAND_GRACE, child.wait()).await;
    Ok(ExitCode::SUCCESS)
}
