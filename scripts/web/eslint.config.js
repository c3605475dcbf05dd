import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["target/", "**/target/", "**/node_modules/"] },
  js.configs.recommended,
  { files: ["src/**"], languageOptions: { globals: globals.browser } },
  // Tests run in Node, and hand some of their functions to a browser.
  { files: ["tests/**", "scripts/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
