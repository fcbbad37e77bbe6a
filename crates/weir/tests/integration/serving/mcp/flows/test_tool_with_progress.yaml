name: test_tool_with_progress
steps:
  - sequence:
      - { id: a, use: sleep, with: { for: 200ms } }
      - { id: b, use: sleep, with: { for: 200ms } }
      - { id: c, use: sleep, with: { for: 200ms } }
      - { id: d, use: sleep, with: { for: 200ms } }
      - { id: e, use: sleep, with: { for: 200ms } }
      - { id: f, use: sleep, with: { for: 200ms } }
      - { id: g, use: sleep, with: { for: 200ms } }
      - { id: h, use: sleep, with: { for: 200ms } }
