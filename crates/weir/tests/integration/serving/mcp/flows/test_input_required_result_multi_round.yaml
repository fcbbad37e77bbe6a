name: test_input_required_result_multi_round
steps:
  - { id: step1, use: ask, with: { questions: [{ id: name, label: Name, kind: text }] } }
  - { id: step2, use: ask, with: { questions: [{ id: color, label: Colour, kind: text }] }, needs: [step1] }
