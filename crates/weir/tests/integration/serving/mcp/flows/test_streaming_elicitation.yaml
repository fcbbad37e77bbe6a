name: test_streaming_elicitation
steps:
  - { id: user_name, use: ask, with: { questions: [{ id: name, label: Name, kind: text }] } }
