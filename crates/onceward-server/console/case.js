// One case, with all that a person needs to answer it.

import { Refusal, ask, parse } from "./api.js";
import {
  ago,
  badge,
  button,
  cause,
  confirmed,
  field,
  fill,
  json,
  make,
  makeCommandButton,
  part,
  pretty,
  spaced,
  span,
  taskLink,
} from "./dom.js";
import { delayEnabling } from "./pointer.js";

/** @import { Case, Change, Entry, Offer } from "./api.js" */

/** @param {Change} change */
function changed({ idle, context, facts, unreadable, clock_rewound }) {
  if (clock_rewound) return make("p", {}, `The clock went back by at least ${span(clock_rewound.ms)}.`);
  if (facts)
    return make(
      "div",
      "pair",
      part("The facts were", json(facts.was)),
      part("They are now", json(facts.now)),
    );
  if (context)
    return make(
      "p",
      {},
      `${context.key} was ${context.was ?? "not set"}, and is now ${context.now ?? "not set"}.`,
    );
  return make(
    "p",
    {},
    idle ? `The task lay idle for ${span(idle.ms)}.` : `The facts cannot be read: ${unreadable?.error}`,
  );
}

/** @param {Case} open */
function world(open) {
  /** @param {string} state @param {Entry[]} entries */
  const list = (state, entries) =>
    part(
      spaced(state),
      make(
        "ul",
        "chips",
        ...entries.map(({ path, error }) =>
          make("li", { className: `node ${state}`, title: error ?? "" }, path),
        ),
      ),
      !entries.length && make("p", "muted", "Nothing"),
    );
  const attempts = open.history.map(({ at, key, outcome }) =>
    make("li", {}, badge(outcome), " ", ago(at), make("code", "key", `key ${key}`)),
  );
  return [
    list("done", open.done),
    list("unknown", open.unknown),
    list("not_run", open.not_run),
    attempts.length > 0 && part("Attempts", make("ol", "attempts", ...attempts)),
  ];
}

/** @param {string} label @param {string} text */
function valid(label, text) {
  let value;
  try {
    value = parse(text);
  } catch (error) {
    throw new Error(`${label} must be JSON: ${cause(error)}`, { cause: error });
  }
  if (value === null) throw new Error(`${label} must not be null. Nothing was decided.`);
  return text;
}

/** A card keeps its height in every state, so that no control in it or below it moves. */
export class Card {
  /** @param {Case} open */
  constructor(open) {
    this.open = open;
    this.isClosed = false;
    this.world = make("div", "world", ...world(open));
    this.status = make("p", { role: "status", className: "status", tabIndex: -1 });
    this.args = make("textarea", {
      value: pretty(open.args),
      ariaLabel: "The arguments to use instead",
      hidden: true,
      spellcheck: false,
    });
    this.output = make("textarea", { rows: 2, spellcheck: false, placeholder: '{"id": "…"}' });
    this.note = make("input", { placeholder: "Why, for the log" });
    const takesOutput = open.needs_output && open.offers.some(({ decision }) => decision === "applied");
    this.form = make(
      "fieldset",
      { ariaLabel: "Decisions" },
      make(
        "div",
        "pair",
        field("Note", this.note),
        takesOutput && field("Its output, if it was applied", this.output),
      ),
      make("ul", "offers", ...open.offers.map((offer) => this.offer(offer))),
    );
    const deadline = open.deadline && make("span", {}, " · denied ", ago(open.deadline));
    this.element = make(
      "article",
      { className: `card case ${open.kind}`, ariaLabel: `Case in ${open.task}` },
      make(
        "div",
        "row",
        badge(open.kind),
        make("h2", {}, open.path ?? open.flow),
        make("span", "muted apart", taskLink(open.task), ` · ${open.flow} · `, ago(open.opened), deadline),
      ),
      make("p", "reason", open.reason),
      make("div", "pair wide", this.details(), this.world),
      this.form,
      this.status,
    );
  }

