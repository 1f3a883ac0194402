// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// From issue to completion.
#pragma once
#include "completions.h"
#include "files.h"
#include "histograms.h"
#include "slots.h"
#include "unclaimed.h"

#define MAX_MERGED_BIOS 1024
#define BLK_STS_IOERR 10
#define NVME_STATUS_MASK 0x7ff
#define NVME_STATUS_DO_NOT_RETRY 0x4000
#define NVME_IS_PATH_ERROR(status) (((status) & 0x700) == 0x300)

static __always_inline struct disk *disk_of_request(struct request *request)
{
	struct request_queue *queue = request->q;
	struct gendisk *gendisk = queue->disk; // null for admin commands
	return find_disk(gendisk, queue->id, gendisk->diskseq);
}

static __always_inline bool is_passthrough(u8 operation)
{
	return operation == REQ_OP_DRV_IN || operation == REQ_OP_DRV_OUT;
}

// The kernel's own flush requests and passthrough commands are never queued as bios.
static __always_inline u64 key_of(struct request *request, u8 operation)
{
	if (operation == REQ_OP_FLUSH || is_passthrough(operation))
		return address_of(request);
	return address_of(request->bio);
}

// The driver's `struct nvme_request` follows the request, and starts with the command's address.
static __always_inline void *nvme_request_of(u64 request)
{
	return (void *)request + bpf_core_type_size(struct request);
}

static __always_inline void read_nvme(u64 request, struct io_record *io)
{
	union {
		void *command;
		u8 bytes[32];
		u16 words[16];
	} driver;
	struct {
		u8 opcode, flags;
		u16 id;
		u32 unused[9];
		u64 first_block;
		u32 length;
		u16 zone_action;
	} command;
	if (bpf_probe_read_kernel(&driver, sizeof(driver), nvme_request_of(request)) ||
	    bpf_probe_read_kernel(&command, sizeof(command), driver.command))
		return;
	io->flags |= IO_NVME;
	io->nvme_opcode = command.opcode;
	io->nvme_command_id = command.id;
	if (is_passthrough(io->operation)) {
		io->sector = command.first_block;
		io->nvme_zone_action = command.zone_action;
	}
	io->nvme_status = driver.words[control.nvme_status_offset / 2 % 16] & NVME_STATUS_MASK;
	io->retries += driver.bytes[control.nvme_retries_offset % 32];
}

static __always_inline void set_owner(struct io_record *io, const struct owner *owner)
{
	io->submit_ns = owner->submit_ns;
	io->thread = owner->thread;
	io->volume = owner->volume;
	io->origin = owner->origin;
	io->flags = (io->flags & ~IO_OWNER_FLAGS) | owner->flags;
	if (owner->flags & IO_CONTEXT)
		io->context = owner->context;
}

// A request that needs a flush waits for one that the kernel issues for everyone on the queue.
// Reports that flush as the slot's own, if there has been one, and moves its clock past it.
__noinline int send_flush_wait(struct slot *slot, struct queue *queue)
{
	if (!slot || !queue || queue->last_flush.issue_ns < slot->owner.submit_ns)
		return false;
	struct io_record flush = queue->last_flush;
	set_owner(&flush, &slot->owner);
	send_io(&flush);
	note_slow_part(slot, &flush);
	slot->owner.submit_ns = flush.complete_ns;
	return true;
}

static __always_inline bool flush_serves_several(struct request *request)
{
	struct blk_flush_queue *flushes = (void *)address_of(request->mq_hctx->fq);
	u64 running = BPF_CORE_READ_BITFIELD_PROBED(flushes, flush_running_idx);
	struct list_head *waiting = (void *)flushes + running * bpf_core_type_size(struct list_head) +
				    bpf_core_field_offset(struct blk_flush_queue, flush_queue);
	return BPF_CORE_READ(waiting, next) != BPF_CORE_READ(waiting, prev);
}

// For a request whose submission was not seen as a bio.
__noinline int adopt(u64 key, u32 operation)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct owner owner = {};
	bool by_caller = is_passthrough(operation) && !(task->flags & PF_KTHREAD);
	own_now(&owner, task, by_caller ? current_thread(task) : NULL);
	if (operation != REQ_OP_FLUSH && !is_passthrough(operation))
		count_loss(LOSS_OWNER);
	claim_slot(key, &owner);
	return 0;
}

