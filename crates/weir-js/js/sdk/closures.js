// Serializes a rule, including the flow's functions and their captured values, as one self-contained function.
//
// Invariant: the generated code behaves as the rule did when the definition finished evaluating, or an error is thrown.
//
// The generated code, including its wrapper text and `$` identifiers, is hashed into flow digests. Do not change it.

/** @import { Callback, Json, Rule } from './types.d.ts' */

import { checker } from './checker.js';
import { createErrorAt } from './json-schema.js';
import { getRule, hasRule } from './schema.js';
import { constants, z } from './z.js';

/** @type {WeakMap<Callback, { text: string, getCaptures: () => Json }>} */
const closures = new WeakMap();

/** The loader wraps each function in a flow's own files in a call to this hook.
 * @type {(text: string, getCaptures: () => Json, closure: Callback) => Callback} */
export function registerClosure(text, getCaptures, closure) {
  closures.set(closure, { text, getCaptures });
  return closure;
}

/** @param {unknown} value */
function getBuiltInName(value) {
  /** @type {Json} */
  const owners = {
    '': globalThis,
    'Number.': Number,
    'Math.': Math,
    'Array.': Array,
    'JSON.': JSON,
    'Object.': Object,
  };
  for (const [prefix, owner] of Object.entries(owners)) {
    const name = Object.getOwnPropertyNames(owner).find(
      (key) => Object.getOwnPropertyDescriptor(owner, key)?.value === value,
    );
    if (name) return prefix + name;
  }
}

