// Draws the scenes that `report/explorer.py` describes: a map with its controls, and the time series of a place.

const SCALES = {
  mean: "Viridis",
  std: [[0, "#fff7e6"], [0.5, "#e8742c"], [1, "#4a0c4e"]],
  chance: [[0, "#f7fbff"], [1, "#08306b"]],
  error: [[0, "#2166ac"], [0.5, "#f7f7f7"], [1, "#b2182b"]],
};
const SERIES_COLOURS = ["#2f7ed8", "#e08214"];

class Explorer {
  constructor(holder) {
    const { contents, surfaces, arrays } = dataOf(holder);
    this.scenes = contents;
    this.surfaces = surfaces.map(({ across, up, ...rest }) => ({ x: across, y: up, ...rest }));
    this.arrays = arrays.map((text) => new Float32Array(Uint8Array.from(atob(text), (each) => each.charCodeAt(0)).buffer));

    const onchange = () => this.show();
    this.menus = Object.fromEntries(["Case", "Field", "Show", "Place"].map((name) => [name, element("select", { name, onchange })]));
    this.slider = element("input", { type: "range", name: "Time", min: 0, oninput: onchange });
    const labels = [...Object.values(this.menus), this.slider].map((input) => element("label", {}, `${input.name} `, input));
    this.title = element("span");
    this.map = element("div", { className: "map plot" });
    this.series = element("div", { className: "series" });
    const caption = element("figcaption", {}, this.title, downloadButton(() => this.rows()));
    holder.append(element("div", { className: "controls" }, ...labels), element("figure", {}, caption, this.map), this.series);

    this.cell = null;
    this.menus.Place.onchange = () => this.pick(this.menus.Place.selectedIndex - 1);
    this.show(true);
    this.map.on("plotly_click", ({ points: [point] }) => this.onClick(point));
  }

  // Fills a menu, keeps its choice if that is still there, and returns the chosen item.
  choose(name, items, labelOf) {
    const menu = this.menus[name];
    const labels = items.map(labelOf);
    if (JSON.stringify(labels) !== JSON.stringify([...menu.options].map((option) => option.textContent))) {
      const before = menu.selectedOptions[0]?.textContent;
      menu.replaceChildren(...labels.map((label) => element("option", {}, label)));
      menu.selectedIndex = Math.max(labels.indexOf(before), 0);
    }
    menu.parentElement.hidden = items.length < 2;
    return items[menu.selectedIndex];
  }

  cellCount(surface) {
    return surface.kind === "raster" ? (surface.x.length - 1) * (surface.y.length - 1) : surface.x.length;
  }

  placeOf(surface, cell) {
    if (surface.kind !== "raster") return [surface.x[cell], surface.y[cell]];
    const columns = surface.x.length - 1;
    const middle = (edges, index) => (edges[index] + edges[index + 1]) / 2;
    return [middle(surface.x, cell % columns), middle(surface.y, Math.floor(cell / columns))];
  }

  show(isFirst = false) {
    this.scene = this.choose("Case", this.scenes, (scene) => scene.label);
    this.field = this.choose("Field", this.scene.fields, (field) => field.name);
    this.layer = this.choose("Show", this.field.layers, (layer) => layer.name);
    this.surface = this.surfaces[this.layer.surface];
    this.clickable = this.surfaces[this.field.series?.surface];
    this.choose("Place", ["choose, or click the map", ...(this.clickable?.names ?? [])], String);

    const cells = this.cellCount(this.surface);
    const all = this.arrays[this.layer.values];
    const changes = all.length > cells;
    this.slider.max = this.scene.frames.length - 1;
    if (isFirst) this.slider.value = 1;
    this.slider.parentElement.hidden = !changes;
    const frame = changes ? Number(this.slider.value) : 0;
    this.values = all.subarray(frame * cells, (frame + 1) * cells);
    const when = changes || this.scene.frames.length === 1 ? this.scene.frames[frame] : "";
    this.slider.ariaValueText = when;
    this.title.textContent = [`${this.field.name}: ${this.layer.name}`, when, this.surface.caption].filter(Boolean).join(", ");
    this.drawMap();
    this.drawSeries();
  }

