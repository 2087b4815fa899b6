import js from "@eslint/js";
import typescript from "typescript-eslint";

// The type checker finds names that are not defined.
export default [
  { ignores: ["lib", "js/toolkit_wasm*"] },
  js.configs.recommended,
  ...typescript.configs.recommended,
  { rules: { "no-undef": "off" } },
];
