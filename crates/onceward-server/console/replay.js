// A task as of any of its events: the diagram, the grants, the timeline, and why each decision was taken.

import { Diagram } from "./diagram.js";
import { ago, badge, button, fill, json, make, part, pretty, taskLink } from "./dom.js";

/** @import { Moment, Story } from "./api.js" */

/** How many events the timeline has on each side of the one shown. */
const AROUND = 100;

export class Replay {
  #slider = make("input", {
    type: "range",
    min: "1",
    ariaLabel: "Event",
    oninput: () => this.#go(this.#slider.valueAsNumber),
  });
  #now = make("div", { className: "now", ariaLive: "polite" });
  #drawing = make("div");
  #side = make("div");
  #timeline = make("ol", { className: "timeline", ariaLabel: "Timeline" });
  /** @type {{ story: Story, diagram: Diagram } | null} */
  #shown = null;
  /** The event on screen. */
  seq = 0;

  element = make(
    "div",
    {},
    make(
      "section",
      "card",
      make("h2", {}, "Flow"),
      this.#drawing,
      make(
        "div",
        "row scrub",
        button("‹ Earlier", () => this.#go(this.seq - 1)),
        this.#slider,
        button("Later ›", () => this.#go(this.seq + 1)),
      ),
      this.#now,
    ),
    make("div", "pair wide", make("section", "card", make("h2", {}, "Timeline"), this.#timeline), this.#side),
  );

  /** It follows the task, unless a person has gone back in it. @param {Story} story */
  show(story) {
    const follows = this.seq === (this.#shown?.story.moments.length ?? 0);
    const lastOf = (/** @type {number} */ step) =>
      story.moments.findLast((moment) => moment.step === step)?.seq ?? this.seq;
    this.#shown = { story, diagram: new Diagram(story, (step) => this.#go(lastOf(step))) };
    fill(this.#drawing, this.#shown.diagram.element);
    this.#slider.max = String(story.moments.length);
    this.#go(follows ? story.moments.length : this.seq);
  }

  /** @param {number} wanted */
  #go(wanted) {
    if (!this.#shown) return;
    const { story, diagram } = this.#shown;
    const { moments, steps, report, breach } = story;
    const seq = (this.seq = this.#slider.valueAsNumber = Math.min(Math.max(wanted, 1), moments.length));
    const [moment, isLast] = [moments[seq - 1], seq === moments.length];
    /** @type {string[]} */
    const states = [];
    /** @type {number[]} */
    let left = [];
    for (const { moved, grants_left } of moments.slice(0, seq)) {
      for (const [step, state] of moved) states[step] = state;
      left = grants_left ?? left;
    }
    // Only the report knows whether a call that the log leaves in flight still has a host.
    const doubts = new Set(isLast ? report.unknown.map(({ path }) => path) : []);
    diagram.show(
      states.map((state, step) => (state === "running" && doubts.has(steps[step].path) ? "unknown" : state)),
      moment.step,
    );

    const { decision } = moment;
    fill(
      this.#now,
      make(
        "div",
        "row",
        make("strong", {}, `Event ${seq} of ${moments.length}`),
        badge(isLast ? report.state : moment.state),
        make("span", "muted apart", new Date(moment.at).toLocaleString()),
      ),
      make("p", {}, ...this.#told(moment)),
      decision &&
        make(
          "div",
          "why",
          make("strong", {}, `Why: rule ${decision.rule}`),
          make(
            "ul",
            {},
            ...[...decision.facts, `authority: ${decision.authority}`].map((fact) => make("li", {}, fact)),
          ),
        ),
      breach && make("p", "error", `Event ${breach.seq} breaks a rule: ${breach.problem}`),
    );
    this.#showTimeline(moments.slice(Math.max(seq - 1 - AROUND, 0), seq + AROUND), Date.parse(moments[0].at));
    this.#showSide(story, left, isLast);
  }

  /** @param {Moment} moment */
  #told({ step, text }) {
    return [
      step !== null && make("code", {}, this.#shown?.story.steps[step].path),
      " ",
      text.replace(/ \(rule \d+\)$/, ""),
    ];
  }

  /** @param {Moment[]} moments @param {number} began */
  #showTimeline(moments, began) {
    const line = (/** @type {Moment} */ moment) =>
      make(
        "li",
        {
          className: moment.seq > this.seq ? "later" : "",
          ariaCurrent: moment.seq === this.seq ? "step" : null,
          onclick: () => this.#go(moment.seq),
        },
        make("span", "muted", String(moment.seq)),
        make("span", `dot ${moment.moved.find(([step]) => step === moment.step)?.[1] ?? ""}`),
        make(
          "span",
          {},
          ...this.#told(moment),
          moment.decision && make("span", "rule", `rule ${moment.decision.rule}`),
        ),
        make("span", "muted", `+${((Date.parse(moment.at) - began) / 1000).toFixed(2)} s`),
      );
    const current = fill(this.#timeline, ...moments.map(line)).querySelector("[aria-current]");
    if (current instanceof HTMLElement)
      this.#timeline.scrollTop = current.offsetTop - this.#timeline.clientHeight / 2;
  }

  /** @param {Story} story @param {number[]} left @param {boolean} isLast */
  #showSide({ report }, left, isLast) {
    const grants = left.map((uses, at) => {
      const grant = report.grants[at];
      const amount = pretty(grant.budget_left).replace(/\.0$/, "");
      const budget = isLast && amount && `, and ${amount} of its budget`;
      return make(
        "li",
        {},
        make(
          "div",
          "row",
          make("code", {}, grant.action),
          make("span", "apart", `${uses} of ${grant.uses} left`, budget),
        ),
        make("meter", { max: grant.uses, value: uses, ariaLabel: "Uses left" }),
        make(
          "span",
          "muted",
          `from ${grant.by}, `,
          ...(isLast && grant.revoked ? ["revoked"] : ["ends ", ago(grant.expires)]),
        ),
      );
    });
    fill(
      this.#side,
      make(
        "section",
        "card",
        make("h2", {}, "Grants"),
        make("ul", "grants", ...grants),
        !grants.length && make("p", "muted", "None"),
      ),
      make(
        "section",
        "card",
        part("Input", json(report.input)),
        isLast && report.output !== null && part("Output", json(report.output)),
        report.children &&
          part(
            "Child tasks",
            ...report.children.map(({ task, flow, state }) =>
              make("p", {}, taskLink(task), ` ${flow} `, badge(state)),
            ),
          ),
      ),
    );
  }
}
