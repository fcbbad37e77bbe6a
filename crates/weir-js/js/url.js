// `URL` and `URLSearchParams`. The native functions parse and serialize.

/**
 * @param {{
 *   parseUrl(url: string, base: string | undefined): string | undefined,
 *   getUrlComponent(href: string, name: string): string,
 *   setUrlComponent(href: string, name: string, value: string): string | undefined,
 *   parseQuery(query: string): string[][],
 *   formatQuery(pairs: string[][]): string,
 * }} native
 */
({ parseUrl, getUrlComponent, setUrlComponent, parseQuery, formatQuery }) => {
  /** @param {unknown} value */
  const toScalarString = (value) => `${value}`.toWellFormed();

  /**
   * @param {unknown} url
   * @param {unknown} [base]
   */
  const resolveHref = (url, base) => parseUrl(toScalarString(url), base === undefined ? base : toScalarString(base));

  /**
   * Makes `params` a view of a URL's `search`: replaces its pairs, and calls `onChange` after each modification.
   * @type {(params: URLSearchParams, search: string, onChange: (query: string) => void) => void}
   */
  let bindSearchParams;

  class URLSearchParams {
    /** @type {string[][]} */
    #pairs;
    /** @type {((query: string) => void) | undefined} */
    #onChange;

    static {
      bindSearchParams = (params, search, onChange) => {
        params.#pairs = parseQuery(search.slice(1));
        params.#onChange = onChange;
      };
    }

    /** @param {any} init */
    constructor(init = '') {
      if (typeof init !== 'object' || init === null) {
        this.#pairs = parseQuery(toScalarString(init).replace(/^\?/, ''));
        return;
      }
      const pairs = Symbol.iterator in init ? [...init] : Object.entries(init);
      this.#pairs = pairs.map((pair) => (typeof pair === 'object' ? Array.from(pair, toScalarString) : []));
      if (this.#pairs.some((pair) => pair.length !== 2)) throw new TypeError('each item must be a [name, value] pair');
    }

    /** @param {string[][]} pairs */
    #replacePairs(pairs) {
      this.#pairs = pairs;
      this.#onChange?.(this.toString());
    }

    /**
     * @param {unknown} name
     * @param {unknown} [value]
     * @returns {(pair: string[]) => boolean}
     */
    #buildMatcher(name, value) {
      return (pair) => pair[0] === toScalarString(name) && (value === undefined || pair[1] === toScalarString(value));
    }

    get size() {
      return this.#pairs.length;
    }

    /** @type {(name: unknown, value: unknown) => void} */
    append(name, value) {
      this.#pairs.push([name, value].map(toScalarString));
      this.#replacePairs(this.#pairs);
    }

    /** @type {(name: unknown, value?: unknown) => void} */
    delete(name, value) {
      const isMatch = this.#buildMatcher(name, value);
      this.#replacePairs(this.#pairs.filter((pair) => !isMatch(pair)));
    }

    /** @param {unknown} name */
    get(name) {
      return this.getAll(name)[0] ?? null;
    }

    /** @param {unknown} name */
    getAll(name) {
      return this.#pairs.filter(this.#buildMatcher(name)).map((pair) => pair[1]);
    }

    /** @type {(name: unknown, value?: unknown) => boolean} */
    has(name, value) {
      return this.#pairs.some(this.#buildMatcher(name, value));
    }

    /** @type {(name: unknown, value: unknown) => void} */
    set(name, value) {
      const isMatch = this.#buildMatcher(name);
      const index = this.#pairs.findIndex(isMatch);
      const otherPairs = this.#pairs.filter((pair) => !isMatch(pair));
      this.#replacePairs(
        otherPairs.toSpliced(index < 0 ? otherPairs.length : index, 0, [name, value].map(toScalarString)),
      );
    }

    sort() {
      this.#replacePairs(this.#pairs.toSorted(([left], [right]) => Number(left > right) - Number(left < right)));
    }

    /** @type {(callback: Function, thisArgument?: unknown) => void} */
    forEach(callback, thisArgument) {
      for (const [name, value] of this) callback.call(thisArgument, value, name, this);
    }

    *entries() {
      for (let index = 0; index < this.#pairs.length; index++) yield [...this.#pairs[index]];
    }

    *keys() {
      for (const [name] of this) yield name;
    }

    *values() {
      for (const [, value] of this) yield value;
    }

    [Symbol.iterator]() {
      return this.entries();
    }

    toString() {
      return formatQuery(this.#pairs);
    }
  }

  class URL {
    #href = '';
    #searchParams = new URLSearchParams();

    static {
      const names = 'href origin protocol username password host hostname port pathname search hash'.split(' ');
      for (const name of names) {
        Object.defineProperty(URL.prototype, name, {
          enumerable: true,
          /** @this {URL} */
          get() {
            return getUrlComponent(this.#href, name);
          },
          /** @this {URL} */
          set(value) {
            this.#setHref(setUrlComponent(this.#href, name, toScalarString(value)), value);
          },
        });
      }
    }

    /** @type {(url: unknown, base?: unknown) => boolean} */
    static canParse(url, base) {
      return resolveHref(url, base) !== undefined;
    }

    /** @type {(url: unknown, base?: unknown) => URL | null} */
    static parse(url, base) {
      return URL.canParse(url, base) ? new URL(url, base) : null;
    }

    /**
     * @param {unknown} url
     * @param {unknown} [base]
     */
    constructor(url, base) {
      this.#setHref(resolveHref(url, base), url);
    }

    /**
     * @param {string | undefined} href `undefined` if `source` is invalid.
     * @param {unknown} source
     */
    #setHref(href, source) {
      if (href === undefined) throw new TypeError(`Invalid URL: ${JSON.stringify(`${source}`)}`);
      this.#href = href;
      bindSearchParams(this.#searchParams, getUrlComponent(href, 'search'), (query) => {
        this.#href = setUrlComponent(this.#href, 'search', query) ?? this.#href;
      });
    }

    get searchParams() {
      return this.#searchParams;
    }

    toString() {
      return this.#href;
    }

    toJSON() {
      return this.#href;
    }
  }

  return { URL, URLSearchParams };
};
