//! Which disks the `devices` patterns select, and what sysfs says about them.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use deepspan_core::data::io::{Device, Fabric, NvmeNamespace};
use glob::{Pattern, PatternError};

/// Deeper than any real stack of devices.
const MAX_STACK_DEPTH: usize = 16;

/// How the probe treats a disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Its I/O is not reported.
    Ignored,
    /// Its requests are reported.
    Traced,
    /// It passes its I/O on to a traced disk, so the owner is noted here.
    Stacked,
}

/// A partition stands for its disk, and a volume (LVM, dm-crypt, md) for the disks under it.
#[derive(Debug, Clone)]
pub struct Selection {
    patterns: Vec<Pattern>,
    /// `/sys/class/block`.
    root: PathBuf,
    resolved: BTreeSet<String>,
}

impl Selection {
    /// Each pattern is a kernel name or a path under `/dev`, and may have `*`, `?` and `[a-z]`. Any
    /// other absolute path stands for the device of its filesystem.
    pub fn new(patterns: &[impl AsRef<str>]) -> Result<Self, PatternError> {
        let patterns = patterns.iter().map(|pattern| {
            let pattern = pattern.as_ref();
            Pattern::new(pattern.strip_prefix("/dev/").unwrap_or(pattern))
        });
        let patterns = patterns.collect::<Result<_, _>>()?;
        Ok(Self { patterns, root: "/sys/class/block".into(), resolved: BTreeSet::new() })
    }

    /// Looks at the devices that exist now.
    pub fn refresh(&mut self) {
        let mut named: Vec<String> = entries(&self.root);
        named.retain(|name| {
            let mapped = attribute(&self.root.join(name), "dm/name");
            self.matches(name) || mapped.is_some_and(|name| self.matches(&format!("mapper/{name}")))
        });
        for pattern in self.patterns.iter().map(Pattern::as_str) {
            if pattern.starts_with('/') {
                named.extend(device_under(Path::new(pattern)));
                continue;
            }
            // Links such as /dev/disk/by-id/*, /dev/vg/lv and a cloud's /dev/xvdf.
            let found = glob::glob(&format!("/dev/{pattern}")).into_iter().flatten().flatten();
            named.extend(
                found.filter(|path| path.is_symlink()).filter_map(|link| target_name(&link)),
            );
        }
        let mut resolved = BTreeSet::new();
        named.iter().for_each(|name| self.add_leaves(name, 0, &mut resolved));
        self.resolved = resolved;
    }

    /// The disks that were selected at the last [`refresh`](Self::refresh).
    pub fn disks(&self) -> impl Iterator<Item = &str> {
        self.resolved.iter().map(String::as_str)
    }

