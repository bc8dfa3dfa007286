// Clicks, keys and drags. A choice shows at once, and the next click acts on what shows, however busy the kernel is.

const PLAY_MS = 700;

/** `link` is the channel, `page()` gives the notebook's cells, and `reveal` scrolls to a row. Returns the way to stop. */
export function listen(root, link, page, reveal) {
  const find = (selector) => root.querySelector(selector);
  const selectedRow = () => find("[aria-selected=true]");
  const isOn = (control) => (control.type === "checkbox" ? control.defaultChecked : control.ariaPressed === "true");

  /** Send a message, and show its effect with `change` until it is answered. */
  function sendMarked(control, message, change) {
    const { operation, value } = control.dataset;
    const selector = `[data-operation="${operation}"][data-value="${CSS.escape(value)}"]`;
    const mark = () => find(selector) && change(find(selector));
    mark();
    link.send({ operation, value, mark, ...message });
  }

  function select(row) {
    sendMarked(row, { isStream: true }, (found) => {
      selectedRow()?.setAttribute("aria-selected", "false");
      found.setAttribute("aria-selected", "true");
    });
    reveal(row);
  }

  function turn(control, on) {
    if (control.type === "checkbox") control.checked = control.defaultChecked = on;
    else control.ariaPressed = on;
    for (const button of root.querySelectorAll("[data-after-choice]")) button.disabled = false;
  }

  function toggle(control) {
    const on = !isOn(control);
    sendMarked(control, on ? {} : { operation: control.dataset.opposite }, (found) => turn(found, on));
  }

  /** Only the first decision on a pause counts, so its buttons are off until that is answered. */
  function decide({ operation, value }) {
    const mark = () => root.querySelectorAll(".anb-deciding button").forEach((button) => (button.disabled = true));
    mark();
    link.send({ operation, value, mark });
  }

  function activate(control) {
    const { operation, value, moves, cuts, opposite } = control.dataset;
    const neighbour = moves && selectedRow()?.[moves > 0 ? "nextElementSibling" : "previousElementSibling"];
    if (neighbour || control.matches("[aria-selected]")) select(neighbour || control);
    else if (control.disabled) return;
    else if (opposite) toggle(control);
    else if (control.matches(".anb-deciding *")) decide(control.dataset);
    else if (operation === "play") startOrStop();
    else if (!control.matches("[data-inserts]")) link.send({ operation, value });
    else if (!cuts || selectedRow()?.dataset[cuts]) link.send({ operation, value: cuts ? selectedRow().dataset[cuts] : value, page: page() });
  }

  let player = null;
  function play(on) {
    clearInterval(player);
    player = on ? setInterval(advance, PLAY_MS) : null;
    root.classList.toggle("playing", on);
  }
  function advance() {
    const next = find("[data-operation=next]:enabled");
    if (link.isIdle()) next ? activate(next) : play(false);
  }
  function startOrStop() {
    if (!player && !find("[data-operation=next]:enabled")) link.send({ operation: "seek", value: "0" });
    play(!player);
  }

  /** Tick or untick all the rows from one to another. */
  function tickSpan(one, other, on) {
    const [from, to] = [one, other].map((row) => Number(row.dataset.item)).sort((a, b) => a - b);
    const mark = () => rowsBetween(from, to).forEach((row) => turn(row.querySelector("[type=checkbox]"), on));
    mark();
    link.send({ operation: on ? "keep" : "leave", value: `${from}:${to}`, mark });
  }
  const rowsBetween = (from, to) => [...root.querySelectorAll("[data-item]")].filter(({ dataset }) => from <= dataset.item && dataset.item <= to);
  const rowOf = (event) => event.target.closest("[data-item]");
  let dragged = null; // the row that a drag began on
  let ticked = null; // the row that was last ticked
  function highlight(row) {
    const ends = dragged && row ? [dragged, row].map((end) => Number(end.dataset.item)) : [];
    const rows = rowsBetween(Math.min(...ends), Math.max(...ends));
    for (const each of root.querySelectorAll("[data-item]")) each.classList.toggle("dragged", rows.includes(each));
  }
  function drop(event) {
    const last = root.contains(event.target) && rowOf(event);
    if (dragged && last && last !== dragged) tickSpan(dragged, last, !isOn(dragged.querySelector("[type=checkbox]")));
    highlight((dragged = null));
  }
  root.addEventListener("pointerdown", (event) => {
    dragged = event.target.closest("button") ? null : rowOf(event);
    if (dragged) window.addEventListener("pointerup", drop, { once: true });
  });
  root.addEventListener("pointerover", (event) => dragged && rowOf(event) && highlight(rowOf(event)));

  root.addEventListener("click", (event) => {
    const control = event.target.closest("[data-operation]");
    // The second half of a double click must not fall on what the first has brought up.
    if (!control || (event.detail > 1 && control.matches("[data-inserts], .anb-deciding *"))) return;
    if (control.type === "checkbox" && event.shiftKey && ticked?.isConnected) tickSpan(ticked, rowOf(event), !isOn(control));
    else activate(control);
    if (control.type === "checkbox") ticked = rowOf(event);
  });
  root.addEventListener("input", ({ target: { dataset, value, type } }) => {
    if (dataset.input) link.send({ operation: dataset.input, value: type === "range" ? (dataset.prefix ?? "") + value : "", isStream: true });
  });
  root.addEventListener("focusout", link.flush); // before any cell can be run, and this widget cleared away
  root.addEventListener("keydown", (event) => {
    const { target, code } = event;
    const step = { ArrowUp: "previousElementSibling", ArrowDown: "nextElementSibling" }[code];
    const control = !target.matches("input, textarea, select, .detail, .detail *") && find(`[data-keys~="${CSS.escape(code)}"]`);
    if (step && rowOf(event)) rowOf(event)[step]?.querySelector(`[data-operation="${target.dataset.operation}"]`)?.focus();
    else if (code === "Escape") root.closest(".jp-Cell")?.focus();
    else if (control && !(code === "Space" && target.matches("button, summary"))) activate(control);
    else return;
    event.preventDefault();
    event.stopPropagation();
  });
  return () => play(false);
}
