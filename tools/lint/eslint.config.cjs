// The packages lie in the cache folder, which `make lint` puts on NODE_PATH.
const js = require("@eslint/js");

const markup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc", "write"];

module.exports = [
  js.configs.recommended,
  {
    rules: {
      // TypeScript checks names, and knows the browser's.
      "no-undef": "off",
      eqeqeq: "error",
      "no-eval": "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-restricted-properties": [
        "error",
        ...markup.map((property) => ({ property, message: "Names and messages must stay text." })),
      ],
    },
  },
];
