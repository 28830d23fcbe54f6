"use strict";
// Strings only ever become text nodes, so nothing that a caller wrote can become markup.

const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

const el = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const toned = (tone, text) => el("span", { class: tone }, text);
const note = (text) => el("p", { class: "quiet" }, text);
const row = (label, value) => el("div", { class: "row" }, toned("quiet", label), el("span", {}, value));

function table(headings, rows) {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("table", {}, line("th", headings), rows.map((cells) => line("td", cells)));
}

// Leaves an unchanged panel alone, so that selections and focus survive a refresh.
function show(id, ...children) {
  const panel = byId(id);
  const fresh = filled(panel.cloneNode(), {}, children);
  if (fresh.isEqualNode(panel)) return;
  const scrolled = panel.querySelector(".list")?.scrollTop ?? 0;
  panel.replaceChildren(...fresh.childNodes);
  panel.querySelector(".list")?.scrollTo(0, scrolled);
}

const known = (format) => (value) => (value === null || value === undefined ? "unknown" : format(value));
const number = (options) => known(new Intl.NumberFormat("en", options).format);
const count = number({});
const brief = number({ notation: "compact", maximumSignificantDigits: 3 });
const percent = number({ style: "percent", maximumFractionDigits: 1 });
const money = number({ maximumSignificantDigits: 2, maximumFractionDigits: 2, roundingPriority: "morePrecision" });
const rounded = number({ maximumSignificantDigits: 2 });
const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;

const scaled = (units) =>
  known((value) => {
    const [size, unit] = units.findLast(([least]) => value >= least) ?? units[0];
    return `${rounded(value / size)} ${unit}`;
  });
const duration = scaled([[1e-6, "µs"], [1e-3, "ms"], [1, "s"], [60, "min"], [3600, "h"], [86400, "d"]]);
const size = scaled([[1, "B"], [2 ** 10, "KB"], [2 ** 20, "MB"], [2 ** 30, "GB"]]);
const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { hourCycle: "h23" });
