// The open cases, oldest first.

import { ask } from "./api.js";
import { Cards } from "./case.js";
import { button, fill, make } from "./dom.js";
import { releaseAnchor } from "./pointer.js";

const STEP = 20;
const MOST = 1000;

/** @returns {import("./api.js").Page} */
export function inbox() {
  const [cards, count] = [new Cards(), make("p", "muted fixed-height")];
  let limit = STEP;
  const showMore = button("Show more", () => {
    releaseAnchor();
    limit += STEP;
    refresh();
  });
  const end = make("div", { className: "row anchored", hidden: true }, showMore);
  async function refresh() {
    const { cases, next } = await ask(`cases?limit=${limit}`);
    await cards.show(cases);
    const waiting =
      cases.length === 1 ? "1 case waits" : `${next ? "More than " : ""}${cases.length} cases wait`;
    fill(
      count,
      cases.length ? `${waiting} for a person. The oldest is first.` : "Nothing waits for a person.",
    );
    end.hidden = !next || limit >= MOST;
  }
  return { element: make("div", {}, make("h1", {}, "Inbox"), count, cards.element, end), refresh };
}
