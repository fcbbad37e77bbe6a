name: oversized
steps: [{ id: numbers, use: set, with: { all: "${{ range(5000) }}" } }]
output: ${{ steps.numbers.output }}
