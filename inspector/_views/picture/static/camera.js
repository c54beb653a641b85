// Pan and zoom, by a CSS transform on the picture, and the minimap. Rectangles are [x, y, width, height].

const READABLE = 0.8;
const GAP = 20;

class Camera {
  x = 0;
  y = 0;
  scale = 1;
  size = [1, 1];

  constructor(stage, sheet, moved) {
    Object.assign(this, { stage, sheet, moved });
    stage.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    stage.addEventListener("pointerdown", (event) => this.drag(event));
  }

  get extent() {
    return [this.stage.clientWidth, this.stage.clientHeight];
  }

  // The part of the picture that is in sight.
  get view() {
    return [-this.x, -this.y, ...this.extent].map((value) => value / this.scale);
  }

  set(x, y, scale = this.scale) {
    const [width, height] = this.extent;
    this.scale = scale;
    this.x = clamp(x, 60 - this.size[0] * scale, Math.max(width - 60, 0));
    this.y = clamp(y, 60 - this.size[1] * scale, Math.max(height - 60, 0));
    this.sheet.style.transform = `translate(${Math.round(this.x)}px, ${Math.round(this.y)}px) scale(${scale})`;
    this.stage.classList.toggle("og-far", scale < 0.3);
    this.moved();
  }

  pan(right, down) {
    this.set(this.x + right, this.y + down);
  }

  fitting([, , width, height]) {
    return Math.max(1e-4, Math.min(1, (this.extent[0] - GAP) / width, (this.extent[1] - GAP) / height));
  }

  zoom(factor, [x, y] = this.extent.map((length) => length / 2)) {
    const scale = clamp(this.scale * factor, Math.min(0.2, this.fitting([0, 0, ...this.size])), 4);
    const change = scale / this.scale;
    this.set(x - (x - this.x) * change, y - (y - this.y) * change, scale);
  }

  centre([x, y, width, height], scale = this.scale) {
    this.set(this.extent[0] / 2 - (x + width / 2) * scale, this.extent[1] / 2 - (y + height / 2) * scale, scale);
  }

  fit(rect = [0, 0, ...this.size]) {
    this.centre(rect, this.fitting(rect));
  }

  // All of it if that can be read, and else its beginning.
  start(firstBox) {
    const [width, height] = this.size;
    if (this.fitting([0, 0, width, height]) >= 0.65) return this.fit();
    const scale = clamp((this.extent[0] - GAP) / width, READABLE, 0.9);
    const middle = width * scale > this.extent[0] && firstBox ? firstBox[0] + firstBox[2] / 2 : width / 2;
    this.set(this.extent[0] / 2 - middle * scale, 0, scale);
  }

  sees([x, y, width, height]) {
    const [left, top, across, down] = this.view;
    return x >= left && y >= top && x + width <= left + across && y + height <= top + down;
  }

  // Bring a box into sight, at a size that can be read. Of one that is too tall, the top.
  reveal(rect) {
    if (this.scale >= READABLE * 0.75 && this.sees(rect)) return;
    const scale = Math.max(this.scale, READABLE);
    this.centre([rect[0], rect[1], rect[2], Math.min(rect[3], (this.extent[1] - 2 * GAP) / scale)], scale);
  }

  // The least move that shows as much of the rectangle as fits, keeping its top.
  nudge([x, y, width, height]) {
    const [across, down] = this.extent;
    const shift = (start, length, room) => Math.max(GAP - start, Math.min(0, room - GAP - start - length));
    const [left, top] = [this.x + x * this.scale, this.y + y * this.scale];
    const isWide = width * this.scale > across - 2 * GAP;
    this.pan(isWide ? 0 : shift(left, width * this.scale, across), shift(top, height * this.scale, down));
  }

