// All clusters, worst first, and what is wrong with each.

import { isMatch } from "./backends.js";
import { card, html, note, pill, table, worst } from "./dom.js";
import { byName, count, percent, plural, words } from "./format.js";

const CLUSTERS_SHOWN = 8;
const NOTABLE_ERROR_RATE = 0.05;
const RANKS = { bad: 100, warning: 1 };

/** The clusters that match the filter, by their own name or by a backend's, worst first. */
export function ranked(history, matches) {
  const describe = ([name, cluster]) => {
    const found = troubles(cluster, history.latest(name));
    return {
      name,
      cluster,
      troubles: found,
      rank: found.reduce((rank, [tone]) => rank + RANKS[tone], 0),
    };
  };
  return Object.entries(history.now.clusters)
    .map(describe)
    .filter(
      ({ name, cluster }) =>
        matches(name) || cluster.backends.some((backend) => isMatch(backend, matches)),
    )
    .sort((a, b) => b.rank - a.rank || byName(a, b));
}

export function fleet(history, entries, chosen) {
  const total = Object.keys(history.now.clusters).length;
  if (entries.length === 0) {
    return card(
      "clusters",
      "Clusters",
      "",
      note(total > 0 ? "No cluster or backend matches the filter." : "There are none."),
    );
  }
  if (total === 1) return null;

  const [shown, rest] = worst(
    entries,
    CLUSTERS_SHOWN,
    (entry) => entry.rank,
    "are found with the filter",
  );
  const row = (entry) => {
    const { name, cluster } = entry;
    const { arrivals, shed, retries } = history.latest(name);
    return [
      html(
        "button",
        { "data-cluster": name, "aria-pressed": entry === chosen, class: "name", title: name },
        name,
      ),
      pills(entry),
      `${cluster.backends.filter((backend) => backend.serving).length} of ${cluster.backends.length}`,
      count(arrivals),
      count(shed),
      percent(retries),
      count(cluster.in_flight),
    ];
  };
  const headings = [
    "Cluster",
    "State",
    ">Serving",
    ">Requests/s",
    ">Shed/s",
    ">Retries",
    ">In flight",
  ];
  return card(
    "clusters",
    "Clusters",
    plural(total, "cluster"),
    table(headings, shown.map(row)),
    rest,
  );
}

export const pills = ({ troubles }) =>
  troubles.length > 0 ? troubles.map(([tone, text]) => pill(tone, text)) : pill("good", "well");

function troubles(cluster, latest) {
  const out = cluster.backends.filter((backend) =>
    ["down", "ejected", "not_ready"].includes(backend.state),
  ).length;
  const isFailing = (backend) => backend.serving && backend.error_rate >= NOTABLE_ERROR_RATE;
  const needsBackends = cluster.backends.length > 0 || cluster.routes.length > 0;
  return [
    needsBackends && !cluster.backends.some((backend) => backend.serving) && ["bad", "no backend"],
    cluster.circuit !== "closed" && ["bad", `circuit ${words(cluster.circuit)}`],
    cluster.panic && ["bad", "panic"],
    cluster.discovery?.error && ["bad", "discovery failing"],
    cluster.autoscale?.error && ["bad", "autoscaler failing"],
    latest.shed > 0 ? ["warning", "shedding"] : cluster.limit != null && ["warning", "limited"],
    cluster.backends.some(isFailing) && ["warning", "errors"],
    out > 0 && ["warning", `${plural(out, "backend")} out`],
  ].filter(Boolean);
}
