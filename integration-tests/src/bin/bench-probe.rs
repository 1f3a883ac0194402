//! Runs saturating fio on a scratch loop device with and without deepspan, and prints what the
//! probe, the join and the sampler cost. Needs root.

#[cfg(target_os = "linux")]
fn main() -> anyhow::Result<()> {
    bench::run(clap::Parser::parse())
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("the probe needs Linux");
}

#[cfg(target_os = "linux")]
mod bench {
    use std::collections::HashMap;
    use std::fs;
    use std::process::Command;
    use std::time::Duration;

    use anyhow::{Context, Result, ensure};
    use deepspan_bpf::scratch::ScratchDisk;
    use deepspan_integration_tests::{Collector, rig};

    #[derive(clap::Parser)]
    pub struct Options {
        /// Runs of each case; the median is reported
        #[arg(long, default_value_t = 3)]
        rounds: usize,
        /// The length of each run
        #[arg(long, default_value_t = 10)]
        seconds: u32,
        /// The numbers of fio workers to try
        #[arg(long, value_delimiter = ',', default_value = "1,2")]
        workers: Vec<u32>,
        /// Run only the cases whose names contain this
        #[arg(default_value = "")]
        filter: String,
    }

    const METRICS: &str = "    metrics: {receivers: [nvme], exporters: [nop]}";
    /// A name, and unless deepspan is left out, the receiver's settings and further pipelines.
    const CASES: [(&str, Option<(&str, &str)>); 7] = [
        ("no probe", None),
        ("probe on another disk", Some(("devices: [DISK0]", ""))),
        ("traces", Some(("devices: [DISK]", ""))),
        ("traces and metrics", Some(("devices: [DISK]", METRICS))),
        (
            "the same, `skip_unclaimed: false`",
            Some(("devices: [DISK], skip_unclaimed: false", METRICS)),
        ),
        (
            "the same, `waits::enabled: false`",
            Some(("devices: [DISK], waits: {enabled: false}", METRICS)),
        ),
        ("the same, `min_latency: 5ms`", Some(("devices: [DISK], min_latency: 5ms", METRICS))),
    ];
    const COLUMNS: [(&str, usize); 7] = [
        ("IOPS", 0),
        ("p99 µs", 0),
        ("All CPU ns/IO", 0),
        ("BPF ns/IO", 0),
        ("deepspan ns/IO", 0),
        ("Share of CPU %", 1),
        ("Lost", 0),
    ];

    /// The most of all CPU that the probe should take at its default settings.
    const TARGET_PERCENT: f64 = 4.0;
    const SHARE_COLUMN: usize = 5;

    pub fn run(options: Options) -> Result<()> {
        ensure!(options.rounds > 0, "--rounds must be positive");
        let disk = ScratchDisk::create(256 << 20)?;
        disk.set_queue("nomerges", "2")?;
        fio(&disk, "--rw=write --bs=1m")?;
        let _timing = deepspan_bpf::time_programs().context("cannot enable BPF statistics")?;
        println!(
            "| Workers | Case | {} | Target | Met |",
            COLUMNS.map(|(name, _)| name).join(" | ")
        );
        println!("|--:|---|{}--:|---|", "--:|".repeat(COLUMNS.len()));
        options.workers.iter().try_for_each(|workers| compare(&disk, *workers, &options))
    }

    fn compare(disk: &ScratchDisk, workers: u32, options: &Options) -> Result<()> {
        let cases: Vec<_> =
            CASES.iter().filter(|(name, _)| name.contains(&options.filter)).collect();
        let mut results = vec![Vec::new(); cases.len()];
        // The cases take turns, so that a change in the machine's load affects them alike.
        for _ in 0..options.rounds {
            for ((_, settings), results) in cases.iter().zip(&mut results) {
                results.push(measure(disk, *settings, workers, options.seconds)?);
            }
        }
        for ((name, _), results) in cases.iter().zip(&mut results) {
            print!("| {workers} | {name} |");
            let mut figures = [0.0; COLUMNS.len()];
            for (column, (title, decimals)) in COLUMNS.into_iter().enumerate() {
                results.sort_by(|a, b| a[column].total_cmp(&b[column]));
                // A loss in any run is shown.
                let rank = if title == "Lost" { results.len() - 1 } else { results.len() / 2 };
                figures[column] = results[rank][column];
                print!(" {:.decimals$} |", figures[column]);
            }
            if name.starts_with("traces") {
                let verdict = if figures[SHARE_COLUMN] <= TARGET_PERCENT { "yes" } else { "no" };
                println!(" ≤ {TARGET_PERCENT} | {verdict} |");
            } else {
                println!(" | |");
            }
        }
        Ok(())
    }

