// Signing in, choosing the page, and keeping it up to date.

import { Refusal, ask, follow, keepToken } from "./api.js";
import { button, cause, field, fill, make, relative } from "./dom.js";
import { inbox } from "./inbox.js";
import { log } from "./log.js";
import { anchorToPointer } from "./pointer.js";
import { task } from "./task.js";
import { tasks } from "./tasks.js";

/** @import { Page } from "./api.js" */

const find = (/** @type {string} */ selector) =>
  /** @type {HTMLElement} */ (document.querySelector(selector));
const [main, banner] = [find("main"), find("#banner")];
const REST_MS = 300;

/** @type {Page | null} */
let page = null;
/** The tasks that have moved since the page was drawn; null for any. @type {Set<string> | null} */
let moved = null;
let isRefreshing = false;
const troubles = { connection: "", page: "", brakes: "" };

/** @param {Partial<typeof troubles>} news */
function warn(news) {
  fill(banner, Object.values(Object.assign(troubles, news)).join(" ").trim());
  banner.hidden = !banner.textContent;
}

/** One refresh runs at a time, with a rest as long as it took. @param {string[] | null} tasks */
async function refresh(tasks) {
  moved = tasks && moved && new Set([...moved, ...tasks]);
  if (isRefreshing) return;
  isRefreshing = true;
  while (moved?.size !== 0) {
    const [since, began, shown] = [moved, Date.now(), page];
    moved = new Set();
    await shown
      ?.refresh?.((task) => since?.has(task) ?? true)
      .then(
        () => warn({ page: "" }),
        (error) => warn({ page: cause(error) }),
      );
    if (since && shown === page)
      await new Promise((resolve) => setTimeout(resolve, Math.max(REST_MS, Date.now() - began)));
  }
  isRefreshing = false;
}

/** @param {File} [dropped] */
function route(dropped) {
  const [path, query] = location.hash.slice(2).split("?");
  const [section, id] = path.split("/");
  const focused = document.activeElement?.id;
  if (section === "tasks") page = id ? task(decodeURIComponent(id)) : tasks(new URLSearchParams(query));
  else page = section === "log" ? log(dropped) : inbox();
  fill(main, page.element);
  warn({ page: "" });
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  document.title = `${id ? decodeURIComponent(id) : (document.querySelector("nav [aria-current]")?.textContent ?? "Inbox")} · Onceward`;
  ((focused && document.getElementById(focused)) || main).focus({ preventScroll: true });
  refresh(null);
}

async function tick() {
  for (const time of document.querySelectorAll("time")) time.textContent = relative(time.dateTime);
  const { all, actions = [] } = await ask("brakes").catch(() => ({}));
  warn({
    brakes:
      all || actions.length ? `The brake is on for ${all ? "the whole host" : actions.join(", ")}.` : "",
  });
}

/** @param {string} problem */
function signIn(problem) {
  const token = make("input", { type: "password", required: true, autocomplete: "current-password" });
  const form = make(
    "form",
    "card sign-in",
    make("h1", {}, "Sign in"),
    field("An operator's token", token),
    make("p", "muted", "It is ONCEWARD_TOKEN, or the one that the server showed when it started."),
    make("p", { role: "alert", className: "error" }, problem),
    make("button", "primary", "Sign in"),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    keepToken(token.value.trim());
    start(true);
  };
  fill(main, form);
  token.focus();
}

/** @param {boolean} hasTried */
async function start(hasTried) {
  try {
    const { name, role } = await ask("me");
    if (role !== "operator") return signIn("That is an agent's token, which can decide nothing.");
    fill(
      find("#who"),
      make("span", "muted", name),
      button(
        "Sign out",
        () => {
          keepToken(null);
          location.reload();
        },
        "quiet",
      ),
    );
  } catch (error) {
    return signIn(
      error instanceof Refusal && error.status === 401
        ? hasTried
          ? "That token is not known."
          : ""
        : cause(error),
    );
  }
  onhashchange = () => (takeToken() ? location.reload() : route());
  ondragover = (event) => event.preventDefault();
  ondrop = (event) => {
    const file = event.dataTransfer?.files[0];
    if (!file) return;
    event.preventDefault();
    history.pushState(null, "", "#/log");
    route(file);
  };
  route();
  tick();
  setInterval(tick, 5000);
  follow(refresh, (isLive) =>
    warn({ connection: isLive ? "" : "The server cannot be reached, so this page may be out of date." }),
  );
}

/** A token in the address is taken out of it at once, so that it stays out of the history. */
function takeToken() {
  const token = /^#token=(.+)/.exec(location.hash)?.[1];
  if (!token) return false;
  keepToken(decodeURIComponent(token));
  history.replaceState(null, "", "#/");
  return true;
}

const root = document.documentElement.style;
root.colorScheme = localStorage.getItem("onceward-theme") ?? "";
find("#theme").onclick = () => {
  const isDark = root.colorScheme
    ? root.colorScheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("onceward-theme", (root.colorScheme = isDark ? "light" : "dark"));
};
anchorToPointer(main);
start(takeToken());
