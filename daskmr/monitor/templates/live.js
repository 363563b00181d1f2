// Polls for the job cards, which the server has drawn and escaped, and swaps those that changed.
const jobs = document.getElementById("jobs");
const status = document.getElementById("status");
const chosen = new Map();
let shown = new Map();

// On the press, since a running job's card may be replaced before the button comes up.
function toggle(event) {
  const card = event.target.closest("summary")?.parentElement;
  if (!card) return;
  card.open = !card.open;
  chosen.set(card.dataset.id, card.open);
}
jobs.addEventListener("mousedown", (event) => event.button === 0 && toggle(event));
jobs.addEventListener("click", (event) => {
  if (!event.target.closest("summary")) return;
  event.preventDefault();
  if (event.detail === 0) toggle(event);
});

function show(cards) {
  const before = shown;
  shown = new Map();
  cards.forEach(({ id, html, running }, place) => {
    let node = before.get(id)?.html === html && before.get(id).node;
    if (!node) {
      const template = document.createElement("template");
      template.innerHTML = html;
      node = template.content.firstElementChild;
      node.dataset.id = id;
      before.get(id)?.node.remove();
    }
    node.open = chosen.get(id) ?? (running || place === 0);
    if (jobs.children[place] !== node) jobs.insertBefore(node, jobs.children[place] ?? null);
    shown.set(id, { html, node });
  });
  while (jobs.children.length > cards.length) jobs.lastElementChild.remove();
  document.getElementById("empty").hidden = cards.length > 0;
  const running = cards.filter((card) => card.running).length;
  status.textContent = `${running} running, ${cards.length - running} recent`;
}

async function poll() {
  try {
    if (!document.hidden) show((await (await fetch("daskmr-cards.json")).json()).cards);
  } catch {
    status.textContent = "The scheduler does not answer. This is the last that it said.";
  }
  setTimeout(poll, 500);
}
poll();
