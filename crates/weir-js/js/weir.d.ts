// The types of the module `weir`, which is built into the `weir` binary. Generate this file with `weir types`.

declare module 'weir' {
  export namespace z {
    type infer<S extends ZodType> = S['_output'];
    type output<S extends ZodType> = S['_output'];
    type Message = string | { message?: string; error?: string };
    type Primitive = string | number | boolean | null;
    type Shape = { readonly [key: string]: any };
    type Issue = { code?: string; message?: string; path?: (string | number)[]; input?: unknown };
    type RefinementCtx = { addIssue(issue: string | Issue): void };
    type ZodTypeAny = ZodType<any>;
    type ZodSchema<T = unknown> = ZodType<T>;
    type Flat<T> = { [K in keyof T]: T[K] } & {};
    type Fields<S extends Shape> = {
      -readonly [K in keyof S as S[K] extends { _optional: true } ? never : K]: S[K]['_output'];
    } & { -readonly [K in keyof S as S[K] extends { _optional: true } ? K : never]?: S[K]['_output'] };
    type Mask<S> = { [K in keyof S]?: true };
    type TimeOptions = { precision?: number; message?: string };
    type DateTimeOptions = TimeOptions & { offset?: boolean; local?: boolean };

    interface ZodType<out T = unknown> {
      /** Exists only at the type level, with no runtime value. */
      readonly _output: T;
      readonly description: string | undefined;
      optional(): ZodOptional<this>;
      nullable(): ZodType<T | null>;
      nullish(): ZodOptional<ZodType<T | null>>;
      default(value: Exclude<this['_output'], undefined> | (() => this['_output'])): ZodType<Exclude<T, undefined>>;
      prefault(value: unknown): ZodType<Exclude<T, undefined>>;
      /** Accepts any value, and returns `value` instead of one that fails validation. */
      catch(value: this['_output'] | (() => this['_output'])): ZodType<T>;
      array(): ZodArray<this>;
      or<S extends ZodType>(other: S): ZodType<T | S['_output']>;
      and<S extends ZodType>(other: S): ZodType<T & S['_output']>;
      /** `test` is serialized into the flow with its captured values, and runs whenever a value is validated. */
      refine(test: (value: T) => unknown, message?: string | (Exclude<Message, string> & Pick<Issue, 'path'>)): this;
      superRefine(report: (value: T, context: RefinementCtx) => void): this;
      overwrite(change: (value: T) => this['_output']): this;
      transform<U>(change: (value: T, context: RefinementCtx) => U): ZodType<U>;
      pipe<S extends ZodType>(next: S): S;
      describe(description: string): this;
      /** JSON Schema annotations. `secret: true` reads an input from the environment, and encrypts a returned field. */
      meta(fields: { description?: string; title?: string; secret?: boolean; [keyword: string]: unknown }): this;
      readonly(): this;
      brand<_Name>(): this;
      parse(value: unknown): T;
      safeParse(value: unknown): { success: true; data: T } | { success: false; error: Error & { issues: Issue[] } };
      toJSONSchema(options?: { io?: 'input' | 'output' }): Record<string, unknown>;
    }

    interface Sized {
      min(length: number, message?: Message): this;
      max(length: number, message?: Message): this;
      length(length: number, message?: Message): this;
      nonempty(message?: Message): this;
    }

    interface ZodString extends ZodType<string>, Sized {
      regex(pattern: RegExp, message?: Message): this;
      startsWith(text: string, message?: Message): this;
      endsWith(text: string, message?: Message): this;
      includes(text: string, message?: Message): this;
      lowercase(message?: Message): this;
      uppercase(message?: Message): this;
      email(message?: Message): this;
      url(message?: Message): this;
      uuid(message?: Message): this;
      ulid(message?: Message): this;
      cuid(message?: Message): this;
      cuid2(message?: Message): this;
      nanoid(message?: Message): this;
      base64(message?: Message): this;
      ipv4(message?: Message): this;
      ipv6(message?: Message): this;
      date(message?: Message): this;
      time(options?: string | TimeOptions): this;
      datetime(options?: string | DateTimeOptions): this;
      duration(message?: Message): this;
      trim(): this;
      toLowerCase(): this;
      toUpperCase(): this;
      normalize(): this;
    }

