// Finds nodes by name, operator, module, attribute or tensor. Each word must occur; "op:Conv" asks for exactly that operator.

const MOST_MATCHES = 50;

// One spelling for a value, whether it is typed as the tables print it, strides=(2, 2), or as the boxes do, [2, 2].
const plainly = (text) =>
  text.toLowerCase().replace(/['"]/g, "").replaceAll("(", "[").replaceAll(")", "]").replace(/([=,[]\s*-?\d+)\.0(?!\d)/g, "$1")
    .replace(/\s*([=,])\s*/g, "$1").replace(/\[\s+/g, "[").replace(/,?\s*\]/g, "]");

class Search {
  constructor(askForIndex, choose, leave) {
    Object.assign(this, { askForIndex, choose });
    this.input = element("input", { type: "search", placeholder: "Node, tensor or attribute", spellcheck: false });
    this.input.setAttribute("aria-label", this.input.placeholder);
    this.list = element("div", { className: "og-matches", hidden: true, role: "listbox" });
    this.root = element("div", { className: "og-search" }, this.input, this.list);
    this.input.onfocus = this.input.oninput = () => this.update();
    this.input.onblur = () => (this.list.hidden = true);
    this.list.onmousedown = (event) => event.preventDefault(); // or the field would lose the focus before the click
    this.input.onkeydown = (event) => {
      if (event.key === "Escape") event.stopPropagation(), leave();
      else if (event.key === "ArrowDown" || event.key === "ArrowUp") this.mark(this.place + (event.key === "ArrowUp" ? -1 : 1));
      else if (event.key !== "Enter") return;
      else if (!this.index) this.awaited = true;
      else this.pick(this.place + (this.list.hidden ? 1 : 0)); // Enter again goes on to the next match
      event.preventDefault();
    };
  }

  // Rows of [name, operator, module, attributes, tensors]; null when the model has changed.
  setIndex(rows) {
    this.index = rows?.map((row) => ({ row, text: row.flat().map(plainly).join(" ") }));
    this.asked = false;
    if (this.input.matches(":focus")) this.update();
    if (this.index && this.awaited) this.pick(0);
    this.awaited = false;
  }

  update() {
    if (!this.index && !this.asked) {
      this.asked = true;
      this.askForIndex();
    }
    const query = plainly(this.input.value.trim());
    const words = query.split(/\s+/);
    const fits = ({ row, text }, word) => (word.startsWith("op:") && row[1].toLowerCase() === word.slice(3)) || text.includes(word);
    const rank = ([name, op, , , tensors]) => {
      if ([name, ...tensors].some((each) => plainly(each) === query)) return 0;
      return words.includes(op.toLowerCase()) ? 1 : op === "Constant" ? 3 : 2;
    };
    // Where only a tensor's name matches, the row shows that name.
    const label = (name, tensors) => [name, ...tensors].find((each) => words.every((word) => plainly(each).includes(word))) ?? name;
    const found = query && this.index ? this.index.filter((entry) => words.every((word) => fits(entry, word))) : [];
    this.matches = found.map(({ row }) => [rank(row), row]).sort(([a], [b]) => a - b).map(([, row]) => row);
    const rows = this.matches.slice(0, MOST_MATCHES).map(([name, op, , attributes, tensors], place) => {
      const parts = [element("b", {}, op), element("span", {}, element("bdi", {}, label(name, tensors)))];
      return element("div", { className: "og-match", role: "option", title: `${name}\n${attributes}`, onclick: () => this.pick(place) }, ...parts);
    });
    const count = this.matches.length;
    const more = count > MOST_MATCHES ? `, the first ${MOST_MATCHES} listed` : "";
    const total = !this.index ? "Searching…" : count === 1 ? "1 match" : `${count.toLocaleString("en")} matches${more}`;
    this.list.replaceChildren(...rows, element("div", { className: "og-total" }, total));
    this.mark(0);
    this.list.hidden = !query;
  }

  mark(place) {
    const rows = [...this.list.querySelectorAll(".og-match")];
    this.place = clamp(place, 0, Math.max(rows.length - 1, 0));
    this.list.hidden = false;
    rows.forEach((row, index) => row.setAttribute("aria-selected", index === this.place));
    if (rows.length) this.list.scrollTop = rows[this.place].offsetTop - this.list.clientHeight / 2;
  }

  pick(place) {
    if (!this.matches?.length) return;
    this.place = place % this.matches.length;
    this.list.hidden = true;
    this.choose(this.matches[this.place][0]);
  }
}
