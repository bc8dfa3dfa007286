// The front end of every widget. The kernel sends HTML; a control answers with the name in its `data-operation`.

const PLAY_MS = 700;
const POLL_MS = 1500;
const CLASSIC_KERNEL_ENDS = "kernel_restarting.Kernel kernel_autorestarting.Kernel kernel_killed.Kernel kernel_dead.Kernel";

/**
 * Make `old`'s children like `fresh`'s, in place, so that focus, scrolling, folds and typed text survive.
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((next, index) => {
    const node = old.childNodes[index];
    if (!node) old.appendChild(next);
    else if (node.isEqualNode(next)) return;
    else if (node.nodeName !== next.nodeName || node.name !== next.name || node.dataset?.key !== next.dataset?.key) node.replaceWith(next);
    else if (!(node instanceof Element)) node.nodeValue = next.nodeValue;
    else {
      for (const name of node.getAttributeNames()) {
        if (name !== "open" && !next.hasAttribute(name)) node.removeAttribute(name);
      }
      for (const { name, value } of next.attributes) {
        if (node.getAttribute(name) !== value) node.setAttribute(name, value);
      }
      if (node.type === "checkbox") node.checked = next.checked;
      if (node.type === "range" && !node.matches(":active")) node.value = next.value;
      morph(node, next);
    }
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

/** Put a request to our JupyterLab extension, which fills in `detail` if it is there. */
function ask(root, what, detail) {
  root.dispatchEvent(new CustomEvent(`agentnb:${what}`, { bubbles: true, detail }));
  return detail;
}

/** Sends one message at a time, since a kernel that is running a cell answers none until the cell ends. */
function channel(model, root) {
  const queue = [];
  let awaited = null;

  function pump() {
    try {
      if (!awaited && queue.length) model.send((awaited = queue.shift()));
    } catch {
      root.remove(); // its kernel is gone, so the saved view takes its place
    }
    root.setAttribute("aria-busy", [awaited, ...queue].some((message) => message && message.operation !== "poll"));
  }

  return {
    idle: () => !awaited,
    /** With `latestOnly`, it replaces a message of the same operation that still waits. */
    send(operation, value = "", latestOnly = false, page = undefined) {
      const fields = Object.fromEntries([...root.querySelectorAll("[name]")].map((input) => [input.name, input.value]));
      if (latestOnly && queue.at(-1)?.operation === operation) queue.pop();
      queue.push({ id: Math.random(), operation, value, fields, page, ticket: model.get("ticket") });
      pump();
    },
    receive({ answered, sources, after }) {
      // Only the view that was clicked inserts, though the widget may be open in others.
      if (sources && awaited?.page) ask(root, "insert", { sources, after });
      if (answered === awaited?.id) awaited = null;
      pump();
    },
    /** After a restart or a lost connection no answer will come, and only sending tells which of the two it was. */
    probe() {
      awaited = null;
      queue.splice(0, queue.length, { id: Math.random(), operation: "poll" });
      setTimeout(pump, POLL_MS);
    },
  };
}

/** Pressing on one row and letting go on another ticks or unticks all between. */
function dragOverRows(root, send) {
  let first = null;
  const rowOf = (event) => event.target.closest("[data-item]");
  const span = (row) => [first, row].map((end) => Number(end.dataset.item)).sort((a, b) => a - b);
  const mark = ([from, to]) => {
    for (const row of root.querySelectorAll("[data-item]")) {
      row.classList.toggle("selected", from <= row.dataset.item && row.dataset.item <= to);
    }
  };
  const end = () => {
    if (first) mark([0, -1]);
    first = null;
  };
  root.addEventListener("pointerdown", (event) => (first = event.target.closest("button") ? null : rowOf(event)));
  root.addEventListener("pointerover", (event) => first && rowOf(event) && mark(span(rowOf(event))));
  root.addEventListener("pointerleave", end);
  root.addEventListener("pointerup", (event) => {
    const last = rowOf(event);
    if (first && last && last !== first) send(first.matches(".out") ? "keep" : "leave", span(last).join(":"));
    end();
  });
}

