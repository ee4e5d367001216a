// Building elements. A string always becomes a text node, so no name or level is read as HTML.

import { preserveFocus } from "./focus.js";
import { follow } from "./live.js";

// The reader can change these, after which their attributes no longer count.
const PROPERTIES = ["value", "checked"];

function setAttribute(element, name, value) {
  if (PROPERTIES.includes(name)) element[name] = value ?? "";
  else if (value === false || value == null) element.removeAttribute(name);
  else element.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
}

function fill(element, children) {
  element.replaceChildren(...[children].flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/**
 * `el("p.note", {title: "…"}, "text", child)`. The attributes may be left out, and one that is
 * given as a function is kept up to date.
 */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) element.className = classes.join(" ");
  fill(element, children); // A menu needs its options before its value.
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (typeof value === "function") follow(value, (now) => setAttribute(element, name, now));
    else setAttribute(element, name, value);
  }
  return element;
}

/** Holds `render(read())`, built again when the value changes. A falsy value shows nothing. */
export function live(read, render = (text) => text, host = el("div.live")) {
  follow(read, (value) => preserveFocus(host, () => fill(host, value && render(value))));
  return host;
}
