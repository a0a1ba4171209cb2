// The page is whole without this. It puts times into the reader's zone, and keeps ages up to date.
const all = (selector) => document.querySelectorAll(selector);
const parts = { weekday: "short", day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
const recent = new Intl.DateTimeFormat([], parts);
const withYear = new Intl.DateTimeFormat([], { ...parts, year: "numeric" });

function when(date) {
  const days = Math.abs(Date.now() - date) / 86400000;
  return (days < 180 ? recent : withYear).format(date);
}

function age(milliseconds) {
  const minutes = Math.floor(milliseconds / 60000);
  if (minutes < 120) return minutes > 0 ? `${minutes} min` : "<1 min";
  const hours = Math.floor(minutes / 60);
  return hours < 48 ? `${hours} h` : `${Math.floor(hours / 24)} days`;
}

function refresh() {
  if ("simulated" in document.body.dataset) return;
  const since = (time) => Date.now() - Date.parse(time);
  for (const item of all("[data-age]")) item.textContent = age(since(item.dataset.age));
  for (const item of all("[data-from]")) item.hidden = since(item.dataset.from) < 0;
  for (const item of all("[data-until]")) item.hidden = since(item.dataset.until) >= 0;
  document.title = document.querySelector("h1").innerText;
}

for (const item of all("time")) item.textContent = when(new Date(item.dateTime));
document.getElementById("zone").textContent = recent.resolvedOptions().timeZone;
refresh();
setInterval(refresh, 30000);
