//! Reading and writing the protobuf wire format without building structs.

/// Why bytes are not a valid OTLP message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    /// The bytes end in the middle of a field.
    #[error("the message is cut short")]
    Truncated,
    /// A varint does not fit in 64 bits.
    #[error("a varint is longer than 64 bits")]
    BadVarint,
    /// A tag has field number zero, is too large, or has a wire type that proto3 lacks.
    #[error("a field has an invalid number or wire type")]
    BadTag,
    /// The named field is not encoded as its type requires.
    #[error("field {0} has the wrong wire type")]
    WrongType(&'static str),
    /// The named field, such as an id, has a length that its type does not allow.
    #[error("field {0} has the wrong length")]
    WrongLength(&'static str),
    /// Messages nest deeper than [`MAX_DEPTH`](super::MAX_DEPTH).
    #[error("values are nested too deeply")]
    TooDeep,
    /// Offsets into it would not fit in 32 bits.
    #[error("the message is larger than 4 GiB")]
    TooLarge,
}

/// The payload of one field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wire<'a> {
    /// An integer, a bool or an enum.
    Varint(u64),
    /// A `fixed64` or an `sfixed64`, or the bits of a `double`.
    Fixed64(u64),
    /// A string, bytes, a nested message or a packed list.
    Bytes(&'a [u8]),
    /// A `fixed32` or an `sfixed32`, or the bits of a `float`.
    Fixed32(u32),
}

/// One field of a message.
#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    /// Which field of its message this is.
    pub number: u32,
    /// What follows the tag, without any length prefix.
    pub value: Wire<'a>,
    /// The whole field, tag included, for copying it unchanged.
    pub raw: &'a [u8],
}

/// Takes a varint from the front of `input`.
#[inline(always)]
pub fn read_varint(input: &mut &[u8]) -> Result<u64, WireError> {
    match **input {
        [low, ref rest @ ..] if low < 0x80 => {
            *input = rest;
            Ok(u64::from(low))
        }
        [low, high, ref rest @ ..] if high < 0x80 => {
            *input = rest;
            Ok(u64::from(low & 0x7f) | u64::from(high) << 7)
        }
        _ => {
            let (value, rest) = read_long_varint(input)?;
            *input = rest;
            Ok(value)
        }
    }
}

fn read_long_varint(input: &[u8]) -> Result<(u64, &[u8]), WireError> {
    let mut value = 0;
    for (index, &byte) in input.iter().enumerate() {
        if index == 9 && byte > 1 {
            return Err(WireError::BadVarint);
        }
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((value, &input[index + 1..]));
        }
    }
    Err(WireError::Truncated)
}

/// Takes a length-prefixed run of bytes from the front of `input`.
#[inline(always)]
pub fn read_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], WireError> {
    let length = usize::try_from(read_varint(input)?).map_err(|_| WireError::Truncated)?;
    let (bytes, rest) = input.split_at_checked(length).ok_or(WireError::Truncated)?;
    *input = rest;
    Ok(bytes)
}

#[inline(always)]
fn read_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], WireError> {
    let (array, rest) = input.split_first_chunk().ok_or(WireError::Truncated)?;
    *input = rest;
    Ok(*array)
}

/// Takes one field from the front of `input`.
#[inline(always)]
pub fn read_field<'a>(input: &mut &'a [u8]) -> Result<Field<'a>, WireError> {
    let start = *input;
    let tag = read_varint(input)?;
    if !(8..=u64::from(u32::MAX)).contains(&tag) {
        return Err(WireError::BadTag);
    }
    let value = match tag & 7 {
        2 => Wire::Bytes(read_bytes(input)?),
        0 => Wire::Varint(read_varint(input)?),
        1 => Wire::Fixed64(u64::from_le_bytes(read_array(input)?)),
        5 => Wire::Fixed32(u32::from_le_bytes(read_array(input)?)),
        _ => return Err(WireError::BadTag),
    };
    Ok(Field { number: (tag >> 3) as u32, value, raw: &start[..start.len() - input.len()] })
}

