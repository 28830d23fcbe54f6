const STAGES = { bypass: "bypassed", miss: "missed", unstored: "not stored" };
const TONES = { up: "good", serving: "good", down: "bad", stopped: "bad" };
const TOP_REASONS = 7;
const TOP_FINDINGS = 4;

const tokensOf = (account) => (account.prompt_tokens === null ? null : account.prompt_tokens + account.completion_tokens);
const state = (word) => toned(TONES[word] ?? "warm", word);
const reuseOf = (reuse) => percent(reuse.prompt_tokens ? reuse.cached_tokens / reuse.prompt_tokens : null);

function alerts(stats) {
  const alert = (title, ...rest) => el("p", { class: "alert", role: "alert" }, el("b", {}, `${title} `), ...rest);
  const { error, needs_restart: held } = stats.config;
  return [
    ...Object.entries(stats.red_lines).map(
      ([name, line]) =>
        line.crossed && alert("Red line.", line.why, el("button", { click: () => resetLine(name) }, "Reset…")),
    ),
    !stats.store.up && alert("The store is down.", "Every request misses until it is back."),
    error && alert("The settings file was refused, and the old settings stay.", error),
    held.length && alert("These settings wait for a restart:", held.join(", ")),
    ...stats.prefix.flatMap((one) => one.diagnosis.alarms.map((alarm) => alert(`${alarm.model}:`, alarm.message))),
  ];
}

function figures({ hit_rate, requests, saved, spent, latency, prefix_reuse, prefix_tokens }) {
  const figure = (name, value, detail) =>
    el("div", { class: "figure" }, el("small", {}, name), el("strong", {}, value), el("small", {}, detail));
  const tail = ({ count: timed, p95, p99 }) => (timed ? `p95 ${duration(p95)} · p99 ${duration(p99)}` : "none yet");
  const lacking = (answers, what) => answers && `${plural(answers, "answer")} without ${what}`;
  return [
    figure("Hit rate", percent(hit_rate), `of ${plural(requests, "request")}`),
    figure("Tokens saved", brief(tokensOf(saved)), lacking(saved.without_tokens, "counts") || `${brief(tokensOf(spent))} spent`),
    figure("Money saved", money(saved.money), lacking(saved.without_cost, "a price") || `${money(spent.money)} spent`),
    figure("Hit, median", duration(latency.hit.p50), tail(latency.hit)),
    figure("Miss, median", duration(latency.miss.p50), tail(latency.miss)),
    figure("Prefix reuse", percent(prefix_reuse), `${brief(prefix_tokens.reused)} prompt tokens`),
  ];
}

function funnel({ requests, results }) {
  return [
    ["May be reused", requests - results.bypass, "quiet"],
    ["Exact hit", results.hit, "good"],
    ["Semantic hit", results.semantic, "good"],
    ["Shared a call", results.shared, "good"],
    ["Stale, by policy", results.stale, "cool"],
    ["Missed", results.miss, "warm"],
    ["Bypassed", results.bypass, "warm"],
  ].map(([label, amount, tone]) => bar(label, amount, requests, tone));
}

function savings({ history, saved, step, now }) {
  const priced = saved.money && !saved.without_cost;
  const field = priced ? "money_saved" : "tokens_saved";
  if (tokensOf(saved) === null) return note("Unknown: the upstream reports no token counts.");
  // The history is shorter than the totals' span, so count back from the total.
  let sum = priced ? saved.money : tokensOf(saved);
  const points = history.toReversed().map((point) => {
    const after = [Math.min(point.at + step, now), Math.max(sum, 0)];
    sum -= point[field];
    return after;
  });
  if (history.length) points.push([history[0].at, Math.max(sum, 0)]);
  const series = [{ name: priced ? "money" : "tokens", tone: "good", points }];
  return chart("Savings so far", series, linearScale, priced ? money : brief);
}

function latency({ history }) {
  const line = (field, tone) => ({
    name: field.replace("_", " "),
    tone,
    points: history.filter((point) => point[field]).map((point) => [point.at, point[field]]),
  });
  const series = [line("hit_p50", "good"), line("hit_p95", "good dashed"), line("miss_p50", "warm"), line("miss_p95", "warm dashed")];
  return chart("Latency over time", series, logScale, duration);
}

function reasons(stats) {
  const cells = (one) => [el("code", {}, one.reason), STAGES[one.stage], count(one.count), one.remedy];
  const rows = stats.reasons.slice(0, TOP_REASONS).map(cells);
  return rows.length ? table(["Reason", "Stage", "Requests", "What to do"], rows) : note("None so far.");
}

