// The module `weir`, also importable as `@ganderbite/relay-core`.
//
// Invariant: this module only records a step's fields. The compiler validates and lowers them.

/** @import { Json } from './types.d.ts' */

import { extendLiteral, flows, isSchema } from './loader-hooks.js';
import { z } from './z.js';

export * from './relay-schemas.js';
export { z };

/** @type {(kind: string) => (fields?: Json) => Json} */
const createStepBuilder =
  (kind) =>
  (fields = {}) =>
    extendLiteral(fields, { kind });

let groupCount = 0;

/** A `branch` or `sequence` has no id, so it is spread into `steps` under a key that is not a valid step id.
 * @type {(group: Json) => Json} */
const createAnonymousGroup = (group) => ({ [`#${groupCount++}`]: group });

/** @param {Json} definition */
export function defineFlow(definition) {
  const flow = extendLiteral(definition, {});
  flows.add(flow);
  return flow;
}

export const step = {
  /** @type {(tool: string, fields?: Json) => Json} */
  use(tool, fields = {}) {
    const { returns } = fields;
    const isSingleSchema = isSchema(returns);
    if (!isSingleSchema && !Object.values(returns ?? {}).some(isSchema))
      return extendLiteral(fields, { kind: 'use', use: tool });
    if (fields.with?.schema) throw new Error('`returns` is short for `with.schema`: set only one of them');
    const input = extendLiteral(fields.with ?? {}, { schema: isSingleSchema ? returns : z.object(returns) });
    return extendLiteral(fields, { kind: 'use', use: tool, with: input, returns: undefined });
  },
  prompt: createStepBuilder('prompt'),
  script: createStepBuilder('script'),
  branch: createStepBuilder('branch'),
  parallel: createStepBuilder('parallel'),
  terminal: createStepBuilder('terminal'),
  loop: createStepBuilder('loop'),
  ask: createStepBuilder('ask'),
};

/** @type {(condition: string, arms: Json) => Json} */
export const branch = (condition, arms) =>
  createAnonymousGroup(extendLiteral(arms, { kind: 'arms', branch: condition }));

/** @type {(steps: Json) => Json} */
export const sequence = (steps) => createAnonymousGroup({ kind: 'sequence', sequence: steps });

export const repeat = createStepBuilder('repeat');
