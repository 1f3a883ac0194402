//! What is seen while an incident lasts: hung requests, `top` and `record`.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use deepspan_bpf::scratch::{AlignedBlock, Filesystem, ScratchDisk};
use deepspan_core::data::io::keys;
use deepspan_core::engine::Now;
use deepspan_core::testing::{TestSpan, spans};
use deepspan_integration_tests::block_io::read_io_spans;
use deepspan_integration_tests::ground_truth::{number, print_row};
use deepspan_integration_tests::process::{UnixSignal, read_spans};
use deepspan_integration_tests::rig::{self, deepspan_binary, is_root};
use deepspan_integration_tests::stalls::Site;
use deepspan_integration_tests::{Process, free_port, http, require, wait_for, wait_until};
use rustix::fs::{Mode, OFlags};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use serde_json::Value;

const STALL: Duration = Duration::from_millis(200);
const HOSTILE: &str = "\x1b[2J\x1b]0;x\x07ev\nil";

/// One direct write by a thread of that name.
fn write_as(name: &str, disk: &ScratchDisk) -> std::thread::JoinHandle<()> {
    let file = disk.open_direct().unwrap();
    let write = move || file.write_all_at(&AlignedBlock::default().0, 0).unwrap();
    std::thread::Builder::new().name(name.into()).spawn(write).unwrap()
}

fn stalled_write_as(name: &str, disk: &ScratchDisk) {
    let thawing = disk.stall_next_write(STALL).unwrap();
    write_as(name, disk).join().unwrap();
    thawing.join().unwrap();
}

#[test]
fn a_hung_write_leaves_while_it_hangs_and_when_it_ends_and_counts_once() {
    require!(is_root(), "root");
    let mut site = Site::new(Filesystem::Ext4);
    let file = File::create(site.mounted.path().join("log")).unwrap();
    file.write_all_at(&[1; 4096], 0).and_then(|()| file.sync_all()).unwrap();
    rustix::fs::syncfs(&file).unwrap();
    let path = site.collector.path("traces.jsonl");
    let exported = |is_unfinished: bool| {
        let mut own = read_io_spans(&path).into_iter().filter(|it| it.has("block.comm", "hanging"));
        own.any(|it| it.has("block.unfinished", true) == is_unfinished)
    };
    let (frozen, began, start_ns) =
        (site.disk.freeze().unwrap(), Instant::now(), Now::read().wall_ns);
    let write = move || {
        file.write_all_at(&[2; 4096], 0).and_then(|()| file.sync_data()).unwrap();
        rustix::thread::gettid().as_raw_pid()
    };
    let writer = std::thread::Builder::new().name("hanging".into()).spawn(write).unwrap();
    wait_until("the hung write", || exported(true));
    let hung = began.elapsed();
    assert!(!exported(false));
    wait_until("the gauge", || {
        let metrics = std::fs::read_to_string(site.collector.path("io-metrics.jsonl"));
        let mut requests = metrics.iter().flat_map(|text| text.lines());
        requests.any(|line| {
            let request: Value = serde_json::from_str(line).unwrap_or_default();
            let all = request.pointer("/resourceMetrics/0/scopeMetrics/0/metrics");
            all.and_then(Value::as_array).into_iter().flatten().any(|metric| {
                metric["name"] == "block.oldest_request.age"
                    && metric["gauge"]["dataPoints"][0]["asDouble"].as_f64() >= Some(1.0)
            })
        })
    });
    drop(frozen);
    let (tid, ended) = (writer.join().unwrap(), Instant::now());
    wait_until("the finished write", || exported(false));
    print_row(format_args!(
        "exported after | hung: {hung:.1?} | finished: {:.1?}",
        ended.elapsed()
    ));

    let late = TestSpan::new(1, 1).times(start_ns, Now::read().wall_ns).attribute("thread.id", tid);
    http::send_spans(site.http_port, spans([late]));
    let all = site.finish();
    assert!(all.iter().any(|it| it.parent_span_id == 1.into() && it.duration_ns() > 1_000_000_000));
    let mut explain = Command::new(deepspan_binary());
    explain.arg("explain").arg(&path).args([
        "--format=json",
        "--slower-than=1s",
        "--group-by=block.comm",
    ]);
    let report: Value = serde_json::from_str(&rig::run(&mut explain)).unwrap();
    let own = report["groups"].as_array().unwrap().iter().find(|it| it["value"] == "hanging");
    assert_eq!(own.unwrap()["count"], 1, "{report:#}");
}

