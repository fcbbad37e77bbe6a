name: timeout
steps: [{ id: limited, use: ./slow.yaml, timeout: 50ms }]
