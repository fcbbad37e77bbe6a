// Converts a rule to JSON Schema.
//
// Invariant: the schema accepts every value that the rule accepts. If it also accepts other values, the result has
// `exact: false`, and the rule must be evaluated as well.

/** @import { Check, Json, Rule } from './types.d.ts' */

/** @type {(message: string, origin: Error | undefined) => Error} */
export const createErrorAt = (message, origin) => Object.assign(origin ?? new Error(), { message });

/** Whether an object may omit a field that has `rule`.
 * @type {(rule: any, side?: string, depth?: number) => boolean} */
export function mayBeAbsent(rule, side = 'input', depth = 0) {
  /** @type {(next: Rule) => boolean} */
  const recurse = (next) => depth < 32 && mayBeAbsent(next, side, depth + 1);
  switch (rule.type) {
    case 'optional':
      return side === 'input' || rule.inner.type !== 'default';
    case 'any':
    case 'transform':
      return true;
    case 'default':
    case 'catch':
      return side === 'input' || rule.value === undefined;
    case 'nullable':
      return recurse(rule.inner);
    case 'pipe':
      return recurse(side === 'input' ? rule.inner : rule.rest);
    case 'lazy':
      return recurse(rule.target());
    case 'union':
      return rule.parts.some(recurse);
    case 'enum':
      return rule.values.includes(undefined);
    default:
      return side === 'input' && !!rule.coerce && rule.type !== 'number';
  }
}

/** Returns the source of `pattern` with inline flags, or undefined if its meaning depends on the regex engine.
 * @param {RegExp} pattern */
function toPortablePattern({ source, flags }) {
  try {
    new RegExp(source, 'u');
  } catch {
    return undefined;
  }
  const classes = source.replace(/\\./g, '_').match(/\[[^\]]*\]/g) ?? [];
  const isEngineSpecific =
    classes.some((text) => /^\[\^?\]|.\[|&&|~~|--/.test(text)) || /\\[0-9bBck]|\\u[dD][89abAB]/.test(source);
  if (isEngineSpecific || /[msvy]/.test(flags)) return undefined;
  return flags.includes('i') ? `(?i:${source})` : source;
}

/** @type {(schema: Json, check: Check) => boolean} */
function addCheck(schema, { keyword, bound = 0, pattern }) {
  if (schema.type === undefined || (!pattern && !keyword)) return false;
  const name = pattern ? 'pattern' : schema.type === 'array' ? `${keyword}`.replace('Length', 'Items') : `${keyword}`;
  const keywordValue = pattern ? toPortablePattern(pattern) : bound;
  if (keywordValue === undefined) return false;
  if (name === 'integer') schema.type = 'integer';
  else if (!(name in schema)) schema[name] = keywordValue;
  else if (/min/i.test(name)) schema[name] = Math.max(schema[name], bound);
  else if (/max/i.test(name)) schema[name] = Math.min(schema[name], bound);
  else schema.allOf = [...(schema.allOf ?? []), { [name]: keywordValue }];
  return true;
}

/** @param {unknown[]} choices */
function buildEnumSchema(choices) {
  const values = choices.filter((value) => value !== undefined);
  if (values.length === 0) return { not: {} };
  const types = new Set(values.map((value) => (value === null ? 'null' : typeof value)));
  const type = types.size === 1 ? { type: [...types][0] } : {};
  return values.length === 1 ? { ...type, const: values[0] } : { ...type, enum: values };
}

/**
 * Builds the JSON Schema of the values that `root` accepts (`side` is `input`) or returns (`side` is `output`).
 *
 * `exact` is false if the rule rejects some values that the schema accepts. `converts` is true if the rule's output may
 * differ from its input, and `rewrite` is then the first transform that changes the value, if any.
 * @param {Rule} root
 * @param {string} side
 */