SEC("tp_btf/block_rq_issue")
int request_issued(u64 *arguments)
{
	struct request *request = (void *)arguments[0];
	struct disk *disk = disk_of_request(request);
	if (!disk)
		return 0;
	u8 operation = request->cmd_flags & REQ_OP_MASK;
	u64 key = key_of(request, operation);
	if (!key)
		return 0;
	u32 number = request->mq_hctx->queue_num;
	struct queue *queue = find_queue(disk, number);
	prefetch_queue(queue);
	struct slot *slot = find_slot(key);
	if (!slot) {
		adopt(key, operation);
		slot = find_slot(key);
		if (!slot)
			return 0;
	}
	if (slot->issue_ns) {
		// Requeued. Unless the device has worked on it already, it was still queueing.
		struct io_record earlier = {};
		if (disk->is_nvme)
			read_nvme(address_of(request), &earlier);
		if (!earlier.retries && !slot->done_bytes)
			slot->issue_ns = bpf_ktime_get_ns();
		return 0;
	}
	if (request->rq_flags & settings.rqf_flush_seq && operation != REQ_OP_FLUSH &&
	    request->bio->bi_opf & settings.req_preflush)
		send_flush_wait(slot, queue);
	slot->issue_ns = bpf_ktime_get_ns();
	slot->request = address_of(request);
	if (queue) {
		u64 depth = __sync_fetch_and_add(&queue->in_flight, 1) + 1;
		slot->depth = depth < 0xffff ? depth : 0xffff;
		slot->queue_index = disk->first_queue + number + 1;
	}
	return 0;
}

struct bio_walk {
	u64 bio;
	u32 bytes_left;
	u32 unused;
};

// Takes in the next bio of a merged request. Where the owner changes, the part so far is sent.
__noinline int take_merged_bio(struct bio_walk *walk, struct io_record *io)
{
	if (!walk || !io)
		return false;
	struct bio *previous = (void *)walk->bio;
	u32 size = BPF_CORE_READ(previous, bi_iter.bi_size);
	walk->bytes_left -= size;
	struct bio *bio = BPF_CORE_READ(previous, bi_next);
	walk->bio = (u64)bio;
	if (!bio)
		return false;
	struct slot *slot = find_slot(walk->bio);
	if (!slot)
		return true;
	struct owner *owner = &slot->owner;
	if (owner->thread != io->thread ||
	    (owner->flags & io->flags & IO_CONTEXT && owner->context.span_id != io->context.span_id)) {
		io->flags |= IO_SHARED;
		io->size -= walk->bytes_left;
		if (!tally_if_unclaimed(io))
			send_io(io);
		set_owner(io, owner);
		io->sector = BPF_CORE_READ(bio, bi_iter.bi_sector);
		io->size = walk->bytes_left;
		FILE_OF(io) = 0;
		note_file(io, walk->bio);
	} else {
		if (owner->submit_ns < io->submit_ns)
			io->submit_ns = owner->submit_ns;
		if (FILE_OF(io) && !is_same_file((u64)previous, walk->bio, io->volume))
			FILE_OF(io) = 0;
	}
	release_slot(slot);
	return true;
}

__noinline int send_merged(struct io_record *io, u64 first_bio, u32 bytes)
{
	struct bio_walk walk = { first_bio, bytes };
	for (u32 i = 0; i < MAX_MERGED_BIOS && take_merged_bio(&walk, io); i++) {
	}
	if (io && !tally_if_unclaimed(io))
		send_io(io);
	return 0;
}

// Steps over a bio that a partial completion ends, and frees the slot of the next.
__noinline int skip_ended_bio(struct bio_walk *walk)
{
	if (!walk)
		return false;
	struct bio *bio = (void *)walk->bio;
	u32 size = BPF_CORE_READ(bio, bi_iter.bi_size);
	u64 next = (u64)BPF_CORE_READ(bio, bi_next);
	if (size > walk->bytes_left || !next)
		return false;
	walk->bytes_left -= size;
	walk->bio = next;
	struct slot *slot = find_slot(next);
	if (slot)
		release_slot(slot);
	return true;
}

// The state moves on to the bio that will head the request.
__noinline int complete_partly(u64 key, u32 bytes, u32 status)
{
	struct bio_walk walk = { key, bytes };
	for (u32 i = 0; i < MAX_MERGED_BIOS && skip_ended_bio(&walk); i++) {
	}
	struct slot *slot = find_slot(key);
	if (!slot)
		return 0;
	slot->done_bytes += bytes;
	if (status)
		slot->status = status;
	if (walk.bio == key)
		return 0;
	struct slot *next = claim_slot(walk.bio, &slot->owner);
	if (next) {
		__builtin_memcpy(&next->issue_ns, &slot->issue_ns, 24);
		slot->queue_index = 0;
	}
	leave_queue(slot);
	release_slot(slot);
	return 0;
}

static __always_inline void take_slot(struct io_record *io, struct slot *slot)
{
	set_owner(io, &slot->owner);
	io->issue_ns = slot->issue_ns;
	io->depth = slot->depth;
	io->retries = slot->failovers;
	io->sector -= slot->done_bytes >> 9;
	io->size += slot->done_bytes;
	if (slot->status)
		io->status = slot->status;
	leave_queue(slot);
}

