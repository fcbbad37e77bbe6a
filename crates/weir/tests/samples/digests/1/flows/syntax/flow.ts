import { defineFlow, step } from 'weir';

const functions = [
  () => [0.5, 0.0001, 86400000, 123456789, 1048575, 2147483647, 1e12, 1e15, 1e21, 1_000, 0b11, (1).toString()],
  () => ['é', '😀', '\u2028', '\0', '</script>', 'a\nb', "it's", '"`', '${x}', '\\', /a\/b/gu.source],
  (x: any) => ({ x, 'a-b': 1, 3: 4, ['computed']: 5, method() {}, get value() { return x; } }),
  ({ a = 1, ...rest }: any, [first, , third]: any = []) => {
    outer: for (const key in rest) {
      if (key) continue outer;
      else break;
    }
    switch (a) {
      case 1:
        return String(([first] = [third]));
      default:
        return (a ?? first) || rest?.b?.[third] || (-a) ** 2;
    }
  },
];

export default defineFlow({
  name: 'syntax',
  steps: Object.fromEntries(functions.map((code, index) => [`function_${index}`, step.use('js', { with: { code } })])),
});
