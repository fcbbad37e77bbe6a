//! Limits one principal's request rate with the generic cell rate algorithm (GCRA).
//!
//! Invariant: any time interval allows at most the rate times its duration, plus a burst of one second of requests.

use std::{
    num::NonZeroU32,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

const NANOS_PER_SECOND: u64 = 1_000_000_000;

/// Stores the theoretical arrival time in nanoseconds: when the allowed requests would end if spaced at the rate.
#[derive(Default)]
pub(super) struct RateLimiter(AtomicU64);

impl RateLimiter {
    /// Counts a request at `now`, or returns false if it exceeds the rate. Capacity returns within one second.
    pub(super) fn try_acquire(&self, now: Duration, requests_per_second: NonZeroU32) -> bool {
        let now_ns = now.as_nanos() as u64;
        let interval_ns = NANOS_PER_SECOND / u64::from(requests_per_second.get());
        let advance_arrival_time = |arrival_ns: u64| {
            let next_arrival_ns = arrival_ns.max(now_ns) + interval_ns;
            (next_arrival_ns <= now_ns + NANOS_PER_SECOND).then_some(next_arrival_ns)
        };
        self.0.try_update(Relaxed, Relaxed, advance_arrival_time).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn burst_is_limited_to_one_second_of_the_rate_after_any_idle_time() {
        for rate in [1, 3, 1_000, 250_000] {
            let limiter = RateLimiter::default();
            let count_allowed = |seconds| {
                let now = Duration::from_secs_f64(seconds);
                (0..2 * rate).filter(|_| limiter.try_acquire(now, rate.try_into().unwrap())).count() as u32
            };
            assert_eq!([0.0, 0.0, 1.0, 1.5, 60.0].map(count_allowed), [rate, 0, rate, rate / 2, rate], "{rate}");
        }
    }
}
