// Sorts, searches and pages the stories, which are all in the document already.
const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const [list, search, score, system, against, references] =
  ["items", "search", "score", "system", "against", "references"].map(byId);
const atOnce = Number(list.dataset.atOnce);
const items = all(".item").map((node) => ({ node, scores: JSON.parse(node.dataset.scores ?? "[]") }));
const photos = new Map(all("img[src]").map((photo) => [photo.dataset.photo, photo]));

// A label for scores with a direction, one for those without, and what puts a story first.
const ORDERS = {
  id: { labels: ["By id", "By id"] },
  worst: { labels: ["Worst", "Lowest"], key: (merit) => merit },
  best: { labels: ["Best", "Highest"], key: (merit) => -merit },
  gap: { labels: ["Largest gap", "Largest gap"], key: (lead) => -Math.abs(lead), isGap: true },
  loses: { labels: ["Loses most", "Most below"], key: (lead) => lead, isGap: true },
  wins: { labels: ["Wins most", "Most above"], key: (lead) => -lead, isGap: true },
};
let order = "id";
let start = 0;
let found = items;
let shown = items.slice(0, atOnce);

const better = () => score.selectedOptions[0].dataset.better;
const wanted = () => search.value.normalize().trim().replace(/\s+/g, " ");
const pattern = (flags) => new RegExp(wanted().replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags);
const searched = (node) =>
  all(".text", node).filter((text) => references.checked || !text.closest(".references"));

function textOf(item) {
  const scope = references.checked ? "allText" : "ownText";
  return (item[scope] ??= searched(item.node).map((text) => text.textContent).join(" "));
}

function valueOf(item) {
  const of = (choice) => item.scores[choice.selectedIndex][score.selectedIndex] ?? NaN;
  return ORDERS[order].isGap ? of(system) - of(against) : of(system);
}

function arrange() {
  const words = pattern("iu");
  found = wanted() ? items.filter((item) => words.test(textOf(item))) : [...items];
  const { key } = ORDERS[order];
  if (key) {
    const sign = better() === "lower" ? -1 : 1;
    const keys = new Map(found.map((item) => [item, key(sign * valueOf(item))]));
    const lacks = (item) => Number.isNaN(keys.get(item));
    found.sort((one, other) => lacks(one) - lacks(other) || keys.get(one) - keys.get(other) || 0);
  }
  for (const button of all("[data-order]")) {
    button.textContent = ORDERS[button.dataset.order].labels[better() ? 0 : 1];
    button.setAttribute("aria-pressed", button.dataset.order === order);
  }
  show(0);
}

function show(first) {
  start = first;
  for (const { node } of shown) node.hidden = true;
  shown = found.slice(start, start + atOnce);
  list.prepend(...shown.map(({ node }) => node));
  shown.forEach(reveal);
  highlight();
  const count = (number) => number.toLocaleString("en");
  byId("status").textContent = found.length
    ? `${count(start + 1)} to ${count(start + shown.length)} of ${count(found.length)}${orderText()}`
    : "No story has those words.";
  byId("pager").hidden = found.length <= atOnce;
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + atOnce >= found.length;
}

function orderText() {
  if (!ORDERS[order].key) return "";
  const rival = ORDERS[order].isGap ? ` minus ${against.value}` : "";
  return `, by the ${score.value} of ${system.value}${rival}`;
}

function reveal(item) {
  const { node } = item;
  node.hidden = false;
  for (const photo of all("img:not([src])", node)) photo.src = photos.get(photo.dataset.photo).src;
  for (const details of all(".references", node)) details.open = references.checked;
  if (!score) return;
  for (const scores of all(".scores", node)) {
    [...scores.children].forEach((one, n) => one.classList.toggle("chosen", n === score.selectedIndex));
  }
  const value = ORDERS[order].key ? valueOf(item) : NaN;
  const figure = value.toFixed(Number(list.dataset.decimals));
  const label = ORDERS[order].isGap ? `gap ${value > 0 ? "+" : ""}` : `${score.value} `;
  node.querySelector("output").textContent = Number.isNaN(value) ? "" : label + figure;
}

function highlight() {
  const ranges = [];
  for (const text of wanted() ? shown.flatMap(({ node }) => searched(node)) : []) {
    for (const match of text.textContent.matchAll(pattern("giu"))) {
      const range = new Range();
      range.setStart(...placeIn(text, match.index));
      range.setEnd(...placeIn(text, match.index + match[0].length));
      ranges.push(range);
    }
  }
  CSS.highlights?.set("found", ranges.reduce((made, range) => made.add(range), new Highlight()));
}

// Marks cut a text into several nodes, and a match may run across them.
function placeIn(text, offset) {
  const walker = document.createTreeWalker(text, NodeFilter.SHOW_TEXT);
  while (offset > walker.nextNode().length) offset -= walker.currentNode.length;
  return [walker.currentNode, offset];
}

function sortBy(chosen) {
  order = chosen;
  if (ORDERS[order].isGap && system.selectedIndex === against.selectedIndex) {
    against.selectedIndex = system.selectedIndex ? 0 : 1;
  }
  arrange();
}

function goToTop() {
  byId("status").focus({ preventScroll: true });
  byId("tools").scrollIntoView();
}

function followLink() {
  const item = items.find(({ node }) => `#${node.id}` === location.hash);
  if (!item) return;
  if (!found.includes(item)) {
    search.value = "";
    arrange();
  }
  if (!shown.includes(item)) show(Math.floor(found.indexOf(item) / atOnce) * atOnce);
  item.node.focus({ preventScroll: true });
  item.node.scrollIntoView();
}

search.addEventListener("input", arrange);
references.addEventListener("change", () => (wanted() ? arrange() : show(start)));
for (const choice of all("select")) {
  const implied = choice === against ? "gap" : "worst";
  const isMoot = () => order === "id" || (choice === against && !ORDERS[order].isGap);
  choice.addEventListener("change", () => sortBy(isMoot() ? implied : order));
}
for (const button of all("[data-order]")) {
  button.addEventListener("click", () => {
    sortBy(button.dataset.order);
    byId("tools").scrollIntoView();
  });
}
for (const button of all(".summary button")) {
  button.addEventListener("click", () => {
    system.selectedIndex = Number(button.dataset.system);
    score.selectedIndex = Number(button.dataset.score);
    sortBy("worst");
    goToTop();
  });
}
for (const [id, step] of [["previous", -atOnce], ["next", atOnce]]) {
  byId(id).addEventListener("click", () => {
    show(start + step);
    goToTop();
  });
}
// A reload starts the order afresh, so the old place on the page would show another story.
history.scrollRestoration = "manual";
addEventListener("hashchange", followLink);
// On a phone, the table would push the stories several screens down.
if (score && matchMedia("(max-width: 860px)").matches) byId("summary").open = false;
arrange();
followLink();
