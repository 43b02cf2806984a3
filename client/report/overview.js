// The verdict, the findings and the breakdown of a step.
const isFatal = (finding) => finding.fatal;

function showVerdict() {
  const { verdict, findings } = explanation;
  const [bound, causes] = verdict.bound ? verdict.text.split(/: (.*)/) : [verdict.text, null];
  const fatal = findings.find(isFatal);
  const files = data.files > 1 ? `${data.name} and ${data.files - 1} more` : data.name;
  document.title = `${files} · tracerd`;
  document.querySelector("main").append(
    dim(`${files} · ${data.events.toLocaleString("en")} events`),
    element("h1", { class: fatal ? "fatal" : "" }, findings[0]?.text ?? verdict.summary ?? bound),
    element("p", {}, explanation.server && findings.length ? verdict.summary : null),
    element("p", {}, causes && verdict.text),
    ...verdict.details.map(dim));
}

function findingCard(finding) {
  const entry = (label, values, attributes = {}) => {
    const present = [values].flat().filter(Boolean);
    return present.length ? [element("dt", {}, label), ...present.map((v) => element("dd", attributes, v))] : [];
  };
  let cost = [element("b", {}, "–")];
  if (finding.bytes_per_step) cost = [element("b", {}, "leak"), `${bytes(finding.bytes_per_step)} a step`];
  else if (finding.share > 1) cost = [element("b", {}, duration(finding.cost_us))];
  else if (finding.cost_us) cost = [element("b", {}, percent(finding.share)), duration(finding.cost_us)];
  const needsRank = finding.rank !== null && explanation.processes.length > 1 &&
    !finding.names_ranks;
  return element("article", { class: "finding" },
    element("div", { class: "cost" }, cost),
    element("div", {},
      element("h3", { class: isFatal(finding) ? "fatal" : "" }, needsRank ? `rank${finding.ranks.length > 1 ? "s" : ""} ${finding.ranks.join(", ")}: ` : "", finding.text),
      element("dl", {},
        entry("where", finding.file && element("code", {}, `${finding.file}:${finding.line}`)),
        entry("package", finding.package),
        entry("source", finding.source && element("code", {}, finding.source)),
        entry("seen", finding.evidence),
        entry("unsure", finding.doubt, { class: "unsure" }),
        entry("try", finding.advice))));
}

function showFindings() {
  const { findings, notes } = explanation;
  section("findings", "Findings").append(
    ...findings.map(findingCard),
    element("ul", { class: "dim" }, notes.map((note) => element("li", {}, note))));
}

// `parts` are [text, value, colour]. The bar is `share` of the full width.
function bar(parts, share) {
  const whole = sum(parts.map((part) => part[1]));
  const piece = ([text, value, fill]) => element("span", {
    style: `flex: ${value / whole} 0 0; background: var(--${fill})`,
    title: `${text}: ${duration(value)}, ${percent(value / whole)}`,
  }, parts.length > 1 && (share * value) / whole > 0.04 ? percent(value / whole) : "");
  const label = parts.map(([text, value]) => `${text} ${duration(value)}`).join(", ");
  return element("div", { class: "bar", role: "img", "aria-label": label, style: `width: ${100 * share}%` },
    parts.filter((part) => part[1] > 0).map(piece));
}

function showBreakdown() {
  const { processes, verdict } = explanation;
  if (!verdict.bound) return;
  const kinds = processes.slice(0, 32).flatMap((process) => process.kinds.map((kind) => ({ process, kind })));
  const lengthOf = ({ kind }) => sum(Object.values(kind.phases_us));
  const longest = largest(kinds.map(lengthOf));
  const byPhase = kinds.flatMap(({ process, kind }) => [
    element("span", {}, [processes.length > 1 && nameOf(process),
      (process.kinds.length > 1 || processes.length === 1) && kind.name].filter(Boolean).join(", ")),
    bar(PHASES.map((phase) => [phase, kind.phases_us[phase], phase]), lengthOf({ kind }) / longest),
    element("span", { class: "dim" }, kind.steps > 1
      ? `${kind.steps.toLocaleString("en")} steps, median ${duration(kind.median_us)}, p95 ${duration(kind.p95_us)}`
      : duration(kind.median_us)),
  ]);
  const whole = sum(Object.values(verdict.causes_us));
  const causes = Object.entries(verdict.causes_us).filter(([, time]) => time >= whole / 200)
    .sort((a, b) => b[1] - a[1]);
  const byCause = causes.flatMap(([cause, time]) => [
    element("span", {}, data.cause_names[cause]),
    bar([[data.cause_names[cause], time, "accent"]], time / whole),
    element("span", { class: "dim" }, percent(time / whole)),
  ]);
  section("breakdown", "Breakdown").append(
    element("div", { class: "bars" }, byPhase), legend(), element("div", { class: "bars" }, byCause));
}
