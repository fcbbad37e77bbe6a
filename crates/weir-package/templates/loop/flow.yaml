name: template-name
description: Doubles a number until it reaches a goal.
inputs:
  goal: { type: number, default: 100, description: The value at which the loop stops. }
steps:
  - id: grow
    repeat:
      # `previous` is the previous iteration, so the first iteration needs a fallback.
      - id: double
        use: set
        with:
          value: ${{ (previous.double.output.value ?? 1) * 2 }}
    until: ${{ steps.double.output.value >= inputs.goal }}
    max: 20
output:
  value: ${{ steps.double.output.value ?? 1 }}
  rounds: ${{ length(rounds.double) }}
