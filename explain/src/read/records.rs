//! The `file` exporter's formats: lines of JSON, or records after their length. Either the whole
//! file or each record may be compressed.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};

use anyhow::{Context, Result, bail, ensure};
use deepspan_core::data::{Payload, Signal, Spans, json};

use super::{Piece, Pieces};

const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// One request, after decompression.
const MAX_RECORD_BYTES: u64 = 128 << 20;
const TOO_LARGE: &str = "a record is larger than 128 MiB";

pub(super) fn read(file: File, length: u64, magic: &[u8]) -> Result<Pieces<'static>> {
    // Shares its position with `file`.
    let mut cursor = file.try_clone()?;
    let mut input: Box<dyn BufRead> = if magic == ZSTD_MAGIC {
        Box::new(BufReader::with_capacity(1 << 18, zstd::Decoder::new(file.take(length))?))
    } else {
        Box::new(BufReader::with_capacity(1 << 18, file.take(length)))
    };
    if input.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        input.consume(BYTE_ORDER_MARK.len());
    }
    let is_lines = match input.fill_buf()?.first() {
        Some(b'{' | b'\n' | b'\r' | b' ') => true,
        // The first byte of a length within the limit.
        None | Some(0..=8) => false,
        Some(_) => bail!("is neither OTLP from the file exporter nor Parquet"),
    };
    let unit = if is_lines { "line" } else { "record" };
    let (mut number, mut ended) = (0u64, false);
    Ok(Box::new(std::iter::from_fn(move || {
        if ended {
            return None;
        }
        number += 1;
        let record = if is_lines { next_line(&mut input) } else { next_framed(&mut input) };
        // After such an error the start of the next record is unknown.
        ended = record.is_err();
        let spans =
            record.transpose()?.and_then(decode).with_context(|| format!("{unit} {number}"));
        Some(Piece { spans, position: cursor.stream_position().unwrap_or(0) })
    })))
}

fn next_line(input: &mut dyn BufRead) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    while line.trim_ascii().is_empty() {
        line.clear();
        if input.take(MAX_RECORD_BYTES + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(None);
        }
    }
    // An indented request goes on for as long as lines are indented or close it.
    let is_open = !line.trim_ascii_end().ends_with(b"}");
    while is_open && input.fill_buf()?.first().is_some_and(|next| b" \t\r\n]}".contains(next)) {
        let room = (MAX_RECORD_BYTES + 1).saturating_sub(line.len() as u64);
        if input.take(room).read_until(b'\n', &mut line)? == 0 {
            break;
        }
    }
    ensure!(line.len() as u64 <= MAX_RECORD_BYTES, TOO_LARGE);
    Ok(Some(line))
}

fn next_framed(input: &mut dyn BufRead) -> Result<Option<Vec<u8>>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut length = [0; 4];
    input.read_exact(&mut length).context("the file is cut short")?;
    let length = u64::from(u32::from_be_bytes(length));
    ensure!(length <= MAX_RECORD_BYTES, TOO_LARGE);
    let mut record = Vec::with_capacity(length as usize);
    ensure!(input.take(length).read_to_end(&mut record)? as u64 == length, "the file is cut short");
    if !record.starts_with(ZSTD_MAGIC) {
        return Ok(Some(record));
    }
    let mut plain = Vec::new();
    zstd::Decoder::new(&record[..])?.take(MAX_RECORD_BYTES + 1).read_to_end(&mut plain)?;
    ensure!(plain.len() as u64 <= MAX_RECORD_BYTES, TOO_LARGE);
    Ok(Some(plain))
}

/// Metrics and logs, which one exporter writes to the same file, give no spans.
fn decode(record: Vec<u8>) -> Result<Spans> {
    let spans_of = |payload| match payload {
        Payload::Traces(spans) => spans,
        _ => Spans::default(),
    };
    // Protobuf starts with the byte of a line feed, so only spaces are skipped.
    if record.iter().find(|byte| **byte != b' ') == Some(&b'{') {
        return Ok(spans_of(json::decode(Signal::Traces, &record)?));
    }
    let bytes = bytes::Bytes::from(record);
    let is_other_signal = || {
        let mut others = [Signal::Metrics, Signal::Logs].into_iter();
        others.any(|signal| Payload::parse(signal, bytes.clone()).is_ok())
    };
    match Payload::parse(Signal::Traces, bytes.clone()) {
        Err(_) if is_other_signal() => Ok(Spans::default()),
        payload => payload.map(spans_of).context("is not an OTLP request"),
    }
}
