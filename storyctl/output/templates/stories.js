// Sorts, searches and pages the stories, which are all in the document already.
// The address holds the whole view. A control only changes the address, and `render` shows that.
const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const [list, search, score, system, against, references] =
  ["items", "search", "score", "system", "against", "references"].map(byId);
const atOnce = Number(list.dataset.atOnce);
const items = all(".item").map((node) => ({ node, scores: JSON.parse(node.dataset.scores ?? "[]"), texts: {} }));
const photos = new Map(all("img[src]").map((photo) => [photo.dataset.photo, photo]));
const choices = all("select"), switches = all(".switches input");

// A label for scores with a direction, one for those without, and what puts a story first.
const ORDERS = {
  id: { labels: ["By id", "By id"] },
  worst: { labels: ["Worst", "Lowest"], key: (merit) => merit },
  best: { labels: ["Best", "Highest"], key: (merit) => -merit },
  gap: { labels: ["Largest gap", "Largest gap"], key: (lead) => -Math.abs(lead), isGap: true },
  loses: { labels: ["Loses most", "Most below"], key: (lead) => lead, isGap: true },
  wins: { labels: ["Wins most", "Most above"], key: (lead) => -lead, isGap: true },
};
const OPENING_VIEW = { search: "", order: "id", page: "1" };
for (const choice of choices) {
  OPENING_VIEW[choice.id] = ([...choice.options].find((option) => option.defaultSelected) ?? choice.options[0]).value;
}
for (const box of switches) OPENING_VIEW[box.id] = box.defaultChecked ? "on" : "off";
let view, words, found = [], shown = items.slice(0, atOnce), isTyping = false;

// The address

// It is `#story-ID&order=worst&page=2`, less the story if there is none and whatever is as usual.
function addressOf({ story, ...wanted }) {
  const changed = Object.entries(wanted).filter(([name, value]) => value !== OPENING_VIEW[name]);
  return `#${[story, String(new URLSearchParams(changed))].filter(Boolean).join("&")}`;
}

function viewInAddress() {
  const text = location.hash.slice(1), given = new URLSearchParams(text);
  const wanted = Object.fromEntries(Object.entries(OPENING_VIEW).map(([name, usual]) => [name, given.get(name) ?? usual]));
  for (const { id, options } of choices) {
    if (![...options].some((option) => option.value === wanted[id])) wanted[id] = OPENING_VIEW[id];
  }
  if (against && wanted.against === wanted.system) {
    wanted.against = [...against.options].find((option) => option.value !== wanted.system)?.value ?? wanted.against;
  }
  if (!all("[data-order]").some((button) => button.dataset.order === wanted.order)) wanted.order = "id";
  return { ...wanted, story: text.match(/^story-[^&]*/)?.[0] };
}

function go(changes, { byTyping = false } = {}) {
  const address = addressOf({ ...view, story: undefined, page: "1", ...changes });
  // Back undoes a whole search, and not one letter of it.
  const isSameStep = (byTyping && isTyping) || address === (location.hash || "#");
  history[isSameStep ? "replaceState" : "pushState"](null, "", address);
  render();
  isTyping = byTyping;
}

// Searching

// Chinese, Japanese and Thai put no spaces between words, so any of their letters may begin one.
const LETTER = String.raw`(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}])[\p{L}\p{N}\p{M}]`;
const CLITIC = / ?(n't|'(?:s|m|d|ll|re|ve))\b/gi;

// One pattern for each word or "quoted phrase". `couldn't` also finds `could n't`, and `could` neither.
function patternsOf(query) {
  const plain = query.normalize().replace(/[‘’]/g, "'").replace(/[“”]/g, '"').replace(CLITIC, "$1");
  return (plain.match(/"[^"]*"|\S+/g) ?? []).map((typed) => {
    const word = typed.replace(/^[^\p{L}\p{N}]+|[^\p{L}\p{N}\p{M}]+$/gu, "") || typed;
    const body = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/\s+/g, " ").replace(CLITIC, " ?$1").replaceAll("'", "['’]");
    const before = new RegExp(`^${LETTER}`, "u").test(word) ? `(?<!${LETTER})` : "";
    const after = new RegExp(`${LETTER}$`, "u").test(word) ? `(?!${LETTER}|(?: n)?['’]t\\b)` : "";
    return new RegExp(before + body + after, "giu");
  });
}

// The texts of the chosen system, or of all if there is no choice, and the references if they are shown.
function searched(node) {
  return all(".text", node).filter((text) => {
    const owner = text.closest("[data-teller], .references");
    if (owner && !owner.dataset.teller) return references.checked;
    return !owner || !system || owner.dataset.teller === system.value;
  });
}

function hasWords(item) {
  const text = (item.texts[[view.system, view.references]] ??= searched(item.node).map((one) => one.textContent).join("\n"));
  return words.every((word) => text.search(word) >= 0);
}

