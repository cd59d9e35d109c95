//! Reads Thrift's compact protocol, for the two things that the `parquet` crate does not expose:
//! a page's header apart from its data, and the depth of a schema before it is built by recursion.

use std::io::{self, Read};

use parquet::errors::Result;

use super::error::corrupt;

/// Parquet's structures nest less than this.
const MAX_DEPTH: usize = 16;

/// The type of a value, as the protocol numbers it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kind(u8);

impl Kind {
    pub const TRUE: Self = Self(1);
    pub const FALSE: Self = Self(2);
    const BYTE: Self = Self(3);
    const I16: Self = Self(4);
    pub const I32: Self = Self(5);
    const I64: Self = Self(6);
    const DOUBLE: Self = Self(7);
    const BINARY: Self = Self(8);
    pub const LIST: Self = Self(9);
    const SET: Self = Self(10);
    pub const STRUCT: Self = Self(12);
}

pub(super) struct Thrift<R>(pub R);

impl<R: Read> Thrift<R> {
    /// The number and the type of a struct's next field. `previous` is 0 before the first.
    pub fn field(&mut self, previous: i32) -> Result<Option<(i32, Kind)>> {
        let byte = self.byte()?;
        let number = match byte >> 4 {
            _ if byte == 0 => return Ok(None),
            0 => self.i32()?,
            step => previous.wrapping_add(step.into()),
        };
        Ok(Some((number, Kind(byte & 15))))
    }

    /// Calls `read` for each field of a struct. It returns whether it has consumed the value.
    pub fn fields(
        &mut self,
        mut read: impl FnMut(&mut Self, i32, Kind) -> Result<bool>,
    ) -> Result<()> {
        let mut previous = 0;
        while let Some((number, kind)) = self.field(previous)? {
            if !read(self, number, kind)? {
                self.skip(kind)?;
            }
            previous = number;
        }
        Ok(())
    }

    /// The length of a list and the type of its items.
    pub fn list(&mut self) -> Result<(u64, Kind)> {
        let byte = self.byte()?;
        let len = match byte >> 4 {
            15 => self.varint()?,
            short => short.into(),
        };
        Ok((len, Kind(byte & 15)))
    }

    pub fn i32(&mut self) -> Result<i32> {
        let zigzag = self.varint()? as u32;
        Ok((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
    }

    pub fn skip(&mut self, kind: Kind) -> Result<()> {
        self.skip_nested(kind, 0)
    }

    fn skip_nested(&mut self, kind: Kind, depth: usize) -> Result<()> {
        let bytes = match kind {
            _ if depth > MAX_DEPTH => return Err(malformed()),
            // A Boolean field has its value in its type.
            Kind::TRUE | Kind::FALSE => return Ok(()),
            Kind::I16 | Kind::I32 | Kind::I64 => return self.varint().map(drop),
            Kind::BYTE => 1,
            Kind::DOUBLE => 8,
            Kind::BINARY => self.varint()?,
            Kind::LIST | Kind::SET => {
                let (len, item) = match self.list()? {
                    (len, Kind::TRUE | Kind::FALSE) => (len, Kind::BYTE),
                    other => other,
                };
                return (0..len).try_for_each(|_| self.skip_nested(item, depth + 1));
            }
            Kind::STRUCT => {
                while let Some((_, kind)) = self.field(0)? {
                    self.skip_nested(kind, depth + 1)?;
                }
                return Ok(());
            }
            _ => return Err(malformed()),
        };
        io::copy(&mut self.0.by_ref().take(bytes), &mut io::sink())?;
        Ok(())
    }

    fn varint(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Ok(number);
            }
        }
        Err(malformed())
    }

    fn byte(&mut self) -> Result<u8> {
        let mut byte = [0];
        match self.0.read(&mut byte)? {
            0 => Err(malformed()),
            _ => Ok(byte[0]),
        }
    }
}

fn malformed() -> parquet::errors::ParquetError {
    corrupt("its metadata is malformed")
}
