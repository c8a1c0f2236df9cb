// Making elements. Whatever is given as a string stays text.

import { delayEnabling, ignoreRepeatedClick } from "./pointer.js";

/** @typedef {Node | string | null | undefined | false} Child */

/** Characters that would hide or reorder text are shown as escapes. @param {string} text */
export const plain = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\u200b\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu, (found) =>
    found
      .split("")
      .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
      .join(""),
  );

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]> | string} [properties] A string is the class.
 * @param {Child[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, typeof properties === "string" ? { className: properties } : properties);
  return fill(element, ...children);
}

/** @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children) if (child) element.append(typeof child === "string" ? plain(child) : child);
  return element;
}

/** @param {string} word */
export const spaced = (word) => word.replace(/[_-]/g, " ");

/** @param {string} word */
export const badge = (word) => make("span", `badge ${word}`, spaced(word));

/** @param {unknown} value */
export const pretty = (value) => plain(JSON.stringify(value, null, 2) ?? "");

/** @param {unknown} value */
export const json = (value) => make("pre", { tabIndex: 0 }, pretty(value));

/** @param {string} title @param {Child[]} children */
export const part = (title, ...children) => make("section", "part", make("h3", {}, title), ...children);

/** @param {string} task */
export const taskLink = (task) => make("a", { href: `#/tasks/${encodeURIComponent(task)}` }, task);

/** @param {string} label @param {() => void} onclick @param {string} [className] */
export const button = (label, onclick, className = "") =>
  make("button", { type: "button", onclick, className }, label);

/** A button that changes a task. @param {string} label @param {() => void} action @param {string} [className] */
export const makeCommandButton = (label, action, className = "") =>
  make("button", { type: "button", onclick: ignoreRepeatedClick(action), className }, label);

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => make("label", "field", make("span", {}, label), control);

/** @param {number} ms */
export function span(ms) {
  const [size, unit] = [
    [864e5, "d"],
    [36e5, "h"],
    [6e4, "min"],
  ].find(([size]) => ms >= Number(size)) ?? [1e3, "s"];
  return `${Math.floor(ms / Number(size))} ${unit}`;
}

/** @param {string} at */
export function relative(at) {
  const ms = Date.now() - Date.parse(at);
  return ms > -2000 ? `${span(Math.max(ms, 0))} ago` : `in ${span(-ms)}`;
}

/** @param {string} at */
export const ago = (at) => make("time", { dateTime: at, title: new Date(at).toLocaleString() }, relative(at));

/** @param {unknown} error */
export const cause = (error) => (error instanceof Error ? error.message : String(error));

/** Asks before something that cannot be taken back. @param {string} label @param {string} text @returns {Promise<boolean>} */
export function confirmed(label, text) {
  const dialog = make("dialog", { ariaLabel: label }, make("h2", {}, `${label}?`), make("p", {}, text));
  const confirmButton = makeCommandButton(label, () => dialog.close("yes"), "danger");
  delayEnabling([confirmButton]);
  dialog.append(
    make(
      "div",
      "row end",
      makeCommandButton("Go back", () => dialog.close()),
      confirmButton,
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
