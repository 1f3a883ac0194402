// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The state of I/O in flight: an open-addressed table, keyed by the address of the bio, or of the
// request if that has no bio of its own. There is no lock, and an I/O touches one cache line.
#pragma once
#include "disks.h"
#include "threads.h"
#include "wait_records.h"

#define SLOT_BITS 16
#define SLOT_PROBES 8
#define SLOT_ABANDONED_NS (300 * 1000000000LL)

struct slot {
	u64 key; // zero if free
	u64 issue_ns;
	u32 done_bytes; // by partial completions
	u32 queue_index; // one more than the queue that counts it as in flight, or zero
	u16 depth;
	u8 status; // of a partial completion
	u8 failovers;
	bool data_done; // only a flush is left
	bool has_slow_part;
	u8 unused[2];
	u64 request; // once it is issued
	struct owner owner; // its context starts the second cache line
	struct stall slowest_part;
	u64 padding[2];
};
_Static_assert(sizeof(struct slot) == 128, "slots are two cache lines");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE); // for its alignment
	__uint(max_entries, 1 << SLOT_BITS);
	__type(key, u32);
	__type(value, struct slot);
} slots SEC(".maps");

// Bios of one slab get neighbouring slots, which spares the TLB. A collision moves far away.
static __always_inline struct slot *slot_at(u64 key, u32 probe)
{
	u32 region = (key >> 14) * 0x9e3779b97f4a7c15ULL >> (64 - SLOT_BITS);
	u32 index = (region + (key >> 7) % 128 + probe * (region | 1)) % (1 << SLOT_BITS);
	return bpf_map_lookup_elem(&slots, &index);
}

// Another CPU has often written a slot or a queue last. BPF cannot prefetch, but a store to a spare
// byte fetches the cache line while the program goes on with other work.
static __always_inline void prefetch_slot(u64 key)
{
	struct slot *slot = slot_at(key, 0);
	if (slot)
		READ_ONCE(slot->unused[0]) = 0;
}

static __always_inline void prefetch_queue(struct queue *queue)
{
	if (queue)
		READ_ONCE(queue->unused) = 0;
}

// The probe sequence of `key`, from its second step: kept out of line, as it is seldom needed.
__noinline int find_probe(u64 key)
{
	for (u32 probe = 1; probe < SLOT_PROBES; probe++) {
		struct slot *slot = slot_at(key, probe);
		if (slot && slot->key == key)
			return probe;
	}
	return 0;
}

static __always_inline struct slot *find_slot(u64 key)
{
	struct slot *slot = slot_at(key, 0);
	if (!slot || slot->key == key)
		return slot;
	u32 probe = find_probe(key);
	return probe ? slot_at(key, probe) : NULL;
}

static __always_inline void leave_queue(struct slot *slot)
{
	u32 index = slot->queue_index - 1;
	struct queue *queue = bpf_map_lookup_elem(&queues, &index);
	if (queue)
		__sync_fetch_and_add(&queue->in_flight, -1);
	slot->queue_index = 0;
}

// Returns the probe at which `key` now has a slot, or -1.
__noinline int claim_probe(u64 key, u64 now)
{
	for (u32 probe = 0; probe < SLOT_PROBES; probe++) {
		struct slot *slot = slot_at(key, probe);
		if (!slot)
			break;
		u64 holder = READ_ONCE(slot->key), since = slot->owner.submit_ns;
		bool abandoned = since && (s64)(now - since) > SLOT_ABANDONED_NS;
		if (holder && holder != key && !abandoned)
			continue;
		if (__sync_val_compare_and_swap(&slot->key, holder, key) != holder)
			continue;
		if (slot->queue_index) {
			leave_queue(slot);
			count_loss(LOSS_COMPLETION_MISSED);
		}
		return probe;
	}
	return -1;
}

static __always_inline struct slot *claim_slot(u64 key, const struct owner *owner)
{
	struct slot *slot = slot_at(key, 0);
	if (!slot || __sync_val_compare_and_swap(&slot->key, 0, key) != 0) {
		int probe = claim_probe(key, owner->submit_ns);
		slot = probe < 0 ? NULL : slot_at(key, probe);
		if (!slot)
			return NULL;
	}
	__builtin_memset(&slot->issue_ns, 0, 24);
	__builtin_memcpy(&slot->owner, owner, sizeof(*owner) - sizeof(owner->context));
	if (owner->flags & IO_CONTEXT)
		slot->owner.context = owner->context;
	return slot;
}

static __always_inline void release_slot(struct slot *slot)
{
	slot->owner.submit_ns = 0;
#if defined(__TARGET_ARCH_x86)
	asm volatile("" ::: "memory");
	READ_ONCE(slot->key) = 0;
#else
	__sync_lock_test_and_set(&slot->key, 0); // orders the stores before it
#endif
}