    interface ZodNumber extends ZodType<number> {
      min(bound: number, message?: Message): this;
      max(bound: number, message?: Message): this;
      gt(bound: number, message?: Message): this;
      gte(bound: number, message?: Message): this;
      lt(bound: number, message?: Message): this;
      lte(bound: number, message?: Message): this;
      multipleOf(step: number, message?: Message): this;
      int(message?: Message): this;
      positive(message?: Message): this;
      negative(message?: Message): this;
      nonnegative(message?: Message): this;
      nonpositive(message?: Message): this;
      finite(): this;
      safe(): this;
    }

    interface ZodOptional<S extends ZodType> extends ZodType<S['_output'] | undefined> {
      readonly _optional: true;
      unwrap(): S;
    }

    interface ZodArray<S extends ZodType> extends ZodType<S['_output'][]>, Sized {
      readonly element: S;
    }

    interface ZodTuple<T extends unknown[]> extends ZodType<T> {
      rest<S extends ZodType>(rest: S): ZodType<[...T, ...S['_output'][]]>;
    }

    interface ZodEnum<T> extends ZodType<T> {
      readonly options: T[];
      readonly enum: { [K in T & string]: K };
      extract<const U extends T>(values: readonly U[]): ZodEnum<U>;
      exclude<const U extends T>(values: readonly U[]): ZodEnum<Exclude<T, U>>;
    }

    interface ZodObject<S extends Shape = Shape> extends ZodType<Flat<Fields<S>>> {
      readonly shape: S;
      keyof(): ZodEnum<keyof S & string>;
      extend<M extends Shape>(more: M): ZodObject<Omit<S, keyof M> & M>;
      merge<M extends Shape>(other: ZodObject<M>): ZodObject<Omit<S, keyof M> & M>;
      pick<M extends Mask<S>>(mask: M): ZodObject<Pick<S, keyof M & keyof S>>;
      omit<M extends Mask<S>>(mask: M): ZodObject<Omit<S, keyof M>>;
      partial<M extends Mask<S> = Required<Mask<S>>>(
        mask?: M,
      ): ZodObject<{ [K in keyof S]: K extends keyof M ? ZodOptional<S[K]> : S[K] }>;
      required<M extends Mask<S> = Required<Mask<S>>>(
        mask?: M,
      ): ZodObject<{ [K in keyof S]: K extends keyof M ? ZodType<Exclude<S[K]['_output'], undefined>> : S[K] }>;
      catchall(others: ZodType): this;
      strict(): this;
      loose(): this;
      passthrough(): this;
      strip(): this;
    }

    type Format = (message?: Message) => ZodString;
    type Outputs<P extends readonly ZodType[]> = { -readonly [K in keyof P]: P[K]['_output'] };
  }

