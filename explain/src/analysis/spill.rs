//! Records sorted into partitions, on disk once they outgrow memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use deepspan_core::data::wire::{self, Put};

pub(super) const PARTITIONS: usize = 512;
/// Records are framed as copies of this protobuf field.
const RECORD: u32 = 1;
const CHUNK_BYTES: usize = 32 << 10;

#[derive(Default, Clone)]
struct Partition {
    /// Offset and length in the file.
    chunks: Vec<(u64, usize)>,
    tail: Vec<u8>,
}

pub(super) struct Spill {
    partitions: Vec<Partition>,
    /// Has no name, so nothing is left behind.
    file: Option<File>,
    length: u64,
}

impl Spill {
    pub fn new() -> Self {
        Self { partitions: vec![Partition::default(); PARTITIONS], file: None, length: 0 }
    }

    pub fn push(&mut self, partition: usize, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let partition = &mut self.partitions[partition];
        partition.tail.put_message(RECORD, write);
        if partition.tail.len() >= CHUNK_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile()?),
            };
            file.write_all(&partition.tail)?;
            partition.chunks.push((self.length, partition.tail.len()));
            self.length += partition.tail.len() as u64;
            partition.tail.clear();
        }
        Ok(())
    }

    pub fn is_empty(&self, partition: usize) -> bool {
        let Partition { chunks, tail } = &self.partitions[partition];
        chunks.is_empty() && tail.is_empty()
    }

    /// Visits a partition's records. Nothing may be pushed afterwards.
    pub fn read(&self, partition: usize, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
        let Partition { chunks, tail } = &self.partitions[partition];
        if let Some(mut file) = self.file.as_ref() {
            let mut chunk = Vec::new();
            for &(offset, length) in chunks {
                chunk.resize(length, 0);
                file.seek(SeekFrom::Start(offset))?;
                file.read_exact(&mut chunk)?;
                wire::repeated(&chunk, RECORD).for_each(&mut visit);
            }
        }
        wire::repeated(tail, RECORD).for_each(visit);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_from_disk_in_order() {
        let mut spill = Spill::new();
        for number in 0..60_000u32 {
            spill.push(number as usize % 3, |out| out.extend(number.to_le_bytes())).unwrap();
        }
        assert!(spill.file.is_some());
        let mut numbers = Vec::new();
        spill
            .read(1, |record| numbers.push(u32::from_le_bytes(record.try_into().unwrap())))
            .unwrap();
        assert!(numbers.into_iter().eq((1..60_000).step_by(3)));
    }
}
