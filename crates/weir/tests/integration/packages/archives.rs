//! Archives that `weir install` must reject or sanitize.

use std::io::{self, Read, Write};

use flate2::{Compression, write::GzEncoder};
use serde_json::json;
use tar::{EntryType, Header};
use weir_spec::Digest;

use crate::support::TestDir;

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Builds a valid package followed by `extra_entries`, each of which is a path, a type and a declared size.
fn build_archive(extra_entries: &[(&str, EntryType, u64)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    let mut append_entry = |path: &str, kind, size, contents: &mut dyn Read| {
        let mut header = Header::new_gnu();
        // Sets the name directly, because the builder rejects unsafe paths.
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o4755);
        header.set_size(size);
        header.set_link_name("flow.yaml").unwrap();
        header.set_cksum();
        builder.append(&header, contents).unwrap();
    };
    for (path, text) in [
        ("package/package.json", r#"{"version": "1.0.0"}"#),
        ("package/flow.yaml", "name: p\nsteps: [{ id: a, use: set }]"),
    ] {
        append_entry(path, EntryType::Regular, text.len() as u64, &mut text.as_bytes());
    }
    for (path, kind, size) in extra_entries {
        append_entry(path, *kind, *size, &mut io::empty());
    }
    compress_gzip(&builder.into_inner().unwrap())
}

fn create_registry(archive: &[u8], version: &str) -> TestDir {
    let test_dir = TestDir::new().with_env("WEIR_REGISTRY", "registry");
    let release = json!({"name": "p", "version": version, "dist": {"tarball": "p.tgz", "shasum": Digest::hash_bytes(archive).to_hex()}});
    test_dir
        .write("registry/p.tgz", archive)
        .write("registry/registry.json", json!({"version": 1, "flows": [release]}).to_string());
    test_dir
}

#[test]
fn an_invalid_archive_is_rejected_and_writes_no_file() {
    use EntryType::*;
    let names: Vec<_> = (0..20_000).map(|index| format!("package/{index}")).collect();
    let valid_archive = build_archive(&[]);
    let cases = [
        (build_archive(&[("package/../../escaped", Regular, 0)]), "not a portable relative path"),
        (build_archive(&[("/absolute", Regular, 0)]), "not a portable relative path"),
        (build_archive(&[("package/..\\escaped", Regular, 0)]), "not a portable relative path"),
        (build_archive(&[("package/../up/", Directory, 0)]), "not a portable relative path"),
        (build_archive(&[("package/link", Symlink, 0)]), "is a link"),
        (build_archive(&[("package/link", Link, 0)]), "is a link"),
        (build_archive(&[("package/pipe", Fifo, 0)]), "special file"),
        (build_archive(&[("other/flow.yaml", Regular, 0)]), "duplicate entry"),
        (build_archive(&[("package/flow.yaml/inside", Regular, 0)]), "both a file and a directory"),
        (build_archive(&[("package/large", Regular, 257 << 20)]), "more than 20000 files or 256 MiB"),
        (build_archive(&names.iter().map(|name| (&**name, Regular, 0)).collect::<Vec<_>>()), "more than 20000 files"),
        (valid_archive[..valid_archive.len() - 6].to_vec(), "rejected"),
        (b"<html>Not found</html>".to_vec(), "rejected"),
    ];
    for (archive, expected_message) in cases {
        let test_dir = create_registry(&archive, "1.0.0");
        let before = test_dir.take_snapshot();
        test_dir.run_weir(&["install", "p"]).assert_exit_code(1).assert_stderr_contains(expected_message);
        assert_eq!(test_dir.take_snapshot(), before, "{expected_message}");
    }
    create_registry(&valid_archive, "2.0.0")
        .run_weir(&["install", "p"])
        .assert_exit_code(1)
        .assert_stderr_contains("does not contain a flow with that version");
}

#[test]
fn private_directories_and_special_modes_are_not_unpacked() {
    use std::os::unix::fs::PermissionsExt;
    let test_dir = create_registry(
        &build_archive(&[("package/.git/config", EntryType::Regular, 0), ("package/dir/", EntryType::Directory, 0)]),
        "1.0.0",
    );
    test_dir.run_ok(&["install", "p"]);
    let directory = test_dir.join(".relay/flows/p");
    assert!(!directory.join(".git").exists());
    assert_eq!(directory.join("flow.yaml").metadata().unwrap().permissions().mode() & 0o7100, 0o100);
}