  /** Schema constructors, with the same names as zod's. */
  export const z: {
    [format in
      | 'string'
      | 'email'
      | 'url'
      | 'uuid'
      | 'uuidv4'
      | 'uuidv7'
      | 'guid'
      | 'ulid'
      | 'cuid'
      | 'cuid2']: z.Format;
  } & {
    [format in 'nanoid' | 'hex' | 'e164' | 'base64' | 'base64url' | 'hostname' | 'ipv4' | 'ipv6' | 'cidrv4']: z.Format;
  } & { [name in 'number' | 'int' | 'int32' | 'uint32']: (message?: z.Message) => z.ZodNumber } & {
    iso: {
      date: z.Format;
      duration: z.Format;
      time(options?: z.TimeOptions): z.ZodString;
      datetime(options?: z.DateTimeOptions): z.ZodString;
    };
    coerce: { string(): z.ZodString; number(): z.ZodNumber; boolean(): z.ZodType<boolean> };
    boolean(message?: z.Message): z.ZodType<boolean>;
    null(): z.ZodType<null>;
    undefined(): z.ZodType<undefined>;
    any(): z.ZodType<any>;
    unknown(): z.ZodType;
    json(): z.ZodType;
    never(): z.ZodType<never>;
    literal<const T extends z.Primitive>(value: T | readonly T[]): z.ZodType<T> & { readonly value: T };
    enum<const T extends string>(values: readonly T[], message?: z.Message): z.ZodEnum<T>;
    enum<const T extends Record<string, string | number>>(values: T): z.ZodEnum<T[keyof T]>;
    nativeEnum<T extends Record<string, string | number>>(values: T): z.ZodEnum<T[keyof T]>;
    object<S extends z.Shape>(shape: S): z.ZodObject<S>;
    strictObject<S extends z.Shape>(shape: S): z.ZodObject<S>;
    looseObject<S extends z.Shape>(shape: S): z.ZodObject<S>;
    array<S extends z.ZodType>(element: S): z.ZodArray<S>;
    tuple<const P extends readonly z.ZodType[]>(positions: P, rest?: z.ZodType): z.ZodTuple<z.Outputs<P>>;
    record<K extends string, V>(keys: z.ZodType<K>, values: z.ZodType<V>): z.ZodType<Record<K, V>>;
    partialRecord<K extends string, V>(keys: z.ZodType<K>, values: z.ZodType<V>): z.ZodType<Partial<Record<K, V>>>;
    union<S extends z.ZodType>(options: readonly S[]): z.ZodType<S['_output']>;
    discriminatedUnion<S extends z.ZodType>(key: string, options: readonly S[]): z.ZodType<S['_output']>;
    intersection<A, B>(left: z.ZodType<A>, right: z.ZodType<B>): z.ZodType<A & B>;
    optional<S extends z.ZodType>(inner: S): z.ZodOptional<S>;
    nullable<T>(inner: z.ZodType<T>): z.ZodType<T | null>;
    nullish<T>(inner: z.ZodType<T>): z.ZodOptional<z.ZodType<T | null>>;
    lazy<T>(later: () => z.ZodType<T>): z.ZodType<T>;
    custom<T>(test?: (value: unknown) => unknown, message?: z.Message): z.ZodType<T>;
    preprocess<S extends z.ZodType>(prepare: (value: unknown) => unknown, schema: S): S;
    transform<T>(change: (value: any) => T): z.ZodType<T>;
    pipe<S extends z.ZodType>(first: z.ZodType, next: S): S;
    keyof<S extends z.Shape>(object: z.ZodObject<S>): z.ZodEnum<keyof S & string>;
    toJSONSchema(schema: z.ZodType, options?: { io?: 'input' | 'output' }): Record<string, unknown>;
    readonly NEVER: never;
    readonly ZodIssueCode: { readonly custom: 'custom' };
  };

  /** A schema built with `z`, or any Standard JSON Schema object, such as one from the `zod` package. */
  export type Schema = z.ZodType | { readonly '~standard': unknown };
  /** A string that consists of one `${{ … }}`, and has that expression's type. */
  export type Expression = `${string}\${{${string}}}${string}`;
  /** Such as `500ms`, `30s`, `5m`, `2h` or `7d`. */
  export type Duration = string;
  /** A schema in the YAML syntax: a type name, `{ fields }`, or JSON Schema. */
  export type Slot = Schema | string | { readonly [keyword: string]: unknown };
  export type Step = { readonly kind: string };
  export type Steps = { readonly [id: string]: Step };

  type Bound<T> = { [K in keyof T]: T[K] | Expression };
  type Scalars = Record<string, string | number | boolean | null>;
  type UrlParameters = Record<string, Scalars[string] | readonly Scalars[string][]>;

