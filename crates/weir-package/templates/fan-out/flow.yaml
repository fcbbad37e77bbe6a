name: template-name
description: Measures several words in parallel, and sums their sizes.
inputs:
  words: { type: array, items: string, default: [fan, out, and, back], description: The words to measure. }
steps:
  - id: measure
    use: script
    foreach: ${{ inputs.words }}
    concurrency: 4
    with:
      run: [wc, -c]
      stdin: ${{ item }}
      schema: { type: integer }
  # The output of a `foreach` is the list of its items' outputs, in order.
  - id: gather
    use: set
    with:
      sizes: ${{ map(steps.measure.output, one => one.data) }}
output:
  sizes: ${{ steps.gather.output.sizes }}
  total: ${{ sum(steps.gather.output.sizes) }}
