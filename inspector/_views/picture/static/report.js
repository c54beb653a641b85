// Joins the Viewer, whose source is put before this file's, to the scenes in a report. No Python is there to lay out
// more, so a report has two: an overview, and a detailed one that a click on a closed group leads to.

const { scenes, index, selected, hosts } = JSON.parse(document.getElementById("graph-data").textContent);
const details = element("pre", { className: "og-details", hidden: true });
const host = document.getElementById("graph");
host.replaceChildren(); // the still picture
const viewer = new Viewer(host, receive);
const switches = ["Overview", "In detail"].map((label, level) => button(label, "", () => show(level)));
if (scenes.length > 1) viewer.tools.append(...switches);
viewer.root.after(details);

function show(level, options) {
  switches.forEach((choice, index) => choice.setAttribute("aria-pressed", index === level));
  if (viewer.scene !== scenes[level]) viewer.show(scenes[level], options);
}

function describe(id, note = "") {
  const item = viewer.elements.get(id);
  details.textContent = (item?.querySelector(":scope > title, :scope > .og-tab > title")?.textContent ?? "") + note;
  details.hidden = !details.textContent;
}

function mark(id) {
  viewer.select(id);
  describe(id);
}

function find(node) {
  if (!Object.hasOwn(hosts, node)) return;
  const id = hosts[node];
  if (!viewer.scene.boxes[id]) show(scenes.length - 1);
  mark(id);
  viewer.reveal();
}

function receive(message) {
  const { action, id } = message;
  if (action === "index") queueMicrotask(() => viewer.search.setIndex(index));
  else if (action === "find") find(message.node);
  else if (action === "select") describe(id);
  else if (action === "follow") {
    const tensor = viewer.scene.tensors.indexOf(message.tensor);
    mark(viewer.lineage.by.makes.get(tensor)?.[0] ?? null);
    if (message.reveal) viewer.reveal();
  } else if (action === "open" && !message.open) show(0, { anchor: id });
  else if (action === "open" && scenes.at(-1).boxes[id]?.open) show(scenes.length - 1, { anchor: id });
  else if (action === "open") describe(id, "\nThe model is too large for a report to hold the inside of this group.");
}

show(0);
if (selected !== null) find(selected);
for (const link of document.querySelectorAll("button[data-node]")) {
  link.onclick = () => {
    find(link.dataset.node);
    viewer.root.scrollIntoView({ block: "center" });
  };
}
