//! Numbers: 64-bit integers, doubles, and the JSON text of any number that neither would reproduce.

use std::{
    borrow::Cow,
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

/// The largest integer that every JSON parser represents exactly.
pub const MAX_EXACT_INTEGER: u64 = 1 << 53;

/// A double denotes the shortest decimal that parses to it, which is how it is printed.
#[derive(Clone, Debug)]
pub struct Number(Representation);

#[derive(Clone, Debug)]
enum Representation {
    Native(serde_json::Number),
    /// Never an integer that fits in 64 bits.
    Long(Arc<LongNumber>),
}

#[derive(Debug)]
struct LongNumber {
    literal: Box<RawValue>,
    nearest_double: f64,
}

/// The exact value `0.digits × 10^exponent`. `digits` has no leading or trailing zero, so zero has no digits.
#[derive(Default, PartialEq, Eq, Hash)]
struct DecimalValue {
    is_negative: bool,
    exponent: i64,
    digits: String,
}

impl DecimalValue {
    /// `literal` must have the syntax that `f64::from_str` accepts for a finite number.
    fn parse_literal(literal: &str) -> Self {
        let (mantissa, exponent) = literal.split_once(['e', 'E']).unwrap_or((literal, "0"));
        let exponent = exponent.parse().unwrap_or(if exponent.starts_with('-') { i64::MIN } else { i64::MAX });
        let magnitude = mantissa.trim_start_matches(['-', '+']);
        let (integer, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
        let all_digits = [integer, fraction].concat();
        let digits = all_digits.trim_start_matches('0');
        if digits.is_empty() {
            return Self::default();
        }
        Self {
            is_negative: mantissa.starts_with('-'),
            exponent: exponent.saturating_add(digits.len() as i64 - fraction.len() as i64),
            digits: digits.trim_end_matches('0').into(),
        }
    }

    fn from_double(double: f64) -> Self {
        Self::parse_literal(ryu_js::Buffer::new().format_finite(double))
    }

    fn is_integer(&self) -> bool {
        self.digits.len() as i64 <= self.exponent
    }

    fn to_i128(&self) -> Option<i128> {
        let zero_count = self.exponent.checked_sub(self.digits.len() as i64)?.try_into().ok()?;
        let magnitude = self.digits.parse::<i128>().ok()?.checked_mul(10i128.checked_pow(zero_count)?)?;
        Some(if self.is_negative { -magnitude } else { magnitude })
    }

    fn compare_to(&self, other: &Self) -> Ordering {
        let get_sign = |value: &Self| if value.is_negative { -1 } else { i8::from(!value.digits.is_empty()) };
        let magnitude_order = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        get_sign(self).cmp(&get_sign(other)).then(if self.is_negative {
            magnitude_order.reverse()
        } else {
            magnitude_order
        })
    }
}

impl Number {
    /// Returns `None` for infinities and NaN. An integral `double` up to [`MAX_EXACT_INTEGER`] becomes an integer.
    pub fn from_f64(double: f64) -> Option<Self> {
        if double.fract() == 0.0 && double.abs() <= MAX_EXACT_INTEGER as f64 {
            return Some(Self::from(double as i64));
        }
        serde_json::Number::from_f64(double).map(|number| Self(Representation::Native(number)))
    }

    /// Converts the JSON number `literal`, which parses to `nearest_double`, without losing a digit.
    pub(super) fn from_literal(literal: &str, nearest_double: f64) -> Option<Self> {
        let is_short = literal.len() <= f64::DIGITS as usize && !literal.contains(['e', 'E']);
        let is_integer_literal = || !literal.contains(['.', 'e', 'E']);
        if is_short || (!is_integer_literal() && ryu_js::Buffer::new().format(nearest_double) == literal) {
            return Self::from_f64(nearest_double);
        }
        let value = DecimalValue::parse_literal(literal);
        if !is_integer_literal() && value == DecimalValue::from_double(nearest_double) {
            return Self::from_f64(nearest_double);
        }
        Some(Self(match value.to_i128().and_then(serde_json::Number::from_i128) {
            Some(integer) => Representation::Native(integer),
            None => {
                let literal = RawValue::from_string(literal.into()).ok()?;
                Representation::Long(Arc::new(LongNumber { literal, nearest_double }))
            }
        }))
    }

    /// Parses `text` without losing a digit. Unlike JSON, it may have a `+`, leading zeros, or no digit on one side of
    /// its point. Returns `None` if `text` is not a finite number.
    pub fn parse_text(text: &str) -> Option<Self> {
        let nearest_double = text.parse().ok().filter(|double: &f64| double.is_finite())?;
        let (mantissa, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
        let magnitude = mantissa.trim_start_matches(['-', '+']).trim_start_matches('0').trim_end_matches('.');
        let sign = if text.starts_with('-') { "-" } else { "" };
        let padding = if magnitude.is_empty() || magnitude.starts_with('.') { "0" } else { "" };
        Self::from_literal(&[sign, padding, magnitude, exponent].concat(), nearest_double)
    }

    pub fn from_i128(integer: i128) -> Self {
        match serde_json::Number::from_i128(integer) {
            Some(native) => Self(Representation::Native(native)),
            None => Self::from_literal(&integer.to_string(), integer as f64).expect("an integer is a JSON number"),
        }
    }

    fn as_native(&self) -> Option<&serde_json::Number> {
        if let Representation::Native(number) = &self.0 { Some(number) } else { None }
    }

    fn is_double(&self) -> bool {
        self.as_native().is_some_and(serde_json::Number::is_f64)
    }

    /// Returns the JSON text of a number that is neither a 64-bit integer nor a double.
    pub fn as_long_literal(&self) -> Option<&str> {
        if let Representation::Long(number) = &self.0 { Some(number.literal.get()) } else { None }
    }

    pub fn as_i64(&self) -> Option<i64> {
        self.as_native()?.as_i64()
    }

    pub fn as_u64(&self) -> Option<u64> {
        self.as_native()?.as_u64()
    }

    /// Returns the value of a signed or unsigned 64-bit integer.
    pub fn as_i128(&self) -> Option<i128> {
        self.as_native()?.as_i128()
    }

    /// Returns the nearest double, which always exists.
    pub fn as_f64(&self) -> Option<f64> {
        match &self.0 {
            Representation::Native(number) => number.as_f64(),
            Representation::Long(number) => Some(number.nearest_double),
        }
    }

    /// Returns the nearest number that is a 64-bit integer or a double.
    pub fn round_to_native(&self) -> Self {
        match &self.0 {
            Representation::Native(_) => self.clone(),
            Representation::Long(number) => Self::from_f64(number.nearest_double).expect("the double is finite"),
        }
    }

    pub fn is_integer(&self) -> bool {
        match &self.0 {
            Representation::Native(number) => !number.is_f64() || number.as_f64().is_some_and(|x| x.fract() == 0.0),
            Representation::Long(_) => self.to_decimal_value().is_integer(),
        }
    }

    /// Whether the number is not a double, and its integer part exceeds [`MAX_EXACT_INTEGER`].
    pub fn has_inexact_integer_part(&self) -> bool {
        match &self.0 {
            Representation::Native(_) => self.as_i128().is_some_and(|x| x.unsigned_abs() > MAX_EXACT_INTEGER.into()),
            Representation::Long(number) => number.nearest_double.abs() >= MAX_EXACT_INTEGER as f64,
        }
    }

    /// Whether a conversion to a double loses information. It does not for a fraction with exactly 17 significant
    /// digits, which is how many programs print a double: `0.10000000000000001`.
    pub fn is_rounded_by_double(&self) -> bool {
        const PRINTED_DOUBLE_DIGITS: usize = 17;
        self.has_inexact_integer_part()
            || (self.as_native().is_none() && self.to_decimal_value().digits.len() != PRINTED_DOUBLE_DIGITS)
    }

    pub fn compare_to(&self, other: &Self) -> Ordering {
        match (self.as_i128(), other.as_i128()) {
            (Some(a), Some(b)) => a.cmp(&b),
            _ => match self.as_f64().partial_cmp(&other.as_f64()) {
                Some(order) if order.is_ne() || (self.is_double() && other.is_double()) => order,
                _ => self.to_decimal_value().compare_to(&other.to_decimal_value()),
            },
        }
    }

    fn to_decimal_value(&self) -> DecimalValue {
        DecimalValue::parse_literal(&self.to_string())
    }
}

/// The interpolated form, in which a double is printed as in ECMAScript.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Representation::Native(number) => match number.as_f64().filter(|_| number.is_f64()) {
                Some(double) => f.write_str(ryu_js::Buffer::new().format_finite(double)),
                None => number.fmt(f),
            },
            Representation::Long(number) => f.write_str(number.literal.get()),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        match (self.as_native(), other.as_native()) {
            (Some(a), Some(b)) if a.is_f64() == b.is_f64() => a == b,
            _ => self.compare_to(other).is_eq(),
        }
    }
}

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        // Beyond `MAX_EXACT_INTEGER`, a double can equal an integer or a long number.
        let is_small = self.as_f64().is_some_and(|double| double.abs() < MAX_EXACT_INTEGER as f64);
        match self.as_native().filter(|_| is_small) {
            Some(number) => number.hash(state),
            None => self.to_decimal_value().hash(state),
        }
    }
}

