// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// Reading the active span of the current thread.
#pragma once
#include "goroutines.h"

enum tls_model { TLS_NONE, TLS_STATIC, TLS_DYNAMIC, TLS_DYNAMIC_COUNTED, TLS_GOROUTINE };

// Of a glibc DTV, whose length is in the entry before its first.
#define DTV_ENTRY_SIZE 16
#define TRACE_SAMPLED 1

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, 8192);
	__type(key, struct process_key);
	__type(value, struct context_location);
} context_places SEC(".maps");

// Holds the map that OpenTelemetry eBPF Instrumentation pins, once there is one.
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	__uint(max_entries, 1);
	__type(key, u32);
	__array(values, struct {
		__uint(type, BPF_MAP_TYPE_LRU_HASH);
		__uint(max_entries, 1);
		__uint(key_size, sizeof(u64));
		__uint(value_size, sizeof(struct span_context));
	});
} obi_contexts SEC(".maps");

// True if the thread publishes a context. The ids stay zero outside any span.
static __always_inline bool read_thread_context(const struct context_location *location,
						u64 thread_pointer, struct span_context *context)
{
	u64 base = thread_pointer, address;
	if (location->model == TLS_GOROUTINE)
		return read_goroutine_context(base + location->offset, location->dtv_pointer,
					      location->dtv_entry, context);
	if (location->model != TLS_STATIC) {
		u64 vector, length;
		if (!read_user_word(&vector, base + location->dtv_pointer))
			return false;
		if (location->model == TLS_DYNAMIC_COUNTED) {
			if (!read_user_word(&length, vector - DTV_ENTRY_SIZE))
				return false;
			if (length < (u64)location->dtv_entry / DTV_ENTRY_SIZE)
				return !location->has_pool;
		}
		if (!read_user_word(&base, vector + location->dtv_entry))
			return false;
		// The block is allocated when the thread first uses it.
		if (base == 0 || base == -1ULL)
			return !location->has_pool;
	}
	if (!read_user_word(&address, base + location->offset))
		return false;
	if (!address)
		return !location->has_pool;
	struct {
		struct span_context context;
		u8 valid, trace_flags;
	} record;
	if (bpf_probe_read_user(&record, sizeof(*context) + 2, (void *)address))
		return false;
	// The writer cannot say, which leaves the I/O to the join's other methods.
	if (record.valid != 1)
		return false;
	// A span that is not sampled is never sent, so nothing should wait for it.
	if (record.trace_flags & TRACE_SAMPLED)
		*context = record.context;
	return true;
}

static __always_inline bool read_obi_context(struct span_context *context)
{
	u32 zero = 0;
	u64 id = bpf_get_current_pid_tgid();
	void *map = bpf_map_lookup_elem(&obi_contexts, &zero);
	struct span_context *found = map ? bpf_map_lookup_elem(map, &id) : NULL;
	if (found)
		*context = *found;
	return found != NULL;
}
