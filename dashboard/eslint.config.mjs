import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["assets/vendor"] },
  js.configs.recommended,
  { files: ["assets/*.js"], languageOptions: { sourceType: "script", globals: { ...globals.browser, uPlot: "readonly" } } },
  { files: ["tests/*.mjs"], languageOptions: { globals: { ...globals.node, document: "readonly" } } },
];
