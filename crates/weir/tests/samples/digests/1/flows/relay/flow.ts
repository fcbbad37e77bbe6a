import { agentDefinitionSchema, defineFlow, QuestionsArraySchema, step, z } from '@ganderbite/relay-core';

const promptFile = 'prompts/work.md';

export default defineFlow({
  name: 'relay',
  version: '1.0.0',
  input: z.object({ topic: z.string().refine((topic) => topic !== 'none'), verbose: z.boolean().default(false) }),
  steps: {
    plan: step.prompt({
      promptFile,
      tools: ['Read'],
      model: 'haiku',
      maxRetries: 1,
      timeoutMs: 60000,
      agents: [{ name: 'helper', extends: 'base', skills: ['b'], skillsMerge: 'append' }],
      output: { handoff: 'plan', artifact: 'plan.json', schema: z.object({ team: z.array(agentDefinitionSchema) }) },
    }),
    questions: step.prompt({
      promptFile,
      dependsOn: ['plan'],
      contextFrom: ['plan'],
      agents: { from: 'handoff.plan', path: 'team' },
      output: { handoff: 'questions', schema: QuestionsArraySchema },
    }),
    ask: step.ask({ dependsOn: ['questions'], questions: { from: 'questions' }, output: { schema: z.object({ n: z.int().optional() }) } }),
    route: step.script({
      dependsOn: ['ask'],
      run: 'scripts/check {{#if input.verbose}}-v{{/if}} "{{input.topic}}" {{input.topic}}',
      env: { TOPIC: '{{input.topic}}', COUNT: { from: 'handoff.ask.n' } },
      onExit: { 0: 'fan', 1: 'stop', 2: 'abort', 3: 'continue' },
      onFail: 'recover',
      output: { artifact: 'route.txt' },
    }),
    fan: step.parallel({ branches: ['left', 'right'], onFail: 'recover', onAllComplete: 'work' }),
    left: step.script({ run: ['{{flowDir}}/scripts/check', '{{runDir}}'] }),
    right: step.branch({ run: ['true'], onExit: { 0: 'continue', default: 'abort' } }),
    recover: step.script({ run: 'true', onFail: 'continue' }),
    stop: step.terminal({ exitCode: 7, message: 'stopped' }),
    work: step.loop({
      body: {
        draft: step.prompt({ promptFile, contextFrom: ['verdict?'], output: { handoff: 'draft' } }),
        note: step.ask({ dependsOn: ['draft'], questions: [{ id: 'ok', kind: 'confirm', label: 'Continue?' }] }),
        review: step.prompt({ promptFile, dependsOn: ['note'], output: { handoff: 'verdict' } }),
      },
      until: { from: 'verdict', when: { ok: true } },
      maxIterations: 2,
    }),
    done: step.prompt({ promptFile, dependsOn: ['work'], contextFrom: ['work.verdict'], output: { artifact: 'done.md' } }),
  },
});
