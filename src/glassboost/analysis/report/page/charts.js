// Drawing with Vega-Lite, and the charts that run over the rounds.

const [BLUE, ORANGE, RED, INK, GREY] = ["#2f6fd6", "#d9730d", "#c9343f", "#1b2430", "#aab3c0"];
const PALETTE = [BLUE, ORANGE, "#1f8a5b", "#7a4fc9", "#c2408f", "#0e8fa3", "#8a6d1f", "#5f6b7a"];
const CONFIG = {
  font: getComputedStyle(document.body).fontFamily,
  view: { stroke: null },
  aria: false,
  axis: {
    domainColor: "#ccd3dd",
    tickColor: "#ccd3dd",
    gridColor: "#eef0f4",
    labelColor: "#5f6b7a",
    titleColor: "#5f6b7a",
    titleFontWeight: 400,
    labelFontSize: 11,
    labelOverlap: "greedy",
    labelSeparation: 8,
  },
  axisX: { grid: false },
  axisY: { domain: false, ticks: false, labelPadding: 6, tickCount: 4 },
};
// Plain numbers where they are short, and exponents where they are not.
const NUMBERS = {
  labelExpr:
    "format(datum.value, datum.value && (abs(datum.value) < 1e-4 || abs(datum.value) >= 1e7)" +
    " ? '.6~e' : ',.7~f')",
};

const quantity = (field, more) => ({ field, type: "quantitative", title: null, ...more });
const freeAxis = (field) => quantity(field, { scale: { zero: false }, axis: NUMBERS });
const roundAxis = () =>
  quantity("round", {
    title: "round",
    scale: { nice: false, zero: false },
    axis: { format: "d", tickMinStep: 1, tickCount: 6 },
  });

const views = new Map();

/** Draw `spec` in a new child of `parent`, as wide as that is and will be. */
async function draw(parent, height, spec) {
  const holder = parent.appendChild(element("div", "chart"));
  holder.style.height = `${height}px`;
  const whole = {
    width: holder.clientWidth || 300,
    height,
    autosize: { type: "fit", contains: "padding" },
    padding: { top: 5, right: 4, left: 0, bottom: 3 },
    config: CONFIG,
    ...spec,
  };
  const options = { actions: false, renderer: "svg", mode: "vega-lite", logLevel: vega.Error };
  const chart = await vegaEmbed(holder, whole, options);
  if (!holder.isConnected) return chart.finalize();
  views.set(holder, chart);
  resizer.observe(holder);
}

const resizer = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const chart = views.get(target);
    if (!target.isConnected) {
      chart.finalize();
      views.delete(target);
      resizer.unobserve(target);
    } else if (target.clientWidth && chart.spec.width !== target.clientWidth) {
      chart.spec.width = target.clientWidth;
      chart.view.width(target.clientWidth).runAsync();
    }
  }
});

function card(parent, title, caption) {
  const heading = [element("h3", "", title), caption && element("p", "caption", caption)];
  return parent.appendChild(element("div", "card", ...heading));
}

function legend(entries) {
  const items = entries.map(({ name, colour, dashed }) => {
    const stroke = element("i");
    Object.assign(stroke.style, { color: colour, borderTopStyle: dashed ? "dashed" : "solid" });
    return element("span", "", stroke, name);
  });
  return element("p", "legend", ...items);
}

/** A layer that shows `tooltip` for the round under the pointer. */
function hoverLayer(values, tooltip) {
  const nearest = { type: "point", nearest: true, on: "pointerover", clear: "pointerout" };
  return {
    data: { values },
    params: [{ name: "hover", select: { ...nearest, encodings: ["x"] } }],
    mark: { type: "rule", color: INK },
    encoding: {
      x: roundAxis(),
      opacity: { condition: { param: "hover", empty: false, value: 0.35 }, value: 0 },
      tooltip,
    },
  };
}

/** The first rounds move so much that they can flatten the rest of a curve. */
function isInView({ round }) {
  const { first_round: first, last_round: last } = drawn.runs[0];
  return !byId("zoom").checked || round >= first + Math.floor((last - first) / 10);
}

function landmarks() {
  const marks = [];
  if (drawn.divergence) marks.push({ round: drawn.divergence[0], name: "divergence", colour: RED });
  drawn.runs.forEach(({ best_round: round }, at) => {
    const name = `${drawn.runs.length > 1 ? `${"AB"[at]} ` : ""}best round`;
    if (round !== null) marks.push({ round, name, colour: GREY, dashed: at > 0 });
  });
  return marks.filter(isInView).map((mark) => ({ ...mark, name: `${mark.name}, ${mark.round}` }));
}

