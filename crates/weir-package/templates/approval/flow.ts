import { defineFlow, step, z } from 'weir';

export default defineFlow({
  name: 'template-name',
  description: 'Sends a message after a user approves it.',
  input: z.object({
    message: z.string().default('We are live.').describe('The message to send.'),
  }),
  steps: {
    // The run waits here, with no timeout. Without `on_error`, a rejection would fail the run.
    review: step.use('approve', { on_error: 'continue', with: { message: 'Send "${{ inputs.message }}"?' } }),
    // A step that needs an approval runs only if it is approved.
    send: step.use('script', { needs: ['review'], with: { run: ['cat'], stdin: '${{ inputs.message }}' } }),
  },
  output: { verdict: "${{ steps.send.status == 'succeeded' ? 'sent' : 'held' }}" },
});
