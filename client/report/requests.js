// A server's routes, where their time goes, and its slowest requests.
function showRequests() {
  const { server } = explanation;
  if (!server) return;
  const count = (value) => value.toLocaleString("en");
  const routes = sortableTable(
    [["Requests", "count", count], ["Failed", "failed", count], ["p50", "p50_us", duration],
      ["p95", "p95_us", duration], ["p99", "p99_us", duration], ["Max", "max_us", duration], ["Route", "name"]],
    server.routes.map((route) => ({ ...route, name: route.route })));
  const partsOf = (request) => element("div", { class: "bars" },
    request.parts.filter((part) => part.time_us >= request.latency_us / 100).flatMap((part) => [
      element("span", {}, duration(part.time_us)),
      bar([[part.state, part.time_us, "accent"]], part.time_us / request.latency_us),
      element("span", { class: "dim" }, part.text),
    ]));
  const slowest = server.requests.map((request, index) =>
    element("details", index === 0 ? { open: "" } : {},
      element("summary", {}, `${request.name}: ${duration(request.latency_us)}${request.unfinished ? ", open" : ""}`),
      dim(`id ${request.id}${request.trace_id ? `, trace ${request.trace_id}` : ""}`),
      partsOf(request)));
  section("requests", "Requests").append(routes, element("h3", {}, "The slowest"), ...slowest);
}
