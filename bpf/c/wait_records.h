// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// What the probe reports about waits. The structs are declared in src/waits/records.rs.
#pragma once
#include "output.h"

enum wait_kind { WAIT_FOR_REQUEST, WAIT_FOR_THREAD, WAIT_FOR_THROTTLE, WAIT_CALL, WAIT_REPLY };

enum wait_flags {
	WAIT_CONTEXT = 1 << 0,
	WAIT_POLLING = 1 << 1, // it slept until any of several things should happen
	WAIT_IN_KERNEL = 1 << 2, // it slept uninterruptibly, as an idle thread never does
	WAIT_MULTIPLEXED = 1 << 3, // others had requests in flight on the connection
	WAIT_INTERLEAVED = 1 << 4, // the thread has read other sockets since this one
	WAIT_SAME_HOST = 1 << 5, // the peer is certainly on this host
};

// Apart from the others, so that a storm of waits costs no I/O.
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 20);
} wait_ring SEC(".maps");

#define WAIT_RING_WAKE_BYTES (256 << 10)
#define MAX_WAITS_PER_CPU_SECOND 20000

// A slow request, as user space finds its row.
struct stall {
	u64 from_ns;
	u64 complete_ns; // zero if there is none
	u64 disk;
};

// A slow request whose bios are being ended, so that whoever is woken has waited for it.
struct completion_mark {
	struct stall stall;
	u64 left_ns;
};

struct cpu_waits {
	struct completion_mark in_interrupt, in_task;
	u64 second;
	u64 records; // in that second
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct cpu_waits);
} cpu_waits SEC(".maps");

static __always_inline struct cpu_waits *this_cpu(void)
{
	u32 zero = 0;
	return bpf_map_lookup_elem(&cpu_waits, &zero);
}

static __always_inline bool is_slow(u64 from_ns, u64 until_ns)
{
	return (s64)(until_ns - from_ns) >= (s64)settings.wait_threshold_ns;
}

static __always_inline u64 later(u64 a, u64 b)
{
	return a > b ? a : b;
}

__noinline int is_within_wait_rate(u64 now)
{
	struct cpu_waits *cpu = this_cpu();
	if (!cpu)
		return false;
	u64 second = now / 1000000000;
	if (cpu->second != second) {
		cpu->second = second;
		cpu->records = 0;
	}
	if (++cpu->records <= MAX_WAITS_PER_CPU_SECOND)
		return true;
	count_loss(LOSS_WAIT_RATE);
	return false;
}

// Null, and counted, if there is no room for it.
static __always_inline struct wait_record *begin_record(u8 kind, u32 tid, u64 from_ns, u64 until_ns)
{
	if (!is_within_wait_rate(until_ns))
		return NULL;
	struct wait_record *record = bpf_ringbuf_reserve(&wait_ring, sizeof(*record), 0);
	if (!record) {
		count_loss(LOSS_WAIT_RING_FULL);
		return NULL;
	}
	__builtin_memset(record, 0, sizeof(*record));
	record->kind = kind;
	record->tid = tid;
	record->from_ns = from_ns;
	record->until_ns = until_ns;
	return record;
}

static __always_inline void end_record(struct wait_record *record)
{
	u64 beyond = bpf_ringbuf_query(&wait_ring, BPF_RB_AVAIL_DATA) - WAIT_RING_WAKE_BYTES;
	bool crosses = beyond < 4 * sizeof(*record);
	bpf_ringbuf_submit(record, crosses ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}
