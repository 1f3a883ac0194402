//! Attaching the probe to the thread pool of one Node process.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use libbpf_rs::libbpf_sys as sys;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment, ObjectSymbol, ReadCache};

use super::Limit;

const SUBMIT: &str = "uv__work_submit";
/// What the pool's threads run. The first must be there.
const WORK: [&str; 2] = ["uv__fs_work", "uv__queue_work"];
const MAX_FILE_BYTES: u64 = 512 << 20;
const PERF_EVENT_IOC_ENABLE: libc::Ioctl = 0x2400;
const PERF_EVENT_IOC_SET_BPF: libc::Ioctl = 0x4004_2408;

/// The programs of `c/pools.h`.
pub(crate) struct PoolPrograms {
    pub submitted: OwnedFd,
    pub started: OwnedFd,
}

/// The uprobes last as long as the result.
pub(super) fn attach(pid: u32, programs: &PoolPrograms) -> Result<Vec<OwnedFd>, Limit> {
    let found = paths(pid).into_iter().find_map(|path| {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
        file.metadata().ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES)?;
        Some((offsets(&file)?, file))
    });
    let ((submit, work), file) = found.ok_or(Limit::NodeWithoutSymbols)?;
    // Work is seen to start before any is seen to be submitted.
    let probes = work.into_iter().map(|offset| (offset, &programs.started));
    let probes = probes.chain([(submit, &programs.submitted)]);
    let links: io::Result<_> =
        probes.map(|(offset, program)| uprobe(pid, &file, offset, program)).collect();
    links
        .inspect_err(|error| tracing::debug!("no uprobe in process {pid}: {error}"))
        .map_err(|_| Limit::UprobesRefused)
}

/// The executable, and the libraries that may hold libuv.
fn paths(pid: u32) -> Vec<String> {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let files = maps.lines().filter_map(|line| line.find('/').map(|start| &line[start..]));
    let libraries = files.filter(|path| path.contains("/libuv.so") || path.contains("/libnode.so"));
    let mut paths = vec![format!("/proc/{pid}/exe")];
    paths.extend(libraries.take(32).map(|path| format!("/proc/{pid}/root{path}")));
    paths.dedup();
    paths
}

/// Where in `file` work is submitted, and where it starts.
fn offsets(file: &File) -> Option<(u64, Vec<u64>)> {
    let cache = ReadCache::new(file);
    let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
    // In one read: the symbol table would fetch its names one by one.
    let names = object::ObjectSection::data(&elf.section_by_name(".strtab")?).ok()?;
    let offset = |name: &str| {
        let is_named = |start: u32| {
            let rest = names.get(start as usize..).and_then(|it| it.strip_prefix(name.as_bytes()));
            rest.is_some_and(|rest| rest.first() == Some(&0))
        };
        let mut symbols =
            elf.symbols().filter(|it| is_named(it.elf_symbol().st_name.get(elf.endian())));
        let address = symbols.find(|symbol| symbol.is_definition())?.address();
        elf.segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            address.checked_sub(segment.address()).filter(|it| *it < length)?.checked_add(start)
        })
    };
    let work = [Some(offset(WORK[0])?), offset(WORK[1])];
    Some((offset(SUBMIT)?, work.into_iter().flatten().collect()))
}

fn uprobe(pid: u32, file: &File, offset: u64, program: &OwnedFd) -> io::Result<OwnedFd> {
    let kind = fs::read_to_string("/sys/bus/event_source/devices/uprobe/type")?;
    let path = format!("/proc/self/fd/{}\0", file.as_raw_fd());
    let mut attributes = sys::perf_event_attr {
        type_: kind.trim().parse().map_err(io::Error::other)?,
        size: size_of::<sys::perf_event_attr>() as u32,
        ..Default::default()
    };
    attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    attributes.__bindgen_anon_4.probe_offset = offset;
    // SAFETY: `attributes` and `path` outlive the calls, and the new descriptor is ours.
    unsafe {
        let flags = libc::c_ulong::from(sys::PERF_FLAG_FD_CLOEXEC);
        let event = libc::syscall(libc::SYS_perf_event_open, &attributes, pid, -1, -1, flags);
        if event < 0 {
            return Err(io::Error::last_os_error());
        }
        let event = OwnedFd::from_raw_fd(event as _);
        if libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_SET_BPF, program.as_raw_fd()) < 0
            || libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_ENABLE, 0) < 0
        {
            return Err(io::Error::last_os_error());
        }
        Ok(event)
    }
}
