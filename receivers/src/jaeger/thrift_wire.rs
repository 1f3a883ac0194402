//! Thrift's binary and compact encodings, read in place. Nothing is allocated for a length that
//! the sender states.

use anyhow::{Result, anyhow, bail, ensure};
use deepspan_core::data::wire::read_varint;

/// Jaeger's own messages nest eight deep.
const MAX_DEPTH: u32 = 32;

/// Which of Thrift's protocols a message is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    /// Integers of fixed width, as over HTTP and on UDP port 6832.
    Binary,
    /// Varints, as on UDP port 6831.
    Compact,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Type {
    Bool,
    Byte,
    I16,
    I32,
    I64,
    Double,
    Bytes,
    List,
    Map,
    Struct,
    Uuid,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Item<'a> {
    Bool(bool),
    Int(i64),
    Double(f64),
    Bytes(&'a [u8]),
    /// Positioned at a list's header.
    List(Reader<'a>),
    /// Positioned at a struct's first field.
    Struct(Reader<'a>),
    Other,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Reader<'a> {
    pub input: &'a [u8],
    pub encoding: Encoding,
}

impl<'a> Reader<'a> {
    /// Takes the header of a call, and returns the method's name.
    pub fn method(&mut self) -> Result<&'a [u8]> {
        if self.encoding == Encoding::Compact {
            let [protocol, version] = self.array()?;
            ensure!(protocol == 0x82 && version & 0x1f == 1, "it is not compact Thrift");
            read_varint(&mut self.input)?;
            return self.bytes();
        }
        // The older form of the header has no version, and the type after the name.
        let is_versioned = self.input.starts_with(&[0x80, 1]);
        self.take(if is_versioned { 4 } else { 0 })?;
        let name = self.bytes().map_err(|_| anyhow!("it is not binary Thrift"))?;
        self.take(if is_versioned { 4 } else { 5 })?;
        Ok(name)
    }

    /// Calls `visit` with each field of the struct that starts here.
    pub fn fields(mut self, visit: impl FnMut(i16, Item<'a>) -> Result<()>) -> Result<()> {
        self.walk_struct(0, visit)
    }

    /// Calls `visit` with each element of the list of structs that starts here.
    pub fn structs(mut self, mut visit: impl FnMut(Reader<'a>) -> Result<()>) -> Result<()> {
        self.walk_list(0, |item| match item {
            Item::Struct(reader) => visit(reader),
            _ => bail!("a list has elements of the wrong type"),
        })
    }

    fn walk_struct(
        &mut self,
        depth: u32,
        mut visit: impl FnMut(i16, Item<'a>) -> Result<()>,
    ) -> Result<()> {
        let mut id = 0_i16;
        loop {
            let [head] = self.array()?;
            if head == 0 {
                return Ok(());
            }
            let is_compact = self.encoding == Encoding::Compact;
            let (delta, code) = if is_compact { (head >> 4, head & 15) } else { (0, head) };
            id = if delta == 0 { self.int::<2>()? as i16 } else { id.wrapping_add(delta.into()) };
            let item = match self.kind(code)? {
                Type::Bool if is_compact => Item::Bool(code == 1),
                kind => self.item(kind, depth + 1)?,
            };
            visit(id, item)?;
        }
    }

    fn walk_list(
        &mut self,
        depth: u32,
        mut visit: impl FnMut(Item<'a>) -> Result<()>,
    ) -> Result<()> {
        let [head] = self.array()?;
        let (code, count) = match self.encoding {
            Encoding::Binary => (head, self.length()?),
            Encoding::Compact if head >> 4 == 15 => (head & 15, self.length()?),
            Encoding::Compact => (head & 15, usize::from(head >> 4)),
        };
        // Every element takes at least a byte, so a false count soon runs out of input.
        (0..count).try_for_each(|_| visit(self.item(self.kind(code)?, depth + 1)?))
    }

    fn skip_map(&mut self, depth: u32) -> Result<()> {
        let (codes, count) = match self.encoding {
            Encoding::Binary => (self.array::<2>()?, self.length()?),
            Encoding::Compact => match self.length()? {
                0 => return Ok(()),
                count => (self.array().map(|[both]| [both >> 4, both & 15])?, count),
            },
        };
        (0..count)
            .flat_map(|_| codes)
            .try_for_each(|code| self.item(self.kind(code)?, depth + 1).map(drop))
    }

    fn item(&mut self, kind: Type, depth: u32) -> Result<Item<'a>> {
        // Plain functions, unlike closures, end the recursion of generic types.
        fn skip_field(_: i16, _: Item<'_>) -> Result<()> {
            Ok(())
        }
        fn skip_element(_: Item<'_>) -> Result<()> {
            Ok(())
        }
        ensure!(depth <= MAX_DEPTH, "values are nested too deeply");
        let start = *self;
        Ok(match kind {
            Type::Bool => Item::Bool(self.array()? == [1]),
            Type::Byte => Item::Int(i8::from_be_bytes(self.array()?).into()),
            Type::I16 => Item::Int(self.int::<2>()?),
            Type::I32 => Item::Int(self.int::<4>()?),
            Type::I64 => Item::Int(self.int::<8>()?),
            Type::Double => Item::Double(match self.encoding {
                Encoding::Binary => f64::from_be_bytes(self.array()?),
                Encoding::Compact => f64::from_le_bytes(self.array()?),
            }),
            Type::Bytes => Item::Bytes(self.bytes()?),
            Type::List => self.walk_list(depth, skip_element).map(|()| Item::List(start))?,
            Type::Struct => self.walk_struct(depth, skip_field).map(|()| Item::Struct(start))?,
            Type::Map => self.skip_map(depth).map(|()| Item::Other)?,
            Type::Uuid => self.take(16).map(|_| Item::Other)?,
        })
    }

    fn kind(&self, code: u8) -> Result<Type> {
        use Encoding::{Binary, Compact};
        Ok(match (self.encoding, code) {
            (Binary, 2) | (Compact, 1 | 2) => Type::Bool,
            (_, 3) => Type::Byte,
            (Binary, 6) | (Compact, 4) => Type::I16,
            (Binary, 8) | (Compact, 5) => Type::I32,
            (Binary, 10) | (Compact, 6) => Type::I64,
            (Binary, 4) | (Compact, 7) => Type::Double,
            (Binary, 11) | (Compact, 8) => Type::Bytes,
            (Binary, 14 | 15) | (Compact, 9 | 10) => Type::List,
            (Binary, 13) | (Compact, 11) => Type::Map,
            (_, 12) => Type::Struct,
            (Binary, 16) | (Compact, 13) => Type::Uuid,
            _ => bail!("{code} is not a Thrift type"),
        })
    }

    /// A signed integer that is `N` bytes wide in the binary encoding.
    fn int<const N: usize>(&mut self) -> Result<i64> {
        if self.encoding == Encoding::Compact {
            let zigzag = read_varint(&mut self.input)?;
            return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
        let mut wide = [0; 8];
        wide[..N].copy_from_slice(self.take(N)?);
        Ok(i64::from_be_bytes(wide) >> (64 - 8 * N))
    }

    fn length(&mut self) -> Result<usize> {
        let length = match self.encoding {
            Encoding::Binary => u32::from_be_bytes(self.array()?).into(),
            Encoding::Compact => read_varint(&mut self.input)?,
        };
        Ok(usize::try_from(length).unwrap_or(usize::MAX))
    }

    fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.length()?;
        self.take(length)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.take(N)?.try_into()?)
    }

    fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        self.input.split_off(..length).ok_or_else(|| anyhow!("the message is cut short"))
    }
}
