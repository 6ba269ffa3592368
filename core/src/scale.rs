//! Multiplying by a fraction, without a division or a shift.

/// A number with 64 bits on each side of the point.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scale {
    whole: u64,
    fraction: u64,
}

impl Scale {
    /// `value / 2^point`, for a `point` of at most 64.
    pub(crate) fn fixed(value: u64, point: u32) -> Self {
        Self::from_bits(u128::from(value) << (64 - point))
    }

    /// `2^point / value` rounded up, for a `point` below 64.
    pub(crate) fn inverse(value: u64, point: u32) -> Self {
        Self::from_bits((1u128 << (64 + point)).div_ceil(value.into()))
    }

    fn from_bits(bits: u128) -> Self {
        let (whole, fraction) = ((bits >> 64) as u64, bits as u64);
        Self { whole, fraction }
    }

    /// The product, rounded down. It wraps.
    #[inline(always)]
    pub(crate) fn times(self, value: u64) -> u64 {
        let part = (u128::from(value) * u128::from(self.fraction)) >> 64;
        value.wrapping_mul(self.whole).wrapping_add(part as u64)
    }
}
