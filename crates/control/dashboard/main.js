// Signs in and out, follows the address, and draws.

import { Failure, call } from "./api.js";
import { byId, render } from "./dom.js";
import { Session } from "./session.js";
import { situation } from "./views/banner.js";
import { VIEWS, shell, signInForm } from "./views/shell.js";

/** @import { Scope } from "./types" */

const TOKEN_KEY = "weir-token";
const RETRY_MS = 2000;
const NOTICE_MS = 10_000;

/** @type {Session | null} */
let session = null;
let complaint = "";
let attempts = 0;
let noticeTimer = 0;

function draw() {
  render(byId("app"), session ? shell(session, () => signOut("")) : signInForm(complaint, signIn));
  const now = session && situation(session);
  document.title = now ? `${now.title} · Weir` : "Weir";
  render(byId("alarm"), now?.spoken);
}

/** @param {string} text */
function notice(text) {
  render(byId("notice"), text);
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => render(byId("notice")), NOTICE_MS);
}

/** @param {string} token */
async function signIn(token) {
  const attempt = ++attempts;
  const answer = await call(token, "v1/caller").catch(Failure.from);
  if (attempt !== attempts) return;
  if (answer instanceof Failure) {
    if (!answer.passing) return signOut(`Not signed in: ${answer.message}.`);
    // A screen on a wall that starts before the daemon has nobody to try again for it.
    complaint = `Trying again: ${answer.message}.`;
    setTimeout(() => attempt === attempts && signIn(token), RETRY_MS);
    return draw();
  }
  sessionStorage.setItem(TOKEN_KEY, token);
  session?.end();
  const revoked = (/** @type {string} */ cause) => signOut(`Signed out: ${cause}.`);
  session = new Session(token, /** @type {Scope} */ (answer), { changed: draw, notice, revoked });
  session.start();
  followAddress();
}

/** @param {string} cause */
function signOut(cause) {
  attempts++;
  sessionStorage.removeItem(TOKEN_KEY);
  session?.end();
  session = null;
  complaint = cause;
  /** @type {HTMLDialogElement} */ (byId("confirm")).close();
  draw();
  const field = /** @type {HTMLInputElement} */ (byId("token"));
  field.value = "";
  field.focus();
}

/** Takes the token out of `#token=TOKEN&view=VIEW`, and leaves `#VIEW`. */
function takeToken() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const token = fields.get("token");
  if (token !== null) history.replaceState(null, "", `#${fields.get("view") ?? "overview"}`);
  return token;
}

function followAddress() {
  const [view = "", id = ""] = location.hash.slice(1).split("/");
  const incident = view === "incidents" && /^\d+$/.test(id) ? id : "";
  session?.choose({ view: VIEWS.has(view) ? view : "overview", incident, packet: "" });
}

addEventListener("hashchange", () => {
  const token = takeToken();
  if (token !== null) return void signIn(token);
  followAddress();
  document.querySelector("main")?.focus({ preventScroll: true });
  scrollTo(0, 0);
});

const known = takeToken() ?? sessionStorage.getItem(TOKEN_KEY);
if (known === null) signOut("");
else void signIn(known);
// The clock and the age of the data move on when no answer comes.
setInterval(draw, 1000);
