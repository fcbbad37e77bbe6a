//! The embedded JavaScript engine: it runs `js` steps, and evaluates TypeScript flows to plain data.
//!
//! Invariant: evaluated code can access only its argument or its imports. It has no file system, network, clock or
//! randomness, its time and memory are limited, and no state persists between calls.

pub mod definition;
mod exception;
mod function;
mod globals;
pub mod limits;
mod sandbox;

pub use function::{call_function, check_function};
pub use sandbox::{JsError, JsLimits};

/// The contents of `weir.d.ts`, the SDK's type declarations for editors.
pub const TYPE_DECLARATIONS: &str = include_str!("../js/weir.d.ts");
