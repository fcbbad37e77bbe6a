name: template-name
description: Sends a message after a user approves it.
inputs:
  message: { type: string, default: We are live., description: The message to send. }
steps:
  # The run waits here, with no timeout. Without `on_error`, a rejection would fail the run.
  - id: review
    use: approve
    on_error: continue
    with:
      message: Send "${{ inputs.message }}"?
  # A step that needs an approval runs only if it is approved.
  - id: send
    use: script
    needs: [review]
    with:
      run: [cat]
      stdin: ${{ inputs.message }}
output:
  verdict: "${{ steps.send.status == 'succeeded' ? 'sent' : 'held' }}"
