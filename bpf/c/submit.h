// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Capturing the owner of a bio when it is submitted, and carrying it across hand-overs to other
// threads: stacked devices, cgroup throttling and io_uring workers.
#pragma once
#include "raid.h"

static __always_inline u8 origin_of(struct bio *bio, struct task_struct *task, struct thread *thread)
{
	u32 flags = bio->bi_opf, operation = flags & REQ_OP_MASK;
	bool kernel = task->flags & PF_KTHREAD;
	if (operation == REQ_OP_READ) {
		if (!(task->flags & (PF_KTHREAD | PF_IO_WORKER)) && syscall_of(task) == -1)
			return ORIGIN_PAGE_FAULT;
		return flags & settings.req_rahead ? ORIGIN_READAHEAD : ORIGIN_DIRECT;
	}
	if (operation != REQ_OP_WRITE)
		return ORIGIN_DIRECT;
	u32 log_write = settings.req_meta | settings.req_sync | settings.req_idle;
	if ((flags & log_write) == log_write || (thread && thread->is_journal))
		return ORIGIN_JOURNAL;
	if (flags & settings.req_swap)
		return ORIGIN_SWAP;
	if (!bio->bi_iter.bi_size)
		return ORIGIN_DIRECT;
	// Direct writes have both flags. A thread waits for the pages that it writes with REQ_SYNC.
	return flags & (kernel ? settings.req_idle : settings.req_sync) ? ORIGIN_DIRECT :
									  ORIGIN_WRITEBACK;
}

// An io_uring worker acts for the thread that submitted its current work.
static __always_inline void credit_uring_submitter(struct owner *owner, struct task_struct *task)
{
	if (!settings.follow_io_workers || !(task->flags & PF_IO_WORKER))
		return;
	struct io_worker *worker = (void *)address_of(task->worker_private);
	struct handover_key key = { BY_URING_WORK, 0, (u64)BPF_CORE_READ(worker, cur_work) };
	struct owner *submitter = bpf_map_lookup_elem(&handovers, &key);
	if (!submitter)
		return;
	owner->thread = submitter->thread;
	owner->flags |= submitter->flags & IO_CONTEXT;
	owner->context = submitter->context;
	// Only the first step of the work was waiting for the worker.
	if (submitter->submit_ns)
		owner->submit_ns = submitter->submit_ns;
	submitter->submit_ns = 0;
}

static __always_inline bool is_on_stack_of(struct task_struct *task, void *object)
{
	u64 stack = (u64)BPF_CORE_READ(task, stack);
	return stack && (u64)object - stack < MAX_STACK_BYTES;
}

// For a bio that a worker submits on behalf of a thread that is asleep until it completes: what
// the bio carries is a completion or a direct I/O, if it leads back to the stack of its waiter.
__noinline int credit_sleeper(struct owner *owner, u64 carried)
{
	struct completion *completion = (void *)carried;
	struct swait_queue *first = (void *)BPF_CORE_READ(completion, wait.task_list.next) -
				    bpf_core_field_offset(struct swait_queue, task_list);
	struct task_struct *task = BPF_CORE_READ(first, task);
	if (!is_on_stack_of(task, completion)) {
		struct iomap_dio *direct = (void *)carried;
		if (!bpf_core_field_exists(direct->submit.waiter))
			return 0;
		task = BPF_CORE_READ(direct, submit.waiter);
		if (!is_on_stack_of(task, BPF_CORE_READ(direct, iocb)))
			return 0;
	}
	struct thread *thread = other_thread(task);
	if (thread && owner) {
		owner->thread = thread->serial;
		owner->flags = thread->flags;
	}
	return 0;
}

static __always_inline void own_bio(struct owner *owner, struct bio *bio, struct task_struct *task,
				    struct thread *thread)
{
	own_now(owner, task, thread);
	credit_uring_submitter(owner, task);
	owner->origin = origin_of(bio, task, thread);
	if (thread && thread->writes_for && owner->origin == ORIGIN_WRITEBACK) {
		owner->thread = thread->writes_for;
		owner->flags &= ~IO_HIDDEN;
	}
	u32 volume = bio->bi_bdev->bd_dev;
	barrier_var(volume); // or one load would serve two kinds of pointer, which the verifier refuses
	// While a stacking driver runs, bios are on their way down from the volume above.
	owner->volume = thread && task->bio_list ? thread->volume : volume;
}

static __always_inline void remember(struct bio *bio, struct disk *disk, u64 sector,
				     struct owner *owner)
{
	if (disk->mode == DISK_TRACED) {
		claim_slot(address_of(bio), owner);
		return;
	}
	// The driver reports remaps from the whole device, whose partitions are resolved by now.
	u32 device = bio->bi_bdev->bd_disk->part0->bd_dev;
	if (is_array(device))
		remember_on_array(bio, device, sector, owner);
	if (bio->bi_iter.bi_size) {
		struct handover_key key = position_key(bio, device, sector);
		bpf_map_update_elem(&handovers, &key, owner, BPF_ANY);
	}
}

