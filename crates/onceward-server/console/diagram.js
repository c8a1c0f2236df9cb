// A flow drawn from its steps' paths: sub-flows as frames, and branches side by side.

import { make, spaced } from "./dom.js";

/** @import { Story } from "./api.js" */

/** Steps that are bookkeeping, or that only hold others. */
const UNDRAWN = ["value", "notice", "parallel", "sub-flow"];

export class Diagram {
  element = make("ol", { className: "diagram", ariaLabel: "The flow" });
  /** By the step's place in the story. @type {(HTMLElement | null)[]} */
  #nodes;
  /** @type {Map<string, HTMLElement>} */
  #scopes = new Map([["", this.element]]);

  /** @param {Story} story @param {(step: number) => void} pick */
  constructor({ steps, report }, pick) {
    this.#nodes = steps.map(({ path, kind }, step) => {
      if (kind === "sub-flow") this.#scope(path);
      return UNDRAWN.includes(kind)
        ? null
        : this.#add(path, make("button", { type: "button", onclick: () => pick(step), tabIndex: -1 }));
    });
    for (const { path } of report.not_run.filter(({ started }) => !started))
      this.#paint(this.#add(path, make("span")), "not_run");
  }

  /** @param {string} path @returns {HTMLElement} */
  #scope(path) {
    const known = this.#scopes.get(path);
    if (known) return known;
    const [cut, inner] = [path.lastIndexOf("/"), make("ol")];
    const name = path.slice(cut + 1);
    const kind = name.startsWith("[parallel]") ? "parallel" : name.startsWith("[") ? "branch" : "subflow";
    this.#scope(path.slice(0, Math.max(cut, 0))).append(
      make("li", kind, kind === "subflow" && make("span", "label", name), inner),
    );
    this.#scopes.set(path, inner);
    return inner;
  }

  /** @param {string} path @param {HTMLElement} node */
  #add(path, node) {
    const cut = path.lastIndexOf("/");
    const name = path.slice(cut + 1);
    node.append(make("b", {}, name.endsWith("[undo]") ? `undo ${name.slice(0, -6)}` : name), make("small"));
    this.#scope(path.slice(0, Math.max(cut, 0))).append(make("li", {}, node));
    return node;
  }

  /** @param {HTMLElement} node @param {string} state @param {boolean} [isCurrent] */
  #paint(node, state, isCurrent) {
    const className = `node ${state}${isCurrent ? " current" : ""}`;
    if (node.className === className || !node.lastChild) return;
    node.className = className;
    node.lastChild.textContent = spaced(state);
  }

  /** @param {string[]} states @param {number | null} current */
  show(states, current) {
    this.#nodes.forEach(
      (node, step) => node && this.#paint(node, states[step] ?? "not_run", step === current),
    );
    const node = this.#nodes[current ?? -1];
    if (node) this.element.scrollTop = node.offsetTop - this.element.clientHeight / 2;
  }
}
