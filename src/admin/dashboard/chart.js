// Charts over time, and bars. They are drawn in a box of 100 by 100 that stretches to fit.

import { html, svg } from "./dom.js";
import { duration } from "./format.js";

const SHORTEST_SECONDS = 30;

/**
 * `series` has a `[key, label, colour, style]` for each figure of a point. The style is "area",
 * which is stacked on the areas before it, "line" or "dashed". The scale reaches `least` at least.
 */
export function chart(points, series, format, least) {
  const end = points.at(-1).time;
  const seconds = Math.max(SHORTEST_SECONDS, end - points[0].time);
  const stack = points.map(() => 0);
  const spans = series.map(([key, , , style]) =>
    points.map((point, index) => {
      if (point[key] == null) return null;
      const low = style === "area" ? stack[index] : 0;
      if (style === "area") stack[index] += point[key];
      return { x: 100 - (100 * (end - point.time)) / seconds, low, high: low + point[key] };
    }),
  );
  const top = roundUp(Math.max(least, ...spans.flat().map((span) => span?.high ?? 0)));
  const at = (x, value) => `${x.toFixed(2)},${(100 - (100 * value) / top).toFixed(2)}`;

  const shapes = series.map(([, , colour, style], index) => {
    const outline = (run) => {
      const upper = run.map(({ x, high }) => at(x, high));
      const lower = style === "area" ? run.map(({ x, low }) => at(x, low)).reverse() : [];
      return `M${[...upper, ...lower].join(" ")}`;
    };
    return svg("path", {
      class: `${style} ${colour}`,
      d: runs(spans[index]).map(outline).join(""),
    });
  });
  const legend = series.map(([key, label, colour]) =>
    html(
      "li",
      { class: colour, "data-series": key },
      html("b", {}, format(points.at(-1)[key])),
      html("span", {}, label),
    ),
  );
  return [
    html("ul", { class: "legend" }, legend),
    html(
      "div",
      { class: "plot" },
      box("chart", svg("path", { class: "grid", d: "M0,0H100M0,50H100M0,100H100" }), shapes),
      html("span", { class: "top" }, format(top)),
    ),
    html(
      "div",
      { class: "axis" },
      html("span", {}, `${duration(seconds)} ago`),
      html("span", {}, "now"),
    ),
  ];
}

export const bar = (share, colour) =>
  box(`bar ${colour}`, svg("rect", { width: (100 * share).toFixed(1), height: 100 }));

export const box = (kind, ...shapes) =>
  svg(
    "svg",
    { class: kind, viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
    shapes,
  );

/** The stretches between gaps. */
function runs(spans) {
  const runs = [[]];
  for (const span of spans) {
    if (span) runs.at(-1).push(span);
    else runs.push([]);
  }
  return runs.filter((run) => run.length > 0);
}

function roundUp(value) {
  const decade = 10 ** Math.floor(Math.log10(value));
  return decade * [1, 1.2, 1.5, 2, 3, 4, 5, 6, 8, 10, 12].find((step) => step * decade >= value);
}
