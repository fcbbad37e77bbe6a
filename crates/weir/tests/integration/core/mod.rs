//! Running flows from the command line.

mod crashes;
mod inputs;
mod resume;
mod steps;
mod values;
