// Polls the admin server, and draws what it says.

import { cluster } from "./cluster.js";
import { update } from "./dom.js";
import { fleet, ranked } from "./fleet.js";
import { History } from "./history.js";
import { alerts, events, process, traffic } from "./overview.js";
import { shards } from "./shards.js";

const INTERVAL_MS = 1000;
const PATIENCE_MS = 10_000;
/** A balancer with a huge status is left alone for this many times as long as it took to answer. */
const REST = 4;

const history = new History();
const state = { spectra: null, failure: null, showsAllShards: false, chosen: chosenInAddress() };
const element = (id) => document.getElementById(id);

function draw() {
  update(element("alerts"), alerts(history.now, state.failure));
  document.body.classList.toggle("stale", state.failure != null);
  if (!history.now) return;

  const filter = element("filter").value.trim().toLowerCase();
  const matches = (...texts) => texts.some((text) => text?.toLowerCase().includes(filter));
  const entries = ranked(history, matches);
  const chosen = entries.find((entry) => entry.name === state.chosen) ?? entries[0];
  // The worst at first sight stays on show, however the order changes.
  state.chosen ??= chosen?.name;

  update(element("process"), process(history.now, state.failure));
  update(
    element("overview"),
    traffic(history),
    shards(history, state.spectra, state.showsAllShards),
  );
  update(element("fleet"), fleet(history, entries, chosen));
  update(element("cluster"), chosen && cluster(history, chosen, matches));
  update(element("events"), events(history.now, matches));
}

async function poll() {
  const began = performance.now();
  try {
    const [status, spectra] = await Promise.all([get("status"), get("dashboard/latency")]);
    history.add(status);
    Object.assign(state, { spectra, failure: null });
  } catch (error) {
    history.interrupt();
    state.failure = error.cause ?? "the admin server does not answer";
  }
  const took = performance.now() - began;
  setTimeout(poll, state.failure ? INTERVAL_MS : Math.max(INTERVAL_MS - took, REST * took));
  draw();
}

async function get(path) {
  // The page's own address may hold the token, which fetch would refuse.
  const url = new URL(path, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (response.ok) return response.json();
  const cause =
    response.status === 401
      ? "the token is refused; reload the page to enter it"
      : `the answer was ${response.status}`;
  throw new Error(`GET ${url}`, { cause });
}

function chosenInAddress() {
  return new URLSearchParams(location.hash.slice(1)).get("cluster");
}

element("filter").addEventListener("input", draw);
addEventListener("hashchange", () => {
  state.chosen = chosenInAddress();
  draw();
});
addEventListener("click", ({ target }) => {
  if (target.dataset.cluster != null) {
    location.hash = new URLSearchParams({ cluster: target.dataset.cluster });
  } else if (target.id === "all-shards") {
    state.showsAllShards = !state.showsAllShards;
    draw();
  }
});
poll();
