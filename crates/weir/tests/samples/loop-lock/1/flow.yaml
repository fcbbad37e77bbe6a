name: locked
steps:
  - { id: yaml, use: loop-yaml@^0.1, with: { goal: 10 } }
  - { id: typescript, use: loop-typescript@^0.1, with: { goal: 100 } }
output: { yaml: "${{ steps.yaml.output }}", typescript: "${{ steps.typescript.output }}" }
