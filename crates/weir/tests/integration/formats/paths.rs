//! The samples in `paths/`: runs that depend on the path of a state directory that has since moved.

use super::samples::copy_samples;
use crate::support::extract_run_id;

#[test]
fn runs_and_their_exports_verify_in_a_moved_state_directory() {
    for test_dir in copy_samples("paths") {
        test_dir.run_ok(&["keygen", "key.pem"]);
        let runs = test_dir.run_json(&["runs"], 0);
        let runs = runs.as_array().unwrap();
        assert_eq!(runs.len(), 2);
        for run_id in runs.iter().map(extract_run_id) {
            test_dir.run_ok(&["verify", run_id]);
            test_dir.write("evidence.json", test_dir.run_ok(&["export", run_id, "--key", "key.pem"]).stdout);
            test_dir.run_ok(&["verify", "evidence.json"]);
        }
    }
}
