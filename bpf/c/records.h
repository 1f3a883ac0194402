// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// What the probe and user space exchange. The structs are declared in Rust, with `plain!`, and the
// build writes them to layouts.h. Most are in src/records.rs.
#pragma once
#include "kernel.h"

#define MAX_PREFIXES 64
#include "layouts.h"

enum record_kind { RECORD_IO, RECORD_THREAD, RECORD_DISK, RECORD_SYNC, RECORD_FILE };

enum origin {
	ORIGIN_DIRECT,
	ORIGIN_READAHEAD,
	ORIGIN_PAGE_FAULT,
	ORIGIN_JOURNAL,
	ORIGIN_WRITEBACK,
	ORIGIN_SWAP,
};

enum io_flags {
	IO_CONTEXT = 1 << 0, // the record ends with a span context
	IO_HIDDEN = 1 << 1, // the owner is outside our PID namespace
	IO_IN_SYNC = 1 << 2, // submitted from inside fsync
	IO_NVME = 1 << 3,
	IO_SHARED = 1 << 4,
	IO_POLLED = 1 << 5,
	IO_SAMPLED = 1 << 6, // picked regardless of latency
	IO_FAILED_OVER = 1 << 7, // an attempt that another path repeats
	IO_UNFINISHED = 1 << 8, // still in flight at `complete_ns`
	IO_UNCLAIMED = 1 << 9, // most of its thread's I/O stays in the kernel
	IO_TALLY = 1 << 10, // stands for `depth` requests that stayed there
};
#define IO_OWNER_FLAGS (IO_CONTEXT | IO_HIDDEN | IO_IN_SYNC)

// A slow read or write keeps the number of its file where a passthrough command has its zone action.
#define FILE_OF(io) ((io)->nvme_zone_action)

enum sync_step {
	SYNC_ENTER, // waits until SYNC_EXIT
	SYNC_EXIT,
	SYNC_FORCE, // may wait: later steps say for how long
	SYNC_ALIVE, // has waited until now
	SYNC_SLEEP, // waits until SYNC_WAKE for this buffer
	SYNC_WAKE,
};

enum loss {
	LOSS_RING_FULL,
	LOSS_COMPLETION_MISSED,
	LOSS_OWNER,
	LOSS_HISTOGRAM,
	LOSS_WAIT_RING_FULL,
	LOSS_WAIT_RATE,
	LOSS_WAITER_EVICTED,
	LOSS_STAMP_REPLACED,
	LOSS_CONNECTION_UNTRACKED,
	LOSS_KINDS,
};

// These keep the types in the object, where the Rust layouts are tested against them.
const struct thread_record *thread_layout;
const struct sync_record *sync_layout;

const volatile struct settings settings SEC(".rodata.settings") = {};
volatile struct control control SEC(".data.control") = {};
