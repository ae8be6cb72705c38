//! HPACK: whatever a series of blocks decodes to, our encoder's blocks decode to as well.

#[allow(unused)]
#[path = "../../src/http/h2/hpack/mod.rs"]
mod hpack;

use hpack::{Classify, Corrupt, Decoder, Encoder, Indexing};

/// Each block comes after its length, and a byte that may resize the encoder's table.
pub fn blocks(mut input: &[u8]) {
    let (mut first, mut encoder, mut second) = (Decoder::new(), Encoder::new(), Decoder::new());
    while let &[resize, len, ref rest @ ..] = input {
        let block;
        (block, input) = rest.split_at(rest.len().min(len.into()));
        let Ok(mut fields) = decode(&mut first, block) else { return };
        fields.retain(|(name, _)| crate::http::is_token(name));
        match resize {
            ..16 => encoder.limit_table(u32::from(resize).pow(3) * 2),
            16 => second.shrink(),
            _ => {}
        }
        let mut ours = Vec::new();
        encoder.begin(&mut ours);
        for (name, value) in &mut fields {
            encoder.field(name, value, Indexing::IfRepeated, &mut ours);
            name.make_ascii_lowercase();
        }
        assert_eq!(decode(&mut second, &ours), Ok(fields));
    }
}

type Line = (Vec<u8>, Vec<u8>);

fn decode(decoder: &mut Decoder<()>, mut block: &[u8]) -> Result<Vec<Line>, Corrupt> {
    let mut fields = Vec::new();
    decoder.begin(&mut block)?;
    while !block.is_empty() {
        let field = decoder.field(&mut block)?;
        fields.push((field.name.to_vec(), field.value.to_vec()));
    }
    Ok(fields)
}

impl Classify for () {
    fn of_name(_: &[u8]) {}
    fn with_value(self, _: &[u8]) {}
}
