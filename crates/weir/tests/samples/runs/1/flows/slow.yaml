name: slow
steps: [{ id: delay, use: sleep, with: { for: 1h } }]
