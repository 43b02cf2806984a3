const paintAll = () => painters.forEach((paint) => paint());

function setTheme(isDark) {
  document.documentElement.dataset.theme = isDark ? "dark" : "light";
  document.getElementById("theme").textContent = isDark ? "Light" : "Dark";
  paintAll();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
document.getElementById("theme").addEventListener("click", () =>
  setTheme(document.documentElement.dataset.theme !== "dark"));
addEventListener("resize", paintAll);

showVerdict();
showFindings();
showRequests();
if (!explanation.server) {
  showBreakdown();
  showSteps();
  showRanks();
}
showTimeline();
showFlames();
showMemory();
showUsage();
showTables();
setTheme(prefersDark.matches);
