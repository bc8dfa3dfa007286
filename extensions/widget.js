// The front end of every widget. The kernel sends HTML; a control answers with the name in its `data-operation`.
// The kernel puts each module in the place of its import, so they share one scope and import nothing themselves.
import { channel } from "./widget/channel.js";
import { listen } from "./widget/controls.js";
import { painter, reveal } from "./widget/drawing.js";
import { giveWay, hiding } from "./widget/saved.js";

const WATCH_MS = 250;
const POLL_MS = 1500;
const CLASSIC_KERNEL_ENDS = "kernel_restarting.Kernel kernel_autorestarting.Kernel kernel_killed.Kernel kernel_dead.Kernel";

function render({ model, el }) {
  const add = (parent, tag, properties) => Object.assign(parent.appendChild(document.createElement(tag)), properties);
  const root = add(el, "div", { className: "anb anb-widget mathjax_ignore" });
  root.dataset.lmSuppressShortcuts = "true"; // or the notebook would take the arrow keys
  const status = add(root, "div", { className: "anb-status", role: "status" });
  const content = add(root, "div", { className: "anb-content", tabIndex: -1 });
  const style = add(root, "style"); // inside the widget, so that the saved view comes back when the widget goes

  /** Put a request to our JupyterLab extension, which fills in `detail` if it is there. */
  function ask(what, detail) {
    root.dispatchEvent(new CustomEvent(`agentnb:${what}`, { bubbles: true, detail }));
    return detail;
  }

  const gone = () => giveWay(root, model.get("saved_class"));
  const link = channel(model, {
    fields: () => Object.fromEntries([...content.querySelectorAll("[name]")].map((input) => [input.name, input.value])),
    status(text, isBehind) {
      root.classList.toggle("behind", isBehind);
      const said = content.querySelector("[data-operation]") ? text : "";
      if (status.textContent !== said) status.textContent = said;
    },
    settled: draw,
    insert: (cells) => ask("insert", cells),
    gone,
  });
  const paint = painter(content, link.markAll);
  function draw() {
    paint(model.get("html"));
    style.textContent = hiding(model.get("saved_class"), content);
  }
  const stopPlaying = listen(root, link, () => ask("page", {}), reveal);

  let isVisible = false;
  let hasShown = false;
  const observer = new IntersectionObserver((entries) => {
    isVisible = entries.at(-1).isIntersecting;
    if (isVisible && !hasShown) reveal(content.querySelector("[aria-selected=true], [data-item]:last-child"));
    hasShown ||= isVisible;
  });
  observer.observe(root);
  const poll = () => link.send({ operation: "poll" });
  const kernelId = () => model.widget_manager?.kernel?.id; // JupyterLab tells a widget nothing of a shutdown
  let ownKernel = kernelId();
  const timers = [
    setInterval(() => (kernelId() === (ownKernel ??= kernelId()) ? link.watch() : gone()), WATCH_MS),
    setInterval(() => isVisible && !document.hidden && link.isIdle() && content.querySelector("[data-follows]") && poll(), POLL_MS),
  ];

  model.on("change:html", draw);
  model.on("msg:custom", link.receive);
  // After a restart or a lost connection, only sending tells which of the two it was.
  model.on("comm_live_update", () => setTimeout(poll, POLL_MS));
  const classic = window.Jupyter?.notebook?.events; // nbclassic tells a widget nothing when its kernel ends
  classic?.on(CLASSIC_KERNEL_ENDS, gone);
  draw();
  if (content.querySelector("[data-attach]")) link.send({ operation: "attach" });
  return () => {
    stopPlaying();
    timers.forEach(clearInterval);
    observer.disconnect();
    for (const name of ["change:html", "msg:custom", "comm_live_update"]) model.off(name, null);
    classic?.off(CLASSIC_KERNEL_ENDS, gone);
  };
}

export default { render };
