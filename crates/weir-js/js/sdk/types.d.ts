// Types shared by the SDK's modules. The declarations that flows import are in ../weir.d.ts.

export type Callback = (...values: any[]) => any;
export type Json = Record<string, any>;
export type Path = (string | number)[];
export type Issue = { code: string; path: Path; message: string };
export type Message = string | { message?: string; error?: unknown; path?: Path } | undefined;

/** A schema as plain data. `type` determines which fields are set.
 * It is serialized into FlowSpecs, so its field names and their order are hashed into flow digests. */
export interface Rule {
  type: string;
  checks?: Check[];
  meta?: Json;
  coerce?: boolean;
  /** The wrapped rule, an array's items, a record's values, or the first stage of a pipe. */
  inner?: Rule;
  /** A union's alternatives, an intersection's operands, or a tuple's items. */
  parts?: Rule[];
  shape?: Record<string, Rule>;
  /** An object's additional properties, a tuple's additional items, a record's keys, or the second stage of a pipe. */
  rest?: Rule;
  values?: unknown[];
  /** A default value, the fallback of `catch`, or a transform function. */
  value?: any;
  /** True if the default value is not a valid output of `inner`. */
  unchecked?: boolean;
  /** Returns the rule that a lazy schema resolves to. */
  target?: () => Rule;
  /** Created when the flow defined this rule, so its stack trace has the source line. */
  origin?: Error;
}

/** One of: a JSON Schema keyword with its bound, a pattern, a predicate, an issue reporter, or a rewrite.
 * Serialized into FlowSpecs, like `Rule`. */
export interface Check {
  keyword?: string;
  bound?: number;
  pattern?: RegExp;
  format?: string;
  refine?: Callback;
  report?: Callback;
  rewrite?: string | Callback;
  message?: string;
  path?: Path;
  origin?: Error;
}