  wheel(event) {
    const isZoom = event.ctrlKey || event.metaKey; // a pinch on a touchpad reads as Ctrl
    // Until the graph is clicked, the wheel scrolls the page past it.
    if (!isZoom && !this.stage.matches(":focus-within")) return;
    event.preventDefault();
    const unit = event.deltaMode ? 16 : 1;
    const [right, down] = [event.deltaX * unit, event.deltaY * unit];
    const corner = this.stage.getBoundingClientRect();
    if (isZoom) this.zoom(Math.exp(clamp(-down / 150, -0.25, 0.25)), [event.clientX - corner.x, event.clientY - corner.y]);
    else if (event.shiftKey && !right) this.pan(-down, 0);
    else this.pan(-right, -down);
  }

  drag(down) {
    if (down.button > 1 || down.target.closest(".og-float")) return;
    const [x, y] = [this.x, this.y];
    const ended = new AbortController();
    this.dragged = false;
    const move = (event) => {
      const [right, lower] = [event.clientX - down.clientX, event.clientY - down.clientY];
      if (!this.dragged && Math.hypot(right, lower) < 4) return;
      this.dragged = true;
      this.stage.classList.add("og-dragging");
      this.set(x + right, y + lower);
    };
    const end = () => {
      ended.abort();
      setTimeout(() => (this.dragged = false)); // after the click that ends a drag
      this.stage.classList.remove("og-dragging");
    };
    for (const [type, listener] of [["pointermove", move], ["pointerup", end], ["pointercancel", end]]) {
      window.addEventListener(type, listener, { signal: ended.signal });
    }
  }
}

class Minimap {
  constructor(camera) {
    this.camera = camera;
    this.canvas = element("canvas");
    this.window = element("div", { className: "og-window" });
    this.root = element("div", { className: "og-minimap og-float", title: "Click or drag to move" }, this.canvas, this.window);
    const go = (event) => {
      const { x, y } = this.canvas.getBoundingClientRect();
      camera.centre([(event.clientX - x) / this.factors[0], (event.clientY - y) / this.factors[1], 0, 0]);
    };
    this.root.onpointerdown = (event) => (this.root.setPointerCapture(event.pointerId), go(event));
    this.root.onpointermove = (event) => event.buttons && go(event);
  }

  paint(scene, selected) {
    const [width, height] = scene.size;
    const factor = Math.min(110 / width, 220 / height);
    // A deep model is a thread at its true proportions, so the map is stretched to a width that can be used.
    const extent = [Math.max(width * factor, 44), Math.max(height * factor, 30)].map(Math.round);
    this.factors = [extent[0] / width, extent[1] / height];
    Object.assign(this.canvas, { width: 2 * extent[0], height: 2 * extent[1] });
    Object.assign(this.canvas.style, { width: `${extent[0]}px`, height: `${extent[1]}px` });
    const context = this.canvas.getContext("2d");
    const fill = (rect, colour, least) => {
      const [x, y, across, down] = rect.map((value, index) => 2 * value * this.factors[index % 2]);
      context.fillStyle = colour;
      context.fillRect(x, y, Math.max(across, least), Math.max(down, least));
    };
    const isDark = document.body.dataset.jpThemeLight === "false";
    for (const box of Object.values(scene.boxes)) fill(box.rect, box.open ? "#8892a018" : (isDark && box.dark) || box.colour || "#8892a088", 1);
    if (selected && !selected.open) fill(selected.rect, "#2196f3", 7);
  }

  follow() {
    const { view, size } = this.camera;
    this.root.hidden = !this.factors || this.camera.sees([1, 1, size[0] - 2, size[1] - 2]);
    if (this.root.hidden) return;
    const [left, top] = [0, 1].map((axis) => clamp(view[axis], 0, size[axis]) * this.factors[axis]);
    const [right, bottom] = [0, 1].map((axis) => clamp(view[axis] + view[axis + 2], 0, size[axis]) * this.factors[axis]);
    this.window.style.cssText = `left:${left}px;top:${top}px;width:${right - left}px;height:${bottom - top}px`;
  }
}
