// Makes a range input call `onRate` with its value, but only when the rater means to set it.
// Returns a function that shows a rating, or null for none.
function ratingSlider(input, onRate) {
  const THUMB = 28, SLOP = 10, FLING_MS = 150;
  let rating = null, isTouched = false, touch = null, scrolls = [-Infinity, -Infinity];

  function show(value) {
    rating = value;
    input.value = value ?? 50;
    input.classList.toggle("unset", value === null);
    input.ariaValueText = input.closest(".slider").querySelector("output").value = value ?? "not set";
  }

  function rate(value) {
    show(value);
    // A key may have moved a slider that is out of sight.
    input.scrollIntoView({ block: "nearest" });
    onRate(value);
  }

  function rateAt(event) {
    const box = input.getBoundingClientRect();
    const share = (event.clientX - box.left - THUMB / 2) / (box.width - THUMB);
    rate(Math.round(100 * Math.min(Math.max(share, 0), 1)));
  }

  const on = (type, handler) => input.addEventListener(type, handler, { passive: true });
  const moved = (event) => [Math.abs(event.clientX - touch.x), Math.abs(event.clientY - touch.y)];

  // A browser moves the thumb under any finger, even one that scrolls, so that move is undone.
  on("touchstart", () => { isTouched = true; });
  on("touchend", () => { isTouched = false; });
  on("touchcancel", () => { isTouched = false; });
  on("input", () => isTouched ? show(rating) : rate(Number(input.value)));
  addEventListener("scroll", (event) => { scrolls = [scrolls[1], event.timeStamp]; });

  on("pointerdown", (event) => {
    // A page that is still gliding has scrolled more than once just now.
    const stopsAFling = event.timeStamp - scrolls[0] < FLING_MS;
    touch = { x: event.clientX, y: event.clientY, isTap: !stopsAFling, isDrag: false };
  });
  on("pointermove", (event) => {
    if (!touch || event.pointerType === "mouse") return;
    const [across, down] = moved(event);
    touch.isTap &&= Math.max(across, down) < SLOP;
    touch.isDrag ||= across >= SLOP && across > 2 * down;
    if (touch.isDrag) rateAt(event);
  });
  on("pointerup", (event) => {
    // A click in the very middle moves nothing, and is a rating too.
    if (touch && event.pointerType === "mouse") {
      if (event.button === 0) rate(Number(input.value));
    } else if (touch?.isTap) {
      rateAt(event);
    }
    touch = null;
  });
  on("pointercancel", () => { touch = null; });

  show(null);
  return show;
}
