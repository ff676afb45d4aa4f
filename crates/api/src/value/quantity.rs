use std::cmp::Ordering;
use std::ops::{Add, Sub};
use std::{fmt, str::FromStr};

const NANO: i128 = 1_000_000_000;
/// Suffixes by power of 1000, from 10^-9.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Suffixes by power of 1024.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const MAX_LENGTH: usize = 256;

/// An exact amount such as `250m` or `1.5Gi`. Equality and order go by value; the format only shapes the text.
#[derive(Clone, Copy, Default)]
#[repr(Rust, packed(8))]
pub struct Quantity {
    nanos: i128,
    format: QuantityFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum QuantityFormat {
    /// `12M`
    #[default]
    Decimal,
    /// `12Mi`
    Binary,
    /// `12e6`
    Exponent,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity: write a number with an optional suffix, such as 500m, 2 or 1.5Gi")]
    Syntax(String),
    #[error("the quantity {0} is too large: the most is 1e29")]
    Range(String),
}

impl Quantity {
    pub fn from_units(units: i64, format: QuantityFormat) -> Self {
        Self { nanos: i128::from(units) * NANO, format }
    }

    pub fn from_millis(millis: i64) -> Self {
        Self { nanos: i128::from(millis) * 1_000_000, format: QuantityFormat::Decimal }
    }

    pub fn nanos(&self) -> i128 {
        self.nanos
    }

    pub fn format(&self) -> QuantityFormat {
        self.format
    }

    /// Whole units, rounded away from zero and held within `i64`.
    pub fn units(&self) -> i64 {
        saturate(self.count_of(NANO))
    }

    /// Thousandths, rounded away from zero and held within `i64`.
    pub fn millis(&self) -> i64 {
        saturate(self.count_of(1_000_000))
    }

    pub fn rounded_up_to_millis(self) -> Self {
        Self { nanos: self.count_of(1_000_000).saturating_mul(1_000_000), ..self }
    }

    pub fn is_zero(&self) -> bool {
        self.nanos() == 0
    }

    pub fn is_positive(&self) -> bool {
        self.nanos() > 0
    }

    pub fn is_negative(&self) -> bool {
        self.nanos() < 0
    }

    pub fn is_whole(&self) -> bool {
        self.nanos() % NANO == 0
    }

    fn count_of(&self, unit: i128) -> i128 {
        self.nanos() / unit + (self.nanos() % unit).signum()
    }
}

fn saturate(number: i128) -> i64 {
    number.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

/// The format that a suffix selects, with its powers of ten and of two.
fn read_suffix(suffix: &str) -> Option<(QuantityFormat, i64, usize)> {
    if let Some(at) = DECIMAL_SUFFIXES.iter().position(|&known| known == suffix) {
        return Some((QuantityFormat::Decimal, at as i64 * 3 - 9, 0));
    }
    if let Some(at) = BINARY_SUFFIXES.iter().position(|&known| known == suffix) {
        return Some((QuantityFormat::Binary, 0, at * 10));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((QuantityFormat::Exponent, exponent.into(), 0))
}

/// `digits × 2^doublings × 10^exponent`, rounded up. The digits may be more than any integer type holds.
fn scale(mut digits: Vec<u8>, doublings: usize, exponent: i64) -> Option<i128> {
    let mut carry = 0_u128;
    for digit in digits.iter_mut().rev() {
        carry += u128::from(*digit) << doublings;
        (*digit, carry) = ((carry % 10) as u8, carry / 10);
    }
    while carry > 0 {
        digits.insert(0, (carry % 10) as u8);
        carry /= 10;
    }
    let dropped = usize::try_from(-exponent).unwrap_or(0).min(digits.len());
    let (kept, fraction) = digits.split_at(digits.len() - dropped);
    let whole = kept.iter().try_fold(0_i128, |sum, &digit| sum.checked_mul(10)?.checked_add(digit.into()))?;
    let rounded = whole.checked_add(fraction.iter().any(|&digit| digit > 0).into())?;
    if rounded == 0 { Some(0) } else { rounded.checked_mul(10_i128.checked_pow(u32::try_from(exponent).unwrap_or(0))?) }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let syntax = || QuantityError::Syntax(text.chars().take(MAX_LENGTH).collect());
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(unsigned.len());
        let (number, suffix) = unsigned.split_at(end);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if text.is_empty() || text.len() > MAX_LENGTH || fraction.contains('.') {
            return Err(syntax());
        }
        let (format, tens, twos) = read_suffix(suffix).ok_or_else(syntax)?;
        let digits = whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0').collect();
        let size = scale(digits, twos, tens + 9 - fraction.len() as i64);
        let size = match format {
            QuantityFormat::Binary => size.unwrap_or(i128::MAX).min(i128::from(i64::MAX) * NANO),
            _ => size.filter(|&size| size <= 10_i128.pow(38)).ok_or_else(|| QuantityError::Range(text.to_owned()))?,
        };
        Ok(Self { nanos: if text.starts_with('-') { -size } else { size }, format })
    }
}

/// The canonical text: no fraction, and the largest suffix that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn reduce(mut number: i128, base: i128, most: usize) -> (i128, usize) {
            let mut steps = 0;
            while steps < most && number % base == 0 {
                (number, steps) = (number / base, steps + 1);
            }
            (number, steps)
        }

        let nanos = self.nanos();
        if nanos == 0 {
            return formatter.write_str("0");
        }
        match self.format {
            QuantityFormat::Binary if self.is_whole() && nanos.unsigned_abs() >= 1024 * NANO.unsigned_abs() => {
                let (number, steps) = reduce(nanos / NANO, 1024, BINARY_SUFFIXES.len() - 1);
                write!(formatter, "{number}{}", BINARY_SUFFIXES[steps])
            }
            QuantityFormat::Exponent => match reduce(nanos, 1000, usize::MAX) {
                (number, 3) => write!(formatter, "{number}"),
                (number, steps) => write!(formatter, "{number}e{}", steps as i64 * 3 - 9),
            },
            _ => {
                let (number, steps) = reduce(nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
                write!(formatter, "{number}{}", DECIMAL_SUFFIXES[steps])
            }
        }
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos() == other.nanos()
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos().cmp(&other.nanos())
    }
}

impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let format = if self.is_zero() { other.format } else { self.format };
        Self { nanos: self.nanos().saturating_add(other.nanos()), format }
    }
}

impl Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.add(Self { nanos: other.nanos().saturating_neg(), ..other })
    }
}
