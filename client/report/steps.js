// Step times, the heat map of ranks by steps, and memory over time.
const LEFT = 72;
const stepsByProcess = data.steps.map((steps) => steps.map(([column, number, isWarmUp, waiting, ...phases]) =>
  ({ column, number, isWarmUp, waiting, phases, length: sum(phases) })));
const columnCount = 1 + largest(stepsByProcess.flat().map((step) => step.column));

function labelColumns(context, steps, columnWidth, y) {
  const every = Math.ceil(48 / columnWidth);
  for (const step of steps.filter(({ column }) => column % every === 0 && column + every / 3 <= columnCount)) {
    write(context, step.number, LEFT + (step.column + 0.5) * columnWidth, y, "center");
  }
}

function showSteps() {
  if (!explanation.processes.some((process) => process.steps > 1)) return;
  let [steps, chosen, columnWidth] = [stepsByProcess[0], null, 1];
  const picker = element("select", { "aria-label": "Process", onchange() {
    [steps, chosen] = [stepsByProcess[this.selectedIndex], null];
    view.paint();
  } }, explanation.processes.map((process) => element("option", {}, nameOf(process))));
  const parent = section("steps", "Steps", stepsByProcess.length > 1 ? picker : null);
  const move = (by) => { chosen = clamp(chosen === null ? 0 : chosen + by, 0, steps.length - 1); };
  const sampled = data.stride > 1 ? `Each bar is the slowest of ${data.stride} steps. ` : "";
  const view = chart(parent, `${sampled}Warm-up is pale. Point at a step, or use ← and →.`, {
    height: () => 200,
    keys: { ArrowLeft: () => move(-1), ArrowRight: () => move(1) },
    point(x) {
      const index = steps.findIndex((step) => step.column === Math.floor((x - LEFT) / columnWidth));
      chosen = index < 0 ? null : index;
    },
    paint(context, width) {
      columnWidth = Math.min((width - LEFT) / columnCount, 160);
      const top = 1.05 * largest(steps.filter((step) => !step.isWarmUp).map((step) => step.length)) || 1;
      const yOf = (time) => 180 - 172 * Math.min(time / top, 1);
      const fills = PHASES.map(colour);
      grid(context, ticks(0, top, 5), duration, yOf, LEFT, width);
      labelColumns(context, steps, columnWidth, 192);
      for (const step of steps) {
        context.globalAlpha = step.isWarmUp ? 0.35 : 1;
        let below = 0;
        step.phases.forEach((time, phase) => {
          context.fillStyle = fills[phase];
          context.fillRect(LEFT + step.column * columnWidth, yOf(below + time),
            columnWidth * 0.86, yOf(below) - yOf(below + time));
          below += time;
        });
      }
      context.globalAlpha = 1;
      const step = steps[chosen];
      if (!step) return null;
      outline(context, LEFT + step.column * columnWidth, yOf(step.length), columnWidth * 0.86, 180 - yOf(step.length));
      const parts = PHASES.map((phase, i) => step.phases[i] && `${phase} ${duration(step.phases[i])}`);
      return `step ${step.number}: ${duration(step.length)}; ${parts.filter(Boolean).join(", ")}`;
    },
  });
  parent.append(legend());
}

