name: template-name
description: Greets someone.
inputs:
  who: { type: string, default: world, description: The name to greet. }
steps:
  - id: greet
    use: set
    with:
      text: Hello, ${{ inputs.who }}!
output:
  greeting: ${{ steps.greet.output.text }}
