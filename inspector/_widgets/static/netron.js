// Carries messages between NetronPanel and the frame that Netron runs in. Nothing is loaded until it is in sight.

function render({ model, el }) {
  const view = Math.random();
  const frame = Object.assign(document.createElement("iframe"), { className: "oi-netron", title: "Netron" });
  frame.sandbox = "allow-scripts allow-downloads";
  frame.style.cssText = "display:block;box-sizing:border-box;width:100%;height:var(--og-height,600px);border:var(--oi-line)";
  el.append(frame);
  const post = (message) => frame.contentWindow?.postMessage(message, "*");
  let sources = null;
  let state = "empty"; // then "asked", then "started"
  let revision = null; // of the model that was asked for
  let inSight = false;

  const theme = () => post({ kind: "theme", dark: getComputedStyle(frame).colorScheme === "dark" });
  const update = () => {
    if (!inSight) return;
    if (state === "empty") {
      state = "asked";
      model.send({ action: "sources", view });
    } else if (state === "started" && revision !== model.get("revision")) {
      revision = model.get("revision");
      model.send({ action: "model", view });
    } else if (state === "started") post({ kind: "select", node: model.get("selected") });
  };
  const fromPython = (message, [buffer]) => {
    if (message.view !== view) return;
    const bytes = new Uint8Array(buffer.buffer, buffer.byteOffset, buffer.byteLength).slice();
    if (message.action === "weight") return post({ kind: "weight", file: message.file, bytes });
    if (message.action === "model") return post({ kind: "open", bytes, node: model.get("selected"), revision });
    const text = new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
    text.json().then((unpacked) => {
      sources = unpacked;
      frame.srcdoc = sources.page;
    });
  };
  const fromFrame = ({ source, data }) => {
    if (source !== frame.contentWindow) return;
    if (data.kind === "loaded") { // also after JupyterLab has moved the cell, which reloads the frame
      [state, revision] = ["started", null];
      theme();
      post({ kind: "start", modules: sources.modules, metadata: sources.metadata });
      update();
    } else if (data.kind === "opened") frame.dataset.ready = data.revision;
    else if (data.kind === "select") model.send({ action: "select", node: String(data.node) });
    else if (data.kind === "weight") model.send({ action: "weight", file: String(data.file), view });
    else if (data.kind === "failed") model.send({ action: "failed", text: String(data.text) });
  };

  const sight = new IntersectionObserver((entries) => ((inSight = entries.at(-1).isIntersecting), update()));
  const themes = new MutationObserver(theme);
  sight.observe(frame);
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-light", "class"] });
  addEventListener("message", fromFrame);
  model.on("msg:custom", fromPython);
  model.on("change:revision change:selected", update);
  return () => {
    sight.disconnect();
    themes.disconnect();
    removeEventListener("message", fromFrame);
    model.off("msg:custom", fromPython);
    model.off("change:revision change:selected", update);
  };
}

export default { render };
