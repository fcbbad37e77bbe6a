//! Buffers a request's body, within a size limit and [`limits::READ_TIMEOUT`].

use axum::{
    body::Bytes,
    extract::{
        DefaultBodyLimit, FromRequest, Request,
        rejection::{BytesRejection, FailedToBufferBody},
    },
};

use crate::limits;

pub(crate) enum BodyError {
    TooLarge,
    TimedOut,
    /// The connection failed or closed before the end of the body.
    Incomplete,
}

pub(crate) async fn read_body(mut request: Request, max_bytes: usize) -> Result<Bytes, BodyError> {
    // As a layer, the limit would cost every request another boxed service.
    DefaultBodyLimit::max(max_bytes).apply(&mut request);
    match tokio::time::timeout(limits::READ_TIMEOUT, Bytes::from_request(request, &())).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(BytesRejection::FailedToBufferBody(FailedToBufferBody::LengthLimitError(_)))) => {
            Err(BodyError::TooLarge)
        }
        Ok(Err(_)) => Err(BodyError::Incomplete),
        Err(_) => Err(BodyError::TimedOut),
    }
}
