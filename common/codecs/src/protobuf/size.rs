//! Measures a body on the wire, before the library builds a tree of many times its size.

use prost_reflect::prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

use super::{MAX_DEPTH, is_well_known};

/// About the most memory that the library takes for one byte of a body.
const TREE_BYTES: usize = 64;

/// Whether the body's JSON is sure to be longer than `max_bytes`, where its tree could be too.
pub fn is_over(descriptor: &MessageDescriptor, mut body: &[u8], max_bytes: usize) -> bool {
    let mut size = Size { least: 0, max_bytes };
    if body.len() > max_bytes / TREE_BYTES {
        size.message(Some(descriptor), &mut body, 0);
    }
    size.least > max_bytes
}

struct Size {
    least: usize,
    max_bytes: usize,
}

impl Size {
    /// `None` ends the count: at the limit, or at a fault, which the library will name.
    fn add(&mut self, bytes: usize) -> Option<()> {
        self.least += bytes;
        (self.least <= self.max_bytes).then_some(())
    }

    fn message(
        &mut self,
        descriptor: Option<&MessageDescriptor>,
        rest: &mut &[u8],
        depth: usize,
    ) -> Option<()> {
        if depth > MAX_DEPTH + 1 {
            return None;
        }
        // A field at its default is written too, as `"name":0,` at least.
        let named = descriptor.filter(|own| !own.is_map_entry() && !is_well_known(own));
        let always =
            named.iter().flat_map(|own| own.fields()).filter(|own| !own.supports_presence());
        self.add(always.map(|field| field.name().len() + 4).sum::<usize>() + 1)?;
        while !rest.is_empty() {
            let before = rest.len();
            let (number, wire) = decode_key(rest).ok()?;
            let field = descriptor.and_then(|own| own.get_field(number));
            let kind = field.as_ref().map(FieldDescriptor::kind);
            let inner = kind.as_ref().and_then(Kind::as_message);
            let mut value = match wire {
                WireType::EndGroup => break,
                WireType::StartGroup => {
                    self.message(inner, rest, depth + 1)?;
                    continue;
                }
                WireType::Varint => rest.split_off(..=rest.iter().position(|byte| *byte < 0x80)?),
                WireType::ThirtyTwoBit => rest.split_off(..4),
                WireType::SixtyFourBit => rest.split_off(..8),
                WireType::LengthDelimited => {
                    let length = usize::try_from(decode_varint(rest).ok()?).ok()?;
                    rest.split_off(..length)
                }
            }?;
            let is_list = field.as_ref().is_some_and(FieldDescriptor::is_list);
            match kind {
                None => self.add(before - rest.len()),
                Some(Kind::Message(inner)) => {
                    self.add(usize::from(is_list))?;
                    self.message(Some(&inner), &mut value, depth + 1)
                }
                Some(Kind::String | Kind::Bytes) => {
                    self.add(value.len() + 3 * usize::from(is_list))
                }
                Some(kind) if is_list => self.add(2 * count(&kind, value)),
                Some(_) => Some(()),
            }?;
        }
        Some(())
    }
}

/// How many numbers are packed in `bytes`.
fn count(kind: &Kind, bytes: &[u8]) -> usize {
    match kind.wire_type() {
        WireType::ThirtyTwoBit => bytes.len() / 4,
        WireType::SixtyFourBit => bytes.len() / 8,
        _ => bytes.iter().filter(|byte| **byte < 0x80).count(),
    }
}
