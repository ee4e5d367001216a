// Command lines, quoted for each kind of shell.

import { serverUrl } from "./api.js";
import { copyable } from "./widgets.js";

const posixWord = (word) =>
  /^[\w@%+:,./-][\w@%+=:,./-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

// PowerShell takes curly quotes for straight ones.
const powershellString = (word) => `'${word.replace(/['‘’‚‛]/g, "$&$&")}'`;

const powershellWord = (word) =>
  /^(--[a-z-]+|[a-z][\w.-]*)$/i.test(word) ? word : powershellString(word);

const posix = (variables, words) => [
  `export ${variables.map(([name, value]) => `${name}=${posixWord(value)}`).join(" ")}`,
  words.map(posixWord).join(" "),
];

const powershell = (variables, words) => [
  ...variables.map(([name, value]) => `$env:${name} = ${powershellString(value)}`),
  words.map(powershellWord).join(" "),
];

/** The `privsurv` command with the arguments that `words()` gives. */
export function commandLines(name, words, token) {
  const variables = [["PRIVSURV_URL", serverUrl], ...(token ? [["PRIVSURV_TOKEN", token]] : [])];
  const script = (shell) => () => shell(variables, ["privsurv", ...words()]).join("\n");
  return [copyable(name, script(posix)), copyable(`${name} in PowerShell`, script(powershell))];
}
