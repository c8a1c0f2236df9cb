// The list of tasks, a page at a time. Its filters are in the address, so that a view can be shared.

import { ask } from "./api.js";
import { ago, badge, field, fill, make, spaced, taskLink } from "./dom.js";

/** @import { Page, TaskLine } from "./api.js" */

const STATES = [
  "in_progress",
  "waiting",
  "partially_completed",
  "completed",
  "failed",
  "cancelled",
  "not_started",
];
const KINDS = [
  "approval",
  "pause",
  "resume",
  "unknown_outcome",
  "failure",
  "undo_failed",
  "stopped",
  "mismatch",
];

/** @param {TaskLine} line */
const row = ({ task, flow, state, cases, updated }) =>
  make(
    "tr",
    {},
    ...[[taskLink(task)], [flow], [badge(state)], cases.map(badge), [ago(updated)]].map((cell) =>
      make("td", {}, ...cell),
    ),
  );

/** @param {URLSearchParams} filters @returns {Page} */
export function tasks(filters) {
  /** @param {Record<string, string>} changes */
  const address = (changes) => {
    const all = Object.entries({ ...Object.fromEntries(filters), after: "", ...changes });
    return `#/tasks?${new URLSearchParams(all.filter(([, value]) => value))}`;
  };
  /** @template {HTMLInputElement | HTMLSelectElement} E @param {string} name @param {E} control */
  const filter = (name, control) =>
    Object.assign(control, {
      id: `filter-${name}`,
      value: filters.get(name) ?? "",
      onchange: () => location.assign(address({ [name]: control.value.trim() })),
    });
  /** @param {string[]} words */
  const choice = (words) =>
    make(
      "select",
      {},
      make("option", { value: "" }, "any"),
      ...words.map((value) => make("option", { value }, spaced(value))),
    );
  const id = make("input", { placeholder: "Its id, and Enter" });
  id.onkeydown = ({ key }) => {
    if (key === "Enter" && id.value.trim()) location.assign(taskLink(id.value.trim()).href);
  };

  const [body, pages] = [make("tbody"), make("div", "row")];
  let shown = "";
  async function refresh() {
    /** @type {{ tasks: TaskLine[], next: string | null }} */
    const page = await ask(`tasks?${filters}`);
    if (shown === JSON.stringify(page)) return;
    shown = JSON.stringify(page);
    const focused = document.activeElement instanceof HTMLAnchorElement && document.activeElement.href;
    fill(body, ...page.tasks.map(row));
    fill(
      pages,
      !page.tasks.length && make("p", "muted", "No task matches."),
      filters.has("after") && make("a", { href: address({}) }, "First page"),
      page.next && make("a", { href: address({ after: page.next }) }, "Next page"),
    );
    [...body.querySelectorAll("a")].find(({ href }) => href === focused)?.focus();
  }
  const head = make(
    "thead",
    {},
    make("tr", {}, ...["Task", "Flow", "State", "Cases", "Last moved"].map((title) => make("th", {}, title))),
  );
  const element = make(
    "div",
    {},
    make("h1", {}, "Tasks"),
    make(
      "div",
      "row filters",
      field("State", filter("state", choice(STATES))),
      field("Open case", filter("case", choice(KINDS))),
      field("Flow", filter("flow", make("input", { placeholder: "any" }))),
      field("Go to a task", id),
    ),
    make("div", "card flush", make("table", {}, head, body)),
    pages,
  );
  return { element, refresh };
}
