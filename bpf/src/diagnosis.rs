//! Whether the probe can run here, and if not, what to change.

use std::time::Duration;
use std::{fs, io};

use libbpf_rs::ErrorKind;
use rustix::thread::CapabilitySet;

use crate::btf::Types;
use crate::disks::Selection;
use crate::loader::{LoadError, ProbeOptions, THROTTLE_PROGRAM};
use crate::probe::Probe;

/// How one check of [`diagnose`] came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    /// Nothing needs to change.
    Ok,
    /// The probe runs, but misses something.
    Warning,
    /// The probe cannot run.
    Failed,
}

/// The outcome of one check, as `deepspan doctor` shows it.
#[derive(Debug, Clone)]
pub struct Finding {
    /// `BTF`, `kernel`, `privileges`, `probe`, `throttling`, `waits` or `devices`.
    pub subject: &'static str,
    /// Whether it keeps the probe from running.
    pub status: Status,
    /// What was found, in words.
    pub detail: String,
    /// What to change. None if all is well.
    pub remedy: Option<String>,
}

impl Finding {
    fn of(subject: &'static str, result: Result<String, LoadError>, otherwise: Status) -> Self {
        match result {
            Ok(detail) => Self { subject, status: Status::Ok, detail, remedy: None },
            Err(LoadError { cause, remedy }) => {
                Self { subject, status: otherwise, detail: cause, remedy: Some(remedy) }
            }
        }
    }
}

/// Checks everything that the probe needs, then loads it for a moment, tracing no disk.
pub fn diagnose(devices: &[impl AsRef<str>]) -> Vec<Finding> {
    let required = |subject, result| Finding::of(subject, result, Status::Failed);
    let mut findings = Vec::new();
    match Types::of_kernel() {
        Ok(types) => {
            let kernel = check_kernel(&types).map(|()| format!("Linux {}", release()));
            findings.push(required("kernel", kernel));
            findings.push(required("BTF", Ok("the kernel describes its own types".into())));
        }
        Err(error) => findings.push(required("BTF", Err(without_btf(&error)))),
    }
    let privileges = check_privileges().map(|()| "may load tracing programs".into());
    findings.push(required("privileges", privileges));
    if findings.iter().all(|finding| finding.status == Status::Ok) {
        let options = ProbeOptions { rows: true, histograms: true, ..Default::default() };
        let probe = Probe::load_following(&options, Duration::from_secs(1));
        let loaded = probe.as_ref().map(|_| "loads and attaches".into());
        findings.push(required("probe", loaded.map_err(Clone::clone)));
        if let Ok(probe) = probe {
            if !probe.is_attached(THROTTLE_PROGRAM) {
                let limit = without_functions(probe.refusals.functions.as_ref());
                findings.push(Finding::of("throttling", Err(limit), Status::Warning));
            }
            findings.push(Finding::of("waits", check_waits(&probe), Status::Warning));
        }
    }
    findings.push(Finding::of("devices", check_devices(devices), Status::Warning));
    findings
}

/// `refusal` is what the kernel said when asked to load a program for a function.
fn without_functions(refusal: Option<&(ErrorKind, String)>) -> LoadError {
    let (why, remedy) = match refusal {
        Some((ErrorKind::PermissionDenied, _)) => (
            "does not permit BPF programs on its functions (EPERM)".into(),
            "allow fentry programs in the kernel's security policy",
        ),
        Some((_, words)) => (
            format!("cannot trace functions ({words})"),
            "use a kernel with CONFIG_FUNCTION_TRACER",
        ),
        None => (
            "has no hook where cgroups hold I/O back".into(),
            "use a kernel with CONFIG_BLK_DEV_THROTTLING and CONFIG_FUNCTION_TRACER",
        ),
    };
    problem(
        format!(
            "this kernel {why}, so under a cgroup I/O limit the time held back is not seen, and \
             only synchronous direct I/O keeps its thread"
        ),
        format!("if you set such limits, {remedy}"),
    )
}

fn check_waits(probe: &Probe) -> Result<String, LoadError> {
    if let Some(words) = &probe.refusals.waits {
        let cause = format!("Linux {} refused the programs that follow waits", release());
        return Err(problem(cause, format!("please report this, with its words: {words}")));
    }
    let (losses, needs): (Vec<_>, Vec<_>) =
        probe.missing_hooks().map(|hook| (hook.loss(), hook.need())).unzip();
    if losses.is_empty() {
        return Ok("followed through threads, sockets, file locks and dirty-page throttling".into());
    }
    Err(problem(losses.join("; "), format!("use a kernel with {}", needs.join("; "))))
}

