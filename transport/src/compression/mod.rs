//! The Collector's compression formats. Each thread reuses its gzip and zstd contexts.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use bytes::Bytes;
use deepspan_core::engine::Reservation;
use libdeflater::CompressionLvl;
use serde::Deserialize;
use zstd::zstd_safe::{self, CCtx, DCtx, DParameter, ResetDirective};

use crate::body::{Allowance, BodyError, Received};

/// libdeflate's fastest level takes a fraction of the CPU of zlib's default, for a few more bytes.
const DEFAULT_DEFLATE_LEVEL: i32 = 1;
const DEFAULT_ZSTD_LEVEL: i32 = 1;
/// 32 MiB: a frame that asks for a larger window is refused.
const MAX_ZSTD_WINDOW_LOG: u32 = 25;
/// No deflate stream expands by more than this.
const MAX_DEFLATE_RATIO: usize = 1032;
const GZIP_MAGIC: [u8; 3] = [0x1f, 0x8b, 0x08];
const SNAPPY_FRAME_MAGIC: &[u8] = b"\xff\x06\x00\x00sNaPpY";
const STREAM_STEP: usize = 64 << 10;
/// A stream of unknown size that passes this is measured before more of it is kept.
const MAX_UNMEASURED: usize = 4 << 20;

thread_local! {
    static DEFLATERS: RefCell<[Option<libdeflater::Compressor>; 10]> = RefCell::default();
    static INFLATER: RefCell<libdeflater::Decompressor> = RefCell::default();
    static ZSTD_ENCODER: RefCell<CCtx<'static>> = RefCell::default();
    static ZSTD_DECODER: RefCell<DCtx<'static>> = RefCell::default();
}

/// A format that a `compression` setting or a `Content-Encoding` header names.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    /// The bytes as they are.
    #[default]
    #[serde(alias = "", alias = "identity")]
    None,
    /// gzip. A stream of several members is read whole.
    Gzip,
    /// Zstandard.
    Zstd,
    /// The same format as `Deflate`, under the Collector's other name for it.
    Zlib,
    /// The zlib format, as HTTP defines it.
    Deflate,
    /// Written as one block; read as a block or as frames.
    Snappy,
    /// Snappy's stream of frames, which is what gRPC calls `snappy`.
    #[serde(rename = "x-snappy-framed")]
    SnappyFramed,
    /// LZ4's frame format.
    Lz4,
}

impl Compression {
    /// What an HTTP server accepts unless its settings list fewer.
    pub const ALL: &[Self] = &[
        Self::None,
        Self::Gzip,
        Self::Zstd,
        Self::Zlib,
        Self::Deflate,
        Self::Snappy,
        Self::SnappyFramed,
        Self::Lz4,
    ];