  details() {
    const { open } = this;
    const [shown, latest] = [
      make("div", {}, make("div", "editor", json(open.args), this.args)),
      open.done.at(-1),
    ];
    const mayEdit =
      ["approval", "resume", "failure"].includes(open.kind) &&
      !open.unknown.some(({ path }) => path === open.path);
    if (mayEdit)
      shown.append(
        button(
          "Edit the arguments",
          () => {
            this.args.hidden = false;
            this.args.focus({ preventScroll: true });
          },
          "quiet",
        ),
      );
    const runbook =
      open.runbook &&
      (/^https?:\/\//.test(open.runbook)
        ? make("a", { href: open.runbook, rel: "noreferrer", target: "_blank" }, open.runbook)
        : open.runbook);
    return make(
      "div",
      {},
      open.error && part("Error", make("p", "error", open.error)),
      open.changes && part("Changed since approval", ...open.changes.map(changed)),
      open.args !== null && part("Arguments", shown),
      open.kind === "pause" &&
        latest?.output !== undefined &&
        part(`The output of ${latest.path}`, json(latest.output)),
      open.show !== undefined && part("Shown by the flow", json(open.show)),
      open.facts !== undefined && !open.changes && part("Facts", json(open.facts)),
      pretty(open.input) !== "{}" &&
        make(
          "details",
          { open: open.args === null },
          make("summary", {}, "What the task was asked"),
          json(open.input),
        ),
      open.notice_error && part("Nobody was told", make("p", "error", open.notice_error)),
      runbook && part("Runbook", make("p", {}, runbook)),
    );
  }

  /** @param {Offer} offer */
  offer({ decision, effect }) {
    const label = spaced(decision).replace(/^./, (first) => first.toUpperCase());
    const isGrave =
      ["rollback", "abandon"].includes(decision) ||
      (decision === "retry" && this.open.kind === "unknown_outcome");
    const choose = async () => {
      if (!isGrave || (await confirmed(label, effect))) await this.decide(decision);
    };
    return make(
      "li",
      {},
      makeCommandButton(label, choose, decision === "approve" ? "primary" : isGrave ? "grave" : ""),
      make("span", "muted", effect),
    );
  }

  /** What was typed is sent as it stands, so that no number is rounded on the way. @param {string} decision */
  body(decision) {
    const fields = [
      `"decision":${JSON.stringify(decision)}`,
      `"note":${JSON.stringify(this.note.value.trim() || null)}`,
    ];
    if (["approve", "retry"].includes(decision) && this.args.value !== pretty(this.open.args)) {
      if (this.args.value.includes("[secret]"))
        throw new Error("A masked secret would be sent as its mask. Type its value in.");
      fields.push(`"args":${valid("The arguments", this.args.value)}`);
    }
    if (decision === "applied" && this.output.value.trim())
      fields.push(`"output":${valid("The output", this.output.value)}`);
    return `{${fields.join(",")}}`;
  }

  /** @param {string} decision */
  async decide(decision) {
    this.form.disabled = true;
    fill(this.status);
    try {
      await ask(`cases/${this.open.id}/decide`, this.body(decision));
      this.close(`You answered “${spaced(decision)}”.`, true);
    } catch (error) {
      if (error instanceof Refusal && error.code === "case_closed") await this.lookUp();
      else fill(this.status, make("span", "error", cause(error)));
    }
    this.form.disabled = this.isClosed;
    this.status.focus({ preventScroll: true });
  }

  /** @param {string} how @param {boolean} isOwn */
  close(how, isOwn) {
    if (this.isClosed && !isOwn) return;
    this.isClosed = this.form.disabled = this.args.readOnly = true;
    this.element.classList.add("closed");
    fill(this.status, make("strong", {}, how));
  }

  /** @param {Case} open */
  update(open) {
    this.world.style.height ||= getComputedStyle(this.world).height;
    fill(this.world, ...world(open));
  }

  async lookUp() {
    const { open, closed } = await ask(`cases/${this.open.id}`);
    if (open) this.update(open);
    else
      this.close(
        `Already closed: ${closed.replace(new RegExp(`( to)? ?case ${this.open.id}`), "").trim()}.`,
        false,
      );
  }
}

/** Keeps cards as they are while a person types in them, and says of each that has gone how it went. */
export class Cards {
  element = make("div", "cards");
  /** @type {Map<string, Card>} */
  #all = new Map();
  #isFirstUpdate = true;

  /** @param {Case[]} cases */
  async show(cases) {
    for (const open of cases) {
      const known = this.#all.get(open.id);
      if (known) known.update(open);
      else this.#appendCard(new Card(open));
    }
    this.#isFirstUpdate = false;
    const ids = new Set(cases.map(({ id }) => id));
    await Promise.all(
      [...this.#all.values()]
        .filter((card) => !card.isClosed && !ids.has(card.open.id))
        .map((card) => card.lookUp()),
    );
  }

  /** @param {Card} card */
  #appendCard(card) {
    if (!this.#isFirstUpdate) delayEnabling(card.form.querySelectorAll("button"));
    this.#all.set(card.open.id, card);
    this.element.append(card.element);
  }
}
