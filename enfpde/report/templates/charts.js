// Draws the charts that `report/charts.py` describes, each with a button for its numbers.

const GRID = "rgba(128, 128, 128, 0.25)";
const SHADE = "rgba(128, 128, 128, 0.15)";
const DASH_ARRAYS = { solid: "", dash: "6 3", dot: "2 3", dashdot: "6 2 2 2" };
const CONFIG = {
  responsive: true,
  displaylogo: false,
  modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d"]],
};
const IS_TOUCHED = matchMedia("(pointer: coarse)").matches;

// Plotly reads some HTML in its labels, and a user's names must stay text.
function asText(name) {
  return String(name).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function csvCell(value) {
  if (typeof value === "number") return Number.isFinite(value) ? String(Number(value.toPrecision(7))) : "";
  // A spreadsheet would run a cell that starts with one of these signs.
  const text = String(value ?? "").replace(/^[=+\-@\t\r]/, "'$&");
  return `"${text.replaceAll('"', '""')}"`;
}

function downloadButton(rows) {
  const download = () => {
    const text = rows().map((row) => row.map(csvCell).join(",")).join("\n");
    const href = URL.createObjectURL(new Blob(["\ufeff", text, "\n"], { type: "text/csv" }));
    element("a", { href, download: "numbers.csv" }).click();
  };
  return element("button", { type: "button", onclick: download }, "Download CSV");
}

function axis(label, more = {}) {
  const title = { text: asText(label), standoff: 8 };
  return { title, gridcolor: GRID, zeroline: false, automargin: true, exponentformat: "e", ...more };
}

function layout(more) {
  return {
    margin: { l: 10, r: 10, t: 26, b: 10 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", size: 13 },
    hoverlabel: { bgcolor: "white", font: { color: "black" }, namelength: -1 },
    modebar: { bgcolor: "rgba(0,0,0,0)", color: "#8c8c8c", activecolor: "#2f7ed8" },
    showlegend: false,
    dragmode: IS_TOUCHED ? false : "zoom", // so that a finger scrolls the page
    ...more,
  };
}

function tracesOf({ name, x, y, style, band }) {
  const shared = { x, y, name: asText(name), yhoverformat: ".4~g" };
  if (style.marks === "bars") return [{ ...shared, type: "bar", marker: { color: style.colour } }];
  const line = { color: style.colour, width: style.width, dash: style.dash };
  const traces = [{ ...shared, mode: style.marks, line, marker: { size: 7, symbol: style.symbol } }];
  if (!band) return traces;
  if (style.marks === "markers") {
    const above = band[1].map((high, index) => high - y[index]);
    const below = band[0].map((low, index) => y[index] - low);
    return [{ ...traces[0], error_y: { symmetric: false, array: above, arrayminus: below, thickness: 1, width: 0 } }];
  }
  const edge = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  return [{ ...edge, y: band[0] }, { ...edge, y: band[1], fill: "tonexty", fillcolor: style.colour + "33" }, ...traces];
}

// The legend is HTML, which wraps on a narrow screen and never covers the lines.
function legendOf(lines) {
  const entries = lines.map(({ name, style }) => {
    const entry = element("span");
    const stroke = `stroke="${style.colour}" stroke-width="${style.width}" stroke-dasharray="${DASH_ARRAYS[style.dash]}"`;
    const key = style.marks === "markers" ? `<circle cx="12" cy="5" r="4" fill="${style.colour}"/>` : `<path d="M0 5H24" ${stroke}/>`;
    entry.innerHTML = `<svg width="24" height="10">${key}</svg>`;
    entry.append(name);
    return entry;
  });
  return element("div", { className: "legend" }, ...(lines.length > 1 ? entries : []));
}

function rowsOf(chart) {
  const hasBands = chart.lines.some((line) => line.band);
  const rows = chart.lines.flatMap(({ name, x, y, band }) =>
    x.map((place, index) => [name, place, y[index], ...(hasBands ? [band?.[0][index], band?.[1][index]] : [])]),
  );
  return [["series", chart.x_label, chart.y_label, ...(hasBands ? ["low", "high"] : [])], ...rows];
}

function drawChart(parent, chart) {
  const plot = element("div", { className: "plot", role: "img", ariaLabel: chart.title });
  const caption = element("figcaption", {}, element("span", {}, chart.title), downloadButton(() => rowsOf(chart)));
  parent.append(element("figure", {}, caption, plot, legendOf(chart.lines)));

  const shade = { type: "rect", layer: "below", fillcolor: SHADE, line: { width: 0 } };
  const shapes = [];
  if (chart.shaded_x) shapes.push({ ...shade, x0: chart.shaded_x[0], x1: chart.shaded_x[1], yref: "paper", y0: 0, y1: 1 });
  if (chart.shaded_y) shapes.push({ ...shade, y0: chart.shaded_y[0], y1: chart.shaded_y[1], xref: "paper", x0: 0, x1: 1 });
  const logarithmic = { type: "log", minorloglabels: "complete" };
  const range = chart.log_y ? chart.y_range?.map(Math.log10) : chart.y_range;
  const xaxis = axis(chart.x_label, chart.log_x ? logarithmic : {});
  const yaxis = axis(chart.y_label, { ...(chart.log_y ? logarithmic : {}), range });
  return () => Plotly.newPlot(plot, chart.lines.flatMap(tracesOf), layout({ height: 300, hovermode: "x unified", shapes, xaxis, yaxis }), CONFIG);
}

function dataOf(holder) {
  return JSON.parse(holder.querySelector("script").textContent);
}

// All figures are placed before any is drawn, so that each knows its width.
[...document.querySelectorAll(".charts")]
  .flatMap((holder) => dataOf(holder).contents.map((chart) => drawChart(holder, chart)))
  .forEach((draw) => draw());