function showRanks() {
  if (stepsByProcess.length < 2) return;
  const measures = [
    ["Own work", (step) => Math.max(step.length - step.waiting, 0)],
    ["Waiting for others", (step) => step.waiting],
    ["Step time", (step) => step.length],
  ];
  let [measure, row, column, columnWidth] = [measures[0], null, 0, 1];
  const rowHeight = clamp(Math.floor(480 / stepsByProcess.length), 2, 22);
  const bottom = rowHeight * stepsByProcess.length;
  const parent = section("ranks", "Ranks", choices(measures.map(([name]) => name), (index) => {
    measure = measures[index];
    view.paint();
  }));
  const move = (down, right) => {
    row = clamp(row === null ? 0 : row + down, 0, stepsByProcess.length - 1);
    column = clamp(column + right, 0, columnCount - 1);
  };
  const view = chart(parent, "A straggler has the most work of its own. Point at a cell, or use the arrow keys.", {
    height: () => bottom + 40,
    keys: { ArrowUp: () => move(-1, 0), ArrowDown: () => move(1, 0), ArrowLeft: () => move(0, -1), ArrowRight: () => move(0, 1) },
    point(x, y) { [row, column] = [Math.floor(y / rowHeight), Math.floor((x - LEFT) / columnWidth)]; },
    paint(context, width) {
      columnWidth = (width - LEFT) / columnCount;
      const [name, valueOf] = measure;
      const top = largest(stepsByProcess.flat().filter((step) => !step.isWarmUp).map(valueOf)) || 1;
      const [heat, cold] = [colour("accent"), colour("line")];
      const cell = (x, y, w, h, share, fill = heat) => {
        context.fillStyle = fill;
        context.globalAlpha = 0.06 + 0.94 * Math.min(share, 1);
        context.fillRect(x, y, w, h);
        context.globalAlpha = 1;
      };
      stepsByProcess.forEach((steps, index) => {
        const y = index * rowHeight;
        if (index % Math.ceil(14 / rowHeight) === 0) {
          write(context, nameOf(explanation.processes[index]), LEFT - 6, y + Math.max(rowHeight / 2, 6), "right");
        }
        for (const step of steps) {
          const x = LEFT + step.column * columnWidth;
          const share = step.isWarmUp ? 1 : valueOf(step) / top;
          cell(x, y, columnWidth - (columnWidth > 5), rowHeight - (rowHeight > 5), share, step.isWarmUp ? cold : heat);
          if (columnWidth < 70 || rowHeight < 14 || step.isWarmUp) continue;
          context.fillStyle = colour(share > 0.62 ? "card" : "ink");
          context.fillText(duration(valueOf(step)), x + 8, y + rowHeight / 2);
        }
      });
      labelColumns(context, stepsByProcess[0], columnWidth, bottom + 10);
      write(context, "step", LEFT - 6, bottom + 10, "right");
      for (let i = 0; i < 20; ++i) cell(LEFT + 6 * i, bottom + 24, 6, 10, i / 19);
      write(context, "0", LEFT - 6, bottom + 29, "right");
      write(context, duration(top), LEFT + 126, bottom + 29);
      const step = stepsByProcess[row]?.find((each) => each.column === column);
      if (!step) return null;
      outline(context, LEFT + column * columnWidth, row * rowHeight, columnWidth - 1, rowHeight - 1);
      return `${nameOf(explanation.processes[row])}, step ${step.number}: ${name.toLowerCase()} ${duration(valueOf(step))}`;
    },
  });
}

function showMemory() {
  const series = data.memory.map((use) => ({ name: `${use.device} in pid ${use.pid}`, points: use.points, format: bytes }));
  showSeries("memory", "Memory", "Live tensors that were allocated while recording.", series, true);
}

function showUsage() {
  const formats = { RSS: bytes, CPU: (value) => `${Math.round(value)}%` };
  const series = data.usage.map((use) => ({ name: `${use.name} of pid ${use.pid}`, points: use.points, format: formats[use.name] }));
  showSeries("usage", "CPU and RSS", "As the kernel counts them. 100% is one core.", series, false);
}

// Each of `series` has a name, flat pairs of a time and a value, and a way to write a value.
function showSeries(id, title, caption, series, isLargestFirst) {
  const pairs = (flat) => flat.flatMap((time, i) => (i % 2 ? [] : [[time, flat[i + 1]]]));
  const peak = (use) => largest(use.points.map((point) => point[1]));
  const uses = series.map((use) => ({ ...use, points: pairs(use.points) })).filter((use) => use.points.length);
  if (isLargestFirst) uses.sort((a, b) => peak(b) - peak(a));
  if (!uses.length) return;
  let [use, chosen, xOf] = [uses[0], null, null];
  const picker = element("select", { "aria-label": "Series", onchange() {
    [use, chosen] = [uses[this.selectedIndex], null];
    view.paint();
  } }, uses.map((each) => element("option", {}, each.name)));
  const move = (by) => { chosen = clamp(chosen === null ? 0 : chosen + by, 0, use.points.length - 1); };
  const view = chart(section(id, title, picker), `${caption} Point, or use ← and →.`, {
    height: () => 180,
    keys: { ArrowLeft: () => move(-1), ArrowRight: () => move(1) },
    point(x) { chosen = use.points.findLastIndex(([time]) => xOf(time) <= x); },
    paint(context, width) {
      const [first, last, top] = [use.points[0][0], use.points.at(-1)[0], 1.05 * peak(use) || 1];
      const unit = use.format === bytes ? 1024 ** Math.floor(Math.log2(top) / 10) : 1;
      const yOf = (count) => 160 - (152 * count) / top;
      xOf = (time) => LEFT + ((width - LEFT - 30) * (time - first)) / (last - first || 1);
      grid(context, ticks(0, top / unit, 5).map((tick) => tick * unit), use.format, yOf, LEFT, width - 30);
      for (const time of ticks(first, last, 8)) write(context, duration(time), xOf(time), 172, "center");
      context.beginPath();
      for (const [time, count] of use.points) context.lineTo(xOf(time), yOf(count));
      context.strokeStyle = context.fillStyle = colour("accent");
      context.lineWidth = 1.5;
      context.stroke();
      context.lineTo(xOf(last), yOf(0));
      context.lineTo(xOf(first), yOf(0));
      context.globalAlpha = 0.15;
      context.fill();
      context.globalAlpha = 1;
      if (!use.points[chosen]) return null;
      const [time, count] = use.points[chosen];
      outline(context, xOf(time) - 3, yOf(count) - 3, 6, 6);
      return `${use.format(count)} at ${duration(time)}`;
    },
  });
}
