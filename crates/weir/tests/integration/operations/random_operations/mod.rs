//! A seeded sequence of the operations of daily use, on two servers and `weir mcp` that share a state directory.
//!
//! `WEIR_OPERATIONS` sets the length of the sequence, and `WEIR_SEED` its seed. The seed determines the operations, but
//! not how the processes interleave.

mod history;
mod system;

use self::system::{Operation, SystemUnderTest};
use crate::support::parse_env_or_default;

/// Each operation with its relative frequency.
const OPERATION_WEIGHTS: [(Operation, usize); 12] = [
    (Operation::Call, 9),
    (Operation::RetryCall, 3),
    (Operation::KillDuringCall, 2),
    (Operation::RestartWithOverlap, 2),
    (Operation::CallOverMcp, 2),
    (Operation::StartUnrelatedMcpServer, 1),
    (Operation::EditAndReload, 2),
    (Operation::Resume, 3),
    (Operation::Cancel, 2),
    (Operation::AnswerWaits, 4),
    (Operation::Prune, 1),
    (Operation::DeleteOwnerPipes, 1),
];

#[tokio::test]
async fn no_run_is_stranded_or_lost_no_effect_is_duplicated_and_no_limit_is_exceeded() {
    let operation_count = parse_env_or_default("WEIR_OPERATIONS", 100) as usize;
    let mut rng = fastrand::Rng::with_seed(parse_env_or_default("WEIR_SEED", 1));
    let mut operations: Vec<_> =
        OPERATION_WEIGHTS.iter().flat_map(|(operation, weight)| std::iter::repeat_n(*operation, *weight)).collect();
    let mut system = SystemUnderTest::start(rng.fork());
    for operation_index in 0..operation_count {
        let index = operation_index % operations.len();
        if index == 0 {
            rng.shuffle(&mut operations);
        }
        system.apply_operation(operations[index]).await;
    }
    system.finish_runs_and_check_history().await;
}