/**
 * The CSS that hides what a widget takes the place of: its saved view, or only a paused run's list of commands.
 * view.css does that in Jupyter's own front ends. In any other, the layout is unknown, so this goes by the view's class.
 */
function hiding(savedClass, content) {
  const view = `.${CSS.escape(savedClass)}:not(:is(.jp-OutputArea-child, .output_area, .anb-whole) *)`;
  const selectors = [content.querySelector(".anb-whole") ? view : `${view}.anb-saved`];
  if (content.querySelector(".anb-deciding")) selectors.push(`${view} > .callout`);
  return `${selectors.join(", ")} { display: none; }`;
}

function render({ model, el }) {
  const root = el.appendChild(document.createElement("div"));
  root.className = "anb anb-widget mathjax_ignore";
  root.dataset.lmSuppressShortcuts = "true"; // or the notebook would take the arrow keys
  const { send, receive, idle, probe } = channel(model, root);

  function draw() {
    const template = document.createElement("template");
    template.innerHTML = model.get("html");
    // Inside the widget, so that the saved view comes back when the widget goes.
    const style = document.createElement("style");
    style.textContent = hiding(model.get("saved_class"), template.content);
    template.content.append(style);
    const selected = root.querySelector("[aria-selected=true]")?.dataset.value;
    morph(root, template.content);
    const row = root.querySelector("[aria-selected=true]");
    const list = row?.closest(".list");
    if (list && row.dataset.value !== selected) {
      const [inner, outer] = [row.getBoundingClientRect(), list.getBoundingClientRect()];
      list.scrollTop += Math.min(inner.top - outer.top - inner.height, 0) + Math.max(inner.bottom - outer.bottom, 0);
    }
  }

  let player = null;
  function play(on) {
    clearInterval(player);
    player = on ? setInterval(advance, PLAY_MS) : null;
    root.classList.toggle("playing", on);
  }
  function advance() {
    if (!root.querySelector("[data-operation=next]:enabled")) play(false);
    else if (idle()) send("next");
  }

  root.addEventListener("click", (event) => {
    const control = event.target.closest("[data-operation]");
    if (!control) return;
    event.preventDefault(); // a tick changes only when the kernel says so
    const { operation, value } = control.dataset;
    // The second half of a double click must not fall on what the first has brought up.
    if (event.detail > 1 && control.matches("[data-inserts], .anb-deciding *")) return;
    if (control.matches("[data-inserts]")) return send(operation, value, false, ask(root, "page", {}));
    if (operation !== "play") return send(operation, value);
    if (!player && !root.querySelector("[data-operation=next]:enabled")) send("seek", "0");
    play(!player);
  });
  root.addEventListener("input", ({ target }) => target.dataset.input && send(target.dataset.input, target.value, true));
  root.addEventListener("keydown", (event) => {
    if (event.target.matches("input, textarea, select") || (event.key === " " && event.target.matches("button, summary"))) return;
    const control = root.querySelector(`[data-keys~="${CSS.escape(event.code)}"]`);
    if (!control) return;
    event.preventDefault();
    event.stopPropagation();
    control.click();
  });
  dragOverRows(root, send);

  let visible = false;
  const observer = new IntersectionObserver((entries) => (visible = entries.at(-1).isIntersecting));
  observer.observe(root);
  const poller = setInterval(() => {
    if (visible && !document.hidden && idle() && root.querySelector("[data-follows]")) send("poll");
  }, POLL_MS);

  model.on("change:html", draw);
  model.on("msg:custom", receive);
  model.on("comm_live_update", probe);
  // nbclassic tells a widget nothing when its kernel ends.
  const classic = window.Jupyter?.notebook?.events;
  const remove = () => root.remove();
  classic?.on(CLASSIC_KERNEL_ENDS, remove);
  draw();
  if (root.querySelector("[data-attach]")) send("attach");
  return () => {
    play(false);
    clearInterval(poller);
    observer.disconnect();
    model.off("change:html", draw);
    model.off("msg:custom", receive);
    model.off("comm_live_update", probe);
    classic?.off(CLASSIC_KERNEL_ENDS, remove);
  };
}

export default { render };
