// One step's threads and streams. Choosing an op shows the kernels that it launched, and choosing a
// kernel shows its launch.
function layOutTimeline(timeline, rowHeight, maxDepth) {
  const slices = timeline.slices.map(([row, start, length, name, sort, place, launchRow, launch, op]) =>
    ({ row, start, end: start + length, name, sort, place, launchRow, launch, op }));
  const rows = timeline.rows.map((name) => ({ name, lanes: [[]], open: [] }));
  for (const slice of slices) {
    const { open, lanes, name } = rows[slice.row];
    while (open.length && open.at(-1) <= slice.start + 1e-4) open.pop();
    const depth = name.startsWith("GPU") ? 0 : open.length;
    open.push(slice.end);
    if (depth < maxDepth) (lanes[depth] ??= []).push(slice);
  }
  const lanes = [];
  let y = 22;
  const isGpu = (row) => row.name.startsWith("GPU");
  for (const row of [...rows].sort((a, b) => isGpu(a) - isGpu(b)).slice(0, 64)) {
    row.y = y;
    y += isGpu(row) ? 10 : 6;
    for (const lane of row.lanes.filter((each) => each.length)) {
      lane.forEach((slice) => { slice.y = y; });
      lanes.push(lane);
      y += rowHeight;
    }
    y = Math.max(y, row.y + 6 + rowHeight) + 8;
  }
  return { rows, lanes, slices: lanes.flat(), height: y };
}

function showTimeline() {
  const { timeline } = data;
  if (!timeline?.slices.length) return;
  const [ROW, MARGIN] = [16, 118];
  const { rows, lanes, slices, height } = layOutTimeline(timeline, ROW, 12);
  const path = explanation.critical_path;
  const whole = timeline.length || 1;
  let [from, span, chosen, pixels] = [0, whole, null, 1];
  const xOf = (time) => MARGIN + ((time - from) / span) * pixels;
  const timeAt = (x) => from + ((x - MARGIN) / pixels) * span;
  const look = (start, length) => {
    span = clamp(length, Math.min(1, whole), whole);
    from = clamp(start, 0, whole - span);
  };
  const zoom = (factor, around = chosen ? (chosen.start + chosen.end) / 2 : from + span / 2) =>
    look(around - (around - from) * factor, span * factor);
  const choose = (slice) => {
    chosen = slice ?? chosen;
    if (chosen.end < from || chosen.start > from + span) look(chosen.start - span / 3, span);
  };
  const laneOf = (slice) => lanes.findIndex((lane) => lane[0].y === slice.y);
  const along = (by) => () => {
    const lane = lanes[chosen ? laneOf(chosen) : 0];
    choose(chosen ? lane[lane.indexOf(chosen) + by] : lane[0]);
  };
  const across = (by) => () => {
    const lane = lanes[chosen ? laneOf(chosen) + by : 0];
    choose(lane && (lane.find((slice) => slice.end > (chosen?.start ?? 0)) ?? lane.at(-1)));
  };
  const holds = (slice, kernel) =>
    slice.row === kernel.launchRow && slice.start <= kernel.launch && kernel.launch <= slice.end;
  const linked = () => {
    if (!chosen) return [];
    return chosen.launch === undefined ? slices.filter((kernel) => holds(chosen, kernel)) : [chosen];
  };

  function paintLinks(context, kernels) {
    context.strokeStyle = colour("ink");
    context.lineWidth = 1;
    context.globalAlpha = kernels.length > 20 ? 0.35 : 0.9;
    for (const kernel of kernels.slice(0, 400)) {
      const op = slices.findLast((slice) => holds(slice, kernel));
      const [x, y] = [xOf(kernel.launch), (op?.y ?? rows[kernel.launchRow].y) + ROW - 1];
      context.beginPath();
      context.moveTo(x, y);
      context.bezierCurveTo(x, (y + kernel.y) / 2, xOf(kernel.start), (y + kernel.y) / 2, xOf(kernel.start), kernel.y);
      context.stroke();
    }
    context.globalAlpha = 1;
  }

  const which = path.step === null ? "The whole trace" : `Step ${path.step}`;
  const button = (text, label, action) =>
    element("button", { type: "button", "aria-label": label, onclick: () => { action(); view.paint(); } }, text);
  const parent = section("timeline", "Timeline", element("div", { class: "choices" },
    button("+", "Zoom in", () => zoom(0.5)), button("−", "Zoom out", () => zoom(2)), button("All", "Show all", () => look(0, whole))));
  parent.append(dim(`${which}${explanation.processes.length > 1 ? ` of ${nameOf(path)}` : ""}. ` +
    `The red line is its critical path.${timeline.left_out ? ` The shortest ${timeline.left_out.toLocaleString("en")} events are left out.` : ""}`));
  const view = chart(parent, "Point at an op or a kernel to see its links. Arrows move, + and - or Ctrl and the wheel zoom, Enter fits; drag to pan.", {
    height: () => height,
    keys: {
      ArrowLeft: along(-1), ArrowRight: along(1), ArrowUp: across(-1), ArrowDown: across(1),
      "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), Escape: () => look(0, whole),
      Enter: () => chosen && look(chosen.start - (chosen.end - chosen.start) / 4, 1.5 * (chosen.end - chosen.start)),
    },
    point(x, y, event) {
      if (event.buttons) return look(from - (event.movementX / pixels) * span, span);
      const lane = lanes.find(([first]) => first.y <= y && y < first.y + ROW);
      chosen = lane?.find((slice) => xOf(slice.start) - 1 <= x && x <= xOf(slice.end) + 1);
    },
    paint(context, width) {
      pixels = width - MARGIN;
      for (const row of rows.filter((each) => each.y)) {
        context.fillStyle = colour("line");
        context.fillRect(0, row.y - 3, width, 1);
        write(context, row.name.slice(0, 20), 0, row.y + 14);
      }
      context.save();
      context.beginPath();
      context.rect(MARGIN, 0, pixels, height);
      context.clip();
      for (const time of ticks(from, from + span, 8)) {
        const label = span < 2e3 ? `${+time.toFixed(2)} µs` : `${+(time / 1e3).toFixed(2)} ms`;
        write(context, label, xOf(time) + 3, 8);
        context.fillRect(xOf(time), 2, 1, 17);
      }
      const fills = Object.fromEntries(PHASES.map((name) => [name, colour(name)]));
      const edges = (slice) => [Math.max(xOf(slice.start), MARGIN), Math.min(xOf(slice.end), width)];
      for (const slice of slices) {
        const [left, right] = edges(slice);
        if (right >= left) box(context, left, slice.y, right - left, ROW, fills[slice.sort], slice.name);
      }
      context.fillStyle = colour("alarm");
      for (const [row, start, length] of timeline.path) {
        if (rows[row].y) context.fillRect(xOf(start), rows[row].y, Math.max((length / span) * pixels, 0.6), 3);
      }
      const kernels = linked();
      paintLinks(context, kernels);
      if (chosen) outline(context, edges(chosen)[0], chosen.y, edges(chosen)[1] - edges(chosen)[0], ROW - 1);
      context.restore();
      if (!chosen) return null;
      const link = chosen.launch === undefined
        ? kernels.length && `launches ${kernels.length} on the GPU` : `launched by ${chosen.op || "no op"}`;
      return [duration(chosen.end - chosen.start), link, chosen.place, chosen.name].filter(Boolean).join(" · ");
    },
  });
  view.on("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return false;
    event.preventDefault();
    zoom(Math.exp(clamp(event.deltaY, -50, 50) / 150), timeAt(event.offsetX));
  });
  parent.append(legend());
}
