//! Field compression (RFC 7541).

mod decoder;
mod encoder;
mod huffman;
mod integer;
mod table;

pub use decoder::{Classify, Decoder, Field};
pub use encoder::{Encoder, Indexing};

/// A field block cannot be decoded, so the two tables no longer agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

/// The first bits of each representation, and how many bits of an integer follow in that byte.
#[derive(Clone, Copy)]
struct Prefix {
    pattern: u8,
    bits: u8,
}

const INDEXED: Prefix = Prefix { pattern: 0x80, bits: 7 };
const INSERTED: Prefix = Prefix { pattern: 0x40, bits: 6 };
const RESIZE: Prefix = Prefix { pattern: 0x20, bits: 5 };
const NEVER_INDEXED: Prefix = Prefix { pattern: 0x10, bits: 4 };
const LITERAL: Prefix = Prefix { pattern: 0x00, bits: 4 };
const PLAIN_STRING: Prefix = Prefix { pattern: 0x00, bits: 7 };
const HUFFMAN_STRING: Prefix = Prefix { pattern: 0x80, bits: 7 };

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    impl Classify for () {
        fn of_name(_: &[u8]) {}
        fn with_value(self, _: &[u8]) {}
    }

    fn decode(decoder: &mut Decoder<()>, mut block: &[u8]) -> Result<Vec<String>, Corrupt> {
        let mut lines = Vec::new();
        decoder.begin(&mut block)?;
        while !block.is_empty() {
            let Field { name, value, .. } = decoder.field(&mut block)?;
            lines.push(format!("{}={}", name.escape_ascii(), value.escape_ascii()));
        }
        Ok(lines)
    }

    fn encode(encoder: &mut Encoder, name: &str, value: &str) -> Vec<u8> {
        let mut out = Vec::new();
        encoder.begin(&mut out);
        encoder.field(name.as_bytes(), value.as_bytes(), Indexing::IfRepeated, &mut out);
        out
    }

    #[test]
    fn an_insertion_may_evict_the_entry_that_names_it() {
        let block = b"\x3f\x09\x40\x01a\x01b\x7e\x02cd\xbe";
        let mut decoder = Decoder::new();
        assert_eq!(decode(&mut decoder, block).unwrap(), ["a=b", "a=cd", "a=cd"]);
        assert_eq!(decode(&mut decoder, b"\xbf"), Err(Corrupt));
    }

    #[test]
    fn bad_blocks_are_refused() {
        let (late_resize, large_resize) = (b"\x82\x20", b"\x3f\xe2\x1f");
        for block in [&b"\x80"[..], b"\xbe", b"\x40\x05ab", b"\x41", late_resize, large_resize] {
            assert_eq!(decode(&mut Decoder::new(), block), Err(Corrupt), "{block:x?}");
        }
    }

    #[test]
    fn a_repeated_field_shrinks_to_one_byte_among_unique_ones() {
        let mut encoder = Encoder::new();
        let mut sent = 0;
        for id in 0..1000 {
            encode(&mut encoder, "X-Request-Id", &id.to_string());
            sent += encode(&mut encoder, "Server", "example").len();
        }
        assert!(sent < 1100, "{sent}");
    }

    #[test]
    fn a_value_that_differs_in_any_one_byte_is_not_taken_for_the_last() {
        let (mut encoder, mut decoder) = (Encoder::new(), Decoder::new());
        for (length, at) in (1..40).flat_map(|length| (0..length).map(move |at| (length, at))) {
            let usual = "a".repeat(length);
            let other = format!("{}b{}", &usual[..at], &usual[at + 1..]);
            for value in [&usual, &usual, &usual, &other] {
                let lines = decode(&mut decoder, &encode(&mut encoder, "n", value));
                assert_eq!(lines.unwrap(), [format!("n={value}")]);
            }
        }
    }

    #[test]
    fn credentials_are_never_indexed() {
        for name in ["X-Api-Key", "apikey", "x-amz-security-token", "X-CSRFToken", "x_auth_user"] {
            let mut encoder = Encoder::new();
            for _ in 0..4 {
                let block = encode(&mut encoder, name, "hunter2");
                assert!(!INSERTED.begins(block[0]) && block.ends_with(b"hunter2"), "{name}");
            }
        }
    }

    #[test]
    fn every_static_name_is_found() {
        for (name, _) in table::STATIC {
            let index = encoder::static_index(name.to_uppercase().as_bytes()).unwrap();
            assert_eq!(table::STATIC[index - 1].0, name);
        }
    }

    #[test]
    fn the_smallest_and_the_last_table_size_are_both_announced() {
        let mut encoder = Encoder::new();
        for limit in [100, 0, 65_536] {
            encoder.limit_table(limit);
        }
        assert!(encode(&mut encoder, "a", "b").starts_with(b"\x20\x3f\xe1\x1f"));
    }

    proptest! {
        #![proptest_config(crate::http::h2::tests::seeded(32))]

        #[test]
        fn the_tables_stay_in_step(
            steps in prop::collection::vec((0..4usize, 0..12usize, 0..200_000u32), 0..600),
        ) {
            let (mut encoder, mut decoder) = (Encoder::new(), Decoder::new());
            for (name, length, limit) in steps {
                if limit < 5000 {
                    encoder.limit_table(limit);
                }
                let (name, value) = (["a", "Via", "B-c", "etag"][name], "v".repeat(length.pow(3)));
                let lines = decode(&mut decoder, &encode(&mut encoder, name, &value));
                prop_assert_eq!(lines.unwrap(), [format!("{}={value}", name.to_lowercase())]);
            }
        }
    }
}
