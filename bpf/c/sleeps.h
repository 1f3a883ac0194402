// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// When threads fall asleep, and which wakes end a wait for a slow request.
#pragma once
#include "completions.h"

#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_DEAD 0x80
#define TASK_NOLOAD 0x400
#define EINTR 4
#define ERESTARTSYS 512
#define ERESTART_RESTARTBLOCK 516
#define MAX_NAP_NS 1000000000

static __always_inline u8 kind_of_sleep(int syscall)
{
	switch (syscall) {
#if defined(__TARGET_ARCH_x86)
	case 7: case 23: case 232: case 270: case 271: case 281: case 441: // poll, select, epoll
		return SLEEP_POLLING;
	case 208: case 333: case 426: // io_getevents, io_uring_enter
		return SLEEP_REAPING;
	case 35: case 230: // nanosleep
		return SLEEP_NAP;
#else
	case 22: case 72: case 73: case 441:
		return SLEEP_POLLING;
	case 4: case 292: case 426:
		return SLEEP_REAPING;
	case 101: case 115:
		return SLEEP_NAP;
#endif
	}
	return SLEEP_PLAIN;
}

// A thread that polls for a lock backs off, so a much shorter nap begins a new run.
static __always_inline void note_nap(struct waiter *waiter, u64 now)
{
	u64 length_ns = now - waiter->last_nap_ns;
	if (!waiter->naps || length_ns > MAX_NAP_NS) {
		waiter->napping_from_ns = now;
		waiter->naps = length_ns = 0;
	} else if (waiter->naps == 2 && length_ns < waiter->nap_length_ns / 8) {
		waiter->napping_from_ns = waiter->last_nap_ns;
		waiter->naps = 1;
	}
	waiter->naps += waiter->naps < 255;
	waiter->nap_length_ns = length_ns;
	waiter->last_nap_ns = now;
}

SEC("tp_btf/sched_switch")
int wait_switched(u64 *arguments)
{
	struct cpu_waits *cpu = this_cpu();
	if (cpu)
		cpu->in_task.left_ns = cpu->in_interrupt.left_ns = 0;
	struct task_struct *task = bpf_get_current_task_btf();
	u32 state = task->__state;
	if (!state)
		return 0;
	struct waiter *waiter = state & TASK_DEAD ? find_waiter(task->pid) : own_waiter(task->pid);
	if (!waiter)
		return 0;
	if (state & TASK_DEAD) {
		waiter->tid = 0;
		return 0;
	}
	u64 now = bpf_ktime_get_ns();
	// A signal handler splits what is one wait.
	if (!waiter->was_signalled || is_slow(waiter->signalled_ns, now))
		waiter->asleep_ns = now;
	waiter->was_signalled = false;
	if (task->flags & PF_KTHREAD)
		return 0;
	waiter->sleep_kind = kind_of_sleep(syscall_of(task));
	if (waiter->sleep_kind == SLEEP_NAP)
		note_nap(waiter, now);
	else if (waiter->sleep_kind == SLEEP_POLLING)
		waiter->polled_ns = now;
	note_context(waiter, task);
	return 0;
}

SEC("raw_tp/signal_deliver")
int wait_signalled(u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	long error = -((struct pt_regs *)bpf_task_pt_regs(task))->SYSCALL_RESULT;
	if (error != EINTR && (error < ERESTARTSYS || error > ERESTART_RESTARTBLOCK))
		return 0;
	struct waiter *waiter = find_waiter(task->pid);
	if (waiter) {
		waiter->was_signalled = true;
		waiter->signalled_ns = bpf_ktime_get_ns();
	}
	return 0;
}

// What ended a sleep.
struct cause {
	struct stall stall; // for a thread, its stalled time and its tid
	u64 asleep_ns, now;
	u16 flags;
	u8 kind;
	u8 hops;
};

