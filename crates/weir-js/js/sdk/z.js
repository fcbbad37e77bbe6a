// The constructors of `z`, with the same names as zod's.

/** @import { Callback, Json, Message, Rule } from './types.d.ts' */

import { formats } from './formats.js';
import { createLazyRule, createRecordRule, createUnsupportedRule, getEnumValues } from './rules.js';
import { buildShape, getRule, Schema } from './schema.js';

/** @type {(rule: Rule) => any} */
const createSchema = (rule) => new Schema(rule);
/** @type {(type: string, coerce?: true) => () => any} */
const createTypeBuilder = (type, coerce) => () => createSchema(coerce ? { type, coerce } : { type });
/** @type {(name: string) => (options: unknown) => Schema} */
const createFormatBuilder = (name) => (options) => createTypeBuilder('string')()[name](options);
/** @type {(name: string, alternative: string) => () => Schema} */
const createUnsupportedBuilder = (name, alternative) => () => {
  // Chained methods return the same unsupported schema.
  const schema = createSchema(createUnsupportedRule(`\`z.${name}()\``, alternative));
  return Object.assign(schema, { min: () => schema, max: () => schema, positive: () => schema });
};
/** @type {(parts: unknown[]) => Schema} */
const union = (parts) => createSchema({ type: 'union', parts: parts.map(getRule) });
/** @type {(choices: unknown) => Schema} */
const createEnum = (choices) => createSchema({ type: 'enum', values: getEnumValues(choices) });
/** @type {(fields: Json) => Schema} */
const object = (fields) => createSchema({ type: 'object', shape: buildShape(fields) });
/** @type {(value: Callback) => Schema} */
const transform = (value) => createSchema({ type: 'transform', value, origin: new Error() });
/** @type {(name: string) => (schema: unknown, ...rest: unknown[]) => any} */
const createMethodDelegate =
  (name) =>
  (schema, ...rest) =>
    createSchema(getRule(schema))[name](...rest);
const DATE_ALTERNATIVE = 'use `z.iso.datetime()` or `z.iso.date()`';

/** The members of `z` that a refinement may use. They are serialized into FlowSpecs. */
export const constants = { NEVER: null, ZodIssueCode: { custom: 'custom' } };

export const z = {
  ...constants,
  ...Object.fromEntries(Object.keys(formats).map((name) => [name, createFormatBuilder(name)])),
  iso: {
    date: createFormatBuilder('date'),
    time: createFormatBuilder('time'),
    datetime: createFormatBuilder('datetime'),
    duration: createFormatBuilder('duration'),
  },
  string: createTypeBuilder('string'),
  number: createTypeBuilder('number'),
  int: () => createTypeBuilder('number')().int(),
  int32: () =>
    createTypeBuilder('number')()
      .int()
      .min(-(2 ** 31))
      .max(2 ** 31 - 1),
  uint32: () =>
    createTypeBuilder('number')()
      .int()
      .min(0)
      .max(2 ** 32 - 1),
  boolean: createTypeBuilder('boolean'),
  null: createTypeBuilder('null'),
  any: createTypeBuilder('any'),
  unknown: createTypeBuilder('any'),
  json: createTypeBuilder('any'),
  never: createTypeBuilder('never'),
  undefined: () => createEnum([undefined]),
  coerce: {
    string: createTypeBuilder('string', true),
    number: createTypeBuilder('number', true),
    boolean: createTypeBuilder('boolean', true),
    date: createUnsupportedBuilder('coerce.date', DATE_ALTERNATIVE),
    bigint: createUnsupportedBuilder('coerce.bigint', 'use `z.coerce.number()`'),
  },
  /** @param {unknown} value */
  literal: (value) => createEnum([value].flat()),
  enum: createEnum,
  nativeEnum: createEnum,
  object,
  /** @param {Json} fields */
  strictObject: (fields) => object(fields).strict(),
  /** @param {Json} fields */
  looseObject: (fields) => object(fields).loose(),
  /** @type {(parts: unknown[], rest?: unknown) => Schema} */
  tuple: (parts, rest) =>
    createSchema({ type: 'tuple', parts: parts.map(getRule), rest: rest instanceof Schema ? rest.rule : undefined }),
  /** @type {(keys: unknown, values?: unknown) => Schema} */
  record: (keys, values) =>
    createSchema(
      values
        ? createRecordRule(getRule(keys), getRule(values), false)
        : createRecordRule({ type: 'string' }, getRule(keys), false),
    ),
  /** @type {(keys: unknown, values: unknown) => Schema} */
  partialRecord: (keys, values) => createSchema(createRecordRule(getRule(keys), getRule(values), true)),
  union,
  /** @type {(key: string, parts: unknown[]) => Schema} */
  discriminatedUnion: (_key, parts) => union(parts),
  /** @param {() => unknown} getSchema */
  lazy: (getSchema) => createSchema(createLazyRule(() => getRule(getSchema()))),
  transform,
  /** @type {(prepare: Callback, schema: unknown) => Schema} */
  preprocess: (prepare, schema) => transform(prepare).pipe(schema),
  /** @type {(test?: Callback, options?: Message) => Schema} */
  custom: (test, options) => (test ? createTypeBuilder('any')().refine(test, options) : createTypeBuilder('any')()),
  array: createMethodDelegate('array'),
  intersection: createMethodDelegate('and'),
  optional: createMethodDelegate('optional'),
  nullable: createMethodDelegate('nullable'),
  nullish: createMethodDelegate('nullish'),
  pipe: createMethodDelegate('pipe'),
  keyof: createMethodDelegate('keyof'),
  toJSONSchema: createMethodDelegate('toJSONSchema'),
  date: createUnsupportedBuilder('date', DATE_ALTERNATIVE),
  bigint: createUnsupportedBuilder('bigint', 'use `z.int()`, or a string'),
  map: createUnsupportedBuilder('map', 'use `z.record()`'),
  set: createUnsupportedBuilder('set', 'use `z.array()`'),
  instanceof: createUnsupportedBuilder('instanceof', 'use `z.object()`'),
};
