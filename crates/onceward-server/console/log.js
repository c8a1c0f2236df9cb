// Browsing an exported log. It is folded by the server, and nothing of it is stored or run.

import { ask } from "./api.js";
import { cause, fill, make } from "./dom.js";
import { Replay } from "./replay.js";
import { heading } from "./task.js";

/** A shell may have saved it as UTF-16. @param {File} file */
async function text(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { 0xff: "utf-16le", 0xfe: "utf-16be" }[bytes[0]] ?? "utf-8";
  return new TextDecoder(encoding, { fatal: true }).decode(bytes);
}

/** @param {File | undefined} dropped @returns {import("./api.js").Page} */
export function log(dropped) {
  const [shown, input] = [
    make("div"),
    make("input", { type: "file", onchange: () => open(input.files?.[0]) }),
  ];
  /** @param {File | undefined} file */
  async function open(file) {
    if (!file) return;
    try {
      const [story, replay] = [await ask("story", JSON.stringify({ log: await text(file) })), new Replay()];
      fill(shown, ...heading(story.report), replay.element);
      replay.show(story);
    } catch (error) {
      fill(shown, make("p", { role: "alert", className: "error" }, `${file.name}: ${cause(error)}`));
    }
  }
  open(dropped);
  const hint = make(
    "span",
    {},
    "Drop an export from ",
    make("code", {}, "onceward log --json"),
    " anywhere on this page, or choose one:",
  );
  return { element: make("div", {}, make("label", "card drop", hint, input), shown) };
}
