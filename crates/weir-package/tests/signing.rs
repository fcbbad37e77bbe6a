//! Tests signing a bundle, and the detection of each kind of tampering.

use std::{fs, path::Path};

use weir_package::signing::{self, SigningKey};
use weir_spec::Bundle;

fn build_test_bundle(script: &str) -> Bundle {
    let files =
        [("spec.canonical.json", "{}"), ("preflight.json", "{}"), ("lockfile.json", "{}"), ("assets/a", script)];
    Bundle::from_files(files.into_iter().map(|(path, text)| (path.into(), text.as_bytes().into())).collect())
}

#[test]
fn signed_bundle_round_trips_with_the_latest_signature() {
    let temp_dir = tempfile::tempdir().unwrap();
    let file = temp_dir.path().join("key.pem");
    SigningKey::generate().create_pem_file(&file).unwrap();
    assert!(SigningKey::generate().create_pem_file(&file).is_err(), "a key is never overwritten");
    let key = SigningKey::from_pem_file(&file).unwrap();
    signing::write_signed_bundle(&build_test_bundle("true"), "demo", &SigningKey::generate(), temp_dir.path()).unwrap();
    let signed = signing::read_signed_bundle(
        &signing::write_signed_bundle(&build_test_bundle("true"), "demo", &key, temp_dir.path()).unwrap(),
    )
    .unwrap();
    assert_eq!(
        (signed.bundle.digest(), signed.signature.pubkey_b64),
        (build_test_bundle("true").digest(), key.encode_public_key())
    );
}

#[test]
fn tampered_bundle_is_rejected_with_the_file_name() {
    type BundleMutation = fn(&Path) -> std::io::Result<()>;
    let cases: [(BundleMutation, &str); _] = [
        (|root| fs::write(root.join("assets/a"), "false"), "`assets/a` was changed"),
        (|root| fs::remove_file(root.join("assets/a")), "`assets/a` is missing"),
        (|root| fs::write(root.join("extra"), ""), "`extra` is not in the manifest"),
        (|root| fs::remove_file(root.join("identity.json")), "`identity.json` is missing"),
        #[cfg(unix)]
        (|root| std::os::unix::fs::symlink("assets/a", root.join("link")), "`link` is a link"),
        (
            |root| {
                fs::write(root.join("assets/a"), "false")?;
                fs::write(root.join("manifest.json"), build_test_bundle("false").build_manifest())
            },
            "the signature does not match",
        ),
    ];
    for (mutate, expected) in cases {
        let temp_dir = tempfile::tempdir().unwrap();
        let directory =
            signing::write_signed_bundle(&build_test_bundle("true"), "demo", &SigningKey::generate(), temp_dir.path())
                .unwrap();
        mutate(&directory).unwrap();
        let error = signing::read_signed_bundle(&directory).err().expect(expected).to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn the_golden_bundles_verify() {
    let Some(path) = weir_test_support::find_shared_vectors("WEIR_FLOW_TOOL_VECTORS") else { return };
    let vectors: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let cases: Vec<_> = vectors["cases"].as_array().unwrap().iter().filter(|case| case["kind"] == "bundle").collect();
    assert!(!cases.is_empty());
    for case in cases {
        let temp_dir = tempfile::tempdir().unwrap();
        let expected = &case["expect"];
        let files = case["files"].as_object().unwrap().iter().map(|(path, text)| (path.as_str(), text));
        let signature_files =
            [("manifest.json", &expected["manifest_json"]), ("identity.json", &expected["identity_json"])];
        for (path, text) in files.chain(signature_files) {
            let path = temp_dir.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text.as_str().unwrap()).unwrap();
        }
        let signed = signing::read_signed_bundle(temp_dir.path()).unwrap();
        assert_eq!(signed.bundle.build_manifest(), expected["manifest_json"]);
        assert_eq!(signed.bundle.digest().to_string(), expected["digest"]);
        assert_eq!(weir_spec::digest::to_canonical_json(&signed.signature), expected["identity_json"]);
    }
}
