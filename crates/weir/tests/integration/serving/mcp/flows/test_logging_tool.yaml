name: test_logging_tool
steps: [{ id: text, use: set, with: { text: A simple text. } }]
output: ${{ steps.text.output }}
