//! Decoding of HPACK's Huffman code (RFC 7541 §5.2), from tables built at compile time.

use httlib_huffman::encoder::table::ENCODE_TABLE;

use super::Corrupt;

/// Appends the decoded form of `input` to `out`.
pub fn decode(input: &[u8], out: &mut Vec<u8>) -> Result<(), Corrupt> {
    let mut end = out.len();
    // Each step stores two symbols, whether or not it found the second.
    out.resize(end + input.len() * 8 / SHORTEST_CODE + 2, 0);
    let mut bits = Bits { input, held: 0, count: 0 };
    loop {
        bits.refill();
        let step = SHORT[(bits.held >> (64 - LOOKAHEAD)) as usize];
        let length = if step.symbols != 0 && u32::from(step.length) <= bits.count {
            out[end..end + 2].copy_from_slice(&step.bytes);
            end += usize::from(step.symbols);
            u32::from(step.length)
        } else if bits.only_padding() {
            out.truncate(end);
            return Ok(());
        } else {
            let (symbol, length) = match step.symbols {
                0 => search(bits.held),
                _ => (usize::from(step.bytes[0]), CODES[usize::from(step.bytes[0])].0),
            };
            if u32::from(length) > bits.count {
                return Err(Corrupt);
            }
            // The one symbol past the bytes is EOS, which may not be sent.
            out[end] = u8::try_from(symbol).map_err(|_| Corrupt)?;
            end += 1;
            u32::from(length)
        };
        bits.held <<= length;
        bits.count -= length;
    }
}

/// The next `count` bits of the input, at the top of `held`.
struct Bits<'a> {
    input: &'a [u8],
    held: u64,
    count: u32,
}

impl Bits<'_> {
    /// Holds at least the longest code afterwards, unless the input has ended.
    #[inline]
    fn refill(&mut self) {
        if self.count >= 32 {
            return;
        }
        if let Some((word, rest)) = self.input.split_first_chunk() {
            self.held |= u64::from(u32::from_be_bytes(*word)) << (32 - self.count);
            self.count += 32;
            self.input = rest;
            return;
        }
        for &byte in std::mem::take(&mut self.input) {
            self.held |= u64::from(byte) << (56 - self.count);
            self.count += 8;
        }
    }

    fn only_padding(&self) -> bool {
        self.count < 8 && self.held.leading_ones() == self.count
    }
}

/// The symbol whose code begins `bits`, and the length of that code.
const fn search(bits: u64) -> (usize, u8) {
    let (mut low, mut high) = (0, SYMBOLS);
    while high - low > 1 {
        let middle = (low + high) / 2;
        if aligned(BY_CODE[middle] as usize) <= bits {
            low = middle;
        } else {
            high = middle;
        }
    }
    let symbol = BY_CODE[low] as usize;
    (symbol, CODES[symbol].0)
}

const fn aligned(symbol: usize) -> u64 {
    let (length, code) = CODES[symbol];
    (code as u64) << (64 - length)
}

/// The whole symbols, up to two, that `LOOKAHEAD` bits begin with.
#[derive(Clone, Copy)]
struct Step {
    bytes: [u8; 2],
    symbols: u8,
    length: u8,
}

static SHORT: [Step; 1 << LOOKAHEAD] = {
    let mut steps = [Step { bytes: [0; 2], symbols: 0, length: 0 }; 1 << LOOKAHEAD];
    let mut index = 0;
    while index < steps.len() {
        let step = &mut steps[index];
        while step.symbols < 2 {
            let (symbol, length) = search(((index as u64) << (64 - LOOKAHEAD)) << step.length);
            if step.length + length > LOOKAHEAD {
                break;
            }
            step.bytes[step.symbols as usize] = symbol as u8;
            step.symbols += 1;
            step.length += length;
        }
        index += 1;
    }
    steps
};

/// The symbols in the order of their codes. The code is canonical: by length, then by symbol.
static BY_CODE: [u16; SYMBOLS] = {
    let mut sorted = [0; SYMBOLS];
    let mut filled = 0;
    let mut length = 0;
    while filled < SYMBOLS {
        let mut symbol = 0;
        while symbol < SYMBOLS {
            if CODES[symbol].0 == length {
                sorted[filled] = symbol as u16;
                filled += 1;
            }
            symbol += 1;
        }
        length += 1;
    }
    sorted
};

static CODES: [(u8, u32); SYMBOLS] = ENCODE_TABLE;
const SYMBOLS: usize = 257;
const SHORTEST_CODE: usize = 5;
const LOOKAHEAD: u8 = 12;

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn decoded(input: &[u8]) -> Result<Vec<u8>, Corrupt> {
        let mut out = Vec::new();
        decode(input, &mut out).map(|()| out)
    }

    fn encoded(text: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        httlib_huffman::encode(text, &mut out).unwrap();
        out
    }

    #[test]
    fn every_byte_decodes_next_to_short_and_long_codes() {
        for byte in 0..=255 {
            for text in [&[byte][..], &[b'e', byte], &[byte, b'0', 0xfe, byte]] {
                assert_eq!(decoded(&encoded(text)).unwrap(), text);
            }
        }
    }

    #[test]
    fn bad_padding_and_eos_are_refused() {
        assert_eq!(decoded(&[0b0001_1111]).unwrap(), b"a");
        assert_eq!(decoded(&[0b0001_1110]), Err(Corrupt));
        assert_eq!(decoded(&[0b0001_1111, 0xff]), Err(Corrupt));
        assert_eq!(decoded(&[0xff; 4]), Err(Corrupt));
    }

    proptest! {
        #![proptest_config(crate::http::h2::tests::seeded(256))]

        #[test]
        fn inverts_an_outside_encoder(text in "[ -~]{0,80}|.{0,20}") {
            prop_assert_eq!(decoded(&encoded(text.as_bytes())).unwrap(), text.as_bytes());
        }

        #[test]
        fn accepts_only_what_an_encoder_writes(input in prop::collection::vec(any::<u8>(), 0..12)) {
            if let Ok(text) = decoded(&input) {
                prop_assert_eq!(encoded(&text), input);
            }
        }
    }
}
