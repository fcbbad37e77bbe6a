//! Deterministic simulation of the real scheduler and its recovery, on generated flows, with injected reordering,
//! failures and crashes.
//!
//! `SIMULATION_SEEDS=A..B` selects the seeds. A seed always produces the same flow and the same journal.

mod driver;
mod environment;
mod flows;
mod invariants;
mod permits;
mod service;

use std::{
    collections::BTreeMap,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use weir_spec::Program;

use crate::{
    driver::SimulatedDriver,
    environment::{CrashSchedule, FaultProfile},
    invariants::InvariantChecker,
};

/// Compiling costs more than running, so consecutive seeds share a flow.
const SEEDS_PER_FLOW: u64 = 20;
const DEFAULT_SEED_COUNT: u64 = 2_500;
const MAX_RESUMES: usize = 3;

fn read_seed_range(default_range: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("SIMULATION_SEEDS") else { return default_range };
    let (start, end) = range.split_once("..").expect("SIMULATION_SEEDS is A..B");
    start.parse().unwrap()..end.parse().unwrap()
}

/// Calls `simulate` for each of `seeds`. On a failure, prints the flow, the journal and the seed that reproduces it.
fn for_each_seed(seeds: Range<u64>, mut simulate: impl FnMut(u64, &Arc<Program>, &mut InvariantChecker)) {
    let mut flow = flows::generate_flow(seeds.start / SEEDS_PER_FLOW);
    for seed in seeds {
        if seed % SEEDS_PER_FLOW == 0 {
            flow = flows::generate_flow(seed / SEEDS_PER_FLOW);
        }
        let mut invariants = InvariantChecker::new(flow.program.clone());
        if catch_unwind(AssertUnwindSafe(|| simulate(seed, &flow.program, &mut invariants))).is_err() {
            panic!("{flow}\n{invariants}\nto reproduce the failure, set SIMULATION_SEEDS={seed}..{}", seed + 1);
        }
    }
}

#[test]
fn invariants_hold_under_fault_injection() {
    let seeds = read_seed_range(0..DEFAULT_SEED_COUNT);
    let mut coverage_counts = BTreeMap::<&str, u64>::new();
    let is_full_range = seeds.end - seeds.start >= DEFAULT_SEED_COUNT;
    for_each_seed(seeds, |seed, program, invariants| {
        let mut driver = SimulatedDriver::new(program.clone(), FaultProfile::with_all_faults(seed), invariants);
        for _ in 0..=MAX_RESUMES {
            if driver.run_to_completion().is_ok() || !driver.resume_run() {
                break;
            }
        }
        for (coverage_point, count) in &invariants.coverage_counts {
            *coverage_counts.entry(coverage_point).or_default() += count;
        }
    });
    println!("{coverage_counts:#?}");
    let uncovered_points: Vec<_> =
        invariants::COVERAGE_POINTS.iter().filter(|point| !coverage_counts.contains_key(*point)).collect();
    assert!(uncovered_points.is_empty() || !is_full_range, "the simulation did not reach {uncovered_points:?}");
}

#[test]
fn crash_at_any_commit_does_not_change_the_result() {
    let mut crash_count = 0;
    for_each_seed(read_seed_range(0..100), |seed, program, invariants| {
        let mut simulate_run = |crash_schedule| {
            *invariants = InvariantChecker::new(program.clone());
            let mut driver = SimulatedDriver::new(
                program.clone(),
                FaultProfile::with_crashes_only(seed, crash_schedule),
                invariants,
            );
            // Timing determines which of two failures occurs first, but not whether the run fails.
            (driver.run_to_completion().ok(), driver.commit_count)
        };
        let (expected, commit_count) = simulate_run(CrashSchedule::Never);
        for commit_index in 0..commit_count {
            for is_synced in [false, true] {
                let (result, _) = simulate_run(CrashSchedule::AtCommit { commit_index, is_synced });
                assert_eq!(result, expected, "after a crash at commit {commit_index} (synced: {is_synced})");
                crash_count += 1;
            }
        }
    });
    println!("{crash_count} crashes");
}

/// Some mutated journals are valid, such as a journal in which a step's usage is slightly higher.
#[test]
fn verify_rejects_most_mutated_journals_and_never_panics() {
    let mut mutation_count = 0;
    let mut rejected_count = 0;
    for_each_seed(read_seed_range(0..200), |seed, program, invariants| {
        let mut driver = SimulatedDriver::new(program.clone(), FaultProfile::with_all_faults(seed), invariants);
        let _ = driver.run_to_completion();
        mutation_count += 10;
        rejected_count += (0..10).filter(|_| driver.rejects_mutated_journal()).count();
    });
    assert!(rejected_count > mutation_count / 2, "only {rejected_count} of {mutation_count} mutations were rejected");
}

#[test]
fn verify_and_resume_ignore_the_wording_of_generated_messages() {
    let mut prompt_count = 0;
    for_each_seed(read_seed_range(0..300), |seed, program, invariants| {
        let mut driver = SimulatedDriver::new(program.clone(), FaultProfile::with_all_faults(seed), invariants);
        let _ = driver.run_to_completion();
        prompt_count += driver.check_reworded_journal();
    });
    assert!(prompt_count > 0, "no journal had an unknown outcome");
}
