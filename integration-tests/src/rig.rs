//! Places, ports, waiting, and things that are built once and cached.

use std::env;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub use deepspan_core::testing::report_skip;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

/// How long any wait may take. It bounds a failing test and measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn has_program(name: &str) -> bool {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|directory| directory.join(name).is_file())
}

/// A path in the checkout.
pub fn repository(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("a parent directory").join(relative)
}

/// The text of `configs/NAME.yaml`.
pub fn shipped_config(name: &str) -> String {
    fs::read_to_string(repository(&format!("configs/{name}.yaml"))).expect("a shipped config")
}

/// `DEEPSPAN_BIN`, or the binary that was built with this test. The suites are targets of the
/// binary's own package, so Cargo never runs them against an older build.
pub fn deepspan_binary() -> PathBuf {
    env::var_os("DEEPSPAN_BIN").map(PathBuf::from).unwrap_or_else(|| {
        let own = env::current_exe().expect("the path of this program");
        let mut candidates =
            own.ancestors().skip(1).take(2).map(|directory| directory.join("deepspan"));
        candidates
            .find(|path| path.is_file())
            .expect("run `cargo build` first, or set DEEPSPAN_BIN")
    })
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// A loopback port that stays this process's own: it lies below the range that the kernel hands
/// out, and a lock file keeps other tests off it.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<File>> = Mutex::new(Vec::new());
    let directory =
        env::temp_dir().join(format!("deepspan-ports-{}", rustix::process::geteuid().as_raw()));
    fs::create_dir_all(&directory).expect("a directory for port locks");
    wait_for("a free port", || {
        let port = fastrand::u16(20_000..24_000);
        let claim = File::create(directory.join(port.to_string())).ok()?;
        claim.try_lock().ok()?;
        try_bind(SocketType::STREAM, port).and_then(|()| try_bind(SocketType::DGRAM, port)).ok()?;
        CLAIMS.lock().expect("the list of claims").push(claim);
        Some(port)
    })
}

/// Does not listen: a child that another thread forks holds a copy of the socket for a moment,
/// and a listening copy would block the port.
fn try_bind(kind: SocketType, port: u16) -> rustix::io::Result<()> {
    let socket = net::socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC, None)?;
    net::sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))
}

/// Runs a command to success and returns its standard output.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let (stdout, stderr) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(
        output.status.success(),
        "{command:?} ended with {}\n{stdout}\n{stderr}",
        output.status
    );
    stdout.into_owned()
}

/// `DEEPSPAN_CACHE`, or `~/.cache/deepspan`.
pub fn cache_directory() -> PathBuf {
    env::var_os("DEEPSPAN_CACHE")
        .map(PathBuf::from)
        .unwrap_or_else(|| env::home_dir().expect("a home directory").join(".cache/deepspan"))
}

/// A directory that `build` fills once for each content of `inputs`, which are files in the checkout.
pub fn cached(name: &str, inputs: &[&str], build: impl FnOnce(&Path)) -> PathBuf {
    let contents =
        inputs.iter().flat_map(|input| fs::read(repository(input)).expect("an input file"));
    let key = contents.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let directory = cache_directory().join(format!("{name}-{key:016x}"));
    fs::create_dir_all(cache_directory()).expect("the cache directory");
    let lock = File::create(directory.with_added_extension("lock")).expect("a lock file");
    lock.lock().expect("the cache lock");
    let marker = directory.join(".complete");
    if !marker.exists() {
        let _ = fs::remove_dir_all(&directory);
        fs::create_dir(&directory).expect("a cache entry");
        build(&directory);
        File::create(marker).expect("a marker file");
    }
    directory
}

/// A Python interpreter with the packages of `integration-tests/requirements.txt`.
pub fn python() -> PathBuf {
    python_with("integration-tests/requirements.txt")
}

/// A Python interpreter with the packages of a file in the checkout.
pub fn python_with(requirements: &str) -> PathBuf {
    let environment = cached("python", &[requirements], |directory| {
        run(Command::new("python3").args(["-m", "venv"]).arg(directory));
        run(Command::new(directory.join("bin/pip"))
            .args(["install", "-q", "-r"])
            .arg(repository(requirements)));
    });
    environment.join("bin/python")
}

/// The jar of the official OpenTelemetry Java agent.
pub fn java_agent() -> PathBuf {
    const VERSION: &str = "2.34.0";
    let directory = cached(&format!("java-agent-{VERSION}"), &[], |directory| {
        run(Command::new("mvn")
            .current_dir(directory)
            .args(["-q", "-B", "org.apache.maven.plugins:maven-dependency-plugin:2.8:copy"])
            .arg(format!("-Dartifact=io.opentelemetry.javaagent:opentelemetry-javaagent:{VERSION}"))
            .arg(format!("-DoutputDirectory={}", directory.display())));
    });
    directory.join(format!("opentelemetry-javaagent-{VERSION}.jar"))
}

/// The latest release, which later ones must work with.
const RELEASE: &str = "4f3a230";

fn git() -> Command {
    let mut git = Command::new("git");
    git.args(["-c", "safe.directory=*", "-C"]).arg(repository(""));
    git
}

pub fn has_release() -> bool {
    git().args(["cat-file", "-e", RELEASE]).output().is_ok_and(|output| output.status.success())
}

/// A directory with the release's files, and its binary as `deepspan`.
pub fn release() -> PathBuf {
    cached(&format!("release-{RELEASE}"), &[], |directory| {
        run(git().args(["archive", RELEASE, "-o"]).arg(directory.join("source.tar")));
        run(Command::new("tar").current_dir(directory).args(["xf", "source.tar"]));
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .current_dir(directory)
            // It sees little data, so its C libraries need no optimising.
            .env("HOST_CFLAGS", "-O0")
            // Under sudo it is not on the path.
            .env("RUSTC", Path::new(env!("CARGO")).with_file_name("rustc"))
            .env("CARGO_TARGET_DIR", "target")
            .env("CARGO_INCREMENTAL", "0");
        run(cargo.args(["build", "--locked", "--no-default-features"]));
        fs::rename(directory.join("target/debug/deepspan"), directory.join("deepspan"))
            .expect("the binary");
        fs::remove_dir_all(directory.join("target")).expect("the build's files");
    })
}

/// The files directly in these directories of the checkout, as inputs of [`cached`].
pub fn files_in(directories: &[&str]) -> Vec<String> {
    let list = |directory: &&str| {
        let entries = fs::read_dir(repository(directory)).expect("a directory").flatten();
        let files = entries.filter(|entry| entry.path().is_file());
        Vec::from_iter(files.map(|file| format!("{directory}/{}", file.file_name().display())))
    };
    let mut files: Vec<String> = directories.iter().flat_map(list).collect();
    files.sort();
    files
}
