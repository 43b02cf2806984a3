// What the views share. Names from the trace only ever become text nodes or canvas text.
const data = JSON.parse(document.getElementById("data").textContent);
const explanation = data.explanation;
const PHASES = ["data", "forward", "backward", "optimizer", "communication", "other"];
const painters = [];

function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) made.addEventListener(key.slice(2), value);
    else made.setAttribute(key, value);
  }
  made.append(...children.flat().filter((child) => child !== null));
  return made;
}

const dim = (text) => element("p", { class: "dim" }, text);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.01 ? 1 : 0)}%`;
const nameOf = (process) => (process.rank === null ? `pid ${process.pid}` : `rank ${process.rank}`);

function duration(us) {
  if (us >= 1e6) return `${(us / 1e6).toFixed(2)} s`;
  return us >= 1e3 ? `${(us / 1e3).toFixed(1)} ms` : `${us.toFixed(1)} µs`;
}

function bytes(count) {
  const unit = clamp(Math.floor(Math.log2(count || 1) / 10), 0, 4);
  return `${(count / 1024 ** unit).toFixed(unit ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

// Round values from `low` to `high`, about `count` of them.
function ticks(low, high, count) {
  const rough = (high - low) / count;
  if (!(rough > 0)) return [];
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

function section(id, title, ...controls) {
  const heading = element("div", { class: "heading" }, element("h2", {}, title), ...controls);
  const made = element("section", { id }, heading);
  document.querySelector("main").append(made);
  document.querySelector("nav").append(element("a", { href: `#${id}` }, title));
  return made;
}

// Buttons of which one is pressed.
function choices(labels, choose) {
  const buttons = labels.map((label, index) =>
    element("button", { type: "button", "aria-pressed": index === 0, onclick() {
      buttons.forEach((button) => button.setAttribute("aria-pressed", button === this));
      choose(index);
    } }, label));
  return labels.length > 1 ? element("div", { class: "choices" }, buttons) : null;
}

function legend(names = PHASES) {
  const swatch = (name) => element("i", { style: `background: var(--${name})` });
  return element("div", { class: "legend" }, names.map((name) => element("span", {}, swatch(name), name)));
}

// A canvas that takes the keyboard, with a line under it that says what is pointed at.
// `view` has height(), paint(context, width), and may have point(x, y), click() and keys.
function chart(parent, label, view) {
  const canvas = element("canvas", { tabindex: 0, role: "application", "aria-label": label });
  const readout = element("div", { class: "readout", "aria-live": "polite" }, label);
  parent.append(canvas, readout);
  const paint = () => {
    const [width, height, scale] = [canvas.clientWidth, view.height(), devicePixelRatio];
    canvas.style.height = `${height}px`;
    [canvas.width, canvas.height] = [width * scale, height * scale];
    const context = canvas.getContext("2d");
    context.scale(scale, scale);
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";
    readout.textContent = view.paint(context, width) || label;
  };
  const on = (type, handle) => canvas.addEventListener(type, (event) => {
    if (handle(event) !== false) paint();
  }, { passive: false });
  on("pointermove", (event) => view.point?.(event.offsetX, event.offsetY, event));
  on("click", (event) => {
    view.point?.(event.offsetX, event.offsetY, event);
    view.click?.();
  });
  on("keydown", (event) => {
    const action = view.keys?.[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return false;
    event.preventDefault();
    action();
  });
  painters.push(paint);
  return { paint, on };
}

// A box with as much of its text as fits.
function box(context, x, y, width, height, fill, text) {
  context.fillStyle = fill;
  context.fillRect(x, y, Math.max(width - (width > 3 ? 1 : 0), 0.6), height - 1);
  if (width < 24) return;
  context.save();
  context.beginPath();
  context.rect(x, y, width - 4, height);
  context.clip();
  context.fillStyle = "#10151f";
  context.fillText(text, x + 4, y + height / 2);
  context.restore();
}

function outline(context, x, y, width, height) {
  context.strokeStyle = colour("ink");
  context.lineWidth = 1.5;
  context.strokeRect(x, y, Math.max(width, 1), height);
}

function write(context, text, x, y, align = "left") {
  context.fillStyle = colour("dim");
  context.textAlign = align;
  context.fillText(text, x, y);
  context.textAlign = "left";
}

// Grid lines with their values at the left.
function grid(context, values, format, yOf, left, right) {
  for (const value of values) {
    context.fillStyle = colour("line");
    context.fillRect(left, Math.round(yOf(value)), right - left, 1);
    write(context, value ? format(value) : "0", left - 6, yOf(value), "right");
  }
}
