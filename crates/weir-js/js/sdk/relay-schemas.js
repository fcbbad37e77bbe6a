// The schemas that Relay exports, for handoffs that contain questions or agents.

import { registerClosure } from './closures.js';
import { z } from './z.js';

const string = z.string();
const stringArray = z.array(string);
const required = z.boolean().optional();
const range = { min: z.number().optional(), max: z.number().optional() };

/** @type {(kind: string, fields: object) => unknown} */
const buildQuestionSchema = (kind, fields) =>
  z.strictObject({ id: string, kind: z.literal(kind), label: string, ...fields });

export const QuestionSchema = z.union([
  buildQuestionSchema('text', { placeholder: string.optional(), required }),
  buildQuestionSchema('multiline', { required }),
  buildQuestionSchema('select', { options: stringArray, required }),
  buildQuestionSchema('multiselect', { options: stringArray, ...range }),
  buildQuestionSchema('confirm', { default: z.boolean().optional() }),
  buildQuestionSchema('number', { ...range, required }),
]);

export const QuestionsArraySchema = z.array(QuestionSchema);

export const DynamicQuestionSourceSchema = z.object({ from: string });

// The refinement's source text and message are hashed into flow digests. Do not change them.
export const agentDefinitionSchema = z
  .strictObject({
    name: string.min(1),
    extends: string.optional(),
    description: string.optional(),
    model: string.optional(),
    tools: stringArray.optional(),
    skills: stringArray.optional(),
    systemPrompt: string.optional(),
    skillsMerge: z.enum(['replace', 'append']).optional(),
  })
  .refine(
    registerClosure(
      "(agent) => 'extends' in agent || 'systemPrompt' in agent",
      () => ({}),
      (agent) => 'extends' in agent || 'systemPrompt' in agent,
    ),
    'an agent needs `extends` or `systemPrompt`',
  );

export const agentsFromSpecSchema = z.strictObject({ from: string.min(1), path: string.optional(), required });