  // The scale spans all frames, and all layers of the field's own values, so that colours can be compared.
  range() {
    const { kind } = this.layer;
    if (kind === "chance") return [0, 1];
    let [low, high] = [Infinity, -Infinity];
    for (const layer of kind === "mean" ? this.field.layers.filter((each) => each.kind === kind) : [this.layer]) {
      for (const value of this.arrays[layer.values]) {
        if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
      }
    }
    if (low > high) return [0, 1];
    return kind === "error" ? [-Math.max(-low, high), Math.max(-low, high)] : [kind === "std" ? 0 : low, high];
  }

  drawMap() {
    const { surface, layer } = this;
    const [low, high] = this.range();
    const isLine = surface.kind === "line";
    const traces = [this.valueTrace()];
    if (surface.shores[0].length) {
      traces.push({ x: surface.shores[0], y: surface.shores[1], mode: "lines", line: { color: "#777", width: 1 }, hoverinfo: "skip" });
    }
    if (!isLine) traces.push(...this.placeTraces());

    const extent = (places) => (surface.kind === "raster" ? [places[0], places.at(-1)] : undefined);
    const frame = { constrain: "domain", showgrid: surface.kind !== "raster" };
    const xaxis = axis(surface.labels[0], { ...frame, range: extent(surface.x) });
    const yaxis = isLine
      ? axis(layer.unit, { range: [low - (high - low) / 20, high + (high - low) / 20] })
      : axis(surface.labels[1], { ...frame, ...surface.ticks, range: extent(surface.y), scaleanchor: "x", scaleratio: surface.aspect });
    const span = (places) => Math.max(...places) - Math.min(...places);
    const shape = isLine ? 0.4 : (surface.aspect * span(surface.y)) / span(surface.x) || 1;
    const height = Math.min(Math.max(shape * (this.map.clientWidth - 70), 160), 480) + 130;
    const colorbar = { orientation: "h", thickness: 12, len: 0.8, y: 1.02, title: { text: asText(layer.unit), side: "right" }, exponentformat: "e" };
    const coloraxis = { colorscale: SCALES[layer.kind], cmin: low, cmax: high, colorbar };
    this.map.style.height = `${height}px`;
    Plotly.react(this.map, traces, layout({ height, xaxis, yaxis, coloraxis, hovermode: "closest", uirevision: isLine ? layer.name : "map" }), CONFIG);
  }

  valueTrace() {
    const { x, y, kind, names } = this.surface;
    const values = Array.from(this.values, (value) => (Number.isFinite(value) ? value : null));
    const meta = this.layer.surface;
    if (kind === "line") return { x, y: values, meta, mode: "lines", hovertemplate: "%{x:.5~g}<br><b>%{y:.4~g}</b><extra></extra>" };
    if (kind === "raster") {
      const columns = x.length - 1;
      const z = y.slice(1).map((_, row) => values.slice(row * columns, (row + 1) * columns));
      const hovertemplate = `%{x:.5~g}${this.surface.ticks ? "" : ", %{y:.5~g}"}<br><b>%{z:.4~g}</b><extra></extra>`;
      return { type: "heatmap", x, y, z, meta, coloraxis: "coloraxis", hoverongaps: false, hovertemplate };
    }
    // A station with a gap is an open ring, so that it stays on the map.
    const symbol = values.map((value) => (value === null ? "circle-open" : "circle"));
    const color = values.map((value) => value ?? "#8c8c8c");
    const text = names.map((name, cell) => `${asText(name)}<br><b>${values[cell]?.toPrecision(4) ?? "no value"}</b>`);
    const marker = { color, symbol, size: this.dotSize(x), coloraxis: "coloraxis", line: { color: "#777", width: 1 } };
    return { x, y, meta, mode: "markers", marker, hovertext: text, hoverinfo: "text" };
  }

  dotSize(places) {
    return Math.min(Math.max(this.map.clientWidth / 5 / Math.sqrt(places.length), 4), 14);
  }

