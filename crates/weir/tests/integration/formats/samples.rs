//! Copies stored samples to temporary directories.

use std::{fs, path::Path};

use crate::support::{TestDir, get_repository_root};

fn copy_sample(sample: &Path) -> TestDir {
    let test_dir = TestDir::new().with_env("WEIR_HOME", "state").with_env("WEIR_REGISTRY", "registry");
    for entry in walkdir::WalkDir::new(sample).min_depth(1) {
        let entry = entry.unwrap();
        let destination = test_dir.join(entry.path().strip_prefix(sample).unwrap());
        if entry.file_type().is_dir() {
            fs::create_dir(destination).unwrap();
        } else {
            fs::copy(entry.path(), destination).unwrap();
        }
    }
    test_dir
}

/// Returns a copy of each sample in `tests/samples/<group>/`.
pub(crate) fn copy_samples(group: &str) -> Vec<TestDir> {
    let entries = fs::read_dir(get_repository_root().join("crates/weir/tests/samples").join(group)).unwrap();
    let samples: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!samples.is_empty(), "the group `{group}` has no samples");
    samples.iter().map(|sample| copy_sample(sample)).collect()
}
