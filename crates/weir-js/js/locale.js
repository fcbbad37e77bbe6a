// The locale-sensitive methods. The engine has no locale data and ignores their arguments, so each of these either
// returns what ECMA-402 specifies for `en-US`, the default locale, or throws.

() => {
  /** The ASCII characters other than upper case letters, in the order of the Unicode root collation. */
  const BASE_ORDER = '\t\n\v\f\r _-,;:!?.\'"()[]{}@*/\\&#%`^+<=>|~$0123456789abcdefghijklmnopqrstuvwxyz';
  /** The common combining accents, in the order of the Unicode root collation. */
  const ACCENT_ORDER = '\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0327\u0328\u0304';

  /**
   * @param {string} method
   * @param {string} alternative
   * @param {unknown} locales
   * @param {any} [options]
   * @param {string[]} [supportedOptions]
   */
  const checkArguments = (method, alternative, locales, options, supportedOptions = []) => {
    const locale = [locales].flat()[0] ?? 'en';
    const option = Object.keys(options ?? {}).find(
      (name) => options[name] !== undefined && !supportedOptions.includes(name),
    );
    if (option !== undefined || !/^en(-US)?$/i.test(`${locale}`)) {
      const subject = option === undefined ? `the locale \`${locale}\`` : `the option \`${option}\``;
      throw new RangeError(`\`${method}\` does not support ${subject}, as there is no locale data; ${alternative}`);
    }
  };

  /**
   * Returns the weights of the base characters, then of the accents, then of the cases. A 0 ends each level.
   * @param {string} text
   */
  const buildSortKey = (text) => {
    const [bases, accents, cases] = /** @type {number[][]} */ ([[], [], []]);
    for (const character of text.normalize('NFD')) {
      const lowerCase = character.toLowerCase();
      const baseIndex = BASE_ORDER.indexOf(lowerCase);
      const accentIndex = ACCENT_ORDER.indexOf(character);
      if (baseIndex < 0 && accentIndex < 0) {
        throw new RangeError(
          `\`localeCompare\` cannot order ${JSON.stringify(character)}, as there is no locale data; compare with \`<\``,
        );
      }
      if (baseIndex >= 0) bases.push(baseIndex + 1);
      accents.push(accentIndex + 2);
      cases.push(character === lowerCase ? 1 : 2);
    }
    return [...bases, 0, ...accents, 0, ...cases, 0];
  };

  /**
   * Rounds the shortest decimal representation of `number`, with ties away from zero.
   * @param {number | bigint} number
   * @param {number} minDigits
   * @param {number} maxDigits
   */
  const formatDecimal = (number, minDigits, maxDigits) => {
    const sign = number < 0 || Object.is(number, -0) ? '-' : '';
    if (typeof number === 'number' && !Number.isFinite(number)) return Number.isNaN(number) ? 'NaN' : `${sign}∞`;
    const [mantissa, exponent = 0] = `${number}`.replace(/^-/, '').split('e');
    const [integer, fraction = ''] = mantissa.split('.');
    const shift = BigInt(Number(exponent) - fraction.length + maxDigits);
    const [multiplier, divisor] = shift < 0n ? [1n, 10n ** -shift] : [10n ** shift, 1n];
    const digits = `${(BigInt(integer + fraction) * multiplier + divisor / 2n) / divisor}`.padStart(maxDigits + 1, '0');
    const pointIndex = digits.length - maxDigits;
    const fractionDigits = digits.slice(pointIndex).replace(/0+$/, '').padEnd(minDigits, '0');
    return (
      sign + digits.slice(0, pointIndex).replace(/\B(?=(\d{3})+$)/g, ',') + (fractionDigits && `.${fractionDigits}`)
    );
  };

  /** @type {Record<string, (receiver: any, ...args: any[]) => unknown>} */
  const methods = {
    localeCompare(receiver, other, locales, options) {
      checkArguments('localeCompare', 'compare with `<`', locales, options);
      if (`${receiver}` === `${other}`) return 0;
      const [left, right] = [buildSortKey(`${receiver}`), buildSortKey(`${other}`)];
      const index = left.findIndex((weight, index) => weight !== right[index]);
      return index < 0 ? 0 : Math.sign(left[index] - right[index]);
    },
    toLocaleLowerCase(receiver, locales) {
      checkArguments('toLocaleLowerCase', 'use `toLowerCase`', locales);
      return `${receiver}`.toLowerCase();
    },
    toLocaleUpperCase(receiver, locales) {
      checkArguments('toLocaleUpperCase', 'use `toUpperCase`', locales);
      return `${receiver}`.toUpperCase();
    },
    /** @type {(receiver: any, locales: unknown, options: any) => string} */
    toLocaleString(receiver, locales, options) {
      const value = receiver.valueOf();
      if (typeof value === 'object') {
        return Array.from(value, (item) => item?.toLocaleString(locales, options) ?? '').join();
      }
      const supportedOptions = ['minimumFractionDigits', 'maximumFractionDigits'];
      checkArguments('toLocaleString', 'use `toFixed`', locales, options, supportedOptions);
      const minDigits = Math.floor(options?.minimumFractionDigits ?? 0);
      const maxDigits = Math.floor(options?.maximumFractionDigits ?? Math.max(minDigits, 3));
      if (!(minDigits >= 0 && minDigits <= maxDigits && maxDigits <= 100)) {
        throw new RangeError('`minimumFractionDigits` and `maximumFractionDigits` must be ascending, from 0 to 100');
      }
      return formatDecimal(value, minDigits, maxDigits);
    },
  };
  return methods;
};