  // Returns the stations that can be clicked and the sensors that were read, as marks over a map of values.
  placeTraces() {
    const marks = (surface, marker, more) => ({ x: surface.x, y: surface.y, mode: "markers", marker, ...more });
    const traces = [];
    if (this.clickable?.kind === "dots" && this.clickable !== this.surface) {
      const { readings, surface: meta } = this.field.series;
      const faulty = new Set(readings?.cells.filter((_, index) => readings.rejected[index]));
      const color = this.clickable.x.map((_, cell) => (faulty.has(cell) ? "#d6453d" : "white"));
      const symbol = color.map((_, cell) => (cell < this.clickable.sites ? "triangle-up" : "circle"));
      const size = color.map((_, cell) => (cell < this.clickable.sites ? 12 : 0.6 * this.dotSize(color)));
      const marker = { color, symbol, size, opacity: 1, line: { color: "black", width: 1 } };
      traces.push(marks(this.clickable, marker, { meta, hovertext: this.clickable.names.map(asText), hoverinfo: "text" }));
    }
    if (this.scene.sensors !== null) {
      const marker = { symbol: "cross", color: "black", size: 6, line: { color: "white", width: 0.7 } };
      traces.push(marks(this.surfaces[this.scene.sensors], marker, { hoverinfo: "skip" }));
    }
    return traces;
  }

  onClick({ data, pointNumber }) {
    if (data.meta !== this.field.series?.surface) return;
    const [row, column] = Array.isArray(pointNumber) ? pointNumber : [0, pointNumber];
    this.pick(row * (this.clickable.x.length - 1) + column);
  }

  pick(cell) {
    this.cell = cell < 0 ? null : cell;
    this.picked = this.clickable;
    if (this.clickable.names.length) this.menus.Place.selectedIndex = cell + 1;
    this.drawSeries();
  }

  drawSeries() {
    this.series.querySelectorAll(".plot").forEach((plot) => Plotly.purge(plot));
    this.series.replaceChildren();
    if (this.cell === null || this.picked !== this.clickable) return;
    const { cell, clickable: surface } = this;
    const { lines: named, interval, readings } = this.field.series;
    const x = this.scene.times;
    const atCell = (array, first = 0) => x.map((_, frame) => this.arrays[array][(first + frame) * this.cellCount(surface) + cell]);

    const marks = x.length === 1 ? "markers" : x.length > 60 ? "lines" : "lines+markers";
    const lines = named.map(([name, array], index) => {
      const y = atCell(array);
      const hasGaps = index === 0 && !y.every(Number.isFinite);
      const style = { colour: SERIES_COLOURS[index], width: 2, dash: "solid", marks: hasGaps ? "markers" : marks };
      const band = index === 0 && interval !== null ? [atCell(interval), atCell(interval, x.length)] : null;
      return { name: band ? `${name}, with its 90% interval` : name, x, y, style, band };
    });
    for (const [name, isRejected, colour, symbol] of [["reading", false, "#8c8c8c", "circle"], ["rejected reading", true, "#d6453d", "x"]]) {
      const own = (list) => list.filter((_, index) => readings.cells[index] === cell && readings.rejected[index] === isRejected);
      if (readings && own(readings.times).length) {
        lines.push({ name, x: own(readings.times), y: own(readings.values), style: { colour, symbol, marks: "markers" } });
      }
    }
    const place = surface.names[cell] ?? this.placeOf(surface, cell).filter(Number.isFinite).map((each) => Number(each.toPrecision(5))).join(", ");
    const y_label = this.field.unit ? `${this.field.name} (${this.field.unit})` : this.field.name;
    drawChart(this.series, { title: `${this.field.name} at ${place}`, x_label: this.scene.time_label, y_label, lines })();
  }

  rows() {
    const { surface } = this;
    const named = (name) => (surface.names.length ? [name] : []);
    const axes = surface.kind === "line" ? 1 : 2;
    const heading = this.title.textContent + (this.layer.unit ? ` (${this.layer.unit})` : "");
    const rows = Array.from(this.values, (value, cell) => [...named(surface.names[cell]), ...this.placeOf(surface, cell).slice(0, axes), value]);
    return [[...named("place"), ...surface.labels.slice(0, axes), heading], ...rows];
  }
}

document.querySelectorAll(".explorer").forEach((holder) => new Explorer(holder));