    /// As in `Content-Encoding`.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "identity",
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Zlib => "zlib",
            Self::Deflate => "deflate",
            Self::Snappy => "snappy",
            Self::SnappyFramed => "x-snappy-framed",
            Self::Lz4 => "lz4",
        }
    }

    /// The one of `allowed` that a header names. No header means no compression.
    pub(crate) fn find(allowed: &[Self], header: Option<&http::HeaderValue>) -> Option<Self> {
        let name = header.map(|name| name.as_bytes()).filter(|name| !name.is_empty());
        let name = name.unwrap_or(b"identity");
        allowed.iter().copied().find(|format| format.name().as_bytes().eq_ignore_ascii_case(name))
    }

    /// Whether the Collector takes `level` for this format. Zero is the default of each.
    pub(crate) fn takes_level(self, level: i32) -> bool {
        match self {
            Self::Gzip | Self::Zlib | Self::Deflate => (-2..=9).contains(&level),
            Self::Zstd => true,
            _ => level == 0,
        }
    }

    /// A `level` of zero or less is the default.
    pub fn compress(self, data: Bytes, level: i32) -> io::Result<Bytes> {
        let level_or = |default| if level > 0 { level } else { default };
        let compressed = match self {
            Self::None => return Ok(data),
            Self::Gzip | Self::Zlib | Self::Deflate => {
                deflate(&data, self == Self::Gzip, level_or(DEFAULT_DEFLATE_LEVEL).min(9))?
            }
            Self::Zstd => {
                let mut out = Vec::with_capacity(zstd_safe::compress_bound(data.len()));
                let level = level_or(DEFAULT_ZSTD_LEVEL);
                ZSTD_ENCODER
                    .with_borrow_mut(|encoder| encoder.compress(&mut out, &data, level))
                    .map_err(zstd_error)?;
                out
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(&data)?,
            Self::SnappyFramed => {
                let mut encoder = snap::write::FrameEncoder::new(Vec::new());
                encoder.write_all(&data)?;
                encoder.into_inner().map_err(|error| error.into_error())?
            }
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(&data)?;
                encoder.finish()?
            }
        };
        Ok(compressed.into())
    }

    /// Stops as soon as the output passes the allowance.
    pub(crate) fn decompress(
        self,
        message: Received,
        allowance: &Allowance,
    ) -> Result<Received, BodyError> {
        let output = Output { allowance, format: self };
        let input = &message.bytes[..];
        let whole = match self {
            Self::None => return Ok(message),
            Self::Gzip => output.gzip_at_once(input)?,
            Self::Zstd => output.zstd_at_once(input)?,
            Self::Snappy if !input.is_empty() && !input.starts_with(SNAPPY_FRAME_MAGIC) => {
                Some(output.snappy_block(input)?)
            }
            _ => None,
        };
        whole.map_or_else(|| output.stream(input), Ok)
    }

    /// Gives `read` a stream of what `input` holds.
    fn decode<T>(self, input: &[u8], read: impl FnOnce(&mut dyn Read) -> T) -> io::Result<T> {
        Ok(match self {
            Self::None => read(&mut &*input),
            Self::Gzip => read(&mut flate2::bufread::MultiGzDecoder::new(input)),
            Self::Zlib | Self::Deflate => read(&mut flate2::bufread::ZlibDecoder::new(input)),
            Self::Snappy | Self::SnappyFramed => read(&mut snap::read::FrameDecoder::new(input)),
            Self::Lz4 => read(&mut lz4_flex::frame::FrameDecoder::new(input)),
            Self::Zstd => ZSTD_DECODER.with_borrow_mut(|context| {
                context
                    .reset(ResetDirective::SessionOnly)
                    .and_then(|_| {
                        context.set_parameter(DParameter::WindowLogMax(MAX_ZSTD_WINDOW_LOG))
                    })
                    .map_err(zstd_error)
                    .map(|_| read(&mut zstd::stream::read::Decoder::with_context(input, context)))
            })?,
        })
    }
}

fn deflate(data: &[u8], gzip: bool, level: i32) -> io::Result<Vec<u8>> {
    DEFLATERS.with_borrow_mut(|deflaters| {
        let deflater = deflaters[level as usize].get_or_insert_with(|| {
            libdeflater::Compressor::new(CompressionLvl::new(level).unwrap_or_default())
        });
        let mut out = vec![0; deflater.gzip_compress_bound(data.len())];
        let written = if gzip {
            deflater.gzip_compress(data, &mut out)
        } else {
            deflater.zlib_compress(data, &mut out)
        };
        out.truncate(written.map_err(io::Error::other)?);
        Ok(out)
    })
}

fn zstd_error(code: zstd_safe::ErrorCode) -> io::Error {
    io::Error::other(zstd_safe::get_error_name(code))
}

/// The ways of decompressing one message.
struct Output<'a> {
    allowance: &'a Allowance,
    format: Compression,
}

