// The way to the API, and the forms of what it gives.

/**
 * @typedef {{ step: string, path: string, args?: unknown, output?: unknown, error?: string, started?: string, child?: string }} Entry
 * @typedef {{ idle?: { since: string, ms: number }, context?: { key: string, was: string | null, now: string | null },
 *   facts?: { was: unknown, now: unknown }, unreadable?: { error: string }, clock_rewound?: { ms: number } }} Change
 * @typedef {{ decision: string, effect: string }} Offer
 * @typedef {{ at: string, key: string, outcome: string, error?: string }} Attempt
 * @typedef {{ id: string, kind: string, task: string, flow: string, path?: string, opened: string, deadline?: string,
 *   reason: string, input: unknown, args: unknown, show?: unknown, facts?: unknown, changes?: Change[], error?: string,
 *   runbook?: string, agent?: string, notice_error?: string, history: Attempt[], needs_output: boolean, offers: Offer[],
 *   done: Entry[], unknown: Entry[], not_run: Entry[] }} Case
 * @typedef {{ action: string, by: string, uses: number, budget_left?: unknown, expires: string, revoked: boolean }} Grant
 * @typedef {{ task: string, flow: string, state: string, seq: number, started: string, reason?: string, braked?: boolean,
 *   input: unknown, output: unknown, unknown: Entry[], not_run: Entry[], grants: Grant[], cases: { id: string }[],
 *   next: { do: string }[], children?: Report[] }} Report
 * @typedef {{ seq: number, at: string, step: number | null, text: string, state: string, moved: [number, string][],
 *   grants_left: number[] | null, decision: { rule: number, facts: string[], authority: string } | null }} Moment
 * @typedef {{ report: Report, steps: { path: string, kind: string }[], moments: Moment[],
 *   breach: { seq: number, problem: string } | null }} Story
 * @typedef {{ task: string, flow: string, state: string, cases: string[], updated: string }} TaskLine
 * @typedef {{ element: HTMLElement, refresh?: (moved: (task: string) => boolean) => Promise<void> }} Page
 */

const TOKEN = "onceward-token";

export class Refusal extends Error {
  /** @param {number} status @param {{ code?: string, error?: string }} problem */
  constructor(status, problem) {
    super(problem.error ?? `HTTP ${status}`);
    this.status = status;
    this.code = problem.code;
  }
}

/** The token lasts as long as the tab. @param {string | null} token */
export function keepToken(token) {
  if (token) sessionStorage.setItem(TOKEN, token);
  else sessionStorage.removeItem(TOKEN);
}

/**
 * A number that JavaScript would write with other digits becomes raw JSON, which `JSON.stringify` writes unchanged.
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  const { rawJSON } = /** @type {JSON & { rawJSON: (text: string) => unknown }} */ (JSON);
  return JSON.parse(text, (_, value, /** @type {{ source: string }} */ { source } = { source: "" }) =>
    typeof value === "number" && String(value) !== source ? rawJSON(source) : value,
  );
}

/** @param {string} path @param {string} [body] JSON, which makes it a POST. */
export async function send(path, body) {
  const headers = {
    authorization: `Bearer ${sessionStorage.getItem(TOKEN)}`,
    "content-type": "application/json",
  };
  const response = await fetch(`v1/${path}`, { method: body ? "POST" : "GET", headers, body });
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

/** @param {string} path @param {string} [body] */
export async function ask(path, body) {
  return parse(await (await send(path, body)).text());
}

/** @param {string} task */
export const taskPath = (task) => `tasks/${encodeURIComponent(task)}`;

/**
 * Says which tasks have moved, for as long as the page is open. After a gap, any may have.
 * @param {(tasks: string[] | null) => void} moved
 * @param {(isLive: boolean) => void} connected
 */
export async function follow(moved, connected) {
  for (;;) {
    try {
      const reader = (await send("events?brief=true")).body?.pipeThrough(new TextDecoderStream()).getReader();
      connected(true);
      moved(null);
      for (let rest = "", part = await reader?.read(); part?.value; part = await reader?.read()) {
        const lines = (rest + part.value).split("\n");
        rest = lines.pop() ?? "";
        for (const line of lines.filter((line) => line.startsWith("data:"))) {
          const { tasks, more } = JSON.parse(line.slice(5));
          if (tasks) moved(more ? null : tasks);
        }
      }
    } catch {
      // The next line says so, and it is tried again.
    }
    connected(false);
    await new Promise((resolve) => setTimeout(resolve, 2000));
  }
}
