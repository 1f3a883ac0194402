// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Rings to user space, and the counts of what did not get there.
#pragma once
#include "records.h"

struct ring {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 1 << 21);
};

// For records whose order matters: threads, disks, and everything about fsync.
struct ring ordered_ring SEC(".maps");

// All other I/O goes to a ring of its CPU.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, u32);
	__array(values, struct ring);
} cpu_rings SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, LOSS_KINDS);
	__type(key, u32);
	__type(value, u64);
} losses SEC(".maps");

static __always_inline void count_loss(u32 kind)
{
	u64 *count = bpf_map_lookup_elem(&losses, &kind);
	if (count)
		__sync_fetch_and_add(count, 1);
}

// User space reads on a timer. It is woken early only by the record that crosses the mark.
static __always_inline bool send(void *ring, void *record, u64 size)
{
	u64 room = settings.wake_bytes - bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
	u64 wake = room < size + 8 ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
	return bpf_ringbuf_output(ring, record, size, wake) == 0;
}

static __always_inline bool send_on_this_cpu(void *record, u64 size)
{
	u32 index = bpf_get_smp_processor_id() & settings.ring_mask;
	void *ring = bpf_map_lookup_elem(&cpu_rings, &index);
	return ring && send(ring, record, size);
}

#define SAMPLE_ONE_IN 64

static __always_inline void send_io(struct io_record *io)
{
	if (!settings.rows)
		return;
	bool journal = io->origin == ORIGIN_JOURNAL;
	if (io->flags & IO_HIDDEN && !journal)
		return;
	bool ordered = journal || io->flags & IO_IN_SYNC;
	if (settings.threshold_ns) {
		// A fair sample lets user space go on learning what is normal.
		io->flags &= ~IO_SAMPLED;
		if (bpf_get_prandom_u32() % SAMPLE_ONE_IN == 0)
			io->flags |= IO_SAMPLED;
		else if (io->complete_ns - io->submit_ns < settings.threshold_ns && !ordered &&
			 !io->status && !io->nvme_status)
			return;
	}
	u64 size = io->flags & IO_CONTEXT ? sizeof(*io) : sizeof(*io) - sizeof(io->context);
	if (!(ordered ? send(&ordered_ring, io, size) : send_on_this_cpu(io, size)))
		count_loss(LOSS_RING_FULL);
}
