// One task: its cases, its replay, and what can be done to it.

import { ask, send, taskPath } from "./api.js";
import { Cards } from "./case.js";
import { ago, badge, button, cause, confirmed, fill, make, makeCommandButton } from "./dom.js";
import { Replay } from "./replay.js";

/** @import { Page, Report, Story } from "./api.js" */

const MOST_CASES = 20;

/** @param {Report} report @returns {string[]} */
const family = ({ task, children = [] }) => [task, ...children.flatMap(family)];

/** @param {Report} report */
export const heading = ({ task, flow, state, started, reason, braked }) => [
  make("div", "row title", make("h1", { title: task }, task), badge(state), braked && badge("braked")),
  make("p", "muted fixed-height", `${flow} · started `, ago(started), reason && ` · ${reason}`),
];

/** @param {string} id @returns {Page} */
export function task(id) {
  const [head, status] = [make("div", "head"), make("p", { role: "status", className: "status error" })];
  const [cards, replay] = [new Cards(), new Replay()];
  let watched = [id];

  /** @param {() => Promise<unknown>} work */
  const attempt = (work) => () =>
    work().then(
      () => fill(status),
      (error) => fill(status, cause(error)),
    );
  /** The event is taken before the question is asked, so that the answer is about what was on screen. @param {string} verb @param {(seq: number) => string} effect */
  const bound = (verb, effect) =>
    makeCommandButton(
      verb,
      attempt(async () => {
        const at = replay.seq;
        if (await confirmed(`${verb} the task`, effect(at)))
          await send(`${taskPath(id)}/${verb.toLowerCase()}`, JSON.stringify({ at }));
      }),
      "grave",
    );
  const save = attempt(async () => {
    const href = URL.createObjectURL(await (await send(`${taskPath(id)}/log`)).blob());
    make("a", { href, download: `${id}.jsonl` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });

  /** @param {string} verb */
  const makeUnconfirmedButton = (verb) =>
    makeCommandButton(
      verb,
      attempt(() => send(`${taskPath(id)}/${verb.toLowerCase()}`, "{}")),
    );
  /** Each button, with the entry of a report's `next` that enables it. @type {[string, HTMLButtonElement][]} */
  const commands = [
    ["resume", makeUnconfirmedButton("Resume")],
    ["retry", makeUnconfirmedButton("Retry")],
    ["cancel", bound("Stop", () => "No new attempt starts until a person decides. Nothing is undone.")],
    [
      "cancel",
      bound(
        "Cancel",
        (at) =>
          `This undoes what you see as of event ${at}. If the task has written since, or something cannot be undone, it only stops.`,
      ),
    ],
  ];
  const controls = make(
    "div",
    "row controls",
    ...commands.map(([, control]) => control),
    button("Export", save),
  );

  const header = make("div", "row top", head, controls);
  const element = make("div", { hidden: true }, header, status, cards.element, replay.element);

  /** A button that does not apply keeps its position, so that no other one moves. @param {Report} report */
  function showControls({ next }) {
    for (const [name, control] of commands)
      control.classList.toggle("invisible", !next.some((step) => step.do === name));
  }

  /** @param {(task: string) => boolean} moved */
  async function refresh(moved) {
    if (!watched.some(moved)) return;
    /** @type {Story} */
    const story = await ask(`${taskPath(id)}/story`);
    const found = await Promise.all(
      story.report.cases.slice(0, MOST_CASES).map((open) => ask(`cases/${open.id}`)),
    );
    watched = family(story.report);
    element.hidden = false;
    fill(head, ...heading(story.report));
    showControls(story.report);
    replay.show(story);
    await cards.show(found.flatMap(({ open }) => open ?? []));
  }
  return { element, refresh };
}
