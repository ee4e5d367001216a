// The state of the view. It lives after the # of the address, which a browser never sends.

import { update } from "./live.js";

const QUIET_MS = 150; // Browsers limit how often a page may rewrite its address.

let params = new URLSearchParams(location.hash.slice(1));
let unwritten;
let known = location.hash; // As this module last read or wrote it.

function adopt(hash) {
  clearTimeout(unwritten);
  params = new URLSearchParams(hash.slice(1));
  update();
}

/** The browser changes the address a moment before it says so, and that one must not be undone. */
function write() {
  if (location.hash !== known) return;
  history.replaceState(null, "", `#${params}`);
  known = location.hash;
}

export const address = {
  get: (key) => params.get(key),

  all: (key) => params.getAll(key),

  /** The covariates in keys such as `at.age`. */
  names(...prefixes) {
    const split = [...params.keys()].map((key) => key.match(/^(\w+)\.(.+)$/) ?? []);
    return [...new Set(split.filter((key) => prefixes.includes(key[1])).map((key) => key[2]))];
  },

  /** A link to this view with some changes. A list repeats its key, and null removes it. */
  link(changes) {
    const changed = new URLSearchParams(params);
    for (const [key, value] of Object.entries(changes)) {
      if (value == null || Array.isArray(value)) {
        changed.delete(key);
        for (const item of value ?? []) changed.append(key, item);
      } else changed.set(key, value);
    }
    return `#${changed}`;
  },

  /** Changes the view, and adds nothing to the browser's history. */
  set(changes) {
    adopt(address.link(changes));
    unwritten = setTimeout(write, QUIET_MS);
  },

  go(link) {
    write();
    history.pushState(null, "", link);
    known = location.hash;
    adopt(link);
  },

  /** One key, as a cell that a control can hold. */
  cell: (key) => ({
    get: () => params.get(key) ?? "",
    set: (value) => address.set({ [key]: value === "" ? null : value }),
  }),

  list: (key) => ({
    get: () => params.getAll(key),
    set: (values) => address.set({ [key]: values }),
  }),
};

export const freshLink = (keys) => `#${new URLSearchParams(keys)}`;

addEventListener("hashchange", () => adopt((known = location.hash)));

// The browser would ignore a link to the address that it shows, which may be a moment behind.
addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  address.go(link.getAttribute("href"));
});
