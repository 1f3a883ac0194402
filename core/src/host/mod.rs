//! Facts about the machine and this process.

mod mounts;

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use mounts::{Mount, mounts};
use procfs_core::FromRead;
pub use procfs_core::process::Stat;

/// The kernel's host name, as seen from this UTS namespace.
pub fn name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());
    &NAME
}

/// Resident memory of this process in bytes, where the system reports it.
pub fn resident_bytes() -> Option<u64> {
    let statm = fs::read_to_string("/proc/self/statm").ok()?;
    let pages: u64 = statm.split_whitespace().nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size() as u64)
}

/// What `PID/stat` under `proc` says. None once the process has ended.
pub fn process_stat(proc: impl AsRef<Path>, pid: u32) -> Option<Stat> {
    Stat::from_file(proc.as_ref().join(format!("{pid}/stat"))).ok()
}

static KERNEL_MAPPED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Kernel memory that is mapped into this process while this lives. It shows as resident, a ring
/// twice over, but no refusal of data makes it less.
pub struct KernelMapping(usize);

impl KernelMapping {
    /// Counts `bytes` until the result is dropped.
    pub fn note(bytes: usize) -> Self {
        KERNEL_MAPPED_BYTES.fetch_add(bytes, Relaxed);
        Self(bytes)
    }

    /// The sum of all that are alive in this process.
    pub fn total_bytes() -> usize {
        KERNEL_MAPPED_BYTES.load(Relaxed)
    }
}

impl Drop for KernelMapping {
    fn drop(&mut self) {
        KERNEL_MAPPED_BYTES.fetch_sub(self.0, Relaxed);
    }
}

/// `pid`, or another of its threads if the first has exited: `/proc` then shows no memory,
/// descriptors or namespaces under `pid`.
pub fn living_thread(pid: u32) -> u32 {
    let has_exited = |id: &u32| {
        fs::read_link(format!("/proc/{id}/ns/net"))
            .is_err_and(|it| it.kind() == std::io::ErrorKind::NotFound)
    };
    let other = || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten();
        threads.filter_map(|it| it.file_name().to_str()?.parse().ok()).find(|id| !has_exited(id))
    };
    has_exited(&pid).then(other).flatten().unwrap_or(pid)
}

/// What this process's time namespace adds to `clock`, which is `monotonic` or `boottime`.
pub fn clock_shift_ns(clock: &str) -> i64 {
    shift_in(&fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default(), clock)
        .unwrap_or(0)
}

fn shift_in(offsets: &str, clock: &str) -> Option<i64> {
    let line = offsets.lines().find_map(|line| line.strip_prefix(clock))?;
    let mut numbers = line.split_whitespace().map(|number| number.parse::<i64>().ok());
    Some(numbers.next()?? * 1_000_000_000 + numbers.next()??)
}

/// Half of `ulimit -v`, if that is set. The program, its stacks and the allocator's reserves take
/// addresses that hold no data, and running out of them ends the process.
pub fn addressable_bytes() -> Option<u64> {
    rustix::process::getrlimit(rustix::process::Resource::As).current.map(|limit| limit / 2)
}

/// The memory this process may use: the least of the machine's, its cgroups' limits and
/// [`addressable_bytes`].
pub fn available_bytes() -> Option<u64> {
    let machine = fs::read_to_string("/proc/meminfo").ok().and_then(|info| {
        let line = info.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
        Some(line.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
    });
    machine.into_iter().chain(cgroup_limits()).chain(addressable_bytes()).min()
}

fn cgroup_limits() -> Vec<u64> {
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut limits = Vec::new();
    for line in memberships.lines() {
        let mut parts = line.splitn(3, ':').skip(1);
        let (Some(controllers), Some(group)) = (parts.next(), parts.next()) else {
            continue;
        };
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => continue,
        };
        limits.extend(std::path::Path::new(group).ancestors().filter_map(|group| {
            let limit = fs::read_to_string(format!("{root}{}/{file}", group.display())).ok()?;
            limit.trim().parse::<u64>().ok()
        }));
    }
    limits
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_a_time_namespace() {
        let offsets = "monotonic  -2  500\nboottime 7 0\n";
        assert_eq!(super::shift_in(offsets, "monotonic"), Some(-1_999_999_500));
        assert_eq!(super::shift_in(offsets, "boottime"), Some(7_000_000_000));
    }
}
