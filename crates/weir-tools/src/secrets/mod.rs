//! Secret masking: no supported encoding of a secret's value appears in a tool's output. Also the encryption of
//! the secrets that tools return.

mod capture;
mod components;
mod credential_names;
mod deferred_log;
mod encodings;
mod encryption;
mod escapes;
mod masker;
mod secret_set;
mod stream;

pub(crate) use capture::SecretCapture;
pub(crate) use credential_names::iter_inherited_credentials;
pub(crate) use deferred_log::DeferredLog;
pub use encryption::EncryptionConfig;
pub(crate) use masker::SecretMasker;
pub(crate) use secret_set::SecretSet;
pub(crate) use stream::RedactingWriter;