/// The fields of a message that has been validated. Damage ends the iteration.
#[derive(Debug, Clone)]
pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// Skips to the next length-delimited field `number`. Returns the whole field, and its body.
    #[inline(always)]
    pub fn next_delimited(&mut self, number: u32) -> Option<(&'a [u8], &'a [u8])> {
        loop {
            // Most fields have a tag of one byte, and a length of one byte or none.
            let length = match *self.0 {
                [tag @ 8..0x80, length @ 0..0x80, ..] if tag & 7 == 2 => {
                    let (raw, rest) = self.0.split_at_checked(2 + usize::from(length))?;
                    self.0 = rest;
                    if u32::from(tag) == number << 3 | 2 {
                        return Some((raw, &raw[2..]));
                    }
                    continue;
                }
                [tag @ 8..0x80, ..] if tag & 7 == 1 => 9,
                [tag @ 8..0x80, 0..0x80, ..] if tag & 7 == 0 => 2,
                _ => match self.next()? {
                    Field { number: own, value: Wire::Bytes(body), raw } if own == number => {
                        return Some((raw, body));
                    }
                    _ => continue,
                },
            };
            self.0 = self.0.get(length..)?;
        }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Field<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Field<'a>> {
        if self.0.is_empty() {
            return None;
        }
        let field = read_field(&mut self.0).ok();
        if field.is_none() {
            self.0 = &[];
        }
        field
    }
}

/// Iterates over the fields of a validated message.
#[inline]
pub fn fields(message: &[u8]) -> Fields<'_> {
    Fields(message)
}

/// Every value of the length-delimited field `number`.
#[inline]
pub fn repeated(message: &[u8], number: u32) -> impl Iterator<Item = &[u8]> + Clone {
    let mut fields = fields(message);
    std::iter::from_fn(move || Some(fields.next_delimited(number)?.1))
}

/// The length-delimited field `number`, empty if absent. As in protobuf, the last copy counts.
#[inline]
pub fn bytes_field(message: &[u8], number: u32) -> &[u8] {
    repeated(message, number).last().unwrap_or_default()
}

/// The varint or fixed-width field `number`, zero if absent.
#[inline]
pub fn number_field(message: &[u8], number: u32) -> u64 {
    fields(message).filter(|field| field.number == number).last().map_or(0, |field| {
        match field.value {
            Wire::Varint(value) | Wire::Fixed64(value) => value,
            Wire::Fixed32(value) => value.into(),
            Wire::Bytes(_) => 0,
        }
    })
}

/// Copies `message`, but for each message in the field `number`, which `rewrite` writes.
pub(super) fn rewrite_each(
    message: &[u8],
    number: u32,
    out: &mut Vec<u8>,
    rewrite: impl Fn(&[u8], &mut Vec<u8>),
) {
    for field in fields(message) {
        match field.value {
            Wire::Bytes(inner) if field.number == number => {
                out.put_message(number, |out| rewrite(inner, out))
            }
            _ => out.extend_from_slice(field.raw),
        }
    }
}

/// Bytes that `value` takes as a varint.
#[inline]
pub fn varint_len(value: u64) -> usize {
    (64 - (value | 1).leading_zeros() as usize).div_ceil(7)
}

/// Bytes that a length-delimited field numbered below 16 takes, for a body of `length`.
#[inline]
pub fn delimited_len(length: usize) -> usize {
    1 + varint_len(length as u64) + length
}

/// Appends protobuf fields to a buffer.
pub trait Put {
    /// A varint without a tag, as in a packed list.
    fn put_varint(&mut self, value: u64);
    /// An integer, a bool or an enum. It is written even if it is zero.
    fn put_varint_field(&mut self, number: u32, value: u64);
    /// Eight bytes, such as a time or the bits of a double.
    fn put_fixed64_field(&mut self, number: u32, value: u64);
    /// Four bytes, such as a span's flags.
    fn put_fixed32_field(&mut self, number: u32, value: u32);
    /// The tag and length of a field whose body the caller writes next.
    fn put_length_prefix(&mut self, number: u32, length: usize);
    /// A string, bytes, or a message that is already encoded.
    fn put_bytes_field(&mut self, number: u32, bytes: &[u8]);
    /// A nested message of a length that is not known in advance.
    fn put_message(&mut self, number: u32, body: impl FnOnce(&mut Self));
}