    fn measure(
        disk: &ScratchDisk,
        settings: Option<(&str, &str)>,
        workers: u32,
        seconds: u32,
    ) -> Result<[f64; 7]> {
        let collector = settings.map(|(settings, pipelines)| start(disk, settings, pipelines));
        let start_up = collector.as_ref().map_or(0.0, |collector| collector.cpu_seconds());
        let (kernel_before, children_before) = (kernel_threads_cpu(), children_cpu()?);
        let load = format!(
            "--ioengine=io_uring --rw=randread --bs=4k --iodepth=32 --time_based --runtime={seconds} \
             --numjobs={workers} --group_reporting"
        );
        let report = fio(disk, &load)?;
        let fio_cpu = children_cpu()? - children_before;
        let kernel = kernel_threads_cpu().into_iter();
        let kernel_cpu: f64 =
            kernel.map(|(pid, cpu)| cpu - kernel_before.get(&pid).unwrap_or(&0.0)).sum();

        let (mut bpf_cpu, mut own_cpu, mut lost) = (0.0, 0.0, 0.0);
        if let Some(mut collector) = collector {
            // The probe's counters are read once a second.
            std::thread::sleep(Duration::from_millis(1500));
            bpf_cpu = collector.metric("deepspan_nvme_probe_run_time_ns", &[]) / 1e9;
            lost = collector.metric("deepspan_dropped_items", &[]);
            // Its time includes letting go of the rows that the join still holds.
            let before = children_cpu()?;
            collector.stop();
            own_cpu = children_cpu()? - before - start_up;
        }
        let number = |value: &serde_json::Value| value.as_f64().context("a figure in fio's report");
        let reads = &report["read"];
        let per_io = 1e9 / number(&reads["total_ios"])?;
        // BPF runs inside fio and the kernel's threads, so their time includes it.
        let all_cpu = fio_cpu + kernel_cpu + own_cpu;
        Ok([
            number(&reads["iops"])?,
            number(&reads["clat_ns"]["percentile"]["99.000000"])? / 1e3,
            all_cpu * per_io,
            bpf_cpu * per_io,
            own_cpu * per_io,
            100.0 * (bpf_cpu + own_cpu) / all_cpu,
            lost,
        ])
    }

    fn start(disk: &ScratchDisk, settings: &str, pipelines: &str) -> Collector {
        let settings = settings.replace("DISK", disk.name());
        Collector::start(&format!(
            "
receivers:
  nvme: {{{settings}}}
processors:
  io_join:
  tail_sampling:
    policies: [{{name: slow-io, type: io_latency, io_latency: {{threshold: 100ms}}}}]
exporters:
  nop:
service:
  pipelines:
    traces: {{receivers: [nvme], processors: [io_join, tail_sampling], exporters: [nop]}}
{pipelines}"
        ))
    }

    fn fio(disk: &ScratchDisk, options: &str) -> Result<serde_json::Value> {
        let mut fio = Command::new("fio");
        fio.args(["--name=bench", "--direct=1", "--thread", "--output-format=json", "--filename"]);
        let report = rig::run(fio.arg(disk.path()).args(options.split(' ')));
        Ok(serde_json::from_str::<serde_json::Value>(&report)?["jobs"][0].take())
    }

    /// The fields of `/proc/PROCESS/stat` from the state on, the third of the file.
    fn stat(process: &str) -> Option<Vec<f64>> {
        let stat = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
        let fields = stat.rsplit(')').next()?.split_whitespace();
        Some(fields.map(|field| field.parse().unwrap_or(0.0)).collect())
    }

    fn seconds(ticks: f64) -> f64 {
        ticks / rustix::param::clock_ticks_per_second() as f64
    }

    /// Of the children that have been waited for.
    fn children_cpu() -> Result<f64> {
        let stat = stat("self").context("cannot read /proc/self/stat")?;
        Ok(seconds(stat[13] + stat[14]))
    }

    /// By pid. The loop device does its work in these.
    fn kernel_threads_cpu() -> HashMap<String, f64> {
        const KTHREADD: f64 = 2.0;
        let pids = fs::read_dir("/proc").into_iter().flatten().flatten();
        let cpu = pids.filter_map(|pid| {
            let pid = pid.file_name().into_string().ok()?;
            let stat = stat(&pid).filter(|stat| stat[1] == KTHREADD)?;
            Some((pid, seconds(stat[11] + stat[12])))
        });
        cpu.collect()
    }
}
