name: template-name
description: Converts a text to upper case, counts its words and saves a report.
inputs:
  text: { type: string, default: one step after another, description: The text to shout. }
steps:
  - id: shout
    use: script
    with:
      run: [tr, a-z, A-Z]
      stdin: ${{ inputs.text }}
  # A step waits for the steps whose outputs it references.
  - id: count
    use: script
    with:
      run: [wc, -w]
      stdin: ${{ steps.shout.output.stdout }}
      schema: { type: integer }
  - id: report
    use: set
    artifact: report.json
    with:
      shouted: ${{ steps.shout.output.stdout }}
      words: ${{ steps.count.output.data }}
output: ${{ steps.report.output }}