impl Output<'_> {
    fn malformed(&self, cause: impl std::fmt::Display) -> BodyError {
        BodyError::Malformed(format!("invalid {} data: {cause}", self.format.name()))
    }

    /// Counts `size` bytes and lets `fill` make them. None if it cannot.
    fn sized(
        &self,
        size: usize,
        fill: impl FnOnce() -> Option<Vec<u8>>,
    ) -> Result<Option<Received>, BodyError> {
        let mut reservation = self.allowance.budget.reserve(0);
        self.allowance.grow(&mut reservation, size)?;
        Ok(fill().map(|bytes| Received { bytes: bytes.into(), reservation }))
    }

    /// A large message is decoded twice, so that one that proves too large has taken no memory.
    fn stream(&self, input: &[u8]) -> Result<Received, BodyError> {
        let mut reservation = self.allowance.budget.reserve(0);
        let small = self.format.decode(input, |decoder| self.measure(decoder, &mut reservation));
        let bytes = match small.map_err(|error| self.malformed(error))?? {
            Some(bytes) => bytes,
            None => {
                let mut bytes = Vec::with_capacity(reservation.bytes());
                let read = self.format.decode(input, |decoder| {
                    // The lz4 decoder reports an end after each frame.
                    while decoder.read_to_end(&mut bytes)? > 0 {}
                    Ok(())
                });
                read.flatten().map_err(|error| self.malformed(error))?;
                bytes
            }
        };
        Ok(Received { bytes: bytes.into(), reservation })
    }

    /// Counts all that `decoder` gives, and returns it if it is small.
    fn measure(
        &self,
        decoder: &mut dyn Read,
        reservation: &mut Reservation,
    ) -> Result<Option<Vec<u8>>, BodyError> {
        let mut pieces = Vec::new();
        loop {
            let mut piece = Vec::with_capacity(STREAM_STEP);
            let step = decoder.take(STREAM_STEP as u64).read_to_end(&mut piece);
            let length = step.map_err(|error| self.malformed(error))?;
            if length == 0 {
                return Ok((reservation.bytes() <= MAX_UNMEASURED).then(|| pieces.concat()));
            }
            self.allowance.grow(reservation, length)?;
            if reservation.bytes() <= MAX_UNMEASURED {
                piece.shrink_to_fit();
                pieces.push(piece);
            }
        }
    }

    /// The usual case: one member, whose last four bytes give its size. None for anything else.
    fn gzip_at_once(&self, input: &[u8]) -> Result<Option<Received>, BodyError> {
        let Some(&trailer) = input.last_chunk::<4>() else { return Ok(None) };
        let size = u32::from_le_bytes(trailer) as usize;
        // libdeflate would stop in silence after a first member of the same size as the last.
        let mut member_boundary = [0; 7];
        member_boundary[..4].copy_from_slice(&trailer);
        member_boundary[4..].copy_from_slice(&GZIP_MAGIC);
        if size > self.allowance.limit.min(input.len().saturating_mul(MAX_DEFLATE_RATIO))
            || memchr::memmem::find(input, &member_boundary).is_some()
        {
            return Ok(None);
        }
        self.sized(size, || {
            let mut out = vec![0; size];
            let written = INFLATER.with_borrow_mut(|it| it.gzip_decompress(input, &mut out));
            (written.ok()? == size).then_some(out)
        })
    }

    /// One frame that states its size. None for anything else.
    fn zstd_at_once(&self, input: &[u8]) -> Result<Option<Received>, BodyError> {
        let Ok(Some(size)) = zstd_safe::get_frame_content_size(input) else { return Ok(None) };
        let size = usize::try_from(size).unwrap_or(usize::MAX);
        self.sized(size, || {
            let mut out = Vec::with_capacity(size);
            ZSTD_DECODER.with_borrow_mut(|it| it.decompress(&mut out, input)).ok().map(|_| out)
        })
    }

    fn snappy_block(&self, input: &[u8]) -> Result<Received, BodyError> {
        let size = snap::raw::decompress_len(input).map_err(|error| self.malformed(error))?;
        self.sized(size, || snap::raw::Decoder::new().decompress_vec(input).ok())?
            .ok_or_else(|| self.malformed("the block is corrupt"))
    }
}

#[cfg(test)]
mod tests;
