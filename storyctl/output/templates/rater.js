const byId = (id) => document.getElementById(id);
const study = JSON.parse(byId("study").textContent);
const storageKey = `storyctl/${study.study}/${study.rater}`;
const isPairwise = study.design === "pairwise";
const CHOICE_KEYS = { a: "A", 1: "A", t: "tie", 2: "tie", b: "B", 3: "B" };
const state = { at: 0, answers: {}, ...stored() };

function stored() {
  try {
    return JSON.parse(localStorage.getItem(storageKey));
  } catch {
    return null;
  }
}

function remember() {
  try {
    localStorage.setItem(storageKey, JSON.stringify(state));
  } catch {
    say("This browser cannot keep your progress. Save your answers before you close the page.");
  }
}

function say(text) {
  byId("message").textContent = text;
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const answersTo = (question) => study.criteria.map((_, n) => state.answers[question.id]?.[n] ?? null);
const isAnswered = (question) => !answersTo(question).includes(null);
const current = () => study.questions[state.at];
const rows = [...document.querySelectorAll(".criterion")];
const firstOpenRow = () => Math.max(0, answersTo(current()).indexOf(null));

function record(number, value) {
  (state.answers[current().id] ??= [])[number] = value;
  say("");
  remember();
  showAnswers();
}

// Makes a criterion's row record its answers. Returns a function that shows one.
function connect(row, number) {
  if (!isPairwise) return ratingSlider(row.querySelector(".slider input"), (value) => record(number, value));
  row.onchange = (event) => record(number, event.target.value);
  return (value) => row.querySelectorAll("input").forEach((input) => { input.checked = input.value === value; });
}

function showAnswers() {
  answersTo(current()).forEach((value, number) => showAnswer[number](value));
  byId("progress").max = study.questions.length;
  byId("progress").value = study.questions.filter(isAnswered).length;
}

function focusRow(number) {
  const row = rows[Math.min(number, rows.length - 1)];
  (row.querySelector(":checked") ?? row.querySelector("input:not([type=hidden])")).focus({ preventScroll: true });
  row.scrollIntoView({ block: "nearest" });
}

function show() {
  const question = current();
  byId("place").textContent = `Question ${state.at + 1} of ${study.questions.length}`;
  byId("photos").replaceChildren(...question.photos.map((photo, n) => study.photos[photo]
    ? element("img", { src: study.photos[photo], alt: `Photo ${n + 1}` })
    : element("span", { className: "absent" }, "This photo is missing.")));
  byId("texts").replaceChildren(...question.texts.map((text, n) =>
    element("div", {}, element("h2", {}, isPairwise ? `Story ${"AB"[n]}` : "Text"), element("p", {}, text))));
  byId("back").disabled = state.at === 0;
  showAnswers();
  // With the focus on an input, the keys that scroll would answer instead.
  byId("place").focus();
  scrollTo(0, 0);
}

function go(place) {
  state.at = place;
  say("");
  remember();
  show();
}

function next() {
  if (!isAnswered(current())) {
    say("Answer every line first.");
    focusRow(firstOpenRow());
  } else if (state.at + 1 < study.questions.length) {
    go(state.at + 1);
  } else {
    say("That was the last one. Now save your answers.");
    byId("save").focus();
  }
}

function save() {
  const lines = [["format", "study", "rater", "question", ...study.criteria.map(([name]) => name), "saved_at"]];
  const now = new Date().toISOString();
  for (const question of study.questions) {
    lines.push([study.format, study.study, study.rater, question.id, ...answersTo(question), now]);
  }
  // The mark tells a spreadsheet that this is UTF-8.
  const text = `\ufeff${lines.map((cells) => cells.join(",")).join("\r\n")}\r\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: `answers-${study.rater}.csv` }).click();
  say(`Saved ${byId("progress").value} of ${study.questions.length} questions. Thank you.`);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const focused = rows.findIndex((each) => each.contains(document.activeElement));
  const row = focused < 0 ? firstOpenRow() : focused;
  const value = isPairwise ? CHOICE_KEYS[key] : /^\d$/.test(key) ? 10 * key : undefined;
  if (value !== undefined) {
    record(row, value);
    focusRow(row + 1);
  } else if (key === "enter" && event.target.tagName !== "BUTTON") {
    next();
  } else if (key === "backspace") {
    go(Math.max(0, state.at - 1));
  } else if (key === "s") {
    save();
  } else {
    return;
  }
  event.preventDefault();
}

const showAnswer = rows.map(connect);
byId("back").onclick = () => go(state.at - 1);
byId("next").onclick = next;
byId("save").onclick = save;
document.addEventListener("keydown", onKey);
// A second tab with the same page must not write over this one's answers.
window.addEventListener("storage", (event) => {
  if (event.key !== storageKey) return;
  state.answers = stored()?.answers ?? state.answers;
  showAnswers();
});
show();
