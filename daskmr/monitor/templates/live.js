// Polls for the cards that have changed, which the server has drawn and escaped. Each is patched in
// place, so that a selection, the focus and a table's scrolling are kept.
const jobs = document.getElementById("jobs");
const offline = document.getElementById("offline");
const older = document.getElementById("older");
const MOST_CARDS = 200;
// The cards that a selection has kept from being brought up to date, with their latest HTML.
const behind = new Map();
let after = jobs.dataset.after;
let heard = new Date();
// The card that the reader last used is never moved or dropped.
let inUse = null;

const keyOf = (node) => node.nodeName + (node.dataset?.key ?? node.classList?.[0] ?? "");
const liveCards = () => [...jobs.querySelectorAll(":scope > [data-live]")];

function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// Moving a node would lose its focus, so the others are moved around the one that is in use.
function arrange(parent, wanted) {
  const fixed = wanted.find((node) => node.contains(document.activeElement) || isSelected(node) || node === inUse);
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next || (node === fixed && node.parentNode === parent)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// Makes `node` like `model`, except for text that is selected. Returns whether it left any.
function patch(node, model) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data === model.data) return false;
    if (isSelected(node) && !node.parentNode.matches(".state")) return true;
    node.data = model.data;
    return false;
  }
  for (const name of new Set([...node.getAttributeNames(), ...model.getAttributeNames()])) {
    const value = model.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  let isBehind = false;
  const spare = Map.groupBy(node.childNodes, keyOf);
  const wanted = [...model.childNodes].map((child) => {
    const old = spare.get(keyOf(child))?.shift();
    if (old && patch(old, child)) isBehind = true;
    return old ?? child;
  });
  const gone = [...spare.values()].flat();
  if (gone.some((old) => old.nodeType === Node.ELEMENT_NODE && isSelected(old))) return true;
  gone.forEach((old) => old.remove());
  arrange(node, wanted);
  return isBehind;
}

function inLocalTime(root) {
  for (const time of root.querySelectorAll("time[datetime]")) {
    const moment = new Date(time.dateTime);
    const isToday = moment.toDateString() === new Date().toDateString();
    time.textContent = isToday ? moment.toLocaleTimeString() : moment.toLocaleString();
  }
}

function show(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const model = template.content.firstElementChild;
  inLocalTime(model);
  const card = document.getElementById(model.id);
  if (!card) return jobs.append(model);
  const hasStarted = card.matches(".queued") && model.matches(".running");
  if (patch(card, model)) behind.set(card, html);
  else behind.delete(card);
  if (hasStarted && card !== inUse) card.querySelector(".fold")?.setAttribute("open", "");
}

function sort() {
  const isLive = (card) => card.hasAttribute("data-live");
  const cards = [...jobs.children];
  cards.sort((a, b) => isLive(b) - isLive(a) || b.dataset.order - a.dataset.order);
  arrange(jobs, cards);
  for (const card of cards.slice(MOST_CARDS)) {
    if (card === inUse || isLive(card)) continue;
    card.remove();
    linkOlder(cards[MOST_CARDS - 1].dataset.order);
  }
  if (jobs.querySelector(".whole")) {
    document.title = `${jobs.querySelector(".state").textContent}: ${jobs.querySelector(".name").textContent}`;
  }
}

function linkOlder(before) {
  const query = new URLSearchParams(location.search);
  query.set("before", before);
  older.search = query;
  older.hidden = false;
}

// Nobody can tell any more what has become of these jobs.
function doubt(cards) {
  for (const card of cards) {
    behind.delete(card);
    card.classList.remove("running", "queued");
    card.classList.add("unknown");
    card.querySelector(".state").textContent = "unknown";
  }
}

async function refresh() {
  const query = new URLSearchParams(location.search);
  query.set("after", after);
  for (const card of liveCards().slice(0, MOST_CARDS)) query.append("live", card.id);
  const reply = await fetch(`daskmr-cards.json?${query}`, { signal: AbortSignal.timeout(4000) });
  const news = await reply.json();
  news.cards.forEach(show);
  const unknown = liveCards().filter((card) => news.unknown.includes(card.id));
  doubt(unknown);
  unknown.forEach((card) => card.removeAttribute("data-live"));
  // More jobs have ended than one reply holds, as while the tab was hidden.
  if (news.older && Number(after)) linkOlder(news.older);
  after = news.after;
  const status = document.getElementById("status");
  if (status.textContent !== news.status) status.textContent = news.status;
  sort();
}

async function poll() {
  try {
    if (!document.hidden) {
      await refresh();
      heard = new Date();
      offline.hidden = true;
    }
  } catch {
    after = 0;
    if (offline.hidden) {
      offline.querySelector("time").textContent = heard.toLocaleTimeString();
      offline.hidden = false;
      document.getElementById("status").textContent = "";
      doubt(liveCards());
      sort();
    }
  }
  setTimeout(poll, 500);
}

for (const event of ["pointerdown", "focusin", "wheel"]) {
  jobs.addEventListener(event, ({ target }) => (inUse = target.closest(".card") ?? inUse), { passive: true });
}
document.addEventListener("selectionchange", () => [...behind.values()].forEach(show));
inLocalTime(jobs);
sort();
jobs.querySelector(".fold")?.setAttribute("open", "");
setTimeout(poll, 500);
