import { defineFlow, step, z } from 'weir';

export default defineFlow({
  name: 'template-name',
  description: 'Converts a text to upper case, counts its words and saves a report.',
  input: z.object({
    text: z.string().default('one step after another').describe('The text to shout.'),
  }),
  steps: {
    shout: step.use('script', { with: { run: ['tr', 'a-z', 'A-Z'], stdin: '${{ inputs.text }}' } }),
    // A step waits for the steps whose outputs it references.
    count: step.use('script', {
      with: { run: ['wc', '-w'], stdin: '${{ steps.shout.output.stdout }}', schema: { type: 'integer' } },
    }),
    report: step.use('set', {
      artifact: 'report.json',
      with: { shouted: '${{ steps.shout.output.stdout }}', words: '${{ steps.count.output.data }}' },
    }),
  },
  output: '${{ steps.report.output }}',
});
