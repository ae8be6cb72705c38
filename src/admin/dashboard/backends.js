// One cluster's backends: their traffic, their state and the reason for it.

import { bar } from "./chart.js";
import { card, html, note, pill, table, worst } from "./dom.js";
import { byName, count, latency, plural, words } from "./format.js";

const BACKENDS_SHOWN = 25;
const TONES = { healthy: "good", down: "bad", ejected: "bad", not_ready: "bad" };

export const isMatch = (backend, matches) =>
  matches(backend.name, backend.address, words(backend.state));

export function backends(history, name, cluster, matches) {
  const before = new Map(
    history.before?.clusters[name]?.backends?.map((backend) => [backend.address, backend]),
  );
  const measure = (backend) => ({
    ...backend,
    rate: history.rate(backend.requests, before.get(backend.address)?.requests),
    errorRate: history.rate(backend.errors, before.get(backend.address)?.errors),
  });
  const found = cluster.backends
    .filter((backend) => matches(name) || isMatch(backend, matches))
    .map(measure)
    .sort(byName);
  // Rows that all fit stay in their places.
  const rank = found.length > BACKENDS_SHOWN ? badness : () => 0;
  const [shown, rest] = worst(found, BACKENDS_SHOWN, rank, "are found with the filter");
  const busiest = found.reduce((most, backend) => Math.max(most, backend.rate), 1);

  const row = (backend) => [
    html(
      "span",
      { class: "name", title: `${backend.name}: ${backend.address}, weight ${backend.weight}` },
      backend.name,
    ),
    pill(tone(backend), words(backend.state)),
    bar(backend.rate / busiest, backend.errorRate > 0 ? "red" : "blue"),
    count(backend.rate),
    count(backend.errorRate),
    count(backend.in_flight),
    latency(backend.latency_us),
    html("span", { class: "reason" }, backend.reason),
  ];
  const headings = [
    "Backend",
    "State",
    "Traffic",
    ">Requests/s",
    ">Errors/s",
    ">In flight",
    ">Latency",
    "Reason",
  ];
  const serving = cluster.backends.filter((backend) => backend.serving).length;
  const aside = `${serving.toLocaleString("en")} of ${plural(cluster.backends.length, "backend")} serving`;
  return card(
    "backends",
    "Backends",
    aside,
    shown.length > 0 ? table(headings, shown.map(row)) : note("There are none."),
    rest,
  );
}

const tone = ({ state, reason }) =>
  state === "healthy" && reason ? "warning" : (TONES[state] ?? "quiet");

function badness({ state, reason, errorRate, latency_us }) {
  const level = TONES[state] === "bad" ? 3 : errorRate > 0 ? 2 : reason ? 1 : 0;
  return level * 1e12 + (latency_us ?? 0);
}
