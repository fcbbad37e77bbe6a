import { defineFlow, step, z } from 'weir';

export default defineFlow({
  name: 'template-name',
  description: 'Greets someone.',
  input: z.object({
    who: z.string().default('world').describe('The name to greet.'),
  }),
  steps: {
    greet: step.use('set', { with: { text: 'Hello, ${{ inputs.who }}!' } }),
  },
  output: { greeting: '${{ steps.greet.output.text }}' },
});
