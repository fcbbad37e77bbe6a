// Converts a zod 4 schema to a rule. Zod's own JSON Schema output would silently drop refinements and regex flags.

/** @import { Check, Rule } from './types.d.ts' */

import { buildFormatPattern, formats } from './formats.js';
import {
  createDefaultRule,
  createLazyRule,
  createParser,
  createRecordRule,
  createUnsupportedRule,
  getEnumValues,
} from './rules.js';

/** @type {WeakMap<object, Rule>} */
const ruleCache = new WeakMap();

/** @type {(feature: string, alternative?: string) => never} */
function throwUnsupported(feature, alternative = "use `refine`, or the `z` that 'weir' exports") {
  throw new Error(`zod's ${feature} is not supported: ${alternative}`);
}

/** @type {(schema: any) => Rule} */
export function convertZodSchema(schema) {
  let rule = ruleCache.get(schema);
  if (rule) return rule;
  // A recursive schema resolves to this placeholder.
  ruleCache.set(
    schema,
    createLazyRule(() => convertZodSchema(schema)),
  );
  const { def } = schema._zod;
  const ownChecks = def.check ? [schema] : [];
  const checks = [...ownChecks, ...(def.checks ?? [])].flatMap((check) => convertCheck(check._zod.def));
  const { id: _, ...meta } = schema.meta?.() ?? {};
  rule = {
    ...convertType(def, schema),
    ...(checks.length ? { checks } : {}),
    ...(Object.keys(meta).length ? { meta } : {}),
  };
  ruleCache.set(schema, rule);
  return rule;
}

/** @type {(def: any, schema: any) => Rule} */
function convertType(def, schema) {
  const { type } = def;
  switch (type) {
    case 'string':
    case 'number':
    case 'boolean':
      return def.coerce ? { type, coerce: true } : { type };
    case 'null':
    case 'never':
      return { type };
    case 'any':
    case 'unknown':
    case 'custom':
      return { type: 'any' };
    case 'undefined':
    case 'void':
      return { type: 'enum', values: [undefined] };
    case 'literal':
      return { type: 'enum', values: def.values };
    case 'enum':
      return { type, values: getEnumValues(def.entries) };
    case 'template_literal':
      return {
        type: 'pipe',
        inner: { type: 'string', checks: [{ pattern: schema._zod.pattern }] },
        rest: { type: 'string' },
      };
    case 'optional':
    case 'nullable':
      return { type, inner: convertZodSchema(def.innerType) };
    case 'readonly':
      return { type: 'lazy', target: () => convertZodSchema(def.innerType) };
    case 'nonoptional':
      return convertZodSchema(def.innerType).type === 'optional'
        ? convertZodSchema(def.innerType.unwrap())
        : convertZodSchema(def.innerType);
    case 'default':
      return createDefaultRule(convertZodSchema(def.innerType), def.defaultValue);
    case 'prefault':
      return createDefaultRule(
        convertZodSchema(def.innerType),
        createParser(convertZodSchema(def.innerType)).parse(def.defaultValue),
      );
    case 'catch':
      return {
        type,
        inner: convertZodSchema(def.innerType),
        value: def.catchValue.length ? def.catchValue : def.catchValue(),
      };
    case 'transform':
      return { type, value: def.transform };
    case 'pipe':
      return def.transform
        ? throwUnsupported('codec')
        : { type, inner: convertZodSchema(def.in), rest: convertZodSchema(def.out) };
    case 'lazy':
      return createLazyRule(() => convertZodSchema(def.getter()));
    case 'union':
      return def.inclusive === false && !def.discriminator
        ? throwUnsupported('xor')
        : { type, parts: def.options.map(convertZodSchema) };
    case 'intersection':
      return { type, parts: [convertZodSchema(def.left), convertZodSchema(def.right)] };
    case 'array':
      return { type, inner: convertZodSchema(def.element) };
    case 'tuple':
      return { type, parts: def.items.map(convertZodSchema), rest: def.rest ? convertZodSchema(def.rest) : undefined };
    case 'record': {
      if (def.mode === 'loose') throwUnsupported('looseRecord', 'use `looseObject`');
      // zod 4.7 marks `partialRecord` with a flag, and zod 4.3 by removing the key type's values.
      const isPartial = def.partial || !def.keyType._zod.values;
      return createRecordRule(convertZodSchema(def.keyType), convertZodSchema(def.valueType), isPartial);
    }
    case 'object': {
      const shape = Object.fromEntries(Object.entries(def.shape).map(([key, field]) => [key, convertZodSchema(field)]));
      return { type, shape, rest: def.catchall && convertZodSchema(def.catchall) };
    }
    default:
      return createUnsupportedRule(`zod's \`${type}\``, 'describe the value with strings, numbers, lists and objects');
  }
}

/** @type {(def: any) => Check[]} */
function convertCheck(def) {
  const { minimum, maximum, length, value, inclusive, format } = def;
  switch (def.check) {
    case 'min_length':
      return [{ keyword: 'minLength', bound: minimum }];
    case 'max_length':
      return [{ keyword: 'maxLength', bound: maximum }];
    case 'length_equals':
      return ['minLength', 'maxLength'].map((keyword) => ({ keyword, bound: length }));
    case 'greater_than':
      return [{ keyword: inclusive ? 'minimum' : 'exclusiveMinimum', bound: value }];
    case 'less_than':
      return [{ keyword: inclusive ? 'maximum' : 'exclusiveMaximum', bound: value }];
    case 'multiple_of':
      return [{ keyword: 'multipleOf', bound: value }];
    case 'number_format':
      return format === 'safeint'
        ? [{ keyword: 'integer' }]
        : throwUnsupported(`\`${format}\``, 'use `int`, `min` and `max`');
    case 'string_format':
      if (Object.hasOwn(formats, format)) return [{ pattern: buildFormatPattern(format, def) }];
      return def.pattern ? [{ pattern: def.pattern }] : throwUnsupported(`\`${format}\` format`, 'use `regex`');
    case 'overwrite':
      return [{ rewrite: /^\(?\w+\)? ?=> ?\w+\.(trim|toLowerCase|toUpperCase)\(\)$/.exec(def.tx)?.[1] ?? def.tx }];
    case 'custom': {
      const message = def.error?.length === 0 ? def.error() : undefined;
      return def.fn ? [{ refine: def.fn, message, path: def.path }] : throwUnsupported('`superRefine` or `check`');
    }
    default:
      return throwUnsupported(`\`${def.check}\` check`);
  }
}
