import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["*", "!templates", "!eslint.config.js"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.browser } },
];
