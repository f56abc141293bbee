const byId = (id) => document.getElementById(id);
const study = JSON.parse(byId("study").textContent);
const storageKey = `storyctl/${study.study}/${study.rater}`;
const isPairwise = study.design === "pairwise";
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

function record(line) {
  const value = answerOf(line);
  (state.answers[current().id] ??= [])[lines.indexOf(line)] = isPairwise ? value : value && Number(value);
  say("");
  remember();
  showProgress();
}

function showProgress() {
  byId("progress").max = study.questions.length;
  byId("progress").value = study.questions.filter(isAnswered).length;
}

function showAnswers() {
  answersTo(current()).forEach((value, number) => showAnswer(lines[number], value));
  showProgress();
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
    focusLine(firstOpenLine());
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
  if (!isPlainKey(event)) return;
  const key = event.key.toLowerCase();
  if (event.repeat && ["enter", "backspace", "s"].includes(key)) {
    // A key that is held down acts once.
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

listenForAnswers(record);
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
