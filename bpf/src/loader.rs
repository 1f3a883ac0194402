//! Fitting the probe to this kernel, and loading it.

use std::collections::VecDeque;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, Once};
use std::time::Duration;

use deepspan_core::data::io::Operation;
use foldhash::HashMap;
use libbpf_rs::{Object, ObjectBuilder, PrintLevel};
use rustix::time::{ClockId, clock_getres};

use crate::btf::Types;
use crate::diagnosis;
use crate::records::{Operations, Plain, plain};
use crate::waits::{self, Hook};

static OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/probe.bpf.o"));

const MAX_PREFIXES: usize = 64;
const MAX_RINGS: usize = 64;
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;
pub(crate) const THROTTLE_PROGRAM: &str = "bio_throttled";

/// What is fixed when the probe is loaded.
#[derive(Debug, Clone, Default)]
pub struct ProbeOptions {
    /// From [`Selection::prefixes`](crate::disks::Selection::prefixes).
    pub prefixes: Vec<String>,
    /// Whether to send a record for each request.
    pub rows: bool,
    /// Whether to keep [`Totals`](crate::records::Totals).
    pub histograms: bool,
    /// Faster requests stay in the kernel, but for a sample of them.
    pub threshold: Duration,
    /// The size of all CPUs' rings together. None scales it with the machine.
    pub buffer_bytes: Option<usize>,
}

/// Why the probe cannot run, and what to do about it.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{cause}; {remedy}")]
pub struct LoadError {
    /// What stands in the way, in words for an operator.
    pub cause: String,
    /// What the operator should change.
    pub remedy: String,
}

plain! {
    /// Fixed before loading, so the verifier removes what is switched off.
    struct Settings: 2136 {
        threshold_ns: u64,
        /// Zero if waits are not followed.
        wait_threshold_ns: u64,
        pid_namespace: u32,
        wake_bytes: u32,
        ring_mask: u32,
        prefix_count: u32,
        /// This and the next are bits that move between kernels.
        req_sync: u32,
        req_meta: u32,
        req_idle: u32,
        req_preflush: u32,
        req_rahead: u32,
        req_polled: u32,
        req_swap: u32,
        req_multipath: u32,
        req_failfast: u32,
        rqf_flush_seq: u32,
        sidecar: u8,
        rows: u8,
        histograms: u8,
        follow_io_workers: u8,
        jiffy_ns: u32,
        /// Its index among the arguments of `balance_dirty_pages`.
        pause_argument: u64,
        /// A disk whose name starts with one of these is traced until user space has looked at it.
        prefixes: [[u8; 32]; MAX_PREFIXES], // char in C
    }
}