async function drawCurves() {
  const [slot] = slots("curves");
  const curves = drawn.runs.flatMap((run, at) => run.curves.map((curve) => ({ ...curve, at })));
  slot.replaceChildren();
  if (!curves.length) slot.append(element("p", "card quiet", "There is no score to draw."));
  const datasets = [...new Set(curves.map((curve) => curve.dataset))];
  for (const curve of curves) {
    curve.name = drawn.runs.length > 1 ? `${"AB"[curve.at]} ${curve.dataset}` : curve.dataset;
    curve.colour = PALETTE[curve.metric === null ? 0 : datasets.indexOf(curve.dataset) % 8];
    curve.dashed = curve.at > 0;
  }
  const metrics = [...new Set(curves.map((curve) => curve.metric))];
  const cards = metrics.map((metric) =>
    metric === null
      ? card(slot, "The objective's loss", "Its weighted mean, as each round begins")
      : card(slot, metric, "After each round"),
  );
  const charts = metrics.map((metric, at) => {
    const own = curves.filter((curve) => curve.metric === metric);
    cards[at].append(legend([...own, ...landmarks()]));
    return draw(cards[at], 250, curveSpec(own));
  });
  await Promise.all(charts);
}

function curveSpec(curves) {
  const points = curves.flatMap(({ rounds, values, colour, dashed }, line) =>
    rounds
      .map((round, at) => ({ round, value: values[at], line, colour, dashed }))
      .filter(isInView),
  );
  const tips = new Map(points.map(({ round }) => [round, { round, tip: [`round ${round}`] }]));
  for (const { round, value, line } of points) {
    tips.get(round).tip.push(`${curves[line].name}: ${value ?? "not finite"}`);
  }
  const style = {
    color: { field: "colour", type: "nominal", scale: null },
    strokeDash: { condition: { test: "datum.dashed", value: [6, 3] }, value: [1, 0] },
  };
  const isShort = curves.every((curve) => curve.rounds.length < 12);
  const hovered = [...tips.values()].map(({ round, tip }) => ({ round, tip: tip.join(" · ") }));
  return {
    layer: [
      { data: { values: landmarks() }, mark: "rule", encoding: { x: roundAxis(), ...style } },
      {
        data: { values: points },
        mark: { type: "line", strokeWidth: 2, point: isShort },
        encoding: { x: roundAxis(), y: freeAxis("value"), detail: { field: "line" }, ...style },
      },
      hoverLayer(hovered, { field: "tip" }),
    ],
  };
}

async function drawDistributions() {
  const titles = { gradient: "Gradient", hessian: "Hessian", loss: "Loss" };
  const charts = slots("distributions").flatMap((slot, at) => {
    slot.replaceChildren();
    const found = Object.entries(drawn.runs[at].distributions);
    if (!found.length) slot.append(element("p", "card quiet", "The trace has none of these."));
    const cards = found.map(([name]) => card(slot, titles[name]));
    const specs = found.map(([, columns]) => distributionSpec(rowsOf(columns).filter(isInView)));
    return cards.map((holder, index) => draw(holder, 200, specs[index]));
  });
  await Promise.all(charts);
}

function distributionSpec(values) {
  // An area needs two rounds to have any width.
  const [wide, thin] = values.length > 1 ? ["area", "line"] : ["bar", "tick"];
  const band = (low, high, opacity) => ({
    mark: { type: wide, color: BLUE, opacity },
    encoding: { y: freeAxis(low), y2: { field: high } },
  });
  const line = (field, more) => ({
    mark: { type: thin, strokeWidth: 1.5, ...more },
    encoding: { y: freeAxis(field) },
  });
  const fields = ["round", "p1", "p5", "p25", "p50", "p75", "p95", "p99", "mean"];
  return {
    data: { values },
    encoding: { x: roundAxis() },
    layer: [
      band("p1", "p99", 0.12),
      band("p5", "p95", 0.18),
      band("p25", "p75", 0.3),
      line("p50", { color: "#17458f" }),
      line("mean", { color: ORANGE, strokeDash: [4, 3] }),
      hoverLayer(
        values,
        fields.map((field) => ({ field })),
      ),
    ],
  };
}
