// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Totals of all I/O, kept in the kernel so that neither sampling nor a full ring affects them.
#pragma once
#include "output.h"

// OpenTelemetry's exponential buckets at scale 2, in seconds. The first takes everything up to
// 2^-20 s, and the last everything beyond 2^7 s.
#define BUCKETS (sizeof(((struct histogram *)0)->buckets) / sizeof(u64))
#define LOWEST_OCTAVE 10 // in units of 2^-30 s

// A hardware queue completes on few CPUs, so this is far smaller than a per-CPU map.
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 1);
	__type(key, struct totals_key);
	__type(value, struct totals);
} totals SEC(".maps");

const struct totals no_totals = {};

// 1 if a > b, for values under 2^63. Latencies would defeat the branch predictor.
static __always_inline u64 above(u64 a, u64 b)
{
	u64 difference = b - a;
	asm volatile("" : "+r"(difference));
	return difference >> 63;
}

static __always_inline void observe(struct histogram *histogram, u64 ns)
{
	u64 units = (ns < 1ULL << 40 ? ns : 1ULL << 40) * 1125900 >> 20; // 2^30 / 10^9
	u64 octave = 0;
#pragma unroll
	for (u32 step = 5; step != -1U; step--)
		octave += above(units >> octave >> (1 << step), 0) << step;
	u64 mantissa = units << 16 >> octave; // from 2^16 up to 2^17
	u64 quarter = above(mantissa, 77935) + above(mantissa, 92681) + above(mantissa, 110217);
	u64 bucket = octave < LOWEST_OCTAVE ? 0 : (octave - LOWEST_OCTAVE) * 4 + quarter + 1;
	asm volatile("" : "+r"(bucket));
	if (bucket >= BUCKETS)
		bucket = BUCKETS - 1;
	histogram->buckets[bucket]++;
	histogram->sum_ns += ns;
}

// Called only from the completion program, which from Linux 6.1 never runs twice at once on a CPU.
__noinline int add_to_totals(struct io_record *io, u32 sequence)
{
	if (!io)
		return 0;
	struct totals_key key = { sequence, io->queue, io->operation, bpf_get_smp_processor_id() };
	struct totals *found = bpf_map_lookup_elem(&totals, &key);
	if (!found) {
		bpf_map_update_elem(&totals, &key, &no_totals, BPF_NOEXIST);
		found = bpf_map_lookup_elem(&totals, &key);
		if (!found) {
			count_loss(LOSS_HISTOGRAM);
			return 0;
		}
	}
	u64 issue_ns = io->issue_ns > io->submit_ns ? io->issue_ns : io->submit_ns;
	found->bytes += io->size;
	found->depth_sum += io->depth;
	if (io->status || io->nvme_status)
		found->errors++;
	observe(&found->queue_time, issue_ns - io->submit_ns);
	observe(&found->device_time, io->complete_ns > issue_ns ? io->complete_ns - issue_ns : 0);
	return 0;
}
