// Hooks that the loader calls: they record the source location of each literal, and convert schemas to JSON Schema.

/** @import { Callback, Json, Rule } from './types.d.ts' */

import { registerClosure, serializeClosure, serializeValidator } from './closures.js';
import { loadCommonJs } from './commonjs.js';
import { buildJsonSchema, createErrorAt, mayBeAbsent } from './json-schema.js';
import { getRule, hasRule } from './schema.js';

/** @type {WeakMap<object, number>} */
const literalIds = new WeakMap();
/** @type {WeakSet<object>} */
export const flows = new WeakSet();

/** The loader wraps each object and array literal in a flow's own files in a call to this hook.
 * @type {<T extends object>(literalId: number | undefined, value: T) => T} */
function registerLiteral(literalId, value) {
  if (literalId !== undefined) literalIds.set(value, literalId);
  return value;
}

// An error inside a library is reported at the flow's calling line, so the stack trace must include that frame.
Object.assign(Error, { stackTraceLimit: 64 });
Object.assign(globalThis, {
  $weirLiteral: registerLiteral,
  $weirClosure: registerClosure,
  $weirCommonJs: loadCommonJs,
});

/** @type {(value: object) => number | undefined} */
export const getLiteralId = (value) => literalIds.get(value);

/** @type {(value: any) => boolean} */
export const isFlow = (value) => flows.has(value);

/** Returns a copy of `fields` with `overrides` applied. The copy has the source location of `fields`.
 * @type {(fields: Json, overrides: Json) => Json} */
export const extendLiteral = (fields, overrides) =>
  registerLiteral(literalIds.get(fields), { ...fields, ...overrides });

/** @type {(value: any) => boolean} */
export const isSchema = (value) => hasRule(value) || !!value?.['~standard'];

/** @type {(schema: any) => Json} */
function convertStandardSchema(schema) {
  const { jsonSchema, vendor } = schema['~standard'];
  if (!jsonSchema)
    throw new Error(
      `this ${vendor} schema does not provide a JSON Schema: use zod 4, or the \`z\` that 'weir' exports`,
    );
  const { $schema: _, ...rest } = jsonSchema.input({ target: 'draft-2020-12' });
  return rest;
}

/** Converts a flow's `input` schema to input declarations (`slots`). If it has constraints or conversions that they
 * cannot express, `code` implements those, and `converted` is the schema of the converted inputs.
 * @type {(input: any) => Json} */
function convertInputs(input) {
  const createInputTypeError = () =>
    new Error('`input` must be an object schema, such as `z.object({ name: z.string() })`');
  /** @type {(schema: Json, optional: boolean) => Json} */
  const buildDeclaration = (schema, optional) =>
    optional && !('default' in schema) ? { ...schema, optional } : schema;
  if (!hasRule(input)) {
    const { properties, required = [], $defs } = convertStandardSchema(input);
    if (!properties) throw createInputTypeError();
    const declarations = Object.keys(properties).map((name) => [
      name,
      buildDeclaration({ ...properties[name], $defs }, !required.includes(name)),
    ]);
    return { slots: Object.fromEntries(declarations) };
  }
  let rule = getRule(input);
  let objectRule = rule;
  while (objectRule.type === 'pipe' && objectRule.inner) objectRule = objectRule.inner;
  if (!objectRule.shape) throw createInputTypeError();
  const fields = Object.entries(objectRule.shape);
  const declarations = Object.fromEntries(
    fields.map(([name, field]) => [name, buildDeclaration(buildJsonSchema(field).schema, mayBeAbsent(field))]),
  );
  // A secret's value is never passed to a step's code.
  const nonSecretShape = Object.fromEntries(fields.filter(([name]) => !declarations[name].secret));
  /** @type {(outer: any) => Rule} */
  const removeSecrets = (outer) =>
    outer === objectRule ? { ...objectRule, shape: nonSecretShape } : { ...outer, inner: removeSecrets(outer.inner) };
  rule = removeSecrets(rule);
  const { exact, converts } = buildJsonSchema(rule);
  // The result expressions below are hashed into flow digests. Do not change them.
  if (exact && !converts) return { slots: declarations };
  if (!converts) return { slots: declarations, code: serializeValidator(rule, '{ messages }') };
  const code = serializeValidator(rule, 'messages.length ? { messages } : { messages, data }');
  return { slots: declarations, code, converted: buildJsonSchema(rule, 'output').schema };
}

/** Escapes `${{`, which would start an expression under `with`.
 * @type {(text: string) => string} */
const escapeInterpolation = (text) => text.replaceAll('${{', () => '$${{');

/** @type {(code: Callback) => string} */
export const serializeCode = (code) => escapeInterpolation(serializeClosure(code));

/**
 * Converts the schema `value` to plain data, or returns undefined if `value` is not a schema. `key` is its property
 * name, and `parent` is the property name of the enclosing object.
 * @type {(value: object, parent: string, key: string) => Json | undefined}
 */
export function convertSchema(value, parent, key) {
  if (!isSchema(value)) return undefined;
  if (parent === '' && key === 'input') return convertInputs(value);
  const schema = hasRule(value) ? convertStepSchema(getRule(value), parent, key) : convertStandardSchema(value);
  return parent === 'with' ? JSON.parse(escapeInterpolation(JSON.stringify(schema))) : schema;
}

/** @type {(rule: Rule, parent: string, key: string) => Json} */
function convertStepSchema(rule, parent, key) {
  const { schema, exact, rewrite } = buildJsonSchema(rule);
  // Relay also stores a handoff exactly as the model returned it.
  if (rewrite && parent !== 'output') {
    throw createErrorAt(
      "a step's output is validated but never rewritten: transform it in an expression or a `js` step",
      rewrite.origin,
    );
  }
  if (key === 'schema') return exact ? schema : { ...schema, 'x-refine': serializeValidator(rule, 'messages') };
  if (!exact)
    throw new Error(
      'this schema has rules that run as code, so it must be the top-level schema of `input`, `schema` or `returns`',
    );
  return parent === 'inputs' && mayBeAbsent(rule) && !('default' in schema) ? { ...schema, optional: true } : schema;
}
