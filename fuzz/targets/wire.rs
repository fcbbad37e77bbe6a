//! Any JSON is accepted or rejected by each reader of the Flow Tool API, and what is accepted round-trips.
//!
//! The readers are compiled here, over a stub for the one name that they take from the engine, since the rest of
//! the server would be nine tenths of the build.

#![no_main]

extern crate self as weir_engine;

use weir_spec::Value;
use wire::{Catalog, Event, EvidenceReply, Invocation, Manifest, Receipt, document, profile};

#[allow(dead_code)]
#[path = "../../crates/weir-server/src/limits.rs"]
mod limits;
#[allow(dead_code, unused_imports)]
#[path = "../../crates/weir-server/src/wire/mod.rs"]
mod wire;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, strum::Display, strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunState {
    Accepted,
    Running,
    Parked,
    Cancelling,
    Completed,
    Failed,
    Cancelled,
}

impl RunState {
    fn is_terminal(self) -> bool {
        matches!(self, Self::Completed | Self::Failed | Self::Cancelled)
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(message) = Value::parse(text) else { return };
    let _ = (Catalog::parse(&message, true), Manifest::parse(&message), Manifest::from_declaration(&message));
    let _ = (document::compute_input_digest(&message), message.to_data::<Invocation>());
    if let Ok(schema) = profile::CompiledSchema::new(&message) {
        let _ = schema.validate(&message);
    }
    if let Some([receipt, reply]) = message.as_list()
        && let Ok(receipt) = Receipt::parse(receipt)
    {
        assert_eq!(Receipt::parse(&Value::from_data(&receipt)).as_ref(), Ok(&receipt));
        let _ =
            (Event::parse(reply, &receipt).map(|event| event.to_sse_frame()), EvidenceReply::parse(reply, &receipt));
    }
});
