//! Integers with a prefix (RFC 7541 §5.1).

use super::{Corrupt, Prefix};

impl Prefix {
    #[inline]
    pub fn begins(self, byte: u8) -> bool {
        byte & !self.mask() == self.pattern
    }

    #[inline]
    pub fn read(self, input: &mut &[u8]) -> Result<usize, Corrupt> {
        let first = input.split_off_first().ok_or(Corrupt)? & self.mask();
        let mut value = usize::from(first);
        if first < self.mask() {
            return Ok(value);
        }
        // 28 bits exceed every limit that we have.
        for shift in [0, 7, 14, 21] {
            let byte = *input.split_off_first().ok_or(Corrupt)?;
            value += usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(Corrupt)
    }

    #[inline]
    pub fn write(self, value: usize, out: &mut Vec<u8>) {
        let Some(mut rest) = value.checked_sub(usize::from(self.mask())) else {
            return out.push(self.pattern | value as u8);
        };
        out.push(self.pattern | self.mask());
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    #[inline]
    fn mask(self) -> u8 {
        (1 << self.bits) - 1
    }
}

#[cfg(test)]
mod tests {
    use super::super::{INDEXED, RESIZE};
    use super::*;

    #[test]
    fn values_around_each_boundary_survive() {
        for value in [0, 30, 31, 32, 158, 159, 160, 16_414, 16_415, 1 << 27] {
            let mut out = Vec::new();
            RESIZE.write(value, &mut out);
            assert!(RESIZE.begins(out[0]));
            let mut input = &out[..];
            assert_eq!((RESIZE.read(&mut input), input), (Ok(value), &[][..]));
        }
    }

    #[test]
    fn truncated_and_endless_integers_are_refused() {
        assert_eq!(INDEXED.read(&mut &[0xff, 0x80][..]), Err(Corrupt));
        assert_eq!(INDEXED.read(&mut &[0xff, 0x80, 0x80, 0x80, 0x80, 0][..]), Err(Corrupt));
    }
}
