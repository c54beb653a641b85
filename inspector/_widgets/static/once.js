// A button whose click says which turn it was made in. The second click of a double click is not sent at all, since the
// kernel may have started the next turn before it.
function render({ model, el }) {
  const button = Object.assign(document.createElement("button"), { className: "jupyter-button widget-button" });
  const show = () => {
    button.textContent = model.get("description");
    button.title = model.get("hint") || model.get("description");
    button.disabled = model.get("disabled");
    button.classList.toggle("mod-primary", model.get("primary") && !button.disabled);
  };
  button.onclick = (event) => event.detail > 1 || model.send({ turn: model.get("turn") });
  el.classList.add("oi-once");
  el.append(button);
  model.on("change:description change:hint change:disabled change:primary", show);
  show();
}

export default { render };
