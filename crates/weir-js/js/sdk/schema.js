// An immutable schema with zod's methods. Each builder method returns a schema with a new rule.

/** @import { Callback, Check, Json, Message, Rule } from './types.d.ts' */

import { buildFormatPattern, formats } from './formats.js';
import { convertZodSchema } from './from-zod.js';
import { buildJsonSchema } from './json-schema.js';
import { createDefaultRule, createLazyRule, createParser } from './rules.js';

/** @type {(value: any) => boolean} */
export const hasRule = (value) => value instanceof Schema || !!value?._zod?.def;

/** @type {(schema: any) => Rule} */
export function getRule(schema) {
  if (schema instanceof Schema) return schema.rule;
  if (hasRule(schema)) return convertZodSchema(schema);
  const hint = typeof schema === 'function' ? ': call it, as in `z.string()`' : '';
  throw new TypeError(`expected a schema, but got ${schema === undefined ? 'undefined' : `a ${typeof schema}`}${hint}`);
}

/** A field that is defined as a getter is evaluated lazily, which allows recursive schemas.
 * @type {(fields: Json) => Record<string, Rule>} */
export function buildShape(fields = {}) {
  const isGetter = (/** @type {string} */ key) => Object.getOwnPropertyDescriptor(fields, key)?.get;
  const readField = (/** @type {string} */ key) =>
    isGetter(key) ? createLazyRule(() => getRule(fields[key])) : getRule(fields[key]);
  return Object.fromEntries(Object.keys(fields).map((key) => [key, readField(key)]));
}

/** @type {(options: Message) => Check} */
function parseMessageOptions(options) {
  if (typeof options !== 'object') return { message: options };
  return {
    message: options.message ?? (typeof options.error === 'string' ? options.error : undefined),
    path: options.path,
  };
}

/** @type {(text: string) => string} */
const escapeRegExp = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');

export class Schema {
  /** @param {Rule} rule */
  constructor(rule) {
    this.rule = rule;
  }