/// A long number keeps its digits only in JSON text. `serde_json::to_value` rounds it.
impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Representation::Native(number) => number.serialize(serializer),
            Representation::Long(number) => number.literal.serialize(serializer),
        }
    }
}

macro_rules! impl_from_integer {
    ($($integer:ty),*) => {
        $(impl From<$integer> for Number {
            fn from(integer: $integer) -> Self {
                Self(Representation::Native(integer.into()))
            }
        })*
    };
}

impl_from_integer!(i32, i64, u16, u32, u64, usize);

impl jsonschema::json::JsonNumber for &Number {
    fn as_u64(&self) -> Option<u64> {
        Number::as_u64(self)
    }

    fn as_i64(&self) -> Option<i64> {
        Number::as_i64(self)
    }

    /// The validator compares this with a schema's bounds and constants. If a long number rounds to a double that is
    /// short enough to be one of those, the adjacent double on the number's side represents it.
    fn as_f64(&self) -> Option<f64> {
        let Representation::Long(number) = &self.0 else { return Number::as_f64(self) };
        let rounded = DecimalValue::from_double(number.nearest_double);
        Some(match self.to_decimal_value().compare_to(&rounded) {
            _ if rounded.digits.len() > f64::DIGITS as usize => number.nearest_double,
            Ordering::Less => number.nearest_double.next_down(),
            Ordering::Equal => number.nearest_double,
            Ordering::Greater => number.nearest_double.next_up(),
        })
    }

    fn as_str(&self) -> Cow<'_, str> {
        match &self.0 {
            Representation::Native(number) => number.to_string().into(),
            Representation::Long(number) => number.literal.get().into(),
        }
    }

    fn to_number(&self) -> Cow<'_, serde_json::Number> {
        self.as_native().map(Cow::Borrowed).unwrap_or_else(|| {
            let double = jsonschema::json::JsonNumber::as_f64(self).and_then(serde_json::Number::from_f64);
            Cow::Owned(double.expect("the double is finite"))
        })
    }

    fn is_integer(&self) -> bool {
        Number::is_integer(self)
    }
}
