//! Finds the bytes at which the plain part of a string stops, many bytes at a time.

use wide::u8x16;

/// A bit for each quote, backslash and control character.
#[inline(always)]
fn mask_of(block: &[u8; 16]) -> u64 {
    let bytes = u8x16::from_array(*block);
    let is = |byte| bytes.simd_eq(u8x16::splat(byte));
    let is_control = bytes.min(u8x16::splat(b' ' - 1)).simd_eq(bytes);
    (is(b'"') | is(b'\\') | is_control).to_bitmask().into()
}

/// The first stop at or after `at`, or the text's length.
#[inline]
pub(super) fn plain_end(text: &[u8], mut at: usize) -> usize {
    while let Some(block) = text.get(at..).and_then(<[u8]>::first_chunk) {
        match mask_of(block) {
            0 => at += 16,
            mask => return at + mask.trailing_zeros() as usize,
        }
    }
    while text.get(at).is_some_and(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')) {
        at += 1;
    }
    at
}

/// Remembers the stops in 64 bytes of one text, since most strings are far shorter than that.
#[derive(Clone, Copy, Default)]
pub(super) struct Stops {
    end: usize,
    mask: u64,
}

impl Stops {
    /// [`plain_end`], for one text and an `at` that is not before the last answer.
    #[inline(always)]
    pub fn next(&mut self, text: &[u8], mut at: usize) -> usize {
        loop {
            if at < self.end {
                match self.mask >> (64 - (self.end - at)) {
                    0 => at = self.end,
                    ahead => return at + ahead.trailing_zeros() as usize,
                }
            }
            // The last stretch overlaps the one before it.
            let end = (at + 64).min(text.len());
            let Some(stretch) = text[..end].last_chunk::<64>().filter(|_| at < end) else {
                return plain_end(text, at);
            };
            let blocks = stretch.as_chunks().0.iter().rev();
            *self = Self { end, mask: blocks.fold(0, |mask, block| mask << 16 | mask_of(block)) };
        }
    }
}

/// Whether it is ASCII with no control character, and so both UTF-8 and on one line.
#[inline]
pub(super) fn is_printable(text: &[u8]) -> bool {
    let Some(last) = text.last_chunk() else {
        return text.iter().all(|byte| (0x20..0x80).contains(byte));
    };
    // Control characters wrap around, and so have the high bit too.
    let high = |block: &[u8; 16]| {
        let bytes = u8x16::from_array(*block);
        bytes | (bytes - u8x16::splat(0x20))
    };
    text.as_chunks().0.iter().fold(high(last), |seen, block| seen | high(block)).to_bitmask() == 0
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn blocks_agree_with_single_bytes(
            length in 0..200usize,
            marks in prop::collection::vec((0..200usize, any::<u8>()), 0..6),
            stride in 1..40usize,
        ) {
            let mut text = vec![b'a'; length];
            for (at, byte) in marks.into_iter().filter(|(at, _)| *at < length) {
                text[at] = [byte, b'"', b'\\'][at % 3];
            }
            prop_assert_eq!(is_printable(&text), text.iter().all(|byte| (0x20..0x80).contains(byte)));
            let (mut stops, mut at) = (Stops::default(), 0);
            while at <= length {
                let plain = text[at..].iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' '));
                let expected = at + plain.count();
                prop_assert_eq!((stops.next(&text, at), plain_end(&text, at)), (expected, expected));
                at = expected + stride;
            }
        }
    }
}
