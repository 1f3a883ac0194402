//! Who gets an I/O: fsync waits, workers, namespaces, and the origins.

use std::fs::{self, File};
use std::io::Write;

use deepspan_bpf::scratch::Filesystem;
use deepspan_core::engine::Now;
use deepspan_integration_tests::require;

use super::*;

/// A thread's call of fsync.
struct Commit {
    tid: u64,
    /// When it began to write. It called fsync at `start_ns`.
    write_ns: u64,
    start_ns: u64,
    end_ns: u64,
}

impl Commit {
    fn run(file: &mut File) -> Self {
        let write_ns = Now::read().wall_ns;
        file.write_all(&[7; 4096]).unwrap();
        let start_ns = Now::read().wall_ns;
        file.sync_all().unwrap();
        Self { tid: own_tid(), write_ns, start_ns, end_ns: Now::read().wall_ns }
    }

    /// The I/O that the join would give to a span around the call.
    fn waits<'a>(&self, spans: &'a [IoSpan]) -> Vec<&'a IoSpan> {
        let inside = |span: &IoSpan| (self.start_ns..self.end_ns).contains(&span.start_ns);
        spans.iter().filter(|span| inside(span) && span.has("block.tid", self.tid)).collect()
    }

    fn is_explained(&self, spans: &[IoSpan]) -> bool {
        let waits = self.waits(spans);
        let write = |origin| {
            waits.iter().any(|span| span.name == "block write" && span.has("block.origin", origin))
        };
        write("direct") && write("journal") && waits.iter().any(|span| span.name == "block flush")
    }
}

