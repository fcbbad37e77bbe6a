name: test_input_required_result_tampered_state
steps:
  - { id: confirm, use: ask, with: { questions: [{ id: ok, label: Confirm, kind: confirm }] } }
