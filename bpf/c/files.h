// SPDX-License-Identifier: (MIT OR GPL-2.0-only)
// The file behind a slow request. Its path goes to user space once; its I/O carries only a number.
#pragma once
#include "output.h"

#define NAMED_FROM_NS 10000000
#define NAME_LIFE_NS 10000000000ULL
#define NAMED_FILES 1024
#define MAX_NAMES_PER_SECOND 500
#define MAX_PATH_DEPTH 24
#define FILE_TYPE_MASK 0170000
#define REGULAR_FILE 0100000

struct named_file {
	u64 identity;
	u64 sent_ns;
	u64 number;
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, NAMED_FILES);
	__type(key, u32);
	__type(value, struct named_file);
} named_files SEC(".maps");

u32 files_named;
u32 naming_second, names_in_second;

static __always_inline bool is_file_on(struct inode *inode, u32 volume)
{
	return inode && BPF_CORE_READ(inode, i_sb, s_dev) == volume &&
	       (BPF_CORE_READ(inode, i_mode) & FILE_TYPE_MASK) == REGULAR_FILE;
}

// Either pointer may lead to something else entirely, so the result must be on the right volume.
static __always_inline struct inode *inode_of(struct bio *bio, u32 volume)
{
	struct iomap_dio *direct = BPF_CORE_READ(bio, bi_private);
	if (bpf_core_field_exists(direct->iocb)) {
		struct inode *inode = BPF_CORE_READ(direct, iocb, ki_filp, f_inode);
		if (is_file_on(inode, volume))
			return inode;
	}
	struct bio_vec *first = BPF_CORE_READ(bio, bi_io_vec);
	struct page *page = NULL;
	if (!bpf_core_field_exists(first->bv_page) || !bpf_core_field_exists(page->mapping))
		return NULL;
	page = BPF_CORE_READ(first, bv_page);
	u64 head = bpf_core_field_exists(page->compound_head) ? BPF_CORE_READ(page, compound_head) : 0;
	if (head & 1)
		page = (void *)head - 1;
	struct inode *inode = BPF_CORE_READ(page, mapping, host);
	return is_file_on(inode, volume) ? inode : NULL;
}

__noinline int is_same_file(u64 bio, u64 other_bio, u32 volume)
{
	return inode_of((void *)bio, volume) == inode_of((void *)other_bio, volume);
}

static __always_inline struct dentry *entry_of(struct inode *inode)
{
	void *alias = BPF_CORE_READ(inode, i_dentry.first);
	if (alias && bpf_core_field_exists(struct dentry, d_u.d_alias))
		return alias - bpf_core_field_offset(struct dentry, d_u.d_alias);
	if (alias && bpf_core_field_exists(struct dentry___flat, d_alias))
		return alias - bpf_core_field_offset(struct dentry___flat, d_alias);
	return NULL;
}

#define PATH_BYTES sizeof(((struct file_record *)0)->names)

struct path_buffer {
	struct file_record record;
	char overflow[PATH_BYTES]; // for the end of a name that does not fit
};

struct path_walk {
	u64 entry;
	u64 length;
};

// Returns whether there is more to add.
__noinline int add_name(struct path_walk *walk, struct path_buffer *buffer)
{
	if (!walk || !buffer)
		return false;
	struct file_record *record = &buffer->record;
	struct dentry *entry = (void *)walk->entry;
	u64 parent = (u64)BPF_CORE_READ(entry, d_parent), at = walk->length;
	if (at >= PATH_BYTES)
		return false;
	record->names[at] = 0;
	record->is_whole = parent == walk->entry;
	if (record->is_whole)
		return false;
	long length = bpf_probe_read_kernel_str(&record->names[at], PATH_BYTES,
						BPF_CORE_READ(entry, d_name.name));
	*walk = (struct path_walk){ parent, at + length };
	return length > 1;
}

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, u32);
	__type(value, struct path_buffer);
} path_buffers SEC(".maps");

// Returns the number of the file that `bio` reads or writes, or zero.
__noinline int name_file(u64 bio, u32 volume, u64 now)
{
	struct inode *inode = inode_of((void *)bio, volume);
	struct dentry *entry = inode ? entry_of(inode) : NULL;
	u32 index = spread((u64)inode, NAMED_FILES), second = now >> 30;
	struct named_file *named = bpf_map_lookup_elem(&named_files, &index);
	struct path_buffer *buffer = bpf_map_lookup_elem(&path_buffers, &(u32){ 0 });
	if (!entry || !named || !buffer)
		return 0;
	struct file_record *record = &buffer->record;
	u64 identity = (u64)entry + BPF_CORE_READ(entry, d_name.hash_len);
	if (named->identity == identity && now - named->sent_ns < NAME_LIFE_NS)
		return named->number;
	if (naming_second != second)
		naming_second = second, names_in_second = 0;
	if (++names_in_second > MAX_NAMES_PER_SECOND)
		return 0;
	u16 number = __sync_fetch_and_add(&files_named, 1) % 0xffff + 1;
	record->kind = RECORD_FILE;
	record->file = number;
	record->is_whole = false;
	struct path_walk walk = { (u64)entry };
	for (u32 depth = 0; depth < MAX_PATH_DEPTH && add_name(&walk, buffer); depth++) {
	}
	// Another program may have interrupted this one, and used the buffer.
	if (READ_ONCE(record->file) != number || !send(&ordered_ring, record, sizeof(*record)))
		return 0;
	*named = (struct named_file){ identity, now, number };
	return number;
}

static __always_inline void note_file(struct io_record *io, u64 bio)
{
	if (io->complete_ns - io->submit_ns >= NAMED_FROM_NS && settings.rows &&
	    io->operation <= REQ_OP_WRITE && !(io->flags & IO_HIDDEN))
		FILE_OF(io) = name_file(bio, io->volume, io->complete_ns);
}
