//! Filesystems on scratch devices.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, UnmountFlags};

use super::explain;
use super::janitor::Janitor;

/// A filesystem that can be made on a scratch disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Filesystem {
    /// Needs `mkfs.ext4`, from e2fsprogs.
    Ext4,
    /// Needs `mkfs.xfs`, from xfsprogs.
    Xfs,
}

impl Filesystem {
    /// As `mount` and `mkfs` spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }
}

/// A new filesystem on a temporary directory, unmounted on drop. Drop it before its disk.
#[derive(Debug)]
pub struct Mounted {
    directory: PathBuf,
    _janitor: Janitor,
}

impl Mounted {
    /// Overwrites `device`, which must be a scratch disk or one of its partitions.
    pub fn create(device: &Path, filesystem: Filesystem) -> io::Result<Self> {
        Self::create_with(device, filesystem, MountFlags::NOATIME)
    }

    /// Like [`create`](Self::create), but changes to directories wait for the journal.
    pub fn with_synchronous_directories(device: &Path, filesystem: Filesystem) -> io::Result<Self> {
        Self::create_with(device, filesystem, MountFlags::NOATIME | MountFlags::DIRSYNC)
    }

    fn create_with(device: &Path, filesystem: Filesystem, flags: MountFlags) -> io::Result<Self> {
        let options: &[&str] = match filesystem {
            // Lazy initialisation would write in the background.
            Filesystem::Ext4 => &["-F", "-b", "4096", "-E", "lazy_itable_init=0,nodiscard"],
            Filesystem::Xfs => &["-f", "-K"],
        };
        make_filesystem(device, filesystem, options)?;
        let name = device.file_name().unwrap_or_default().to_string_lossy();
        let directory = env::temp_dir().join(format!("deepspan-{name}-{}", std::process::id()));
        fs::create_dir(&directory)?;
        let target = CString::new(directory.as_os_str().as_bytes())?;
        let janitor = Janitor::spawn(None, move || {
            let _ = mount::unmount(target.as_c_str(), UnmountFlags::DETACH);
            let _ = rustix::fs::rmdir(target.as_c_str());
        })?;
        mount::mount(device, &directory, filesystem.name(), flags, None)
            .map_err(io::Error::from)
            .map_err(explain(format!("cannot mount {}", device.display())))?;
        Ok(Self { directory, _janitor: janitor })
    }

    /// The temporary directory on which it is mounted.
    pub fn path(&self) -> &Path {
        &self.directory
    }
}

/// Without a journal, so that it adds no stalls of its own.
pub(super) fn make_backing_filesystem(device: &Path) -> io::Result<()> {
    let options = ["-F", "-b", "4096", "-m", "0", "-N", "16", "-O", "^has_journal"];
    make_filesystem(device, Filesystem::Ext4, &options)
}

/// A mount that is in no directory tree, and goes away with its last open file.
pub(super) fn detached_ext4(device: &Path) -> io::Result<OwnedFd> {
    let attempt = || {
        let context = mount::fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_set_string(&context, "source", device)?;
        mount::fsconfig_create(&context)?;
        mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOATIME)
    };
    attempt().map_err(io::Error::from).map_err(explain("cannot mount a scratch ext4 filesystem"))
}

fn make_filesystem(device: &Path, filesystem: Filesystem, options: &[&str]) -> io::Result<()> {
    let program = format!("mkfs.{}", filesystem.name());
    let package = if filesystem == Filesystem::Xfs { "xfsprogs" } else { "e2fsprogs" };
    let search_path = format!("{}:/usr/sbin:/sbin", env::var("PATH").unwrap_or_default());
    let output = Command::new(&program)
        .env("PATH", search_path)
        .arg("-q")
        .args(options)
        .arg(device)
        .stdin(Stdio::null())
        .output()
        .map_err(explain(format!("cannot run {program} (install {package})")))?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("{program} {} failed: {}", device.display(), complaint.trim())))
}
