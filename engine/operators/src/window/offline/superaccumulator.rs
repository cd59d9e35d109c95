//! Kulisch's superaccumulator: an exact sum of floats, from which a value can be subtracted again.

const DIGIT_BITS: usize = 32;
/// The bits of every finite float, and 64 more for carries.
const DIGITS: usize = (2098_usize + 64).div_ceil(DIGIT_BITS) + 1;

pub(in crate::window) struct Superaccumulator {
    /// The sum in units of the least float. Digits are signed, and below 2^31 in size.
    digits: [i64; DIGITS],
    /// No digit above this one is set.
    top: usize,
    nans: i64,
    /// The positive ones, then the negative.
    infinities: [i64; 2],
}

impl Superaccumulator {
    pub fn new() -> Self {
        Self {
            digits: [0; DIGITS],
            top: 0,
            nans: 0,
            infinities: [0; 2],
        }
    }

    /// Adds `value` once, or minus once.
    pub fn add(&mut self, value: f64, times: i64) {
        if value.is_nan() {
            self.nans += times;
        } else if value.is_infinite() {
            self.infinities[usize::from(value < 0.0)] += times;
        } else {
            let exponent = (value.to_bits() >> 52 & 0x7FF) as usize;
            let mantissa =
                (value.to_bits() & ((1 << 52) - 1)) as i64 | i64::from(exponent > 0) << 52;
            let shift = exponent.saturating_sub(1);
            let signed = i128::from(mantissa * times * value.signum() as i64);
            self.carry_from(shift / DIGIT_BITS, signed << (shift % DIGIT_BITS));
        }
    }

    fn carry_from(&mut self, mut index: usize, mut carry: i128) {
        while carry != 0 {
            carry += i128::from(self.digits[index]);
            self.digits[index] = (carry as i32).into();
            carry = (carry - i128::from(self.digits[index])) >> DIGIT_BITS;
            self.top = self.top.max(index);
            index += 1;
        }
        while self.top > 0 && self.digits[self.top] == 0 {
            self.top -= 1;
        }
    }

    /// The sum, rounded from its leading 96 bits or more.
    pub fn sum(&self) -> f64 {
        match (self.nans, self.infinities) {
            (0, [0, 0]) => {}
            (0, [_, 0]) => return f64::INFINITY,
            (0, [0, _]) => return f64::NEG_INFINITY,
            _ => return f64::NAN,
        }
        let lowest = self.top.saturating_sub(3);
        let leading = self.digits[lowest..=self.top].iter().rev();
        let leading = leading.fold(0_i128, |sum, &digit| {
            (sum << DIGIT_BITS).saturating_add(digit.into())
        });
        // In two steps, since the whole factor may not be a float.
        let half = (lowest * DIGIT_BITS / 2) as i64 - 537;
        let factor = f64::from_bits(((half + 1023) as u64) << 52);
        leading as f64 * factor * factor
    }
}
