name: outer
steps:
  - { id: each, use: ./inner.yaml, foreach: [0, 1, 2], concurrency: 1, with: { position: "${{ item }}" } }
output: ${{ steps.each.output }}