/** Creates a serializer that converts values to JavaScript expressions and collects their declarations. */
function createSerializer() {
  /** @type {Map<unknown, string>} */
  const names = new Map();
  /** @type {string[]} */
  const declarations = [];
  /** @type {Set<unknown>} */
  let ancestors = new Set();
  /** @type {Error | undefined} */
  let origin;

  /** @type {(description: string) => never} */
  function throwUnserializable(description) {
    const help = 'It may use plain data, schemas, and functions defined in this package';
    throw createErrorAt(
      `this function cannot be serialized into the flow, because it uses ${description}. ${help}`,
      origin,
    );
  }

  /** A function's body runs after every declaration, so it may reference a value that is still being serialized.
   * @type {(key: unknown, buildBody: () => string) => string} */
  function declareFunction(key, buildBody) {
    const name = getVariableName(key);
    const outerAncestors = ancestors;
    ancestors = new Set();
    const text = buildBody();
    ancestors = outerAncestors;
    declarations.push(`function ${name}(...$values) { ${text} }`);
    return name;
  }

  /** @param {unknown} key */
  function getVariableName(key) {
    if (!names.has(key)) names.set(key, `$${names.size}`);
    return `${names.get(key)}`;
  }

  /** @type {(closure: Callback, label: string) => string} */
  function serializeFunction(closure, label) {
    const { text, getCaptures } = closures.get(closure) ?? {};
    if (!text || !getCaptures)
      return getBuiltInName(closure) ?? throwUnserializable(`${label}, a method, a class or a library's function`);
    return declareFunction(closure, () => {
      const bindings = Object.entries(getCaptures()).map(([name, value]) => {
        const isZodNamespace = value === z || (value?.NEVER !== undefined && value.ZodIssueCode !== undefined);
        if (isZodNamespace && new RegExp(`\\b${name}\\.(?!NEVER|ZodIssueCode)`).test(text))
          throwUnserializable(`\`${name}\` to build a schema inside it`);
        return `let ${name} = ${serializeValue(isZodNamespace ? constants : value, `\`${name}\``)}; `;
      });
      return `${bindings.join('')}return (${text})(...$values);`;
    });
  }

  /** @type {(fields: Json, serializeField: (value: any, key: string) => string) => string} */
  const serializeFields = (fields, serializeField) => {
    const definedFields = Object.entries(fields).filter(([, value]) => value !== undefined);
    const serializeKey = (/** @type {string} */ key) => (key === '__proto__' ? `['${key}']` : JSON.stringify(key));
    return `{${definedFields.map(([key, value]) => `${serializeKey(key)}:${serializeField(value, key)}`)}}`;
  };

  /** @type {(value: any, label: string) => string} */
  function serializeValue(value, label) {
    if (typeof value === 'symbol') throwUnserializable(`${label}, a symbol`);
    if (typeof value === 'string') return JSON.stringify(value);
    if (typeof value === 'bigint') return `${value}n`;
    if (Object(value) !== value || value instanceof RegExp) return `${value}`;
    if (ancestors.has(value)) throwUnserializable(`${label}, which has a circular reference`);
    if (names.has(value)) return getVariableName(value);
    if (typeof value === 'function') return serializeFunction(value, label);
    const name = getVariableName(value);
    ancestors.add(value);
    declarations.push(`const ${name} = ${serializeObject(value, label)};`);
    ancestors.delete(value);
    return name;
  }

  /** @type {(value: any, label: string) => string} */
  function serializeObject(value, label) {
    const serializeArray = (/** @type {any} */ items) =>
      `[${Array.from(items, (item) => serializeValue(item, label))}]`;
    if (hasRule(value)) return `$parser(${serializeRule(getRule(value))})`;
    if (Array.isArray(value)) return serializeArray(value);
    if (value instanceof Set) return `new Set(${serializeArray(value)})`;
    if (value instanceof Map) return `new Map(${serializeArray(value)})`;
    if (value instanceof Date) return `new Date(${value.getTime()})`;
    if (![Object.prototype, null].includes(Object.getPrototypeOf(value)))
      throwUnserializable(`${label}, an instance of a class`);
    return serializeFields(value, (field) => serializeValue(field, label));
  }

  /** Serializes a rule or one of its checks.
   * @type {(rule: any) => string} */
  function serializeRule({ meta: _, unchecked: __, origin: ruleOrigin, ...rule }) {
    origin = ruleOrigin ?? origin;
    if (rule.type === 'unsupported') throw createErrorAt(rule.value, ruleOrigin);
    return serializeFields(rule, (value, key) => {
      if (key === 'inner' || key === 'rest') return serializeRule(value);
      if (key === 'parts' || key === 'checks') return `[${value.map(serializeRule)}]`;
      if (key === 'shape') return serializeFields(value, serializeRule);
      if (/^async\b/.test(closures.get(value)?.text ?? '')) throwUnserializable('an async function');
      if (key !== 'target') return serializeValue(value, value?.name ? `\`${value.name}\`` : 'this function');
      return names.get(value()) ?? declareFunction(value(), () => `return ${serializeRule(value())};`);
    });
  }

  /** The text that this function wraps around `statements` is hashed into flow digests. Do not change it.
   * @type {(statements: string[]) => string} */
  const buildSource = (statements) => {
    const runtime = `${checker}`.replace(/\/\*\*.*?\*\//g, '').replace(/\n\s*/g, ' ');
    const body = [...declarations, ...statements].join('\n');
    return `($value) => {\n${body.includes('$parser(') ? `const $parser = (${runtime})();\n` : ''}${body}\n}`;
  };
  return { serializeValue, serializeRule, buildSource };
}

/** Returns the source of a function that validates a value against `rule`. The function returns `resultExpression`,
 * which may reference the checker's `data` and `messages`.
 * @type {(rule: Rule, resultExpression: string) => string} */
export function serializeValidator(rule, resultExpression) {
  const { serializeRule, buildSource } = createSerializer();
  return buildSource([
    `const { data, messages } = $parser(${serializeRule(rule)}).outcome($value);`,
    `return ${resultExpression};`,
  ]);
}

/** Returns the source for the `code` of a `js` step that was passed as a function.
 * @param {Callback} closure */
export function serializeClosure(closure) {
  const registration = closures.get(closure);
  if (registration && Object.keys(registration.getCaptures()).length === 0) return registration.text;
  const { serializeValue, buildSource } = createSerializer();
  return buildSource([`return ${serializeValue(closure, '`code`')}($value);`]);
}
