// The panel about one node: its rows, its candidates, why it stopped, and its histograms.

const splitText = (split) => `${split.feature} ${split.test}`;
const candidateText = (split) => splitText(split) + (split.is_guess ? " *" : "");
const isLeaf = (node) => node.left < 0;

/** Return the test that holds for the rows on one side of a split. */
function sideText(node, left) {
  return `${node.feature} ${left ? node.left_test : node.right_test}`;
}

/** `path` holds the nodes from the root down to the one to show. */
async function showNode(slot, tree, path, place) {
  const node = path.at(-1);
  const turns = path
    .slice(0, -1)
    .map((above, at) => sideText(above, above.left === path[at + 1].node));
  const share = percent(node.n_rows / Math.max(path[0].n_rows, 1));
  const rivals = tree.rivals.filter((rival) => rival.node === node.node);
  const story = element(
    "div",
    "stack",
    element(
      "h3",
      "",
      `Node ${node.node}: a ${isLeaf(node) ? "leaf" : "split"} at depth ${turns.length}`,
    ),
    turns.length && element("p", "path", ...turns.map((turn) => element("span", "", turn))),
    element(
      "p",
      "quiet",
      `${counted(node.n_rows, "row")} (${share}) · gradient sum ${node.grad} · hessian sum ${node.hess}`,
    ),
    ...(isLeaf(node) ? stopSentences(node, place) : splitSentences(node)),
    node.feature !== null && candidateTable(node, rivals),
  );
  const charts = element("div", "stack");
  slot.replaceChildren(story, charts);
  const found = tree.histograms?.nodes[node.node];
  if (found?.length) return showHistograms(charts, found, tree.histograms.labels, 0);
  if (node.feature !== null && !drawn.runs[0].is_private) {
    const command = `glassboost report RUN --out FILE.html --data FILE --round ${place.round}`;
    const hint = "This node's histogram and gain curve are not in the report. To recompute them: ";
    charts.append(element("p", "quiet", hint, element("code", "", command)));
  }
}

function splitSentences(node) {
  const missing = `Missing values go to node ${node.default_left ? node.left : node.right}.`;
  const more = node.n_categories - node.categories.length;
  const names = `${node.categories.join(", ")}${more ? ` and ${more} more` : ""}`;
  const rule = node.n_categories
    ? `Rows where ${node.feature} is one of ${names} go to node ${node.right}.`
    : `Rows where ${splitText(node)} go to node ${node.left}.`;
  return [element("p", "", `${rule} ${missing}`)];
}

function stopSentences(node, { round, tree }) {
  const reason = node.stop_reason;
  const stop = Object.hasOwn(drawn.reasons, reason)
    ? ["Growth stopped by ", element("strong", "", reason), `: ${drawn.reasons[reason]}. `]
    : ["Why growth stopped is not known. "];
  const isEvaluated = reason !== "max_depth" || node.feature !== null;
  const remedy = node.admitted_at !== null && [
    element("code", "", `${reason}=${node.admitted_at}`),
    isEvaluated ? " would let growth go on." : " would let it be evaluated.",
  ];
  const command = `glassboost why RUN --round ${round} --tree ${tree} --node ${node.node} --data FILE`;
  return [
    element("p", "", `Its value is ${node.value}. `, ...stop, ...(remedy || [])),
    !isEvaluated &&
      !drawn.runs[0].is_private &&
      element("p", "quiet", "To evaluate it now: ", element("code", "", command)),
  ];
}

function candidateTable(node, rivals) {
  const row = (cell, texts, verdictClass) => {
    const classes = ["", "figure", "figure", verdictClass];
    return element("tr", "", ...texts.map((text, at) => element(cell, classes[at], text)));
  };
  const margin = ({ gain }) =>
    +gain > +node.gain ? "ahead" : node.gain > 0 && gain > 0 ? percent(1 - gain / node.gain) : "";
  const verdict = ({ gain, rejected_by: refusal, is_guess: isGuess }) => {
    const ifAhead = isGuess ? "guessed cut" : "passed over";
    return refusal || (isLeaf(node) ? node.stop_reason : +gain > +node.gain ? ifAhead : "lost");
  };
  const [own, ownClass] = isLeaf(node) ? [node.stop_reason, ""] : ["won", "won"];
  const table = element(
    "table",
    "candidates",
    row("th", ["Candidate", "gain", "behind by", "verdict"]),
    row("td", [candidateText(node), node.gain, "", own], ownClass),
    ...rivals.map((rival) =>
      row("td", [candidateText(rival), rival.gain, margin(rival), verdict(rival)]),
    ),
  );
  const hasGuess = [node, ...rivals].some((split) => split.is_guess);
  const footnote = hasGuess && element("p", "quiet", `* Found ${drawn.guessed_cut}.`);
  return element("div", "scrolls", table, footnote);
}