function highlight() {
  const ranges = [];
  for (const text of words.length ? shown.flatMap(({ node }) => searched(node)) : []) {
    for (const match of words.flatMap((word) => [...text.textContent.matchAll(word)])) {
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

// Showing a view

const better = () => score.selectedOptions[0].dataset.better;

function valueOf(item) {
  const of = (choice) => item.scores[choice.selectedIndex][score.selectedIndex] ?? NaN;
  return ORDERS[view.order].isGap ? of(system) - of(against) : of(system);
}

function render() {
  view = viewInAddress();
  isTyping = false;
  const linked = items.find(({ node }) => node.id === view.story);
  setControls();
  words = patternsOf(view.search);
  if (linked && !hasWords(linked)) [view.search, search.value, words] = ["", "", []];
  found = sorted(words.length ? items.filter(hasWords) : [...items]);
  const asked = linked ? Math.floor(found.indexOf(linked) / atOnce) + 1 : parseInt(view.page) || 1;
  showPage(Math.max(1, Math.min(asked, Math.ceil(found.length / atOnce))));
  linked?.node.focus({ preventScroll: true });
  linked?.node.scrollIntoView();
  for (const { node } of shown) node.classList.toggle("linked", node === linked?.node);
}

function setControls() {
  if (search.value !== view.search) search.value = view.search;
  for (const box of switches) box.checked = view[box.id] === "on";
  for (const choice of choices) choice.value = view[choice.id];
  // The arrow keys pass over an option that is disabled.
  for (const option of against?.options ?? []) option.disabled = option.value === view.system;
  for (const button of all("[data-order]")) {
    button.textContent = ORDERS[button.dataset.order].labels[better() ? 0 : 1];
    button.setAttribute("aria-pressed", button.dataset.order === view.order);
  }
}

function sorted(some) {
  const { key } = ORDERS[view.order];
  if (!key) return some;
  const sign = better() === "lower" ? -1 : 1;
  const keys = new Map(some.map((item) => [item, key(sign * valueOf(item))]));
  const lacks = (item) => Number.isNaN(keys.get(item));
  return some.sort((one, other) => lacks(one) - lacks(other) || keys.get(one) - keys.get(other) || 0);
}

function showPage(page) {
  const start = (page - 1) * atOnce;
  view.page = String(page);
  showOnly(found.slice(start, start + atOnce));
  const count = (number) => number.toLocaleString("en");
  const whose = system ? ` of ${system.value}` : "";
  byId("status").textContent = found.length
    ? `${count(start + 1)} to ${count(start + shown.length)} of ${count(found.length)}${whose && words.length ? ` with those words in the story${whose}` : ""}${orderText()}`
    : `No story${whose} has those words.`;
  byId("pager").hidden = found.length <= atOnce;
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + atOnce >= found.length;
}

function orderText() {
  if (!ORDERS[view.order].key) return "";
  const rival = ORDERS[view.order].isGap ? ` minus ${against.value}` : "";
  return `, by the ${score.value} of ${system.value}${rival}`;
}

function showOnly(some) {
  for (const { node } of shown) node.hidden = true;
  shown = some;
  list.prepend(...shown.map(({ node }) => node));
  shown.forEach(reveal);
  highlight();
}

function reveal(item) {
  const { node } = item;
  node.hidden = false;
  node.querySelector("h2 a").href = addressOf({ ...view, page: "1", story: node.id });
  for (const photo of all("img:not([src])", node)) photo.src = photos.get(photo.dataset.photo).src;
  for (const details of all(".references", node)) details.open = references.checked;
  if (!score) return;
  for (const scores of all(".scores", node)) {
    [...scores.children].forEach((one, n) => one.classList.toggle("chosen", n === score.selectedIndex));
  }
  const value = ORDERS[view.order].key ? valueOf(item) : NaN;
  const figure = value.toFixed(Number(list.dataset.decimals));
  const label = ORDERS[view.order].isGap ? `gap ${value > 0 ? "+" : ""}` : `${score.value} `;
  node.querySelector("output").textContent = Number.isNaN(value) ? "" : label + figure;
}

// The controls

function goToTop() {
  byId("status").focus({ preventScroll: true });
  byId("tools").scrollIntoView();
}

search.addEventListener("input", () => go({ search: search.value }, { byTyping: true }));
for (const box of switches) {
  box.addEventListener("change", () => go({ [box.id]: box.checked ? "on" : "off", page: view.page }));
}
for (const choice of choices) {
  choice.addEventListener("change", () => {
    // A choice that the present order ignores brings the order that shows it.
    const implied = choice === against ? !ORDERS[view.order].isGap && "gap" : view.order === "id" && "worst";
    go({ [choice.id]: choice.value, order: implied || view.order });
  });
}
for (const button of all("[data-order]")) {
  button.addEventListener("click", () => {
    go({ order: button.dataset.order });
    byId("tools").scrollIntoView();
  });
}
for (const button of all(".summary button")) {
  button.addEventListener("click", () => {
    const valueIn = (choice) => choice.options[button.dataset[choice.id]].value;
    go({ system: valueIn(system), score: valueIn(score), order: "worst" });
    goToTop();
  });
}
for (const [id, step] of [["previous", -1], ["next", 1]]) {
  byId(id).addEventListener("click", () => {
    go({ page: String(Number(view.page) + step) });
    goToTop();
  });
}
list.addEventListener("click", (event) => {
  if (!event.target.closest("h2 a") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go({ story: event.target.closest(".item").id });
});
addEventListener("popstate", render);
// Paper has no pager, so it gets every story that was found.
addEventListener("beforeprint", () => {
  showOnly(found);
  byId("status").textContent = byId("status").textContent.replace(/^[\d,]+ to [\d,]+ of/, "All");
});
addEventListener("afterprint", () => showPage(Number(view.page)));
// The address says which story to show, and a remembered offset would scroll away from it.
history.scrollRestoration = "manual";
// On a phone, the table would push the stories several screens down.
if (score && matchMedia("(max-width: 899px)").matches) byId("summary").open = false;
render();
