//! The permits and the queue of one key. The coordinator workflow applies its events to this table.
//!
//! Invariant: a queued request is granted only while fewer than `max_running` permits are held, and in queue order.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weir_engine::ConcurrencyLimit;

use crate::{
    limiter_protocol::{OpenRun, PermitHolder},
    limits::MAX_PERMIT_REQUESTS,
};

/// Longer than the timeout of the request that starts a run's workflow.
const RESERVATION_TIMEOUT_MS: u64 = 15_000;

/// Serialized in workflow histories.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PermitTable {
    pub(crate) limit: Option<ConcurrencyLimit>,
    granted: Vec<PermitRequest>,
    queued: VecDeque<PermitRequest>,
}

/// Serialized in workflow histories.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct PermitRequest {
    #[serde(flatten)]
    holder: PermitHolder,
    state: RequestState,
}

/// Serialized in workflow histories.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RequestState {
    /// The holder's workflow may not exist yet, or ever.
    Reserved {
        expires_at_ms: u64,
    },
    Confirmed,
    /// The grant was sent to the holder.
    Notified,
}

impl PermitTable {
    fn iter_requests(&self) -> impl Iterator<Item = &PermitRequest> {
        self.granted.iter().chain(&self.queued)
    }

    fn find_request_mut(&mut self, holder: &PermitHolder) -> Option<&mut PermitRequest> {
        self.granted.iter_mut().chain(&mut self.queued).find(|request| request.holder == *holder)
    }

    fn contains_holder(&self, holder: &PermitHolder) -> bool {
        self.iter_requests().any(|request| request.holder == *holder)
    }

    fn count_requests(&self) -> usize {
        self.granted.len() + self.queued.len()
    }

    fn count_free_permits(&self) -> usize {
        self.limit.map_or(usize::MAX, |limit| limit.max_running.saturating_sub(self.granted.len()))
    }

    pub(crate) fn count_queued_requests(&self) -> usize {
        self.queued.len()
    }

    fn is_full(&self) -> bool {
        self.limit.is_some_and(|limit| {
            self.queued.len() >= self.count_free_permits().saturating_add(limit.max_queued)
                || self.count_requests() >= MAX_PERMIT_REQUESTS
        })
    }

    /// A repeated request needs no capacity.
    pub(crate) fn can_reserve(&self, holder: &PermitHolder) -> bool {
        !self.is_full() || self.contains_holder(holder)
    }

    /// Returns false if the queue is full.
    pub(crate) fn try_reserve(&mut self, holder: PermitHolder, now_ms: u64) -> bool {
        if !self.can_reserve(&holder) {
            return false;
        }
        let state = RequestState::Reserved { expires_at_ms: now_ms + RESERVATION_TIMEOUT_MS };
        match self.find_request_mut(&holder) {
            Some(request) if matches!(request.state, RequestState::Reserved { .. }) => request.state = state,
            Some(_) => {}
            None => self.queued.push_back(PermitRequest { holder, state }),
        }
        true
    }

    /// The run of `holder` is already admitted, so the queue's capacity does not apply.
    pub(crate) fn confirm_request(&mut self, holder: PermitHolder) {
        match self.find_request_mut(&holder) {
            Some(request) => request.state = RequestState::Confirmed,
            None => self.queued.push_back(PermitRequest { holder, state: RequestState::Confirmed }),
        }
    }

    pub(crate) fn remove_holder(&mut self, holder: &PermitHolder) {
        self.retain_requests(|request| request.holder != *holder);
    }

    pub(crate) fn remove_expired_reservations(&mut self, now_ms: u64) {
        self.retain_requests(
            |request| !matches!(request.state, RequestState::Reserved { expires_at_ms } if expires_at_ms <= now_ms),
        );
    }

    fn retain_requests(&mut self, predicate: impl Fn(&PermitRequest) -> bool) {
        self.granted.retain(&predicate);
        self.queued.retain(&predicate);
    }

