//! Converts SQLite's errors to the engine's. The orphan rule forbids a direct `From`, since both types are foreign.

use weir_engine::EngineError;

pub(crate) type QueryResult<T> = Result<T, QueryError>;

/// The error of code that runs SQL and also calls the engine or the file system.
#[derive(Debug)]
pub(crate) struct QueryError(EngineError);

pub(crate) fn to_storage_error(error: rusqlite::Error) -> EngineError {
    EngineError::Storage(error.to_string())
}

impl From<rusqlite::Error> for QueryError {
    fn from(error: rusqlite::Error) -> Self {
        Self(to_storage_error(error))
    }
}

impl From<std::io::Error> for QueryError {
    fn from(error: std::io::Error) -> Self {
        Self(error.into())
    }
}

impl From<EngineError> for QueryError {
    fn from(error: EngineError) -> Self {
        Self(error)
    }
}

impl From<QueryError> for EngineError {
    fn from(QueryError(error): QueryError) -> Self {
        error
    }
}
