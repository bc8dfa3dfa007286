// The saved view, which a widget hides while its kernel lives.

/**
 * The CSS that hides what a widget takes the place of: its saved view, or only a paused run's list of commands.
 * view.css does that in Jupyter's own front ends. In any other, the layout is unknown, so this goes by the view's class.
 */
export function hiding(savedClass, content) {
  const view = `.${CSS.escape(savedClass)}:not(:is(.jp-OutputArea-child, .output_area, .anb-whole) *)`;
  const selectors = [content.querySelector(".anb-whole") ? view : `${view}.anb-saved`];
  if (content.querySelector(".anb-deciding")) selectors.push(`${view} > .callout`);
  return `${selectors.join(", ")} { display: none; }`;
}

/** Remove a widget whose kernel is gone. Its saved view says so, and takes over whatever was typed and not applied. */
export function giveWay(root, savedClass) {
  if (!root.parentNode) return;
  const drafted = [...root.querySelectorAll("[data-unsaved]")].map(({ dataset }) => dataset.unsaved);
  const boxes = [...root.querySelectorAll("textarea, .anb-deciding input")];
  const typed = boxes.filter(({ value, defaultValue }) => value !== defaultValue).map(({ value }) => value);
  const unsaved = [...drafted, ...typed.filter((text) => !drafted.some((command) => command.endsWith(text.trim())))];
  const hadControls = root.querySelector("[data-operation]");
  root.remove();
  for (const view of hadControls ? document.querySelectorAll(`.${CSS.escape(savedClass)}`) : []) {
    const notice = view.appendChild(document.createElement("div"));
    notice.className = "callout paused anb-gone";
    notice.role = "status";
    notice.textContent = "The kernel is gone, so this is the saved view. Run the cell again for its controls.";
    if (unsaved.length) notice.append(" This was not applied:");
    for (const text of unsaved) Object.assign(notice.appendChild(document.createElement("pre")), { className: "command", textContent: text });
  }
}
