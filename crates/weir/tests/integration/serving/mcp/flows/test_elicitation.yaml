name: test_elicitation
inputs: { message: string }
steps:
  - { id: user, use: ask, with: { questions: [{ id: username, label: "${{ inputs.message }}", kind: text }, { id: email, label: Email, kind: text }] } }