    /// How the names of selected disks start. A newline stands for the end of the name.
    pub fn prefixes(&self) -> Vec<String> {
        let of_patterns =
            self.patterns.iter().map(Pattern::as_str).filter(|text| !text.contains('/'));
        let unmatched = self.disks().filter(|name| !self.matches(name));
        let prefixes = of_patterns.chain(unmatched).map(|text| match text.find(['*', '?', '[']) {
            // The paths of nvme0n1 are called nvme0c0n1, nvme0c1n1 and so on.
            _ if text.starts_with("nvme") => "nvme".to_owned(),
            Some(wildcard) => text[..wildcard].to_owned(),
            None => format!("{text}\n"),
        });
        prefixes.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// How to treat the disk `name`. One that `takes_requests` has a queue of its own, unlike a volume.
    pub fn mode(&self, name: &str, takes_requests: bool) -> Mode {
        if takes_requests || name.starts_with("nvme") {
            return if self.selects(name) { Mode::Traced } else { Mode::Ignored };
        }
        let mut leaves = BTreeSet::new();
        self.add_leaves(name, 0, &mut leaves);
        if leaves.iter().any(|leaf| self.selects(leaf)) { Mode::Stacked } else { Mode::Ignored }
    }

    /// Whether sysfs has a block device of this name now.
    pub fn exists(&self, name: &str) -> bool {
        self.root.join(name).exists()
    }

    /// What sysfs says about the disk `name`. `index` becomes its [`Device::index`].
    pub fn describe(&self, name: &str, index: u32) -> Device {
        let directory = self.root.join(name);
        let controller = directory.join("device");
        let nvme = attribute(&directory, "nsid").and_then(|nsid| {
            let transport = attribute(&controller, "transport")?;
            let fabric = (transport != "pcie").then(|| Fabric {
                address: attribute(&controller, "address").unwrap_or_default(),
                subsystem_nqn: attribute(&controller, "subsysnqn").unwrap_or_default(),
            });
            Some(NvmeNamespace {
                controller: target_name(&controller)?,
                namespace_id: nsid.parse().ok()?,
                transport,
                path: head_of(name).map(|_| name.to_owned()),
                fabric,
            })
        });
        let zoned = attribute(&directory, "queue/zoned").is_some_and(|model| model != "none");
        let zone_sectors = attribute(&directory, "queue/chunk_sectors").filter(|_| zoned);
        Device {
            index,
            name: head_of(name).unwrap_or_else(|| name.to_owned()),
            nvme,
            zone_size: zone_sectors.and_then(|text| text.parse::<u64>().ok()).map(|n| n * 512),
        }
    }

    /// In bytes. 512 if sysfs does not say.
    pub fn logical_block_size(&self, name: &str) -> u64 {
        let size = attribute(&self.root.join(name), "queue/logical_block_size");
        size.and_then(|size| size.parse().ok()).unwrap_or(512)
    }

    fn matches(&self, name: &str) -> bool {
        self.patterns.iter().any(|pattern| pattern.matches(name))
    }

    fn selects(&self, name: &str) -> bool {
        let head = head_of(name);
        let name = head.as_deref().unwrap_or(name);
        self.matches(name) || self.resolved.contains(name)
    }

    fn add_leaves(&self, name: &str, depth: usize, leaves: &mut BTreeSet<String>) {
        let directory = self.root.join(name);
        if depth > MAX_STACK_DEPTH || !directory.exists() {
            return;
        }
        if directory.join("partition").exists() {
            if let Some(disk) = target_name(&directory.join("..")) {
                self.add_leaves(&disk, depth + 1, leaves);
            }
        } else if directory.join("mq").exists() || name.starts_with("nvme") {
            leaves.insert(head_of(name).unwrap_or_else(|| name.to_owned()));
        } else {
            for lower in entries(&directory.join("slaves")) {
                self.add_leaves(&lower, depth + 1, leaves);
            }
        }
    }
}

/// The reads and writes that the driver of `disk` holds now.
pub fn in_flight(disk: &str) -> std::io::Result<u64> {
    let counts = fs::read_to_string(format!("/sys/class/block/{disk}/inflight"))?;
    Ok(counts.split_whitespace().filter_map(|count| count.parse::<u64>().ok()).sum())
}

/// The device of the filesystem that `path` is on.
fn device_under(path: &Path) -> Option<String> {
    let number = fs::metadata(path).ok()?.dev();
    let (major, minor) = (rustix::fs::major(number), rustix::fs::minor(number));
    target_name(Path::new(&format!("/sys/dev/block/{major}:{minor}")))
}

/// `nvme0n1` for the hidden path `nvme0c3n1`.
fn head_of(name: &str) -> Option<String> {
    let (subsystem, rest) = name.strip_prefix("nvme")?.split_once('c')?;
    Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
}

fn attribute(directory: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(directory.join(name)).ok()?.trim().to_owned())
}

fn entries(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

fn target_name(link: &Path) -> Option<String> {
    // A container may have the links without the devices.
    Some(
        link.canonicalize()
            .or_else(|_| link.read_link())
            .ok()?
            .file_name()?
            .to_string_lossy()
            .into_owned(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An LV on dm-crypt on a partition of sda, a disk sdb, and a namespace with one path.
    fn select(patterns: &[&str]) -> (tempfile::TempDir, Selection) {
        let root = tempfile::tempdir().unwrap();
        let directories = "sda/mq sda/sda2/partition sdb/mq dm-0/slaves/sda2 dm-1/slaves/dm-0 \
            dm-1/dm zram0/slaves nvme0n1 nvme0c3n1/mq";
        for directory in directories.split(' ') {
            fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        std::os::unix::fs::symlink("sda/sda2", root.path().join("sda2")).unwrap();
        fs::write(root.path().join("dm-1/dm/name"), "vg-data\n").unwrap();
        let mut selection =
            Selection { root: root.path().into(), ..Selection::new(patterns).unwrap() };
        selection.refresh();
        (root, selection)
    }

    #[test]
    fn a_volume_stands_for_the_disks_under_it() {
        for pattern in ["/dev/mapper/vg-data", "dm-1", "sda2", "/dev/sda"] {
            let (_root, selection) = select(&[pattern]);
            assert_eq!(selection.disks().collect::<Vec<_>>(), ["sda"], "{pattern}");
            assert!(selection.prefixes().contains(&"sda\n".to_owned()));
            assert_eq!(selection.mode("sda", true), Mode::Traced);
            assert_eq!(selection.mode("sdb", true), Mode::Ignored);
            assert_eq!(selection.mode("dm-1", false), Mode::Stacked);
            assert_eq!(selection.mode("zram0", false), Mode::Ignored);
        }
    }

    #[test]
    fn a_namespace_includes_its_hidden_paths() {
        let (_root, selection) = select(&["nvme0n1", "vd*"]);
        assert_eq!(selection.prefixes(), ["nvme", "vd"]);
        assert_eq!(selection.mode("nvme0n1", false), Mode::Traced);
        assert_eq!(selection.mode("nvme0c3n1", true), Mode::Traced);
        assert_eq!(selection.mode("nvme0c3n2", true), Mode::Ignored);
        assert_eq!(selection.mode("vdz", true), Mode::Traced, "a disk that appears later");
        assert_eq!(selection.describe("nvme0c3n1", 0).name, "nvme0n1");
    }
}
