//! The simulated environment of a run: the fault profile, the services that steps call, and the blob store.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    sync::LazyLock,
};

use fastrand::Rng;
use rust_decimal::Decimal;
use weir_machine::{SchedulerEvent, StartAttempt};
use weir_spec::{
    Builtin, Digest, Failure, FailureCode, StoredValue, Value,
    budget::{Budget, Price, Usage, estimate_max_input_tokens},
    failure::Retryability,
    limits,
    value::{Blob, BlobAccess, BlobKind},
};

pub(crate) const MODEL_PRICE: Price = Price::new(Decimal::ONE_THOUSAND, Decimal::ONE_THOUSAND);

#[derive(Clone, Copy)]
pub(crate) enum CrashSchedule {
    Never,
    AtCommit { commit_index: u32, is_synced: bool },
    OneIn(u32),
}

pub(crate) struct FaultProfile {
    pub(crate) seed: u64,
    pub(crate) crash_schedule: CrashSchedule,
    /// Enables the faults that can change a result: cancellations, clock jumps, and rejected repetitions.
    pub(crate) injects_faults: bool,
    pub(crate) budget: Budget,
}

impl FaultProfile {
    pub(crate) fn with_crashes_only(seed: u64, crash_schedule: CrashSchedule) -> Self {
        Self { seed, crash_schedule, injects_faults: false, budget: Budget::default() }
    }

    pub(crate) fn with_all_faults(seed: u64) -> Self {
        let mut rng = Rng::with_seed(!seed);
        let budget = Budget {
            max_tokens: (rng.u32(..3) == 0).then(|| rng.u64(50..900)),
            max_dollars: (rng.u32(..6) == 0).then(|| Decimal::new(rng.i64(50..900), 3)),
            max_time: (rng.u32(..5) == 0).then(|| rng.u64(1..500)),
        };
        let crash_schedule =
            [CrashSchedule::Never, CrashSchedule::OneIn(20), CrashSchedule::OneIn(5), CrashSchedule::OneIn(2)]
                [rng.usize(..4)];
        Self { seed, crash_schedule, injects_faults: true, budget }
    }
}

/// Returns a generator that depends only on `rng_key`, so that timing and crashes cannot change its values.
pub(crate) fn create_seeded_rng(rng_key: impl Hash) -> Rng {
    let mut hasher = DefaultHasher::new();
    rng_key.hash(&mut hasher);
    Rng::with_seed(hasher.finish())
}

/// A running attempt, with the result that it reports unless it is cancelled.
#[derive(Clone)]
pub(crate) struct SimulatedAttempt {
    pub(crate) request: StartAttempt,
    pub(crate) usage: Usage,
    pub(crate) is_cancelled: bool,
    result: Result<StoredValue, (Failure, Retryability)>,
}

impl SimulatedAttempt {
    pub(crate) fn new(request: StartAttempt, tool: Builtin, rng_key: impl Hash) -> Self {
        // The length of a failure's message is the failure count, so a repeated attempt has the original's result.
        let failure_count = request.previous.as_ref().map_or(0, |failure| failure.message.len());
        let mut rng = create_seeded_rng((rng_key, &request.path, failure_count));
        let usage = match tool {
            Builtin::Prompt => {
                let output_tokens = rng.u64(60..=100).min(request.max_output_tokens.unwrap_or(u64::MAX));
                Usage::from_tokens(
                    estimate_max_input_tokens(&request.input, None) - rng.u64(..20),
                    output_tokens,
                    Some(&MODEL_PRICE),
                )
            }
            Builtin::Agent => Usage::from_tokens(rng.u64(..100), rng.u64(..100), Some(&MODEL_PRICE)),
            _ => Usage::default(),
        };
        let build_error = |code, retryability| Err((Failure::new(code, "!".repeat(failure_count + 1)), retryability));
        let result = match rng.u32(..32) {
            0 | 1 => build_error(FailureCode::ExitCode, Retryability::Allowed),
            2 => build_error(FailureCode::Timeout, Retryability::Allowed),
            3 => build_error(FailureCode::RateLimited, Retryability::After(30_000)),
            4 => build_error(FailureCode::Refusal, Retryability::Never),
            _ if tool != Builtin::Script => Ok(StoredValue(Value::object([("text", "response".into())]))),
            sample => {
                let stdout = if sample < 9 { BLOB_FIXTURE.1.clone() } else { "out".into() };
                let exit_code = rng.u32(..9).into();
                Ok(StoredValue(Value::object([("exit_code", exit_code), ("stderr", "".into()), ("stdout", stdout)])))
            }
        };
        Self { request, usage, is_cancelled: false, result }
    }

    /// `honors_cancellation` is false to simulate an attempt that completed before the cancellation arrived.
    pub(crate) fn to_completion_event(&self, honors_cancellation: bool) -> SchedulerEvent {
        let cancellation = Err((Failure::new(FailureCode::Canceled, "stopped"), Retryability::Never));
        let result = if self.is_cancelled && honors_cancellation { cancellation } else { self.result.clone() };
        let transcript = (self.usage.total_tokens() % 4 == 1).then(|| StoredValue("transcript".into()));
        SchedulerEvent::Attempted {
            task: self.request.task,
            attempt: self.request.attempt,
            result,
            spend: self.usage,
            transcript,
        }
    }
}

/// A string that exceeds the inline limit, and the blob reference to that string.
static BLOB_FIXTURE: LazyLock<(Value, Value)> = LazyLock::new(|| {
    let text = "x".repeat(limits::MAX_INLINE_BYTES + 1);
    let blob = Blob { digest: Digest::hash_bytes(&text), kind: BlobKind::Text, weight: text.len(), depth: 0 };
    (text.into(), Value::Blob(blob.into()))
});

#[derive(Default)]
pub(crate) struct SimulatedBlobStore(RefCell<BTreeMap<Digest, Vec<u8>>>);

impl BlobAccess for SimulatedBlobStore {
    fn load(&self, blob: &Blob) -> io::Result<Value> {
        self.0.borrow().get(&blob.digest).map_or_else(|| Ok(BLOB_FIXTURE.0.clone()), |bytes| blob.decode(bytes))
    }

    fn save(&self, bytes: &[u8]) -> io::Result<Digest> {
        let digest = Digest::hash_bytes(bytes);
        self.0.borrow_mut().insert(digest, bytes.into());
        Ok(digest)
    }
}
