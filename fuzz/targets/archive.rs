//! A tar file is rejected, or yields only relative paths and packs to an archive with the same files.
//!
//! The reader is private to its crate, so it is compiled here, over stubs for the three names that it imports.

#![no_main]

use std::{
    io::Write,
    path::{Component, Path},
};

use flate2::{Compression, write::GzEncoder};

#[path = "../../crates/weir-package/src/archive.rs"]
mod archive;
#[allow(dead_code)]
#[path = "../../crates/weir-package/src/limits.rs"]
mod limits;

mod assets {
    pub(crate) fn is_excluded_name(name: &std::ffi::OsStr) -> bool {
        name == ".git"
    }
}

mod error {
    #[derive(Debug)]
    pub(crate) struct PackageError;
    pub(crate) type Result<T> = std::result::Result<T, PackageError>;

    impl PackageError {
        pub(crate) fn new(_: String) -> Self {
            Self
        }

        pub(crate) fn rejected(_: String) -> Self {
            Self
        }
    }
}

mod atomic_write {
    pub(crate) type FileTree = std::collections::BTreeMap<String, weir_spec::bundle::Asset>;
}

/// Mutations would otherwise almost never get past a header's checksum.
fn repair_checksums(tar: &mut [u8]) {
    for block in tar.chunks_exact_mut(512).filter(|block| block[257..].starts_with(b"ustar")) {
        block[148..156].fill(b' ');
        let sum: u32 = block.iter().map(|byte| u32::from(*byte)).sum();
        block[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = archive::unpack_archive(bytes, "raw");
    let mut tar = bytes.to_vec();
    let mut packed = GzEncoder::new(Vec::new(), Compression::none());
    repair_checksums(&mut tar);
    packed.write_all(&tar).unwrap();
    let Ok(tree) = archive::unpack_archive(&packed.finish().unwrap(), "fuzzed") else { return };
    for path in tree.keys() {
        assert!(Path::new(path).components().all(|part| matches!(part, Component::Normal(_))), "{path:?}");
    }
    let round_tripped = archive::unpack_archive(&archive::pack_archive(&tree).unwrap(), "repacked").unwrap();
    assert!(
        tree.iter()
            .map(|(path, file)| (path, &file.bytes))
            .eq(round_tripped.iter().map(|(path, file)| (path, &file.bytes)))
    );
});
