name: test_simple_text
steps: [{ id: text, use: set, with: { text: A simple text. } }]
output: ${{ steps.text.output }}
