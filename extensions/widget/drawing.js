// Putting the kernel's HTML on the page, with the user's place in it kept.

/** Make `old`'s children like `fresh`'s, in place, so that focus, scrolling, folds and typed text survive. */
function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((next, index) => {
    // Text comes and goes with a template's conditions, and must not shift the elements after it.
    while (next instanceof Element && old.childNodes[index] instanceof Text) old.childNodes[index].remove();
    const node = old.childNodes[index];
    if (!node || (next instanceof Text && node instanceof Element)) old.insertBefore(next, node ?? null);
    else if (node.isEqualNode(next)) return;
    else if (node.nodeName !== next.nodeName || node.name !== next.name || node.dataset?.key !== next.dataset?.key) node.replaceWith(next);
    else if (!(node instanceof Element)) node.nodeValue = next.nodeValue;
    else {
      for (const name of node.getAttributeNames()) {
        if (name !== "open" && !next.hasAttribute(name)) node.removeAttribute(name);
      }
      for (const { name, value } of next.attributes) {
        if (name !== "open" && node.getAttribute(name) !== value) node.setAttribute(name, value);
      }
      if (node.type === "range" && !node.matches(":active")) node.value = next.value;
      morph(node, next);
    }
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

/** Scroll a row's list, and not the page, until the row shows. */
export function reveal(row) {
  const list = row?.closest(".list");
  if (!list) return;
  const [inner, outer] = [row.getBoundingClientRect(), list.getBoundingClientRect()];
  list.scrollTop += Math.min(inner.top - outer.top - inner.height, 0) + Math.max(inner.bottom - outer.bottom, 0);
}

/** Returns the function that draws HTML in `content`. `amend` then marks what the kernel has yet to hear of. */
export function painter(content, amend) {
  const find = (selector) => content.querySelector(selector);
  let opener = null; // what had the focus before a text box took it

  return (html) => {
    const template = document.createElement("template");
    template.innerHTML = html;
    const focused = content.contains(document.activeElement) ? document.activeElement : null;
    const box = find("[data-takes-focus]");
    const selected = find("[aria-selected=true]")?.dataset.value;
    const shown = find("[data-shows]")?.dataset.shows;
    morph(content, template.content);
    for (const tick of content.querySelectorAll("[type=checkbox]")) tick.checked = tick.defaultChecked;
    amend();

    if (find("[aria-selected=true]")?.dataset.value !== selected) reveal(find("[aria-selected=true]"));
    if (find("[data-shows]")?.dataset.shows !== shown) find("[data-shows]")?.scrollTo(0, 0);
    if (!focused) return;
    if (![box, null].includes(find("[data-takes-focus]"))) {
      opener = focused === box ? opener : focused;
      find("[data-takes-focus]").focus();
    } else if (!focused.isConnected || focused.disabled) {
      const fallback = find("[data-operation]") ? content : content.closest(".jp-Cell");
      (box && !box.isConnected && opener?.isConnected ? opener : fallback)?.focus({ preventScroll: true });
    }
  };
}
