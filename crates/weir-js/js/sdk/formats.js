// Zod's string formats as patterns, since JSON Schema's `format` keyword accepts different values.
// The patterns are copied into FlowSpecs and hashed into flow digests. Do not change them.

/** @import { Json } from './types.d.ts' */

const HEX = '[0-9a-fA-F]';
const LEAP_YEAR = '(?:[0-9]{2}(?:0[48]|[2468][048]|[13579][26])|(?:[02468][048]|[13579][26])00)';
const MONTH_DAY = '(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31';
const DATE = `(?:[0-9]{4}-(?:${MONTH_DAY})|${LEAP_YEAR}-02-29)`;
const HOUR_MINUTE = '(?:[01][0-9]|2[0-3]):[0-5][0-9]';
const OCTET = '(?:[1-9]?[0-9]|1[0-9]{2}|2[0-4][0-9]|25[0-5])';
const IPV4 = `${OCTET}(?:\\.${OCTET}){3}`;
const DNS_LABEL = '[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?';
const EMAIL_LOCAL_PART = "(?:[A-Za-z0-9_'+-]+\\.)*[A-Za-z0-9_'+-]*[A-Za-z0-9_+-]";
const SPECIAL_SCHEME = '(?:[hH][tT]{2}[pP][sS]?|[wW][sS]{1,2}|[fF][tT][pP]):';
const AUTHORITY_AND_PATH = `[/\\\\]*(?:[^/?#]*@)?(?:[^\\s/\\\\?#:@<>\\[\\]^|]+|\\[[0-9a-fA-F:.]+\\])(?::[0-9]{0,5})?(?:[/\\\\?#][\\s\\S]*)?`;
const BASE64 = '[A-Za-z0-9+/]';

/** @param {Json} options */
function buildTimePattern({ precision }) {
  if (precision === undefined || precision === null) return `${HOUR_MINUTE}(?::[0-5][0-9](?:\\.[0-9]+)?)?`;
  return HOUR_MINUTE + (precision >= 0 ? ':[0-5][0-9]' : '') + (precision > 0 ? `\\.[0-9]{${precision}}` : '');
}

/** @type {(version: string, variant: string) => string} */
const buildUuidPattern = (version, variant) => `${HEX}{8}-${HEX}{4}-${version}${HEX}{3}-${variant}${HEX}{3}-${HEX}{12}`;

function buildIpv6Pattern() {
  /** @type {(maxCount: number) => string} */
  const buildGroupsPattern = (maxCount) => (maxCount > 0 ? `(?:${HEX}{1,4}(?::${HEX}{1,4}){0,${maxCount - 1}})?` : '');
  const compressed = [1, 2, 3, 4, 5, 6, 7].map(
    (leadingCount) => `(?:${HEX}{1,4}:){${leadingCount}}:${buildGroupsPattern(7 - leadingCount)}`,
  );
  const mapped = `::(?:[fF]{4}:)?${IPV4}`;
  return [`(?:${HEX}{1,4}:){7}${HEX}{1,4}`, `::${buildGroupsPattern(7)}`, ...compressed, mapped].join('|');
}

function buildDurationPattern() {
  /** @type {(units: string) => string} */
  const buildUnitsPattern = (units) => [...units].map((unit) => `(?:[0-9]+${unit})?`).join('');
  return `P[0-9]+W|P(?!$)${buildUnitsPattern('YMD')}(?:T(?!$)${buildUnitsPattern('HM')}(?:[0-9]+(?:[.,][0-9]+)?S)?)?`;
}

/** @type {Record<string, (options: Json) => string>} */
export const formats = {
  email: () => `${EMAIL_LOCAL_PART}@(?:[A-Za-z0-9][A-Za-z0-9-]*\\.)+[A-Za-z]{2,}`,
  url: () =>
    `\\s*(?:${SPECIAL_SCHEME}${AUTHORITY_AND_PATH}|(?!${SPECIAL_SCHEME})[A-Za-z][A-Za-z0-9+.-]*:[\\s\\S]*)\\s*`,
  uuid: ({ version }) =>
    version
      ? buildUuidPattern(version.slice(1), '[89abAB]')
      : `${buildUuidPattern('[1-8]', '[89abAB]')}|0{8}(?:-0{4}){4}0{8}|f{8}(?:-f{4}){4}f{8}`,
  uuidv4: () => buildUuidPattern('4', '[89abAB]'),
  uuidv7: () => buildUuidPattern('7', '[89abAB]'),
  guid: () => buildUuidPattern(HEX, HEX),
  ulid: () => '[0-9A-HJKMNP-TV-Za-hjkmnp-tv-z]{26}',
  cuid: () => '[cC][^\\s-]{8,}',
  cuid2: () => '[a-z0-9]+',
  nanoid: () => '[A-Za-z0-9_-]{21}',
  hex: () => `${HEX}*`,
  e164: () => '\\+[1-9][0-9]{6,14}',
  base64: () => `(?:${BASE64}{4})*(?:${BASE64}{2}==|${BASE64}{3}=)?`,
  base64url: () => '(?:[A-Za-z0-9_-]{4})*(?:[A-Za-z0-9_-]{2,3})?',
  hostname: () => `(?=.{1,253}\\.?$)${DNS_LABEL}(?:\\.${DNS_LABEL})*\\.?`,
  ipv4: () => IPV4,
  ipv6: buildIpv6Pattern,
  cidrv4: () => `${IPV4}/(?:[12]?[0-9]|3[0-2])`,
  date: () => DATE,
  time: buildTimePattern,
  datetime: (options) =>
    `${DATE}T${buildTimePattern(options)}(?:Z${options.offset ? `|[+-]${HOUR_MINUTE}` : ''})${options.local ? '?' : ''}`,
  duration: buildDurationPattern,
  lowercase: () => '[^A-Z]*',
  uppercase: () => '[^a-z]*',
};

/** @type {(name: string, options: Json) => RegExp} */
export function buildFormatPattern(name, options) {
  const unsupportedOption = ['hostname', 'protocol'].find((option) => options[option]);
  if (unsupportedOption)
    throw new Error(`the \`${unsupportedOption}\` option of \`${name}\` is not supported: add \`.regex(…)\` instead`);
  return name === 'email' && options.pattern ? options.pattern : new RegExp(`^(?:${formats[name](options)})$`);
}