impl Put for Vec<u8> {
    #[inline]
    fn put_varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    #[inline]
    fn put_varint_field(&mut self, number: u32, value: u64) {
        self.put_varint(u64::from(number) << 3);
        self.put_varint(value);
    }

    #[inline]
    fn put_fixed64_field(&mut self, number: u32, value: u64) {
        self.put_varint(u64::from(number) << 3 | 1);
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn put_fixed32_field(&mut self, number: u32, value: u32) {
        self.put_varint(u64::from(number) << 3 | 5);
        self.extend_from_slice(&value.to_le_bytes());
    }

    #[inline]
    fn put_length_prefix(&mut self, number: u32, length: usize) {
        self.put_varint(u64::from(number) << 3 | 2);
        self.put_varint(length as u64);
    }

    #[inline]
    fn put_bytes_field(&mut self, number: u32, bytes: &[u8]) {
        self.put_length_prefix(number, bytes.len());
        self.extend_from_slice(bytes);
    }

    #[inline]
    fn put_message(&mut self, number: u32, body: impl FnOnce(&mut Self)) {
        self.put_length_prefix(number, 0);
        let start = self.len();
        body(self);
        let length = self.len() - start;
        if length < 0x80 {
            self[start - 1] = length as u8;
        } else {
            rewrite_length(self, start - 1..start, length);
        }
    }
}

/// As [`Put::put_message`], but the body need not be moved if it has about `expected` bytes.
#[inline]
pub fn put_message_of_about(
    out: &mut Vec<u8>,
    number: u32,
    expected: usize,
    body: impl FnOnce(&mut Vec<u8>),
) {
    out.put_length_prefix(number, expected);
    let start = out.len();
    body(out);
    let length = out.len() - start;
    rewrite_length(out, start - varint_len(expected as u64)..start, length);
}

/// Replaces the varint at `old` with `length`, which is that of all that follows it.
#[inline]
pub(super) fn rewrite_length(buffer: &mut Vec<u8>, old: std::ops::Range<usize>, length: usize) {
    let width = varint_len(length as u64);
    if width != old.len() {
        let end = old.start + width + length;
        buffer.resize(buffer.len().max(end), 0);
        buffer.copy_within(old.end..old.end + length, old.start + width);
        buffer.truncate(end);
    }
    for (index, byte) in buffer[old.start..][..width].iter_mut().enumerate() {
        let more = if index + 1 < width { 0x80 } else { 0 };
        *byte = (length >> (7 * index)) as u8 & 0x7f | more;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_agree_with_prost() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let value = rng.u64(..) >> rng.u32(0..64);
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            ours.put_varint(value);
            prost::encoding::encode_varint(value, &mut theirs);
            assert_eq!(ours, theirs);
            assert_eq!(varint_len(value), ours.len());
            assert_eq!(read_varint(&mut &ours[..]), Ok(value));
        }
    }

    #[test]
    fn nested_messages_get_minimal_lengths() {
        for length in [0, 1, 127, 128, 16383, 16384, 70000] {
            let body: Vec<u8> = (0..length).map(|index| index as u8).collect();
            let (mut nested, mut direct) = (vec![9], vec![9]);
            nested.put_message(3, |out| out.extend_from_slice(&body));
            direct.put_bytes_field(3, &body);
            assert_eq!(nested, direct);
            for expected in [0, 127, 128, 20_000, 3 << 20] {
                let mut guessed = vec![9];
                put_message_of_about(&mut guessed, 3, expected, |out| out.extend(&body));
                assert_eq!(guessed, direct);
            }
        }
    }

    #[test]
    fn damage_is_named() {
        let error = |bytes: &[u8]| read_field(&mut &bytes[..]).unwrap_err();
        assert_eq!(error(&[0x0a, 5, 1]), WireError::Truncated);
        assert_eq!(error(&[0x00, 0]), WireError::BadTag);
        assert_eq!(error(&[0xff; 11]), WireError::BadVarint);
    }
}
