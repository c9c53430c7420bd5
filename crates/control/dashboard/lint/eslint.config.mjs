import js from "@eslint/js";

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  js.configs.recommended,
  {
    rules: {
      // tsc does this, and knows the browser's names.
      "no-undef": "off",
      eqeqeq: "error",
      "max-len": ["error", 120],
      "no-eval": "error",
      "no-new-func": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-globals": ["error", "localStorage"],
      "no-restricted-properties": ["error", ...markup.map((property) => ({ property, message: "Use dom.js." }))],
    },
  },
];
