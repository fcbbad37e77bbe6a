import { defineFlow, repeat, step, z } from 'weir';

export default defineFlow({
  name: 'template-name',
  description: 'Doubles a number until it reaches a goal.',
  input: z.object({
    goal: z.number().default(100).describe('The value at which the loop stops.'),
  }),
  steps: {
    grow: repeat({
      steps: {
        // `previous` is the previous iteration, so the first iteration needs a fallback.
        double: step.use('set', { with: { value: '${{ (previous.double.output.value ?? 1) * 2 }}' } }),
      },
      until: '${{ steps.double.output.value >= inputs.goal }}',
      max: 20,
    }),
  },
  output: { value: '${{ steps.double.output.value ?? 1 }}', rounds: '${{ length(rounds.double) }}' },
});
