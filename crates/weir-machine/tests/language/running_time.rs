//! The running time of a run whose attempts execute on workers, which report their durations.

use std::sync::Arc;

use weir_machine::{JournalFormat, RunConfig, RunPaths, Scheduler, SchedulerCommand, SchedulerEvent, UnlimitedPermits};
use weir_spec::{Program, StoredValue, Value};

use crate::compile_source;

#[derive(Debug)]
enum Report {
    /// Contains the attempt's running time so far.
    Began(u64),
    Succeeded,
    Lost,
}

/// A report's time of arrival, the index of its attempt, and the report.
type TimedReport = (u64, usize, Report);

#[test]
fn running_time_is_the_time_during_which_an_attempt_executed() {
    use Report::*;
    let source = "name: t\nsteps: [{ id: a, use: script, foreach: [1, 2], concurrency: 2, with: { run: ['true'] } }]";
    let program = Arc::new(Program::new(compile_source(source).unwrap().bundle).unwrap());
    // Both attempts are dispatched at 0.
    let cases: [(&[TimedReport], u64); 5] = [
        (&[(100, 0, Began(10)), (100, 0, Succeeded), (200, 1, Began(20)), (200, 1, Succeeded)], 30),
        (&[(90, 0, Began(10)), (90, 0, Succeeded), (100, 1, Began(80)), (100, 1, Succeeded)], 80),
        (&[(15, 0, Began(15)), (600, 0, Began(20)), (600, 0, Succeeded)], 20),
        (&[(3, 0, Began(3)), (3, 1, Began(3)), (50, 1, Lost), (60, 0, Succeeded)], 60),
        (&[(3, 0, Began(3)), (3, 1, Began(3)), (600, 0, Lost), (600, 1, Lost)], 3),
    ];
    for (reports, expected_time_ms) in cases {
        let config = RunConfig { journal_format: JournalFormat::LATEST, records_begin: true, ..RunConfig::default() };
        let mut scheduler = Scheduler::new(program.clone(), config, RunPaths::default());
        scheduler.advance(0, &mut UnlimitedPermits);
        let starts = scheduler.take_output().commands.into_iter().filter_map(|command| match command {
            SchedulerCommand::StartAttempt(start) => Some((start.task, start.attempt)),
            _ => None,
        });
        let starts = Vec::from_iter(starts);
        for (now_ms, index, report) in reports {
            let (task, attempt) = starts[*index];
            let event = match *report {
                Began(elapsed_ms) => SchedulerEvent::Began { task, attempt, elapsed_ms },
                Lost => SchedulerEvent::Interrupted { task, attempt },
                Succeeded => SchedulerEvent::Attempted {
                    task,
                    attempt,
                    result: Ok(StoredValue(Value::empty_object())),
                    spend: <_>::default(),
                    transcript: None,
                },
            };
            scheduler.handle_event(*now_ms, event);
        }
        assert_eq!(scheduler.build_resume_config().time_before, expected_time_ms, "{reports:?}");
    }
}
