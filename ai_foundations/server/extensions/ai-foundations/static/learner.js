// A JupyterLab extension that needs no build. `start` loads it.
(() => {
  const SAVE_EVERY_MS = 1000;
  const LONGEST_WAIT_MS = 30000;
  const ROOM_FOR_FILES_PX = 1280; // in a narrower window, code needs the file list's width
  const FOLDED = "# @title ";
  const BUTTON = "ai-foundations-run";
  const STYLE = `
    .${BUTTON} .jp-Placeholder-content {
      flex: none; width: auto; cursor: pointer; padding: 3px 12px; border-radius: 14px;
    }
    .${BUTTON} .jp-PlaceholderText {
      font-family: var(--jp-ui-font-family); color: var(--jp-ui-font-color1);
    }
    .${BUTTON} .jp-Placeholder-content:hover { border-color: var(--jp-brand-color1); }
    .${BUTTON} svg { display: none !important; }`;
  const pageOf = (context) => context?.model.getMetadata?.("ai_foundations")?.page;

  // JupyterLab's own autosave cannot be this frequent: when one save overlaps the next, it takes
  // its own write for someone else's and asks whether to overwrite it.
  function saveOften(context) {
    const save = context.save.bind(context);
    let queue = Promise.resolve();
    let unfinished = 0;
    // Each failure shows a dialog, so the wait before the next try doubles until a save works.
    let wait = SAVE_EVERY_MS;
    let notBefore = 0;
    context.save = () => {
      unfinished += 1;
      queue = queue.catch(() => {}).then(save).then(
        () => { wait = SAVE_EVERY_MS; notBefore = 0; },
        (error) => {
          wait = Math.min(2 * wait, LONGEST_WAIT_MS);
          notBefore = performance.now() + wait;
          throw error;
        },
      ).finally(() => { unfinished -= 1; });
      return queue;
    };
    const timer = setInterval(() => {
      const isDue = !unfinished && performance.now() >= notBefore;
      if (isDue && context.model.dirty && context.contentsModel.writable) context.save().catch(() => {});
    }, SAVE_EVERY_MS);
    context.disposed.connect(() => clearInterval(timer));
  }

  // As in Colab, a folded cell is a title with a ▶. The bar at its left still unfolds it.
  function runFoldedCellsByClick(app, notebook) {
    const relabel = () => {
      for (const title of notebook.node.querySelectorAll(".jp-InputPlaceholder .jp-PlaceholderText")) {
        if (title.textContent.startsWith(FOLDED)) {
          title.textContent = title.textContent.replace(FOLDED, "▶ ");
          title.closest(".jp-InputPlaceholder").classList.add(BUTTON);
          title.parentElement.title = "Run this cell";
        }
      }
      for (const { node, model } of notebook.widgets) {
        const prompt = node.querySelector(`.${BUTTON} .jp-Placeholder-prompt`);
        const count = model.executionState === "running" ? "*" : (model.executionCount ?? " ");
        if (prompt && prompt.textContent !== `[${count}]:`) prompt.textContent = `[${count}]:`;
      }
    };
    notebook.modelContentChanged.connect(relabel);
    new MutationObserver(relabel).observe(notebook.node, { childList: true, subtree: true });
    relabel();
    const run = (event) => {
      if (!event.target.closest(`.${BUTTON}`)) return;
      event.stopPropagation();
      if (event.target.closest(".jp-Placeholder-content")) app.commands.execute("notebook:run-cell");
    };
    notebook.node.addEventListener("click", run, { capture: true });
  }

  async function prepare(app, panel) {
    const { context } = panel;
    await context.ready;
    saveOften(context);
    runFoldedCellsByClick(app, panel.content);
    if (pageOf(context) === "start") {
      // Its kernel changes the metadata, which would make closing it ask about saving.
      context.model.stateChanged.connect(() => { context.model.dirty = false; });
    } else if (pageOf(context) === "explorer") {
      await context.sessionContext.ready;
      if (app.shell.currentWidget === panel) app.commands.execute("notebook:run-all-cells");
    }
  }

  function activate(app) {
    document.head.append(Object.assign(document.createElement("style"), { textContent: STYLE }));
    app.restored.then(() => { if (innerWidth < ROOM_FOR_FILES_PX) app.shell.collapseLeft(); });
    const prepared = new WeakSet();
    const refreshStartPage = () => {
      const context = app.shell.currentWidget?.context;
      if (pageOf(context) === "start") context.revert();
    };
    app.serviceManager.contents.fileChanged.connect(refreshStartPage);
    app.shell.currentChanged.connect((_, { newValue: panel }) => {
      refreshStartPage();
      if (panel?.hasClass("jp-NotebookPanel") && !prepared.has(panel)) {
        prepared.add(panel);
        prepare(app, panel);
      }
    });
  }

  const plugin = { id: "ai-foundations:learner", autoStart: true, activate };
  window._JUPYTERLAB ??= {};
  window._JUPYTERLAB["ai-foundations"] = {
    init() {},
    get: async () => () => ({ __esModule: true, default: plugin }),
  };
})();