  /** @type {(change: Partial<Rule>) => Schema} */
  #copyWith(change) {
    return new Schema({ ...this.rule, ...change });
  }

  /** @type {(method: string, ...types: string[]) => any} */
  #assertType(method, ...types) {
    if (types.includes(this.rule.type)) return this.rule;
    const hint = this.rule.inner && this.rule.type !== 'array' ? `: put it before \`.${this.rule.type}()\`` : '';
    throw new TypeError(`\`.${method}()\` is for a schema of type ${types.join(' or ')}, not ${this.rule.type}${hint}`);
  }

  /** @type {(check: Check, options?: Message) => Schema} */
  #addCheck(check, options) {
    return this.#copyWith({ checks: [...(this.rule.checks ?? []), { ...check, ...parseMessageOptions(options) }] });
  }

  /** @type {(method: string, keyword: string, bound: number, options?: Message) => Schema} */
  #addBound(method, keyword, bound, options) {
    this.#assertType(method, ...(keyword.endsWith('Length') ? ['string', 'array'] : ['number']));
    if (typeof bound !== 'number' || Number.isNaN(bound)) throw new TypeError(`\`.${method}()\` needs a number`);
    return Number.isFinite(bound) ? this.#addCheck({ keyword, bound }, options) : this;
  }

  /** @type {(method: string, check: Check, options?: Message) => Schema} */
  #addStringCheck(method, check, options) {
    this.#assertType(method, 'string');
    return this.#addCheck(check, options);
  }

  /** @type {(method: string, mask: Json | undefined, change: (rule: Rule, isSelected: boolean) => Rule | undefined) => Schema} */
  #mapFields(method, mask, change) {
    const { shape, rest, checks } = this.#assertType(method, 'object');
    if (checks) throw new TypeError(`\`.${method}()\` would drop this object's refinements: put it before them`);
    const unknownKey = Object.keys(mask ?? {}).find((key) => !Object.hasOwn(shape, key));
    if (unknownKey) throw new TypeError(`\`.${method}()\` names \`${unknownKey}\`, which the object does not have`);
    const fields = Object.keys(shape).map((key) => [key, change(shape[key], !mask || !!mask[key])]);
    return new Schema({ type: 'object', shape: Object.fromEntries(fields.filter(([, rule]) => rule)), rest });
  }

  static {
    /** @type {Record<string, (this: Schema, ...values: any[]) => unknown>} */
    const methods = {};
    for (const name of Object.keys(formats)) {
      methods[name] = function (options) {
        return this.#addStringCheck(
          name,
          { pattern: buildFormatPattern(name, typeof options === 'object' ? options : {}) },
          options,
        );
      };
    }
    const bounds = {
      gte: 'minimum',
      lte: 'maximum',
      gt: 'exclusiveMinimum',
      lt: 'exclusiveMaximum',
      multipleOf: 'multipleOf',
      step: 'multipleOf',
    };
    for (const [name, keyword] of Object.entries(bounds)) {
      methods[name] = function (bound, options) {
        return this.#addBound(name, keyword, bound, options);
      };
    }
    for (const [name, keyword] of Object.entries({
      nonnegative: bounds.gte,
      nonpositive: bounds.lte,
      positive: bounds.gt,
      negative: bounds.lt,
    })) {
      methods[name] = function (options) {
        return this.#addBound(name, keyword, 0, options);
      };
    }
    for (const name of ['trim', 'toLowerCase', 'toUpperCase', 'normalize']) {
      methods[name] = function () {
        return this.#addStringCheck(name, { rewrite: name, origin: new Error() });
      };
    }
    for (const name of ['readonly', 'brand', 'finite']) {
      methods[name] = function () {
        return this;
      };
    }
    Object.assign(Schema.prototype, methods);
  }

  /** @type {(bound: number, options?: Message) => Schema} */
  min(bound, options) {
    return this.#addBound('min', this.rule.type === 'number' ? 'minimum' : 'minLength', bound, options);
  }
  /** @type {(bound: number, options?: Message) => Schema} */
  max(bound, options) {
    return this.#addBound('max', this.rule.type === 'number' ? 'maximum' : 'maxLength', bound, options);
  }
  /** @type {(bound: number, options?: Message) => Schema} */
  length(bound, options) {
    return this.#addBound('length', 'minLength', bound, options).max(bound, options);
  }
  /** @param {Message} options */
  nonempty(options) {
    return this.#addBound('nonempty', 'minLength', 1, options);
  }
  /** @param {Message} [options] */
  int(options) {
    this.#assertType('int', 'number');
    return this.#addCheck({ keyword: 'integer' }, options);
  }
  safe() {
    return this.int();
  }

  /** @type {(pattern: RegExp, options?: Message) => Schema} */
  regex(pattern, options) {
    if (!(pattern instanceof RegExp)) throw new TypeError('`.regex()` needs a regular expression, such as /^v[0-9]+$/');
    return this.#addStringCheck('regex', { pattern }, options);
  }
  /** @type {(text: string, options?: Message) => Schema} */
  startsWith(text, options) {
    return this.regex(new RegExp(`^${escapeRegExp(text)}`), options);
  }
  /** @type {(text: string, options?: Message) => Schema} */
  endsWith(text, options) {
    return this.regex(new RegExp(`${escapeRegExp(text)}$`), options);
  }
  /** @type {(text: string, options?: any) => Schema} */
  includes(text, options) {
    return this.regex(
      new RegExp((options?.position ? `^[\\s\\S]{${options.position},}` : '') + escapeRegExp(text)),
      options,
    );
  }

  optional() {
    return new Schema({ type: 'optional', inner: this.rule });
  }
  nullable() {
    return new Schema({ type: 'nullable', inner: this.rule });
  }
  nullish() {
    return this.nullable().optional();
  }
  /** @param {unknown} value */
  default(value) {
    return new Schema(createDefaultRule(this.rule, typeof value === 'function' ? value() : value));
  }
  /** @param {unknown} value */
  prefault(value) {
    return this.default(this.parse(typeof value === 'function' ? value() : value));
  }
  /** @param {unknown} value */
  catch(value) {
    return new Schema({ type: 'catch', inner: this.rule, value, origin: new Error() });
  }
  unwrap() {
    return new Schema(this.#assertType('unwrap', 'optional', 'nullable', 'default', 'catch', 'array').inner);
  }
  array() {
    return new Schema({ type: 'array', inner: this.rule });
  }
  /** @param {unknown} other */
  or(other) {
    return new Schema({ type: 'union', parts: [this.rule, getRule(other)] });
  }
  /** @param {unknown} other */
  and(other) {
    return new Schema({ type: 'intersection', parts: [this.rule, getRule(other)] });
  }

  /** @type {(refine: Callback, options?: Message) => Schema} */
  refine(refine, options) {
    return this.#addCheck({ refine, origin: new Error() }, options);
  }
  /** @param {Callback} report */
  superRefine(report) {
    return this.#addCheck({ report, origin: new Error() });
  }
  /** @param {Callback} rewrite */
  overwrite(rewrite) {
    return this.#addCheck({ rewrite, origin: new Error() });
  }
  /** @param {Callback} value */
  transform(value) {
    return this.pipe(new Schema({ type: 'transform', value, origin: new Error() }));
  }
  /** @param {unknown} next */
  pipe(next) {
    return new Schema({ type: 'pipe', inner: this.rule, rest: getRule(next) });
  }

  /** @param {string} description */
  describe(description) {
    return this.meta({ description });
  }
  /** @param {Json} [fields] */
  meta(fields) {
    if (!fields) return this.rule.meta;
    const { id: _, ...meta } = fields;
    return this.#copyWith({ meta: { ...this.rule.meta, ...meta } });
  }
  get description() {
    return this.rule.meta?.description;
  }

  get shape() {
    /** @type {[string, Rule][]} */
    const fields = Object.entries(this.#assertType('shape', 'object').shape);
    return Object.fromEntries(fields.map(([key, rule]) => [key, new Schema(rule)]));
  }
  keyof() {
    return new Schema({ type: 'enum', values: Object.keys(this.shape) });
  }
  /** @param {Json} fields */
  extend(fields) {
    return this.#copyWith({
      shape: { ...this.#assertType('extend', 'object').shape, ...buildShape(fields) },
      meta: undefined,
    });
  }
  /** @param {Schema} other */
  merge(other) {
    return this.extend(other.shape).#copyWith({ rest: getRule(other).rest });
  }
  /** @param {Json} mask */
  pick(mask) {
    return this.#mapFields('pick', mask, (rule, isSelected) => (isSelected ? rule : undefined));
  }
  /** @param {Json} mask */
  omit(mask) {
    return this.#mapFields('omit', mask, (rule, isSelected) => (isSelected ? undefined : rule));
  }
  /** @param {Json} [mask] */
  partial(mask) {
    return this.#mapFields('partial', mask, (inner, isSelected) => (isSelected ? { type: 'optional', inner } : inner));
  }
  /** @param {Json} [mask] */
  required(mask) {
    /** @type {(rule: any) => Rule} */
    const unwrapOptional = ({ type, inner, ...outer }) => {
      if (type !== 'optional') return { type, inner, ...outer };
      const { checks = [], meta, ...innerFields } = unwrapOptional(inner);
      return { ...innerFields, checks: [...checks, ...(outer.checks ?? [])], meta: { ...meta, ...outer.meta } };
    };
    return this.#mapFields('required', mask, (rule, isSelected) => (isSelected ? unwrapOptional(rule) : rule));
  }
  /** @param {unknown} schema */
  catchall(schema) {
    this.#assertType('catchall', 'object');
    return this.#copyWith({ rest: schema ? getRule(schema) : undefined });
  }
  strict() {
    return this.catchall(new Schema({ type: 'never' }));
  }
  loose() {
    return this.catchall(new Schema({ type: 'any' }));
  }
  passthrough() {
    return this.loose();
  }
  strip() {
    return this.catchall(undefined);
  }

  /** @param {unknown} schema */
  rest(schema) {
    this.#assertType('rest', 'tuple');
    return this.#copyWith({ rest: getRule(schema) });
  }
  get element() {
    return new Schema(this.#assertType('element', 'array').inner);
  }
  /** @returns {any[]} */
  get options() {
    const { values, parts } = this.#assertType('options', 'enum', 'union');
    return values ?? parts.map((/** @type {Rule} */ part) => new Schema(part));
  }
  get enum() {
    return Object.fromEntries(this.options.map((value) => [value, value]));
  }
  get value() {
    return this.options[0];
  }
  /** @param {unknown[]} values */
  extract(values) {
    return this.#copyWith({ values: this.options.filter((value) => values.includes(value)) });
  }
  /** @param {unknown[]} values */
  exclude(values) {
    return this.#copyWith({ values: this.options.filter((value) => !values.includes(value)) });
  }

  /** @param {unknown} value */
  parse(value) {
    return createParser(this.rule).parse(value);
  }
  /** @param {unknown} value */
  safeParse(value) {
    return createParser(this.rule).safeParse(value);
  }
  /** @param {Json} [options] */
  toJSONSchema(options) {
    return buildJsonSchema(this.rule, options?.io ?? 'output').schema;
  }
}
