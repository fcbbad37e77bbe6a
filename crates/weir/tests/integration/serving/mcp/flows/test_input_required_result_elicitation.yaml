name: test_input_required_result_elicitation
steps:
  - { id: user_name, use: ask, with: { questions: [{ id: name, label: Name, kind: text }] } }
