// Answers that follow the page's state.

import { call } from "./api.js";
import { follow, onEnd, update } from "./live.js";
import { Unreadable } from "./parse.js";

// An overtaken request may run this long, so that a figure keeps moving under a dragged slider.
const GRACE_MS = 250;
const POLL_MS = 5000;

/** What `read` gives while it cannot yet say what to ask. */
export const WAITING = Symbol("waiting");

function attempt(read) {
  try {
    return read();
  } catch (error) {
    if (error instanceof Unreadable) return { refusal: error.message };
    throw error;
  }
}

/**
 * Keeps the answer to `read()`, which gives a `path` and options for `call`, or nothing to ask.
 * `value` always answers `asked`. While `busy`, that is an earlier question than the one wanted.
 */
export class Request {
  value = null;
  asked = null;
  error = null;
  busy = false;
  #wanted;
  #running;
  #waiters = [];

  constructor(read) {
    follow(
      () => attempt(read),
      (wanted) => this.#want(wanted),
    );
    onEnd(() => this.#running?.abort());
  }

  get failed() {
    return !this.busy && this.error;
  }

  retry() {
    this.#want(this.#wanted);
  }

  /** Asks again without a sign of it, unless an answer is on its way. */
  refresh() {
    if (!this.#running && this.#wanted?.path) this.#start();
  }

  /** Resolves once the answer, or the error, belongs to the present state. */
  settled() {
    return this.busy ? new Promise((resolve) => this.#waiters.push(resolve)) : Promise.resolve();
  }

  #want(wanted) {
    this.#wanted = wanted;
    this.busy = true;
    if (!this.#running?.inGrace || !wanted?.path) this.#start();
    else this.#running.overtaken = true;
    update();
  }

  async #start() {
    this.#running?.abort();
    this.#running = null;
    const asked = this.#wanted;
    if (asked === WAITING) return;
    if (!asked?.path)
      return this.#settle({ value: null, error: asked?.refusal && new Unreadable(asked.refusal) });

    const running = (this.#running = Object.assign(new AbortController(), { inGrace: true }));
    const grace = setTimeout(() => {
      running.inGrace = false;
      if (running.overtaken && !running.signal.aborted) this.#start();
    }, GRACE_MS);
    const options = { ...asked, signal: running.signal };
    const outcome = await call(asked.body ? "POST" : "GET", asked.path, options).then(
      (value) => ({ value, asked, error: null }),
      (error) => ({ error }),
    );
    clearTimeout(grace);
    if (running.signal.aborted) return;
    this.#running = null;
    if (!running.overtaken) return this.#settle(outcome);
    this.#start();
    if (!outcome.error) Object.assign(this, outcome);
    update();
  }

  #settle(outcome) {
    Object.assign(this, outcome, { busy: false });
    update();
    for (const resolve of this.#waiters.splice(0)) resolve();
  }
}

/** A request for what others can change. It is repeated while the tab is in sight. */
export function polled(read) {
  const request = new Request(read);
  const refresh = () => document.hidden || request.refresh();
  const timer = setInterval(refresh, POLL_MS);
  document.addEventListener("visibilitychange", refresh);
  onEnd(() => {
    clearInterval(timer);
    document.removeEventListener("visibilitychange", refresh);
  });
  return request;
}
