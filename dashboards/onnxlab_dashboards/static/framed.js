// Netron takes the focus as it loads, which would scroll the page around it and move the keyboard.
const { focus } = HTMLElement.prototype;
HTMLElement.prototype.focus = function (options) {
  if (window === top || document.hasFocus()) focus.call(this, options);
};

// The names of the bodies to open, the node to select, and else the one to scroll to.
const asked = JSON.parse(document.querySelector("meta[name=onnxlab-view]").content);
const SLIDE_MS = 450; // Netron slides the nodes to their places when a body opens.
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Every node at any depth, with the subgraphs that lead to it.
function* nodesOf(graph, path = []) {
  for (const node of graph.nodes) {
    yield { node, path };
    for (const { type, value } of [...node.attributes, ...(node.blocks ?? [])]) {
      if (type === "graph" && value) yield* nodesOf(value, [...path, value]);
    }
  }
}

async function show() {
  while (!(window.__view__?.target && document.body.classList.contains("default"))) await pause(50);
  const view = window.__view__;
  const named = (graph, name) => [...nodesOf(graph)].find(({ node }) => node.name === name);
  const graphs = [view.activeTarget, ...view.model.functions];
  const home = graphs.find((graph) => named(graph, asked.node)) ?? view.activeTarget;
  await view.pushTarget(home);
  const chosen = named(home, asked.node);
  const bodies = [...nodesOf(home)].flatMap(({ path }) => path.slice(-1));
  const open = [...bodies.filter(({ name }) => asked.open.includes(name)), ...(chosen?.path ?? [])];
  if (open.length) {
    for (const body of open) view.target.blocks.add(body);
    await view.refresh();
    await pause(SLIDE_MS);
  }
  const focal = chosen ?? (open.length ? named(home, asked.slowest) : null);
  const drawn = focal && view.target.find(focal.node);
  if (drawn && chosen) drawn.context.activate(focal.node, "target");
  if (drawn) view.target.scrollTo([drawn.element.querySelector(".node-item-type")], "instant");
  document.body.dataset.shown = "";
}

show();
