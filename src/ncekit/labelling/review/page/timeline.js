// Sound or series along an axis of time, with a selection whose edges can be moved.

import { element } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const STEPS = 200;

/** Write seconds as 62.5 or 1:02.5, as finely as `step`. */
export function clock(seconds, step) {
  const digits = Math.max(0, Math.ceil(-Math.log10(step) - 1e-9));
  seconds = Number(seconds.toFixed(digits));
  if (seconds < 60) return `${seconds.toFixed(digits)} s`;
  const [hours, minutes] = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  const rest = (seconds % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  return `${hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes}:${rest}`;
}

function ticks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const values = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) values.push(n * step);
  return { values, step };
}

function placed(node, styles) {
  for (const [name, share] of Object.entries(styles)) node.style[name] = `${100 * share}%`;
  return node;
}

function spectrogram(view) {
  const [low, high] = view.band;
  const labels = ticks(low, high, 5).values.map((hertz) =>
    placed(element("span", {}, `${Number((hertz / 1000).toPrecision(4))} kHz`), { bottom: (hertz - low) / (high - low) }),
  );
  return [element("img", { src: view.picture, alt: "Spectrogram", draggable: false }), labels];
}

function plot(view) {
  const lanes = view.channels.map(({ values }, number) => {
    const known = values.filter((value) => value !== null);
    const [low, high] = [Math.min(...known), Math.max(...known)];
    const heights = values.map((value) => (value === null || high === low ? 0.5 : (high - value) / (high - low)));
    const [svg, line] = ["svg", "polyline"].map((tag) => document.createElementNS(SVG, tag));
    svg.setAttribute("viewBox", `0 -0.15 ${Math.max(1, values.length - 1)} 1.3`);
    svg.setAttribute("preserveAspectRatio", "none");
    line.setAttribute("points", heights.map((height, n) => `${n},${height.toFixed(3)}`).join(" "));
    svg.classList.add(`colour${number % 4}`);
    svg.append(line);
    return { svg, range: known.length ? [low, high].map((x) => Number(x.toPrecision(3))).join(" to ") : "no values" };
  });
  const labels = view.channels.map(({ name }, number) =>
    placed(element("span", { title: name }, name, element("small", {}, lanes[number].range)), { bottom: 1 - (number + 0.5) / lanes.length }),
  );
  return [element("div", { className: "lanes", role: "img", ariaLabel: "Plot" }, ...lanes.map((lane) => lane.svg)), labels];
}

export class Timeline {
  constructor({ view, span, marks }, onChange) {
    Object.assign(this, { view, span: [...span], isMoved: false, onChange });
    this.step = (view.end - view.start) / STEPS;
    const [picture, labels] = view.picture ? spectrogram(view) : plot(view);
    this.shades = [0, 1].map(() => element("div", { className: "shade" }));
    this.edges = ["Start", "End"].map((name, side) => this.edge(name, side));
    const tags = marks.map(({ label, start, end }) =>
      placed(element("span", { className: "mark", title: label }, label), { left: this.share(start), right: 1 - this.share(end) }),
    );
    this.area = element("div", { className: "area" }, picture, ...this.shades, ...tags, element("div", { className: "playhead" }), ...this.edges);
    this.area.onpointerdown = (event) => this.drag(event);
    const { values, step } = ticks(view.start, view.end, 7);
    const times = values.map((time) => placed(element("span", {}, clock(time, step)), { left: this.share(time) }));
    const axes = [element("div", { className: "heights" }, ...labels), element("div", { className: "times" }, ...times)];
    this.node = element("div", { className: `timeline ${view.picture ? "sound" : "series"}` }, axes[0], this.area, axes[1]);
    this.draw();
  }

  share(time) {
    return Math.min(1, Math.max(0, (time - this.view.start) / (this.view.end - this.view.start)));
  }

  edge(name, side) {
    const edge = element("div", { className: "edge", role: "slider", tabIndex: 0, ariaLabel: name });
    Object.assign(edge, { ariaValueMin: this.view.start, ariaValueMax: this.view.end });
    edge.dataset.side = side;
    return edge;
  }

  /** Dragging an edge moves it, and dragging anywhere else draws a new selection. */
  drag(down) {
    if (down.button) return;
    const box = this.area.getBoundingClientRect();
    const time = (event) => this.view.start + ((event.clientX - box.left) / box.width) * (this.view.end - this.view.start);
    const side = this.edges.indexOf(down.target);
    down.preventDefault();
    this.area.setPointerCapture(down.pointerId);
    this.area.onpointermove = (event) => {
      if (side >= 0) return this.move(side, time(event));
      if (Math.abs(event.clientX - down.clientX) < 5) return;
      this.select(...[time(down), time(event)].sort((a, b) => a - b));
    };
    this.area.onlostpointercapture = () => (this.area.onpointermove = null);
  }

  select(start, end) {
    this.span = [this.view.start, this.view.end];
    this.move(0, start);
    this.move(1, end);
  }

  nudge(side, direction) {
    this.move(side, this.span[side] + direction * this.step);
  }

  move(side, time) {
    const [least, most] = side ? [this.span[0] + this.step, this.view.end] : [this.view.start, this.span[1] - this.step];
    const digits = Math.min(6, Math.max(0, Math.ceil(-Math.log10(this.step / 2))));
    this.span[side] = Number(Math.min(most, Math.max(least, time)).toFixed(digits));
    this.isMoved = true;
    this.draw();
  }

  draw() {
    const [left, right] = this.span.map((time) => this.share(time));
    placed(this.shades[0], { left: 0, right: 1 - left });
    placed(this.shades[1], { left: right, right: 0 });
    this.edges.forEach((edge, side) => {
      placed(edge, { left: side ? right : left });
      edge.ariaValueNow = this.span[side];
    });
    this.onChange(this.span.map((time) => clock(time, this.step)).join(" to "));
  }
}
