// Constructors of non-trivial rules, shared by Weir's `z` and the zod converter.

/** @import { Rule } from './types.d.ts' */

import { checker } from './checker.js';

export const createParser = checker();

/** Creates a rule that throws if a flow uses it. The error points to the line that created the rule.
 * @type {(feature: string, alternative: string) => Rule} */
export const createUnsupportedRule = (feature, alternative) => ({
  type: 'unsupported',
  value: `${feature} is not supported, since a flow's values are JSON: ${alternative}`,
  origin: new Error(),
});

/** @type {(createRule: () => Rule) => Rule} */
export function createLazyRule(createRule) {
  /** @type {Rule | undefined} */
  let cachedRule;
  return { type: 'lazy', target: () => (cachedRule ??= createRule()) };
}

/** @type {(inner: Rule, value: unknown) => Rule} */
export function createDefaultRule(inner, value) {
  const isValidDefault = () => {
    try {
      const { data, issues } = createParser(inner).outcome(value);
      return issues.length === 0 && JSON.stringify(data) === JSON.stringify(value);
    } catch {
      // A lazy schema may reference a schema that is not defined yet.
      return false;
    }
  };
  return { type: 'default', inner, value, unchecked: !isValidDefault() };
}

/** If `keys` is an enum, the record requires every key, unless `isPartial` is true.
 * @type {(keys: Rule, values: Rule, isPartial: boolean) => Rule} */
export function createRecordRule(keys, values, isPartial) {
  if (keys.type === 'number')
    return createUnsupportedRule('a record with numbers as keys', 'use `z.string().regex(…)` for them');
  if (!keys.values) return { type: 'record', rest: keys, inner: values };
  const field = isPartial ? { type: 'optional', inner: values } : values;
  return { type: 'object', shape: Object.fromEntries(keys.values.map((key) => [key, field])), rest: { type: 'never' } };
}

/** Returns the items of an array, or the values of a TypeScript enum without its reverse numeric mappings.
 * @type {(choices: any) => unknown[]} */
export function getEnumValues(choices) {
  if (Array.isArray(choices)) return [...choices];
  const numbers = Object.values(choices).filter((value) => typeof value === 'number');
  return Object.keys(choices).flatMap((key) => (numbers.includes(Number(key)) ? [] : [choices[key]]));
}
