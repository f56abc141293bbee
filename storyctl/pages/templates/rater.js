"use strict";
const byId = (id) => document.getElementById(id);
const study = JSON.parse(byId("study").textContent);
const storageKey = `storyctl/${study.study}/${study.rater}`;
const isPairwise = study.design === "pairwise";
const CHOICES = [["A", "Story A"], ["tie", "About equal"], ["B", "Story B"]];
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
const rows = () => [...byId("criteria").children];

function record(number, value) {
  (state.answers[current().id] ??= [])[number] = value;
  say("");
  remember();
  showAnswers();
}

function criterionRow([, question], number) {
  const row = element("div", { className: "criterion" }, element("span", {}, question));
  row.setAttribute("role", isPairwise ? "radiogroup" : "group");
  row.setAttribute("aria-label", question);
  if (isPairwise) {
    for (const [value, label] of CHOICES) {
      const choice = element("input", { type: "radio", name: `criterion-${number}`, value });
      choice.onchange = () => record(number, value);
      row.append(element("label", {}, choice, ` ${label}`));
    }
  } else {
    const slider = element("input", { type: "range", min: 0, max: 100, ariaLabel: question });
    // A click in the very middle moves nothing, and is an answer too.
    slider.oninput = slider.onclick = () => record(number, Number(slider.value));
    row.append(slider, element("output", {}));
  }
  return row;
}

function showAnswers() {
  answersTo(current()).forEach((value, number) => {
    const row = rows()[number];
    for (const input of row.querySelectorAll("input")) {
      if (isPairwise) {
        input.checked = input.value === value;
      } else {
        input.value = value ?? 50;
        input.classList.toggle("unset", value === null);
        row.querySelector("output").value = value ?? "not set";
      }
    }
  });
  byId("progress").max = study.questions.length;
  byId("progress").value = study.questions.filter(isAnswered).length;
}

function focusRow(number) {
  const row = rows()[Math.min(Math.max(number, 0), study.criteria.length - 1)];
  (row.querySelector(":checked") ?? row.querySelector("input")).focus({ preventScroll: true });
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
  focusRow(answersTo(question).indexOf(null));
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
    focusRow(answersTo(current()).indexOf(null));
  } else if (state.at + 1 < study.questions.length) {
    go(state.at + 1);
  } else {
    say("That was the last one. Now save your answers.");
    byId("save").focus();
  }
}

function save() {
  const lines = [["format", "study", "rater", "question", ...study.criteria.map(([name]) => name)]];
  for (const question of study.questions) {
    lines.push([study.format, study.study, study.rater, question.id, ...answersTo(question)]);
  }
  // The mark tells a spreadsheet that this is UTF-8.
  const text = `\ufeff${lines.map((cells) => cells.join(",")).join("\r\n")}\r\n`;
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: `answers-${study.rater}.csv` }).click();
  say(`Saved ${byId("progress").value} of ${study.questions.length} answers. Thank you.`);
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const row = Math.max(0, rows().findIndex((each) => each.contains(document.activeElement)));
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

byId("criteria").append(...study.criteria.map(criterionRow));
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
