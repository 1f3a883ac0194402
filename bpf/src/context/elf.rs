//! Finding `otel_thread_ctx_v1` in a loaded 64-bit ELF object, as the dynamic loader would.

use super::{Image, Memory};

const SYMBOL: &[u8; 19] = b"otel_thread_ctx_v1\0";
const MAX_SEGMENTS: u16 = 64;
const MAX_DYNAMIC_BYTES: u64 = 16 << 10;
const MAX_CHAIN: usize = 256;
const MAX_RELOCATIONS: u64 = 1 << 20;
const RELOCATION_BYTES: u64 = 24;

const ET_EXEC: u16 = 2;
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_TLS: u32 = 7;
const DT_PLTRELSZ: u64 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_DEBUG: u64 = 21;
const DT_JMPREL: u64 = 23;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
const STT_TLS: u8 = 6;

/// The architectures whose thread-local storage is understood.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Machine {
    /// The executable's block lies below the thread pointer.
    X86_64,
    /// The executable's block lies above the thread pointer.
    Arm64,
}

/// Where the symbol is in each thread.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Slot {
    /// This far from the thread pointer.
    Static(i64),
    /// In the block that the C library allocates for `module`.
    Dynamic {
        /// The loader's number for the object, from 1.
        module: u64,
        /// Bytes from the start of the block.
        offset: u64,
    },
}

/// What [`find`] learns about an object that defines the symbol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Definition {
    /// From the object's ELF header.
    pub machine: Machine,
    /// False if the object is a shared library.
    pub in_executable: bool,
    /// Where each thread has its copy.
    pub slot: Slot,
}

/// Looks in the object whose header is at `base`. None also if the loader has yet to resolve it.
pub fn find(memory: &impl Memory, base: u64) -> Option<Definition> {
    let object = Object::read(memory, base)?;
    let (index, value) = object.symbol()?;
    // Only the executable has an entry for a debugger.
    let in_executable = object.is_fixed || object.value(DT_DEBUG).is_some();
    let slot =
        if in_executable { object.own_slot(value)? } else { object.relocated_slot(index)? };
    Some(Definition { machine: object.machine, in_executable, slot })
}

#[derive(Clone, Copy)]
struct Segment {
    address: u64,
    size: u64,
    alignment: u64,
}

struct Object<'a, M> {
    memory: &'a M,
    machine: Machine,
    is_fixed: bool,
    /// Added to the addresses in the file.
    bias: u64,
    tls: Segment,
    dynamic: Vec<u8>,
}

impl<'a, M: Memory> Object<'a, M> {
    /// None for an object without thread-local variables.
    fn read(memory: &'a M, base: u64) -> Option<Self> {
        let header: [u8; 64] = memory.array(base)?;
        let half = |at: usize| u16::from_ne_bytes([header[at], header[at + 1]]);
        let machine = match half(18) {
            62 => Machine::X86_64,
            183 => Machine::Arm64,
            _ => return None,
        };
        if !header.starts_with(b"\x7fELF\x02\x01") || half(54) != 56 || half(56) > MAX_SEGMENTS {
            return None;
        }
        let mut segments = vec![0; usize::from(half(56)) * 56];
        memory.read(base.checked_add(Image(&header).u64(32)?)?, &mut segments)?;
        let segment = |kind| {
            let entry = segments.chunks(56).map(Image).find(|entry| entry.u32(0) == Some(kind))?;
            Some(Segment {
                address: entry.u64(16)?,
                size: entry.u64(40)?,
                alignment: entry.u64(48)?,
            })
        };
        let (tls, table) = (segment(PT_TLS)?, segment(PT_DYNAMIC)?);
        let bias = base.wrapping_sub(segment(PT_LOAD)?.address & !0xfff);
        let mut dynamic = vec![0; table.size.min(MAX_DYNAMIC_BYTES) as usize];
        memory.read(bias.wrapping_add(table.address), &mut dynamic)?;
        Some(Self { memory, machine, is_fixed: half(16) == ET_EXEC, bias, tls, dynamic })
    }

    fn value(&self, tag: u64) -> Option<u64> {
        let entries = self.dynamic.chunks_exact(16).map(Image);
        let mut entries = entries.take_while(|entry| entry.u64(0) != Some(0));
        entries.find(|entry| entry.u64(0) == Some(tag))?.u64(8)
    }

    /// glibc relocates these entries in place, and musl does not.
    fn address(&self, tag: u64) -> Option<u64> {
        let value = self.value(tag)?;
        if value < self.bias { value.checked_add(self.bias) } else { Some(value) }
    }

    /// The symbol's index and its offset in the object's thread-local block.
    fn symbol(&self) -> Option<(u32, u64)> {
        let (symbols, strings) = (self.address(DT_SYMTAB)?, self.address(DT_STRTAB)?);
        let definition = |index: u32| {
            let entry: [u8; 24] = self.memory.array(element(symbols, index, 24))?;
            let is_defined_tls = entry[4] & 0xf == STT_TLS && entry[6..8] != [0, 0];
            let name = || self.memory.array(element(strings, Image(&entry).u32(0)?, 1));
            (is_defined_tls && name()? == *SYMBOL).then_some((index, Image(&entry).u64(8)?))
        };
        match self.address(DT_GNU_HASH) {
            Some(table) => self.gnu_chain(table)?.take(MAX_CHAIN).find_map(definition),
            None => self.chain(self.address(DT_HASH)?)?.take(MAX_CHAIN).find_map(definition),
        }
    }

