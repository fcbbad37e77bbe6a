import { defineFlow, step, z } from 'weir';
import { Area, rankAreas } from './areas.js';

const AreaSummary = z.object({
  purpose: z.string().max(400),
  start_at: z.string().describe('The file that a newcomer should read first.'),
  risks: z.array(z.string().max(300)).max(3),
});

const createGitStep = (...args: string[]) => step.use('script', { idempotent: true, with: { run: ['git', ...args] } });

export default defineFlow({
  name: 'codebase-report',
  description:
    'Finds the directories of a git repository that change most, has an agent read each, and saves a report.',
  input: z.object({
    days: z.int().min(1).default(90).describe('How many days of history to count.'),
    areas: z.int().min(1).max(20).default(5).describe('How many directories to read.'),
    depth: z.int().min(1).default(2).describe('How many levels deep a directory may be.'),
  }),
  steps: {
    files: createGitStep('ls-files', '-z'),
    changes: createGitStep(
      'log',
      '-z',
      '--name-only',
      '--relative',
      '--format=',
      '--since=${{ inputs.days }} days ago',
    ),

    busiest: step.use('js', {
      with: {
        code: rankAreas,
        input: {
          files: '${{ steps.files.output.stdout }}',
          changes: '${{ steps.changes.output.stdout }}',
          count: '${{ inputs.areas }}',
          depth: '${{ inputs.depth }}',
        },
      },
      returns: z.array(Area),
    }),

    // An agent's default tools are read-only, so an interrupted attempt is retried automatically.
    readings: step.use('agent', {
      foreach: '${{ steps.busiest.output.data }}',
      concurrency: 3,
      retry: 1,
      timeout: '10m',
      with: { prompt: "${{ render(file('prompts/read.md'), item) }}", max_cost: 0.5 },
      returns: AreaSummary,
    }),

    joined: step.use('set', {
      with: {
        areas: '${{ map(steps.busiest.output.data, (size, i) => {size: size, read: steps.readings.output[i].data}) }}',
      },
    }),

    report: step.use('set', {
      artifact: 'report.md',
      with: { text: "${{ render(file('report.md.hbs'), {days: inputs.days, areas: steps.joined.output.areas}) }}" },
    }),
  },
  output: { areas: '${{ steps.busiest.output.data }}' },
});
