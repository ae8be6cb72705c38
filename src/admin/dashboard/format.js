// Figures as people read them. What is not known is a dash.

const known = (format) => (value) => (value == null ? "–" : format(value));

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const precise = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 1 });
const names = new Intl.Collator("en", { numeric: true });
const time = new Intl.DateTimeFormat("en", { timeStyle: "medium", hourCycle: "h23" });
const day = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

export const count = known((value) =>
  value > 0 && value < 1 ? rough.format(value) : compact.format(Math.round(value)),
);

export const percent = known(
  (share) => `${share > 0 && share < 0.001 ? "<0.1" : +(100 * share).toFixed(1)}%`,
);

export const latency = known((micros) => {
  if (micros < 1e3) return `${Math.round(micros)} µs`;
  return micros < 999_500
    ? `${precise.format(micros / 1e3)} ms`
    : `${precise.format(micros / 1e6)} s`;
});

export const duration = known((seconds) => {
  const units = [
    [86_400, "d"],
    [3_600, "h"],
    [60, "min"],
  ];
  const [length, unit] = units.find(([length]) => seconds >= 2 * length) ?? [1, "s"];
  return `${Math.floor(Math.max(0, seconds) / length)} ${unit}`;
});

/** In the viewer's time zone, with the day unless that is today. */
export function clock(moment) {
  const date = new Date(moment);
  return date.toDateString() === new Date().toDateString()
    ? time.format(date)
    : `${day.format(date)} ${time.format(date)}`;
}

export const secondsBetween = (earlier, later) => (new Date(later) - new Date(earlier)) / 1000;

export const byName = (a, b) => names.compare(a.name, b.name);

export const words = (identifier) => identifier.replaceAll("_", " ");

export const plural = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
