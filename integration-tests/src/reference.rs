//! The Go Collector, and running it beside deepspan on the same config and input.
//!
//! ```ignore
//! let config = reference::pipelines("[batch]") + "processors: {batch: }";
//! reference::assert_same_output(&config, &[Random::new(1).payload(Signal::Logs)]);
//! ```

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use deepspan_core::data::{Payload, Signal};
use deepspan_core::testing::assert_equivalent;

use crate::rig::{cached, deepspan_binary, free_port, repository, run};
use crate::{Collector, http};

/// What every config of a [`Side`] is merged onto: OTLP/HTTP in, and a file for each signal out.
const BASE: &str = "
receivers:
  otlp: {protocols: {http: {endpoint: '127.0.0.1:${env:PORT_0}'}}}
exporters:
  file/traces: {path: traces.pb, format: proto, flush_interval: 50ms}
  file/metrics: {path: metrics.pb, format: proto, flush_interval: 50ms}
  file/logs: {path: logs.pb, format: proto, flush_interval: 50ms}
";

/// Builds `package` of the Go module in `integration-tests/<module>` as the program `name`, once
/// for each content of the module's pins and of `sources`.
pub fn go_program(name: &str, module: &str, package: &str, sources: &[&str]) -> PathBuf {
    go_build(name, module, package, sources, &[])
}

/// Jaeger. It is large, and its speed does not matter, so it is left unoptimised.
pub fn jaeger() -> PathBuf {
    let package = "github.com/jaegertracing/jaeger/cmd/jaeger";
    go_build("jaeger", "jaeger", package, &[], &["-gcflags=all=-N -l -dwarf=false"])
}

fn go_build(name: &str, module: &str, package: &str, sources: &[&str], flags: &[&str]) -> PathBuf {
    let directory = format!("integration-tests/{module}");
    let inputs = ["go.mod", "go.sum"].iter().chain(sources);
    let inputs: Vec<_> = inputs.map(|source| format!("{directory}/{source}")).collect();
    let inputs: Vec<_> = inputs.iter().map(String::as_str).chain(["scripts/go"]).collect();
    let built = cached(name, &inputs, |output| {
        let mut build = Command::new(repository("scripts/go"));
        build.current_dir(repository(&directory));
        build.args(["build", "-buildvcs=false", "-ldflags=-s -w"]);
        run(build.args(flags).arg("-o").arg(output.join(name)).arg(package));
    });
    built.join(name)
}

/// The reference Collector. It needs Go. `scripts/go` leaves it unoptimised, which will do for
/// tests; benchmarks are release builds, and get it as users do.
pub fn binary() -> PathBuf {
    if cfg!(debug_assertions) {
        return go_program("reference", "reference", ".", &["main.go"]);
    }
    go_build("optimised-reference", "reference", ".", &["main.go"], &["-gcflags=all="])
}

/// Starts the reference on exactly `config`, as [`Collector::start`] starts deepspan.
#[track_caller]
pub fn start(config: &str) -> Collector {
    Collector::start_with(Command::new(binary()), config)
}

/// One of the two programs, running. Dereferences to its [`Collector`].
pub struct Side {
    collector: Collector,
    /// Free ports, which the config names as `${env:PORT_0}` and so on. The first is for OTLP/HTTP.
    pub ports: [u16; 6],
    pub is_reference: bool,
}

impl Side {
    /// Starts deepspan or the reference. `config` may use the receiver `otlp` and the exporters
    /// `file/traces`, `file/metrics` and `file/logs` without defining them.
    #[track_caller]
    pub fn start(is_reference: bool, config: &str) -> Self {
        Self::start_in(&[], is_reference, config)
    }

    /// As [`start`](Self::start), with further environment variables.
    #[track_caller]
    pub fn start_in(environment: &[(&str, &str)], is_reference: bool, config: &str) -> Self {
        let ports = [(); 6].map(|()| free_port());
        let mut command = Command::new(if is_reference { binary() } else { deepspan_binary() });
        command.envs(environment.iter().copied());
        command.env("BASE_CONFIG", BASE).arg("--config=env:BASE_CONFIG");
        for (index, port) in ports.iter().enumerate() {
            command.env(format!("PORT_{index}"), port.to_string());
        }
        Self { collector: Collector::start_with(command, config), ports, is_reference }
    }

    /// Sends a request that must be accepted.
    #[track_caller]
    pub fn send(&self, payload: &Payload) {
        http::send(self.ports[0], payload);
    }

    /// The requests that the three file exporters have written so far.
    pub fn output(&self) -> Vec<Payload> {
        let read = |&signal: &Signal| read_records(&self.path(&format!("{signal}.pb")), signal);
        Signal::ALL.iter().flat_map(read).collect()
    }

    /// Stops the program, which flushes what it holds, and returns all of its output.
    #[track_caller]
    pub fn finish(&mut self) -> Vec<Payload> {
        self.stop();
        self.output()
    }
}

impl std::ops::Deref for Side {
    type Target = Collector;

    fn deref(&self) -> &Collector {
        &self.collector
    }
}

impl std::ops::DerefMut for Side {
    fn deref_mut(&mut self) -> &mut Collector {
        &mut self.collector
    }
}

/// Runs `exercise` against deepspan and then the reference, and returns the results in that order.
#[track_caller]
pub fn both<T>(config: &str, mut exercise: impl FnMut(&mut Side) -> T) -> [T; 2] {
    [false, true].map(|is_reference| exercise(&mut Side::start(is_reference, config)))
}

/// The `service` section with a pipeline for each signal, from `otlp` through `processors` (a
/// YAML list) to that signal's file.
pub fn pipelines(processors: &str) -> String {
    let pipeline = |signal: &Signal| {
        format!(
            "    {signal}: {{receivers: [otlp], processors: {processors}, exporters: [file/{signal}]}}\n"
        )
    };
    format!("service:\n  pipelines:\n{}", Signal::ALL.iter().map(pipeline).collect::<String>())
}

/// What deepspan and the reference each export for `inputs`.
#[track_caller]
pub fn outputs(config: &str, inputs: &[Payload]) -> [Vec<Payload>; 2] {
    both(config, |side| {
        inputs.iter().for_each(|input| side.send(input));
        side.finish()
    })
}

/// Checks that both export the same for `inputs`, by meaning, and returns what deepspan exported.
#[track_caller]
pub fn assert_same_output(config: &str, inputs: &[Payload]) -> Vec<Payload> {
    let [ours, theirs] = outputs(config, inputs);
    assert_equivalent(&ours, &theirs);
    ours
}

/// The complete records of a `file` exporter's length-prefixed output.
pub fn records(mut contents: &[u8]) -> Vec<&[u8]> {
    let mut records = Vec::new();
    while let Some((length, rest)) = contents.split_first_chunk()
        && let Some((record, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        records.push(record);
        contents = rest;
    }
    records
}

fn read_records(path: &Path, signal: Signal) -> Vec<Payload> {
    let parse = |record: &[u8]| Payload::parse(signal, record.to_vec().into()).expect("valid OTLP");
    records(&fs::read(path).unwrap_or_default()).into_iter().map(parse).collect()
}
