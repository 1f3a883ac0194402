//! The filesystems that a process sees.

use std::path::Path;

/// One line of `mountinfo`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    /// The major and minor number of its device.
    pub device: (u32, u32),
    /// The directory of the filesystem that is mounted, which a bind mount makes other than `/`.
    pub root: String,
    /// The directory on which it is mounted, as that process sees it.
    pub point: String,
    /// By the options of this mount, whatever those of its filesystem.
    pub is_read_only: bool,
    /// Such as `ext4`.
    pub kind: String,
    /// Such as `/dev/sda1`.
    pub source: String,
}

/// Reads a file such as `/proc/1/mountinfo`.
pub fn mounts(mountinfo: impl AsRef<Path>) -> std::io::Result<Vec<Mount>> {
    Ok(String::from_utf8_lossy(&std::fs::read(mountinfo)?).lines().filter_map(parse).collect())
}

fn parse(line: &str) -> Option<Mount> {
    let unescape = |text: &str| {
        let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
        escapes.iter().fold(text.to_owned(), |text, (code, plain)| text.replace(code, plain))
    };
    let (mount, filesystem) = line.split_once(" - ")?;
    let (mut mount, mut filesystem) = (mount.split(' ').skip(2), filesystem.split(' '));
    let (major, minor) = mount.next()?.split_once(':')?;
    Some(Mount {
        device: (major.parse().ok()?, minor.parse().ok()?),
        root: unescape(mount.next()?),
        point: unescape(mount.next()?),
        is_read_only: mount.next()?.starts_with("ro"),
        kind: filesystem.next()?.into(),
        source: unescape(filesystem.next()?),
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_a_bind_mount_with_a_space() {
        let line = r"36 35 253:7 /pods/a /my\040data ro,noatime shared:1 - xfs /dev/vg/lv rw";
        let mount = super::parse(line).unwrap();
        assert_eq!((mount.device, &*mount.root, &*mount.point), ((253, 7), "/pods/a", "/my data"));
        assert_eq!((mount.is_read_only, &*mount.kind, &*mount.source), (true, "xfs", "/dev/vg/lv"));
    }
}
