//! The samples in `retried-subflow/`, whose receipts depend on their journal format.

use super::samples::copy_samples;

#[test]
fn signed_evidence_of_a_retried_subflow_verifies_with_its_original_receipt() {
    for test_dir in copy_samples("retried-subflow") {
        let verified =
            test_dir.run_json(&["verify", "evidence.json", "--signer", test_dir.read("signer.txt").trim()], 0);
        assert_eq!(verified["receipt"], test_dir.read_json("receipt.json"));
    }
}