  export interface BuiltInTools {
    set: Record<string, unknown>;
    noop: Record<string, never>;
    assert: { that: boolean; message?: string; exit_code?: number };
    js: { code: string | ((input: any) => unknown); input?: unknown; schema?: Slot };
    sleep: { for: Duration };
    script: {
      run?: readonly (string | number | boolean)[];
      shell?: string;
      env?: Scalars;
      stdin?: string;
      cwd?: string;
      ok_codes?: readonly number[] | 'any';
      kill_timeout?: string;
      sandbox?: { read?: readonly string[]; write?: readonly string[]; net?: boolean };
      schema?: Slot;
    };
    http: {
      url: string;
      method?: string;
      query?: UrlParameters;
      form?: UrlParameters;
      headers?: Scalars;
      bearer?: string;
      basic?: { username: string; password?: string };
      authorization?: { scheme: string; credentials: string | null };
      json?: unknown;
      body?: string;
      ok_status?: readonly number[] | 'any';
      schema?: Slot;
    };
    prompt: {
      model: string;
      prompt: string;
      system?: string;
      max_tokens?: number;
      effort?: 'none' | 'minimal' | 'low' | 'medium' | 'high' | 'xhigh' | 'max';
      temperature?: number;
      schema?: Slot;
    };
    agent: {
      prompt: string;
      cli?: 'claude' | 'codex';
      model?: string;
      system?: string;
      tools?: readonly string[];
      agents?: Record<string, unknown>;
      load_settings?: boolean;
      max_cost?: number;
      cwd?: string;
      env?: Scalars;
      schema?: Slot;
    };
    approve: { message: string };
    ask: { questions: readonly Question[] };
  }

  export interface StepFields<Input = Record<string, unknown>> {
    with?: Input | Expression;
    /** The schema of the step's structured output, which is available as `data`. */
    returns?: Schema | Record<string, Slot>;
    when?: boolean | Expression;
    /** Runs the step for each item, with `item` and `index`. */
    foreach?: readonly unknown[] | Expression;
    concurrency?: number;
    /** Steps to wait for, in addition to those that this step references. */
    needs?: readonly string[];
    retry?: number | { times: number; backoff?: Duration; max_backoff?: Duration };
    timeout?: Duration;
    on_error?: 'fail' | 'continue';
    /** Starts even while the run is failing or being cancelled. */
    always?: boolean;
    /** Whether an interrupted attempt may be retried. */
    idempotent?: boolean;
    artifact?: string;
    handoff?: readonly string[];
  }

  export type Question = { id: string; label: string } & (
    | { kind: 'text'; placeholder?: string; required?: boolean }
    | { kind: 'multiline'; required?: boolean }
    | { kind: 'select'; options: readonly string[]; required?: boolean }
    | { kind: 'multiselect'; options: readonly string[]; min?: number; max?: number }
    | { kind: 'confirm'; default?: boolean }
    | { kind: 'number'; min?: number; max?: number; required?: boolean }
  );

  export interface AgentDefinition {
    name: string;
    /** Loads `.claude/agents/<name>.md`. */
    extends?: string;
    systemPrompt?: string;
    description?: string;
    model?: string;
    tools?: readonly string[];
    skills?: readonly string[];
    skillsMerge?: 'replace' | 'append';
  }

  /** `from` is `input.<path>` or `handoff.<name>.<path>`. */
  export type AgentsFromSpec = { from: string; path?: string; required?: boolean };
  export type ScriptEnvValueSpec = string | { from: string; required?: boolean; resolve?: 'fromCwd' | 'absolute' };
  /** `abort`, `continue`, or the id of the next step to run. */
  export type Route = 'abort' | 'continue' | (string & {});

  interface Ordered {
    dependsOn?: readonly string[];
  }

  interface Fallible extends Ordered {
    maxRetries?: number;
    timeoutMs?: number;
    onFail?: Route;
  }

