// The token stays in this tab's session storage and travels only in a header, so no other site can use it.
const BASE = location.pathname.replace(/\/?$/, "/");
const REFRESH_MILLISECONDS = 3000;
const PATIENCE_MILLISECONDS = 15000;
let latest = 0;

class Refused extends Error {}

async function call(route, body) {
  const token = sessionStorage.getItem("askonce-token");
  const response = await fetch(BASE + route, {
    method: body ? "POST" : "GET",
    headers: token ? { authorization: `Bearer ${token}` } : {},
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(PATIENCE_MILLISECONDS),
  });
  if (response.status === 401) throw new Refused();
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message);
  return answer;
}

function announce(id, text, tone = "") {
  Object.assign(byId(id), { textContent: text, className: tone });
}

function lock(why) {
  latest += 1;
  sessionStorage.removeItem("askonce-token");
  for (const id of [...Object.keys(PANELS), "pairs", "status", "outcome"]) byId(id).replaceChildren();
  byId("board").hidden = byId("lock").hidden = true;
  byId("door").hidden = false;
  announce("refusal", why, "bad");
  byId("token").focus();
}

async function refresh({ routine } = {}) {
  const mine = ++latest;
  try {
    const stats = await call("stats");
    const audited = stats.semantic && stats.store.up ? await call("pairs") : [];
    if (mine !== latest) return;
    for (const [id, panel] of Object.entries(PANELS)) show(id, panel(stats));
    // A row that moved under the pointer would get the mark meant for another.
    if (!(routine && byId("pairs").matches(":hover"))) show("pairs", pairs(audited));
    const fleet = `${plural(stats.gateways, "gateway")}, ${plural(stats.workers, "worker")}`;
    announce("status", `${fleet} · counting for ${duration(stats.now - stats.since)} · updated ${clock(stats.now)}`);
    byId("door").hidden = true;
    byId("board").hidden = false;
    byId("lock").hidden = !sessionStorage.getItem("askonce-token");
  } catch (error) {
    if (mine !== latest) return;
    if (error instanceof Refused) lock("The gateway does not accept that token.");
    else announce("status", `Not up to date: ${error.message}`, "bad");
  }
}

function confirmed(question) {
  const dialog = byId("confirmation");
  byId("question").textContent = question;
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((done) => dialog.addEventListener("close", () => done(dialog.returnValue === "yes"), { once: true }));
}

async function act(route, body, success) {
  try {
    await call(route, body);
    announce("outcome", success, "good");
  } catch (error) {
    announce("outcome", `Failed: ${error.message || "the token was refused"}`, "bad");
    byId("outcome").scrollIntoView({ block: "nearest" });
  }
  await refresh();
}

const markPair = (pair, wrong) => act("pairs", { pair, wrong }, "");

async function resetLine(name) {
  const effect = name === "stale" ? "Every stored answer is invalidated, and the cache" : "The semantic tier";
  if (await confirmed(`Reset the ${name} line? ${effect} serves again.`)) await act("red-lines", { reset: name }, "");
}

byId("selector").addEventListener("change", ({ target }) => {
  Object.assign(byId("value"), { disabled: target.value === "all", placeholder: target.value === "depends" ? "doc:42, doc:7@5" : "" });
});

byId("invalidate").addEventListener("submit", async (event) => {
  event.preventDefault();
  const [kind, text] = [byId("selector").value, byId("value").value.trim()];
  const value = { all: true, depends: text.split(",").map((name) => name.trim()).filter(Boolean) }[kind] ?? text;
  const what = kind === "all" ? "every stored answer" : `the answers with ${kind} “${text}”`;
  if (await confirmed(`Invalidate ${what}, on every worker and replica? This cannot be undone.`)) {
    await act("invalidate", { [kind]: value }, `Invalidated ${what}.`);
  }
});

function enter(token) {
  if (/[^ -~]/.test(token)) return lock("The gateway does not accept that token.");
  sessionStorage.setItem("askonce-token", token);
  return refresh();
}

byId("door").addEventListener("submit", (event) => {
  event.preventDefault();
  enter(byId("token").value.trim());
  byId("token").value = "";
});
byId("lock").addEventListener("click", () => lock(""));

async function keepFresh() {
  if (byId("door").hidden && !document.hidden) await refresh({ routine: true });
  setTimeout(keepFresh, REFRESH_MILLISECONDS);
}

// A link may carry the token after the #, which a browser never sends.
const linked = new URLSearchParams(location.hash.slice(1)).get("token");
if (linked) history.replaceState(null, "", location.pathname);
if (linked) enter(linked);
else if (sessionStorage.getItem("askonce-token") || "trusted" in document.body.dataset) refresh();
else lock("");
setTimeout(keepFresh, REFRESH_MILLISECONDS);
