// Creates a `Date` that cannot read the current time, and whose local time zone is UTC on every machine.

/** @param {DateConstructor} NativeDate */
(NativeDate) => {
  const throwNoClock = () => {
    throw new Error('no clock is available: pass the current time as an input');
  };
  // Some libraries, such as lodash, call `Date.now()` while loading. Only a library's stack frames have absolute paths.
  const now = () => {
    const errorConstructor = /** @type {any} */ (Error);
    const previousLimit = errorConstructor.stackTraceLimit;
    errorConstructor.stackTraceLimit = 64;
    const frames = `${new Error().stack}`.trim().split('\n');
    errorConstructor.stackTraceLimit = previousLimit;
    return frames.length < 64 && frames.every((frame) => /[( ](\/|weir:|native\))/.test(frame)) ? 0 : throwNoClock();
  };
  const nativeParse = NativeDate.parse;
  /** @param {string} text */
  const parse = (text) => {
    if (/^[\d-]+T[\d:.]+$/.test(text)) return nativeParse(`${text}Z`);
    const hasTimeZone = /^\d{4}(-\d\d){0,2}$|\dZ$|\b(Z|UTC?|GMT|[ECMP][SD]T)\b|:[\d.]+\s*[+-]\d/i.test(text);
    return nativeParse(hasTimeZone ? text : `${text} UTC`);
  };

  /** @type {Record<string, any>} */
  const prototype = NativeDate.prototype;
  for (const field of ['FullYear', 'Month', 'Date', 'Day', 'Hours', 'Minutes', 'Seconds', 'Milliseconds']) {
    prototype[`get${field}`] = prototype[`getUTC${field}`];
    if (field !== 'Day') prototype[`set${field}`] = prototype[`setUTC${field}`];
  }
  prototype.getTimezoneOffset = () => 0;
  delete prototype.getYear;
  delete prototype.setYear;
  prototype.toString = prototype.toUTCString;
  prototype.toDateString = function () {
    return this.toUTCString().slice(0, -13);
  };
  prototype.toTimeString = function () {
    return this.toUTCString().slice(-12);
  };
  for (const method of ['toLocaleString', 'toLocaleDateString', 'toLocaleTimeString']) {
    prototype[method] = () => {
      throw new RangeError(`a date has no \`${method}\`, as there is no locale or time zone data; use \`toISOString\``);
    };
  }

  prototype.constructor = new Proxy(Object.assign(NativeDate, { now, parse }), {
    apply: throwNoClock,
    construct(_, args, target) {
      if (args.length === 0) throwNoClock();
      const timestamp = args.length > 1 ? Reflect.apply(NativeDate.UTC, NativeDate, args) : args[0];
      return Reflect.construct(NativeDate, [typeof timestamp === 'string' ? parse(timestamp) : timestamp], target);
    },
  });
  return prototype.constructor;
};