#[test]
fn a_slow_request_names_its_file_and_mount_point() {
    require!(is_root(), "root");
    for filesystem in [Filesystem::Ext4, Filesystem::Xfs] {
        let mut site = Site::new(filesystem);
        let (root, exported) =
            (site.mounted.path().to_owned(), site.collector.path("traces.jsonl"));
        std::fs::create_dir(root.join("my tables")).unwrap();
        let paths = ["my tables/buffered", "direct"].map(|name| root.join(name));
        for (path, flags) in paths.iter().zip([OFlags::empty(), OFlags::DIRECT]) {
            let flags = flags | OFlags::CREATE | OFlags::WRONLY | OFlags::DSYNC;
            let file = File::from(rustix::fs::open(path, flags, Mode::RWXU).unwrap());
            let write = || file.write_all_at(&AlignedBlock::default().0, 0).unwrap();
            write();
            rustix::fs::syncfs(&file).unwrap();
            let thawing = site.disk.stall_next_write(STALL).unwrap();
            write();
            thawing.join().unwrap();
        }
        site.finish();
        let spans = read_io_spans(&exported);
        for path in &paths {
            let named = spans.iter().find(|span| span.has("file.path", path.display()));
            let named = named.unwrap_or_else(|| panic!("{} in {spans:#?}", path.display()));
            assert!(named.has("system.filesystem.mountpoint", root.display()));
        }
        let report = rig::run(Command::new(deepspan_binary()).arg("explain").arg(&exported));
        let report = report.split_whitespace().collect::<Vec<_>>().join(" ");
        for text in ["It began at 20", &format!("in the file {}/", root.display())] {
            assert!(report.contains(text), "{text} is not in {report}");
        }
    }
}

/// `top` in a pseudo-terminal.
struct Terminal {
    top: Child,
    master: File,
    emulator: vt100::Parser,
}

impl Terminal {
    fn open(disk: &str) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = pty::openpt(flags).unwrap();
        pty::unlockpt(&master).unwrap();
        let side = || pty::ioctl_tiocgptpeer(&master, flags).unwrap();
        tcsetwinsize(&master, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let mut command = Command::new("setsid");
        command.arg("--ctty").arg(deepspan_binary()).args(["top", "--devices", disk]);
        let top = command.stdin(side()).stdout(side()).stderr(side()).spawn().unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        Self { top, master: master.into(), emulator: vt100::Parser::new(24, 80, 0) }
    }