fn check_devices(devices: &[impl AsRef<str>]) -> Result<String, LoadError> {
    let list = |patterns: &[&str]| {
        let mut selection = Selection::new(patterns)
            .map_err(|error| problem(error.to_string(), "correct the `devices` pattern"))?;
        selection.refresh();
        Ok(selection.disks().collect::<Vec<_>>().join(", "))
    };
    let devices: Vec<&str> = devices.iter().map(AsRef::as_ref).collect();
    let selected = list(&devices)?;
    if !selected.is_empty() {
        return Ok(selected);
    }
    let remedy = match list(&["*"])? {
        others if others.is_empty() => "mount /sys, and attach a disk".into(),
        others => format!("set the nvme receiver's `devices` to any of: {others}"),
    };
    Err(problem(format!("no disk matches {}", devices.join(", ")), remedy))
}

pub(crate) fn check_privileges() -> Result<(), LoadError> {
    let held =
        rustix::thread::capabilities(None).map_or(CapabilitySet::all(), |sets| sets.effective);
    let needed = [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")];
    let lacking: Vec<_> = needed
        .iter()
        .filter(|(needed, _)| !held.contains(*needed))
        .map(|(_, name)| *name)
        .collect();
    if !lacking.is_empty() && !held.contains(CapabilitySet::SYS_ADMIN) {
        return Err(problem(
            format!("this process lacks {}", lacking.join(" and ")),
            "run it as root, or grant CAP_BPF and CAP_PERFMON",
        ));
    }
    let lockdown = fs::read_to_string("/sys/kernel/security/lockdown").unwrap_or_default();
    if lockdown.contains("[confidentiality]") {
        return Err(problem(
            "kernel lockdown forbids reading kernel memory",
            "boot with lockdown=integrity",
        ));
    }
    Ok(())
}

/// By features, since distributions backport them.
pub(crate) fn check_kernel(types: &Types<'_>) -> Result<(), LoadError> {
    if types.first_argument("block_rq_issue").is_none() {
        return Err(problem(
            "the kernel has no block tracepoints",
            "use a kernel with CONFIG_BPF_EVENTS, as all major distributions ship",
        ));
    }
    let fields = [("gendisk", "diskseq"), ("request_queue", "disk"), ("bio", "bi_bdev")];
    let recent = types.first_argument("block_rq_issue") == Some("request")
        && fields.iter().all(|(structure, field)| types.offset(structure, field).is_some());
    if recent {
        return Ok(());
    }
    Err(problem(
        format!("the block layer of Linux {} is too old", release()),
        "use Linux 5.15 or later",
    ))
}

pub(crate) fn without_btf(error: &io::Error) -> LoadError {
    problem(
        format!("cannot read the kernel's BTF from /sys/kernel/btf/vmlinux: {error}"),
        "use a kernel with CONFIG_DEBUG_INFO_BTF, and mount /sys in a container",
    )
}

pub(crate) fn refused(error: &libbpf_rs::Error, log: &str) -> LoadError {
    let by_verifier = log.contains("END PROG LOAD LOG");
    let remedy = match error.kind() {
        _ if by_verifier => {
            format!("please report this, with the end of the verifier's log:\n{log}")
        }
        ErrorKind::PermissionDenied => "allow the bpf system call in the seccomp, AppArmor or \
            SELinux profile, and run outside any user namespace"
            .into(),
        ErrorKind::OutOfMemory => "raise the memory limit, or lower `buffer_size_mib`".into(),
        _ => format!("use a kernel with CONFIG_BPF_SYSCALL and CONFIG_BPF_EVENTS\n{log}"),
    };
    problem(format!("Linux {} refused the probe: {error:#}", release()), remedy.trim_end())
}

fn problem(cause: impl Into<String>, remedy: impl Into<String>) -> LoadError {
    LoadError { cause: cause.into(), remedy: remedy.into() }
}

fn release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_forbids_tracing_functions_is_not_said_to_lack_the_tracer() {
        let said = |kind| without_functions(Some(&(kind, String::new()))).to_string();
        assert!(!said(ErrorKind::PermissionDenied).contains("CONFIG_FUNCTION_TRACER"));
        assert!(said(ErrorKind::Unsupported).contains("CONFIG_FUNCTION_TRACER"));
    }
}
