//! Comparing a few words at once, with no branch that depends on them.

use super::sync::Word;

/// A bit for each of `words` whose high half is that of `value`, the first word's being the lowest.
/// Each word is read once, as by [`Word::load`], in any order.
#[inline(always)]
pub(crate) fn same_high_half<const N: usize>(words: &[Word; N], value: u64) -> u32 {
    #[cfg(all(target_arch = "x86_64", not(paceline_loom)))]
    if let Ok(words) = words[..].try_into() {
        return by_sse2(words, value);
    }
    one_by_one(words, value)
}

#[inline(always)]
fn one_by_one(words: &[Word], value: u64) -> u32 {
    let bit = |word: &Word| u32::from((word.load() ^ value) >> 32 == 0);
    (words.iter().rev()).fold(0, |bits, word| bits << 1 | bit(word))
}

#[cfg(all(target_arch = "x86_64", not(paceline_loom)))]
#[allow(unsafe_code)]
#[inline(always)]
fn by_sse2(words: &[Word; 8], value: u64) -> u32 {
    use std::arch::{asm, x86_64::*};

    #[cfg(test)]
    super::sync::LOADS.set(super::sync::LOADS.get() + 8);
    // SAFETY: every x86-64 processor has SSE2. The reads are within `words`, and each is of one
    // aligned word, which there is a sequentially consistent load. The compiler keeps assembly that
    // is not `pure` in its place among the other atomic operations.
    unsafe {
        let (a, b, c, d): (__m128, __m128, __m128, __m128);
        asm!(
            "movq {a}, [{words}]",
            "movhps {a}, [{words} + 8]",
            "movq {b}, [{words} + 16]",
            "movhps {b}, [{words} + 24]",
            "movq {c}, [{words} + 32]",
            "movhps {c}, [{words} + 40]",
            "movq {d}, [{words} + 48]",
            "movhps {d}, [{words} + 56]",
            words = in(reg) words,
            a = out(xmm_reg) a,
            b = out(xmm_reg) b,
            c = out(xmm_reg) c,
            d = out(xmm_reg) d,
            options(nostack, preserves_flags),
        );
        let wanted = _mm_set1_epi32((value >> 32) as i32);
        let high_halves =
            |one, other| _mm_castps_si128(_mm_shuffle_ps::<0b11_01_11_01>(one, other));
        let equal = |one, other| _mm_cmpeq_epi32(high_halves(one, other), wanted);
        let shorts = _mm_packs_epi32(equal(a, b), equal(c, d));
        _mm_movemask_epi8(_mm_packs_epi16(shorts, _mm_setzero_si128())) as u32
    }
}

#[cfg(all(test, not(paceline_loom)))]
mod tests {
    use super::*;

    #[test]
    fn each_word_gets_its_own_bit_by_its_high_half_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        for bits in 0..256 {
            let value = random.u64(..);
            let words: [Word; 8] = std::array::from_fn(|index| {
                let high = u64::from(bits >> index & 1 == 0) << random.u32(32..64);
                Word::new(value ^ high ^ u64::from(random.u32(..)))
            });
            assert_eq!(same_high_half(&words, value), bits);
            assert_eq!(one_by_one(&words, value), bits);
        }
    }
}
