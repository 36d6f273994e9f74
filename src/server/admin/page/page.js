// Draws /status. All text goes in as text nodes, never as markup.

const REFRESH_MS = 2000;
const CAUSES = {
  cold: "Nothing stored",
  expired: "Expired",
  invalidated: "Invalidated",
  asked_for: "Caller asked for a fresh one",
  unproven_token: "Token not yet proven",
  client_rule: "Client rule",
};

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const percent = (part, whole) => `${Math.floor((100 * part) / (whole || 1))}%`;
const nothing = (text) => element("p", "faint", text);

function duration(seconds) {
  const units = [[86400, "days"], [3600, "hours"], [60, "min"]];
  const [size, name] = units.find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${name}`;
}

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Each column is a heading and a class, and each row a class and its cells. */
function table(columns, rows) {
  const line = (tag, className, cells) =>
    element("tr", className, ...cells.map((cell, at) => element(tag, columns[at][1], cell)));
  const head = columns[0][0] ? [element("thead", "", line("th", "", columns.map(([heading]) => heading)))] : [];
  const body = element("tbody", "", ...rows.map(([className, ...cells]) => line("td", className, cells)));
  return element("table", "", ...head, body);
}

/** Each row is a name, a share of the bar, the bar's class and a figure. */
function bars(rows) {
  const line = ([name, share, className, figure]) => {
    const filled = element("div", className);
    filled.style.width = `${100 * share}%`;
    return ["", name, element("div", "track", filled), figure];
  };
  return table([["", ""], ["", "bar"], ["", "number"]], rows.map(line));
}

function showTotals({ usage, report }) {
  const { requests, arm_calls, throttled, throttled_locally } = usage.total.since_start;
  const [before, after] = report ? [report.arm_calls, report.projected_arm_calls] : [requests, arm_calls];
  const saved = Math.max(0, before - after - throttled_locally);
  const names = report ? ["Calls to ARM", "Through the cache", "Would be saved"] : ["Requests", "Calls to ARM", "Saved"];
  const tile = (name, figure, className = "") =>
    element("div", "card", element("dt", "faint", name), element("dd", className, figure));
  const refusals = report ? report.throttled : throttled;
  byId("totals").replaceChildren(
    tile(names[0], count(before)),
    tile(names[1], count(after)),
    tile(names[2], percent(saved, before)),
    tile("429s from ARM", count(refusals), refusals ? "bad" : ""),
  );
}

/** The calls a second in each of at most `most` columns, the newest last. */
function columnsOf({ history, report }, most) {
  const { totals, step_seconds } = history;
  const stride = Math.ceil(Math.max(totals.length - 1, 1) / most);
  const columns = [];
  for (let end = totals.length - 1; end > 0; end -= stride) {
    const start = Math.max(0, end - stride);
    const rate = (total, at) => (total - totals[start][at]) / ((end - start) * step_seconds);
    const [requests, calls, throttled] = totals[end].map(rate);
    // A trial's 429s are among the real calls, and not among the projected ones.
    const sent = report ? calls : calls - throttled;
    columns.unshift({ sent, throttled, saved: Math.max(0, requests - sent - throttled) });
  }
  return { columns, seconds: stride * step_seconds };
}

function showPlot(status) {
  const plot = byId("plot");
  const { width, height } = plot.getBoundingClientRect();
  const [left, top, bottom] = [44, 8, height - 20];
  const { columns, seconds } = columnsOf(status, Math.min(120, Math.floor(width / 6)));
  const places = Math.max(columns.length, 24);
  const peak = Math.max(1, ...columns.map(({ sent, throttled, saved }) => sent + throttled + saved));
  const decade = 10 ** Math.floor(Math.log10(peak));
  const ceiling = [1, 2, 4, 6, 8, 10].map((step) => step * decade).find((step) => step >= peak);
  const y = (rate) => bottom - ((bottom - top) * rate) / ceiling;
  const pitch = (width - left) / places;

  const grid = [0, ceiling / 2, ceiling].flatMap((rate) => [
    shape("line", { x1: left, x2: width, y1: y(rate), y2: y(rate) }),
    shape("text", { x: left - 6, y: y(rate) + 4, "text-anchor": "end" }, count(rate)),
  ]);
  const blocks = columns.flatMap((column, at) => {
    const x = width - (columns.length - at) * pitch;
    let base = 0;
    return Object.entries(column).filter(([, rate]) => rate > 0).map(([name, rate]) => {
      const size = { x, width: pitch * 0.85, y: y(base + rate), height: y(base) - y(base + rate) };
      base += rate;
      return shape("rect", { class: name, ...size }, shape("title", {}, `${rate.toFixed(1)} a second ${name}`));
    });
  });
  plot.replaceChildren(
    ...grid,
    ...blocks,
    shape("text", { x: left, y: height - 4 }, `${duration(places * seconds)} earlier`),
    shape("text", { x: width, y: height - 4, "text-anchor": "end" }, status.report ? "a minute ago" : "now"),
  );
  const legend = status.report
    ? { sent: "Would still go to ARM", throttled: "Throttled by ARM", saved: "Would be saved" }
    : { sent: "Answered by ARM", throttled: "Throttled by ARM", saved: "Saved" };
  byId("legend").replaceChildren(...Object.entries(legend).map(([name, text]) => element("li", name, text)));
}

function showCallers({ usage }) {
  const figures = ({ recent, quota }) => {
    const levels = Object.values(quota).map(({ left }) => left);
    return [
      count(recent.requests),
      count(recent.arm_calls),
      element("span", recent.throttled ? "bad" : "", count(recent.throttled)),
      count(recent.waits),
      levels.length ? count(Math.min(...levels)) : "–",
    ];
  };
  const named = (name, detail) => element("span", "", name, " ", element("span", "faint", detail ?? ""));
  const isActive = ({ recent }) => recent.requests + recent.arm_calls > 0;
  const useRow = (use) => {
    // A type may break after each slash.
    const type = (use.type ?? "all its other uses").split(/(?<=\/)/).flatMap((part) => [part, element("wbr", "")]);
    return ["use", named(element("span", "", ...type), use.program), use.subscription?.slice(0, 8) ?? "", ...figures(use)];
  };
  const rows = usage.identities.filter(isActive).flatMap((it) => {
    const detail = it.application_id && element("span", "optional", `application ${it.application_id}`);
    const name = named(it.name ?? it.object_id ?? "(unnamed)", detail);
    return [["identity", name, "", ...figures(it)], ...it.uses.filter(isActive).map(useRow)];
  });
  const columns = [
    ["Identity, type and program", ""],
    ["Subscription", "number optional"],
    ["Requests", "number optional"],
    ["To ARM", "number"],
    ["429s", "number"],
    ["Waits", "number optional"],
    ["Quota left", "number optional"],
  ];
  const unaccepted = usage.unaccepted.recent.requests;
  byId("window").textContent = `in the last ${duration(usage.recent_seconds)}`;
  byId("callers").replaceChildren(
    rows.length ? table(columns, rows) : nothing("Nobody has called lately. For a client's settings, run armcache connect."),
    nothing(usage.identities_left_out ? `Identities not shown: ${count(usage.identities_left_out)}.` : ""),
    nothing(unaccepted ? `Requests with no token that ARM accepted: ${count(unaccepted)}.` : ""),
  );
}

function showQuota({ usage }) {
  const row = ([policy, { left, most_seen }]) => {
    const share = left / (most_seen || 1);
    const isLow = share < 0.1;
    const figure = element("span", isLow ? "bad" : "", count(left), element("span", "optional", ` of ${count(most_seen)}`));
    return [policy, share, isLow ? "throttled" : "sent", figure];
  };
  const rows = Object.entries(usage.total.quota).map(row).sort((one, other) => one[1] - other[1]).slice(0, 6);
  byId("quota").replaceChildren(rows.length ? bars(rows) : nothing("ARM has reported none in the last minute."));
}

function showMisses({ misses, report }) {
  const total = misses.reduce((sum, [, reads]) => sum + reads, 0);
  const rows = misses.map(([cause, reads]) => [CAUSES[cause] ?? cause, reads / total, "sent", count(reads)]);
  byId("missed").textContent = report ? "would miss" : "missed";
  byId("misses").replaceChildren(total ? bars(rows) : nothing("No read has missed yet."));
}

function showTrial({ report }) {
  byId("trial").hidden = !report;
  byId("differing").hidden = !report?.differing_fields.length;
  if (!report) return;
  byId("verdict").textContent = report.verdict;
  byId("pending").textContent = report.pending_calls
    ? `The ${count(report.pending_calls)} calls of the last minute are yet to be judged.`
    : "";
  const columns = [["Type", "optional"], ["Field", ""], ["Answers", "number"], ["Oldest", "number"]];
  const row = (it) => ["", it.type, it.field, count(it.answers), `${it.oldest_seconds} s`];
  byId("differences").replaceChildren(table(columns, report.differing_fields.slice(0, 10).map(row)));
}

function show(status) {
  document.querySelector("main").hidden = byId("mode").hidden = false;
  byId("mode").textContent = status.report ? "Trial: every answer is ARM's own" : "Caching";
  byId("about").textContent = `version ${status.version}, up ${duration(status.usage.seconds_since_start)}`;
  for (const part of [showTrial, showTotals, showPlot, showCallers, showQuota, showMisses]) part(status);
}

/** Kept in memory only. */
let token = "";

/** Gives what went wrong, if anything. */
async function load() {
  const headers = token ? { authorization: `Bearer ${token}` } : {};
  const response = await fetch("status", { headers, signal: AbortSignal.timeout(10000) }).catch(() => null);
  if (!response) return "The proxy does not answer, so what is shown may be out of date.";
  byId("sign-in").hidden = response.status !== 403;
  if (response.status === 403) return token && "That is not the proxy's admin_token.";
  if (!response.ok) return `The proxy answered ${response.status}.`;
  const status = await response.json();
  // Drawing anew would undo the selection of someone who is copying an id.
  if (getSelection().isCollapsed) show(status);
  return "";
}

async function refresh() {
  const problem = await load().catch((error) => `The status could not be shown: ${error.message}`);
  Object.assign(byId("problem"), { textContent: problem, hidden: !problem });
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  refresh();
});

for (;;) {
  await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
