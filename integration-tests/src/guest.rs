//! A QEMU guest on one of Debian's kernels, for tests that need real drivers.
//!
//! The guest sees the host's root read-only, so the host's programs run in it. It has no network
//! unless the test gives it one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::Process;
use crate::rig::{cache_directory, cached, deepspan_binary, has_program, repository, run};

const INIT: &str = "integration-tests/guest/init";
/// Emulation on a busy machine is slow. This bounds a failing test.
const BOOT_PATIENCE: Duration = Duration::from_secs(1200);

pub struct Guest {
    kernel: PathBuf,
    initramfs: PathBuf,
    directory: TempDir,
}

impl Guest {
    /// What [`Guest::new`] needs, for `require!`.
    pub const NEEDS: &str =
        "x86-64, QEMU, busybox-static, cpio, kmod and Debian 12's kernel packages";

    pub fn is_available(series: &str) -> bool {
        cfg!(target_arch = "x86_64")
            && ["qemu-system-x86_64", "busybox", "cpio", "apt-cache"].into_iter().all(has_program)
            && (is_cached(series) || newest_package(series).is_some())
    }

    /// `series` is `6.1` or `6.12`. The first use downloads the kernel into the rig's cache.
    pub fn new(series: &str) -> Self {
        let kernel = cached(&format!("linux-{series}"), &[], |directory| unpack(series, directory));
        let name = format!("initramfs-{}", release(&kernel));
        let initramfs = cached(&name, &[INIT], |directory| pack_initramfs(&kernel, directory));
        Self { kernel, initramfs, directory: TempDir::new().expect("a scratch directory") }
    }

    /// In the script's working directory, the only place where the guest can write to the host.
    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Boots with further QEMU `arguments`, and runs the Bash `script` to success. It finds the
    /// binary under test at `./deepspan`. Returns QEMU, whose output is printed if the test fails.
    #[track_caller]
    pub fn run(&self, arguments: &str, script: &Path) -> Process {
        // Attaching the probe patches kernel code. With a thread for each CPU, QEMU 7.2 may go on
        // running a half-patched copy on the other CPU, and the guest panics.
        let arguments = format!("-accel tcg,thread=single {arguments}");
        let mut qemu = self.boot(Command::new("env"), &arguments, script);
        self.finish(&mut qemu);
        qemu
    }

    /// Starts what [`run`](Self::run) runs. `qemu` runs the program given as its next argument.
    /// `arguments` choose the accelerator. If that has a thread for each CPU, `script` must take
    /// one CPU offline while it attaches or detaches the probe.
    pub fn boot(&self, mut qemu: Command, arguments: &str, script: &Path) -> Process {
        fs::copy(script, self.path("script")).expect("the script");
        let binary = deepspan_binary().canonicalize().expect("the binary");
        std::os::unix::fs::symlink(binary, self.path("deepspan")).expect("a link to the binary");
        let (work, modules) = (self.directory.path().display(), self.kernel.display());
        let share = "local,security_model=none,multidevs=remap";
        qemu.arg("qemu-system-x86_64")
            .current_dir(self.directory.path())
            .args("-cpu max -smp 2 -m 1024 -nodefaults -no-reboot".split(' '))
            .args(["-display", "none", "-serial", "stdio"])
            .args(["-virtfs", &format!("{share},path=/,mount_tag=host,readonly=on")])
            .args(["-virtfs", &format!("{share},path={work},mount_tag=work")])
            .arg("-kernel")
            .arg(self.kernel.join(format!("boot/vmlinuz-{}", release(&self.kernel))))
            .arg("-initrd")
            .arg(self.initramfs.join("initramfs"))
            .arg("-append")
            .arg(format!(
                "console=ttyS0 quiet panic=-1 mitigations=off no_timer_check cryptomgr.notests \
                 work={work} modules={modules}"
            ))
            .args(arguments.split_whitespace());
        Process::spawn(&mut qemu)
    }

    /// Waits until the script has made the file `name`.
    #[track_caller]
    pub fn wait_for_file(&self, qemu: &mut Process, name: &str) {
        be_patient(|| self.path(name).exists() || qemu.exit_status().is_some());
        assert!(self.path(name).exists(), "the guest ended early");
    }

    /// Waits until the script has succeeded.
    #[track_caller]
    pub fn finish(&self, qemu: &mut Process) {
        be_patient(|| qemu.exit_status().is_some());
        let status = fs::read_to_string(self.path("status")).unwrap_or_default();
        assert_eq!(status.trim(), "0", "the guest's script failed");
    }
}

#[track_caller]
fn be_patient(mut is_done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < BOOT_PATIENCE, "the guest did not finish");
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn is_cached(series: &str) -> bool {
    let pattern = format!("linux-{series}-");
    fs::read_dir(cache_directory()).into_iter().flatten().flatten().any(|entry| {
        entry.file_name().to_string_lossy().starts_with(&pattern)
            && entry.path().join(".complete").exists()
    })
}

fn newest_package(series: &str) -> Option<String> {
    let pattern =
        format!(r"^linux-image-{}\.[0-9]+(-|\+deb)[0-9]+-amd64$", series.replace('.', r"\."));
    let found = run(Command::new("apt-cache").args(["search", "--names-only", &pattern]));
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
    };
    found.lines().filter_map(|line| line.split(' ').next()).max_by_key(numbers).map(str::to_owned)
}

fn shell(directory: &Path, script: &str) {
    let script = format!("set -euo pipefail; PATH=$PATH:/usr/sbin:/sbin; {script}");
    run(Command::new("bash").current_dir(directory).args(["-c", &script]));
}

fn unpack(series: &str, directory: &Path) {
    let package = newest_package(series).expect("a kernel package");
    let unused = ["sound", "drivers/gpu", "drivers/media", "drivers/net/*/*", "drivers/iio", "doc"];
    let unused = unused.map(|path| format!("--exclude='{path}'")).join(" ");
    shell(directory, &format!("apt-get download -q {package}"));
    shell(directory, &format!("dpkg-deb --fsys-tarfile *.deb | tar -x {unused}; rm *.deb"));
    shell(directory, &format!("[ -e lib ] || ln -s usr/lib; depmod -b . {}", release(directory)));
}

fn release(kernel: &Path) -> String {
    let files = fs::read_dir(kernel.join("boot")).expect("the kernel's files").flatten();
    let mut names = files.map(|file| file.file_name().to_string_lossy().into_owned());
    names.find_map(|name| Some(name.strip_prefix("vmlinuz-")?.to_owned())).expect("a kernel image")
}

/// Busybox, and the modules that reach the host's files, numbered in the order to load them.
fn pack_initramfs(kernel: &Path, directory: &Path) {
    let (init, release, kernel) = (repository(INIT), release(kernel), kernel.display());
    let script = format!(
        r#"mkdir -p root/{{bin,host,modules,proc}}; cd root
        cp "$(command -v busybox)" bin; install '{}' init
        modprobe -d '{kernel}' -S {release} --show-depends -a virtio_pci 9pnet_virtio 9p |
          awk '$1 == "insmod" && !seen[$2]++ {{ print 100 + NR, $2 }}' |
          while read -r number module; do xz -dcf "$module" >"modules/$number.ko"; done
        find . | cpio --quiet -o -H newc >../initramfs"#,
        init.display()
    );
    shell(directory, &script);
}
