name: test_error_handling
steps:
  - { id: fail, use: assert, with: { that: "${{ run.id == '' }}", message: It always fails. } }