// Reports the sleep of `task` if it began during its cause, which the thread may then pass on.
// Even a short sleep counts: the last thread to join a queue may be the one to release the others.
__noinline int end_sleep(struct waiter *sleeper, u64 task, struct cause *cause)
{
	if (!sleeper || !cause)
		return false;
	if (cause->asleep_ns >= cause->stall.complete_ns)
		return false;
	add_stall(sleeper, cause->stall.from_ns, cause->stall.complete_ns, cause->hops);
	u32 thread = visible_thread(task);
	struct wait_record *record = begin_record(cause->kind, sleeper->tid, cause->asleep_ns, cause->now);
	if (!record)
		return true;
	record->thread = thread;
	record->flags = cause->flags;
	record->moment_ns = cause->stall.complete_ns;
	record->subject = cause->stall.disk;
	describe_waiter(record, sleeper);
	end_record(record);
	return true;
}

static __always_inline struct stall stall_of(const struct waiter *waiter)
{
	return (struct stall){ waiter->stalled_from_ns, waiter->stalled_until_ns, waiter->tid };
}

// A thread that has just heard from a peer wakes those that waited for the same news.
static __always_inline void pass_upstream(struct waiter *sleeper, const struct waiter *waker)
{
	if (!is_slow(later(sleeper->asleep_ns, waker->upstream.from_ns), waker->upstream.until_ns))
		return;
	sleeper->upstream = waker->upstream;
	sleeper->upstream_socket = waker->upstream_socket;
	sleeper->may_pass_on = true;
}

SEC("tp_btf/sched_waking")
int wait_woken(u64 *arguments)
{
	struct task_struct *current = bpf_get_current_task_btf(), *task = (void *)arguments[0];
	struct cpu_waits *cpu = this_cpu();
	struct waiter *waker = find_waiter(current->pid);
	if (!cpu || !(has_marks(cpu) || (waker && waker->may_pass_on)))
		return 0;
	// In an interrupt the running thread is a passer-by, which is what stops timers and packets.
	bool in_task = is_task_context(arguments, current);
	struct completion_mark *mark = in_task ? &cpu->in_task : &cpu->in_interrupt;
	if (!in_task)
		waker = NULL;
	if (!mark->left_ns && !(waker && waker->may_pass_on))
		return 0;

	struct cause cause = { .now = bpf_ktime_get_ns() };
	bool has_stall = waker && has_fresh_stall(waker, cause.now);
	bool has_upstream = waker && has_fresh_upstream(waker, cause.now);
	if (waker)
		waker->may_pass_on = has_stall || has_upstream || waker->work.complete_ns;
	struct waiter *sleeper = find_waiter(task->pid);
	if (!sleeper)
		return 0;
	// It has not got as far as sleeping, so the time in its entry is that of an earlier sleep.
	struct task_struct *untyped = (void *)address_of(task);
	if (bpf_core_field_exists(task->on_cpu) && BPF_CORE_READ_BITFIELD_PROBED(untyped, on_cpu))
		return 0;
	bool in_kernel = (task->__state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE;
	if (task->flags & PF_KTHREAD && !in_kernel && !sleeper->runs_array)
		return 0;
	bool reaps = sleeper->sleep_kind == SLEEP_REAPING || sleeper->runs_array;
	cause.asleep_ns = sleeper->asleep_ns;
	if (in_kernel)
		cause.flags = WAIT_IN_KERNEL;
	else if (reaps || sleeper->sleep_kind == SLEEP_POLLING)
		cause.flags = WAIT_POLLING;

	if ((in_kernel || reaps) && find_completion(&cause.stall, mark, waker, cause.now) &&
	    end_sleep(sleeper, address_of(task), &cause))
		return 0;
	if (!waker)
		return 0;
	if (has_upstream && !in_kernel)
		pass_upstream(sleeper, waker);
	if (has_stall && waker->hops < MAX_HOPS && sleeper != waker) {
		cause.kind = WAIT_FOR_THREAD;
		cause.stall = stall_of(waker);
		cause.hops = waker->hops + 1;
		end_sleep(sleeper, address_of(task), &cause);
	}
	return 0;
}

// SQLite waits for a file lock by napping and trying again, so nobody wakes it. A stalled thread
// leaves a stamp on the file whose locks it changes, for the next such thread to find.
#define LOCK_STAMPS 256
#define MIN_NAPS 3

struct lock_stamp {
	u64 inode;
	struct stall holder;
	u64 hops;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, LOCK_STAMPS);
	__type(key, u32);
	__type(value, struct lock_stamp);
} lock_stamps SEC(".maps");

