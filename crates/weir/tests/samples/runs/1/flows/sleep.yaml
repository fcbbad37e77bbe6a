name: sleep
inputs: { duration: string }
steps:
  - { id: delay, use: sleep, with: { for: "${{ inputs.duration }}" } }
output: { status: "${{ steps.delay.status }}" }
