//! Classifies the exceptions that QuickJS itself throws.

pub(crate) enum EngineException<'a> {
    OutOfMemory,
    NotCallable,
    /// A module imports this name from a module that does not export it.
    MissingExport(&'a str),
}

/// Classifies `message`, the string conversion of a thrown value.
///
/// QuickJS throws these as ordinary error objects with no code or other property, so only the message identifies them.
/// This is the only function that depends on the engine's wording.
pub(crate) fn classify_exception(message: &str) -> Option<EngineException<'_>> {
    if message.starts_with("InternalError: out of memory") {
        return Some(EngineException::OutOfMemory);
    }
    if message == "TypeError: not a function" {
        return Some(EngineException::NotCallable);
    }
    let (_, suffix) = message.split_once("export '")?;
    suffix.split('\'').next().map(EngineException::MissingExport)
}
