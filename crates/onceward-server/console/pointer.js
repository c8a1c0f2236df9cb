// Making a click land on the control that the operator aimed at.

/** How long a control that appears by itself stays disabled. It exceeds a double-click's interval. */
const ENABLE_DELAY_MS = 800;

/** The block under the pointer, with its offset in the document. @type {{ element: Element, top: number } | null} */
let anchor = null;

/** @param {Element} element */
const getDocumentTop = (element) => element.getBoundingClientRect().top + scrollY;

/** Scrolls so that the block under the pointer stays there when content above it grows. @param {HTMLElement} container */
export function anchorToPointer(container) {
  // Scrolling moves another element under the pointer without a `pointermove`, but with a `pointerover`.
  container.onpointerover = ({ target }) => {
    const element = target instanceof Element && target.closest(".scrub, .card, .anchored");
    anchor = element ? { element, top: getDocumentTop(element) } : null;
  };
  container.onpointerleave = onresize = releaseAnchor;
  // This runs before the browser next looks for the element under the pointer, which a `ResizeObserver` does not.
  new MutationObserver(() => {
    if (!anchor?.element.checkVisibility()) return;
    const top = getDocumentTop(anchor.element);
    if (top !== anchor.top) scrollBy(0, top - anchor.top);
    anchor.top = top;
  }).observe(container, { subtree: true, childList: true, attributes: true });
}

export function releaseAnchor() {
  anchor = null;
}

/** For a click that must not count as the second of a double-click. @param {() => void} action */
export const ignoreRepeatedClick = (action) => (/** @type {MouseEvent} */ event) =>
  event.detail > 1 || action();

/** @param {Iterable<HTMLButtonElement>} buttons They may have appeared under the pointer. */
export function delayEnabling(buttons) {
  for (const button of buttons) {
    button.disabled = true;
    setTimeout(() => (button.disabled = false), ENABLE_DELAY_MS);
  }
}