SEC("tp_btf/block_rq_complete")
int request_completed(u64 *arguments)
{
	struct request *request = (void *)arguments[0];
	struct disk *disk = disk_of_request(request);
	if (!disk)
		return 0;
	// A negative errno in older kernels.
	u8 status = (int)arguments[1] < 0 ? BLK_STS_IOERR : arguments[1];
	u8 operation = request->cmd_flags & REQ_OP_MASK;
	u32 bytes = arguments[2], size = request->__data_len;
	u64 key = key_of(request, operation);
	if (!key) // its bios were taken away for another path
		return 0;
	if (bytes < size && !is_passthrough(operation)) {
		complete_partly(key, bytes, status);
		return 0;
	}
	prefetch_slot(key);
	prefetch_queue(find_queue(disk, request->mq_hctx->queue_num));
	struct io_record io = {
		.operation = operation,
		.status = status,
		.complete_ns = bpf_ktime_get_ns(),
		.sector = request->__sector,
		.size = size,
		.disk = request->q->id,
		.queue = request->mq_hctx->queue_num,
		.flags = request->cmd_flags & settings.req_polled ? IO_POLLED : 0,
	};
	struct slot *slot = find_slot(key);
	if (slot && slot->data_done) {
		send_flush_wait(slot, find_queue(disk, io.queue));
		mark_completion(arguments, slot, io.complete_ns);
		release_slot(slot);
		return 0;
	}
	if (slot) {
		take_slot(&io, slot);
	} else {
		io.submit_ns = request->start_time_ns ?: io.complete_ns;
		io.flags |= settings.sidecar ? IO_HIDDEN : 0;
	}
	bool only_flushes = operation == REQ_OP_WRITE && !size;
	bool is_merged = address_of(request->biotail) != key && !is_passthrough(operation);
	bool is_tallied = settings.rows && !is_merged && size && tally_if_unclaimed(&io);
	if (disk->is_nvme && !only_flushes && !is_tallied && (io.issue_ns || status))
		read_nvme(address_of(request), &io);
	if (settings.histograms)
		add_to_totals(&io, disk->sequence);

	if (operation == REQ_OP_FLUSH) {
		// Those who asked for it complete next, and each reports it.
		struct queue *queue = find_queue(disk, io.queue);
		io.flags |= flush_serves_several(request) ? IO_SHARED : 0;
		if (queue)
			queue->last_flush = io;
	} else if (only_flushes) {
		io.operation = REQ_OP_FLUSH;
		if (!send_flush_wait(slot, find_queue(disk, io.queue))) {
			note_slow_part(slot, &io);
			send_io(&io);
		}
	} else if (!is_tallied) {
		note_slow_part(slot, &io);
		note_file(&io, key);
		if (is_merged)
			send_merged(&io, key, size);
		else
			send_io(&io);
	}

	if (slot && request->rq_flags & settings.rqf_flush_seq && operation != REQ_OP_FLUSH) {
		// It completes once more, after the flush that stands in for FUA if it needs one.
		slot->data_done = true;
		slot->owner.submit_ns = io.complete_ns;
	} else if (slot) {
		mark_completion(arguments, slot, io.complete_ns);
		release_slot(slot);
	}
	return 0;
}

// The block layer sees a command that fails over to another path as a success without data.
SEC("raw_tp/nvme_complete_rq")
int nvme_completed(u64 *arguments)
{
	struct request *request = (void *)arguments[0];
	u16 status = 0;
	bpf_probe_read_kernel(&status, sizeof(status),
			      nvme_request_of(arguments[0]) + control.nvme_status_offset);
	if (!NVME_IS_PATH_ERROR(status) || status & NVME_STATUS_DO_NOT_RETRY)
		return 0;
	u32 flags = BPF_CORE_READ(request, cmd_flags);
	if (!(flags & settings.req_multipath) || flags & settings.req_failfast)
		return 0;
	struct gendisk *gendisk = BPF_CORE_READ(request, q, disk);
	u32 id = BPF_CORE_READ(request, q, id);
	u64 bio = (u64)BPF_CORE_READ(request, bio);
	struct slot *slot = bio ? find_slot(bio) : NULL;
	if (!slot || !find_disk(gendisk, id, BPF_CORE_READ(gendisk, diskseq)))
		return 0;
	struct io_record io = {
		.operation = flags & REQ_OP_MASK,
		.complete_ns = bpf_ktime_get_ns(),
		.sector = BPF_CORE_READ(request, __sector),
		.size = BPF_CORE_READ(request, __data_len),
		.disk = id,
		.queue = BPF_CORE_READ(request, mq_hctx, queue_num),
		.flags = IO_FAILED_OVER,
	};
	take_slot(&io, slot);
	read_nvme(arguments[0], &io);
	send_io(&io);
	slot->owner.submit_ns = io.complete_ns;
	slot->issue_ns = 0;
	slot->failovers++;
	return 0;
}
