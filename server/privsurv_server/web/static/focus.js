// Keeps keyboard focus in place when the focused element is rebuilt or removed.

/**
 * Calls `rebuild`. If that removes the focused element from `host`, focus moves to the element with
 * the same `aria-label`, or else to the first focusable container in or around `host`.
 *
 * @param {HTMLElement} host
 * @param {() => void} rebuild
 */
export function preserveFocus(host, rebuild) {
  const focused = document.activeElement;
  const containedFocus = host.contains(focused);
  rebuild();
  if (!containedFocus || !focused || focused.isConnected) return;
  const label = focused.getAttribute("aria-label");
  const target =
    (label && host.querySelector(`[aria-label="${CSS.escape(label)}"]`)) ||
    host.querySelector("[tabindex]") ||
    host.closest("[tabindex]");
  if (target instanceof HTMLElement) target.focus({ preventScroll: true });
}
