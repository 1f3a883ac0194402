// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The fast I/O of a thread that no trace can claim stays in the kernel. User space gets only tallies
// of it, which is enough to name that thread among the neighbours of a slow request.
#pragma once
#include "output.h"

#define UNCLAIMED_THREADS 1024
#define TALLIES 64
#define TALLY_NS 500000
#define MAX_TALLIED_BYTES (1U << 30)

// Written by user space. Of two threads that share a place, one is reported in full.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, UNCLAIMED_THREADS);
	__type(key, u32);
	__type(value, struct unclaimed_thread);
} unclaimed SEC(".maps");

struct tally {
	struct io_record sum; // with IO_TALLY, and its number of requests in `depth`
	u64 opened_ns;
};

// User space reads the last of a burst from here. Only the completion program writes them,
// and from Linux 6.1 it never runs twice at once on a CPU.
struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, TALLIES);
	__type(key, u32);
	__type(value, struct tally);
} tallies SEC(".maps");

// Returns true if `io` went into a tally, and so needs no record of its own.
__noinline int tally_if_unclaimed(struct io_record *io)
{
	if (!io || !io->thread || io->flags & (IO_CONTEXT | IO_IN_SYNC) || io->origin == ORIGIN_JOURNAL ||
	    io->operation > REQ_OP_WRITE)
		return false;
	u32 index = io->thread / 2 % UNCLAIMED_THREADS; // the numbers are odd
	struct unclaimed_thread *entry = bpf_map_lookup_elem(&unclaimed, &index);
	io->flags &= ~(IO_UNCLAIMED | IO_SAMPLED);
	if (!entry || entry->thread != io->thread)
		return false;
	index = (index + 7 * io->disk + 13 * io->queue) % TALLIES;
	struct tally *tally = bpf_map_lookup_elem(&tallies, &index);
	if (!tally)
		return false;
	io->flags |= IO_UNCLAIMED;
	// A fair sample lets user space go on learning what is normal.
	if (bpf_get_prandom_u32() % SAMPLE_ONE_IN == 0)
		io->flags |= IO_SAMPLED;
	if (io->flags & IO_SAMPLED || io->status || io->complete_ns - io->submit_ns >= entry->below_ns)
		return false;

	struct io_record *sum = &tally->sum;
	if (sum->thread != io->thread || sum->disk != io->disk || sum->queue != io->queue ||
	    io->complete_ns - tally->opened_ns > TALLY_NS || sum->size > MAX_TALLIED_BYTES) {
		if (sum->thread && !send_on_this_cpu(sum, sizeof(*sum) - sizeof(sum->context)))
			count_loss(LOSS_RING_FULL);
		sum->flags = IO_TALLY;
		sum->thread = io->thread;
		sum->disk = io->disk;
		sum->queue = io->queue;
		sum->submit_ns = io->submit_ns;
		sum->size = sum->depth = 0;
		tally->opened_ns = io->complete_ns;
	}
	sum->complete_ns = io->complete_ns;
	sum->size += io->size;
	sum->depth++;
	return true;
}
