import { defineFlow, step, z } from 'weir';

export default defineFlow({
  name: 'template-name',
  description: 'Measures several words in parallel, and sums their sizes.',
  input: z.object({
    words: z.array(z.string()).default(['fan', 'out', 'and', 'back']).describe('The words to measure.'),
  }),
  steps: {
    measure: step.use('script', {
      foreach: '${{ inputs.words }}',
      concurrency: 4,
      with: { run: ['wc', '-c'], stdin: '${{ item }}', schema: { type: 'integer' } },
    }),
    // The output of a `foreach` is the list of its items' outputs, in order.
    gather: step.use('set', { with: { sizes: '${{ map(steps.measure.output, one => one.data) }}' } }),
  },
  output: { sizes: '${{ steps.gather.output.sizes }}', total: '${{ sum(steps.gather.output.sizes) }}' },
});
