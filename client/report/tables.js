// Tables that sort by any column: ops, kernels, modules, lines and the critical path.
// A column is [title, key, format]. One without a format is text.
function sortableTable(columns, rows) {
  const shown = columns.filter(([, key]) => key === "name" || rows.some((row) => row[key]));
  const classOf = ([, key, format]) => (key === "name" ? "name" : format ? "" : "text");
  const body = element("tbody");
  const fill = () => body.replaceChildren(...rows.map((row) => element("tr", {}, shown.map((column) => {
    const [, key, format] = column;
    return format ? element("td", {}, row[key] ? format(row[key]) : "–")
      : element("td", { class: classOf(column), title: row[key] }, row[key]);
  }))));
  const headers = shown.map((column) => {
    const [title, key, format] = column;
    const header = element("th", { scope: "col", class: classOf(column) }, element("button", { type: "button", onclick() {
      const was = header.getAttribute("aria-sort");
      const rises = was ? was === "descending" : !format;
      headers.forEach((each) => each.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", rises ? "ascending" : "descending");
      rows.sort((a, b) => (rises ? 1 : -1) * (format ? a[key] - b[key] : a[key].localeCompare(b[key])));
      fill();
    } }, title));
    return header;
  });
  fill();
  return element("div", { class: "scroll", tabindex: 0 },
    element("table", {}, element("thead", {}, element("tr", {}, headers)), body));
}

function showTables() {
  const count = (value) => value.toLocaleString("en");
  const totals = [["Self", "self", duration], ["Total", "total", duration], ["GPU", "gpu", duration],
    ["Allocated", "allocated", bytes], ["Calls", "calls", count], ["Name", "name"]];
  const titles = { op: "Operators", kernel: "Kernels", module: "Modules", line: "Lines" };
  const tables = Object.entries(data.tables).map(([by, table]) =>
    ({ title: titles[by], columns: by === "kernel" ? totals.slice(2) : totals, ...table }));
  const pathRows = (explanation.critical_path?.rows ?? []).map((row) => ({
    ...row, cause: data.cause_names[row.cause], place: row.file ? `${row.file.split("/").at(-1)}:${row.line}` : "",
  }));
  tables.push({ title: "Critical path", rows: pathRows, count: pathRows.length,
    columns: [["Time", "time_us", duration], ["Share", "share", percent], ["Cause", "cause"], ["Line", "place"], ["Name", "name"]] });
  const filled = tables.filter((table) => table.rows.length);
  if (!filled.length) return;
  const holder = element("div");
  const show = (index) => {
    const { columns, rows, count: all } = filled[index];
    holder.replaceChildren(sortableTable(columns, rows),
      dim(all > rows.length ? `The largest ${count(rows.length)} of ${count(all)}; tracectl summary has all.` : ""));
  };
  section("tables", "Tables", choices(filled.map((table) => table.title), show)).append(holder);
  show(0);
}
