// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Which disks are traced, and the state of their hardware queues.
#pragma once
#include "output.h"

#define MAX_DISKS 16384
#define MAX_QUEUES 16384

enum disk_mode {
	DISK_IGNORED,
	DISK_TRACED,
	DISK_STACKED, // passes its I/O on to a traced disk
};

// By the id of the request queue.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, MAX_DISKS);
	__type(key, u32);
	__type(value, struct disk);
} disks SEC(".maps");

// Shared only by the CPUs that share the hardware queue itself.
struct queue {
	s64 in_flight;
	u64 unused;
	struct io_record last_flush;
	u64 padding[3];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE); // for its alignment
	__uint(max_entries, MAX_QUEUES);
	__type(key, u32);
	__type(value, struct queue);
} queues SEC(".maps");

u32 queues_taken;

__noinline int has_prefix(struct disk_record *record, u32 index)
{
	if (!record || index >= MAX_PREFIXES)
		return false;
	for (u32 i = 0; i < sizeof(record->name); i++) {
		char wanted = settings.prefixes[index][i];
		if (!wanted)
			return true;
		// A newline stands for the end of the name.
		if (record->name[i] != (wanted == '\n' ? 0 : wanted))
			return false;
	}
	return true;
}

// Makes a first guess about a new disk, and tells user space, which has the last word.
__noinline int meet_disk(u64 address, u32 id)
{
	struct gendisk *gendisk = (void *)address;
	struct disk *disk = bpf_map_lookup_elem(&disks, &id);
	if (!disk)
		return false;
	struct disk_record record = { .kind = RECORD_DISK, .disk = id };
	record.sequence = BPF_CORE_READ(gendisk, diskseq);
	record.takes_requests = BPF_CORE_READ(gendisk, queue, mq_ops) != 0;
	BPF_CORE_READ_STR_INTO(&record.name, gendisk, disk_name);
	if (bpf_ringbuf_output(&ordered_ring, &record, sizeof(record), BPF_RB_FORCE_WAKEUP))
		return false;

	u32 queue_count = BPF_CORE_READ(gendisk, queue, nr_hw_queues);
	if (record.takes_requests && queue_count > disk->queue_count) {
		disk->first_queue = __sync_fetch_and_add(&queues_taken, queue_count);
		disk->queue_count = queue_count;
	}
	const char *name = record.name;
	disk->is_nvme = name[0] == 'n' && name[1] == 'v' && name[2] == 'm' && name[3] == 'e';
	// A multipath head hands the very same bio to one of its paths.
	bool stacked = !record.takes_requests && !disk->is_nvme;
	u8 mode = stacked ? DISK_STACKED : DISK_IGNORED;
	for (u32 i = 0; !stacked && i < MAX_PREFIXES && i < settings.prefix_count; i++) {
		if (has_prefix(&record, i)) {
			mode = DISK_TRACED;
			break;
		}
	}
	disk->mode = mode;
	READ_ONCE(disk->sequence) = record.sequence;
	return true;
}

// Null for a disk that is ignored.
static __always_inline struct disk *find_disk(struct gendisk *gendisk, u32 id, u64 sequence)
{
	struct disk *disk = bpf_map_lookup_elem(&disks, &id);
	if (!disk || !gendisk)
		return NULL;
	if (disk->sequence != sequence && !meet_disk(address_of(gendisk), id))
		return NULL;
	return disk->mode == DISK_IGNORED ? NULL : disk;
}

static __always_inline struct disk *disk_of_bio(struct bio *bio)
{
	struct gendisk *gendisk = bio->bi_bdev->bd_disk;
	return find_disk(gendisk, gendisk->queue->id, gendisk->diskseq);
}

static __always_inline struct queue *find_queue(struct disk *disk, u32 number)
{
	u32 index = disk->first_queue + number;
	return number < disk->queue_count ? bpf_map_lookup_elem(&queues, &index) : NULL;
}
