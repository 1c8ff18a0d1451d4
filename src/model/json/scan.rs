//! Finds where a run of ordinary bytes ends, sixteen bytes at a time where the processor can.

#![allow(unsafe_code, reason = "it uses SSE2 intrinsics")]

/// The bytes that end a run.
#[derive(Clone, Copy)]
pub enum Stop {
    /// A quote, a backslash or a control character.
    Special,
    SpecialOrNotAscii,
    NotDigit,
}

impl Stop {
    #[inline(always)]
    fn is(self, byte: u8) -> bool {
        match self {
            Self::Special => matches!(byte, ..b' ' | b'"' | b'\\'),
            Self::SpecialOrNotAscii => matches!(byte, ..b' ' | b'"' | b'\\' | 0x80..),
            Self::NotDigit => !byte.is_ascii_digit(),
        }
    }

    /// The place of the first such byte at or after `from`, else the end.
    #[inline(always)]
    pub fn find(self, text: &[u8], mut from: usize) -> usize {
        while let Some(chunk) = text.get(from..).and_then(<[u8]>::first_chunk) {
            if let Some(at) = self.first_in(chunk) {
                return from + at;
            }
            from += chunk.len();
        }
        from + text[from..].iter().take_while(|byte| !self.is(**byte)).count()
    }

    /// Whether there is none in all of `text`. A short one is looked through in one step too, by
    /// reading its two ends, which may overlap.
    #[inline(always)]
    pub fn is_absent(self, text: &[u8]) -> bool {
        let ends =
            match (text.first_chunk().zip(text.last_chunk()), text.first_chunk().zip(text.last_chunk())) {
                _ if text.len() > 16 => {
                    let mut chunks = text.as_chunks().0.iter().chain(text.last_chunk());
                    return chunks.all(|chunk| self.first_in(chunk).is_none());
                }
                (Some((first, last)), _) => [u64::from_le_bytes(*first), u64::from_le_bytes(*last)],
                (_, Some((first, last))) => {
                    [u64::from(u32::from_le_bytes(*first)) << 32 | u64::from(u32::from_le_bytes(*last)); 2]
                }
                _ => return !text.iter().any(|byte| self.is(*byte)),
            };
        self.first_in(&(u128::from(ends[0]) << 64 | u128::from(ends[1])).to_le_bytes()).is_none()
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn first_in(self, chunk: &[u8; 16]) -> Option<usize> {
        use std::arch::x86_64::*;
        // SAFETY: every x86-64 processor has SSE2, and the load is of the array's own sixteen bytes.
        let found = unsafe {
            let (bytes, all) = (_mm_loadu_si128(chunk.as_ptr().cast()), |byte: u8| _mm_set1_epi8(byte as i8));
            // The comparisons are signed, so a byte that is not ASCII is below every other.
            let below = |byte| _mm_cmplt_epi8(bytes, all(byte));
            let marks = _mm_or_si128(_mm_cmpeq_epi8(bytes, all(b'"')), _mm_cmpeq_epi8(bytes, all(b'\\')));
            _mm_movemask_epi8(match self {
                Self::Special => _mm_or_si128(marks, _mm_andnot_si128(bytes, below(b' '))),
                Self::SpecialOrNotAscii => _mm_or_si128(marks, below(b' ')),
                Self::NotDigit => _mm_or_si128(below(b'0'), _mm_cmpgt_epi8(bytes, all(b'9'))),
            })
        };
        (found != 0).then(|| found.trailing_zeros() as usize)
    }

    #[cfg(not(target_arch = "x86_64"))]
    #[inline(always)]
    fn first_in(self, chunk: &[u8; 16]) -> Option<usize> {
        let found = u128::from_le_bytes(chunk.map(|byte| self.is(byte).into()));
        (found != 0).then(|| found.trailing_zeros() as usize / 8)
    }
}

#[cfg(test)]
mod tests {
    use super::Stop;

    #[test]
    fn every_byte_is_judged_alike_at_every_place() {
        for stop in [Stop::Special, Stop::SpecialOrNotAscii, Stop::NotDigit] {
            for (byte, at) in (0..=u8::MAX).flat_map(|byte| (1..40).map(move |at| (byte, at))) {
                let mut text = [b'5'; 40];
                text[at] = byte;
                assert_eq!(stop.find(&text, 1), if stop.is(byte) { at } else { 40 }, "{byte} at {at}");
                for (start, end) in [(0, at + 1), (at, 40), (at / 2, 40.min(at + 3))] {
                    assert_eq!(stop.is_absent(&text[start..end]), !stop.is(byte), "{byte} at {at}");
                }
            }
        }
    }
}
