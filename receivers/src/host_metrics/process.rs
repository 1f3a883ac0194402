//! Processes, all together and one by one.

use std::fs;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use deepspan_core::config::{GoDuration, Section};
use deepspan_core::data::Value;
use deepspan_core::engine::Now;
use deepspan_core::host::{Stat, process_stat};
use foldhash::HashMap;
use serde::Deserialize;

use super::filter::Filter;
use super::{Host, Scraper, Sheet, compute, figure, tick_seconds};

const CPU_STATES: [&str; 3] = ["user", "system", "wait"];
pub const RESOURCE_KEYS: &str = "process.pid process.parent_pid process.executable.name process.executable.path \
    process.command process.command_line process.owner process.cgroup?";

/// Leaves out those that end meanwhile.
fn all_processes(host: &Host) -> Result<impl Iterator<Item = Stat>> {
    let entries =
        fs::read_dir(&host.proc).with_context(|| format!("cannot list {}", host.proc.display()))?;
    let pids = entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    Ok(pids.filter_map(|pid| process_stat(&host.proc, pid)))
}

pub fn totals(host: &Host, sheet: &mut Sheet) -> Result<()> {
    let stat = host.read("stat")?;
    for process in all_processes(host)? {
        let status = match process.state {
            // The kernel's own counts of these follow.
            'R' | 'D' => continue,
            'S' => "sleeping",
            'I' => "idle",
            'T' | 't' => "stopped",
            'Z' => "zombies",
            _ => "unknown",
        };
        sheet.count("system.processes.count", &[status], 1);
    }
    sheet.count("system.processes.count", &["running"], figure(&stat, "procs_running"));
    sheet.count("system.processes.count", &["blocked"], figure(&stat, "procs_blocked"));
    sheet.count("system.processes.created", &[], figure(&stat, "processes"));
    Ok(())
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Processes {
    /// Younger processes are left out.
    scrape_process_delay: GoDuration,
    #[serde(skip)]
    filter: Filter,
    /// By pid and start: the ticks at the last scrape, and its time.
    #[serde(skip)]
    earlier: HashMap<(i32, u64), ([u64; 3], u64)>,
}

impl Processes {
    pub fn read(section: &mut Section<'_>) -> Box<dyn Scraper> {
        // What may not be read of a process is left out without a word, as these ask.
        for key in [
            "mute_process_all_errors",
            "mute_process_name_error",
            "mute_process_io_error",
            "mute_process_cgroup_error",
            "mute_process_exe_error",
            "mute_process_user_error",
        ] {
            section.raw(key);
        }
        Box::new(Self {
            filter: Filter::read(section, ["include", "exclude"], "names"),
            ..section.read()
        })
    }

    /// Puts the figures so far under the process.
    fn close(
        &self,
        host: &Host,
        stat: &Stat,
        [name, path]: [&str; 2],
        users: &str,
        start_ns: u64,
        sheet: &mut Sheet,
    ) {
        let read = |file: &str| host.read(format!("{}/{file}", stat.pid)).unwrap_or_default();
        let (arguments, cgroup) = (
            read("cmdline"),
            if sheet.wants_attribute("process.cgroup") { read("cgroup") } else { String::new() },
        );
        let uid = fs::metadata(host.proc.join(stat.pid.to_string()))
            .map(|it| it.uid().to_string())
            .unwrap_or_default();
        let owner = users
            .lines()
            .find(|line| line.split(':').nth(2) == Some(&uid))
            .and_then(|line| line.split(':').next());
        let line = arguments.trim_end_matches('\0').replace('\0', " ");
        let values: [Value<'_>; _] = [
            i64::from(stat.pid).into(),
            i64::from(stat.ppid).into(),
            name.into(),
            path.into(),
            arguments.split('\0').next().unwrap_or_default().into(),
            line.as_str().into(),
            owner.unwrap_or_default().into(),
            cgroup.trim_end().into(),
        ];
        let keys = RESOURCE_KEYS.split_whitespace().map(|key| key.trim_end_matches('?'));
        let resource: Vec<_> = keys.zip(values).collect();
        sheet.close_resource(&resource, start_ns);
    }
}

impl Scraper for Processes {
    fn scrape(&mut self, host: &Host, sheet: &mut Sheet) -> Result<()> {
        let users = fs::read(host.root.join("etc/passwd")).unwrap_or_default();
        let users = String::from_utf8_lossy(&users);
        let processors = compute::processors(&host.read("stat")?).count().max(1) as f64;
        let memory_bytes = (figure(&host.read("meminfo")?, "MemTotal") << 10).max(1) as f64;
        let (now_ns, earlier) = (Now::read().wall_ns, std::mem::take(&mut self.earlier));
        for stat in all_processes(host)? {
            let directory = host.proc.join(stat.pid.to_string());
            let path = fs::read_link(directory.join("exe")).unwrap_or_default();
            // The kernel's name for a process is cut at 15 bytes.
            let whole = path
                .file_name()
                .and_then(|it| it.to_str())
                .filter(|it| stat.comm.len() >= 15 && it.starts_with(&stat.comm));
            let (name, start_ns) = (
                whole.unwrap_or(&stat.comm),
                sheet.start_ns + (tick_seconds(stat.starttime) * 1e9) as u64,
            );
            if !self.filter.passes(name)
                || now_ns.saturating_sub(start_ns) < self.scrape_process_delay.ns()
            {
                continue;
            }
            let key = (stat.pid, stat.starttime);
            let ticks = [stat.utime, stat.stime, stat.delayacct_blkio_ticks.unwrap_or(0)];
            self.earlier.insert(key, (ticks, now_ns));
            for (index, state) in CPU_STATES.iter().enumerate() {
                sheet.add("process.cpu.time", &[state], tick_seconds(ticks[index]));
                if let Some((ticks_then, then_ns)) = earlier.get(&key).filter(|it| it.1 < now_ns) {
                    let seconds = tick_seconds(ticks[index].saturating_sub(ticks_then[index]));
                    sheet.add(
                        "process.cpu.utilization",
                        &[state],
                        seconds * 1e9 / (now_ns - then_ns) as f64 / processors,
                    );
                }
            }
            let resident_bytes = stat.rss * rustix::param::page_size() as u64;
            sheet.count("process.memory.usage", &[], resident_bytes);
            sheet.count("process.memory.virtual", &[], stat.vsize);
            sheet.add(
                "process.memory.utilization",
                &[],
                100.0 * resident_bytes as f64 / memory_bytes,
            );
            sheet.count("process.threads", &[], stat.num_threads as u64);
            sheet.add("process.uptime", &[], now_ns.saturating_sub(start_ns) as f64 / 1e9);
            ["minor", "major"]
                .iter()
                .zip([stat.minflt, stat.majflt])
                .for_each(|(kind, count)| sheet.count("process.paging.faults", &[kind], count));
            if let Some(Ok(io)) =
                sheet.wants("process.disk").then(|| host.read(format!("{}/io", stat.pid)))
            {
                for (direction, bytes, calls) in
                    [("read", "read_bytes", "syscr"), ("write", "write_bytes", "syscw")]
                {
                    sheet.count("process.disk.io", &[direction], figure(&io, bytes));
                    sheet.count("process.disk.operations", &[direction], figure(&io, calls));
                }
            }
            if let Some(Ok(descriptors)) =
                sheet.wants("process.open_file").then(|| fs::read_dir(directory.join("fd")))
            {
                sheet.count("process.open_file_descriptors", &[], descriptors.count() as u64);
            }
            self.close(host, &stat, [name, &path.to_string_lossy()], &users, start_ns, sheet);
        }
        Ok(())
    }

    fn fresh(&self) -> Box<dyn Scraper> {
        Box::new(self.clone())
    }
}