static __always_inline u64 handover_mark(struct bio *bio)
{
	return address_of(bio) + address_of(bio->bi_bdev);
}

__noinline int end_log_force(struct thread *thread, u32 bio_size);

SEC("tp_btf/block_bio_queue")
int bio_queued(u64 *arguments)
{
	struct bio *bio = (void *)arguments[0];
	struct disk *disk = disk_of_bio(bio);
	if (!disk)
		return 0;
	prefetch_slot(address_of(bio));
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = current_thread(task);
	if (thread && thread->idle_since_force)
		end_log_force(thread, bio->bi_iter.bi_size);
	if (thread && thread->handed_on) {
		bool settled = thread->handed_on == handover_mark(bio);
		thread->handed_on = 0;
		if (settled)
			return 0;
	}
	struct owner owner = {};
	own_bio(&owner, bio, task, thread);
	if (task->flags & PF_WQ_WORKER) {
		struct handover_key key = throttled_key(bio);
		struct owner *throttled = bpf_map_lookup_elem(&handovers, &key);
		if (throttled) {
			owner = *throttled;
			bpf_map_delete_elem(&handovers, &key);
		} else if (owner.origin == ORIGIN_DIRECT && bio->bi_private) {
			credit_sleeper(&owner, address_of(bio->bi_private));
		}
	}
	if (has_arrays)
		credit_array_user(&owner, address_of(bio), bio->bi_bdev->bd_dev,
				  task->flags & PF_WQ_WORKER && !task->bio_list &&
					  bio->bi_opf & settings.req_preflush && !bio->bi_iter.bi_size);
	if (thread)
		thread->volume = owner.volume;
	remember(bio, disk, bio->bi_iter.bi_sector, &owner);
	return 0;
}

// A stacking driver sends a bio down, perhaps from a thread of its own.
SEC("tp_btf/block_bio_remap")
int bio_remapped(u64 *arguments)
{
	struct bio *bio = (void *)arguments[0];
	u32 from_device = arguments[1];
	if (from_device == bio->bi_bdev->bd_dev) // from a partition to its disk
		return 0;
	if (bio->bi_opf & settings.req_multipath && find_slot(address_of(bio)))
		return 0;
	struct disk *disk = disk_of_bio(bio);
	if (!disk)
		return 0;
	struct task_struct *task = bpf_get_current_task_btf();
	struct thread *thread = current_thread(task);
	struct handover_key key = position_key(bio, from_device, arguments[2]);
	struct owner owner = {}, *above = NULL;
	bool is_stripe = is_array(from_device) && is_of_parity_array(bio, task);
	if (task->flags & (PF_KTHREAD | PF_IO_WORKER) && bio->bi_iter.bi_size && !is_stripe)
		above = bpf_map_lookup_elem(&handovers, &key);
	if (above)
		owner = *above;
	else
		own_bio(&owner, bio, task, thread);
	if (is_stripe)
		credit_stripe(&owner, address_of(bio), from_device, arguments[2]);
	if (is_array(from_device)) {
		remember_for_member(bio, from_device, &owner);
		return 0;
	}
	if (thread)
		thread->handed_on = handover_mark(bio);
	remember(bio, disk, bio->bi_iter.bi_sector, &owner);
	return 0;
}

// Neither the front part of a split bio nor the rest is queued again.
SEC("tp_btf/block_split")
int bio_split(u64 *arguments)
{
	struct bio *front = (void *)arguments[0];
	struct disk *disk = disk_of_bio(front);
	if (!disk)
		return 0;
	struct owner owner = {};
	struct slot *whole = find_slot(address_of(front->bi_private));
	if (whole && disk->mode == DISK_TRACED) {
		owner = whole->owner;
	} else {
		struct task_struct *task = bpf_get_current_task_btf();
		own_bio(&owner, front, task, current_thread(task));
	}
	// On a stacked disk the front keeps its position, and it is the rest that needs an entry.
	remember(front, disk, arguments[1], &owner);
	return 0;
}

// No tracepoint fires before a cgroup limit holds a bio back.
SEC("fexit/__blk_throtl_bio")
int bio_throttled(u64 *arguments)
{
	struct bio *bio = (void *)arguments[0];
	if (!(u8)arguments[1] || !disk_of_bio(bio))
		return 0;
	struct task_struct *task = bpf_get_current_task_btf();
	struct owner owner = {};
	own_bio(&owner, bio, task, current_thread(task));
	struct handover_key key = throttled_key(bio);
	bpf_map_update_elem(&handovers, &key, &owner, BPF_ANY);
	return 0;
}

SEC("tp_btf/io_uring_queue_async_work")
int uring_work_queued(u64 *arguments)
{
	u64 work = address_of((void *)arguments[0]) + bpf_core_field_offset(struct io_kiocb, work);
	struct task_struct *task = bpf_get_current_task_btf();
	struct owner owner = {};
	own_now(&owner, task, current_thread(task));
	credit_uring_submitter(&owner, task);
	struct handover_key key = { BY_URING_WORK, 0, work };
	bpf_map_update_elem(&handovers, &key, &owner, BPF_ANY);
	return 0;
}
