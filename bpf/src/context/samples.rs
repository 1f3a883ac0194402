//! The smallest valid inputs, for tests and the fuzzer.

use deepspan_core::data::attributes;

use super::process_context::ATTRIBUTES;

const GOT: usize = 0x700;

/// Overwrites `image` from byte `at`, in this machine's order. Panics if the words do not fit.
pub fn put(image: &mut [u8], at: usize, words: &[u64]) {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    image[at..at + bytes.len()].copy_from_slice(&bytes);
}

/// A shared object with the symbol at 8 in a block of 40 bytes, and one relocation of `kind`.
pub fn object(machine: u64, kind: u64, got: [u64; 2]) -> Vec<u8> {
    let mut image = vec![0; 0x800];
    image[..6].copy_from_slice(b"\x7fELF\x02\x01");
    put(&mut image, 16, &[3 | machine << 16, 0, 64, 0, 56 << 48, 3]);
    let segments =
        [[1, 0, 0, 0, 0, 0x800, 1], [2, 0, 0x200, 0, 0, 0x80, 8], [7, 0, 0x780, 0, 0, 40, 32]];
    put(&mut image, 64, segments.as_flattened());
    put(&mut image, 0x200, &[0x6fff_fef5, 0x300, 5, 0x400, 6, 0x500, 7, 0x600, 8, 24]);
    put(&mut image, 0x300, &[1 | 1 << 32, 1, u64::MAX, 1 | 1 << 32]);
    image[0x401..0x413].copy_from_slice(b"otel_thread_ctx_v1");
    put(&mut image, 0x518, &[1 | 0x16 << 32 | 9 << 48, 8, 8]);
    put(&mut image, 0x600, &[GOT as u64, kind | 1 << 32]);
    put(&mut image, GOT, &got);
    image
}

/// A process context at address zero, with `schema` as its `threadlocal.schema_version`.
pub fn published(schema: Option<&str>) -> Vec<u8> {
    let mut image = vec![0; 32];
    attributes::put(&mut image, ATTRIBUTES, "other", 1_i64);
    if let Some(schema) = schema {
        attributes::put(&mut image, ATTRIBUTES, "threadlocal.schema_version", schema);
    }
    let size = image.len() as u64 - 32;
    put(&mut image, 0, &[u64::from_ne_bytes(*b"OTEL_CTX"), 2 | size << 32, 77, 32]);
    image
}

/// A `/proc/PID/maps` with an executable, musl, two process contexts and a malformed line.
pub const MAPS: &[u8] = b"\
1000-2000 r--p 00000000 08:01 11 /app/my server (deleted)
2000-3000 r-xp 00001000 08:01 11 /app/my server (deleted)
3000-4000 r--s 00000000 08:01 12 /data/table
nonsense \xff
4000-5000 rwxp 00000000 00:00 0
5000-6000 rw-p 00000000 00:01 13 /memfd:OTEL_CTX (deleted)
6000-7000 rw-p 00000000 00:00 0  [anon:OTEL_CTX]
7000-8000 r--p 00000000 08:01 14 /lib/ld-musl-x86_64.so.1
8000-9000 r-xp 00000000 08:01 14 /lib/ld-musl-x86_64.so.1
";
