// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Which slow request is being completed here and now, so that a wake can be put down to it.
#pragma once
#include "slots.h"
#include "waiters.h"

// An interrupt runs on a stack of its own, or else it came from user mode, outside a system call.
// The kernel's own count of this cannot be read on every kernel.
static __always_inline bool is_task_context(void *arguments, struct task_struct *task)
{
	if (address_of(arguments) - address_of(task->stack) >= MAX_STACK_BYTES)
		return false;
	return task->flags & PF_KTHREAD || syscall_of(task) >= 0;
}

// A request with flushes is reported in parts, and only the end of the last wakes anyone.
static __always_inline void note_slow_part(struct slot *slot, const struct io_record *io)
{
	if (!settings.wait_threshold_ns || !slot || !is_slow(io->submit_ns, io->complete_ns))
		return;
	struct stall *part = &slot->slowest_part;
	if (slot->has_slow_part && part->complete_ns - part->from_ns > io->complete_ns - io->submit_ns)
		return;
	*part = (struct stall){ io->submit_ns, io->complete_ns, io->disk };
	slot->has_slow_part = true;
}

static __always_inline bool has_marks(const struct cpu_waits *cpu)
{
	return cpu->in_task.left_ns | cpu->in_interrupt.left_ns;
}

// The request's bios end next, in the same call. A fast request takes the mark away.
static __always_inline void mark_completion(void *arguments, const struct slot *slot, u64 now)
{
	struct cpu_waits *cpu = settings.wait_threshold_ns ? this_cpu() : NULL;
	if (!cpu || !(slot->has_slow_part || has_marks(cpu)))
		return;
	bool in_task = is_task_context(arguments, bpf_get_current_task_btf());
	struct completion_mark *mark = in_task ? &cpu->in_task : &cpu->in_interrupt;
	mark->stall = slot->slowest_part;
	mark->left_ns = slot->has_slow_part ? now : 0;
}

// Copies the request that the running code is completing. `waiter` is null in an interrupt.
static __always_inline bool find_completion(struct stall *found, struct completion_mark *mark,
					    const struct waiter *waiter, u64 now)
{
	if (mark->left_ns && now - mark->left_ns > later(1000000, settings.wait_threshold_ns / 4))
		mark->left_ns = 0;
	if (mark->left_ns)
		*found = mark->stall;
	else if (waiter && waiter->work.complete_ns)
		*found = waiter->work;
	else
		return false;
	return true;
}

// Filesystems finish many requests in a work item, which carries the request along.
#define WORK_STAMPS 1024

struct work_stamp {
	u64 work;
	struct stall stall;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, WORK_STAMPS);
	__type(key, u32);
	__type(value, struct work_stamp);
} work_stamps SEC(".maps");

static __always_inline struct work_stamp *stamp_of(u64 work)
{
	u32 index = spread(work, WORK_STAMPS);
	return bpf_map_lookup_elem(&work_stamps, &index);
}

SEC("raw_tp/workqueue_queue_work")
int wait_work_queued(u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct cpu_waits *cpu = this_cpu();
	if (!cpu || !(has_marks(cpu) || task->flags & PF_WQ_WORKER))
		return 0;
	bool in_task = is_task_context(arguments, task);
	struct completion_mark *mark = in_task ? &cpu->in_task : &cpu->in_interrupt;
	struct waiter *waiter = in_task && task->flags & PF_WQ_WORKER ? find_waiter(task->pid) : NULL;
	if (!mark->left_ns && !(waiter && waiter->work.complete_ns))
		return 0;
	struct stall stall = {};
	struct work_stamp *stamp = stamp_of(arguments[2]);
	u64 now = bpf_ktime_get_ns();
	if (!stamp || !find_completion(&stall, mark, waiter, now))
		return 0;
	// Work that queues itself again would otherwise carry the request for ever.
	if (!is_fresh(stall.from_ns, stall.complete_ns, now))
		return 0;
	if (stamp->work && stamp->work != arguments[2])
		count_loss(LOSS_STAMP_REPLACED);
	*stamp = (struct work_stamp){ arguments[2], stall };
	return 0;
}

SEC("raw_tp/workqueue_execute_start")
int wait_work_started(u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct work_stamp *stamp = stamp_of(arguments[0]);
	bool is_stamped = stamp && stamp->work == arguments[0];
	if (is_stamped)
		stamp->work = 0;
	// Work that runs in a soft interrupt has no thread of its own.
	if (!(task->flags & PF_WQ_WORKER) || !is_task_context(arguments, task))
		return 0;
	struct waiter *waiter = is_stamped ? own_waiter(task->pid) : find_waiter(task->pid);
	if (!waiter || !(is_stamped || waiter->may_pass_on))
		return 0;
	// The worker's last item has nothing to do with this one.
	waiter->stalled_from_ns = waiter->stalled_until_ns = waiter->work.complete_ns = 0;
	waiter->may_pass_on = is_stamped;
	if (is_stamped)
		waiter->work = stamp->stall;
	return 0;
}