const COMPACT =
  "format(datum.value, inrange(abs(datum.value), [1e3, 1e12]) ? '.3~s' : '.3~g')";
const BIN_ORDERS = {
  numeric: "One bar for each bin that holds rows. A gain is that of a split just above its bin.",
  sorted: "Categories in the order of their weights. A gain is that of a split after its category.",
  "one-hot": "A gain is that of splitting its category from the rest.",
};

async function showHistograms(slot, histograms, labelsByColumn, chosen) {
  const histogram = histograms[chosen];
  const tabs = histograms.map(({ feature }, at) =>
    toggle("", at === chosen, () => showHistograms(slot, histograms, labelsByColumn, at), feature),
  );
  const remarks = [
    BIN_ORDERS[histogram.kind],
    drawn.runs.some((run) => run.has_guessed_cuts) && "A replay's bins may not be the trainer's.",
    histogram.refused.length && "Grey gains were refused.",
    histogram.output !== null && `Sums are those of output ${histogram.output}.`,
  ];
  const holder = element("div", "histograms");
  const caption = element("p", "caption", remarks.filter(Boolean).join(" "));
  slot.replaceChildren(element("div", "tabs", ...tabs), holder, caption);

  const labels = histogram.bins.map((bin) => labelsByColumn[histogram.column][bin]);
  const refused = new Set(histogram.refused);
  const values = labels.map((label, at) => ({
    at,
    bin: label,
    gain: histogram.gain[at],
    gradient: histogram.grad[at],
    hessian: histogram.hess[at],
    refused: refused.has(at),
  }));
  const [gain, gradient, hessian] = histogramSpecs(values, labels, histogram.best);
  await Promise.all([
    draw(holder, 120, gain),
    draw(holder, 85, gradient),
    draw(holder, 105, hessian),
  ]);
}

function histogramSpecs(values, labels, best) {
  const scale = { domain: [-0.5, values.length - 0.5], nice: false };
  const step = Math.ceil(values.length / 32);
  const named = {
    labelExpr: "labels[datum.value]",
    values: values.map(({ at }) => at).filter((at) => at % step === 0),
    labelLimit: 90,
  };
  const y = (field) =>
    quantity(field, {
      title: field,
      axis: { labelExpr: COMPACT, tickCount: 3, minExtent: 46, maxExtent: 46 },
    });
  const tooltip = ["bin", "gain", "gradient", "hessian"].map((field) => ({ field }));
  const bars = (field, color, axis) => ({
    params: [{ name: "labels", value: labels }],
    data: {
      values: values.map((each) => ({ ...each, low: each.at - 0.45, high: each.at + 0.45 })),
    },
    mark: { type: "rect" },
    encoding: {
      x: quantity("low", { scale, axis }),
      x2: { field: "high" },
      y: y(field),
      y2: { datum: 0 },
      color,
      tooltip,
    },
  });
  const greyIfRefused = { condition: { test: "datum.refused", value: GREY }, value: "#1f8a5b" };
  const curve = {
    data: { values },
    encoding: { x: quantity("at", { scale, axis: null }), y: y("gain"), tooltip },
    layer: [
      { mark: { type: "line", color: "#b9dccb", strokeWidth: 1.5 } },
      { mark: { type: "circle", size: 16, opacity: 1 }, encoding: { color: greyIfRefused } },
      {
        data: { values: [values[best]] },
        mark: { type: "point", size: 110, color: INK, opacity: 1 },
      },
    ],
  };
  const bySign = { condition: { test: "datum.gradient > 0", value: ORANGE }, value: BLUE };
  return [curve, bars("gradient", bySign, null), bars("hessian", { value: GREY }, named)];
}
