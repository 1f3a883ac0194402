//! What discovery needs from `/proc/PID/maps`.

use std::io::{BufRead, Read};

const MAX_BYTES: u64 = 32 << 20;
const MAX_OBJECTS: usize = 2048;
const MAX_PROCESS_CONTEXTS: usize = 8;

/// The places in a process that are worth reading.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Mappings {
    /// Addresses. Each library that publishes one may have a mapping of its own.
    pub process_contexts: Vec<u64>,
    /// Where the files that have executable code begin.
    pub objects: Vec<u64>,
    /// Its C library is musl, whose thread-local storage is laid out unlike glibc's.
    pub uses_musl: bool,
}

/// Skips malformed lines, and stops at a read error.
pub fn parse(maps: impl BufRead) -> Mappings {
    let (mut maps, mut line) = (maps.take(MAX_BYTES), Vec::new());
    let mut found = Mappings::default();
    // The latest mapping of a file's start, with its inode.
    let mut start_of_file = None;
    while Read::by_ref(&mut maps).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
        if let Some(mapping) = Mapping::parse(&line) {
            if mapping.is_process_context() {
                if found.process_contexts.len() < MAX_PROCESS_CONTEXTS {
                    found.process_contexts.push(mapping.start);
                }
            } else if mapping.inode != 0 {
                if mapping.offset == 0 && start_of_file.is_none_or(|(_, it)| it != mapping.inode) {
                    start_of_file = Some((mapping.start, mapping.inode));
                }
                let start = start_of_file.filter(|&(_, inode)| inode == mapping.inode);
                if let Some((start, _)) = start.filter(|_| mapping.executable)
                    && found.objects.last() != Some(&start)
                    && found.objects.len() < MAX_OBJECTS
                {
                    found.objects.push(start);
                    found.uses_musl |= mapping.is_musl();
                }
            }
        }
        line.clear();
    }
    found
}

struct Mapping<'a> {
    start: u64,
    executable: bool,
    offset: u64,
    inode: u64,
    /// Up to its first space.
    name: &'a [u8],
}

impl<'a> Mapping<'a> {
    fn parse(line: &'a [u8]) -> Option<Self> {
        let number = |text, radix| u64::from_str_radix(str::from_utf8(text).ok()?, radix).ok();
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        Some(Self {
            start: number(words.next()?.split(|&byte| byte == b'-').next()?, 16)?,
            executable: words.next()?.contains(&b'x'),
            offset: number(words.next()?, 16)?,
            inode: number(words.nth(1)?, 10)?,
            name: words.next()?,
        })
    }

    fn is_process_context(&self) -> bool {
        let names: [&[u8]; 3] = [b"/memfd:OTEL_CTX", b"[anon:OTEL_CTX]", b"[anon_shmem:OTEL_CTX]"];
        names.iter().any(|name| self.name.starts_with(name))
    }

    /// Alpine maps it as `ld-musl-ARCH.so.1`, and Debian as `ARCH-linux-musl/libc.so`.
    fn is_musl(&self) -> bool {
        let file = self.name.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        file.starts_with(b"ld-musl-") || self.name.ends_with(b"musl/libc.so")
    }
}
