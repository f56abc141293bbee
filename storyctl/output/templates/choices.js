// A criterion is a line of buttons. Only a click on one, or typing its value, answers it.
// The focus rests on the line and never on a button, so every key that scrolls only scrolls.
// Template literals would not survive here, since Mechanical Turk fills in their placeholders.
const lines = [...document.querySelectorAll(".criterion")];
const CHOICE_KEYS = { a: "A", 1: "A", t: "tie", 2: "tie", b: "B", 3: "B" };
let digits = "";

const answerOf = (line) => line.querySelector("input").value || null;
const firstOpenLine = () => lines.find((line) => answerOf(line) === null);
const buttonFor = (line, value) => [...line.querySelectorAll("button")].find((button) => button.value === value);
const isPlainKey = (event) => !(event.ctrlKey || event.metaKey || event.altKey);

function showAnswer(line, value) {
  const text = line.querySelector("input").value = String(value ?? "");
  for (const button of line.querySelectorAll("button")) {
    button.setAttribute("aria-pressed", button.value === text);
  }
  // Progress that a browser kept from a page with sliders may lie between two buttons.
  line.querySelector("output").value = text && !buttonFor(line, text) ? "You rated this " + text + "." : "";
}

function focusLine(line) {
  line.focus({ preventScroll: true });
  line.scrollIntoView({ block: "nearest" });
}

// Calls `onAnswer` with a line whenever the rater changes its answer.
function listenForAnswers(onAnswer) {
  function answer(line, value) {
    showAnswer(line, value);
    onAnswer(line);
  }

  // `8` and `80` both mean 80. A number that has no button is never rounded to one that has.
  function typeDigit(line, digit) {
    digits += digit;
    const typed = digits, button = buttonFor(line, String(typed.length > 1 ? Number(typed) : 10 * typed));
    answer(line, button?.value);
    if (!button) line.querySelector("output").value = "There is no " + typed + ". Type a multiple of ten.";
    if (!button || (typed.length > 1 && typed !== "10") || typed === "0") digits = "";
  }

  for (const line of lines) {
    line.addEventListener("blur", () => { digits = ""; });
    line.addEventListener("click", (event) => {
      const button = event.target.closest("button");
      digits = "";
      if (button) answer(line, button.value);
      line.focus({ preventScroll: true });
    });
    // A press that slides off a button is no click, and must not leave it for Space to press.
    line.addEventListener("focusin", (event) => event.target !== line && line.focus({ preventScroll: true }));
  }
  document.addEventListener("keydown", (event) => {
    const line = event.target.closest(".criterion") ?? firstOpenLine();
    if (!line || event.repeat || !isPlainKey(event)) return;
    const choice = buttonFor(line, CHOICE_KEYS[event.key.toLowerCase()]);
    const isDigit = /^\d$/.test(event.key) && line.matches(".scale");
    if (!isDigit && event.key !== "Shift") digits = "";
    if (!choice && !isDigit) return;
    event.preventDefault();
    focusLine(line);
    if (choice) answer(line, choice.value);
    else typeDigit(line, event.key);
  });
}
