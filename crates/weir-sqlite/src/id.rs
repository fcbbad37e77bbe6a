//! Run ids.
//!
//! A run's row number is derived from its admission time, so new rows are appended to the table. Its id is a reversible
//! permutation of that number, so a lookup by id needs no index and a short prefix of an id is unique.

use std::{
    fmt,
    sync::atomic::{AtomicI64, Ordering},
};

use weir_engine::{EngineError, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct RunNumber(pub(crate) i64);

/// An odd multiplier, and its inverse modulo 2^64.
const ID_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
const ID_MULTIPLIER_INVERSE: u64 = 0xf1de_83e1_9937_733d;
const _: () = assert!(ID_MULTIPLIER.wrapping_mul(ID_MULTIPLIER_INVERSE) == 1);

/// Random low bits after the microseconds, so that two processes that admit runs simultaneously get different numbers.
const RANDOM_BIT_COUNT: u32 = 10;

impl RunNumber {
    /// Returns a number greater than `last_number`, even if the clock has moved backwards, and stores it there.
    pub(crate) fn generate_next(last_number: &AtomicI64) -> Self {
        let now_micros = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64;
        let random_bits = fastrand::i64(..) & ((1 << RANDOM_BIT_COUNT) - 1);
        let compute_next = |previous: i64| (now_micros << RANDOM_BIT_COUNT).max(previous + 1) + random_bits;
        Self(compute_next(last_number.update(Ordering::Relaxed, Ordering::Relaxed, compute_next)))
    }

    pub(crate) fn parse(id: &str) -> Result<Self> {
        let run_number = u64::from_str_radix(id, 16).ok().map(|id| Self(id.wrapping_mul(ID_MULTIPLIER_INVERSE) as i64));
        run_number.filter(|run_number| run_number.to_string() == id).ok_or_else(|| EngineError::NoSuchRun(id.into()))
    }

    pub(crate) fn to_numeric_id(self) -> u64 {
        (self.0 as u64).wrapping_mul(ID_MULTIPLIER)
    }
}

impl fmt::Display for RunNumber {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:016x}", self.to_numeric_id())
    }
}
