//! Runs deepspan, the reference Collector, a byte relay and any peers on the same load, and prints
//! what each span cost.

mod cases;
mod client;
mod load;
mod readers;
mod recovery;
mod relay;
mod sink;
mod subject;
mod targets;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use deepspan_integration_tests::{reference, rig};

use crate::cases::{Case, Work};
use crate::load::Load;
use crate::sink::Sink;
use crate::subject::Subject;
use crate::targets::Results;

const IDLE_PERIOD: Duration = Duration::from_secs(20);

#[derive(Parser)]
struct Options {
    /// Run only the cases whose names contain one of these. A `$` stands for the end of a name
    filters: Vec<String>,
    /// Runs of each subject in each case; the median is reported
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Multiplies the load. On two cores the Collector keeps up with 1 only
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=10))]
    speed: u8,
    /// The Collector to compare with, in place of the reference build, which needs Go
    #[arg(long)]
    reference: Option<PathBuf>,
    /// Leave the Collector out
    #[arg(long, conflicts_with = "reference")]
    no_reference: bool,
    /// Another collector, as a shell command in which {config}, {grpc_port}, {http_port},
    /// {backend_port}, {work}, {protocol} and {compression} are filled in. To skip a case, it exits
    /// with success
    #[arg(long, value_name = "NAME=COMMAND")]
    peer: Vec<String>,
    /// Be the byte relay, from one port to another
    #[arg(long, hide = true, num_args = 2)]
    relay: Vec<u16>,
}

struct Measurement {
    cpu_us_per_span: f64,
    peak_rss_mib: f64,
    wire_bytes_per_span: f64,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let [from, to] = options.relay[..] {
        return relay::run(from, to);
    }
    ensure!(options.rounds > 0, "--rounds must be positive");
    let mut subjects = vec![Subject::Deepspan, Subject::Relay];
    if !options.no_reference {
        let can_build = options.reference.is_some() || rig::has_program("go");
        ensure!(can_build, "building the Collector needs Go: see --reference and --no-reference");
        let binary = options.reference.clone().unwrap_or_else(reference::binary);
        subjects.push(Subject::Reference(binary));
    }
    for peer in &options.peer {
        subjects.push(Subject::peer(peer)?);
    }
    let is_wanted = |name: &str| {
        options.filters.is_empty()
            || options.filters.iter().any(|part| format!("{name}$").contains(part))
    };
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;

    println!(
        "| Case | Subject | CPU µs/span | Peak RSS MiB | Wire B/span | CPU ÷ deepspan's | RSS ÷ deepspan's |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|");
    let mut results = Results::new();
    for case in cases::all().into_iter().filter(|case| is_wanted(&case.name())) {
        let case = Case { speed: options.speed.into(), ..case };
        for (subject, median) in compare(&runtime, &case, &subjects, options.rounds)? {
            results.insert((case.name(), subject.to_owned()), median);
        }
    }
    let peers = subjects.iter().filter(|subject| matches!(subject, Subject::Peer { .. }));
    targets::report(&results, &peers.map(Subject::name).collect::<Vec<_>>());
    if is_wanted("recovery") {
        recovery::report(options.rounds)?;
    }
    for name in ["file_log", "host_metrics"].into_iter().filter(|name| is_wanted(name)) {
        readers::report(name, &subjects, options.rounds)?;
    }
    if is_wanted("idle") {
        println!("\n| Idle | RSS MiB | CPU % |\n|---|--:|--:|");
        subjects
            .iter()
            .filter(|subject| !matches!(subject, Subject::Relay))
            .try_for_each(report_idle)?;
    }
    Ok(())
}

/// Subjects take turns within each round, so that a slow spell of the machine hits them alike.
fn compare<'a>(
    runtime: &tokio::runtime::Runtime,
    case: &Case,
    subjects: &'a [Subject],
    rounds: usize,
) -> Result<Vec<(&'a str, Measurement)>> {
    let load = Load::generate(case)?;
    let mut runs: Vec<Vec<Measurement>> = subjects.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        for (subject, runs) in subjects.iter().zip(&mut runs) {
            runs.extend(measure(runtime, case, &load, subject)?);
        }
    }
    let measured = subjects.iter().zip(&runs).filter(|(_, runs)| !runs.is_empty());
    let medians: Vec<_> = measured.map(|(subject, runs)| (subject.name(), median(runs))).collect();
    for (subject, figures) in &medians {
        println!(
            "| {} | {} | {:.3} | {:.1} | {:.1} | {:.2} | {:.2} |",
            case.name(),
            subject,
            figures.cpu_us_per_span,
            figures.peak_rss_mib,
            figures.wire_bytes_per_span,
            figures.cpu_us_per_span / medians[0].1.cpu_us_per_span,
            figures.peak_rss_mib / medians[0].1.peak_rss_mib,
        );
    }
    Ok(medians)
}

fn measure(
    runtime: &tokio::runtime::Runtime,
    case: &Case,
    load: &Load,
    subject: &Subject,
) -> Result<Option<Measurement>> {
    let sink = runtime.block_on(Sink::start())?;
    let Some(running) = subject.start(case, sink.port)? else { return Ok(None) };
    let connections = runtime.block_on(client::connect(case, running.port))?;
    let (warm_up, measured) = load.bodies.split_at(case.warm_up_requests());
    let connections = runtime.block_on(client::play(case, warm_up, connections))?;
    let cpu_before = running.cpu_time();
    let _still_open = runtime.block_on(client::play(case, measured, connections))?;
    // A sampler now holds as many traces as when the clock started.
    let cpu_of_sampler = matches!(case.work, Work::Sample { .. }).then(|| running.cpu_time());
    let expected = if matches!(subject, Subject::Relay) { load.sent } else { load.kept };
    sink.wait_for(expected)?;
    let cpu = cpu_of_sampler.unwrap_or_else(|| running.cpu_time()).saturating_sub(cpu_before);
    Ok(Some(Measurement {
        cpu_us_per_span: cpu.as_secs_f64() * 1e6 / (measured.len() * case.spans_per_request) as f64,
        peak_rss_mib: running.memory_mib("VmHWM"),
        wire_bytes_per_span: sink.wire_bytes() as f64 / load.sent.spans as f64,
    }))
}

fn median(runs: &[Measurement]) -> Measurement {
    let of = |figure: fn(&Measurement) -> f64| {
        let mut values: Vec<f64> = runs.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    Measurement {
        cpu_us_per_span: of(|run| run.cpu_us_per_span),
        peak_rss_mib: of(|run| run.peak_rss_mib),
        wire_bytes_per_span: of(|run| run.wire_bytes_per_span),
    }
}

fn report_idle(subject: &Subject) -> Result<()> {
    let port = deepspan_integration_tests::free_port();
    let Some(running) = subject.start(&cases::idle(), port)? else { return Ok(()) };
    std::thread::sleep(Duration::from_secs(1));
    let before = running.cpu_time();
    std::thread::sleep(IDLE_PERIOD);
    let share = (running.cpu_time() - before).div_duration_f64(IDLE_PERIOD);
    println!("| {} | {:.1} | {:.3} |", subject.name(), running.memory_mib("VmRSS"), share * 100.0);
    Ok(())
}
