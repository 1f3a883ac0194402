//! The programs under test.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use deepspan_integration_tests::rig::deepspan_binary;
use deepspan_integration_tests::{Process, free_port, wait_until};
use tempfile::{NamedTempFile, TempDir};

use crate::cases::{Case, Protocol};
use crate::relay;

pub enum Subject {
    Deepspan,
    Relay,
    Reference(PathBuf),
    Peer { name: String, command: String },
}

pub struct Running {
    process: Process,
    pub port: u16,
    _config: NamedTempFile,
    _storage: TempDir,
}

impl Subject {
    pub fn peer(option: &str) -> Result<Self> {
        let (name, command) = option.split_once('=').context("--peer takes NAME=COMMAND")?;
        Ok(Self::Peer { name: name.into(), command: command.into() })
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Deepspan => "deepspan",
            Self::Relay => "relay",
            Self::Reference(_) => "Collector",
            Self::Peer { name, .. } => name,
        }
    }

    /// None for a peer that does not support the case, which it says by exiting with success.
    pub fn start(&self, case: &Case, backend_port: u16) -> Result<Option<Running>> {
        let (grpc_port, http_port) = (free_port(), free_port());
        let port = if case.protocol == Protocol::Grpc { grpc_port } else { http_port };
        let config = NamedTempFile::new()?;
        let reader = format!(
            "pull: {{exporter: {{prometheus: {{host: 127.0.0.1, port: {}}}}}}}",
            free_port()
        );
        let telemetry = format!("  telemetry: {{metrics: {{readers: [{reader}]}}}}\n");
        fs::write(&config, case.config(grpc_port, http_port, backend_port) + &telemetry)?;
        let config_path = config.path().display().to_string();
        let storage = TempDir::new()?;
        let (program, arguments) = match self {
            Self::Deepspan if case.is_stored => (
                deepspan_binary(),
                vec![format!("--config={config_path}"), storage_flag(storage.path())],
            ),
            Self::Deepspan => (deepspan_binary(), vec!["--config".into(), config_path]),
            Self::Reference(binary) => (binary.clone(), vec!["--config".into(), config_path]),
            Self::Relay => (
                std::env::current_exe()?,
                vec!["--relay".into(), port.to_string(), backend_port.to_string()],
            ),
            Self::Peer { command, .. } => {
                let filled = command
                    .replace("{config}", &config_path)
                    .replace("{grpc_port}", &grpc_port.to_string())
                    .replace("{http_port}", &http_port.to_string())
                    .replace("{backend_port}", &backend_port.to_string())
                    .replace("{work}", case.work.name())
                    .replace("{protocol}", case.protocol.name())
                    .replace("{compression}", case.compression);
                ("sh".into(), vec!["-c".into(), format!("exec {filled}")])
            }
        };
        let mut command = Command::new(program);
        for variable in ["TOKIO_WORKER_THREADS", "GOMAXPROCS"] {
            command.envs(case.threads.map(|threads| (variable, threads.to_string())));
        }
        let mut process = Process::spawn(command.args(arguments));
        match self {
            Self::Relay => process.wait_for_output(relay::READY),
            Self::Peer { .. } => {
                wait_until("the peer's port", || {
                    process.exit_status().is_some()
                        || TcpStream::connect(("127.0.0.1", port)).is_ok()
                });
                if let Some(status) = process.exit_status() {
                    ensure!(status.success(), "the peer ended with {status}: {}", process.output());
                    return Ok(None);
                }
            }
            _ => process.wait_for_output("Everything is ready"),
        }
        Ok(Some(Running { process, port, _config: config, _storage: storage }))
    }
}

/// Adds `storage` to a config's `tail_sampling`.
pub fn storage_flag(directory: &Path) -> String {
    format!(
        "--config=yaml:{{extensions: {{file_storage: {{directory: {directory:?}}}}}, \
         processors::tail_sampling::storage: file_storage, service::extensions: [file_storage]}}"
    )
}

impl Running {
    /// Of the live threads, from the scheduler: `/proc/PID/stat` counts only whole ticks.
    pub fn cpu_time(&self) -> Duration {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.process.pid()))
            .expect("the subject's threads");
        let run_ns = |task: fs::DirEntry| -> Option<u64> {
            fs::read_to_string(task.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()
        };
        Duration::from_nanos(tasks.flatten().filter_map(run_ns).sum())
    }

    pub fn memory_mib(&self, figure: &str) -> f64 {
        self.process.memory_bytes(figure) as f64 / f64::from(1 << 20)
    }
}
