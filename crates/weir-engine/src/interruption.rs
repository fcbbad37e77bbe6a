//! Distinguishes an attempt that its run cancelled from one that a shutdown interrupted.

use weir_machine::SchedulerEvent;
use weir_spec::FailureCode;

/// The component that stopped an attempt, if the attempt was stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopSource {
    /// The run's scheduler, with `SchedulerCommand::CancelAttempt`.
    Scheduler,
    /// The process that ran the attempt, because it is shutting down or lost its connection.
    Driver,
}

/// Whether `event` reports an attempt that the driver interrupted. The attempt may have had its effect, as after a
/// crash, so the scheduler must not receive `event` as a failure.
pub fn has_unknown_outcome(event: &SchedulerEvent, stop_source: StopSource) -> bool {
    stop_source == StopSource::Driver
        && matches!(
            event,
            SchedulerEvent::Attempted { result: Err((failure, _)), .. } if failure.code == FailureCode::Canceled
        )
}