export function buildJsonSchema(root, side = 'input') {
  /** @type {{ exact: boolean, converts: boolean, rewrite?: { origin?: Error } }} */
  const result = { exact: true, converts: false };
  /** @type {Map<Rule, string>} */
  const names = new Map();
  /** @type {Set<Rule>} */
  const ancestors = new Set();
  /** @type {Json} */
  const definitions = {};
  const isInput = side === 'input';
  /** @type {(rewrite: { origin?: Error }) => void} */
  const recordRewrite = (rewrite) => {
    Object.assign(result, { exact: false, converts: true, rewrite: result.rewrite ?? rewrite });
  };

  /** @type {(rule: Rule) => Json} */
  function convertRule(rule) {
    if (ancestors.has(rule) && !names.has(rule)) names.set(rule, `schema${names.size}`);
    if (names.has(rule)) return { $ref: `#/$defs/${names.get(rule)}` };
    ancestors.add(rule);
    let schema = convertType(rule);
    ancestors.delete(rule);
    const checks = rule.checks ?? [];
    const rewriteIndexes = checks.flatMap((check, index) => (check.rewrite ? [index] : []));
    checks.forEach((check, index) => {
      if (check.rewrite) recordRewrite(check);
      const isApplicable = rewriteIndexes.every((rewriteIndex) =>
        isInput ? index < rewriteIndex : index > rewriteIndex,
      );
      if (!(isApplicable && addCheck(schema, check))) result.exact = false;
    });
    if (rule.coerce && isInput) {
      Object.assign(result, { exact: false, converts: true });
      schema = { anyOf: [schema, {}] };
    }
    Object.assign(schema, rule.meta);
    const name = names.get(rule);
    if (name) definitions[name] = schema;
    return name ? convertRule(rule) : schema;
  }

  /** @type {(rule: any) => Json} */
  function convertType(rule) {
    const { type, inner, parts, shape, rest } = rule;
    /** @type {(schema: Json) => any} */
    const simplifySchema = (schema) =>
      Object.keys(schema).length === 0 ? true : rest?.type === 'never' ? false : schema;
    switch (type) {
      case 'any':
        return {};
      case 'never':
        return { not: {} };
      case 'unsupported':
        throw createErrorAt(rule.value, rule.origin);
      case 'lazy':
        return convertRule(rule.target());
      case 'enum':
        return buildEnumSchema(rule.values);
      case 'optional':
        return convertRule(inner);
      case 'nullable':
        return buildAnyOf(convertRule(inner), { type: 'null' });
      case 'default':
        return isInput ? { ...convertRule(inner), ...buildDefaultKeyword(rule) } : convertRule(inner);
      case 'catch': {
        const { exact } = result;
        const schema = convertRule(inner);
        Object.assign(result, { exact, converts: true });
        return isInput ? buildAnyOf(schema, {}) : rule.value === null ? buildAnyOf(schema, { type: 'null' }) : schema;
      }
      case 'transform':
        recordRewrite(rule);
        return {};
      case 'pipe': {
        const [first, second] = [convertRule(inner), convertRule(rest)];
        result.exact = false;
        return isInput ? first : second;
      }
      case 'union':
        return parts.every((/** @type {Rule} */ part) => part.type === 'enum' && !part.meta && !part.checks)
          ? buildEnumSchema(parts.flatMap((/** @type {Rule} */ part) => part.values))
          : { anyOf: parts.map(convertRule) };
      case 'intersection':
        return { allOf: parts.map(convertRule) };
      case 'array':
        return { type, ...(inner.type !== 'any' || inner.checks ? { items: convertRule(inner) } : {}) };
      case 'tuple': {
        const minItems = parts.findLastIndex((/** @type {Rule} */ part) => !mayBeAbsent(part, side)) + 1;
        const prefixKeyword = parts.length ? { prefixItems: parts.map(convertRule) } : {};
        return { type: 'array', ...prefixKeyword, items: rest ? convertRule(rest) : false, minItems };
      }
      case 'record': {
        const keys = convertRule(rest);
        const propertyNamesKeyword = JSON.stringify(keys) === '{"type":"string"}' ? {} : { propertyNames: keys };
        const values = convertRule(inner);
        return {
          type: 'object',
          ...propertyNamesKeyword,
          additionalProperties: Object.keys(values).length ? values : true,
        };
      }
      case 'object': {
        const keys = Object.keys(shape);
        const required = keys.filter((key) => !mayBeAbsent(shape[key], side));
        return {
          type,
          properties: Object.fromEntries(keys.map((key) => [key, convertRule(shape[key])])),
          ...(required.length ? { required } : {}),
          ...(rest ? { additionalProperties: simplifySchema(convertRule(rest)) } : {}),
        };
      }
      default:
        return { type };
    }
  }

  /** Unlike zod, Weir validates a default against its schema, and applies defaults only inside objects and arrays.
   * The rule applies the other defaults.
   * @type {(rule: any) => Json} */
  function buildDefaultKeyword(rule) {
    const isValidDefault = rule.value !== undefined && !rule.unchecked;
    const isAppliedByWeir = [...ancestors].every(({ type }) =>
      ['object', 'array', 'optional', 'default', 'lazy'].includes(type),
    );
    result.converts ||= !(isValidDefault && isAppliedByWeir);
    return isValidDefault ? { default: rule.value } : {};
  }

  const schema = convertRule(root);
  return { ...result, schema: names.size ? { ...schema, $defs: definitions } : schema };
}

/** Builds the union of two schemas, and hoists the first one's `description` and `default` to the top level.
 * @type {(schema: Json, other: Json) => Json} */
function buildAnyOf({ description, default: defaultValue, ...schema }, other) {
  const annotations = Object.entries({ description, default: defaultValue }).filter(([, value]) => value !== undefined);
  return { anyOf: [schema, other], ...Object.fromEntries(annotations) };
}
