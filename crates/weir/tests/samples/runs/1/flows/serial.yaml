name: serial
inputs: { label: string }
steps: [{ id: gate, use: approve, with: { message: "${{ inputs.label }}" } }]
output: { label: "${{ inputs.label }}" }
