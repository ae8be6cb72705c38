// The process as a whole: its state, its traffic and its events.

import { chart } from "./chart.js";
import { card, html, note, pill } from "./dom.js";
import { clock, count, duration, latency, plural, secondsBetween, words } from "./format.js";

const EVENTS_SHOWN = 100;

export function process(status, failure) {
  const facts = [
    `version ${status.version}`,
    `up ${duration(secondsBetween(status.started_at, status.time))}`,
    plural(status.total.connections, "connection"),
    `configuration ${status.config.version}`,
  ];
  return [
    failure ? pill("bad", "disconnected") : state(status),
    html("span", {}, facts.join(" · ")),
  ];
}

export function alerts(status, failure) {
  const alert = (id, title, detail) =>
    html("div", { id, class: "alert" }, html("b", {}, title), " ", detail);
  const age = status ? ` What you see is from ${clock(status.time)}.` : "";
  const rejection = status?.config.last_error;
  return [
    failure && alert("lost", "Connection lost:", `${failure}.${age} Trying again.`),
    rejection &&
      alert(
        "rejected",
        "The last change of configuration was rejected.",
        html("pre", {}, rejection),
      ),
  ];
}

export function traffic(history) {
  const points = history.totals();
  const requests = [
    ["served", "served", "blue", "area"],
    ["refused", "4xx", "grey", "area"],
    ["unavailable", "503, shed", "amber", "area"],
    ["failed", "other 5xx", "red", "area"],
  ];
  const percentiles = [
    ["p50", "p50", "blue", "line"],
    ["p90", "p90", "teal", "line"],
    ["p99", "p99", "violet", "line"],
  ];
  return [
    card("requests", "Requests", "a second", chart(points, requests, count, 10)),
    card("latency", "Latency", "over 10 s", chart(points, percentiles, latency, 1000)),
  ];
}

export function events(status, matches) {
  const found = status.events.filter((event) =>
    matches(event.cluster, event.backend, words(event.kind), event.message),
  );
  const entry = (event) =>
    html(
      "li",
      { class: event.severity },
      html(
        "div",
        {},
        html("b", {}, words(event.kind)),
        html("span", {}, [event.cluster, event.backend].filter(Boolean).join(" / ")),
        html("time", { datetime: event.time }, clock(event.time)),
      ),
      html("p", {}, event.message),
    );
  const list = html("ol", { tabindex: 0 }, found.slice(-EVENTS_SHOWN).reverse().map(entry));
  return card(
    "timeline",
    "Events",
    "newest first",
    found.length > 0 ? list : note("No event matches the filter."),
  );
}

function state({ phase, ready }) {
  if (phase !== "serving") return pill("warning", "shutting down");
  return ready ? pill("good", "ready") : pill("warning", "not ready yet");
}
