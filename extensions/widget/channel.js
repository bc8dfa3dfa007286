// Messages to the kernel. It answers each, in order, but none while a cell runs; and a connection may drop any.

const NOTICE_MS = 800;
const FIRST_PROBE_MS = 2000;
const LAST_PROBE_MS = 30_000;
const WAITING = "Waiting for the kernel: it is busy, or out of reach.";
const LOST = "The kernel did not answer a click. Check that it was done.";
const isClick = ({ operation }) => operation !== "poll" && operation !== "resend";

/**
 * Nothing waits for an answer before it is sent, so a lost one holds nothing up. An answer to a later message shows the loss.
 * `on` has `fields()`, `status(text, isBehind)`, `settled()`, `insert(cells)` and `gone()`.
 */
export function channel(model, on) {
  const unanswered = [];
  let held = null; // the latest of a stream of inputs, while an earlier one is on its way
  let patience = FIRST_PROBE_MS;
  let hasLost = false;

  function post({ operation, value = "", page, mark }) {
    const message = { id: Math.random(), operation, value, page, ticket: model.get("ticket") };
    unanswered.push({ ...message, mark, at: performance.now() });
    try {
      model.send({ ...message, fields: operation === "poll" ? {} : on.fields() });
    } catch {
      on.gone();
    }
  }

  function flush() {
    const message = held;
    held = null;
    if (message) post(message);
  }

  function send(message) {
    if (isClick(message)) hasLost = false;
    if (held?.operation !== message.operation) flush();
    held = message;
    if (!(message.isStream && unanswered.some(isClick))) flush();
  }

  function report() {
    const isLate = unanswered.length && performance.now() - unanswered[0].at > NOTICE_MS;
    on.status(isLate ? WAITING : hasLost ? LOST : "", Boolean(isLate) && unanswered.some(isClick));
  }

  return {
    send,
    flush,
    isIdle: () => !unanswered.length,
    /** Show again what the clicks that are on their way have changed. */
    markAll: () => [...unanswered, held].forEach((message) => message?.mark?.()),
    /** Called a few times a second. */
    watch() {
      report();
      if (!unanswered.length || performance.now() - unanswered.at(-1).at < patience) return;
      patience = Math.min(2 * patience, LAST_PROBE_MS);
      send({ operation: "poll" });
    },
    receive({ answered, sources, after }) {
      // Only the view that was clicked inserts, though the widget may be open in others.
      if (sources && unanswered.some(({ page }) => page)) on.insert({ sources, after });
      const index = unanswered.findIndex(({ id }) => id === answered);
      if (index < 0) return;
      const settled = unanswered.splice(0, index + 1);
      const lost = settled.slice(0, -1);
      patience = FIRST_PROBE_MS;
      flush();
      if (lost.length) send({ operation: "resend" });
      hasLost ||= lost.some(isClick);
      if (settled.some(({ mark }) => mark)) on.settled();
      report();
    },
  };
}
