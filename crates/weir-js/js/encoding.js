// `btoa`, `atob`, `TextEncoder` and `TextDecoder`. A binary string has one character for each byte.

/**
 * @param {{
 *   findEncoding(label: string): string | undefined,
 *   decodeText(encoding: string, binary: string, isFatal: boolean, keepsBom: boolean): string | undefined,
 * }} native
 */
({ findEncoding, decodeText }) => {
  /** @param {string} binary */
  const toBytes = (binary) => {
    const bytes = new Uint8Array(binary.length);
    for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
    return bytes;
  };

  /** @param {Uint8Array} bytes */
  const toBinaryString = (bytes) => {
    const MAX_ARGUMENT_COUNT = 4096;
    const chunks = [];
    for (let index = 0; index < bytes.length; index += MAX_ARGUMENT_COUNT) {
      chunks.push(String.fromCharCode(...bytes.subarray(index, index + MAX_ARGUMENT_COUNT)));
    }
    return chunks.join('');
  };

  /** @param {string} message */
  const buildCharacterError = (message) => Object.assign(new Error(message), { name: 'InvalidCharacterError' });

  /** @param {unknown} binary */
  const btoa = (binary) => {
    if (/[\u0100-\uffff]/.test(`${binary}`)) {
      throw buildCharacterError('`btoa` accepts only Latin-1; use `new TextEncoder().encode(text).toBase64()`');
    }
    return toBytes(`${binary}`).toBase64();
  };

  /** @param {unknown} base64 */
  const atob = (base64) => {
    try {
      return toBinaryString(Uint8Array.fromBase64(`${base64}`));
    } catch (error) {
      throw error instanceof SyntaxError ? buildCharacterError('the argument of `atob` is not base64') : error;
    }
  };

  class TextEncoder {
    get encoding() {
      return 'utf-8';
    }

    encode(text = '') {
      return toBytes(unescape(encodeURIComponent(`${text}`.toWellFormed())));
    }

    /**
     * @param {string} text
     * @param {Uint8Array} destination
     */
    encodeInto(text, destination) {
      const result = { read: 0, written: 0 };
      for (const character of `${text}`) {
        const bytes = this.encode(character);
        if (result.written + bytes.length > destination.length) break;
        destination.set(bytes, result.written);
        result.read += character.length;
        result.written += bytes.length;
      }
      return result;
    }
  }

  class TextDecoder {
    constructor(label = 'utf-8', { fatal = false, ignoreBOM = false } = {}) {
      const encoding = findEncoding(`${label}`.toWellFormed());
      if (encoding === undefined) throw new RangeError(`\`${label}\` is not the name of an encoding`);
      this.encoding = encoding;
      this.fatal = Boolean(fatal);
      this.ignoreBOM = Boolean(ignoreBOM);
    }

    /** @param {ArrayBuffer | ArrayBufferView} input */
    decode(input = new ArrayBuffer(0), { stream = false } = {}) {
      if (stream) throw new TypeError('`decode` does not support `stream`; decode all of the bytes in one call');
      if (!(input instanceof ArrayBuffer || ArrayBuffer.isView(input))) {
        throw new TypeError('the argument of `decode` must be an `ArrayBuffer` or a typed array');
      }
      const bytes = ArrayBuffer.isView(input)
        ? new Uint8Array(input.buffer, input.byteOffset, input.byteLength)
        : new Uint8Array(input);
      const text = decodeText(this.encoding, toBinaryString(bytes), this.fatal, this.ignoreBOM);
      if (text === undefined) throw new TypeError(`the bytes are not valid ${this.encoding}`);
      return text;
    }
  }

  return { btoa, atob, TextEncoder, TextDecoder };
};
