// Calls to the REST API, and the token that they carry. It is kept for this tab only.

import { update } from "./live.js";

const TOKEN = "privsurv-token";
const PROBLEM = "application/problem+json";
const PROTOCOL_VERSION = "3";
const ATTEMPTS = 4;
const SILENCE_SECONDS = 60; // Longer than the server works on a query.

export const serverUrl = new URL(".", location.href).href.replace(/\/$/, "");

export const session = {
  token: sessionStorage.getItem(TOKEN),
  endedBy: null,
  open(token) {
    sessionStorage.setItem(TOKEN, token);
    Object.assign(session, { token, endedBy: null });
    update();
  },
  close(endedBy) {
    sessionStorage.removeItem(TOKEN);
    Object.assign(session, { token: null, endedBy });
    update();
  },
};

/** `status` is 0 where the server's own answer never came. `errors` name fields of the body. */
export class Problem extends Error {
  constructor(message, status = 0, errors = []) {
    super(message);
    Object.assign(this, { status, errors, mayPass: [0, 429].includes(status) || status >= 500 });
  }
}

export const studyPath = (study, ...rest) => ["studies", study.name, ...rest].join("/");

/** Gives JSON as data, and any other type in `accept` as a blob. */
export async function call(method, path, options = {}) {
  const { accept = "application/json", token = session.token } = options;
  for (let attempt = 1; ; attempt++) {
    const { response, parts } = await send(method, path, { ...options, accept, token });
    if (response.ok) return response.status === 204 ? null : contentOf(response, parts, accept);
    if (response.status === 429 && attempt < ATTEMPTS) {
      const seconds = Number(response.headers.get("Retry-After")) || 1;
      await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
      continue;
    }
    const { detail, errors, advice } = hasType(response, PROBLEM)
      ? contentOf(response, parts, PROBLEM)
      : { detail: `The server answered ${response.status}. Try again shortly.` };
    const problem = new Problem(detail, response.status, errors);
    problem.advice = advice;
    if (response.status === 401 && token === session.token) session.close(problem);
    throw problem;
  }
}

const hasType = (response, type) => response.headers.get("Content-Type")?.startsWith(type);

function contentOf(response, parts, type) {
  if (!hasType(response, type)) {
    throw new Problem(
      "Something other than the server answered, such as a proxy’s sign-in page." +
        " Reload this page, or try again.",
    );
  }
  if (!type.endsWith("json")) return new Blob(parts, { type });
  const decoder = new TextDecoder(); // Going through a blob would slow each move of a slider.
  return JSON.parse(parts.map((part) => decoder.decode(part, { stream: true })).join(""));
}

// The limit is on silence, so a large export may take as long as it needs.
async function send(method, path, { body, accept, token, signal }) {
  const silent = new AbortController();
  let timer;
  function heard() {
    clearTimeout(timer);
    timer = setTimeout(() => silent.abort(), 1000 * SILENCE_SECONDS);
  }

  try {
    heard();
    const response = await fetch(`${serverUrl}/v1/${path}`, {
      method,
      headers: {
        Authorization: `Bearer ${token}`,
        Accept: accept,
        "Content-Type": "application/json",
        "Privsurv-Protocol": PROTOCOL_VERSION,
      },
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal: signal ? AbortSignal.any([signal, silent.signal]) : silent.signal,
    });
    const [reader, parts] = [response.body?.getReader(), []];
    for (let part; (part = (await reader?.read())?.value); heard()) parts.push(part);
    return { response, parts };
  } catch {
    throw new Problem(
      silent.signal.aborted
        ? `The server sent nothing for ${SILENCE_SECONDS} seconds. Check your connection.`
        : "The server is not answering. Check your connection, and try again.",
    );
  } finally {
    clearTimeout(timer);
  }
}
