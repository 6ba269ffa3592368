//! Multiplying by a fraction, without a division or a shift.

/// A number with 64 bits on each side of the point.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Scale {
    whole: u64,
    fraction: u64,
}

impl Scale {
    pub(crate) const ONE: Self = Self {
        whole: 1,
        fraction: 0,
    };

    /// `value / 2^point`, for a `point` of at most 64.
    pub(crate) fn fixed(value: u64, point: u32) -> Self {
        Self::from_bits(u128::from(value) << (64 - point))
    }

    /// `2^point / value` rounded down, for a `point` below 64.
    pub(crate) fn inverse(value: u64, point: u32) -> Self {
        Self::from_bits((1 << (64 + point)) / u128::from(value))
    }

    fn from_bits(bits: u128) -> Self {
        let (whole, fraction) = ((bits >> 64) as u64, bits as u64);
        Self { whole, fraction }
    }

    /// The two multiplied, rounded down. Their whole parts must be small.
    pub(crate) fn of(self, other: Self) -> Self {
        let by_fraction = u128::from(self.whole) * u128::from(other.fraction)
            + ((u128::from(self.fraction) * u128::from(other.fraction)) >> 64);
        Self::from_bits(self.bits() * u128::from(other.whole) + by_fraction)
    }

    /// The least number that this multiplies to at least `value`.
    pub(crate) fn steps_to(self, value: u64) -> Option<u64> {
        (u128::from(value) << 64)
            .div_ceil(self.bits())
            .try_into()
            .ok()
    }

    fn bits(self) -> u128 {
        u128::from(self.whole) << 64 | u128::from(self.fraction)
    }

    /// The product, rounded down. It wraps.
    #[inline(always)]
    pub(crate) fn times(self, value: u64) -> u64 {
        let part = (u128::from(value) * u128::from(self.fraction)) >> 64;
        value.wrapping_mul(self.whole).wrapping_add(part as u64)
    }
}

/// A test clock's tick is one nanosecond, so only these tests meet the fractions of a real one.
#[cfg(test)]
mod tests {
    use super::Scale;

    /// Numbers below 256, each as a multiple of 2^-54.
    fn numbers() -> impl Iterator<Item = u64> {
        let mut rng = fastrand::Rng::with_seed(1);
        (0..100).map(move |_| rng.u64(1 << 60..1 << 62) >> rng.u32(..12))
    }

    #[test]
    fn a_product_is_exact_to_its_last_bit() {
        for (one, other) in numbers().zip(numbers().skip(1)) {
            let product = Scale::fixed(one, 54).of(Scale::fixed(other, 54));
            let exact = u128::from(one) * u128::from(other);
            assert_eq!(product.bits(), exact >> (2 * 54 - 64));
        }
    }

    #[test]
    fn steps_to_gives_the_first_step_that_reaches_a_value() {
        for (step, value) in numbers().zip(numbers().skip(1)) {
            let (step, value) = (Scale::fixed(step, 54), value >> 8);
            let steps = step.steps_to(value).unwrap();
            assert!(step.times(steps - 1) < value && value <= step.times(steps));
        }
        assert_eq!(Scale::fixed(1, 1).steps_to(1 << 63), None);
    }
}