  export interface PromptStepSpec extends Fallible {
    /** A Handlebars template in this package. */
    promptFile: string;
    output: { handoff: string; artifact?: string; schema?: Schema } | { artifact: string };
    /** Handoffs of earlier steps. `name?` may be absent, and `loop.name` is from the loop's last iteration. */
    contextFrom?: readonly string[];
    model?: string;
    tools?: readonly string[];
    systemPrompt?: string;
    maxBudgetUsd?: number;
    agents?: readonly AgentDefinition[] | AgentsFromSpec;
  }

  export interface ScriptStepSpec extends Fallible {
    /** Executed directly, without a shell. */
    run: string | readonly string[];
    env?: Record<string, ScriptEnvValueSpec>;
    cwd?: string;
    /** Keyed by exit code, or by `default`. */
    onExit?: Record<string, Route>;
    output?: { artifact?: string };
  }

  export interface BranchStepSpec extends Omit<ScriptStepSpec, 'output'> {
    onExit: Record<string, Route>;
  }

  export interface ParallelStepSpec extends Ordered {
    branches: readonly string[];
    onAllComplete?: string;
    onFail?: Route;
  }

  export interface TerminalStepSpec extends Ordered {
    message?: string;
    exitCode?: number;
  }

  export interface LoopStepSpec extends Omit<Fallible, 'timeoutMs'> {
    body: Steps;
    until: { from: string; when: Record<string, unknown> };
    maxIterations: number;
    start?: string;
  }

  export interface AskStepSpec extends Ordered {
    questions: readonly Question[] | { from: string };
    name?: string;
    output?: { schema: Schema };
  }

  export const step: {
    /** A step with the same fields as in YAML. `tool` is a built-in tool, a flow, or `mcp:server/tool`. */
    use<Tool extends keyof BuiltInTools | (string & {})>(
      tool: Tool,
      fields?: StepFields<Tool extends keyof BuiltInTools ? Bound<BuiltInTools[Tool]> : Record<string, unknown>>,
    ): Step;
    prompt(fields: PromptStepSpec): Step;
    script(fields: ScriptStepSpec): Step;
    branch(fields: BranchStepSpec): Step;
    parallel(fields: ParallelStepSpec): Step;
    terminal(fields?: TerminalStepSpec): Step;
    loop(fields: LoopStepSpec): Step;
    ask(fields: AskStepSpec): Step;
  };

  /** Runs the steps in `yes` if `condition` is true, and otherwise those in `no`. Spread it: `...branch(…)`. */
  export function branch(condition: boolean | Expression, arms: { yes?: Steps; no?: Steps }): Steps;

  /** Runs `steps` sequentially. Spread it: `...sequence({ … })`. */
  export function sequence(steps: Steps): Steps;

  /** Runs `steps` sequentially in a loop, until the expression `until` is true. */
  export function repeat(
    fields: { steps: Steps; until: Expression; max: number; every?: Duration } & Pick<
      StepFields,
      'needs' | 'when' | 'on_error'
    >,
  ): Step;

  export interface Flow {
    name: string;
    version?: string;
    description?: string;
    /** An object schema. Its fields are the flow's inputs, in the order of positional arguments. */
    input?: Schema;
    /** The inputs in the YAML syntax, as an alternative to `input`. */
    inputs?: Record<string, Slot>;
    steps: Steps;
    output?: unknown;
    /** Globs of the files that scripts need. */
    files?: readonly string[];
    start?: string;
  }

  export function defineFlow(flow: Flow): Flow;

  export const QuestionSchema: z.ZodType<Question>;
  export const QuestionsArraySchema: z.ZodArray<z.ZodType<Question>>;
  export const DynamicQuestionSourceSchema: z.ZodType<{ from: string }>;
  export const agentDefinitionSchema: z.ZodType<AgentDefinition>;
  export const agentsFromSpecSchema: z.ZodType<AgentsFromSpec>;
}

declare module '@ganderbite/relay-core' {
  export * from 'weir';
}