pub(crate) struct Loaded {
    pub object: Object,
    pub operations: Operations,
    pub ring_count: u32,
    pub ring_bytes: u32,
    pub sidecar: bool,
    pub wait_programs: Vec<(Hook, Vec<&'static str>)>,
    pub refusals: Refusals,
}

/// Why parts of the probe were left out, in the kernel's words.
#[derive(Debug, Clone, Default)]
pub(crate) struct Refusals {
    pub functions: Option<(libbpf_rs::ErrorKind, String)>,
    pub waits: Option<String>,
}

/// Waits shorter than `wait_threshold` are not followed, and none is if that is zero.
pub(crate) fn load(options: &ProbeOptions, wait_threshold: Duration) -> Result<Loaded, LoadError> {
    diagnosis::check_privileges()?;
    capture_libbpf_log();
    let types = Types::of_kernel().map_err(|error| diagnosis::without_btf(&error))?;
    diagnosis::check_kernel(&types)?;
    let constants = types.constants(&["__REQ_", "__RQF_", "REQ_OP_"]);

    let cpus = libbpf_rs::num_possible_cpus().unwrap_or(1);
    let ring_count = cpus.next_power_of_two().min(MAX_RINGS);
    let buffer_bytes = options.buffer_bytes.unwrap_or((ring_count << 19).max(8 << 20));
    let ring_bytes = 1u32 << (buffer_bytes / ring_count).clamp(64 << 10, 1 << 30).ilog2();
    let mut settings = Settings {
        wait_threshold_ns: wait_threshold.as_nanos() as u64,
        jiffy_ns: clock_getres(ClockId::MonotonicCoarse).tv_nsec as u32,
        pause_argument: waits::pause_argument(&types),
        ring_mask: ring_count as u32 - 1,
        wake_bytes: (ring_bytes / 4).min(512 << 10),
        follow_io_workers: can_follow_io_workers(&types).into(),
        ..settings(options, &constants)?
    };
    let totals = if options.histograms { (cpus as u32 * 64).max(1024) } else { 1 };
    let mut refusals = Refusals::default();
    let (object, wait_programs) = loop {
        let (functions, waits) = (refusals.functions.is_none(), settings.wait_threshold_ns != 0);
        let hooks = Hook::ALL.into_iter().filter(|_| waits);
        let programs: Vec<_> = hooks.map(|hook| (hook, hook.programs(&types, functions))).collect();
        let mut optional: Vec<&str> = programs.iter().flat_map(|(_, it)| it).copied().collect();
        optional.extend(
            (functions && types.has_function("__blk_throtl_bio")).then_some(THROTTLE_PROGRAM),
        );
        let error = match load_object(&settings, totals, &optional) {
            Ok(object) => break (object, programs),
            Err(error) => error,
        };
        let log = last_log_lines();
        if functions {
            // Some kernels have the functions but cannot trace them, or do not allow it.
            refusals.functions = Some((error.kind(), format!("{error:#}")));
        } else if waits {
            refusals = Refusals { functions: None, waits: Some(format!("{error:#}\n{log}")) };
            settings.wait_threshold_ns = 0;
        } else {
            return Err(diagnosis::refused(&error, &log));
        }
    };
    Ok(Loaded {
        object,
        wait_programs,
        refusals,
        operations: operations(&constants),
        ring_count: ring_count as u32,
        ring_bytes,
        sidecar: settings.sidecar != 0,
    })
}

/// Each CPU takes free entries of an LRU map in batches of 128, and evicts live ones to get them.
const LRU_ENTRIES_PER_CPU: u32 = 256;

fn load_object(settings: &Settings, totals: u32, optional: &[&str]) -> libbpf_rs::Result<Object> {
    let mut object = ObjectBuilder::default().name("deepspan")?.open_memory(OBJECT)?;
    for mut map in object.maps_mut() {
        match map.name().to_str() {
            Some(".rodata.settings") => map.set_initial_value(settings.bytes())?,
            Some("cpu_rings") => map.set_max_entries(settings.ring_mask + 1)?,
            Some("totals") => map.set_max_entries(totals)?,
            Some("threads" | "handovers" | "arrays") => {
                let cpus = libbpf_rs::num_possible_cpus()? as u32;
                map.set_max_entries(map.max_entries() + LRU_ENTRIES_PER_CPU * cpus)?
            }
            Some("waiters") if settings.wait_threshold_ns == 0 => map.set_max_entries(1)?,
            _ => {}
        }
    }
    for mut program in object.progs_mut() {
        let wanted = match program.name().to_str().unwrap_or_default() {
            name if name == THROTTLE_PROGRAM || name.starts_with(waits::PROGRAM_PREFIX) => {
                optional.contains(&name)
            }
            "uring_work_queued" => settings.follow_io_workers != 0 && settings.rows != 0,
            name if ["ext4_", "xfs_", "pool_", "page_"].iter().any(|it| name.starts_with(it)) => {
                settings.rows != 0
            }
            _ => true,
        };
        program.set_autoload(wanted);
    }
    object.load()
}

fn settings(
    options: &ProbeOptions,
    constants: &HashMap<String, u32>,
) -> Result<Settings, LoadError> {
    let namespace = std::fs::metadata("/proc/self/ns/pid").map_err(|error| LoadError {
        cause: format!("cannot read /proc/self/ns/pid: {error}"),
        remedy: "mount /proc".into(),
    })?;
    let flag = |name: &str| constants.get(&format!("__REQ_{name}")).map_or(0, |bit| 1 << bit);
    let mut settings = Settings {
        threshold_ns: options.threshold.as_nanos() as u64,
        pid_namespace: namespace.ino() as u32,
        req_sync: flag("SYNC"),
        req_meta: flag("META"),
        req_idle: flag("IDLE"),
        req_preflush: flag("PREFLUSH"),
        req_rahead: flag("RAHEAD"),
        req_polled: flag("POLLED") | flag("HIPRI"),
        req_swap: flag("SWAP"),
        req_multipath: flag("DRV"),
        req_failfast: flag("FAILFAST_DEV") | flag("FAILFAST_TRANSPORT") | flag("FAILFAST_DRIVER"),
        // Bit 4 for as long as it was a macro.
        rqf_flush_seq: 1 << constants.get("__RQF_FLUSH_SEQ").unwrap_or(&4),
        sidecar: (namespace.ino() != INITIAL_PID_NAMESPACE).into(),
        rows: options.rows.into(),
        histograms: options.histograms.into(),
        prefix_count: 1,
        ..Settings::default()
    };
    // With too many, one empty prefix has every new disk traced until user space decides.
    if options.prefixes.len() <= MAX_PREFIXES {
        settings.prefix_count = options.prefixes.len() as u32;
        for (slot, prefix) in settings.prefixes.iter_mut().zip(&options.prefixes) {
            slot.iter_mut().zip(prefix.bytes()).for_each(|(to, from)| *to = from);
        }
    }
    Ok(settings)
}

fn can_follow_io_workers(types: &Types<'_>) -> bool {
    let fields =
        [("task_struct", "worker_private"), ("io_worker", "cur_work"), ("io_kiocb", "work")];
    types.first_argument("io_uring_queue_async_work") == Some("io_kiocb")
        && fields.iter().all(|(structure, field)| types.offset(structure, field).is_some())
}

fn operations(constants: &HashMap<String, u32>) -> Operations {
    let mut operations = [Operation::Other; 256];
    for (name, &number) in constants {
        let operation = match name.strip_prefix("REQ_OP_") {
            Some("DRV_IN" | "DRV_OUT") => Some(Operation::Passthrough),
            name => name.and_then(|name| Operation::from_name(&name.to_lowercase())),
        };
        if let (Some(operation), Some(slot)) = (operation, operations.get_mut(number as usize)) {
            *slot = operation;
        }
    }
    Operations(operations)
}

/// The end of libbpf's log, where the verifier says what it objects to.
static LOG: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

fn capture_libbpf_log() {
    static CAPTURE: Once = Once::new();
    CAPTURE.call_once(|| {
        libbpf_rs::set_print(Some((PrintLevel::Warn, |_, message| {
            // Attaching to a module that is not loaded is tried again and again.
            if message.contains("failed to attach to raw tracepoint") {
                return;
            }
            tracing::debug!("{}", message.trim_end());
            let Ok(mut log) = LOG.lock() else { return };
            log.extend(message.lines().map(str::to_owned));
            let excess = log.len().saturating_sub(10);
            log.drain(..excess);
        })));
    });
}

fn last_log_lines() -> String {
    LOG.lock().map(|mut log| log.drain(..).collect::<Vec<_>>().join("\n")).unwrap_or_default()
}
