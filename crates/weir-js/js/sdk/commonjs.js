// Implements `require`, for libraries that are not ES modules.

/** @type {Map<string, { exports: any }>} */
const modules = new Map();

/**
 * @typedef {object} Host
 * @property {(from: string, specifier: string) => string} resolve
 * @property {(name: string) => (module: object, exports: object, require: unknown) => void} compile
 */

/** @type {(host: Host, name: string) => any} */
function loadModule(host, name) {
  let module = modules.get(name);
  if (!module) {
    module = { exports: {} };
    modules.set(name, module);
    const require = (/** @type {string} */ specifier) => loadModule(host, host.resolve(name, specifier));
    host.compile(name).call(module.exports, module, module.exports, require);
  }
  return module.exports;
}

/** Evaluates the CommonJS module `name`, and returns the source of an ES module that re-exports its exports.
 * If `host` is null, returns the cached exports instead.
 * @type {(host: Host | null, name: string) => any} */
export function loadCommonJs(host, name) {
  if (!host) return modules.get(name)?.exports;
  const exported = loadModule(host, name);
  const keys = Object.keys(Object(exported)).filter((key) => key !== 'default');
  return [
    `const all = $weirCommonJs(null, ${JSON.stringify(name)});`,
    `export default all${exported?.__esModule && 'default' in exported ? '.default' : ''};`,
    ...keys.map(
      (key, index) => `const e${index} = all[${JSON.stringify(key)}]; export { e${index} as ${JSON.stringify(key)} };`,
    ),
  ].join('\n');
}