function checks({ red_lines: lines, audit_rate, audits, signals, shadow, shadow_saved, delays }) {
  const audited = (title, { found, limit }, none) => [
    row(title, found.share === null ? "unknown" : `${percent(found.share)} (${percent(found.low)} to ${percent(found.high)})`),
    el("small", {}, found.audits ? `${plural(found.audits, "audit")}, 95% interval; red line at ${percent(limit)}` : none),
  ];
  return [
    ...audited("Stale exact hits", lines.stale, audit_rate ? "No audits yet." : "Audits are off: set audit.rate."),
    ...audited("Wrong semantic hits", lines.wrong, "No audits yet."),
    audits.capped && row("Audits skipped at the cap", count(audits.capped)),
    row("Reported wrong", count(signals.reported_wrong)),
    row("Asked again at once", count(signals.reasks)),
    delays.answer_age.count && row("Age served, p95", duration(delays.answer_age.p95)),
    ...(shadow_saved.answers
      ? [
          el("h3", {}, "Shadow mode"),
          row("Would have been hits", count(shadow_saved.answers)),
          row("Would have saved", `${brief(tokensOf(shadow_saved))} tokens, money ${money(shadow_saved.money)}`),
          row("Same · reworded · other figures", [shadow.same, shadow.reworded, shadow.different].map(count).join(" · ")),
        ]
      : []),
  ];
}

function evidence({ semantic }) {
  if (!semantic) return note("The semantic tier is off. Start with --semantic shadow to see what it would serve.");
  const rows = semantic.evidence.map((one) => [
    toned("text", `${one.model} · ${one.policy}`),
    state(one.state),
    ...[one.lookups, one.served].map(count),
    `${count(one.recent_audits_wrong)} of ${count(one.recent_audits)}`,
    percent(one.error_bound),
    percent(one.budget),
  ]);
  const headings = ["Model · policy", "State", "Lookups", "Served", "Audits wrong", "Error bound", "Budget"];
  return rows.length ? table(headings, rows) : note(`Mode ${semantic.mode}; no evidence yet.`);
}

function pairs(audited) {
  const said = (question, answer) => [el("b", { class: "text" }, question), toned("text quiet", answer)];
  const choice = (pair, wrong) =>
    el(
      "button",
      { click: () => markPair(pair.id, wrong), "aria-pressed": pair.marked && pair.wrong === wrong, "data-pair": pair.id },
      wrong ? "Wrong" : "Right",
    );
  const rows = audited.map((pair) => [
    said(pair.question, pair.answer),
    said(pair.offered_question, pair.offered_answer),
    [
      el("div", { class: "verdicts" }, choice(pair, false), choice(pair, true)),
      el("small", { class: pair.wrong ? "bad" : "good" }, `${pair.marked ? "marked" : "judged"} ${pair.wrong ? "wrong" : "right"}`),
    ],
  ]);
  const list = el("div", { class: "list" }, table(["The model's answer", "The cache's offer", "Verdict"], rows));
  return rows.length ? [el("h3", {}, "Audited pairs"), list] : [];
}

function replicas({ prefix }) {
  const cells = (one) => [toned("text", one.url.replace("http://", "")), state(one.state), count(one.requests), reuseOf(one.reuse)];
  return prefix.flatMap((service) => [
    prefix.length > 1 && el("h3", {}, service.service),
    table(["Replica", "State", "Calls", "Reuse"], service.replicas.map(cells)),
  ]);
}

function findings({ prefix }) {
  const all = prefix.flatMap((service) => service.diagnosis.findings).sort((a, b) => b.tokens_lost - a.tokens_lost);
  const told = (one) => [
    el("p", {}, el("b", {}, `${one.place} (${one.cause})`), one.character === null ? "" : `, character ${count(one.character)}`,
      `: costs ${one.model} about ${brief(one.tokens_lost)} tokens of ${one.tier} reuse`),
    el("small", {}, one.advice),
  ];
  return [el("h3", {}, "Findings"), ...(all.length ? all.slice(0, TOP_FINDINGS).flatMap(told) : [note("None so far.")])];
}

function store({ store: { entries, bytes, evictions, errors } }) {
  return [row("Entries · size", `${count(entries)} · ${size(bytes)}`), row("Evictions · errors", `${count(evictions)} · ${count(errors)}`)];
}

const PANELS = { alerts, figures, funnel, savings, latency, reasons, checks, evidence, replicas, findings, store };
