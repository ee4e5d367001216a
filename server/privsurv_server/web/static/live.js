// The one way in which the page changes. A watcher reads some state, and is applied again whenever
// what it reads differs. Whoever changes state calls `update`, and nothing redraws itself.

const root = { children: [], endings: [] };
let current = root;
let updating = false;
let pending = false;

// The prototype is asked, because a covariate may be called `constructor`.
const isData = (value) =>
  Array.isArray(value) || (value && Object.getPrototypeOf(value) === Object.prototype);

function same(a, b) {
  if (Object.is(a, b)) return true;
  if (!isData(a) || !isData(b)) return false;
  const keys = Object.keys(a);
  return keys.length === Object.keys(b).length && keys.every((key) => same(a[key], b[key]));
}

function end(watcher) {
  for (const child of watcher.children.splice(0)) end(child);
  for (const ending of watcher.endings.splice(0)) ending();
}

function apply(watcher, value) {
  end(watcher);
  watcher.value = value;
  const outer = current;
  current = watcher;
  try {
    watcher.act(value);
  } finally {
    current = outer;
  }
}

// A parent goes first, so its children never see the state that ends them.
function check(watcher) {
  const value = watcher.read();
  if (same(value, watcher.value)) watcher.children.forEach(check);
  else apply(watcher, value);
}

/** Calls `act(read())` now and after each change. What `act` starts lasts until its next call. */
export function follow(read, act) {
  const watcher = { read, act, children: [], endings: [] };
  current.children.push(watcher);
  apply(watcher, read());
}

/** Calls `ending` when the part of the page that is now being built goes away. */
export const onEnd = (ending) => current.endings.push(ending);

export function update() {
  pending = true;
  if (updating) return;
  updating = true;
  try {
    while (pending) {
      pending = false;
      root.children.forEach(check);
    }
  } finally {
    updating = false;
  }
}

/** A piece of state that is not in the address. */
export const cell = (value) => ({
  get: () => value,
  set(next) {
    value = next;
    update();
  },
});
