// Inline SVG, so that it takes the theme's colours. A click is reported as a fraction of the figure.
function render({ model, el }) {
  el.classList.add("oi-plot", "mathjax_ignore");
  el.classList.toggle("oi-clickable", model.get("clickable"));
  const show = () => (el.innerHTML = model.get("svg"));
  el.onclick = (event) => {
    const box = el.querySelector("svg")?.getBoundingClientRect();
    if (box) model.send({ x: (event.clientX - box.left) / box.width, y: (box.bottom - event.clientY) / box.height });
  };
  model.on("change:svg", show);
  show();
}

export default { render };