fn commits_show_their_waits(filesystem: Filesystem) {
    require!(rig::is_root(), "root");
    let disk = ScratchDisk::create(320 << 20).unwrap();
    let mounted = disk.mount(filesystem).unwrap();
    let collector = trace(&disk);
    let create = |index: usize| File::create(mounted.path().join(index.to_string())).unwrap();
    let (first, others) = (create(0), Vec::from_iter((1..=8).map(create)));
    let writer = |mut file: File, count: usize| {
        (0..count).map(|_| Commit::run(&mut file)).collect::<Vec<_>>()
    };
    let alone = writer(first, 200);
    let together: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            others.into_iter().map(|file| scope.spawn(move || writer(file, 50))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let spans = finish(collector);

    let explained =
        |commits: &[Commit]| commits.iter().filter(|commit| commit.is_explained(&spans)).count();
    eprintln!(
        "{filesystem:?}: {} of 200 alone, {} of 400 in groups",
        explained(&alone),
        explained(&together)
    );
    assert!(explained(&alone) >= 198, "{:#?}", alone[100].waits(&spans));
    let shared = |commits: &[Commit]| {
        let mut waits = commits.iter().flat_map(|commit| commit.waits(&spans));
        waits.any(|span| span.has("block.shared", true) && span.has("block.origin", "journal"))
    };
    assert!(!shared(&alone) && shared(&together));
    // Nothing is credited to a thread outside its calls, give or take the clocks' 20 µs. A write
    // counts too: one that finds the journal full makes room in it by itself.
    for span in spans.iter().filter(|span| {
        span.has("block.origin", "journal") && span.has("process.pid", std::process::id())
    }) {
        let covers = |commit: &Commit| {
            span.has("block.tid", commit.tid)
                && commit.write_ns < span.start_ns + 25_000
                && span.end_ns < commit.end_ns + 25_000
        };
        assert!(alone.iter().chain(&together).any(covers), "{span:#?}");
    }
}

#[test]
fn ext4_commits_show_data_journal_and_flush() {
    commits_show_their_waits(Filesystem::Ext4);
}

#[test]
fn xfs_commits_show_data_log_and_flush() {
    require!(rig::has_program("mkfs.xfs"), "xfsprogs");
    commits_show_their_waits(Filesystem::Xfs);
}

#[test]
fn a_stalled_group_commit_shows_under_every_waiter() {
    require!(rig::is_root() && rig::has_program("mkfs.xfs"), "root and xfsprogs");
    for filesystem in [Filesystem::Ext4, Filesystem::Xfs] {
        let disk = ScratchDisk::create(320 << 20).unwrap();
        let mounted = disk.mount(filesystem).unwrap();
        let collector = trace(&disk);
        let frozen = disk.freeze().unwrap();
        // Empty files, so that there is only the journal to wait for.
        let files =
            [1, 2, 3, 4].map(|name| File::create(mounted.path().join(name.to_string())).unwrap());
        let waiters = files.map(|file| spawn_until_blocked(move || file.sync_all().unwrap()));
        rig::wait_until("the journal write", || disk.in_flight().unwrap() > 0);
        std::thread::sleep(std::time::Duration::from_millis(150));
        drop(frozen);
        let waiters = waiters.map(|(tid, thread)| (tid, thread.join().unwrap()));
        let spans = finish(collector);
        for (tid, ()) in waiters {
            let waits: Vec<_> = spans.iter().filter(|span| span.has("block.tid", tid)).collect();
            let stalled = waits.iter().any(|span| {
                span.has("block.origin", "journal")
                    && span.has("block.shared", true)
                    && span.end_ns - span.start_ns >= 150_000_000
            });
            assert!(stalled, "{filesystem:?}: {waits:#?}");
        }
    }
}

#[test]
fn sqlite_in_wal_mode_shows_its_commit_waits() {
    require!(rig::is_root() && rig::has_program("python3"), "root and Python");
    const PROGRAM: &str = "
import os, sqlite3, sys, time
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.executescript('pragma journal_mode=wal; pragma synchronous=full; create table t(x)')
for _ in range(50):
    start = time.time_ns()
    db.execute('insert into t values (zeroblob(5000))')
    print(os.getpid(), start, time.time_ns())
";
    let disk = ScratchDisk::create(64 << 20).unwrap();
    let mounted = disk.mount(Filesystem::Ext4).unwrap();
    let collector = trace(&disk);
    let output =
        rig::run(Command::new("python3").args(["-c", PROGRAM]).arg(mounted.path().join("db")));
    let spans = finish(collector);
    let explained = output.lines().filter(|line| {
        let numbers: Vec<u64> = line.split(' ').map(|number| number.parse().unwrap()).collect();
        Commit { tid: numbers[0], write_ns: numbers[1], start_ns: numbers[1], end_ns: numbers[2] }
            .is_explained(&spans)
    });
    assert!(explained.count() >= 49);
}

#[test]
fn io_uring_workers_act_for_the_submitter_and_a_poller_for_its_process() {
    require!(rig::is_root() && rig::has_program("fio"), "root and fio");
    assert_counts_equal(write_through_workers_and_a_poller);
}

fn write_through_workers_and_a_poller() -> Vec<(String, u64, u64)> {
    let disk = ScratchDisk::create(16 << 20).unwrap();
    disk.set_queue("nomerges", "2").unwrap();
    let partition = disk.add_partition(1, 4 << 20, 8 << 20).unwrap();
    let collector = trace(&disk);
    let common = "--ioengine=io_uring --direct=1 --rw=write --iodepth=4 --number_ios=100";
    fio(&partition, &format!("{common} --bs=4k --force_async=1"));
    fio(&partition, &format!("{common} --bs=8k --sqthread_poll=1"));
    let spans = finish(collector);
    let writes = |size| {
        spans.iter().filter(move |span| span.name == "block write" && span.has("block.size", size))
    };
    assert!(writes(4096).all(|span| span.has("block.comm", "fio")));
    assert!(writes(8192).all(|span| span.text("block.comm").starts_with("iou-sqp")));
    let at_start = writes(4096).filter(|span| span.number("block.offset") == 4 << 20);
    vec![
        ("by workers".to_owned(), writes(4096).count() as u64, 100),
        ("by the poller".to_owned(), writes(8192).count() as u64, 100),
        ("at the partition's start on the whole disk".to_owned(), at_start.count() as u64, 1),
    ]
}

#[test]
fn readahead_page_faults_and_writeback_are_labelled() {
    require!(rig::is_root() && rig::has_program("fio"), "root and fio");
    let disk = ScratchDisk::create(64 << 20).unwrap();
    let mounted = disk.mount(Filesystem::Ext4).unwrap();
    let collector = trace(&disk);
    let path = mounted.path().join("file");
    fs::write(&path, vec![1; 1 << 20]).unwrap();
    let file = File::open(&path).unwrap();
    rustix::fs::syncfs(&file).unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    fs::read(&path).unwrap();
    fio(&path, "--ioengine=mmap --rw=randread --number_ios=5");
    let spans = finish(collector);
    let bytes = |origin: &str, key: &str, value: &str| -> u64 {
        let matching = spans
            .iter()
            .filter(|span| span.has("block.origin", origin) && span.text(key).starts_with(value));
        matching.map(|span| span.number("block.size")).sum()
    };
    assert!(bytes("writeback", "block.tid", &own_tid().to_string()) >= 1 << 20);
    assert_eq!(bytes("readahead", "block.tid", &own_tid().to_string()), 1 << 20);
    assert!(bytes("page_fault", "block.comm", "fio") >= 4096);
}

#[test]
fn a_sidecar_sees_its_own_pod_and_the_journal_that_it_waits_for() {
    require!(rig::is_root() && rig::has_program("nsenter"), "root and nsenter");
    let disk = ScratchDisk::create(64 << 20).unwrap();
    let mounted = disk.mount(Filesystem::Ext4).unwrap();
    let mut unshare = Command::new("unshare");
    unshare.args(["--pid", "--mount-proc", "--kill-child"]).arg(rig::deepspan_binary());
    let collector = Collector::start_with(unshare, &config(disk.name(), ""));
    let pod = format!("--pid=/proc/{}/ns/pid_for_children", collector.pid());

    Commit::run(&mut File::create(mounted.path().join("outside")).unwrap());
    let dd = "echo $$; exec dd if=/dev/zero of=inside bs=12k count=1 conv=fsync";
    let pid =
        rig::run(Command::new("nsenter").args([&pod, "sh", "-c", dd]).current_dir(mounted.path()));
    let spans = rig::wait_for("the commit", || {
        let spans = read_io_spans(&collector.path("spans.json"));
        let commit =
            Commit { tid: pid.trim().parse().unwrap(), write_ns: 0, start_ns: 0, end_ns: u64::MAX };
        commit.is_explained(&spans).then_some(spans)
    });
    assert!(spans.iter().all(|span| span.has("process.pid", pid.trim())), "{spans:#?}");
}

/// A cgroup that limits writes to a disk, under either version of cgroups.
pub struct WriteLimit(std::path::PathBuf);

impl WriteLimit {
    pub fn create(name: &str, disk: &ScratchDisk, bytes_a_second: u32) -> Option<Self> {
        let device = fs::read_to_string(format!("/sys/block/{}/dev", disk.name())).unwrap();
        let versions = [("blkio/", "blkio.throttle.write_bps_device", ""), ("", "io.max", "wbps=")];
        versions.into_iter().find_map(|(tree, file, key)| {
            let directory = std::path::PathBuf::from(format!("/sys/fs/cgroup/{tree}{name}"));
            fs::create_dir(&directory).ok()?;
            let group = Self(directory);
            let mut limit = File::options().write(true).open(group.0.join(file)).ok()?;
            limit.write_all(format!("{} {key}{bytes_a_second}", device.trim()).as_bytes()).ok()?;
            Some(group)
        })
    }

    /// Has a new process in the cgroup write eight blocks to `target`, and returns its pid.
    pub fn write(&self, target: &std::path::Path) -> String {
        let script =
            "echo $$ | tee $0/cgroup.procs; exec dd if=/dev/zero of=$1 oflag=direct bs=4k count=8";
        rig::run(Command::new("sh").args(["-c", script]).arg(&self.0).arg(target))
    }
}

impl Drop for WriteLimit {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn throttled_writes_keep_their_thread_and_container() {
    require!(rig::is_root(), "root");
    let disk = ScratchDisk::create(64 << 20).unwrap();
    let container = format!("{:064x}", fastrand::u128(..));
    let limit = WriteLimit::create(&format!("docker-{container}.scope"), &disk, 40_960);
    require!(limit.is_some(), "the cgroup I/O controller");
    let collector = trace(&disk);
    let write = |target: &std::path::Path| limit.as_ref().unwrap().write(target);
    let on_device = write(disk.path());
    let mounted = disk.mount(Filesystem::Ext4).unwrap();
    let on_file = write(&mounted.path().join("file"));
    // Both processes are gone by now.
    let spans = finish(collector);
    for pid in [on_device, on_file] {
        let writes = spans.iter().filter(|span| {
            span.name == "block write"
                && span.has("process.pid", pid.trim())
                && span.has("container.id", &container)
        });
        assert_eq!(writes.count(), 8);
    }
}

#[test]
fn a_container_is_found_above_deep_and_long_cgroups() {
    require!(rig::is_root(), "root");
    let disk = ScratchDisk::create(16 << 20).unwrap();
    let container = format!("{:064x}", fastrand::u128(..));
    let top = WriteLimit::create(&format!("docker-{container}.scope"), &disk, 1 << 30);
    require!(top.is_some(), "the cgroup I/O controller");
    let mut groups = vec![top.unwrap()];
    for _ in 0..12 {
        let path = groups[0].0.join("a-unit-with-a-long-name-".repeat(4));
        fs::create_dir(&path).unwrap();
        // Innermost first, which is the order in which they can be removed.
        groups.insert(0, WriteLimit(path));
    }
    let collector = trace(&disk);
    let script = "echo $$ >$0/cgroup.procs; exec dd if=$1 of=/dev/null iflag=direct bs=4k count=8";
    rig::run(Command::new("sh").args(["-c", script]).arg(&groups[0].0).arg(disk.path()));
    assert!(finish(collector).iter().any(|span| span.has("container.id", &container)));
}
