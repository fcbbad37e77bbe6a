// Validates and converts a value like zod's `parse`.
//
// Invariant: `checker` references nothing outside itself, because its source text is copied into the FlowSpec of any
// flow whose schemas have constraints that JSON Schema cannot express.

/** @import { Issue, Path, Rule } from './types.d.ts' */

// Do not edit this function: its identifiers, messages and formatting are hashed into flow digests.
export function checker() {
  /** @type {(value: any) => string} */
  const kindOf = (value) => (value === null ? 'null' : Array.isArray(value) ? 'array' : typeof value);
  /** @type {(value: number, step: number) => boolean} */
  const divides = (value, step) =>
    Number((value / step).toPrecision(15)) % 1 === 0 && (step % 1 > 0 || !(value % step));
  /** @type {Record<string, [(value: any, bound: number) => boolean, string]>} */
  const keywords = {
    minLength: [(value, bound) => value.length >= bound, 'its length must be at least'],
    maxLength: [(value, bound) => value.length <= bound, 'its length must be at most'],
    minimum: [(value, bound) => value >= bound, 'it must be at least'],
    maximum: [(value, bound) => value <= bound, 'it must be at most'],
    exclusiveMinimum: [(value, bound) => value > bound, 'it must be more than'],
    exclusiveMaximum: [(value, bound) => value < bound, 'it must be less than'],
    multipleOf: [divides, 'it must be a multiple of'],
    integer: [Number.isSafeInteger, 'it must be a whole number'],
  };

  /** @type {(rule: any, given: any, path: Path, issues: Issue[]) => any} */
  function read(rule, given, path, issues) {
    const before = issues.length;
    /** @type {(issue: any) => void} */
    const addIssue = (issue) => {
      const message = typeof issue === 'string' ? issue : (issue.message ?? 'it is not valid');
      issues.push({ code: issue.code ?? 'custom', path: [...path, ...(issue.path ?? [])], message });
    };
    let value = readType(rule, given, path, issues, addIssue);
    for (const check of rule.checks ?? []) {
      if (issues.length > before) break;
      const { keyword, bound, pattern, refine, report, rewrite } = check;
      /** @type {(message: string) => void} */
      const miss = (message) => addIssue({ message: check.message ?? message, path: check.path });
      if (rewrite) value = typeof rewrite === 'string' ? value[rewrite]() : rewrite(value);
      else if (report) report(value, { value, addIssue });
      else if (refine) refine(value) || miss('it does not pass its refinement');
      else if (pattern) value.search(pattern) >= 0 || miss(`it must match ${pattern}`);
      else keywords[keyword][0](value, bound) || miss(`${keywords[keyword][1]} ${bound ?? ''}`.trim());
    }
    return value;
  }

  /** @type {(rule: any, given: any, path: Path, issues: Issue[], miss: (issue: any) => void) => any} */
  function readType(rule, given, path, issues, miss) {
    const { type, inner, parts, shape, rest } = rule;
    const before = issues.length;
    /** @type {(next: Rule, value: any) => any} */
    const here = (next, value) => read(next, value, path, issues);
    /** @type {(next: Rule, key: string | number) => any} */
    const at = (next, key) => read(next, Object.hasOwn(given, key) ? given[key] : undefined, [...path, key], issues);
    /** @type {(next: Rule, value: any) => [any] | undefined} */
    const attempt = (next, value) => {
      /** @type {Issue[]} */
      const found = [];
      const result = read(next, value, path, found);
      return found.length ? undefined : [result];
    };
    const fallback = () => (typeof rule.value === 'function' ? rule.value({ value: given }) : rule.value);
    /** @type {(entries: any[][]) => object} */
    const present = (entries) => Object.fromEntries(entries.filter((entry) => entry[1] !== undefined));

    switch (type) {
      case 'any':
        return given;
      case 'never':
        return miss('it is not allowed');
      case 'lazy':
        return here(rule.target(), given);
      case 'enum':
        return rule.values.includes(given) ? given : miss(`it must be one of ${JSON.stringify(rule.values)}`);
      case 'optional':
        return given === undefined ? (inner.type === 'default' ? here(inner, given) : given) : here(inner, given);
      case 'nullable':
        return given === null ? given : here(inner, given);
      case 'default':
        return given === undefined ? fallback() : here(inner, given);
      case 'catch':
        return (attempt(inner, given) ?? [fallback()])[0];
      case 'transform':
        return rule.value(given, { value: given, addIssue: miss });
      case 'pipe': {
        const first = here(inner, given);
        return issues.length > before ? first : here(rest, first);
      }
      case 'union':
        for (const part of parts) {
          const result = attempt(part, given);
          if (result) return result[0];
        }
        return miss('it fits none of the alternatives');
      case 'intersection': {
        const sides = [here(parts[0], given), here(parts[1], given)];
        return kindOf(given) === 'object' ? { ...sides[0], ...sides[1] } : sides[0];
      }
    }

    const kind = type === 'tuple' ? 'array' : type === 'record' ? 'object' : type;
    const value = !rule.coerce ? given : kind === 'number' ? Number(given) : kind === 'string' ? `${given}` : !!given;
    if (kindOf(value) !== kind || (kind === 'number' && !Number.isFinite(value))) {
      return miss({
        code: 'invalid_type',
        message: given === undefined ? 'it is required' : `it must be of type ${kind}`,
      });
    }
    if (kind === 'array') {
      const length = Math.max(value.length, parts?.length ?? 0);
      const items = Array.from({ length }, (_, index) =>
        at(parts?.[index] ?? inner ?? rest ?? { type: 'never' }, index),
      );
      return items.filter((item, index) => index < value.length || item !== undefined);
    }
    if (kind !== 'object') return value;
    if (!shape)
      return present(Object.keys(value).map((key) => [read(rest, key, [...path, key], issues), at(inner, key)]));
    const others = rest ? Object.keys(value).filter((key) => !Object.hasOwn(shape, key)) : [];
    return present([
      ...Object.keys(shape).map((key) => [key, at(shape[key], key)]),
      ...others.map((key) => [key, at(rest, key)]),
    ]);
  }

  /** @param {Rule} rule */
  return (rule) => {
    /** @param {unknown} value */
    const outcome = (value) => {
      /** @type {Issue[]} */
      const issues = [];
      const data = read(rule, value, [], issues);
      const messages = issues.map(({ path, message }) => (path.length ? `\`${path.join('.')}\`: ${message}` : message));
      return { data, issues, messages };
    };
    /** @param {unknown} value */
    const safeParse = (value) => {
      const { data, issues, messages } = outcome(value);
      const error = issues.length
        ? Object.assign(new Error(messages.join('; ')), { name: 'ZodError', issues })
        : undefined;
      return error ? { success: false, error } : { success: true, data };
    };
    /** @param {unknown} value */
    const parse = (value) => {
      const { data, error } = safeParse(value);
      if (error) throw error;
      return data;
    };
    return { outcome, safeParse, parse };
  };
}
