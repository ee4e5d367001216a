import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";

// These predate the checks. Do not add to the list: every new script is checked.
import uncheckedScripts from "./.ci/unchecked-scripts.json" with { type: "json" };

export default defineConfig(
  globalIgnores([".venv*/", ...uncheckedScripts]),
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { files: ["server/**"], languageOptions: { globals: globals.browser } },
  { ignores: ["server/**"], languageOptions: { globals: globals.nodeBuiltin } },
);
