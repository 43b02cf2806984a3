// The flame graph of the whole trace, with callers on top.
function showFlames() {
  const flames = data.flames.map(([parent, name, place, host, gpu, samples]) =>
    ({ parent, name, place, times: [host, gpu, samples], children: [] }));
  for (const flame of flames) {
    flame.parent = flames[flame.parent];
    flame.parent?.children.push(flame);
  }
  const [all] = flames;
  const weights = [0, 1, 2].filter((index) => all.times[index] > 0);
  if (!weights.length) return;
  const ROW = 18;
  let [weight, root, chosen, boxes] = [weights[0], all, null, []];
  const timeOf = (flame) => flame.times[weight];
  const childrenOf = (flame) => flame.children.filter((child) => timeOf(child) > 0).sort((a, b) => timeOf(b) - timeOf(a));
  const labelOf = (flame) => (flame.place ? `${flame.name} ${flame.place}` : flame.name);

  function fillOf({ name, place, times }) {
    if (place || /\.py\(\d+\)|^nn\.Module/.test(name)) return "optimizer";
    if (/nccl|gloo|c10d|^collective/i.test(name)) return "communication";
    if (/Backward|^autograd::/.test(name)) return "backward";
    if (times[0] === 0 || name.includes("DataLoader")) return "data";
    return name.includes("::") ? "forward" : "other";
  }

  // Positions are shares of the width. The zoomed flame's callers stay above it.
  function layOut() {
    const callers = [];
    for (let flame = root.parent; flame; flame = flame.parent) callers.unshift(flame);
    boxes = callers.map((flame, depth) => ({ flame, depth, x: 0, width: 1 }));
    for (const todo = [{ flame: root, depth: callers.length, x: 0, width: 1 }]; todo.length;) {
      const outer = todo.pop();
      boxes.push(outer);
      let x = outer.x;
      for (const flame of childrenOf(outer.flame)) {
        const width = Math.min(timeOf(flame) / timeOf(root), outer.x + outer.width - x);
        if (width >= 0.001 && outer.depth < callers.length + 60) todo.push({ flame, depth: outer.depth + 1, x, width });
        x += width;
      }
    }
  }

  const zoom = (flame) => {
    root = chosen = flame ?? root;
    layOut();
  };
  const go = (next) => () => { chosen = chosen ? next(chosen) ?? chosen : root; };
  const sibling = (by) => go((flame) => {
    const siblings = flame.parent && flame !== root ? childrenOf(flame.parent) : [flame];
    return siblings[siblings.indexOf(flame) + by];
  });
  const parent = section("flames", "Flame graph", choices(weights.map((index) => ["Host time", "GPU time", "Samples"][index]), (index) => {
    weight = weights[index];
    zoom(all);
    view.paint();
  }));
  let canvasWidth = 1;
  layOut();
  const view = chart(parent, "Click or press Enter to zoom, Escape to see all. The arrow keys move.", {
    height: () => ROW * (1 + largest(boxes.map((each) => each.depth))),
    keys: {
      ArrowUp: go((flame) => flame.parent), ArrowDown: go((flame) => childrenOf(flame)[0]),
      ArrowLeft: sibling(-1), ArrowRight: sibling(1), Enter: () => zoom(chosen), Escape: () => zoom(all),
    },
    point(x, y) {
      const share = x / canvasWidth;
      chosen = boxes.find((b) => b.depth === Math.floor(y / ROW) && b.x <= share && share < b.x + b.width)?.flame;
    },
    click: () => zoom(chosen),
    paint(context, width) {
      canvasWidth = width;
      const fills = Object.fromEntries(PHASES.map((name) => [name, colour(name)]));
      for (const { flame, depth, x, width: share } of boxes) {
        box(context, x * width, depth * ROW, share * width, ROW, fills[flame === all ? "other" : fillOf(flame)], labelOf(flame));
      }
      const marked = boxes.find((each) => each.flame === chosen);
      if (marked) outline(context, marked.x * width, marked.depth * ROW, marked.width * width - 1, ROW - 1);
      const zoomed = root === all ? "" : `zoomed to ${labelOf(root)} · `;
      return chosen && `${zoomed}${weight === 2 ? `${timeOf(chosen)} samples` : duration(timeOf(chosen))}, ${percent(timeOf(chosen) / timeOf(all))}: ${labelOf(chosen)}`;
    },
  });
  parent.append(legend(["kernels and data", "ops", "backward", "Python and modules", "communication", "spans and calls"]));
}
