//! Every stored format, as released binaries wrote it to `tests/samples/`. A sample is never edited.

mod basic;
mod digests;
mod model_schemas;
mod newer_journal;
mod paths;
mod retried_subflow;
mod runs;
mod samples;
