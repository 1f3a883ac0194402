//! One network interface, with the RDMA ports on it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::counters::{Reading, rdma_series};
use super::dcb::Dcb;
use super::ethtool::Ethtool;

pub(super) const SYSFS_CLASSES: &str = "/sys/class";

/// The names of the network interfaces.
pub fn interfaces() -> Vec<String> {
    names_in(&Path::new(SYSFS_CLASSES).join("net"))
}

/// The sources of one interface's counters: ethtool, DCB and RDMA.
pub struct Port {
    interface: String,
    ethtool: Option<Ethtool>,
    has_dcb: bool,
    rdma_counters: Vec<(String, PathBuf)>,
}

impl Port {
    /// None if the interface has no counter that is known. Open it again to notice new sources.
    pub fn open_if_useful(interface: &str) -> Option<Self> {
        let mut port = Self::open_in(Path::new(SYSFS_CLASSES), interface);
        port.read().is_none_or(|reading| !reading.values.is_empty()).then_some(port)
    }

    pub(super) fn open_in(classes: &Path, interface: &str) -> Self {
        let ports = roce_ports(classes).into_iter().filter(|(name, _)| name == interface);
        let counters = ports.flat_map(|(_, port)| {
            let directory = port.join("hw_counters");
            let known = names_in(&directory).into_iter().filter(|name| rdma_series(name).is_some());
            known.map(move |name| (name.clone(), directory.join(name)))
        });
        let mut ethtool = Ethtool::open(interface).ok();
        ethtool.take_if(|ethtool| ethtool.statistics().is_err());
        Self {
            interface: interface.into(),
            ethtool,
            has_dcb: Dcb::read(interface).is_ok(),
            rdma_counters: counters.collect(),
        }
    }

    /// Empty if the interface has no counter that is known. None if a source that it had has
    /// failed, as part of a sum would look like a reset.
    pub fn read(&mut self) -> Option<Reading> {
        let dcb = self.has_dcb.then(|| Dcb::read(&self.interface)).transpose().ok()?;
        let ethtool = self.ethtool.as_mut().map(Ethtool::statistics).transpose().ok()?;
        let rdma = self
            .rdma_counters
            .iter()
            .map(|(name, path)| Some((name.as_str(), read_trimmed(path)?.parse().ok()?)));
        let rdma: Vec<_> = rdma.collect::<Option<_>>()?;
        Some(Reading::combine(ethtool.into_iter().flatten(), rdma.into_iter(), dcb.as_ref()))
    }
}

/// `interface` and all that it is stacked on, as a VLAN on a bond is on the bond's members.
pub(super) fn stack(classes: &Path, interface: &str) -> BTreeSet<String> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![interface.to_owned()]);
    while let Some(name) = pending.pop() {
        let entries = names_in(&classes.join("net").join(&name));
        if found.insert(name) {
            pending.extend(
                entries.iter().filter_map(|entry| Some(entry.strip_prefix("lower_")?.into())),
            );
        }
    }
    found
}

/// Each RDMA port on Ethernet: its interface and its directory.
pub(super) fn roce_ports(classes: &Path) -> Vec<(String, PathBuf)> {
    let devices = classes.join("infiniband");
    let ports = names_in(&devices).into_iter().flat_map(|device| {
        let ports = devices.join(device).join("ports");
        names_in(&ports).into_iter().map(move |port| ports.join(port))
    });
    let on_ethernet =
        ports.filter(|port| read_trimmed(&port.join("link_layer")).as_deref() == Some("Ethernet"));
    on_ethernet
        .filter_map(|port| Some((read_trimmed(&port.join("gid_attrs/ndevs/0"))?, port)))
        .collect()
}

/// Sorted; empty if the directory cannot be read.
pub(super) fn names_in(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

pub(super) fn read_trimmed(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().into())
}
