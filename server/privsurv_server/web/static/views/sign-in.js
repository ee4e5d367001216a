// Asking for a token, and checking it before it is kept.

import { call, session } from "../api.js";
import { input } from "../controls/fields.js";
import { entry, form } from "../controls/form.js";
import { el, live } from "../dom.js";
import { cell } from "../live.js";
import { Unreadable, required, text } from "../parse.js";
import { failure, note } from "../widgets.js";
import { isPausedError } from "./paused.js";

function token(typed) {
  if (/[^ -~]/.test(typed.trim()))
    throw new Unreadable("That is not a token. Copy it again, on its own.");
  return text(typed);
}

export function signInView() {
  const [typed, endedBy] = [entry(), cell(session.endedBy)];
  function read(take) {
    endedBy.set(null);
    return take(typed, required(token), "token");
  }
  async function send(offered) {
    await call("GET", "me", { token: offered }).catch((error) => {
      if (!isPausedError(error)) throw error;
    });
    session.open(offered);
  }

  const about = { type: "password", "data-first": true, hint: "The study’s admin issues it." };
  return el(
    "section.card.sign-in",
    el("h2", "Sign in"),
    el("p", "Explore survival across hospitals that may not share who died."),
    live(endedBy.get, failure),
    form({ action: "Sign in", read, send }, input("Token", typed, about)),
    note("The token stays in this tab, and is forgotten when you sign out."),
  );
}
