// A latency histogram for each shard. They share a logarithmic axis, so an odd one stands out.

import { box } from "./chart.js";
import { card, html, pill, svg, worst } from "./dom.js";
import { count, latency, plural } from "./format.js";

const FEW = 4;
const MOST = 256;
const MOST_LABELS = 5;

export function shards(history, spectra, showsAll) {
  const all = history.now.shards;
  const decades = range(spectra);
  const rank = (shard) => (shard.stuck ? Number.MAX_VALUE : shard.recent.latency_us.p99);
  const [shown] = all.length <= FEW ? [all] : worst(all, showsAll ? MOST : FEW, rank);
  if (showsAll) shown.sort((a, b) => a.id - b.id);

  const isCrowded = decades.length > MOST_LABELS;
  const tick = (decade, index) =>
    html("span", {}, !(isCrowded && index % 2) && latency(10 ** decade));
  const figure = (shard) => {
    const { p50, p99 } = shard.recent.requests > 0 ? shard.recent.latency_us : {};
    const rate = history.rate(shard.requests, history.before?.shards[shard.id]?.requests);
    return html(
      "figure",
      {},
      html(
        "figcaption",
        {},
        html("b", {}, `#${shard.id}`),
        shard.stuck ? pill("bad", "stuck") : html("span", { class: "rate" }, `${count(rate)}/s`),
        html("span", {}, `p50 ${latency(p50)}`),
        html("span", {}, `p99 ${latency(p99)}`),
      ),
      histogram(spectra.shards[shard.id] ?? [], spectra.bins_per_decade, decades, p99),
      html("div", { class: "axis" }, decades.map(tick)),
    );
  };
  const toggle = html(
    "button",
    { id: "all-shards", "aria-expanded": showsAll },
    showsAll ? `show the slowest ${FEW}` : `show all ${all.length}`,
  );
  const aside =
    all.length > FEW
      ? [showsAll ? "" : `the slowest ${FEW} · `, toggle]
      : `${plural(all.length, "shard")}, last 10 s`;
  const section = card(
    "shards",
    "Latency by shard",
    aside,
    html("div", { class: "histograms" }, shown.map(figure)),
  );
  section.classList.toggle("wide", shown.length > 2);
  return section;
}

/** Heights go by the square root, so that the tail can be seen. It is coloured from p99 on. */
function histogram(bins, perDecade, decades, p99) {
  const [first, width] = [decades[0] * perDecade, 100 / ((decades.length - 1) * perDecade)];
  const [most, tail] = [Math.max(...bins), Math.log10(p99) * perDecade];
  const column = (requests, bin) => {
    const height = Math.max(3, 100 * Math.sqrt(requests / most));
    const shape = { x: (bin - first) * width, y: 100 - height, width: 0.8 * width, height };
    const label = `${plural(requests, "request")} from ${latency(10 ** (bin / perDecade))}`;
    return (
      requests > 0 &&
      svg("rect", { ...shape, class: bin + 1 > tail ? "violet" : "blue" }, svg("title", {}, label))
    );
  };
  return box("histogram", bins.map(column));
}

/** The powers of ten, in microseconds, that enclose every shard's requests. */
function range({ shards, bins_per_decade }) {
  const used = shards.filter((bins) => bins.length > 0);
  if (used.length === 0) return [2, 3, 4, 5];
  const first = Math.floor(
    Math.min(...used.map((bins) => bins.findIndex(Boolean))) / bins_per_decade,
  );
  const last = Math.ceil(Math.max(...used.map((bins) => bins.length)) / bins_per_decade);
  return Array.from({ length: Math.max(2, last - first) + 1 }, (_, index) => first + index);
}