    /// Appends those of `runs`, which are oldest first, that the table lacks.
    pub(crate) fn adopt_runs(&mut self, runs: Vec<OpenRun>) {
        let known_run_ids: foldhash::HashSet<_> =
            self.iter_requests().map(|request| request.holder.run_id.clone()).collect();
        let capacity = MAX_PERMIT_REQUESTS.saturating_sub(self.count_requests());
        let new_runs = runs.into_iter().filter(|run| !known_run_ids.contains(&run.holder.run_id)).take(capacity);
        for OpenRun { holder, is_queued } in new_runs {
            let request = PermitRequest { holder, state: RequestState::Confirmed };
            if is_queued { self.queued.push_back(request) } else { self.granted.push(request) }
        }
    }

    /// Grants the free permits, and returns up to `max_count` holders that must be notified of their grant.
    pub(crate) fn grant_permits(&mut self, max_count: usize) -> Vec<PermitHolder> {
        let grant_count = self.count_free_permits().min(self.queued.len());
        self.granted.extend(self.queued.drain(..grant_count));
        let confirmed = self.granted.iter_mut().filter(|request| request.state == RequestState::Confirmed);
        let mark_notified = |request: &mut PermitRequest| {
            request.state = RequestState::Notified;
            request.holder.clone()
        };
        confirmed.take(max_count).map(mark_notified).collect()
    }

    /// Whether a holder that has vanished would delay or reject another run.
    pub(crate) fn is_saturated(&self) -> bool {
        self.count_free_permits() == 0 || self.is_full()
    }

    /// Lists the holders that have a workflow and whose removal would let another run start or be admitted.
    pub(crate) fn list_blocking_holders(&self) -> Vec<PermitHolder> {
        let count = if self.is_full() { self.count_requests() } else { self.granted.len() };
        let requests = self.iter_requests().take(count);
        requests
            .filter(|request| !matches!(request.state, RequestState::Reserved { .. }))
            .map(|request| request.holder.clone())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn permits_are_granted_in_order_within_the_limit_and_never_leak() {
        let limit = ConcurrencyLimit { max_running: 3, max_queued: 4 };
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut table = PermitTable { limit: Some(limit), ..PermitTable::default() };
            let mut live_holders = Vec::new();
            let mut running_holders = Vec::new();
            let mut now_ms = 0;
            for run_number in 0..500 {
                let holder = PermitHolder { run_id: run_number.to_string() };
                let has_capacity = table.count_requests() < 7;
                assert_eq!(table.try_reserve(holder.clone(), now_ms), has_capacity, "seed {seed}");
                assert_eq!(table.try_reserve(holder.clone(), now_ms), has_capacity, "seed {seed}");
                // The other reservations belong to servers that died.
                if has_capacity && rng.u8(..10) > 0 {
                    table.confirm_request(holder.clone());
                    live_holders.push(holder);
                }
                while !live_holders.is_empty() && rng.u8(..100) < 42 {
                    let finished_holder = live_holders.remove(rng.usize(..live_holders.len()));
                    running_holders.retain(|holder| *holder != finished_holder);
                    table.remove_holder(&finished_holder);
                }
                now_ms += rng.u64(..RESERVATION_TIMEOUT_MS / 2);
                table.remove_expired_reservations(now_ms);
                table = serde_json::from_str(&serde_json::to_string(&table).unwrap()).unwrap();
                running_holders.extend(table.grant_permits(usize::MAX));
                assert!(running_holders.len() <= 3 && live_holders.starts_with(&running_holders), "seed {seed}");
            }
            table.remove_expired_reservations(now_ms + RESERVATION_TIMEOUT_MS);
            running_holders.extend(table.grant_permits(usize::MAX));
            assert_eq!(running_holders, live_holders[..live_holders.len().min(3)], "seed {seed}");
        }
    }
}
