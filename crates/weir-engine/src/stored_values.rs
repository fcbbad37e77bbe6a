//! Traverses the values of a journal, and of the blobs that it references.

use std::{collections::BTreeSet, io};

use weir_spec::{
    Digest, StoredValue, Value,
    value::{Blob, BlobKind},
};

/// Reads each blob that the journal `lines` reference, directly or through another blob, and passes it to `visit`.
pub(crate) fn visit_referenced_blobs(
    lines: &str,
    read_blob: impl Fn(Digest) -> io::Result<Vec<u8>>,
    mut visit: impl FnMut(Digest, Vec<u8>),
) -> io::Result<()> {
    let mut pending_blobs = Vec::new();
    for line in lines.lines() {
        collect_blob_references(line, &mut pending_blobs)?;
    }
    let mut visited_blobs = BTreeSet::new();
    while let Some(Blob { digest, kind, .. }) = pending_blobs.pop() {
        // A string and a list can have the same bytes, and only the list has references.
        if visited_blobs.insert((digest, kind == BlobKind::Json)) {
            let bytes = read_blob(digest)?;
            if kind == BlobKind::Json {
                collect_blob_references(str::from_utf8(&bytes).map_err(io::Error::other)?, &mut pending_blobs)?;
            }
            visit(digest, bytes);
        }
    }
    Ok(())
}

fn collect_blob_references(stored_json: &str, blobs: &mut Vec<Blob>) -> io::Result<()> {
    if stored_json.contains("\"$blob\"") {
        serde_json::from_str::<StoredValue>(stored_json)?.contains_value(&mut |value| {
            if let Value::Blob(blob) = value {
                blobs.push(Blob::clone(blob));
            }
            false
        });
    }
    Ok(())
}