SEC("raw_tp/posix_lock_inode")
int wait_file_locked(u64 *arguments)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct waiter *waiter = find_waiter(task->pid);
	if ((int)arguments[2] || !waiter || (!waiter->may_pass_on && waiter->naps < MIN_NAPS))
		return 0;
	u32 index = spread(arguments[0], LOCK_STAMPS);
	struct lock_stamp *stamp = bpf_map_lookup_elem(&lock_stamps, &index);
	if (!stamp)
		return 0;
	struct cause cause = {
		stamp->holder, waiter->napping_from_ns, bpf_ktime_get_ns(), 0, WAIT_FOR_THREAD, stamp->hops + 1,
	};
	bool is_known = stamp->inode == arguments[0];
	// It comes straight from a nap, and has not been told of this stall before.
	if (is_known && waiter->naps >= MIN_NAPS && cause.hops <= MAX_HOPS &&
	    cause.now - waiter->last_nap_ns < MAX_NAP_NS &&
	    cause.stall.complete_ns > waiter->stalled_until_ns) {
		end_sleep(waiter, address_of(task), &cause);
		return 0;
	}
	if (!has_fresh_stall(waiter, cause.now) ||
	    (is_known && waiter->stalled_until_ns <= stamp->holder.complete_ns))
		return 0;
	if (!is_known && cause.now - stamp->holder.complete_ns < MAX_NAP_NS)
		count_loss(LOSS_STAMP_REPLACED);
	*stamp = (struct lock_stamp){ arguments[0], stall_of(waiter), waiter->hops };
	return 0;
}

// A writer is about to be paused for having dirtied too many pages. A timer ends the pause.
SEC("raw_tp/balance_dirty_pages")
int wait_throttled(u64 *arguments)
{
	s64 jiffies = 0;
	// The pause is the last argument but one, and kernels differ in how many they pass.
	bpf_probe_read_kernel(&jiffies, sizeof(jiffies),
			      (void *)address_of(arguments) + 8 * settings.pause_argument);
	if (jiffies <= 0)
		return 0;
	void *device = BPF_CORE_READ((struct bdi_writeback *)arguments[0], bdi, owner);
	struct block_device *whole = device - bpf_core_field_offset(struct block_device, bd_device);
	struct gendisk *gendisk = BPF_CORE_READ(whole, bd_disk);
	u32 disk = BPF_CORE_READ(gendisk, queue, id);
	if (!device || !find_disk(gendisk, disk, BPF_CORE_READ(gendisk, diskseq)))
		return 0;
	struct task_struct *task = bpf_get_current_task_btf();
	struct waiter *waiter = own_waiter(task->pid);
	if (!waiter)
		return 0;
	u64 now = bpf_ktime_get_ns(), until_ns = now + jiffies * settings.jiffy_ns;
	add_stall(waiter, now, until_ns, 0);
	note_context(waiter, task);
	u32 thread = visible_thread(address_of(task));
	struct wait_record *record = begin_record(WAIT_FOR_THROTTLE, task->pid, now, now);
	if (!record)
		return 0;
	record->until_ns = until_ns;
	record->thread = thread;
	record->flags = WAIT_IN_KERNEL;
	record->subject = disk;
	describe_waiter(record, waiter);
	end_record(record);
	return 0;
}
