// Turns the running totals of successive /status documents into rates.

import { secondsBetween, sum } from "./format.js";

const KEPT_SECONDS = 300;

export class History {
  /** The latest /status, and the one before it if the same process sent both. */
  now = null;
  before = null;
  /** Oldest first. One with only a time marks a gap. */
  points = [];
  isBroken = false;

  add(status) {
    this.before = !this.isBroken && this.now?.started_at === status.started_at ? this.now : null;
    this.now = status;
    this.isBroken = false;
    const time = new Date(status.time) / 1000;
    this.points = this.points.filter(
      (point) => point.time > time - KEPT_SECONDS && point.time < time,
    );
    this.points.push(
      this.before ? { time, total: this.#total(), clusters: this.#clusters() } : { time },
    );
  }

  /** Nothing is known of the time from now until the next document. */
  interrupt() {
    this.isBroken = true;
  }

  /** Per second, between the last two documents. A total that was reset gives 0. */
  rate(now, before) {
    return (
      this.before &&
      Math.max(0, now - (before ?? now)) / secondsBetween(this.before.time, this.now.time)
    );
  }

  totals() {
    return this.points.map(({ time, total }) => ({ time, ...total }));
  }

  cluster(name) {
    return this.points.map(({ time, clusters }) => ({ time, ...clusters?.get(name) }));
  }

  latest(name) {
    return this.points.at(-1).clusters?.get(name) ?? {};
  }

  #total() {
    const answered = (status, isCounted) =>
      sum(
        status.routes.flatMap((route) =>
          Object.entries(route.codes).map(([code, count]) => (isCounted(+code) ? count : 0)),
        ),
      );
    const rate = (isCounted) =>
      this.rate(answered(this.now, isCounted), answered(this.before, isCounted));
    const { requests, latency_us } = this.now.total.recent;
    return {
      served: rate((code) => code < 400),
      refused: rate((code) => code >= 400 && code < 500),
      unavailable: rate((code) => code === 503),
      failed: rate((code) => code >= 500 && code !== 503),
      ...(requests > 0 && latency_us),
    };
  }

  #clusters() {
    const describe = ([name, cluster]) => {
      const before = this.before.clusters[name]?.counts;
      const rate = (read) => this.rate(read(cluster.counts), before && read(before));
      const arrivals = rate((counts) => counts.arrivals);
      const perRequest = (read) => (arrivals > 0 ? rate(read) / arrivals : 0);
      const [critical, high, normal, low] = cluster.counts.shed.map((_, level) =>
        rate((counts) => counts.shed[level]),
      );
      const point = {
        arrivals,
        critical,
        high,
        normal,
        low,
        shed: critical + high + normal + low,
        inFlight: cluster.in_flight,
        queued: cluster.queued,
        limit: cluster.limit,
        retries: perRequest((counts) => counts.retries + counts.failovers),
        hedges: perRequest((counts) => counts.hedges),
        denied: perRequest((counts) => counts.retries_denied),
        desired: cluster.autoscale?.desired,
        ready: cluster.autoscale?.ready,
      };
      return [name, point];
    };
    return new Map(Object.entries(this.now.clusters).map(describe));
  }
}
