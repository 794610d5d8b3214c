// The profit curve and the bars of volume change.

import { getElement } from "./dom.js";
import { formatDifference, formatPrice, formatQuantity } from "./format.js";

const MAX_BAR_COUNT = 8;
const MAX_LABEL_LENGTH = 22;
const COLORS = { accent: "#2563a8", gain: "#3d9970", loss: "#d1604f", muted: "#5b6472", grid: "#edf0f4" };
const CONFIG = { displayModeBar: false, responsive: true };

let plotlyPromise;

/** Plotly takes a second to parse, so it is loaded after the first numbers are shown. */
function loadPlotly() {
  return (plotlyPromise ??= new Promise((resolve, reject) => {
    const properties = { src: "/static/plotly.min.js", onload: () => resolve(window.Plotly), onerror: reject };
    document.head.append(Object.assign(document.createElement("script"), properties));
  }));
}

/** Plotly parses tags in labels. */
const escapeLabel = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");

function createLayout(xaxis, yaxis) {
  const axis = { fixedrange: true, automargin: true, gridcolor: COLORS.grid, zerolinecolor: COLORS.muted };
  return {
    margin: { l: 4, r: 8, t: 16, b: 4 },
    font: { family: "system-ui, sans-serif", size: 11, color: COLORS.muted },
    showlegend: false,
    xaxis: { ...axis, ...xaxis },
    yaxis: { ...axis, ...yaxis },
  };
}

export async function renderCurve(fit, curve) {
  const plotly = await loadPlotly();
  const getValues = (key) => curve.points.map((point) => point[key]);
  const x = getValues("price");
  const quantity = formatQuantity(fit, curve.quantity);
  const unseenRanges = [[x[0], Math.min(curve.seen_min, x.at(-1))], [Math.max(curve.seen_max, x[0]), x.at(-1)]]
    .filter(([low, high]) => low < high);
  getElement("curve-title").textContent = `${quantity} curve: ${curve.product}`;
  getElement("curve-note").textContent =
    `Change in ${quantity.toLowerCase()} of ${curve.subject}, with other prices held.` +
    (unseenRanges.length ? " Shaded prices were never seen." : "");
  const bound = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  const text = curve.points.map((point) => `At ${formatPrice(point.price)}: ${formatDifference(point.estimate)}`);
  const traces = [
    { ...bound, y: getValues("lower") },
    { ...bound, y: getValues("upper"), fill: "tonexty", fillcolor: "rgba(37, 99, 168, 0.18)" },
    { x, y: getValues("estimate"), text, hoverinfo: "text", mode: "lines", line: { color: COLORS.accent, width: 2.5 } },
  ];
  const fullHeight = { yref: "paper", y0: 0, y1: 1 };
  const shapes = [
    ...unseenRanges.map(([x0, x1]) => ({ ...fullHeight, x0, x1, fillcolor: "rgba(217, 115, 13, 0.09)", line: { width: 0 }, layer: "below" })),
    { ...fullHeight, type: "line", x0: curve.price, x1: curve.price, line: { dash: "dot", width: 1.5 } },
  ];
  const annotations = [{ x: curve.price, y: 1, yref: "paper", yanchor: "bottom", showarrow: false, text: formatPrice(curve.price) }];
  const layout = createLayout({ range: [x[0], x.at(-1)], title: { text: "Price", standoff: 4 } }, {});
  await plotly.react("curve", traces, { ...layout, shapes, annotations, hovermode: "x" }, CONFIG);
}

export async function renderMovers(result) {
  const plotly = await loadPlotly();
  const rows = result.products
    .filter((row) => row.quantity === "units" && formatDifference(row.difference) !== "0")
    .sort((a, b) => Math.abs(b.difference) - Math.abs(a.difference))
    .slice(0, MAX_BAR_COUNT)
    .sort((a, b) => a.difference - b.difference);
  getElement("movers").hidden = !rows.length;
  if (!rows.length) return;
  // The end of a name often holds the pack size, which tells products apart.
  const truncateLabel = (name) =>
    name.length > MAX_LABEL_LENGTH ? `${name.slice(0, MAX_LABEL_LENGTH / 2)}…${name.slice(2 - MAX_LABEL_LENGTH / 2)}` : name;
  const y = [...rows.keys()];
  const trace = {
    type: "bar",
    orientation: "h",
    x: rows.map((row) => row.difference),
    y,
    marker: { color: rows.map((row) => (row.difference < 0 ? COLORS.loss : COLORS.gain)) },
    error_x: {
      array: rows.map((row) => row.difference_upper - row.difference),
      arrayminus: rows.map((row) => row.difference - row.difference_lower),
      color: COLORS.muted,
      thickness: 1,
      width: 0,
    },
    hovertext: rows.map((row) => `${escapeLabel(row.product)}: ${formatDifference(row.difference)}`),
    hoverinfo: "text",
  };
  const ticktext = rows.map((row) => `${escapeLabel(truncateLabel(row.product))} `);
  await plotly.react("movers", [trace], createLayout({}, { tickvals: y, ticktext, showgrid: false, zeroline: false }), CONFIG);
}