    /// The indexes of the symbols in the same bucket of a GNU hash table.
    fn gnu_chain(&self, table: u64) -> Option<impl Iterator<Item = u32>> {
        let word = |start, index| self.memory.u32(element(start, index, 4));
        let hash = name().fold(5381_u32, |hash, byte| hash.wrapping_mul(33).wrapping_add(byte));
        let (bucket_count, first_hashed) = (word(table, 0)?, word(table, 1)?);
        let buckets = element(table.wrapping_add(16), word(table, 2)?, 8);
        let chains = element(buckets, bucket_count, 4);
        let first = word(buckets, hash.checked_rem(bucket_count)?).filter(|&index| index != 0);
        Some(std::iter::successors(first, move |&index| {
            let is_last = word(chains, index.checked_sub(first_hashed)?)? & 1 == 1;
            index.checked_add(1).filter(|_| !is_last)
        }))
    }

    /// The same for a System V hash table.
    fn chain(&self, table: u64) -> Option<impl Iterator<Item = u32>> {
        let word = |start, index| self.memory.u32(element(start, index, 4)).filter(|&it| it != 0);
        let hash = name().fold(0_u32, |hash, byte| {
            let hash = (hash << 4).wrapping_add(byte);
            (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
        });
        let (bucket_count, buckets) = (word(table, 0)?, table.wrapping_add(8));
        let chains = element(buckets, bucket_count, 4);
        let first = word(buckets, hash % bucket_count);
        Some(std::iter::successors(first, move |&index| word(chains, index)))
    }

    /// The executable's block lies next to the thread pointer: below it on x86-64, and on arm64
    /// above it, after two reserved words.
    fn own_slot(&self, value: u64) -> Option<Slot> {
        let Segment { address, size, alignment } = self.tls;
        let mask = alignment.max(1) - 1;
        let block = match self.machine {
            Machine::X86_64 => {
                size.wrapping_add(address.wrapping_add(size).wrapping_neg() & mask).wrapping_neg()
            }
            Machine::Arm64 => (address.wrapping_sub(16) & mask).wrapping_add(16),
        };
        (value < size).then_some(Slot::Static(block.wrapping_add(value) as i64))
    }

    /// A library's block is wherever the loader has told the library's own code that it is.
    fn relocated_slot(&self, symbol: u32) -> Option<Slot> {
        // Relative relocations come first, are most of the table, and name no symbol.
        let relative = self.value(DT_RELACOUNT).unwrap_or(0);
        let tables = [(DT_JMPREL, DT_PLTRELSZ, 0), (DT_RELA, DT_RELASZ, relative)];
        tables.into_iter().find_map(|(start, size, skip)| {
            let (start, count) = (self.address(start)?, self.value(size)? / RELOCATION_BYTES);
            let end = count.min(skip.saturating_add(MAX_RELOCATIONS));
            let mut chunk = Vec::new();
            for first in (skip..end).step_by(4096) {
                chunk.resize(((end - first).min(4096) * RELOCATION_BYTES) as usize, 0);
                let address = start.wrapping_add(first * RELOCATION_BYTES);
                self.memory.read(address, &mut chunk)?;
                let entries = chunk.chunks(RELOCATION_BYTES as usize).map(Image);
                let slot =
                    entries.filter(|entry| entry.u32(12) == Some(symbol)).find_map(|entry| {
                        self.resolved(entry.u32(8)?, self.bias.wrapping_add(entry.u64(0)?))
                    });
                if slot.is_some() {
                    return slot;
                }
            }
            None
        })
    }

    /// Reads what the loader wrote at `target` for a relocation of type `kind`.
    fn resolved(&self, kind: u32, target: u64) -> Option<Slot> {
        /// Far more than a process has. An unresolved descriptor shows an address in this place.
        const MAX_MODULE: u64 = 4095;
        let dynamic = |pair: u64| {
            let (module, offset) = (self.memory.u64(pair)?, self.memory.u64(pair.wrapping_add(8))?);
            ((1..=MAX_MODULE).contains(&module) && offset < 1 << 32)
                .then_some(Slot::Dynamic { module, offset })
        };
        let fixed = |word: u64| {
            let possible = match self.machine {
                Machine::X86_64 => i64::from(i32::MIN)..0,
                // Nothing is mapped this low, so it is no address.
                Machine::Arm64 => 1..1 << 21,
            };
            possible.contains(&(word as i64)).then_some(Slot::Static(word as i64))
        };
        match (self.machine, kind) {
            // DTPMOD, TPOFF and TLSDESC.
            (Machine::X86_64, 16) | (Machine::Arm64, 1028) => dynamic(target),
            (Machine::X86_64, 18) | (Machine::Arm64, 1030) => fixed(self.memory.u64(target)?),
            (Machine::X86_64, 36) | (Machine::Arm64, 1031) => {
                let argument = self.memory.u64(target.wrapping_add(8))?;
                fixed(argument).or_else(|| dynamic(argument))
            }
            _ => None,
        }
    }
}

fn name() -> impl Iterator<Item = u32> {
    SYMBOL[..SYMBOL.len() - 1].iter().map(|&byte| u32::from(byte))
}

fn element(start: u64, index: u32, size: u64) -> u64 {
    start.wrapping_add(u64::from(index) * size)
}