    fn resize(&mut self, ws_row: u16, ws_col: u16) {
        self.emulator.screen_mut().set_size(ws_row, ws_col);
        tcsetwinsize(&self.master, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    }

    fn screen(&mut self) -> &vt100::Screen {
        let mut output = Vec::new();
        // It ends with "would block".
        let _ = self.master.read_to_end(&mut output);
        assert!(!output.contains(&7), "a name reached the terminal as it was");
        self.emulator.process(&output);
        self.emulator.screen()
    }

    fn wait_for(&mut self, text: &str) -> String {
        wait_for(text, || Some(self.screen().contents()).filter(|screen| screen.contains(text)))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.top.kill().and_then(|()| self.top.wait());
    }
}

#[test]
fn top_draws_a_stall_follows_the_size_and_gives_the_terminal_back() {
    require!(is_root(), "root");
    let disk = ScratchDisk::create(16 << 20).unwrap();
    let mut terminal = Terminal::open(disk.name());
    terminal.wait_for("Latest slow requests");
    stalled_write_as(HOSTILE, &disk);
    let screen = terminal.wait_for("itself was slow");
    println!("{screen}");
    for text in ["deepspan top", "in flight", "Filling the disks", "4 KiB write on", "[2J"] {
        assert!(screen.contains(text), "{text} is not in\n{screen}");
    }
    terminal.resize(3, 10);
    terminal.wait_for("deepspan");
    terminal.resize(40, 140);
    terminal.wait_for(&"─".repeat(100));
    terminal.master.write_all(b"q").unwrap();
    assert!(wait_for("its end", || terminal.top.try_wait().unwrap()).success());
    assert!(!terminal.screen().alternate_screen());
}

#[test]
fn top_prints_lines_or_json_into_a_pipe() {
    require!(is_root(), "root");
    let disk = ScratchDisk::create(16 << 20).unwrap();
    let [mut lines, mut json] = [&[][..], &["--format=json"]].map(|format| {
        let mut command = Command::new(deepspan_binary());
        let mut top = Process::spawn(command.args(["top", "--devices", disk.name()]).args(format));
        top.wait_for_output(disk.name());
        top
    });
    stalled_write_as(HOSTILE, &disk);
    for top in [&mut lines, &mut json] {
        top.wait_for_output("itself was slow");
        top.stop();
        assert!(!top.output().contains(['\x1b', '\x07']));
    }
    let update = |line| serde_json::from_str::<Value>(line).unwrap();
    let output = json.output();
    let stalled = output.lines().map(update).find(|it| it["slow"][0].is_object()).unwrap();
    assert_eq!(stalled["slow"][0]["name"], HOSTILE);
    assert_eq!(stalled["waiting"][0]["pid"], std::process::id());
    assert!(stalled["disks"][0]["max_ns"].as_u64() >= Some(STALL.as_nanos() as u64));
}

fn record(
    devices: impl AsRef<std::ffi::OsStr>,
    http_port: u16,
    output: &std::path::Path,
) -> Command {
    let mut command = Command::new(deepspan_binary());
    command.args(["record", "--devices"]).arg(devices).arg("--output").arg(output);
    command.arg(format!("--http-port={http_port}")).arg(format!("--grpc-port={}", free_port()));
    command
}

#[test]
fn record_takes_a_mount_point_and_spans_and_ends_with_the_report() {
    require!(is_root(), "root");
    let (disk, home) = (ScratchDisk::create(64 << 20).unwrap(), tempfile::tempdir().unwrap());
    let (mounted, port) = (disk.mount(Filesystem::Ext4).unwrap(), free_port());
    let output = home.path().join("a $b.jsonl");
    let mut recording = Process::spawn(&mut record(mounted.path(), port, &output));
    recording.wait_for_output(&format!("Recording {},", disk.name()));
    let mut file = File::create(mounted.path().join("log")).unwrap();
    let (thawing, start_ns) = (disk.stall_next_write(STALL).unwrap(), Now::read().wall_ns);
    file.write_all(b"order").and_then(|()| file.sync_all()).unwrap();
    thawing.join().unwrap();
    let span = TestSpan::new(1, 1).name("save order").times(start_ns, Now::read().wall_ns);
    http::send_spans(
        port,
        spans([span.attribute("thread.id", rustix::thread::gettid().as_raw_pid())]),
    );
    recording.signal(UnixSignal::INT);
    assert!(recording.wait().success());
    assert!(recording.output().contains("save order"), "{}", recording.output());
    assert!(read_spans(&output).iter().any(|span| span.parent_span_id == 1.into()));

    let mut again = Process::spawn(&mut record(mounted.path(), port, &output));
    assert!(!again.wait().success() && again.output().contains("cannot make"));
}

#[test]
fn record_counts_all_the_io_of_a_batch_job_that_exports_only_at_its_end() {
    require!(is_root(), "root");
    // Well past the allowance of a process that has sent no spans.
    const READS: u64 = 150_000;
    let (disk, home) = (ScratchDisk::create(1 << 20).unwrap(), tempfile::tempdir().unwrap());
    let (port, output) = (free_port(), home.path().join("job.jsonl"));
    let mut recording = Process::spawn(&mut record(disk.name(), port, &output));
    recording.wait_for_output("Recording");
    let (file, mut block) = (disk.open_direct().unwrap(), AlignedBlock::default());
    let start_ns = Now::read().wall_ns;
    (0..READS).for_each(|_| file.read_exact_at(&mut block.0, 0).unwrap());
    let job = TestSpan::new(1, 1).times(start_ns, Now::read().wall_ns);
    let tid = rustix::thread::gettid().as_raw_pid();
    http::send_spans(port, spans([job.attribute("thread.os_id", tid)]));
    recording.signal(UnixSignal::INT);
    assert!(recording.wait().success());
    let count = read_spans(&output).iter().find_map(|span| number(span, keys::IO_COUNT)).unwrap();
    // A virtual machine's kernel skips the tracepoint of a few completions.
    assert!((READS * 99 / 100..=READS).contains(&count), "{count}");
}

#[test]
fn record_ends_with_its_command_or_its_time() {
    require!(is_root(), "root");
    let (disk, home) = (ScratchDisk::create(16 << 20).unwrap(), tempfile::tempdir().unwrap());
    let run = |devices: &str, arguments: &[&str]| {
        let mut command = record(devices, free_port(), &home.path().join("out"));
        let mut process = Process::spawn(command.args(arguments));
        (process.wait().code(), process.output())
    };
    assert_eq!(run(disk.name(), &["--", "sh", "-c", "exit 7"]).0, Some(7));
    let (code, output) = run(disk.name(), &["--for=100ms", "--", "sleep", "600"]);
    assert!(code == Some(0) && output.contains("Nothing was written"), "{output}");
    let (code, output) = run("/no/such/mount", &[]);
    assert!(code == Some(1) && output.contains("no disk matches /no/such/mount"), "{output}");
}
