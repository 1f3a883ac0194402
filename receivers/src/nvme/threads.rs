//! The threads that the probe has introduced, by its numbers for them.

use std::sync::Arc;

use deepspan_bpf::records::{ThreadRecord, text};
use deepspan_core::data::SpanContext;
use deepspan_core::data::io::{Device, IoSource, Process, Task};
use foldhash::HashMap;

use super::unclaimed::STEP;

/// Threads are forgotten a generation at a time; those that are still alive come back.
const GENERATION: usize = 16_384;
/// How many of its latest sources a thread keeps for reuse.
const SOURCES: usize = 4;

struct Thread {
    task: Arc<Task>,
    sources: Vec<Arc<IoSource>>,
    /// Since it was last listed as busy.
    requests: u64,
}

#[derive(Default)]
pub(super) struct Threads {
    current: HashMap<u32, Thread>,
    previous: HashMap<u32, Thread>,
    /// A thread and its pid, for each [`STEP`] of requests. For the caller to take.
    pub busy: Vec<(u32, u32)>,
}

impl Threads {
    pub fn meet(&mut self, record: &ThreadRecord) {
        let process = Process {
            pid: record.pid,
            inner_pid: record.inner_pid,
            pid_namespace: record.pid_namespace,
            start_boot_ns: record.start_boot_ns,
            container_id: container_id(&text(&record.cgroup)),
        };
        let task = Task {
            process: Arc::new(process),
            tid: record.tid,
            inner_tid: record.inner_tid,
            thread_pointer: record.thread_pointer,
            comm: text(&record.comm),
            is_kernel_thread: record.is_kernel_thread != 0,
        };
        self.current.insert(
            record.thread,
            Thread { task: Arc::new(task), sources: Vec::new(), requests: 0 },
        );
    }

    /// Returns true if it started a new generation, which living threads must be asked to join.
    pub fn age(&mut self) -> bool {
        let full = self.current.len() >= GENERATION;
        if full {
            self.previous = std::mem::take(&mut self.current);
        }
        full
    }

    pub fn task(&self, number: u32) -> Option<&Arc<Task>> {
        Some(&self.current.get(&number).or_else(|| self.previous.get(&number))?.task)
    }

    /// Counts requests of a thread that have no record of their own.
    pub fn count_tallied(&mut self, number: u32, requests: u64) {
        self.count(number, requests);
    }

    #[inline]
    fn count(&mut self, number: u32, requests: u64) -> Option<&mut Thread> {
        let thread = self.current.get_mut(&number).or_else(|| self.previous.get_mut(&number))?;
        thread.requests += requests;
        while thread.requests >= STEP {
            thread.requests -= STEP;
            self.busy.push((number, thread.task.process.pid));
        }
        Some(thread)
    }

    /// For one more request of the thread. None if the thread is unknown.
    #[inline]
    pub fn source(
        &mut self,
        number: u32,
        device: &Arc<Device>,
        context: Option<SpanContext>,
    ) -> Option<Arc<IoSource>> {
        let thread = self.count(number, 1)?;
        let same_device = |source: &Arc<IoSource>| Arc::ptr_eq(&source.device, device);
        let found = thread.sources.iter().position(same_device);
        if let Some(index) = found.filter(|&index| thread.sources[index].context == context) {
            return Some(thread.sources[index].clone());
        }
        let (device, task) = (device.clone(), Some(thread.task.clone()));
        let source = Arc::new(IoSource { device, task, context, detail: None });
        if let Some(index) = found.or((thread.sources.len() == SOURCES).then_some(0)) {
            thread.sources.remove(index);
        }
        thread.sources.push(source.clone());
        Some(source)
    }
}

/// From a cgroup name such as `ID`, `docker-ID.scope` or `kubepods-x.slice:cri-containerd:ID`.
fn container_id(cgroup: &str) -> Option<String> {
    // CRI-O and Podman name the cgroup of a container's monitor after the container.
    if cgroup.contains("conmon") {
        return None;
    }
    let mut runs = cgroup.split(|character: char| !character.is_ascii_hexdigit());
    runs.find(|run| run.len() == 64).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_container_ids() {
        let id = "0123456789abcdef".repeat(4);
        for name in
            ["ID", "docker-ID.scope", "cri-containerd-ID.scope", "a.slice:cri-containerd:ID"]
        {
            assert_eq!(container_id(&name.replace("ID", &id)), Some(id.clone()), "{name}");
        }
        for name in ["", "crio-conmon-ID.scope", "IDff"] {
            assert_eq!(container_id(&name.replace("ID", &id)), None, "{name}");
        }
    }

    #[test]
    fn forgets_threads_after_two_generations() {
        let (mut threads, device) = (Threads::default(), Arc::default());
        let mut record = ThreadRecord::default();
        for number in 1..=2 * GENERATION as u32 {
            record.thread = number;
            threads.meet(&record);
            threads.age();
        }
        assert!(threads.source(1, &device, None).is_none());
        assert!(threads.source(GENERATION as u32 + 1, &device, None).is_some());
    }
}
