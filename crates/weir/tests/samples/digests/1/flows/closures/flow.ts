import { branch, defineFlow, repeat, sequence, step, z } from 'weir';

const allowed = new Set(['a', 'b']);
const isEven = (n: number) => n % 2 === 0;
const pattern = /^x.y$/s;

export default defineFlow({
  name: 'closures',
  input: z.object({
    name: z.string().trim().refine((name) => allowed.has(name), 'unknown name'),
    count: z.coerce.number().refine(isEven).transform((n) => n * 2),
    code: z.string().regex(pattern).optional(),
    mode: z.enum(['fast', 'slow']).catch('slow'),
    email: z.email().default('a@example.com'),
  }),
  steps: {
    ...sequence({
      parity: step.use('js', { with: { code: (n: number) => ({ even: isEven(n) }), input: 2 }, returns: { even: z.boolean() } }),
      read: step.use('script', {
        with: { run: ['echo', '{"n": 2}'] },
        returns: z.object({ n: z.int() }).superRefine((value, context) => {
          if (!isEven(value.n)) context.addIssue({ code: 'custom', message: 'odd' });
        }),
      }),
    }),
    ...branch('${{ steps.parity.output.data.even }}', { yes: { even: step.use('noop') }, no: { odd: step.use('noop') } }),
    poll: repeat({ steps: { check: step.use('set', { with: { done: true } }) }, until: '${{ steps.check.output.done }}', max: 2 }),
  },
});
