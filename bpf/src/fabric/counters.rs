//! One set of names for what each vendor counts.

use std::collections::BTreeMap;

use super::dcb::Dcb;

/// Something that a network card counts, whatever its vendor calls it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Counter {
    /// Frames that ask the other end to stop sending, for the link or for one priority.
    PauseFrames,
    /// The time spent paused.
    PauseMicroseconds,
    /// As the card itself detects them.
    PauseStorms,
    /// Packets that the card dropped, as for lack of buffers.
    Discards,
    /// Packets marked as having met congestion.
    EcnMarks,
    /// RoCE's CNP packets, which ask a sender to slow down.
    CongestionNotifications,
    /// Timeouts and sequence errors that made RDMA send again.
    RdmaRetransmits,
    /// RDMA packets that arrived out of order, as after a loss.
    RdmaOutOfSequence,
}

impl Counter {
    /// The name of its metric.
    pub fn name(self) -> &'static str {
        match self {
            Self::PauseFrames => "fabric.pause.frames",
            Self::PauseMicroseconds => "fabric.pause.duration",
            Self::PauseStorms => "fabric.pause.storms",
            Self::Discards => "fabric.discards",
            Self::EcnMarks => "fabric.ecn.marks",
            Self::CongestionNotifications => "fabric.cnp.packets",
            Self::RdmaRetransmits => "fabric.rdma.retransmits",
            Self::RdmaOutOfSequence => "fabric.rdma.out_of_sequence",
        }
    }
}

/// Which way the counted traffic went, as this host sees it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    /// From the network to this host.
    Receive,
    /// From this host to the network.
    Transmit,
}

/// Names one counter of a port.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series {
    /// What is counted.
    pub counter: Counter,
    /// Whether it was received or sent.
    pub direction: Direction,
    /// None for the whole link.
    pub priority: Option<u8>,
}

/// The counters of one port at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Reading {
    /// Running totals, which a driver may reset.
    pub values: BTreeMap<Series, u64>,
    /// A bit for each priority that has PFC on.
    pub lossless: u8,
}

impl Reading {
    /// `ethtool` and `rdma` are counters under their vendor's names.
    pub(super) fn combine<'a>(
        ethtool: impl Iterator<Item = (&'a str, u64)>,
        rdma: impl Iterator<Item = (&'a str, u64)>,
        dcb: Option<&Dcb>,
    ) -> Self {
        // Within one account of a series the parts add up. Different accounts overlap, so the
        // largest is taken.
        let mut accounts: BTreeMap<(Series, Account), u64> = BTreeMap::new();
        let ethtool = ethtool.filter_map(|(name, value)| Some((ethtool_series(name)?, value)));
        let rdma =
            rdma.filter_map(|(name, value)| Some(((rdma_series(name)?, Account::Rdma), value)));
        for (key, value) in ethtool.chain(rdma).chain(dcb.into_iter().flat_map(dcb_series)) {
            let sum = accounts.entry(key).or_default();
            *sum = sum.saturating_add(value);
        }
        let mut values: BTreeMap<Series, u64> = BTreeMap::new();
        for ((series, _), value) in accounts {
            let largest = values.entry(series).or_default();
            *largest = value.max(*largest);
        }
        Self { values, lossless: dcb.map_or(0, |dcb| dcb.lossless) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Dcb,
    Ethtool,
    EthtoolByCause,
    Rdma,
}

fn dcb_series(dcb: &Dcb) -> impl Iterator<Item = ((Series, Account), u64)> {
    let directions =
        [(Direction::Receive, dcb.pauses_received), (Direction::Transmit, dcb.pauses_sent)];
    directions.into_iter().flat_map(move |(direction, counts)| {
        let matters =
            move |(priority, count): &(u8, u64)| *count > 0 || dcb.lossless >> priority & 1 == 1;
        (0..8).zip(counts).filter(matters).map(move |(priority, count)| {
            let series =
                Series { counter: Counter::PauseFrames, direction, priority: Some(priority) };
            ((series, Account::Dcb), count)
        })
    })
}

fn ethtool_series(name: &str) -> Option<(Series, Account)> {
    // Cards have thousands of counters, nearly all of them for queues.
    if !["pri", "pause", "xoff"].iter().any(|word| name.contains(word)) {
        return None;
    }
    let direction = if name.contains("tx") { Direction::Transmit } else { Direction::Receive };
    let digit = name.chars().find(char::is_ascii_digit);
    let pattern = name.replace("tx", "rx").replacen(|c: char| c.is_ascii_digit(), "N", 1);
    let (counter, account) = match pattern.as_str() {
        // mlx5, then ice, then bnxt.
        "rx_prioN_pause"
        | "rx_global_pause"
        | "rx_priority_N_xoff.nic"
        | "link_xoff_rx.nic"
        | "rx_pfc_ena_frames_priN"
        | "rx_pause_frames" => (Counter::PauseFrames, Account::Ethtool),
        "rx_prioN_pause_duration" | "rx_global_pause_duration" | "pfc_priN_rx_duration_us" => {
            (Counter::PauseMicroseconds, Account::Ethtool)
        }
        "rx_pause_storm_warning_events" | "rx_pause_storm_error_events" => {
            (Counter::PauseStorms, Account::Ethtool)
        }
        "rx_prioN_discards" => (Counter::Discards, Account::Ethtool),
        "rx_prioN_buf_discard" | "rx_prioN_cong_discard" => {
            (Counter::Discards, Account::EthtoolByCause)
        }
        "rx_prioN_marked" => (Counter::EcnMarks, Account::Ethtool),
        _ => return None,
    };
    let priority = match digit {
        Some(digit) => Some(digit.to_digit(8)? as u8),
        None => None,
    };
    Some((Series { counter, direction, priority }, account))
}

/// A file in `hw_counters`. The names are those of mlx5, bnxt_re, irdma and rxe, in that order.
pub(super) fn rdma_series(name: &str) -> Option<Series> {
    use Direction::{Receive, Transmit};
    let (counter, direction) = match name {
        "np_ecn_marked_roce_packets" | "rx_ecn_marked_pkts" | "RxECNMrkd" => {
            (Counter::EcnMarks, Receive)
        }
        "np_cnp_sent" | "tx_cnp_pkts" | "cnpSent" => (Counter::CongestionNotifications, Transmit),
        "rp_cnp_handled" | "rp_cnp_ignored" | "rx_cnp_pkts" | "cnpHandled" | "cnpIgnored" => {
            (Counter::CongestionNotifications, Receive)
        }
        "packet_seq_err"
        | "local_ack_timeout_err"
        | "roce_adp_retrans"
        | "to_retransmits"
        | "seq_err_naks_rcvd"
        | "completer_retry_err" => (Counter::RdmaRetransmits, Transmit),
        "out_of_sequence" | "oos_drop_count" | "out_of_seq_request" => {
            (Counter::RdmaOutOfSequence, Receive)
        }
        _ => return None,
    };
    Some(Series { counter, direction, priority: None })
}
