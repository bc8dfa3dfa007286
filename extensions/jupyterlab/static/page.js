// A prebuilt extension for JupyterLab and Notebook 7, written by hand so that it needs no build step.
// It sends the page with each execution, inserts the cells that agentnb's views ask for, and colours `%%agent` cells.
(() => {
  const MENTION = /%agent|agentnb/;
  const COMMAND = /^%%?agent\b/;
  const CELL_MAGIC = /^\s*%%agent(?=\s|$)[ \t]*(\S*)/;
  const BODIES = new Map([["sql", "text/x-sql"], ["record", null]]); // any other is prose; null is the kernel's language
  let scope;
  const shared = async (name) => (await Object.values(scope[name])[0].get())();

  /** The id and source of each code cell, in order. */
  function cellsOf(panel) {
    const code = [...panel.content.model.cells].filter((cell) => cell.type === "code");
    return code.map((cell) => [cell.id, cell.sharedModel.getSource()]);
  }

  /** Changing a message once it has been made is too late, so the request itself is wrapped. */
  function sendPages(panel, kernel) {
    const request = kernel.requestExecute.bind(kernel);
    let sent = { text: "" };
    kernel.statusChanged.connect((_, status) => status !== "busy" && status !== "idle" && (sent = { text: "" }));
    kernel.requestExecute = (content, dispose, metadata) => {
      const cells = panel.isDisposed ? [] : cellsOf(panel);
      if (!cells.some(([id]) => id === metadata?.cellId) || !cells.some(([, source]) => MENTION.test(source))) {
        return request(content, dispose, metadata);
      }
      // In Run All the page stays the same, so a plain cell carries only its version.
      const name = panel.context.localPath.split("/").at(-1);
      const text = JSON.stringify([name, cells]);
      const isNew = text !== sent.text;
      if (isNew) sent = { text, version: String(Math.random()) };
      const page = isNew || MENTION.test(content.code) ? { name, cells } : {};
      return request(content, dispose, { ...metadata, agentnb: { ...page, version: sent.version } });
    };
  }

  /** Insert commands as cells from `index` on, and run each until one fails. */
  async function insert(panel, actions, index, sources) {
    const notebook = panel.content;
    for (const source of sources.filter((source) => COMMAND.test(source))) {
      notebook.model.sharedModel.insertCell(index, { cell_type: "code", source, metadata: { trusted: true } });
      const cell = notebook.widgets[index++];
      const ran = actions.runCells(notebook, [cell], panel.sessionContext);
      void notebook.scrollToCell(cell, "smart").catch(() => {});
      if (!(await ran)) return;
    }
  }

  function serveViews(panel, actions) {
    const cells = () => panel.content.widgets;
    const indexOf = (node) => cells().findIndex((cell) => cell.node.contains(node));
    panel.node.classList.add("anb-can-insert");
    panel.node.addEventListener("agentnb:page", ({ target, detail }) => {
      Object.assign(detail, { cells: cellsOf(panel), cell: cells()[indexOf(target)]?.model.id });
    });
    panel.node.addEventListener("agentnb:insert", ({ target, detail }) => {
      const after = cells().findIndex((cell) => cell.model.id === detail.after);
      void insert(panel, actions, Math.max(after, indexOf(target)) + 1, detail.sources);
    });
    // This button is in a saved view, which needs no kernel. An untrusted notebook's can do nothing.
    panel.node.addEventListener("click", ({ target }) => {
      const button = target.closest?.(".anb button.keep[data-source]");
      const index = button ? indexOf(button) : -1;
      if (index < 0 || !cells()[index].model.trusted || button.disabled) return;
      button.disabled = true;
      void insert(panel, actions, index, [button.dataset.source]);
    });
  }

  /** Colour each `%%agent` cell as its body's language, for as long as it is one. */
  function colourCells(notebook) {
    const watched = new WeakSet();
    function watch(cell) {
      if (cell.type !== "code" || watched.has(cell)) return;
      watched.add(cell);
      let isOurs = false; // another extension may colour other cells
      function colour() {
        const verb = CELL_MAGIC.exec(cell.sharedModel.getSource())?.[1];
        const wanted = verb === undefined ? null : BODIES.has(verb) ? BODIES.get(verb) : "text/x-markdown";
        const wasOurs = isOurs;
        isOurs = wanted !== null;
        if (isOurs || wasOurs) cell.mimeType = wanted ?? notebook.codeMimetype;
      }
      cell.sharedModel.changed.connect((_, change) => change.sourceChange && colour());
      cell.mimeTypeChanged.connect(colour); // the notebook sets every cell's anew when its kernel starts
      colour();
    }
    const watchAll = () => [...notebook.model.cells].forEach(watch);
    notebook.model.cells.changed.connect(watchAll);
    watchAll();
  }

  (window._JUPYTERLAB ??= {}).agentnb = {
    init: (given) => void (scope = given),
    async get() {
      const { INotebookTracker, NotebookActions } = await shared("@jupyterlab/notebook");
      function adopt(panel) {
        const wrap = (kernel) => kernel && sendPages(panel, kernel);
        wrap(panel.sessionContext.session?.kernel);
        panel.sessionContext.kernelChanged.connect((_, { newValue }) => wrap(newValue));
        serveViews(panel, NotebookActions);
        colourCells(panel.content);
      }
      function activate(app, notebooks) {
        notebooks.forEach(adopt);
        notebooks.widgetAdded.connect((_, panel) => adopt(panel));
      }
      const plugin = { id: "agentnb:page", autoStart: true, requires: [INotebookTracker], activate };
      return () => ({ __esModule: true, default: plugin });
    },
  };
})();
