//! What our own helpers add to the process context.

use deepspan_core::data::attributes::Attributes;

/// The way from a thread to its goroutine's profiler labels, in bytes. `sdk/go` finds it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct GoLayout {
    pub local: i64,
    pub running: i64,
    pub labels: i64,
}

/// Why a helper that is loaded does less than it should.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    /// The Go helper does not know this runtime's layout, and has turned itself off.
    GoRuntimeUnknown,
    /// Node does file I/O through io_uring, where its span is not followed.
    NodeUsesUring,
    /// This build of Node has no symbols for libuv's thread pool.
    NodeWithoutSymbols,
    /// The kernel refused the uprobes that follow Node's thread pool.
    UprobesRefused,
}

impl Limit {
    /// In the order of the variants, so that `limit as usize` indexes it.
    pub const ALL: [Self; 4] = [
        Self::GoRuntimeUnknown,
        Self::NodeUsesUring,
        Self::NodeWithoutSymbols,
        Self::UprobesRefused,
    ];

    /// The value of the metric label `reason`.
    pub fn reason(self) -> &'static str {
        ["go_runtime_unknown", "node_io_uring", "node_no_symbols", "uprobes_refused"][self as usize]
    }

    /// What is wrong, as a clause for a message to the operator.
    pub fn cause(self) -> &'static str {
        match self {
            Self::GoRuntimeUnknown => {
                "the Go helper does not know this runtime's layout, and has turned itself off"
            }
            Self::NodeUsesUring => {
                "Node does file I/O through io_uring, where its span is not followed"
            }
            Self::NodeWithoutSymbols => {
                "this build of Node has no symbols for libuv's thread pool, so only its synchronous I/O and its calls keep their span"
            }
            Self::UprobesRefused => {
                "the kernel refused uprobes, so I/O on Node's thread pool does not keep its span"
            }
        }
    }

    /// What the operator can do about it.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::GoRuntimeUnknown => "update the helper; it needs x86-64",
            Self::NodeUsesUring => "unset UV_USE_IO_URING",
            Self::NodeWithoutSymbols => {
                "use a build that is not stripped, such as those of nodejs.org"
            }
            Self::UprobesRefused => "grant CAP_SYS_ADMIN, on a kernel with CONFIG_UPROBE_EVENTS",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Extras {
    pub go: Option<GoLayout>,
    /// Its I/O is done by libuv's thread pool.
    pub has_pool: bool,
    pub limit: Option<Limit>,
}

impl Extras {
    pub fn read(attributes: &Attributes<'_>) -> Self {
        let text = |key| attributes.get(key)?.as_str();
        let layout = |text: &str| {
            let mut offsets = text.split(' ').map(|offset| offset.parse().ok());
            Some(GoLayout {
                local: offsets.next()??,
                running: offsets.next()??,
                labels: offsets.next()??,
            })
        };
        let limit = text("deepspan.helper.limit");
        Self {
            go: text("deepspan.go.layout").and_then(layout),
            has_pool: text("deepspan.pool") == Some("libuv"),
            limit: Limit::ALL.into_iter().find(|known| Some(known.reason()) == limit),
        }
    }
}
