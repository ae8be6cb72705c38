// One cluster in full: its policies at work, and where its backends come from.

import { backends } from "./backends.js";
import { chart } from "./chart.js";
import { card, html, note, pill, worst } from "./dom.js";
import { pills } from "./fleet.js";
import { clock, count, duration, percent, plural, words } from "./format.js";

const BREAKERS_SHOWN = 8;
const CIRCUITS = { closed: ["good", 0], half_open: ["warning", 1], open: ["bad", 2] };

export function cluster(history, entry, matches) {
  const { name, cluster } = entry;
  const points = history.cluster(name);
  return [
    html(
      "h2",
      { class: "title" },
      html("small", {}, "Cluster"),
      html("span", { class: "name" }, name),
      pills(entry),
    ),
    html(
      "div",
      { class: "cards" },
      concurrency(cluster, points),
      shedding(points),
      retries(points),
    ),
    backends(history, name, cluster, matches),
    html(
      "div",
      { class: "cards" },
      cluster.autoscale && autoscaler(cluster.autoscale, points),
      breakers(cluster),
      cluster.discovery && discovery(cluster.discovery),
    ),
  ];
}

function concurrency({ limit, limiter }, points) {
  const series = [
    ["inFlight", "in flight", "blue", "area"],
    ["queued", "queued", "grey", "area"],
    ["limit", "limit", "amber", "line"],
  ];
  return card(
    "concurrency",
    "Concurrency",
    limit == null ? "no limit needed" : limiter.state,
    chart(points, series, count, 10),
  );
}

function shedding(points) {
  const series = [
    ["low", "low", "amber", "area"],
    ["normal", "normal", "orange", "area"],
    ["high", "high", "red", "area"],
    ["critical", "critical", "violet", "area"],
  ];
  return card("shed", "Shed", "a second, by criticality", chart(points, series, count, 10));
}

function retries(points) {
  const series = [
    ["retries", "retries", "teal", "area"],
    ["hedges", "hedges", "violet", "area"],
    ["denied", "over budget", "red", "area"],
  ];
  return card("retries", "Retries", "per request", chart(points, series, percent, 0.02));
}

function autoscaler(status, points) {
  const series = [
    ["ready", "ready", "blue", "area"],
    ["desired", "desired", "violet", "dashed"],
  ];
  const decision = (label, made) =>
    made && [html("dt", {}, `${label}, ${clock(made.time)}`), html("dd", {}, made.summary)];
  const role = status.leader === false ? " · another replica acts" : "";
  return card(
    "autoscaler",
    "Autoscaler",
    `${status.pending} pending · ${status.min} to ${status.max} · driver ${status.driver}${role}`,
    html(
      "div",
      { class: "halves" },
      html("div", {}, chart(points, series, count, 2)),
      html(
        "dl",
        {},
        decision("Last decision", status.last_decision),
        decision("Last change", status.last_change),
      ),
    ),
    failure(status.error),
  );
}

function breakers({ routes }) {
  const [shown, rest] = worst(
    routes,
    BREAKERS_SHOWN,
    (route) => CIRCUITS[route.circuit][1],
    "are not shown",
  );
  const item = ({ name, circuit, circuit_transitions: [, , openings] }) =>
    html(
      "li",
      {},
      html("span", { class: "name", title: name }, name || "TCP"),
      html("small", {}, openings > 0 && `opened ${plural(openings, "time")}`),
      pill(CIRCUITS[circuit][0], words(circuit)),
    );
  const list =
    shown.length > 0
      ? html("ul", { class: "rows" }, shown.map(item))
      : note("No traffic is routed here yet.");
  return card("breakers", "Breakers", "by route", list, rest);
}

function discovery({ source, age_seconds, error, errors }) {
  const figures = [
    html(
      "li",
      { class: error ? "red" : "teal" },
      html("b", {}, duration(age_seconds)),
      html("span", {}, "age"),
    ),
    html("li", { class: "grey" }, html("b", {}, count(errors)), html("span", {}, "failures")),
  ];
  return card(
    "discovery",
    "Discovery",
    source,
    html("ul", { class: "legend" }, figures),
    failure(error),
  );
}

const failure = (error) => error && html("p", { class: "failure" }, `Failing: ${error}`);
